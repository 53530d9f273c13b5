"""Check the skill directories that a hook event would load, and log the load."""

from skillauditor import Verifier, load_config
from skillauditor.errors import ConfigError, MirrorError
from skillauditor_guard.hook.decision import HookDecision, decide_load, make_block_decision
from skillauditor_guard.hook.protocol import HookEvent, LoadRequest
from skillauditor_guard.policy.authorization import authorize_skill, get_bundled_failure
from skillauditor_guard.policy.effective_permissions import get_skill_permissions
from skillauditor_guard.state.load_log import LoadLog
lazy from skillauditor_guard.hook.composition import apply_composition_rules, get_session_id


def verify_request(
    host: str, event: HookEvent, request: LoadRequest, project: str, config: str | None
) -> HookDecision:
    """Decide whether the skills of `request` may load, and log them unless they are blocked."""
    if not request.skill_directories:  # a request without skills must work without a config
        return decide_load((), request)
    try:
        verifier = Verifier(load_config(config))
        authorizations = {
            directory: authorize_skill(verifier, directory, project=project, delete_bytecode=True)
            for directory in dict.fromkeys(request.skill_directories)
        }
    except ConfigError:
        return make_block_decision(
            "a skill", "the guard's config file is missing or invalid", "guard install"
        )
    except MirrorError:
        return make_block_decision(
            "a skill", "the copy of the registry is missing or damaged", "sync"
        )
    enforced = []
    for directory, authorization in authorizations.items():
        if directory not in request.bundled_directories:
            enforced.append(authorization)
        elif (failure := get_bundled_failure(authorization.result)) is not None:
            enforced.append(authorization._replace(result=failure))
    decision = decide_load(enforced, request, verifier.config.guard.confirm_below)
    if decision.action == "block":
        return decision
    if manifests := [
        manifest
        for authorization in enforced
        if (manifest := get_skill_permissions(verifier, authorization, project))
    ]:
        decision = apply_composition_rules(
            decision,
            verifier.config,
            manifests,
            host=host,
            session_id=get_session_id(event, project),
            can_prompt=request.can_prompt,
        )
    if decision.action != "block":  # no host reports the user's answer to a prompt; assume yes
        load_log = LoadLog(verifier.config.home)
        for directory, (result, skill, *_) in authorizations.items():
            if skill:  # a nested skill is also logged under the identity of its outer skill
                for identity in {skill.as_installed.identity, result.skill_hash}:
                    load_log.record_load(identity, host, directory, project)
    return decision
