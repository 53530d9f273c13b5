"""The files that Python and Node.js library calls access, and the paths that they build."""

import re
from collections.abc import Callable
from weakref import WeakKeyDictionary

from skillauditor_pipeline.static.dataflow.call_site import CallHandler, CallSite, expand_name_table
from skillauditor_pipeline.static.dataflow.context import AnalysisContext
from skillauditor_pipeline.static.dataflow.values import (
    COMMAND_LINE_VALUE,
    UNKNOWN,
    UNKNOWN_TEXT,
    SourceText,
    Value,
    concatenate_values,
    flatten_values,
    make_literal,
    make_sequence,
    merge_values,
)
from skillauditor_pipeline.static.effects import library_calls
from skillauditor_pipeline.static.effects.commands import analyze_command
from skillauditor_pipeline.static.inference.path_access import (
    CURRENT_DIRECTORY,
    SQL_WRITE_PATTERN,
    TEMPORARY_PATH,
    get_parent_path,
    get_sibling_path,
    is_path_like,
    record_delete,
    record_directory_write,
    record_probes,
    record_replace,
)

_PathRecorder = Callable[[AnalysisContext, Value], None]

_FILE_MODE = re.compile(r"[rwaxbt+]{1,3}(?:[:|]\w*)?")
_READING_METHOD = re.compile(
    r"(?i)read|load|parse|import|input|file|cmp|hash|^(?:pdf|docu|present)"
)
_WRITING_METHOD = re.compile(
    r"(?i)(?:save|export|dump|write|imwrite|to_?(?:csv|excel|file|parquet))"
)
_STREAM_NAME = re.compile(r"open\(\)|std(?:out|err)|^zipfile|^csv|^fs\.createWrite|^tempfile")
_VARIABLE = re.compile(r"\$\{?([A-Za-z]\w*)\}?")
_has_sql_write_cache: WeakKeyDictionary[SourceText, bool] = WeakKeyDictionary()


def dispatch_call(call: CallSite) -> Value | None:
    """Record the file access of `call`, and return its result.

    If no handler in this module returns the result, the audit's handler also runs.
    """
    if result := _record_file_access(call):
        return result
    if call.name in library_calls.SPAWN_FUNCTIONS:
        return _handle_spawn(call)
    return library_calls.dispatch_call(call)


def _handle_spawn(call: CallSite) -> Value:
    command, words = library_calls.prepare_spawn(call)
    context, previous_directories = call.context, call.context.working_directories
    options = {**(call.get_argument(max(len(call.arguments) - 1, 0)).fields or {}), **call.keywords}
    if "cwd" in options:
        context.change_directory(options["cwd"])
    if (words[0] if words else command).text.startswith("${"):
        context.has_unresolved_command = True
    if not (words or re.match(r"subprocess\.(?!get)", call.name)):
        context.record_effect("program", "sh", detail="sh")
    stdout = (
        analyze_command(context, words, None) if words else context.evaluate_code("shell", command)
    )
    context.working_directories = previous_directories
    return stdout


def _record_file_access(call: CallSite) -> Value | None:
    if call.name.endswith("Sync"):
        call = call._replace(name=call.name.removesuffix("Sync"))
    method = call.method
    if call.receiver.name == "argv" and method in ("slice", "at", "pop", "shift", "find"):
        return call.receiver
    if handler := _HANDLERS_BY_NAME.get(call.name) or _HANDLERS_BY_METHOD.get(method):
        return handler(call)
    argument = call.get_argument(0, "path", "file", "filename", "filenames", "files", "source")
    texts = [text for item in flatten_values([argument]) for text in item.texts]
    paths = [text for text in texts if text == COMMAND_LINE_VALUE.text or is_path_like(text)]
    if _WRITING_METHOD.match(method) and not _STREAM_NAME.search(call.name):
        if method.startswith(("write_", "writeFile")) or call.name.startswith("json."):
            return None
        if paths or (method == "write" and re.search(r"Tree|parse\(", call.name)):
            call.context.record_write(Value(tuple(paths) or argument.texts))
    elif (
        paths and _READING_METHOD.search(method) and not call.name.startswith(("json.", "urllib."))
    ):
        record_probes(call.context, map(make_literal, paths))
    return None


def _record_probe(context: AnalysisContext, path: Value) -> None:
    record_probes(context, [path])


def _make_path_handler(*recorders: _PathRecorder | None) -> CallHandler:
    """Return a handler that applies each recorder to the argument at the same index."""

    def handle_call(call: CallSite) -> Value:
        for recorder, path in zip(
            recorders, [*call.arguments, *call.keywords.values()], strict=False
        ):
            if recorder:
                recorder(call.context, path)
        return UNKNOWN

    return handle_call


def _make_receiver_handler(recorder: _PathRecorder) -> CallHandler:
    def handle_call(call: CallSite) -> Value:
        recorder(call.context, call.receiver)
        return UNKNOWN

    return handle_call


def _handle_open(call: CallSite) -> Value | None:
    first = call.get_argument(0, "file", "name", "filename", "path")
    if "://" in first.text or first.name == "request" or "opener" in call.name:
        return call.context.record_request(first)
    if (
        call.method == "open"
        and call.name.endswith("().open")
        and call.receiver.text != UNKNOWN_TEXT
    ):
        return UNKNOWN  # opens an archive member
    is_function = (
        call.receiver.text == UNKNOWN_TEXT
        and first is not UNKNOWN
        and not _FILE_MODE.fullmatch(first.text)
    )
    is_function |= "." not in call.name or call.method != "open"
    path, mode = (
        (first, call.get_argument(1, "mode"))
        if is_function
        else (call.receiver, call.get_argument(0, "mode"))
    )
    modes = [text for text in mode.texts if _FILE_MODE.fullmatch(text)]
    has_write_flags = call.name == "os.open" and mode.name != "os.O_RDONLY"
    if has_write_flags or any(text[0] in "wax" or "+" in text for text in modes):
        call.context.record_write(path)
    else:
        call.context.record_read(path)
    return Value(path.texts, name="zipfile.ZipFile()" if "ZipFile" in call.name else "open()")


def _has_sql_write(source: SourceText) -> bool:
    if source not in _has_sql_write_cache:
        _has_sql_write_cache[source] = bool(SQL_WRITE_PATTERN.search(source.text))
    return _has_sql_write_cache[source]


def _handle_database(call: CallSite) -> Value:
    for text in call.get_argument(0, "database").texts:
        name, _, options = text.removeprefix("file:").partition("?")
        if name not in ("", ":memory:"):
            is_writable = "mode=ro" not in options and _has_sql_write(call.context.source)
            (record_replace if is_writable else _record_probe)(call.context, make_literal(name))
    return call.make_default_result()


def _handle_tempfile(call: CallSite) -> Value:
    if "dir" not in call.keywords:
        return TEMPORARY_PATH._replace(name="tempfile")
    record_directory_write(call.context, directory := call.keywords["dir"])
    return concatenate_values([directory, UNKNOWN], "/")._replace(name="tempfile")


def _handle_mkdtemp(call: CallSite) -> Value:
    call.context.record_write(path := concatenate_values([call.get_argument(0), UNKNOWN]))
    return path


def _handle_rename(call: CallSite) -> Value | None:
    """Handle `Path.rename` and `Path.replace`. Unlike `str.replace`, they take one argument."""
    renames_column = call.name.startswith(("pandas.", "polars."))
    if len(call.arguments) != 1 or call.keywords or call.language != "python" or renames_column:
        return None
    record_replace(call.context, call.receiver)
    record_replace(call.context, call.get_argument(0))
    return call.get_argument(0)


def _handle_unpack_archive(call: CallSite) -> Value:
    directory = call.get_argument(call.method != "extractall", "path", "extract_dir")
    has_directory = len(call.arguments) > (call.method != "extractall") or directory is not UNKNOWN
    record_directory_write(
        call.context, directory if has_directory or "path" in call.keywords else CURRENT_DIRECTORY
    )
    record_probes(call.context, call.arguments[:1] if call.method == "unpack_archive" else [])
    return UNKNOWN


def _handle_make_archive(call: CallSite) -> Value:
    call.context.record_write(get_sibling_path(call.get_argument(0, "base_name")))
    has_root = len(call.arguments) > 2 or "root_dir" in call.keywords
    record_probes(
        call.context, [call.get_argument(2, "root_dir") if has_root else CURRENT_DIRECTORY]
    )
    return get_sibling_path(call.get_argument(0, "base_name"))


def _handle_fileinput(call: CallSite) -> Value:
    for path in flatten_values([call.get_argument(0, "files")]):
        (record_replace if "inplace" in call.keywords else _record_probe)(call.context, path)
    return UNKNOWN


def _handle_logging_config(call: CallSite) -> Value:
    if "filename" in call.keywords:
        call.context.record_write(call.keywords["filename"])
    return UNKNOWN


def _handle_file_type(call: CallSite) -> Value:
    if call.get_argument(0, "mode").text[:1] in ("w", "a", "x"):
        call.context.record_write(COMMAND_LINE_VALUE)
    return UNKNOWN


def _handle_chdir(call: CallSite) -> Value:
    call.context.change_directory(call.get_argument(0))
    return UNKNOWN


def _handle_expandvars(call: CallSite) -> Value:
    return make_literal(
        _VARIABLE.sub(
            lambda match: call.context.read_environment_variable(match[1]).text,
            call.get_argument(0).text,
            12,
        )
    )


def _handle_urljoin(call: CallSite) -> Value:
    """Return the absolute URL among a base and a relative URL, given in either order."""
    return next((argument for argument in call.arguments if "://" in argument.text), UNKNOWN)


def _handle_listdir(call: CallSite) -> Value:
    directory = (
        call.get_argument(0, "path", "top")
        if call.arguments or call.keywords
        else CURRENT_DIRECTORY
    )
    listing = call.context.record_listing(directory)
    # `os.walk` and `os.scandir` return paths. The other functions return only file names.
    return Value(listing.texts) if call.name in ("os.walk", "os.scandir") else UNKNOWN


def _handle_mapping_lookup(call: CallSite) -> Value | None:
    fields, key = call.receiver.fields or {}, call.get_argument(0).text
    if call.method == "get" and key in fields:
        return None
    defaults = call.arguments[1:2] if call.method == "get" and key.isidentifier() else []
    candidates = [*fields.values(), *defaults]
    has_audit_handler = call.name.startswith(("os.", "Deno.", "requests.", "httpx.", "http"))
    return (
        merge_values([*candidates, COMMAND_LINE_VALUE])
        if candidates and not has_audit_handler
        else None
    )


def _handle_split(call: CallSite) -> Value | None:
    """Evaluate a call such as `"git status".split()`."""
    if call.receiver.text == UNKNOWN_TEXT or call.get_argument(0).text not in (UNKNOWN_TEXT, " "):
        return None
    return make_sequence(map(make_literal, call.receiver.text.split(None, 64)))


def _handle_platform(call: CallSite) -> Value:
    call.context.record_effect("program", "uname", detail="uname -p")
    return UNKNOWN


_HANDLERS_BY_NAME: dict[str, CallHandler] = expand_name_table(
    {
        "os.getcwd pathlib.Path.cwd process.cwd": lambda call: CURRENT_DIRECTORY,
        "os.path.dirname path.dirname": lambda call: get_parent_path(call.get_argument(0)),
        "os.path.normpath path.normalize shutil.which": lambda call: call.get_argument(0),
        "os.path.expandvars": _handle_expandvars,
        "urllib.parse.urljoin URL": _handle_urljoin,
        "tempfile.gettempdir os.tmpdir": lambda call: make_literal("/tmp"),
        "tempfile.mkdtemp tempfile.mkstemp tempfile.TemporaryDirectory tempfile.TemporaryFile"
        " tempfile.NamedTemporaryFile": _handle_tempfile,
        "fs.mkdtemp": _handle_mkdtemp,
        "os.chdir process.chdir contextlib.chdir": _handle_chdir,
        "os.listdir os.scandir os.walk fs.readdir fs.opendir": _handle_listdir,
        "os.path.exists os.path.isfile os.path.isdir os.path.islink os.path.getsize os.stat"
        " os.path.getmtime os.lstat os.access os.readlink shutil.disk_usage fs.exists fs.stat"
        " fs.lstat fs.access fs.watch fs.realpath linecache.getline": _make_path_handler(
            _record_probe
        ),
        "filecmp.cmp filecmp.dircmp": _make_path_handler(_record_probe, _record_probe),
        "os.mkdir os.makedirs fs.mkdir venv.create compileall.compile_dir": _make_path_handler(
            record_directory_write
        ),
        "os.chmod os.utime os.truncate fs.chmod fs.utimes fs.truncate fs.createWriteStream"
        " fs.writeFile fs.appendFile logging.FileHandler": _make_path_handler(
            AnalysisContext.record_write
        ),
        "os.remove os.unlink os.rmdir os.removedirs shutil.rmtree fs.rm fs.rmdir"
        " fs.unlink": _make_path_handler(record_delete),
        "os.rename os.renames os.replace shutil.move fs.rename": _make_path_handler(
            record_replace, record_replace
        ),
        "shelve.open dbm.open dbm.dumb.open py_compile.compile logging.handlers.RotatingFileHandler"
        " logging.handlers.TimedRotatingFileHandler": _make_path_handler(record_replace),
        "os.link os.symlink fs.link fs.symlink": _make_path_handler(None, record_replace),
        "fs.copyFile": _make_path_handler(_record_probe, AnalysisContext.record_write),
        "shutil.copytree fs.cp": _make_path_handler(_record_probe, record_directory_write),
        "shutil.make_archive": _handle_make_archive,
        "shutil.unpack_archive": _handle_unpack_archive,
        "zipfile.ZipFile tarfile.TarFile gzip.GzipFile bz2.BZ2File lzma.LZMAFile": _handle_open,
        "sqlite3.connect duckdb.connect sqlite.Database": _handle_database,
        "fileinput.input fileinput.FileInput": _handle_fileinput,
        "platform.platform platform.processor platform.uname": _handle_platform,
        "logging.basicConfig": _handle_logging_config,
        "argparse.FileType click.File": _handle_file_type,
    }
)
_HANDLERS_BY_METHOD: dict[str, CallHandler] = expand_name_table(
    {
        "open": _handle_open,
        "exists is_file is_dir is_symlink stat lstat": _make_receiver_handler(_record_probe),
        "mkdir": _make_receiver_handler(record_directory_write),
        "touch chmod": _make_receiver_handler(AnalysisContext.record_write),
        "unlink rmdir": _make_receiver_handler(record_delete),
        "symlink_to hardlink_to": _make_receiver_handler(record_replace),
        "rename replace": _handle_rename,
        "with_suffix with_name with_stem": lambda call: get_sibling_path(call.receiver),
        "extractall": _handle_unpack_archive,
        "split": _handle_split,
        "discover": lambda call: _make_receiver_handler(_record_probe)(
            call._replace(receiver=CURRENT_DIRECTORY)
        ),
        "get values": _handle_mapping_lookup,
    }
)
