"""Records what the sandbox denied, and the manifest entry that would allow it."""

from typing import Literal, NamedTuple

from skillauditor.permissions import Access, Permissions, classify_path, suggest_manifest_entry
from skillauditor.permissions.model import SHELLS
from skillauditor.util.text import escape_unprintable
from skillauditor_guard.paths import is_within_any
from skillauditor_guard.sandbox.paths import SYSTEM_DIRECTORIES, PathRoots
from skillauditor_guard.sandbox.protected_paths.rules import (
    REASON_INTERNAL,
    REASON_RESTRICTED,
    PathProtection,
)

MAX_DENIALS = 100

DenialKind = Literal["read", "write", "program", "host", "address", "socket", "grant", "undone"]


class Denial(NamedTuple):
    """One denied operation. The field names are those of `run --report`."""

    kind: DenialKind
    what: str
    remedy: str
    """The manifest entry that would allow the operation, or the reason that none can."""

    def __str__(self) -> str:
        subject, remedy = escape_unprintable(self.what), escape_unprintable(self.remedy, 600)
        return f"denied {self.kind} {subject}: {remedy}"


class DenialLog:
    """Distinct denials. Each kind has its own limit, so that one kind cannot displace another."""

    def __init__(self, permissions: Permissions, path_roots: PathRoots) -> None:
        self._permissions, self._path_roots = permissions, path_roots
        self._remedies_by_kind: dict[DenialKind, dict[str, str]] = {}

    def list_denials(self) -> tuple[Denial, ...]:
        """Return the denials, grouped by kind. Proxy threads may record more concurrently."""
        kinds = self._remedies_by_kind.copy().items()
        return tuple(
            Denial(kind, *item) for kind, remedies in kinds for item in remedies.copy().items()
        )

    def record_denial(self, kind: DenialKind, subject: str, remedy: str) -> None:
        """Record a denial, unless it is a duplicate or its kind has reached `MAX_DENIALS`."""
        remedies = self._remedies_by_kind.setdefault(kind, {})
        if len(remedies) < MAX_DENIALS or kind == "undone":
            remedies.setdefault(subject, remedy)

    def record_path_denial(
        self, access: Access, path: str, protection: PathProtection | None = None
    ) -> None:
        """Record that `access` to `path` was denied."""
        remedy = self.suggest_remedy(access, path, protection)
        self.record_denial(access, self._path_roots.format_manifest_path(path), remedy)

    def suggest_remedy(
        self, access: Access, path: str, protection: PathProtection | None = None
    ) -> str:
        """Return the manifest entry that would allow `access` to `path`, or why none can."""
        rule = self._path_roots.format_manifest_path(path)
        if rule.partition("/")[0] != "$SKILL":
            if protection and protection.reason == REASON_INTERNAL:
                return "no line can: it is part of SkillAuditor or of the sandbox"
            if access == "write" and is_within_any(path, (*SYSTEM_DIRECTORIES, "/etc")):
                return "no line can: the system's files are read-only"
            if protection and protection.reason not in (
                REASON_RESTRICTED,
                *classify_path(rule, access),
            ):
                return suggest_manifest_entry(self._permissions, "class", protection.reason)
        return suggest_manifest_entry(self._permissions, access, rule)

    def record_program_denial(self, name: str) -> None:
        """Record that executing the program `name` was denied."""
        needs_shell = name in SHELLS and not self._permissions.shell
        remedy = suggest_manifest_entry(
            self._permissions, "shell" if needs_shell else "program", "" if needs_shell else name
        )
        self.record_denial("program", name, remedy)

    def record_sni_denial(self, host: str, port: int, names: list[str] | None) -> None:
        """Record a TLS server name mismatch. `names` is None if the client did not use TLS."""
        requested = (
            "something other than TLS" if names is None else ", ".join(names)[:253] or "no name"
        )
        reason = "no line can: TLS must name the host that it connects to"
        self.record_denial("host", f"{requested} at {host}:{port}", reason)

    def record_host_denial(self, host: str, port: int, address: str | None) -> None:
        """Record a denied connection. `address` is set if the host resolved to a private one."""
        destination = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if address:
            reason = f"no line can: {address} is a local or private address"
            self.record_denial("address", destination, reason)
        else:
            remedy = suggest_manifest_entry(self._permissions, "host", destination)
            self.record_denial("host", destination, remedy)
