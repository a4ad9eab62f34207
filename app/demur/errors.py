"""Demur's refusals. Each has the status that HTTP gives it, and a message that says what to change."""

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
    """A refusal. `errors` holds a `{pointer, detail}` for each field at fault.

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
    status = 400


class UnauthorizedError(DemurError):
    status = 401


class ForbiddenError(DemurError):
    status = 403


class UnknownCalibrationError(DemurError):
    status = 404


class NoAuditError(UnknownCalibrationError):
    @classmethod
    def of(cls, name: str) -> Self:
        return cls(f"{name} has no audit. Start one first, with the share of items to pick.")


class NoGatewayError(DemurError):
    status = 404


class SlowUploadError(DemurError):
    status = 408


class MisfitError(DemurError):
    """The request is not like the ones its calibration was made on."""

    status = 409


class LimitError(DemurError):
    status = 413


class UnsupportedMediaTypeError(DemurError):
    status = 415


class InvalidRequestError(DemurError):
    """Bad input, or not enough evidence to calibrate."""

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
    def __init__(self, message: str = "The calibration store is unavailable. Try again shortly.") -> None:
        super().__init__(message)


class OutOfMemoryError(UnavailableError):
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
    """Several `InputError`s at once, as schema validation finds them."""

    def __init__(self, faults: list[InputError]) -> None:
        super().__init__(faults)
        self.faults = faults


# What the layers below raise, while the path to the fault is still being put together.
FAULTS = (InputError, InvalidFieldsError, NotEnoughEvidenceError, MemoryError)


def as_refusal(error: Exception) -> DemurError:
    """Give one of `FAULTS` as the caller sees it. A `DemurError` stays as it is."""
    if isinstance(error, DemurError):
        return error
    if isinstance(error, MemoryError):
        return OutOfMemoryError()
    if isinstance(error, NotEnoughEvidenceError):
        return InvalidRequestError(error.message)
    if not isinstance(error, InputError | InvalidFieldsError):
        return InvalidRequestError(str(error))
    faults = error.faults if isinstance(error, InvalidFieldsError) else [error]
    fields = [{"pointer": _pointer(fault), "detail": fault.problem} for fault in faults]
    first = faults[0]
    message = Message(_pointer(first)[1:] or "The body", ": ", first.problem, ".")
    kind = LimitError if isinstance(error, TooLargeError) else InvalidRequestError
    return kind(message, fields, _shown_path(first), first.problem)


def _shown_path(fault: InputError) -> list[str]:
    return [excerpt(step, 40) for step in fault.path[:12]]


def _pointer(fault: InputError) -> str:
    return "".join(f"/{step.replace('~', '~0').replace('/', '~1')}" for step in _shown_path(fault))


def excerpt(value: object, most: int = 60) -> str:
    """Enough of a user's value to recognise it, so that no error echoes a whole input."""
    text = str(value)
    return text if len(text) <= most else text[: most - 3] + "..."
