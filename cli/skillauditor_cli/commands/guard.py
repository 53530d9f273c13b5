"""Install, uninstall or run the hook that checks a skill before an agent loads it.

`guard claude`, `guard gemini` and `guard codex` respond to one hook event on standard input.
"""

import argparse
import os

from skillauditor.errors import ConfigError
from skillauditor.util.text import escape_unprintable
from skillauditor_cli.options import add_config_option, print_warning
from skillauditor_guard import hook
lazy from skillauditor_guard.install.installer import get_hosts, install_guard, uninstall_guard

_NEXT_STEP = {
    "codex": "NOT ACTIVE until you trust it: start Codex, type /hooks and trust both entries"
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "action",
        choices=("install", "uninstall", *hook.HOSTS),
        help="install, uninstall, or the host whose event to handle",
    )
    parser.add_argument(
        "hosts", nargs="*", metavar="HOST", help="default: each host whose directory exists"
    )
    add_config_option(parser)


def run(args: argparse.Namespace) -> int:
    """Run the action, and return 2 if it failed for any host."""
    if args.action in hook.HOSTS:
        if args.hosts:
            raise ConfigError("only install and uninstall take a HOST")
        project = os.environ.get("CLAUDE_PROJECT_DIR", "") if args.action == "claude" else ""
        hook.run(args.action, project, args.config)
    code = 0
    for host in get_hosts(args.hosts):
        path = escape_unprintable(host.settings_path)
        try:
            if args.action == "install":
                outcome = "installed" if install_guard(host, args.config) else "already installed"
                step = _NEXT_STEP.get(host.name, "it takes effect when the agent next starts")
                print(f"{host.name}: {outcome} in {path}, and the self-test passed\n  {step}")
            else:
                outcome = "removed from" if uninstall_guard(host) else "not installed in"
                print(f"{host.name}: {outcome} {path}")
        except ConfigError as error:  # a failure must not leave the remaining hosts unguarded
            print_warning(f"{host.name}: {error}")
            code = 2
    return code
