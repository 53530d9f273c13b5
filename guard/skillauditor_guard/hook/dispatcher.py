"""Maps a host's event to a response. An event that loads no skill never imports the verifier."""

import json
import os

from skillauditor_guard.hook import HOSTS
from skillauditor_guard.hook.protocol import get_string_field
lazy from skillauditor_guard.hook.protocol import HostAdapter
lazy from skillauditor_guard.hook.verification import verify_request


def handle_event(host: str, data: bytes, project: str = "", config: str | None = None) -> str:
    """Return the response to the JSON event in `data`. Raise an exception for an invalid event.

    A pass is an empty string, since an explicit `allow` would skip the host's permission prompt.
    """
    adapter, event = _load_adapter(host), json.loads(data.decode(errors="replace"))
    cwd = get_string_field(event, "cwd")
    if not os.path.isabs(cwd):
        raise ValueError(f"the event's cwd {cwd!r} is not an absolute path")
    project = os.path.abspath(project or cwd)
    request = adapter.parse_event(event, project)
    if not (request.skill_directories or request.has_unresolved_skill or request.weakens_guard):
        return ""

    decision = verify_request(host, event, request, project, config)
    if decision.action == "pass":
        return ""
    return json.dumps(adapter.build_response(event, decision.action, decision.reason)) + "\n"


def _load_adapter(host: str) -> HostAdapter:
    if host not in HOSTS:
        raise ValueError(f"unknown host {host!r}; expected one of {HOSTS}")
    module: HostAdapter = __import__(f"{__package__}.{host}", fromlist=["parse_event"])
    return module
