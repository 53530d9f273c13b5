"""Choose the registry to trust, write the config file and fill the mirror."""

import argparse
import os

from skillauditor.config import get_config_path, load_config
from skillauditor.config.schema import parse_value
from skillauditor.errors import ConfigError
from skillauditor.records import Log, LogName
from skillauditor.util.atomic_write import write_file
from skillauditor_cli.options import add_config_option
from skillauditor_cli.sync_progress import sync_with_progress
from skillauditor_deploy.config_generator import generate_config


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `init` to `parser`."""
    add = parser.add_argument
    add(
        "--from",
        dest="source",
        metavar="FILE",
        help="copy another config file's contracts and restrictions",
    )
    add("--registry", metavar="ADDRESS", help="the SkillRegistry to trust")
    add("--rpc-url", action="append", metavar="URL", help="repeatable; all endpoints must agree")
    add("--chain-id", type=int, metavar="N", help="default: query the endpoint")
    add("--registrar", metavar="ADDRESS", help="the SkillSubnameRegistrar, for ENS names")
    add("--ens-rpc-url", action="append", metavar="URL", help="as --rpc-url, for the registrar")
    add("--ens-chain-id", type=int, metavar="N", help="default: query the endpoint")
    add("--parent", metavar="NAME", help="the registrar's ENS name (default: query the registrar)")
    add("--node-url", metavar="URL", help="a node, to sync faster and to fetch reports")
    add("--offline", action="store_true", help="only write the file; needs the chain ids")
    add("--force", action="store_true", help="replace an existing config file")
    add_config_option(parser)


def run(args: argparse.Namespace) -> int:
    """Write the config file and, unless `--offline` is set, sync the mirror."""
    path = get_config_path(args.config)
    if os.path.exists(path) and not args.force:
        raise ConfigError(f"{path} exists; edit it, or pass --force to replace it")
    _reject_conflicting_flags(args)
    if args.source:
        source = load_config(args.source, environ={})
        node_url = args.node_url or source.node.url
        text = generate_config(source.logs, source.parent, node_url, source, offline=args.offline)
    else:
        logs = [_parse_log("registry", args.registry, args.chain_id, args.rpc_url, args.offline)]
        if args.registrar:
            flags = (args.registrar, args.ens_chain_id, args.ens_rpc_url, args.offline)
            logs.append(_parse_log("names", *flags))
        parent = parse_value("names", "parent", args.parent, "--parent") if args.parent else None
        text = generate_config(logs, parent, args.node_url, offline=args.offline)
    write_file(path, text.encode(), 0o600)  # RPC URLs contain API keys
    print(f"wrote {path}")
    if not args.offline:
        sync_with_progress(load_config(path), reset=False)
    return 0


def _reject_conflicting_flags(args: argparse.Namespace) -> None:
    """Reject a flag that would be ignored, because the user would trust something unintended."""
    has_ens_flag = args.ens_rpc_url or args.ens_chain_id or args.parent
    if bool(args.source) == bool(args.registry):
        raise ConfigError("init takes --registry with --rpc-url, or else --from")
    if args.source and (args.rpc_url or args.chain_id or args.registrar or has_ens_flag):
        raise ConfigError("--from takes the contracts and endpoints from FILE; pass no others")
    if has_ens_flag and not args.registrar:
        raise ConfigError("--ens-rpc-url, --ens-chain-id and --parent require --registrar")


def _parse_log(
    name: LogName, address: str, chain_id: int | None, url_lists: list[str] | None, offline: bool
) -> Log:
    """Return the log that the flags describe. Its `chain_id` is 0 if no flag gives it."""
    prefix = "--" if name == "registry" else "--ens-"
    variable = "SKILLAUDITOR_RPC_URL" if name == "registry" else "SKILLAUDITOR_ENS_RPC_URL"
    urls = [url for url in ",".join(url_lists or [os.environ.get(variable, "")]).split(",") if url]
    if chain_id is not None:
        parse_value(name, "chain_id", chain_id, f"{prefix}chain-id")
    elif offline:
        raise ConfigError(f"with --offline, pass {prefix}chain-id")
    if not offline and not urls:
        raise ConfigError(f"pass {prefix}rpc-url, or set {variable}")
    return Log(
        name=name,
        chain_id=chain_id or 0,
        address=parse_value(name, "address", address, f"{name}.address"),
        rpc_urls=parse_value(name, "rpc_urls", urls, f"{prefix}rpc-url"),
    )
