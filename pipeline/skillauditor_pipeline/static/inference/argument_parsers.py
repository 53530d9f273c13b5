"""The values of a script's command-line arguments and their defaults."""

from collections.abc import Mapping

from skillauditor_pipeline.static.dataflow.values import (
    COMMAND_LINE_VALUE,
    UNKNOWN_TEXT,
    Value,
    make_literal,
    merge_values,
)
from skillauditor_pipeline.static.inference.path_access import get_parent_path

_KNOWN_ATTRIBUTES = {
    **dict.fromkeys(("sys.argv", "process.argv"), COMMAND_LINE_VALUE._replace(name="argv")),
    "sys.executable": make_literal("python3"),
    "process.execPath": make_literal("node"),
    "os.curdir": make_literal("."),
}


class ParsedOptions:
    """The options that a script declares with `argparse`."""

    def __init__(self) -> None:
        self._values: dict[str, Value] = {}

    def declare_option(self, names: list[Value], keywords: Mapping[str, Value]) -> None:
        """Register the option of an `add_argument` call, with its default value."""
        default = [keywords["default"]] if "default" in keywords else []
        for name in [keywords["dest"]] if "dest" in keywords else names:
            self._values[name.text.lstrip("-").replace("-", "_")] = merge_values(
                [*default, COMMAND_LINE_VALUE]
            ).truncate_text()

    def resolve_attribute(self, owner: Value, name: str) -> Value | None:
        """Return the value of `owner.name` if it is an option or a path, else None."""
        if value := _KNOWN_ATTRIBUTES.get(f"{owner.name}.{name}"):
            return value
        if owner.name == "argv":
            return owner
        if owner.text != UNKNOWN_TEXT:
            is_same_path = name == "path" or (name == "name" and owner.name == "tempfile")
            if name == "parent":
                return get_parent_path(owner)
            return Value(owner.texts) if is_same_path else None
        is_namespace = owner.name in ("", "args") or owner.name.endswith("_args()")
        return self._values.get(name) if is_namespace else None
