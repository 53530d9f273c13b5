"""Installs and uninstalls the guard for a host, and verifies the result."""

import logging
import os
from collections.abc import Sequence

from skillauditor import Verifier, load_config
from skillauditor.chain.rpc import get_http_urls
from skillauditor.errors import ConfigError
from skillauditor.records import NO_SKILL
from skillauditor.util.text import escape_unprintable
from skillauditor_guard.install.command import build_hook_command
from skillauditor_guard.install.hosts import HOST_DEFINITIONS, HostDefinition
from skillauditor_guard.install.proxy import record_proxy
from skillauditor_guard.install.self_test import run_self_test
from skillauditor_guard.install.settings import HostSettingsFile

logger = logging.getLogger(__name__)


def get_hosts(names: Sequence[str]) -> list[HostDefinition]:
    """Return the hosts in `names` or, if it is empty, each host whose directory exists.

    Raise `ConfigError` if a name is unknown or no host is found.
    """
    supported = ", ".join(HOST_DEFINITIONS)
    if unknown := set(names) - set(HOST_DEFINITIONS):
        name = escape_unprintable(min(unknown), 40)
        raise ConfigError(f"no hook for '{name}'; expected {supported}")
    hosts = [HOST_DEFINITIONS[name] for name in dict.fromkeys(names)] or [
        host
        for host in HOST_DEFINITIONS.values()
        if os.path.isdir(os.path.dirname(host.settings_path))
    ]
    if not hosts:
        raise ConfigError(f"no agent's directory was found; name one of {supported}")
    return hosts


def install_guard(host: HostDefinition, config_file: str | None) -> bool:
    """Install and self-test the hook, and return whether the settings file changed.

    Raise `ConfigError` or `MirrorError`, with the settings unchanged, if the hook cannot work.
    """
    # The hook hides the details of config and mirror errors from the model, so raise them here.
    config = load_config(config_file, environ={})
    if config.registry.rpc_urls:
        get_http_urls(config.registry)
    elif load_config(config_file).registry.rpc_urls:
        raise ConfigError(
            "the hook ignores SKILLAUDITOR_RPC_URL, so it would miss revocations; "
            "add the URL to registry.rpc_urls in the config file"
        )
    Verifier(config).evaluate_hash(NO_SKILL)
    settings = HostSettingsFile(host)
    command = build_hook_command(host, config_file)
    record_proxy()
    changed = settings.save_text(settings.render_with_guard(command))
    logger.debug("self-testing the hook in %r (changed: %s)", settings.path, changed)
    try:
        for installed_command in set(HostSettingsFile(host).get_guard_commands()):
            run_self_test(host.name, installed_command)
    except BaseException:
        if changed:  # a broken guard would block every skill
            settings.restore_original()
        raise
    return changed


def uninstall_guard(host: HostDefinition) -> bool:
    """Remove the hook, and return whether it was installed. Raise `ConfigError` on failure."""
    settings = HostSettingsFile(host)
    changed = settings.save_text(settings.render_without_guard())
    if HostSettingsFile(host).get_guard_commands():
        path = escape_unprintable(settings.path)
        raise ConfigError(f"the self-test failed: {path} still has the hook")
    return changed
