"""The guard's entries in a host's settings file."""

import json
import os
from collections.abc import Iterator
from typing import Any

from skillauditor.errors import ConfigError
from skillauditor.util.atomic_write import write_file
from skillauditor.util.text import escape_unprintable
from skillauditor_guard.install import jsonc
from skillauditor_guard.install.command import is_guard_handler
from skillauditor_guard.install.hosts import HostDefinition

MAX_SETTINGS_BYTES = 2**22


class HostSettingsFile:
    """A host's settings file. Methods raise `ConfigError` if it cannot be edited safely."""

    def __init__(self, host: HostDefinition) -> None:
        self.host, self.path = host, host.settings_path
        self._data = self._read_file()
        try:
            text = (self._data or b"").decode()
            self.text = text if text.strip() else "{}\n"
            self._document = jsonc.parse_document(self.text)
        except (ValueError, RecursionError) as error:
            raise self._build_error(f"it is not valid JSON ({error})") from error
        if not _is_well_formed(self._document, host):
            raise self._build_error("its hooks are not laid out as the host expects")

    def get_guard_commands(self) -> list[str]:
        """Return the command of each installed guard handler."""
        hooks = self._document.get("hooks", {})
        return [
            hooks[event][group_index]["hooks"][handler_index]["command"]
            for event, group_index, handler_index in _iter_guard_handlers(self._document)
        ]

    def render_with_guard(self, command: str) -> str:
        """Return the file's text with `command` installed for each of the host's events."""
        if jsonc.has_comments(self.text) and not self.host.allows_comments:
            raise self._build_error("it has comments, which this host does not accept")
        hooks_config = self._document.get("hooksConfig")
        if self._document.get("disableAllHooks") or (
            isinstance(hooks_config, dict) and hooks_config.get("enabled") is False
        ):
            raise self._build_error("it turns all hooks off, so the guard would never run")
        text, handler = self.text, self.host.build_handler(command)
        for event, matcher in self.host.event_matchers.items():
            document = jsonc.parse_document(text)
            groups = document.get("hooks", {}).get(event, [])
            locations = [
                location for location in _iter_guard_handlers(document) if location[0] == event
            ]
            if len(locations) == 1 and groups[locations[0][1]].get("matcher") == matcher:
                # Edit in place: Codex records trusted hooks by position.
                _, group_index, handler_index = locations[0]
                if groups[group_index]["hooks"][handler_index] != handler:
                    text = jsonc.replace_value(
                        text, ("hooks", event, group_index, "hooks", handler_index), handler
                    )
                continue
            group = ({"matcher": matcher} if matcher else {}) | {"hooks": [handler]}
            text = _add_group(_remove_guard(text, event), event, group)
        return text

    def render_without_guard(self) -> str:
        """Return the file's text without the guard's handlers."""
        return _remove_guard(self.text)

    def save_text(self, text: str) -> bool:
        """Write `text` to the file, and return whether the content changed."""
        if text == self.text:
            return False
        if _get_other_settings(jsonc.parse_document(text)) != _get_other_settings(self._document):
            raise self._build_error("the edit would have changed other settings")
        if self._read_file() != self._data:
            raise self._build_error("it changed while it was being edited")
        if self._data is not None and not (
            os.access(self.path, os.W_OK) and os.stat(self.path).st_mode & 0o222
        ):
            raise self._build_error("it is read-only")
        self._write_file(text.encode())
        return True

    def restore_original(self) -> None:
        """Restore the content that was read, or delete the file if it did not exist."""
        if self._data is None:
            os.unlink(self.path)
        else:
            self._write_file(self._data)

    def _read_file(self) -> bytes | None:
        if not os.path.lexists(self.path):
            return None
        if not os.path.isfile(self.path) or os.path.getsize(self.path) > MAX_SETTINGS_BYTES:
            raise self._build_error("it is not a regular file of at most 4 MiB")
        with open(self.path, "rb") as file:
            return file.read()

    def _write_file(self, data: bytes) -> None:
        status = None if self._data is None else os.stat(self.path)
        if status and (status.st_nlink > 1 or status.st_uid != os.geteuid()):
            with open(self.path, "r+b") as file:  # a new file would lose its hard links or owner
                file.write(data)
                file.truncate()
        else:
            write_file(self.path, data, 0o600)

    def _build_error(self, reason: str) -> ConfigError:
        return ConfigError(f"{escape_unprintable(self.path)} was left as it is: {reason}")


def _is_well_formed(document: Any, host: HostDefinition) -> bool:
    hooks = document.get("hooks", {}) if isinstance(document, dict) else None
    return isinstance(hooks, dict) and all(
        isinstance(hooks.get(event, []), list) for event in host.event_matchers
    )


def _iter_guard_handlers(document: Any) -> Iterator[tuple[str, int, int]]:
    """Yield the event, group index and handler index of each guard handler."""
    for event, groups in document.get("hooks", {}).items():
        for group_index, group in enumerate(groups if isinstance(groups, list) else ()):
            handlers = group.get("hooks") if isinstance(group, dict) else None
            for handler_index, handler in enumerate(handlers if isinstance(handlers, list) else ()):
                if is_guard_handler(handler):
                    yield event, group_index, handler_index


def _add_group(text: str, event: str, group: dict[str, Any]) -> str:
    hooks = jsonc.parse_document(text).get("hooks")
    if hooks is None:
        return jsonc.append_item(text, (), {event: [group]}, "hooks")
    if event not in hooks:
        return jsonc.append_item(text, ("hooks",), [group], event)
    return jsonc.append_item(text, ("hooks", event), group)


def _remove_guard(text: str, only_event: str | None = None) -> str:
    """Remove the guard's handlers, and any container that has no other item."""
    for event, group_index, handler_index in reversed(
        list(_iter_guard_handlers(jsonc.parse_document(text)))
    ):
        if only_event in (None, event):
            hooks = jsonc.parse_document(text)["hooks"]
            path: tuple[str | int, ...] = ("hooks", event, group_index, "hooks", handler_index)
            if len(hooks[event][group_index]["hooks"]) == 1:
                path = path[: 3 if len(hooks[event]) > 1 else 2 if len(hooks) > 1 else 1]
            text = jsonc.remove_item(text, path)
    return text


def _get_other_settings(document: Any) -> Any:
    """Return `document` without the guard's handlers, as an independent check of the text edit."""
    settings = json.loads(json.dumps(document))
    hooks = settings.get("hooks", {})
    for event, group_index, handler_index in reversed(list(_iter_guard_handlers(settings))):
        del hooks[event][group_index]["hooks"][handler_index]
        if not hooks[event][group_index]["hooks"]:
            del hooks[event][group_index]
    return settings | {"hooks": {event: groups for event, groups in hooks.items() if groups != []}}
