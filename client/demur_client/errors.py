"""The errors that the client raises. Everything that a call can raise is a `DemurError`.

DemurError
    EncodingError
    TransportError
        DeadlineError
    ApiError
        InvalidRequestError, AccessError, NotFoundError, MisfitError, UnavailableError
"""

from collections.abc import Sequence


class DemurError(Exception):
    """The base class of the client's errors. Whatever the cause, treat it as an abstention."""

    reason = "error"
    """The `Decision.reason` with which a monitor or a cascade abstains when it meets this error."""


class EncodingError(DemurError):
    """A value cannot be put into a request, so nothing was sent."""


class TransportError(DemurError):
    """The server could not be reached, or what came back was not a reply of Demur's."""

    reason = "unreachable"


class DeadlineError(TransportError):
    """No reply came in time. The server may still have carried out the request."""

    reason = "timeout"


class ApiError(DemurError):
    """Demur refused the request, or failed on it.

    Attributes:
        status: The HTTP status, such as 422.
        detail: What was wrong, in plain words.
        errors: A `{"pointer": ..., "detail": ...}` for each bad field of the request.
    """

    reason = "refused"

    def __init__(self, status: int, detail: str, errors: Sequence[dict[str, str]] = ()) -> None:
        super().__init__(status, detail, errors)
        self.status = status
        self.detail = detail
        self.errors = list(errors)

    def __str__(self) -> str:
        return f"{self.status}: {self.detail}"


class InvalidRequestError(ApiError):
    """The input is bad or too large, or holds too little evidence to calibrate on."""


class AccessError(ApiError):
    """The API key is missing or wrong, or the request is not allowed."""


class NotFoundError(ApiError):
    """The calibration, version, audit or route does not exist."""


class MisfitError(ApiError):
    """The request is not like the ones its calibration was made on."""


class UnavailableError(ApiError):
    """The server is full or not ready. The request may be sent again."""

    reason = "unavailable"


_ERROR_OF_STATUS: dict[int, type[ApiError]] = {
    **dict.fromkeys((400, 413, 415, 422), InvalidRequestError),
    **dict.fromkeys((401, 403), AccessError),
    404: NotFoundError,
    409: MisfitError,
    **dict.fromkeys((408, 429, 502, 503, 504), UnavailableError),
}


def refusal(status: int, detail: str, errors: Sequence[dict[str, str]] = ()) -> ApiError:
    """Return the error that stands for an HTTP status, ready to be raised."""
    return _ERROR_OF_STATUS.get(status, ApiError)(status, detail, errors)
