"""A simulation of the Ledger Ethereum app's APDU protocol. It shares no code with the signer."""

import socketserver
import threading
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import rlp
from eth_account.hdaccount import key_from_seed, seed_from_mnemonic
from eth_keys.datatypes import PrivateKey
from eth_utils import keccak

# Anvil's, so that account 0 owns the local contracts and accounts 1 to 3 are their auditors.
MNEMONIC = "test test test test test test test test test test test junk"


@cache
def derive_key(path):
    return PrivateKey(key_from_seed(seed_from_mnemonic(MNEMONIC, ""), path))


class SigningPrompt(NamedTuple):
    kind: str
    fields: dict
    digest: bytes


class StatusWordError(Exception):
    pass


class SimulatedDevice:
    def __init__(self):
        self.version = (1, 22, 0)
        self.blind_signing = self.raw_messages = False
        self.is_locked = self.rejects = self.wrong_key = False
        self.app = "Ethereum"
        self.response_overrides = {}
        """Responses that replace the app's, by instruction. None disconnects the device."""
        self.signing_prompts = []
        """Each request that the operator was asked to approve."""
        self._reset_state()

    def exchange(self, command):
        kind, instruction, p1, p2, size = command[:5]
        if instruction in self.response_overrides:
            self._reset_state()
            return self.response_overrides[instruction]
        handlers = {
            0x02: self._get_address,
            0x04: self._sign_transaction,
            0x06: lambda *_: bytes([self.blind_signing, *self.version]),
            0x0C: self._sign_message,
            0x1A: self._define_type,
            0x1C: self._receive_value,
        }
        try:
            _require(not self.is_locked, 0x5515)
            _require(self.app, 0x6511)
            _require(self.app == "Ethereum" and kind == 0xE0, 0x6E00)
            _require(instruction in handlers, 0x6D00)
            _require(size == len(command) - 5, 0x6983)
            return handlers[instruction](p1, p2, command[5:]) + b"\x90\x00"
        except StatusWordError as error:
            self._reset_state()
            return error.args[0].to_bytes(2)

    def _reset_state(self):
        self._types, self._roots, self._partial, self._stream = {}, [], b"", None

    def _get_address(self, p1, p2, data):
        public = derive_key(_decode_path(data)[0]).public_key
        return b"\x41\x04" + public.to_bytes() + b"\x28" + public.to_checksum_address()[2:].encode()

    def _sign_transaction(self, p1, p2, data):
        _require(p1 in (0, 0x80) and p2 == 0, 0x6B00)
        _require(p1 == 0 or self._stream, 0x6980)
        self._stream = (self._stream if p1 else b"") + data
        path, payload = _decode_path(self._stream)
        _require(payload[0] == 2, 0x6501)
        *_, size, start = rlp.codec.consume_length_prefix(payload, 1)
        if len(payload) < start + size:
            return b""
        chain, _, _, _, _, to, _, calldata, _ = rlp.decode(payload[1:])
        _require(self.blind_signing or not calldata, 0x6A80)
        fields = {"chain": int.from_bytes(chain), "to": to}
        return self._sign(path, SigningPrompt("transaction", fields, keccak(payload)), 0)

    def _define_type(self, p1, p2, data):
        _require(not self._roots, 0x6A00)
        if p2 == 0:
            self._current_fields = self._types[data.decode()] = []
            return b""
        kind = {2: "uint", 3: "address", 5: "string", 6: "bytes"}[data[0] & 0xBF]
        is_sized = data[0] >> 6
        if is_sized:
            kind += str(data[1] * (8 if kind == "uint" else 1))
        _require(data[1 + is_sized] == len(name := data[2 + is_sized :]), 0x6A80)
        self._current_fields.append((kind, name.decode()))
        return b""

    def _receive_value(self, p1, p2, data):
        _require(self.raw_messages or self.blind_signing, 0x6A80)
        if p2 == 0:
            _require(data.decode() in self._types, 0x6A80)
            self._roots.append((data.decode(), []))
            return b""
        self._partial += data
        if p1 == 0:
            _require(int.from_bytes(self._partial[:2]) == len(self._partial) - 2, 0x6A80)
            self._roots[-1][1].append(self._partial[2:])
            self._partial = b""
        return b""

    def _sign_message(self, p1, p2, data):
        _require(p2 == 1 and len(self._roots) == 2 and self._roots[0][0] == "EIP712Domain", 0x6A80)
        signed, displayed = b"\x19\x01", {}
        for struct, values in self._roots:
            fields = self._types[struct]
            _require(len(fields) == len(values), 0x6A80)
            words = keccak(text=f"{struct}({','.join(map(' '.join, fields))})")
            for (kind, name), value in zip(fields, values, strict=True):
                word, displayed[name] = _encode_and_format(kind, value)
                words += word
            signed += keccak(words)
        return self._sign(
            _decode_path(data)[0], SigningPrompt(struct, displayed, keccak(signed)), 27
        )

    def _sign(self, path, prompt, first_v):
        self._reset_state()
        self.signing_prompts.append(prompt)
        _require(not self.rejects, 0x6985)
        key = derive_key(path + "/1" if self.wrong_key else path)
        signature = key.sign_msg_hash(prompt.digest).to_bytes()
        return bytes([first_v + signature[64]]) + signature[:64]


def _require(condition, status_word):
    if not condition:
        raise StatusWordError(status_word)


def _decode_path(data):
    """Return the derivation path at the start of `data`, and the remaining bytes."""
    end = 1 + 4 * data[0]
    steps = [
        divmod(int.from_bytes(data[offset : offset + 4]), 2**31) for offset in range(1, end, 4)
    ]
    return "/".join(["m", *(str(index) + "'" * is_hardened for is_hardened, index in steps)]), data[
        end:
    ]


def _encode_and_format(kind, value):
    if kind == "string":
        return keccak(value), value.decode()
    if kind.startswith("uint"):
        _require(0 < len(value) * 8 <= int(kind[4:]), 0x6A80)
        return value.rjust(32, b"\0"), str(int.from_bytes(value))
    _require(len(value) == (20 if kind == "address" else int(kind[5:])), 0x6A80)
    return (value.rjust if kind == "address" else value.ljust)(32, b"\0"), "0x" + value.hex()


class Emulator(socketserver.ThreadingTCPServer):
    """Serves a device in the framing that Speculos uses."""

    daemon_threads = True

    def __init__(self, device):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.device = device
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(ConnectionResetError):  # the client may close with a response unread
            self._exchange_messages()

    def _exchange_messages(self):
        while size := self.rfile.read(4):
            response = self.server.device.exchange(self.rfile.read(int.from_bytes(size)))
            if response is None:
                return
            self.wfile.write((len(response) - 2).to_bytes(4) + response)


class FakeHidModule:
    """A fake `hid` module that exchanges 64-byte packets with a simulated device."""

    def __init__(self, device):
        self._device = device
        self.interfaces = [
            {"path": b"security key", "interface_number": 1, "usage_page": 0xF1D0},
            {"path": b"wallet", "interface_number": 0, "usage_page": 0},
        ]
        self.is_busy = self.is_open = False
        self.tamper = lambda packet: packet
        self._received, self._packets = [], []

    def enumerate(self, vendor, product):
        return self.interfaces if vendor == 0x2C97 else []

    def device(self):
        return self

    def open_path(self, path):
        if self.is_busy or self.is_open or path != b"wallet":
            raise OSError("open failed")
        self.is_open = True

    def close(self):
        self.is_open = False

    def write(self, report):
        assert (len(report), report[:6]) == (65, bytes([0, 1, 1, 5, 0, len(self._received)]))
        self._received.append(report[6:])
        data = b"".join(self._received)
        if len(data) >= (end := 2 + int.from_bytes(data[:2])):
            self._received, self._packets = [], []
            if (response := self._device.exchange(data[2:end])) is not None:
                framed = len(response).to_bytes(2) + response
                self._packets = (
                    [b""]
                    + [  # the first read times out
                        self.tamper(
                            bytes([1, 1, 5, 0, offset // 59])
                            + framed[offset : offset + 59].ljust(59)
                        )
                        for offset in range(0, len(framed), 59)
                    ]
                )
        return len(report)

    def read(self, size, timeout):
        if not self._packets:
            raise OSError("read error")
        return list(self._packets.pop(0))
