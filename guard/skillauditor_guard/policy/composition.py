"""SkillJail's composition rules, R0 to R6, as pure functions.

A sandbox confines one process, but the agent's context is shared by every skill of a session.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from skillauditor.permissions import ManifestError, Permissions, hosts, paths, risks
from skillauditor.permissions.sensitive_paths import (
    find_accessible_classes,
    find_undeclared_classes,
)
from skillauditor.util.secret_names import is_secret_name
from skillauditor_guard.policy.approvals import AcceptedGrants

RuleAction = Literal["note", "ask", "block"]
RULE_ACTIONS: tuple[RuleAction, ...] = ("note", "ask", "block")


class SkillCapabilities(NamedTuple):
    """What a session records about a loaded skill."""

    identity: str
    secret_classes: tuple[str, ...]
    """The sensitive classes that the skill may read."""
    hosts: tuple[str, ...]


class SkillPermissions(NamedTuple):
    """A skill that has a manifest, either its own or one that an auditor attached."""

    identity: str
    permissions: Permissions | ManifestError
    status: str = "verified"
    """The skill's authorization status."""
    accepted_grants: AcceptedGrants = ()

    @property
    def capabilities(self) -> SkillCapabilities:
        """The skill's readable secret classes and allowed hosts."""
        if isinstance(self.permissions, ManifestError):
            return SkillCapabilities(self.identity, (), ())
        secrets = tuple(find_accessible_classes(self.permissions, "read"))
        return SkillCapabilities(self.identity, secrets, self.permissions.hosts)


class RuleViolation(NamedTuple):
    """A violated rule. The field names are those of `scan --json`."""

    rule: str
    action: RuleAction
    why: str
    """The reason. A model may read it, so it has only fixed text, class names and hashes."""
    detail: tuple[str, ...] = ()
    """Untrusted text from a manifest, which is never shown to a model."""


def check_composition(
    skill: SkillPermissions, others: Iterable[SkillCapabilities], *, strict: bool = False
) -> list[RuleViolation]:
    """Return the violations of loading `skill` together with `others`, most severe first."""
    violations = [*_check_single_skill(skill), *_check_skill_pairs(skill.capabilities, others)]
    if strict:
        violations = [_apply_strict_mode(violation) for violation in violations]
    return sorted(
        violations, key=lambda violation: (-RULE_ACTIONS.index(violation.action), violation.rule)
    )


def _apply_strict_mode(violation: RuleViolation) -> RuleViolation:
    if violation.action == "ask":
        return violation._replace(action="block")
    return violation._replace(action="ask") if violation.rule == "R6" else violation


def _check_skill_pairs(
    new: SkillCapabilities, others: Iterable[SkillCapabilities]
) -> Iterator[RuleViolation]:
    """Check R1 in both orders, since an earlier skill's instructions stay in the context."""
    for other in others:
        for reader, sender in ((other, new), (new, other)):
            if not reader.secret_classes or other.identity == new.identity:
                continue
            if new_hosts := tuple(
                rule for rule in sender.hosts if not hosts.is_host_rule_covered(rule, reader.hosts)
            ):
                reads = f"may read secrets ({', '.join(reader.secret_classes)})"
                reason = (
                    f"it opens a new destination, and skill {other.identity} {reads}"
                    if sender is new
                    else f"it {reads}, and skill {other.identity} opens a new destination"
                )
                yield RuleViolation("R1", "ask", reason, new_hosts)


def _check_single_skill(skill: SkillPermissions) -> Iterator[RuleViolation]:
    permissions, is_approved = skill.permissions, skill.status in ("verified", "local")
    if skill.status == "modified":
        yield RuleViolation("R5", "block", "its files have changed since its manifest was audited")
    elif not is_approved:
        yield RuleViolation("R5", "ask", "no approval of its manifest stands")
    if isinstance(permissions, ManifestError):
        yield RuleViolation(
            "R0", "block", "its permission manifest is invalid", (str(permissions),)
        )
        return
    if undeclared := find_undeclared_classes(permissions):
        names = ", ".join(sorted({name for _, name in undeclared}))
        reason = f"its manifest names a sensitive class without declaring it ({names})"
        yield RuleViolation("R0", "block", reason, tuple(dict(undeclared)))
    if written := find_accessible_classes(permissions, "write"):
        reason = f"it may write to sensitive classes ({', '.join(written)})"
        yield RuleViolation("R2", "note" if is_approved else "ask", reason)
    yield from (violation for _, violation in find_broad_grants(permissions, skill.accepted_grants))
    if permissions.hosts and (secrets := tuple(filter(is_secret_name, permissions.env))):
        yield RuleViolation("R6", "note", "it has both secret variables and the network", secrets)


def find_broad_grants(
    permissions: Permissions, accepted: AcceptedGrants = (), *, strict: bool = False
) -> list[tuple[str, RuleViolation]]:
    """Return the violations of R3 and R4, each with the field of `permissions` that it concerns."""
    broad_directory, forbidden_programs = (
        "a whole home or system directory",
        risks.find_forbidden_programs(permissions),
    )
    checks = [
        (
            "write",
            "R3",
            "it may write where programs are run from",
            risks.find_executable_write_rules(permissions),
        ),
        (
            "write",
            "R4",
            f"it may write {broad_directory}",
            risks.find_broad_paths(permissions.write),
        ),
        ("read", "R4", f"it may read {broad_directory}", risks.find_broad_paths(permissions.read)),
        ("hosts", "R4", "it may reach almost any host", risks.find_broad_hosts(permissions)),
        ("programs", "R4", "it asks for a program that escapes a sandbox", forbidden_programs),
    ]

    def get_action(field: str, grant: str) -> RuleAction:
        if field == "write":
            return "block"
        return "note" if _is_accepted(field, grant, accepted) else "block" if strict else "ask"

    return [
        (field, RuleViolation(rule, action, reason, matching))
        for field, rule, reason, grants in checks
        for action in RULE_ACTIONS
        if (matching := tuple(grant for grant in grants if get_action(field, grant) == action))
    ]


def _is_accepted(field: str, grant: str, accepted: AcceptedGrants) -> bool:
    """Return whether an accepted grant equals or covers `grant`."""
    rules = [rule for accepted_field, rule in accepted if accepted_field == field]
    if grant in rules:
        return True
    if field == "hosts":
        return hosts.is_host_rule_covered(grant, rules)
    return field == "read" and any(paths.is_path_covered(rule, grant) for rule in rules)
