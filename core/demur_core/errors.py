"""Defines the errors by which the core refuses its input. The service turns them into its replies."""

from collections.abc import Sequence


class InputError(ValueError):
    """An argument cannot be scored. `path` is its name, then the index of the fault within it."""

    def __init__(self, path: Sequence[str | int], problem: str) -> None:
        super().__init__(path, problem)
        self.path = tuple(path)
        self.problem = problem

    def __str__(self) -> str:
        return f"{'/'.join(map(str, self.path))}: {self.problem}"


class TooLargeError(InputError):
    """The input asks for more work or memory than a stated limit allows."""


class NotEnoughEvidenceError(ValueError):
    """The calibration items cannot support the promise. The message says what would."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
