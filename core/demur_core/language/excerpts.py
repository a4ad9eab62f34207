"""Parts of a reply that remember where in the reply they stand.

An answer is found by cutting a reply down, step by step. The same steps on an `Excerpt` trace the answer back
to the reply's characters, so that the score `value_nll` can add up the log-probabilities of their tokens.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from demur_core.language.reasoning import answer_spans

Span = tuple[int, int]  # the start and the end, as in a slice

# JSON's escapes: a surrogate pair, a code point, or one character.
_ESCAPE = re.compile(r"\\u[dD][89abAB]\w\w\\u\w{4}|\\u\w{4}|\\.")


class Excerpt(NamedTuple):
    """A text, with the span of the reply that each of its characters comes from."""

    text: str
    starts: Sequence[int]
    ends: Sequence[int]

    @classmethod
    def whole(cls, reply: str) -> "Excerpt":
        """Return the whole of a reply as an excerpt."""
        return cls(reply, range(len(reply)), range(1, len(reply) + 1))

    @classmethod
    def joined(cls, parts: Sequence["Excerpt"]) -> "Excerpt":
        """Lay excerpts of one reply end to end."""
        if len(parts) == 1:
            return parts[0]
        starts = [start for part in parts for start in part.starts]
        ends = [end for part in parts for end in part.ends]
        return cls("".join(part.text for part in parts), starts, ends)

    def part(self, start: int, end: int) -> "Excerpt":
        return Excerpt(self.text[start:end], self.starts[start:end], self.ends[start:end])

    def stripped(self) -> "Excerpt":
        return self.part(len(self.text) - len(self.text.lstrip()), len(self.text.rstrip()))

    def without_reasoning(self) -> "Excerpt":
        """Return the excerpt of what `reasoning.without_reasoning` keeps.

        >>> Excerpt.whole("<think>4</think> 4").without_reasoning().in_reply([(0, 1)])
        [(17, 18)]
        """
        line_break = Excerpt("\n", [0], [0])  # its span is empty, since it is not from the reply
        parts: list[Excerpt] = []
        for start, end in answer_spans(self.text):
            if parts:
                parts.append(line_break)
            parts.append(self.part(start, end))
        return Excerpt.joined(parts).stripped()

    def unescaped(self) -> "Excerpt":
        """Read the inside of a JSON string. Raises ValueError if it has an escape that JSON lacks."""
        parts = []
        position = 0
        for escape in _ESCAPE.finditer(self.text):
            start, end = escape.span()
            character = json.loads(f'"{escape[0]}"')
            parts.append(self.part(position, start))
            parts.append(Excerpt(character, [self.starts[start]], [self.ends[end - 1]]))
            position = end
        return Excerpt.joined([*parts, self.part(position, len(self.text))])

    def in_reply(self, spans: Iterable[Span]) -> list[Span]:
        """Give the spans of the reply that these spans of the excerpt come from."""
        reply_spans: list[Span] = []
        for start, end in spans:
            if isinstance(self.starts, range) and start < end:  # it is one piece of the reply
                reply_spans.append((self.starts[start], self.ends[end - 1]))
                continue
            for first, last in zip(self.starts[start:end], self.ends[start:end], strict=True):
                if reply_spans and reply_spans[-1][1] == first:  # it goes on from the last span
                    reply_spans[-1] = reply_spans[-1][0], last
                elif first < last:
                    reply_spans.append((first, last))
        return reply_spans
