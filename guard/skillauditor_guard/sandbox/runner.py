"""Verifies a skill, builds its sandbox, runs the command and cleans up."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from skillauditor import Skill, SkillRejected, Verifier
from skillauditor.config import get_config_path, get_xdg_directory
from skillauditor.permissions import Permissions, expand_path_rule
from skillauditor.skill.reader import StrPath, find_skill_root
from skillauditor.util.log import log_debug
from skillauditor_guard.paths import is_within_any
from skillauditor_guard.policy import authorization
from skillauditor_guard.policy.effective_permissions import get_effective_permissions
from skillauditor_guard.sandbox.bubblewrap import run_supervised
from skillauditor_guard.sandbox.denials import Denial, DenialLog
from skillauditor_guard.sandbox.errors import SandboxError
from skillauditor_guard.sandbox.filesystem.grants import GrantResolver
from skillauditor_guard.sandbox.filesystem.leases import LeaseStore
from skillauditor_guard.sandbox.filesystem.mounts import MountTable
from skillauditor_guard.sandbox.filesystem.placeholders import MountPlaceholders
from skillauditor_guard.sandbox.filesystem.programs import ProgramAllowlist, get_script_interpreter
from skillauditor_guard.sandbox.grant_filter import remove_broad_grants
from skillauditor_guard.sandbox.network.host_map import PROXY_PORT, LoopbackHostMap
from skillauditor_guard.sandbox.paths import PathRoots, read_text_prefix
from skillauditor_guard.sandbox.prerequisites import check_platform, find_bubblewrap
from skillauditor_guard.sandbox.protected_paths.rules import (
    REASON_INTERNAL,
    PathProtection,
    ProtectedPaths,
)
from skillauditor_guard.sandbox.protected_paths.scanner import ProtectedPathScanner
from skillauditor_guard.sandbox.seccomp.policy import SyscallPolicy
lazy from skillauditor_guard.sandbox.network.proxy import Proxy

TIMEOUT_EXIT_CODE = 124

SecretProvider = Callable[[str], str | None]


class RunResult(NamedTuple):
    """The outcome of a sandboxed command."""

    code: int
    """The exit code, 128 plus the signal number, or `TIMEOUT_EXIT_CODE` after a timeout."""
    denials: tuple[Denial, ...]


def run(
    path: StrPath,
    command: Sequence[str],
    *,
    verifier: Verifier | None = None,
    config_file: StrPath | None = None,
    workspace: StrPath = ".",
    secrets: SecretProvider = os.getenv,
    stdin: int = 0,
    stdout: int = 1,
    stderr: int = 2,
    timeout: float | None = None,
    on_denial: Callable[[Denial], object] | None = None,
    allow_broad: bool = False,
) -> RunResult:
    """Verify the skill at `path`, and run `command` with only what its manifest grants.

    Raise `SkillRejected` if the skill may not load, and `SandboxError` if the sandbox cannot be
    built.

    Args:
        config_file: A config file other than the user's. It is hidden from the command.
        workspace: The command's working directory, and the manifest's `$WORKSPACE`.
        secrets: Returns the value of a declared variable. It is called on every run.
        stdin: A file descriptor, like `stdout` and `stderr`.
        on_denial: Called with each denial at the end, even if the run is interrupted.
        allow_broad: Accept the grants for which rule R4 would prompt, but none that it blocks.
    """
    if not command or any("\0" in argument for argument in command):
        raise SandboxError("expected a command, with no NUL in it")
    if not os.path.isdir(workspace):
        raise SandboxError(f"the workspace {os.fspath(workspace)} is not a directory")
    check_platform()
    bwrap, verifier = find_bubblewrap(), verifier or Verifier(config_file)
    authorized = authorization.authorize_skill(
        verifier, os.fspath(path), project=os.fspath(workspace)
    )
    if not authorized or authorized.skill is None:
        raise SkillRejected(authorized.result)
    skill, permissions = authorized.skill, get_effective_permissions(verifier, authorized)
    permissions, withheld = remove_broad_grants(
        permissions, verifier, skill, os.fspath(workspace), allow_broad
    )
    env = _build_declared_environment(permissions, secrets)
    host_map = LoopbackHostMap(permissions.hosts)
    # The copy is mounted over the original, so that every path leads to the verified bytes.
    directories = (workspace, os.path.expanduser("~"), find_skill_root(os.fspath(path)) or "/skill")
    roots = PathRoots(*(os.path.realpath(directory) for directory in directories))
    state_directory, run_id = verifier.config.home, os.urandom(8).hex()
    scratch_directory = f"{state_directory}/runs/{run_id}"
    denials = DenialLog(permissions, roots)
    for grant, reason in withheld.items():
        denials.record_denial("grant", grant, reason)

    def create_proxy() -> Proxy:
        return Proxy(permissions.hosts, host_map.destinations, denials)

    with ExitStack() as stack:
        if on_denial:
            stack.callback(lambda: [on_denial(denial) for denial in denials.list_denials()])
        protections = ProtectedPaths(
            permissions, roots, _list_internal_paths(verifier, config_file)
        )
        protections.protect_path(bwrap, PathProtection(REASON_INTERNAL, False))
        programs = ProgramAllowlist(permissions, protections)
        arguments = [_expand_argument(argument, skill, roots) for argument in command]
        program = _resolve_program(arguments[0], skill, roots, programs, permissions)
        stack.callback(_remove_tree, scratch_directory)
        _populate_scratch_directory(skill, programs, host_map, scratch_directory)
        placeholders = MountPlaceholders(LeaseStore(f"{state_directory}/leases"))
        stack.callback(placeholders.remove_unused)
        grants = GrantResolver(roots, protections, denials, placeholders)
        with placeholders.track_creation(grants.roots):
            grants.resolve_grants(permissions)
        scanner = ProtectedPathScanner(grants.roots, protections, roots.skill)
        scanner.scan_grants(roots.workspace)
        mounts = MountTable(roots, grants, scanner, programs, scratch_directory)
        policy = SyscallPolicy(
            skill, roots, mounts, protections, programs, denials, placeholders, host_map
        )
        executables = programs.executable_paths | programs.loader_paths
        runnable = [file for file in executables if mounts.get_mount_kind(file) != "hidden"]
        request = {
            "program": program,
            "command": arguments,
            "env": env | _build_fixed_environment(roots, mounts, programs, host_map),
            "executable": [roots.skill, *runnable],
            "writable": mounts.list_writable_paths(),
            "mounted": {
                root: file_id
                for root, file_id in grants.file_ids.items()
                if mounts.entries[root].source == root
            },
        }
        real_path = os.path.realpath(program)
        mount_kinds = {mounts.get_mount_kind(program), mounts.get_mount_kind(real_path)}
        if mount_kinds != {"read"} and os.path.isfile(real_path):
            # Record the denial now, since inside the sandbox the program would only be missing.
            policy.check_execute(program, real_path)
        command_line = [bwrap, *mounts.build_bubblewrap_arguments(), "--chdir", roots.workspace]
        backup_directory = f"{state_directory}/undone/{run_id}"
        stack.callback(_revert_protected_writes, scanner, backup_directory, roots, denials)
        streams = stdin, stdout, stderr
        log_debug(__name__, "starting %r with %d mounts", program, len(mounts.entries))
        code = run_supervised(
            command_line, programs.launcher_python, request, streams, policy, create_proxy, timeout
        )
        log_debug(__name__, "the sandbox exited with code %s (None is a timeout)", code)
    return RunResult(TIMEOUT_EXIT_CODE if code is None else code, denials.list_denials())


def _list_internal_paths(verifier: Verifier, config_file: StrPath | None) -> list[str]:
    config = verifier.config
    keys = (config.signer.key, config.signer.relayer_key, config.node.gateway_key)
    default_directories = (
        get_xdg_directory("XDG_CONFIG_HOME", "~/.config"),
        get_xdg_directory("XDG_DATA_HOME", "~/.local/share"),
    )
    cache = get_xdg_directory("XDG_CACHE_HOME", "~/.cache")
    config_files = (get_config_path(), get_config_path(config_file))
    paths = (config.home, *config_files, cache, *default_directories, *keys)
    return [path for path in paths if path and path.startswith("/")]


def _build_declared_environment(
    permissions: Permissions, secrets: SecretProvider
) -> dict[str, str]:
    env = {name: value for name in permissions.env if (value := secrets(name)) is not None}
    if missing := [name for name in permissions.required_env if not env.get(name)]:
        raise SandboxError(f"the skill requires {', '.join(missing)}, which is not set")
    for name, value in env.items():
        if not isinstance(value, str) or "\0" in value:
            raise SandboxError(f"the value of {name} must be text, with no NUL in it")
    return {"LANG": "C.UTF-8"} | env


def _build_fixed_environment(
    roots: PathRoots, mounts: MountTable, programs: ProgramAllowlist, host_map: LoopbackHostMap
) -> dict[str, str]:
    tmp = "/tmp" if mounts.get_mount_kind("/tmp") == "private" else "/dev/shm"
    proxy = f"http://127.0.0.1:{PROXY_PORT}"
    return {
        "HOME": roots.home,
        "PATH": programs.search_path,
        "PWD": roots.workspace,
        "SKILL": roots.skill,
        "WORKSPACE": roots.workspace,
        "XDG_CACHE_HOME": f"{tmp}/.cache",
        "npm_config_cache": f"{tmp}/.cache/npm",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_PAGER": "cat",
        "NODE_USE_ENV_PROXY": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        **dict.fromkeys(("TMP", "TMPDIR"), tmp),
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(host_map.no_proxy_hosts)),
    }


def _expand_argument(argument: str, skill: Skill, roots: PathRoots) -> str:
    """Expand `$SKILL`, and resolve a path that is relative to the skill's directory."""
    name = argument.removeprefix("./")
    if name in skill.files and not os.path.lexists(f"{roots.workspace}/{name}"):
        return f"{roots.skill}/{name}"
    return expand_path_rule(argument, {"$SKILL": roots.skill})


def _resolve_program(
    name: str, skill: Skill, roots: PathRoots, programs: ProgramAllowlist, permissions: Permissions
) -> str:
    path = os.path.join(roots.workspace, name) if "/" in name else programs.find_program(name)
    if not path:
        raise SandboxError(f"there is no program '{name}' on PATH")
    real_path = os.path.realpath(path)
    is_skill_file = is_within_any(real_path, [roots.skill])
    # If no manifest declares programs, the program that the user typed counts as declared.
    if (
        permissions.source in (None, "skillware") and not permissions.programs
    ) or programs.allows_any_program:
        if is_skill_file:
            programs.allow_program(
                get_script_interpreter(skill.files.get(real_path[len(roots.skill) + 1 :], b""))
            )
        elif "/" not in name or not is_within_any(real_path, [roots.workspace]):
            programs.allow_program(path)
    return real_path if is_skill_file else path


def _populate_scratch_directory(
    skill: Skill, programs: ProgramAllowlist, host_map: LoopbackHostMap, scratch_directory: str
) -> None:
    os.makedirs(scratch_directory, 0o700)
    os.close(os.open(f"{scratch_directory}/blank", os.O_CREAT, 0))
    with open(f"{scratch_directory}/hosts", "wb") as file:
        file.write(os.fsencode(host_map.render_hosts_file(read_text_prefix("/etc/hosts"))))
    for name, content in skill.files.items():
        os.makedirs(os.path.dirname(path := f"{scratch_directory}/skill/{name}"), exist_ok=True)
        # The skill's identity does not cover file modes, so the content determines the mode.
        is_executable = content.startswith(b"#!") or programs.is_bundled_binary_allowed(name)
        mode = 0o755 if is_executable else 0o644
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)


def _remove_tree(scratch_directory: str) -> None:
    for directory, _, names in os.walk(scratch_directory, topdown=False):
        for name in names:
            os.unlink(f"{directory}/{name}")
        os.rmdir(directory)


def _revert_protected_writes(
    scanner: ProtectedPathScanner, backup_directory: str, roots: PathRoots, denials: DenialLog
) -> None:
    for path, protection, outcome in scanner.revert_protected_writes(backup_directory):
        remedy = denials.suggest_remedy("write", path, protection)
        denials.record_denial("undone", roots.format_manifest_path(path), f"{remedy}; {outcome}")
