"""Demur's refusals. Each has the status that HTTP gives it, and a message that says what to change.

Code that reads input raises a fault, such as the core's `InputError`, which holds a path to the bad value.
Each caller on the way out adds its own step to that path, and `as_refusal` makes the `DemurError` that the
user sees.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from demur_core.errors import InputError, NotEnoughEvidenceError, TooLargeError


@dataclass(frozen=True)
class Option:
    """An option that a message names, with the value that it advises, if any."""

    name: str
    value: bool | str | None = None

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        return f"{self.name}: {json.dumps(self.value)}"


@dataclass(frozen=True)
class Send:
    """A message's advice to set an option."""

    option: Option

    def __str__(self) -> str:
        return f"send {self.option}"


@dataclass(frozen=True)
class First:
    """The first of the entries that a message is about, by its place in the request."""

    number: int

    def __str__(self) -> str:
        return f"the first being {self.number}"


Part = str | Option | Send | First


class Message(str):
    """The text of an error or a warning as the API words it, which keeps the parts that it was made of.

    A command words those parts in its own way: an option as a flag, and an entry as a line of a file.
    """

    parts: tuple[Part, ...]

    def __new__(cls, *pieces: Part) -> Self:
        message = super().__new__(cls, "".join(map(str, pieces)))
        parts: list[Part] = []
        for piece in pieces:
            if isinstance(piece, Message):
                parts += piece.parts
            else:
                parts.append(piece)
        message.parts = tuple(parts)
        return message

    @classmethod
    def of_sentences(cls, sentences: Iterable[str]) -> Self:
        """Join sentences with spaces. Unlike `str.join`, this keeps their parts."""
        spaced = [piece for sentence in sentences for piece in (" ", sentence)]
        return cls(*spaced[1:])

    def worded(self, word: Callable[[Part], str]) -> str:
        """Write the message with each part as `word` puts it."""
        return "".join(map(word, self.parts))


class DemurError(Exception):
    """The base of every refusal. `errors` holds a `{pointer, detail}` for each field at fault.

    `path` leads through the request to the first of those fields, and `problem` says what is wrong there.
    """

    status = 500
    calibration: str | None = None  # the one that the refused request named, where a server has noted it

    def __init__(
        self, message: str, errors: Sequence[dict[str, str]] = (), path: Sequence[str] = (), problem: str = ""
    ) -> None:
        super().__init__(message)
        self.message = Message(message)
        self.errors = list(errors)
        self.path = tuple(path)
        self.problem = Message(problem)


class UnparsableError(DemurError):
    """The body is not JSON or MessagePack, or is not an object of named fields."""

    status = 400


class UnauthorizedError(DemurError):
    """The request has no key, or a wrong one."""

    status = 401


class ForbiddenError(DemurError):
    """The caller's key is not one that may do this."""

    status = 403


class UnknownCalibrationError(DemurError):
    """No calibration has this name, or this version."""

    status = 404


class NoAuditError(UnknownCalibrationError):
    """The name has no audit."""

    @classmethod
    def of(cls, name: str) -> Self:
        """Make the refusal for this name."""
        return cls(f"{name} has no audit. Start one first, with the share of items to pick.")


class NoGatewayError(DemurError):
    """The gateway is not turned on, or does not serve this path."""

    status = 404


class SlowUploadError(DemurError):
    """The body took too long to arrive."""

    status = 408


class MisfitError(DemurError):
    """The request is not like the ones its calibration was made on."""

    status = 409


class LimitError(DemurError):
    """The request is over one of the limits that `Engine.info` lists, or its body is too large."""

    status = 413


class UnsupportedMediaTypeError(DemurError):
    """The body is sent in a form that Demur does not read."""

    status = 415


class InvalidRequestError(DemurError):
    """The input is bad, or holds too little evidence to calibrate."""

    status = 422


class BusyError(DemurError):
    """There is no room for the request now. It may be sent again."""

    status = 429


class HungUpError(DemurError):
    """The caller has gone. Only logs and metrics see the status."""

    status = 499


class UnavailableError(DemurError):
    """Something that Demur depends on is down. The request may be sent again."""

    status = 503


class StoreUnavailableError(UnavailableError):
    """The database cannot be reached."""

    def __init__(self, message: str = "The calibration store is unavailable. Try again shortly.") -> None:
        super().__init__(message)


class OutOfMemoryError(UnavailableError):
    """The host or the GPU ran out of memory."""

    def __init__(self, message: str = "Demur ran out of memory. Send fewer items, or try again.") -> None:
        super().__init__(message)


class NoModelError(UnavailableError):
    """This process has no such text model."""


class UnsuitableModelError(Exception):
    """A text model loads, and cannot do its job. The message holds nothing secret."""


class ConfigurationError(DemurError):
    """Demur cannot start as it is set up."""


class FileError(DemurError):
    """A user's file is missing, broken or ambiguous."""


class InvalidFieldsError(Exception):
    """Holds several `InputError`s at once, as schema validation finds them."""

    def __init__(self, faults: list[InputError]) -> None:
        super().__init__(faults)
        self.faults = faults


# An error shows only so much of a path, whose keys are the user's own text.
_MOST_PATH_STEPS = 12
_LONGEST_PATH_STEP = 40

# What the layers below raise, while the path to the fault is still being put together.
FAULTS = (InputError, InvalidFieldsError, NotEnoughEvidenceError, MemoryError)


def as_refusal(error: Exception) -> DemurError:
    """Turn one of `FAULTS` into the refusal that the caller sees. A `DemurError` stays as it is."""
    if isinstance(error, DemurError):
        return error
    if isinstance(error, MemoryError):
        return OutOfMemoryError()
    if isinstance(error, NotEnoughEvidenceError):
        return InvalidRequestError(error.message)
    if isinstance(error, InvalidFieldsError):
        return _refusal_of(error.faults, InvalidRequestError)
    if isinstance(error, TooLargeError):
        return _refusal_of([error], LimitError)
    if isinstance(error, InputError):
        return _refusal_of([error], InvalidRequestError)
    return InvalidRequestError(str(error))


def _refusal_of(faults: Sequence[InputError], refusal_type: type[DemurError]) -> DemurError:
    """Make a refusal that lists every fault, and whose message names the first."""
    fields = [{"pointer": _pointer(fault), "detail": fault.problem} for fault in faults]
    first = faults[0]
    place = _pointer(first).removeprefix("/") or "The body"
    message = Message(place, ": ", first.problem, ".")
    return refusal_type(message, fields, _shown_path(first), first.problem)


def _shown_path(fault: InputError) -> list[str]:
    return [excerpt(step, _LONGEST_PATH_STEP) for step in fault.path[:_MOST_PATH_STEPS]]


def _pointer(fault: InputError) -> str:
    """Write a fault's path as a JSON pointer, such as `/logits/3`."""
    return "".join(f"/{step.replace('~', '~0').replace('/', '~1')}" for step in _shown_path(fault))


def excerpt(value: object, most: int = 60) -> str:
    """Return enough of a user's value to recognise it, so that no error echoes a whole input."""
    text = str(value)
    return text if len(text) <= most else text[: most - 3] + "..."
