"""Writing a file so that a crash leaves either the old content or the new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def open_atomic(path: str | os.PathLike[str], mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path`, or its symlink target, if the block succeeds.

    An existing file keeps its permissions; `mode` applies to a new file.
    """
    target = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):  # such as /dev/stdout
        with open(path, "wb") as file:
            yield file
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    temporary_path = f"{target}.{os.urandom(6).hex()}.tmp"
    try:
        with open(
            temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)
        ) as file:
            with suppress(FileNotFoundError):
                os.chmod(temporary_path, os.stat(target).st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary_path)


def write_file(path: str | os.PathLike[str], data: bytes, mode: int = 0o666) -> None:
    """Write `data` to `path` through `open_atomic`."""
    with open_atomic(path, mode) as file:
        file.write(data)
