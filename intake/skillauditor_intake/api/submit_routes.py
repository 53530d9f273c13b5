"""The submission routes. No archive is extracted before its sender is authenticated."""

from asyncio import to_thread, wrap_future
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, NamedTuple

import msgspec
from sqlalchemy import Engine
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from skillauditor.config import Config
from skillauditor.skill.identity import Skill
from skillauditor_indexer.server.http_messages import make_json_response, parse_body, read_body
from skillauditor_intake.api import schemas
from skillauditor_intake.api.rate_limit import ClientUsage, RateLimiter
from skillauditor_intake.api.schemas import MIB, SubmissionRequest
from skillauditor_intake.auth.agentkit import AgentKitAuthenticator
from skillauditor_intake.auth.api_keys import ApiKeyStore
from skillauditor_intake.auth.world_id import WorldIdAuthenticator
from skillauditor_intake.db import audits
from skillauditor_intake.db.submissions import SubmissionStore
from skillauditor_intake.models import ApiError, AuthResult, Payment
from skillauditor_intake.payments.processor import X402PaymentProcessor
from skillauditor_pipeline.plugins import load_pipelines

MAX_CONCURRENT_EXTRACTIONS = 2


class _AcceptedSubmission(NamedTuple):
    id: str
    skill_hash: str
    payment: Payment | None


class _ProofRequest(msgspec.Struct, rename="camel"):
    skill_hash: Annotated[str, msgspec.Meta(pattern=r"^0x[0-9a-f]{64}\Z")]


class SubmissionRoutes:
    """Handlers that accept submissions, or raise ApiError."""

    def __init__(self, config: Config, engine: Engine, rate_limiter: RateLimiter) -> None:
        self._settings = settings = config.intake
        self._url = settings.url or f"http://{settings.listen}"  # The Host header is untrusted.
        self._rate_limiter = rate_limiter
        self._extraction_pool = ThreadPoolExecutor(MAX_CONCURRENT_EXTRACTIONS)
        self._keys = ApiKeyStore(engine)
        self._world_id = WorldIdAuthenticator(config.world_id) if config.world_id else None
        self._agentkit = AgentKitAuthenticator(config.agentkit) if config.agentkit else None
        # With no auditor to propose to, Pro could be paid for and not delivered.
        self._payment_processor = (
            X402PaymentProcessor(config.x402) if config.x402 and settings.auditor else None
        )
        version = audits.compute_pipeline_version(load_pipelines(settings.pipelines))
        self._submissions = SubmissionStore(engine, settings, version)

    def build_routes(self) -> list[Route]:
        """Return the routes."""
        return [
            Route("/v1/submit", self.submit_skill, methods=["POST"]),
            Route("/v1/agent/submit", self.submit_skill_as_agent, methods=["POST"]),
            Route("/v1/world-id/request", self.create_world_id_request, methods=["POST"]),
        ]

    async def submit_skill(self, request: Request) -> Response:
        """Accept a submission with an API key or a World ID proof."""
        url = f"{self._url}/v1/submit"
        if auth_result := await self._authenticate_api_key(request):
            return await self._handle_authenticated(request, url, auth_result)
        if not self._world_id:
            raise _make_auth_disabled_error("World ID")
        async with self._rate_limiter.acquire_upload_slot(
            self._rate_limiter.record_request(request)
        ):
            accepted = await self._accept_with_world_id(request, url, self._world_id)
        return await self._settle_and_respond(request, accepted)

    async def submit_skill_as_agent(self, request: Request) -> Response:
        """Accept a submission with an API key or an AgentKit header."""
        url = f"{self._url}/v1/agent/submit"
        if auth_result := await self._authenticate_api_key(request):
            return await self._handle_authenticated(request, url, auth_result)
        if not self._agentkit:
            raise _make_auth_disabled_error("AgentKit")
        usage = self._rate_limiter.record_request(request)
        auth_result = await self._agentkit.authenticate_request(request.headers, url)
        await to_thread(self._submissions.check_quota, auth_result)
        return await self._handle_authenticated(request, url, auth_result, usage)

    async def create_world_id_request(self, request: Request) -> Response:
        """Return the signed IDKit request for `skillHash`."""
        if not self._world_id:
            raise _make_auth_disabled_error("World ID")
        self._rate_limiter.record_request(request)
        proof_request = parse_body(await read_body(request, 4096), _ProofRequest)
        return make_json_response(
            request, self._world_id.create_proof_request(proof_request.skill_hash)
        )

    async def _handle_authenticated(
        self, request: Request, url: str, auth_result: AuthResult, usage: ClientUsage | None = None
    ) -> Response:
        async with self._rate_limiter.acquire_upload_slot(usage):
            accepted = await self._accept_authenticated(request, url, auth_result)
        return await self._settle_and_respond(request, accepted)

    async def _accept_authenticated(
        self, request: Request, url: str, auth_result: AuthResult
    ) -> _AcceptedSubmission:
        submission = await self._read_submission(request)
        return await self._store_submission(
            submission, auth_result, await self._verify_payment(request, submission, url)
        )

    async def _accept_with_world_id(
        self, request: Request, url: str, world_id: WorldIdAuthenticator
    ) -> _AcceptedSubmission:
        submission = await self._read_submission(request)
        proof = world_id.parse_proof(bytes(submission.proof))
        # World may verify a proof only once, so all cheap checks come first.
        if submission.skill_content:
            await to_thread(self._decode_skill, submission, proof.skill_hash)
        payment = await self._verify_payment(request, submission, url)
        auth_result = world_id.make_auth_result(proof, has_payment=bool(payment))
        await to_thread(self._submissions.check_quota, auth_result)
        await world_id.verify_proof(proof)
        return await self._store_submission(submission, auth_result, payment, proof.skill_hash)

    async def _read_submission(self, request: Request) -> SubmissionRequest:
        data = await read_body(request, self._settings.max_body_mib * MIB)
        return await to_thread(parse_body, data, SubmissionRequest)

    async def _authenticate_api_key(self, request: Request) -> AuthResult | None:
        if request.headers.get("authorization", "").lower().startswith("bearer"):
            return await to_thread(self._keys.authenticate_request, request.headers)
        return None

    async def _verify_payment(
        self, request: Request, submission: SubmissionRequest, url: str
    ) -> Payment | None:
        if submission.tier == "free":
            return None
        if not self._payment_processor:
            raise ApiError(403, "this service does not offer Pro")
        return await self._payment_processor.verify_payment(request.headers, url)

    def _decode_skill(self, submission: SubmissionRequest, proof_skill_hash: str | None) -> Skill:
        skill = schemas.decode_skill(submission, self._settings.max_skill_mib * MIB)
        if proof_skill_hash not in (None, skill.identity):
            raise ApiError(401, "the proof was made for another skill")
        return skill

    async def _store_submission(
        self,
        submission: SubmissionRequest,
        auth_result: AuthResult,
        payment: Payment | None,
        proof_skill_hash: str | None = None,
    ) -> _AcceptedSubmission:
        def store() -> _AcceptedSubmission:
            skill, name = self._decode_skill(submission, proof_skill_hash), submission.skill_name
            submission_id = self._submissions.create_submission(
                skill, auth_result, name=name, payment=payment
            )
            return _AcceptedSubmission(submission_id, skill.identity, payment)

        return await wrap_future(self._extraction_pool.submit(store))

    async def _settle_and_respond(
        self, request: Request, accepted: _AcceptedSubmission
    ) -> Response:
        content, receipt = {"auditId": accepted.id, "skillHash": accepted.skill_hash}, {}
        if accepted.payment and self._payment_processor:
            settlement = await self._submissions.settle_payment(
                self._payment_processor, accepted.id, accepted.payment
            )
            receipt = dict(settlement.headers)
            if settlement.outcome == "failed":
                raise ApiError(402, f"the payment failed: {settlement.detail}", receipt)
            content["payment"] = "paid" if settlement.outcome == "paid" else "pending"
        response = make_json_response(request, content)
        response.status_code = 202
        response.headers.update(receipt)
        return response


def _make_auth_disabled_error(method: str) -> ApiError:
    message = f"this service does not take {method}; send an API key as Authorization: Bearer"
    return ApiError(401, message, {"WWW-Authenticate": "Bearer"})
