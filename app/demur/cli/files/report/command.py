"""Writes the command that calibrates on the file that a report was made from.

The command reads the file as the report did. It is pasted into a shell, so every word of it is quoted:
a file, column or class that is called `$(x)` stays text.
"""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from demur.cli.files.places import flag_of
from demur.cli.files.report.pages import ReportOptions
from demur.cli.files.source import Source

_LONGEST_NAME = 40


def calibrate_command(source: Source, options: ReportOptions, alpha: float, **changes: Any) -> str:
    """Write the command. `changes` add to the report's options by name, and one that is None removes it."""
    reading = dict(options.reading)
    if source.kind == "episodes":
        words = ["demur", "episodes", "calibrate"]
    else:
        words = ["demur", "calibrate"]
        reading |= asdict(source.sampling)  # a report may assume a subject or a split, unlike calibrating
    words.append(_as_argument(options.path))
    flags = {"name": _gate_name(options.path, changes.get("guarantee")), "alpha": alpha, **changes}
    flags |= {name: value for name, value in reading.items() if name not in changes}
    for name, value in flags.items():
        words += _flag_words(name, value)
    return " ".join(map(_quoted, words))


def _gate_name(path: Path, guarantee: str | None) -> str:
    """Name a gate after its file, and after its guarantee where the command gives one."""
    stem = path.resolve().name.split(".")[0]
    name = "-".join(re.findall(r"[A-Za-z0-9]+", stem[:_LONGEST_NAME])) or "gate"
    return f"{name}-{guarantee}" if guarantee else name


def _as_argument(path: Path) -> str:
    """Spell a path so that it is not taken for a flag."""
    text = str(path)
    return f"./{text}" if text.startswith("-") else text


def _flag_words(name: str, value: Any) -> Iterator[str]:
    """Yield the words that set an option. One that is None or False has none."""
    if value is True:
        yield flag_of(name)
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from _flag_words(name, entry)
    elif value is not None and value is not False:
        yield flag_of(name)
        yield str(value)


def _quoted(word: str) -> str:
    """Quote a word for a shell. A character that cannot be seen or copied is given by its bytes."""
    if word.isprintable():
        return shlex.quote(word)
    spelt = ""
    for character in word:
        if character.isprintable() and character not in "\\'!":
            spelt += character
        else:
            spelt += "".join(f"\\{byte:03o}" for byte in os.fsencode(character))
    return f"$'{spelt}'"
