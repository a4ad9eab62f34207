"""Puts the engine's errors and warnings in a file's terms.

The engine speaks of a request: of entry 3 of `labels`, or of the option `per_segment`. Someone who gave a
command needs to hear of line 5, or of --per-segment. Each reader makes the `Places` for its file.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from demur.errors import FAULTS, DemurError, FileError, First, Message, Option, Part, Send, as_refusal

# The names whose flag is not just the name with hyphens.
_FLAGS = {
    "action_keys": "action-key",
    "angles": "angle",
    "choices": "choice",
    "classes": "class",
    "columns": "column",
    "quaternions": "quaternion",
    "segments": "segment",
    "signals": "signal",
    "subjects": "subject",
    "tab": "sheet",
}


def flag_of(name: str, value: object = None) -> str:
    """Return the flag that sets an option: its --no- form if `value` is False, and with any text value."""
    flag = _FLAGS.get(name, name.replace("_", "-"))
    if value is False:
        return f"--no-{flag}"
    if isinstance(value, str):
        return f"--{flag} {value}"
    return f"--{flag}"


@dataclass(frozen=True)
class Places:
    """Knows where in a file each part of a request came from."""

    file: str
    lists: Collection[str] = ()  # the request's fields with an entry for each row, image or episode
    # Given one of those lists, an entry's number and the path within it, this names the place in the file.
    of_entry: Callable[[str, int, Sequence[str]], str] | None = None
    lines: Sequence[int] = ()  # of each entry, where the file has lines
    renamed: Mapping[str, str] = field(default_factory=dict)  # options that this command calls otherwise
    phrases: Mapping[str, str] = field(default_factory=dict)  # text in a message, and what replaces it

    @contextmanager
    def in_errors(self) -> Iterator[None]:
        """Raise any refusal again in the file's terms."""
        try:
            yield
        except (DemurError, *FAULTS) as error:
            refusal = as_refusal(error)
            if not refusal.errors:
                raise type(refusal)(self.worded(refusal.message)) from None
            path = refusal.path
            if path[:1] == ("inputs",):
                path = path[1:]
            raise FileError(f"{self._place(path)}: {self.worded(refusal.problem)}.", path=path) from None

    def worded(self, message: str) -> str:
        """Word an error or a warning for someone who gave a command and a file."""
        text = Message(message).worded(self._word)
        for phrase, replacement in self.phrases.items():
            text = text.replace(phrase, replacement)
        return text

    def _word(self, part: Part) -> str:
        """Word one part of a message: an option as its flag, and an entry as its place in the file."""
        match part:
            case Option(name, value):
                return flag_of(self.renamed.get(name, name), value)
            case Send(option):
                return f"give {self._word(option)}"
            case First(number) if self.lines:
                return f"the first on line {self.lines[number]}"
            case First(number) if self.of_entry and "episodes" in self.lists:
                return f"the first being {self.of_entry('episodes', number, ())}"
        return str(part)

    def _place(self, path: Sequence[str]) -> str:
        """Name what a path within the request came from: a row of the file, a column or a flag."""
        if not path:
            return self.file
        name, *rest = path
        if self.of_entry and name in self.lists and rest and rest[0].isdecimal():
            return self.of_entry(name, int(rest[0]), rest[1:])
        if name in self.lists and name not in _FLAGS:
            return f"{self.file}, the {name}"
        return self._word(Option(name))
