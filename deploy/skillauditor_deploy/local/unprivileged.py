"""Running a program as `nobody` from root, without changing any directory's permissions."""

import pwd
import shutil
import subprocess
from pathlib import Path

from skillauditor_deploy.errors import ProgramError


def get_nobody_ids() -> tuple[int, int]:
    """Return the user and group IDs of `nobody`. Raise `ProgramError` if it does not exist."""
    try:
        account = pwd.getpwnam("nobody")
    except KeyError as error:
        raise ProgramError("there is no `nobody` account; run as an ordinary user") from error
    return account.pw_uid, account.pw_gid


def build_command_prefix(*directories: Path) -> list[str]:
    """Return the least privileged `setpriv` command that lets `nobody` enter all `directories`.

    A path under a private directory such as /root requires a capability. The read-only capability
    is tried first, but containers often withhold it.

    Raises:
        ProgramError: `setpriv` is missing, or no capability is sufficient.
    """
    setpriv = shutil.which("setpriv")
    if not setpriv:
        raise ProgramError("running as root needs util-linux's `setpriv`; or use an ordinary user")
    uid, gid = get_nobody_ids()
    base_prefix = [setpriv, f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs"]
    # Without the secure bit, access(2) would ignore the capability.
    capability_prefixes = [
        [
            *base_prefix,
            f"--inh-caps=+{name}",
            f"--ambient-caps=+{name}",
            "--securebits=+no_setuid_fixup",
        ]
        for name in ("dac_read_search", "dac_override")
    ]
    probe = ["/bin/sh", "-c", 'for path; do cd "$path" || exit; done', "probe", *directories]
    for prefix in (base_prefix, *capability_prefixes):
        if subprocess.run([*prefix, *map(str, probe)], capture_output=True).returncode == 0:
            return prefix
    paths = " and ".join(map(str, directories))
    raise ProgramError(f"the `nobody` account cannot access {paths}; use an ordinary user")
