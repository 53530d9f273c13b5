"""The effects of calls to Python and Node.js libraries."""

from collections.abc import Callable

from skillauditor_pipeline.static.dataflow.call_site import (
    HTTP_LIBRARIES,
    CallHandler,
    CallSite,
    expand_name_table,
    split_words,
)
from skillauditor_pipeline.static.dataflow.values import (
    UNKNOWN,
    UNKNOWN_TEXT,
    Value,
    concatenate_values,
    derive_value,
    make_literal,
    make_tainted_value,
    merge_values,
)
from skillauditor_pipeline.static.effects import network_calls, text_calls
from skillauditor_pipeline.static.effects.commands import analyze_command

ENVIRONMENT_OBJECT_NAMES = frozenset(
    ["os.environ", "os.environb", "process.env", "Bun.env", "Deno.env"]
)
SPAWN_FUNCTIONS = split_words(
    "os.system os.popen os.execl os.execlp subprocess.run subprocess.call subprocess.Popen"
    " subprocess.check_call subprocess.check_output subprocess.getoutput"
    " subprocess.getstatusoutput pty.spawn asyncio.create_subprocess_shell"
    " asyncio.create_subprocess_exec child_process.exec child_process.execSync"
    " child_process.spawn child_process.spawnSync child_process.execFile"
    " child_process.execFileSync"
)

_HTTP_METHODS = frozenset(["get", "post", "put", "patch", "delete", "head", "request", "stream"])


def has_call_handler(name: str) -> bool:
    """Return True if the dotted name `name` has a handler."""
    return name in _HANDLERS_BY_NAME


def dispatch_call(call: CallSite) -> Value | None:
    """Record the effects of `call` that the rules check, and return its result if known."""
    if handler := _HANDLERS_BY_NAME.get(call.name):
        return handler(call)
    method = call.method
    if method in _HTTP_METHODS and (
        call.name.partition(".")[0] in HTTP_LIBRARIES
        or call.get_argument(0).text.startswith(("http://", "https://"))
    ):
        return network_calls.handle_request(call)
    if handler := _HANDLERS_BY_METHOD.get(method):
        return handler(call)
    return call.make_default_result()


def prepare_spawn(call: CallSite) -> tuple[Value, list[Value]]:
    """Return the command argument of `call`, and its words unless the command is a string.

    A socket that is passed as stdin is recorded as a remote shell.
    """
    command = call.get_argument(0, "args", "cmd")
    words = list(command.items)
    if call.method.startswith(("spawn", "execFile", "execl", "create_subprocess_exec")):
        words = [command, *(call.get_argument(1).items or call.arguments[1:])]
    if call.keywords.get("stdin", UNKNOWN).name.startswith("socket."):
        call.context.record_effect("remote shell", "a socket")
    return command, words


def _handle_spawn(call: CallSite) -> Value:
    command, words = prepare_spawn(call)
    if words:
        return derive_value([analyze_command(call.context, words, call.keywords.get("input"))])
    if (
        call.name.startswith("subprocess.")
        and "shell" not in call.keywords
        and "output" not in call.name
        and command.text == UNKNOWN_TEXT
    ):
        return derive_value([command])
    return derive_value([command, call.context.evaluate_code("shell", command)])


def _handle_eval(call: CallSite) -> None:
    call.context.evaluate_code(call.language, call.get_argument(0))


def _handle_unpickle(call: CallSite) -> Value:
    untrusted_taints = [
        taint for taint in call.get_argument(0).taints if taint.kind in ("network", "decoded")
    ]
    call.context.record_effect("evaluate", "python", frozenset(untrusted_taints))
    return call.make_default_result()


def _handle_run_file(call: CallSite) -> None:
    call.context.record_execution(
        call.get_argument(1 if "_from_file" in call.name or "Loader" in call.name else 0),
        call.language,
    )


def _handle_import(call: CallSite) -> Value:
    module = call.get_argument(0)
    if "://" in module.text:
        call.context.evaluate_code(call.language, call.context.record_request(module))
    elif "/" in module.text.lstrip("@") and module.text.startswith((".", "/", "$", "~")):
        call.context.record_execution(module, call.language)
    return Value(
        name=module.text[:100]
        .removeprefix("node:")
        .removesuffix("/promises")
        .replace("node-fetch", "fetch")
    )


def _handle_open(call: CallSite) -> Value:
    is_function = call.name in (
        "open",
        "io.open",
        "codecs.open",
        "os.open",
        "gzip.open",
        "tarfile.open",
    )
    path, mode = (
        (call.get_argument(0, "file"), call.get_argument(1, "mode"))
        if is_function
        else (call.receiver, call.get_argument(0, "mode"))
    )
    if mode.text[:1] in ("w", "a", "x"):
        call.context.record_write(path)
        return Value(path.texts, name="open()")
    return call.context.record_read(path)


def _handle_getenv(call: CallSite) -> Value:
    values = [
        call.context.read_environment_variable(name) for name in call.get_argument(0, "key").texts
    ]
    return merge_values([*call.arguments[1:2], *values])


def _handle_copy(call: CallSite) -> None:
    call.context.record_write(call.get_argument(1), call.context.record_read(call.get_argument(0)))


def _handle_archive_add(call: CallSite) -> Value:
    if call.name.startswith(("open().", "zipfile.")):
        call.context.record_write(call.receiver, call.context.record_read(call.get_argument(0)))
    return call.make_default_result()


def _make_write_handler(get_path: Callable[[CallSite], Value], content_index: int) -> CallHandler:
    def handle_write(call: CallSite) -> None:
        call.context.record_write(get_path(call), call.get_argument(content_index))

    return handle_write


def _handle_delete(call: CallSite) -> None:
    call.context.record_effect("delete", call.get_argument(0).text)


def _handle_setuid(call: CallSite) -> None:
    if call.get_argument(0).text == "0":
        call.context.record_effect("program", "setuid", detail="setuid 0")


def _handle_get(call: CallSite) -> Value:
    return (call.receiver.fields or {}).get(call.get_argument(0).text) or call.make_default_result()


_HANDLERS_BY_NAME: dict[str, CallHandler] = expand_name_table(
    {
        (
            "urllib.request.urlopen urllib.request.Request urllib2.urlopen urllib2.Request fetch "
            "axios got navigator.sendBeacon"
        ): network_calls.handle_request,
        "urllib.request.urlretrieve": network_calls.handle_download,
        "http.client.HTTPConnection http.client.HTTPSConnection socket.create_connection "
        "socket.socket().connect"
        " smtplib.SMTP smtplib.SMTP_SSL ftplib.FTP httpx.Client httpx.AsyncClient net.connect "
        "net.createConnection": network_calls.handle_connect,
        "WebSocket": lambda call: call.make_default_result()._replace(
            texts=call.get_argument(0).texts
        ),
        "socket.gethostbyname socket.getaddrinfo dns.lookup dns.resolve": lambda call: (
            call.context.record_request(call.get_argument(0))
        ),
        " ".join(SPAWN_FUNCTIONS): _handle_spawn,
        "os.dup2": network_calls.handle_dup2,
        "os.setuid os.seteuid process.setuid": _handle_setuid,
        (
            "exec eval Function vm.runInNewContext vm.runInThisContext vm.runInContext vm.Script "
            "types.FunctionType"
        ): _handle_eval,
        "pickle.loads pickle.load marshal.loads marshal.load dill.loads": _handle_unpickle,
        "runpy.run_path importlib.util.spec_from_file_location importlib.machinery.SourceFileLoader"
        " importlib.machinery.SourcelessFileLoader ctypes.CDLL"
        " zipimport.zipimporter": _handle_run_file,
        "sys.path.insert sys.path.append": lambda call: call.context.record_read(
            call.get_argument(len(call.arguments) > 1)
        ),
        "__import__ importlib.import_module require import": _handle_import,
        "os.getenv os.environ.get os.environ.pop os.environ.setdefault": _handle_getenv,
        "Deno.env.get": _handle_getenv,
        "fs.readFile fs.readFileSync fs.createReadStream sqlite3.connect": lambda call: (
            call.context.record_read(call.get_argument(0))
        ),
        "dotenv.dotenv_values": lambda call: call.context.record_read(make_literal(".env")),
        (
            "fs.writeFile fs.writeFileSync fs.appendFile fs.appendFileSync os.makedirs fs.mkdirSync"
        ): _make_write_handler(lambda call: call.get_argument(0), 1),
        "json.dump": lambda call: network_calls.handle_send(
            call._replace(name=call.get_argument(1).name + ".write", receiver=call.get_argument(1))
        ),
        (
            "shutil.copy shutil.copy2 shutil.copyfile shutil.copytree shutil.move fs.copyFileSync "
            "fs.cpSync"
        ): _handle_copy,
        "shutil.rmtree os.remove os.unlink fs.rmSync fs.rm fs.unlinkSync": _handle_delete,
        "os.listdir os.walk os.scandir fs.readdir fs.readdirSync": lambda call: (
            call.context.record_listing(call.get_argument(0))
        ),
        "glob.glob glob.iglob glob.sync": lambda call: call.context.record_listing(
            call.get_argument(0)
        )._replace(texts=call.get_argument(0).texts),
        "pathlib.Path pathlib.PurePath os.path.join path.join path.resolve": lambda call: (
            concatenate_values(call.arguments or [make_literal(".")], "/")
        ),
        "pathlib.Path.home os.homedir": lambda call: make_literal("~"),
        "str compile list sorted tuple set os.path.expanduser os.path.expandvars "
        "os.path.abspath os.path.realpath"
        " os.fspath textwrap.dedent util.promisify String URL shlex.split": lambda call: (
            call.get_argument(0)
        ),
        "zipfile.ZipFile": lambda call: Value(call.get_argument(0).texts, name="zipfile.ZipFile()"),
        "len bool int float isinstance any all print os.path.exists os.path.isfile": lambda _: None,
        (
            "base64.b64decode base64.urlsafe_b64decode base64.standard_b64decode "
            "base64.decodebytes binascii.a2b_base64 atob"
        ): text_calls.make_decode_handler("base64"),
        "base64.b32decode": text_calls.make_decode_handler("base32"),
        "base64.b85decode base64.a85decode": text_calls.make_decode_handler("base85"),
        (
            "bytes.fromhex bytearray.fromhex binascii.unhexlify binascii.a2b_hex base64.b16decode"
        ): text_calls.make_decode_handler("hex"),
        (
            "zlib.decompress gzip.decompress bz2.decompress lzma.decompress zlib.inflateSync "
            "zlib.gunzipSync"
        ): text_calls.make_decode_handler("compression"),
        "unescape decodeURIComponent": text_calls.make_decode_handler("percent signs"),
        "codecs.decode codecs.encode Buffer.from": text_calls.handle_codec,
        "chr bytes bytearray String.fromCharCode": text_calls.handle_character_codes,
        "reversed": lambda call: call.context.decode_value(
            call.get_argument(0), "reversal"
        )._replace(name="reversed"),
        (
            "socket.gethostname platform.node platform.uname getpass.getuser os.getlogin os.uname "
            "os.hostname os.userInfo"
        ): lambda call: make_tainted_value("machine"),
        "keyring.get_password keyring.get_credential keytar.getPassword "
        "keytar.findCredentials browser_cookie3.chrome"
        " browser_cookie3.firefox browser_cookie3.load": lambda call: call.context.record_read(
            make_literal("keychain:" + call.name)
        ),
    }
)
_HANDLERS_BY_METHOD: dict[str, CallHandler] = expand_name_table(
    {
        "open": _handle_open,
        "read_text read_bytes": lambda call: call.context.record_read(call.receiver),
        "write_text write_bytes mkdir": _make_write_handler(lambda call: call.receiver, 0),
        "write": lambda call: (
            _handle_archive_add(call)
            if call.name.startswith("zipfile.")
            else network_calls.handle_send(call)
        ),
        "send sendall sendto sendmail send_message storbinary end writelines": (
            network_calls.handle_send
        ),
        "add": _handle_archive_add,
        "recv": network_calls.handle_receive,
        "glob rglob iterdir": lambda call: call.context.record_listing(
            call.receiver, call.get_argument(0).text if call.arguments else ""
        ),
        "joinpath": lambda call: concatenate_values([call.receiver, *call.arguments], "/"),
        (
            "decode encode strip rstrip lstrip trim toString expanduser resolve absolute as_posix "
            "copy"
        ): lambda call: call.receiver,
        "exists is_file is_dir startswith endswith": lambda call: UNKNOWN,
        "decrypt": lambda call: call.context.decode_value(call.get_argument(0), "encryption"),
        "join": text_calls.handle_join,
        "format": text_calls.handle_format,
        "replace": text_calls.handle_replace,
        "get": _handle_get,
    }
)
