"""Turns an error into a reply: application/problem+json (RFC 9457) or, for the gateway, OpenAI's shape.

The middleware in `accounting.py` calls these for whatever a request raises. A *refusal* is a `DemurError`,
whose message is written for the caller. The message of an unforeseen error is never sent.
"""

from collections.abc import Mapping
from http import HTTPStatus

import orjson
from fastapi import Request, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from demur.errors import FAULTS, DemurError, HungUpError, MisfitError, as_refusal, excerpt
from demur.server.http.guard import SignInError

MEDIA_TYPE = "application/problem+json"
_MAX_BYTES = 4000
_SHORTENED_DETAIL = 600  # characters, in a reply that would otherwise be too long

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_SIGN_IN = {"WWW-Authenticate": 'Basic realm="Demur: any name, and a key as the password", charset="UTF-8"'}


class FieldProblem(BaseModel):
    pointer: str = Field(description="A JSON pointer into the request.")
    detail: str


class Problem(BaseModel):
    title: str
    status: int
    detail: str = Field(description="What to change.")
    errors: list[FieldProblem] | None = None


def problem_response(error: Exception) -> Response:
    """Return the reply for an error. Any that is not a refusal of Demur's or the router's gives 500."""
    if isinstance(error, HTTPException):
        return _respond(error.status_code, f"{error.detail}. /docs lists the routes.", [], error.headers)
    if isinstance(error, FAULTS):
        error = as_refusal(error)
    if not isinstance(error, DemurError) or error.status == 500:
        return _respond(500, "Demur failed; the server's log has the cause. Treat this as abstain.", [], None)
    fields = [FieldProblem(**field) for field in error.errors]
    headers = _SIGN_IN if isinstance(error, SignInError) else _HEADERS.get(error.status)
    return _respond(error.status, str(error), fields, headers)


def in_openais_shape(error: Exception) -> Response:
    """Give the same refusal as OpenAI's SDKs read it. They would send a 409 again, so that becomes 422."""
    problem = problem_response(error)
    status = 422 if problem.status_code == MisfitError.status else problem.status_code
    general_kind = "server_error" if status >= 500 else "invalid_request_error"
    kind = _OPENAI_TYPES.get(status, general_kind)
    described = {"message": orjson.loads(problem.body)["detail"], "type": kind, "param": None, "code": None}
    return Response(orjson.dumps({"error": described}), status, _HEADERS.get(status), "application/json")


def _respond(
    status: int, detail: str, fields: list[FieldProblem], headers: Mapping[str, str] | None
) -> Response:
    """Build the reply. If it is too long, shorten the detail and drop the last fields until it fits."""
    title = "Client Closed Request" if status == HungUpError.status else HTTPStatus(status).phrase
    problem = Problem(title=title, status=status, detail=detail, errors=fields or None)
    body = problem.model_dump_json(exclude_none=True).encode()
    if len(body) > _MAX_BYTES:
        return _respond(status, excerpt(detail, _SHORTENED_DETAIL), fields[:-1], headers)
    return Response(body, status, headers, MEDIA_TYPE)


async def handle_routing_error(_: Request, error: Exception) -> Response:
    """Answer the router's own errors, such as 404 and 405, as problems too."""
    return problem_response(error)
