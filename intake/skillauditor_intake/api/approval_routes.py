"""The approval queue's routes. Reading requires an API key, and approving a signature."""

from asyncio import to_thread
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from skillauditor_indexer.server.http_messages import make_json_response, parse_body, read_body
from skillauditor_intake.api.rate_limit import RateLimiter
from skillauditor_intake.approvals import ApprovalQueue
from skillauditor_intake.auth.api_keys import ApiKeyStore
from skillauditor_intake.models import ApiError
from skillauditor_signer.errors import SigningError
from skillauditor_signer.proposals.proposal import MAX_PROPOSAL_BYTES, Proposal, decode_proposal

_NULL = msgspec.Raw(b"null")
_Hex = Annotated[str, msgspec.Meta(pattern=r"^0x([0-9a-fA-F]{2})*\Z", max_length=8192)]


class _ProposalRequest(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    audit_id: str


class _ApprovalRequest(msgspec.Struct):
    """A signature alone, or a complete signed proposal file."""

    signature: _Hex
    message: msgspec.Raw = _NULL


class ApprovalRoutes:
    """Handlers of `/v1/ledger`, which raise ApiError for a rejected request."""

    def __init__(
        self, approvals: ApprovalQueue, keys: ApiKeyStore, rate_limiter: RateLimiter
    ) -> None:
        self._approvals = approvals
        self._keys = keys
        self._rate_limiter = rate_limiter

    def build_routes(self) -> list[Route]:
        """Return the routes."""
        return [
            Route("/v1/ledger/pending", self.list_pending),
            Route("/v1/ledger/propose", self.create_proposal, methods=["POST"]),
            Route("/v1/ledger/approve/{id}", self.approve_proposal, methods=["POST"]),
        ]

    def list_pending(self, request: Request) -> Response:
        """List the paid audits that have no stamp, optionally for one `skillHash`."""
        self._keys.authenticate_request(request.headers)
        skill_hash = request.query_params.get("skillHash", "").lower()
        approvals = [
            _serialize_approval(
                row.id, state, decode_proposal(row.proposal) if state == "approved" else None
            )
            | {"skillHash": row.skill_hash, "skillName": row.name, "createdAt": row.created}
            for row, state in self._approvals.list_open_approvals()
            if skill_hash in ("", row.skill_hash)
        ]
        return make_json_response(request, {"approvals": approvals, "total": len(approvals)})

    async def create_proposal(self, request: Request) -> Response:
        """Create an unsigned proposal for the audit `auditId`."""
        await to_thread(self._keys.authenticate_request, request.headers)
        approval_id = parse_body(await read_body(request, 4096), _ProposalRequest).audit_id
        try:
            proposal = await to_thread(self._approvals.create_proposal, approval_id)
        except SigningError as error:
            raise ApiError(409, str(error)) from error
        content = _serialize_approval(approval_id, "pending", proposal) | {
            "typedData": proposal.to_typed_data()
        }
        response = make_json_response(request, content)
        response.status_code = 201
        return response

    async def approve_proposal(self, request: Request) -> Response:
        """Attach the auditor's signature to a proposal."""
        usage, approval_id = self._rate_limiter.record_request(request), request.path_params["id"]
        # Reject an unknown ID before reading an unauthenticated body.
        await to_thread(self._approvals.get_pending_submission, approval_id)
        async with self._rate_limiter.acquire_upload_slot(usage):
            await to_thread(
                self._apply_signature, approval_id, await read_body(request, MAX_PROPOSAL_BYTES)
            )
        return make_json_response(request, {"approvalId": approval_id, "status": "approved"})

    def _apply_signature(self, approval_id: str, data: bytes) -> None:
        signed = parse_body(data, _ApprovalRequest)
        try:
            auditor_proposal = None if signed.message == _NULL else decode_proposal(data)
        except SigningError as error:
            raise ApiError(400, str(error)) from error
        self._approvals.approve_proposal(
            approval_id, bytes.fromhex(signed.signature[2:]), auditor_proposal
        )


def _serialize_approval(approval_id: str, state: str, proposal: Proposal | None) -> dict[str, Any]:
    return {
        "approvalId": approval_id,
        "actionType": "recordStamp",
        "status": state,
        "transactionData": proposal,
        "expiresAt": proposal and datetime.fromtimestamp(proposal.message.deadline, UTC),
    }
