"""Finds where a model's raw output spells its tool calls, in the markup of whichever chat template.

A server parses the calls out of that output, and lists the output's tokens apart. The score `value_nll` adds
up the log-probabilities of the tokens of each call's name and arguments, so the parsed calls are looked for
in the text that the tokens make.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from demur_core.language.excerpts import Span
from demur_core.language.reasoning import answer_spans
from demur_core.language.value_places import Place, place_of, place_of_members

# A name may be mentioned before it is called. This bound keeps the time linear.
_MOST_TRIES = 16
_GPT_OSS_CALL = re.compile(r"(?:<\|channel\|>\w+|assistant(?:commentary|analysis)?) ?to=")
# What may lie between a name and its arguments.
_BEFORE_OBJECT = re.compile(r"[^{}]{0,120}(?=\{)")
_BEFORE_MEMBERS = re.compile(r"""["']?> | \( | (?!["'])""", re.VERBOSE)
_BEFORE_TEXT = re.compile(r"""["']?(?:[\s>(]|<[^<>]{1,60}>)*+""")
_ARGUMENTS_KEY = re.compile(r'"(?:arguments|parameters)"\s*+:')
_NAME_KEY = re.compile(r'\s*+,\s*+"name"\s*+:\s*+"')
# All that may follow the last call.
_CLOSING_MARKUP = re.compile(
    r"""(?: "(?:id|type)"\s*+:\s*+"[\w-]*+"  # a call's other keys
    | <[^<>]{1,60}> | \[/?[A-Z_]++\]         # tags
    | [\s"'`,;)}\]] )*+""",
    re.VERBOSE,
)


class CallPlace(NamedTuple):
    """Says where one call's name and arguments stand in a text. Either may come first."""

    name: Span | None  # None where the caller chose the tool, so that the model wrote only arguments
    arguments: Place

    @property
    def start(self) -> int:
        if self.name is None:
            return self.arguments.start
        return min(self.arguments.start, self.name[0])

    @property
    def end(self) -> int:
        if self.name is None:
            return self.arguments.end
        return max(self.arguments.end, self.name[1])


def places_of_calls(calls: Sequence[Any], text: str, position: int = 0) -> list[CallPlace]:
    """Find each parsed `{name, arguments}`, after the reasoning and from this position on.

    Raises:
        ValueError: Unless the text ends with just these calls.

    >>> places_of_calls([{"name": "f", "arguments": {"a": "x"}}], "<think>f(a='x')</think>f(a='x')")[0].name
    (23, 24)
    """
    position += _end_of_reasoning(text[position:])
    places = []
    for number, call in enumerate(calls):
        place = next(_places_of_call(call, text, position), None)
        if place is None and len(calls) == 1:
            place = CallPlace(None, place_of(call["arguments"], text, position))
        if place is None:
            raise ValueError("a call is not spelt")
        if number and _mentions_of(calls[number - 1]["name"]).search(text, position, place.start):
            raise ValueError("the last call comes again, so it may have been a draft")
        places.append(place)
        position = place.end
    if not _CLOSING_MARKUP.fullmatch(text, position):
        raise ValueError("the text goes on, so it may only speak of the calls")
    return places


def _end_of_reasoning(text: str) -> int:
    """Return the position at which the reasoning ends. Raise ValueError if it never does."""
    # A full stop that is added to the text lies outside the reasoning only if that has ended.
    spans = answer_spans(f"{text}.")
    if spans and spans[-1][1] > len(text):
        return spans[-1][0]
    if call := _GPT_OSS_CALL.search(text):
        return call.end()
    raise ValueError("the reasoning has no end")


def _mentions_of(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])")


def _places_of_call(call: Any, text: str, position: int) -> Iterator[CallPlace]:
    """Yield each place that spells the call, with its name before the arguments or after them."""
    mentions = _mentions_of(call["name"])
    arguments = call["arguments"]
    arguments_key = None  # an "arguments" key before the name, as in {"arguments": {...}, "name": "f"}
    for mention in islice(mentions.finditer(text, position), _MOST_TRIES):
        arguments_key = arguments_key or _ARGUMENTS_KEY.search(text, position, mention.start())
        with suppress(ValueError):
            yield CallPlace(mention.span(), _arguments_after(mention, arguments))
        if arguments_key:
            with suppress(ValueError):
                place = place_of(arguments, text, arguments_key.end())
                name_key = _NAME_KEY.match(text, place.end)
                if name_key and name_key.end() == mention.start():
                    yield CallPlace(mention.span(), place)


def _arguments_after(name: re.Match[str], arguments: Any) -> Place:
    """Find the arguments after a mention of a tool's name. Raise ValueError if they do not follow it.

    They may be one value, as in `f {"a": 1}`, or members with no braces, as in `f(a=1)`.
    """
    text = name.string
    gap_pattern = _BEFORE_OBJECT if isinstance(arguments, dict) else _BEFORE_TEXT
    gap = gap_pattern.match(text, name.end())
    # If the name comes again in the gap, the arguments belong to that mention.
    if gap and not name.re.search(text, gap.start(), gap.end()):
        with suppress(ValueError):
            return place_of(arguments, text, gap.end())
    gap = _BEFORE_MEMBERS.match(text, name.end())
    if gap is None or not isinstance(arguments, dict):
        raise ValueError("other arguments follow")
    return place_of_members(arguments, text, gap.end())
