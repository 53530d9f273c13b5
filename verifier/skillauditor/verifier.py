"""The library's entry point."""

import os
import time
from collections.abc import Iterable
from functools import cached_property, partial
lazy from asyncio import to_thread

from skillauditor.config import Config, load_config
from skillauditor.decision import BLOCKING_STATUSES, decide
from skillauditor.errors import ConfigError, SkillError
from skillauditor.records import NO_SKILL
from skillauditor.result import AsOf, Result, SkillRejected, limit_freshness
from skillauditor.skill.identity import NESTED_MAIN_SUFFIXES, Skill
from skillauditor.skill.reader import StrPath, find_skill_root, read_skill
from skillauditor.sources.mirror import MirrorSource
from skillauditor.util.log import log_debug
from skillauditor.util.text import parse_hash, to_hex
lazy from skillauditor.installs.matching import InstallMatcher, Outcome
lazy from skillauditor.installs.nested import iter_nested_skills, reject_nested_refusal
lazy from skillauditor.installs.repair import delete_unhashed, restore_files
lazy from skillauditor.installs.unhashed import CLEAN_KINDS
lazy from skillauditor.sources.candidates import CandidateFinder
lazy from skillauditor.sources.protocol import RecordSource
lazy from skillauditor.sources.rpc import RpcSource
lazy from skillauditor.sources.sync import sync_mirror
lazy from skillauditor.util.threads import run_in_thread

LIVE_MAX_AGE_SECONDS = 600


class Verifier:
    """Decides whether a skill's exact bytes were audited and not revoked.

    Create one instance and reuse it; it is thread-safe. A failure that prevents a result is raised
    as `SkillAuditorError`.

    Args:
        config: A `Config` or the path of a config file. By default, the user's.
        offline: Never open a socket. Otherwise a mirror over five minutes old is refreshed first,
            or the contract is queried, for at most five seconds (docs/mirror.md).
        live: Query the chain for every result.
        max_age: Seconds after which approvals are stale, in place of the policy's.
    """

    def __init__(
        self,
        config: Config | StrPath | None = None,
        *,
        offline: bool = False,
        live: bool = False,
        max_age: int | None = None,
    ) -> None:
        if offline and live:
            raise ConfigError("a verifier cannot be both offline and live")
        config = config if isinstance(config, Config) else load_config(config)
        if live and max_age is None:  # the head of a stalled endpoint must not count as current
            max_age = min(config.policy.max_age, LIVE_MAX_AGE_SECONDS)
        if max_age is not None:
            config = config._replace(policy=config.policy._replace(max_age=max_age))
        self.config = config
        self.offline = offline
        self.source: RecordSource = RpcSource(config) if live else MirrorSource(config, offline)

    @cached_property
    def _candidate_finder(self) -> CandidateFinder:
        return CandidateFinder(self.config, self.source, self.offline)

    def verify(
        self, skill: StrPath | Skill, *, name: str | None = None, clean: bool = False
    ) -> Result:
        """Check a directory, its SKILL.md, a `.zip` or `.skill` file, or a `Skill`.

        The files can change after this returns; `load` has no such race.

        Args:
            name: An ENS name that must point to this skill.
            clean: Repair a directory first: delete bytecode. In a copy of a stamped skill, also
                delete OS metadata files and rejected empty directories, and restore line endings
                and `gh skill` frontmatter if they make the copy `modified`.
        """
        return self.examine(skill, name=name, clean=clean)[1]

    def load(
        self, skill: StrPath | Skill, *, name: str | None = None, clean: bool = False
    ) -> Skill:
        """Return the audited bytes of a verified skill, with an installer's changes undone.

        Raises:
            SkillRejected: The skill is not verified.
        """
        audited, result = self.examine(skill, name=name, clean=clean)
        if not result:
            raise SkillRejected(result)
        return audited._replace(installed=None) if audited.installed else audited

    def examine(
        self, skill: StrPath | Skill, *, name: str | None = None, clean: bool = False
    ) -> tuple[Skill, Result]:
        """Check a skill as `verify` does, and also return the bytes that the result is about."""
        if isinstance(skill, Skill):
            return self.evaluate_copy(skill.recompute_identity(), None, name)
        path = os.fspath(skill)
        installed = read_skill(path, accept_ds_store=not clean)
        if not (clean and (root := find_skill_root(path))):
            return self.evaluate_copy(installed, path, name)
        notes: tuple[str, ...] = ()
        if installed.has_unhashed_content:
            # In an unstamped skill, a `desktop.ini` or an empty directory can be the user's work.
            exact = self.evaluate_hash(parse_hash(installed.identity), path)
            hashed = installed._replace(bytecode_paths=(), anomalies=())
            outcome = self._match_copy(hashed, exact, name)
            kinds = CLEAN_KINDS if outcome.is_stamped or outcome.repair else ()
            notes = delete_unhashed(installed, root, kinds)
            # A `.DS_Store` whose deletion failed must not pass.
            installed = read_skill(path, accept_ds_store=not kinds)
        audited, result = self.evaluate_copy(installed, path, name)
        if result.status == "modified":
            exact = self.evaluate_hash(parse_hash(installed.identity), path)
            if repair := self._match_copy(installed, exact, name).repair:
                restore_files(installed, repair, root)
                installed = read_skill(path, accept_ds_store=False)
                audited, result = self.evaluate_copy(installed, path, name)
        return audited, result._replace(notes=result.notes + notes)

    def evaluate_copy(
        self, installed: Skill, path: str | None, name: str | None = None
    ) -> tuple[Skill, Result]:
        """Do what `examine` does, for a skill that `read_skill` has just read from `path`."""
        exact = self.evaluate_hash(bytes.fromhex(installed.identity[2:]), path)
        if name is None and exact.status != "unknown" and not installed.has_unhashed_content:
            skill, result = installed, exact
        else:
            result, audited, _ = self._match_copy(installed, exact, name)
            skill = audited._replace(installed=installed) if audited else installed
        # One substring search is faster than a test of each path. A false match costs only time.
        paths = "".join(skill.files).lower()
        if result and any(suffix in paths for suffix in NESTED_MAIN_SUFFIXES):
            result = self._check_nested_skills(skill, result)
        return skill, result

    def _check_nested_skills(self, skill: Skill, result: Result) -> Result:
        # An auditor has read the edited copies in a stamped skill, so only exact bytes count.
        nested_results = {
            prefix: self.evaluate_hash(parse_hash(nested.identity))
            for prefix, nested in iter_nested_skills(skill)
        }
        if (rejection := reject_nested_refusal(result, nested_results)) is not None:
            return rejection
        for nested_result in nested_results.values():
            result = limit_freshness(result, nested_result.as_of, self.config.policy)
        return result

    def _match_copy(self, installed: Skill, exact: Result, name: str | None) -> Outcome:
        if exact.status in BLOCKING_STATUSES:
            return Outcome(exact)
        path, lookups = exact.path, [exact]

        def look_up_result(identity: str) -> Result:
            lookups.append(self.evaluate_hash(parse_hash(identity), path))
            return lookups[-1]

        matcher = InstallMatcher(
            skill=installed,
            exact=exact,
            root=find_skill_root(path) if path else None,
            look_up_result=look_up_result,
            find_candidates=partial(self._candidate_finder.find_candidates, installed, path),
        )
        outcome = matcher.match_copy(name, None if name is None else self.resolve(name))
        log_debug(__name__, "%r is %s after %d look-ups", path, outcome.result.status, len(lookups))
        oldest = min(lookup.as_of for lookup in lookups)
        return outcome._replace(result=limit_freshness(outcome.result, oldest, self.config.policy))

    def verify_many(self, skills: Iterable[StrPath], *, clean: bool = False) -> list[Result]:
        """Check each path. The result for an unreadable path is `unknown`, with an empty hash."""
        results = []
        for path in skills:
            try:
                results.append(self.verify(path, clean=clean))
            except SkillError as error:
                results.append(self.make_unknown_result(os.fspath(path), str(error)))
        return results

    def verify_hash(self, skill_hash: str) -> Result:
        """Look up an identity in the registry, without reading any file."""
        return self.evaluate_hash(parse_hash(skill_hash))

    def verify_name(self, name: str) -> Result:
        """Look up the skill that an ENS name points to, without reading any file."""
        if skill_hash := self.source.resolve_name(name):
            return self.evaluate_hash(skill_hash)
        return self.make_unknown_result(None, "the name points to no skill")

    def resolve(self, name: str) -> str | None:
        """Resolve an ENS name to an identity. A name outside the parent needs `live`."""
        skill_hash = self.source.resolve_name(name)
        return to_hex(skill_hash) if skill_hash else None

    async def averify(
        self, skill: StrPath | Skill, *, name: str | None = None, clean: bool = False
    ) -> Result:
        """Run `verify` in a worker thread."""
        return await to_thread(self.verify, skill, name=name, clean=clean)

    async def aload(
        self, skill: StrPath | Skill, *, name: str | None = None, clean: bool = False
    ) -> Skill:
        """Run `load` in a worker thread."""
        return await to_thread(self.load, skill, name=name, clean=clean)

    def sync(self, *, reset: bool = False) -> None:
        """Synchronize the mirror with the chain, without a timeout.

        Args:
            reset: Rebuild the mirror, even if the endpoints roll the log back.

        Raises:
            SkillAuditorError: The verifier is offline, the RPC endpoints fail or disagree, or the
                mirror cannot be written.
        """
        if self.offline:
            raise ConfigError("cannot sync the mirror: the verifier was created with offline=True")
        run_in_thread(partial(sync_mirror, self.config, reset=reset))

    def evaluate_hash(self, skill_hash: bytes, path: str | None = None) -> Result:
        """Look up a hash that is given in bytes, and label the result with `path`."""
        checkpoint, records, label, notes = self.source.fetch_skill_records(skill_hash)
        decision = decide(records, self.config.policy, checkpoint.time, time.time())
        return Result(
            path=path,
            skill_hash="0x" + skill_hash.hex(),
            status=decision.status,
            reason=decision.reason,
            notes=notes,
            verdict=decision.verdict,
            score=decision.score,
            trust=decision.trust,
            ens_subname=label and f"{label}.{self.config.parent}",
            as_of=AsOf(checkpoint.block, checkpoint.time),
            decision=decision,
        )

    def make_unknown_result(self, path: str | None, reason: str) -> Result:
        """Create the result for a path or a name that leads to no skill."""
        return self.evaluate_hash(NO_SKILL, path)._replace(skill_hash="", reason=reason)
