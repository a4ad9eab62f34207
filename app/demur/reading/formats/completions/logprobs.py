"""Finding the tokens that are an answer's own, and adding up their log-probabilities."""

import math
import re
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from demur_core.errors import InputError

_LOGPROB_TYPES = frozenset({int, float, type(None)})
# OpenAI and vLLM write this where they have no log-prob to give.
_MARKER = -9999
_CERTAIN = -1e-6
# A probability under this is 0 in float32. Every floor but a rare, shallow one lies lower still.
_UNDERFLOW = -87
# Real rivals seldom lie as low as this, and then they do not tie.
_SHALLOW_FLOOR = -45
# Two copies of one log-prob may differ by this much.
ROUNDING = 1e-3
_SPECIAL = re.compile(r"<[^<>]{1,40}>")
_BYTE = re.compile(r"bytes:|<0x[0-9A-F]{2}>|.*\ufffd", re.DOTALL)
SPACE_MARKS = str.maketrans("\u2581\u0120\u010a", "  \n")  # as tokenizers write them
_OPENING_FENCE = re.compile(r"\s*```(?:json)?\s*")


class Top(NamedTuple):
    """The most probable tokens at one position."""

    texts: list[Any]
    logprobs: Sequence[float]

    @property
    def trimmed(self) -> list[str]:
        return [trimmed(text) if isinstance(text, str) else "" for text in self.texts]


class Token(NamedTuple):
    text: str
    logprob: Any  # as it was sent; `total` checks it
    utf8: bytes | None = None
    has_earlier_text: bool = False  # which the server held back in case it began a stop string
    top: Top | None = None
    is_several: bool = False  # a whole text, whose tokens the server did not name
    may_be_merged: bool = False  # with the unlisted tokens that began one of its characters

    @property
    def top_with_itself(self) -> Top | None:
        """The top tokens with this one among them once. Servers may list it twice, or leave it out."""
        if self.top is None or not is_measured(self.logprob):
            return self.top
        listed = list(zip(self.top.texts, self.top.logprobs, strict=True))
        alike = [(text, logprob) for text, logprob in listed if abs(logprob - self.logprob) < ROUNDING]
        for copy in [(text, logprob) for text, logprob in alike if text == self.text][1:]:
            listed.remove(copy)
        # Some servers spell a space one way in the text, and another way in the list.
        is_respelt = any(trimmed(str(text)) == trimmed(self.text) for text, _ in alike)
        if self.text not in self.top.texts and not is_respelt:
            listed.append((self.text, self.logprob))
        return Top([text for text, _ in listed], [logprob for _, logprob in listed])


def is_measured(logprob: Any) -> bool:
    """Whether a server gave a number here, and not a null or its marker for none."""
    return logprob is not None and logprob > _MARKER


def are_placeholders(logprobs: Sequence[Any], tops: Sequence[Top | None]) -> bool:
    """Whether every token is certain and every rival at the floor, as some servers say when greedy."""
    if not all(logprob is not None and logprob > _CERTAIN for logprob in logprobs):
        return False
    rivals = [logprob for top in tops if top for logprob in top.logprobs if not logprob > _CERTAIN]
    if not rivals:
        return False
    all_tie = len(rivals) > 1 and min(rivals) == max(rivals)
    return max(rivals) < (_SHALLOW_FLOOR if all_tie else _UNDERFLOW)


def without_drafts(tokens: list[Token], has_drafts: bool) -> list[Token]:
    """Drop the 0 that llama.cpp gives a token that it drafted. Such a token alone lists no top tokens."""
    if not has_drafts and not any(token.top for token in tokens):
        return tokens
    return [
        token._replace(logprob=None) if token.logprob == 0 and token.top is None else token
        for token in tokens
    ]


def without_merged(tokens: list[Token], n_unlisted: int | None) -> list[Token]:
    """Drop the log-probs that may be only those of a character's last bytes.

    llama.cpp lists a character of several tokens as one entry. Where its top tokens do not show that, the
    sign is that it generated more tokens than it listed. `n_unlisted` is how many, or None if not known.
    """
    n_known_merged = sum(token.may_be_merged and token.logprob is None for token in tokens)
    if n_unlisted is not None and n_unlisted <= n_known_merged:  # each of those hides at least one
        return tokens
    return [token._replace(logprob=None) if token.may_be_merged else token for token in tokens]


def trimmed(token: str) -> str:
    return token.translate(SPACE_MARKS).strip()


def read_top(entries: Any, text: str = "token", logprob: str = "logprob") -> Top | None:
    """From a list of records with these keys, or from `{token: logprob}`. None unless each has a number."""
    if not entries:
        return None
    try:
        if isinstance(entries, dict):
            return Top(list(entries), array("d", entries.values()))
        return Top([each.get(text) for each in entries], array("d", [each[logprob] for each in entries]))
    except (AttributeError, KeyError, OverflowError, TypeError):
        return None


def with_tops(tokens: list[Token], listed: Any, *keys: str) -> list[Token]:
    """Where a server lists the top tokens apart, position by position."""
    if not isinstance(listed, list) or len(listed) != len(tokens):
        return tokens
    return [token._replace(top=read_top(top, *keys)) for token, top in zip(tokens, listed, strict=True)]


def read_tokens(entries: Any) -> list[Token]:
    """From `{token, logprob, bytes}`, which OpenAI, Ollama and llama.cpp share."""
    return [_read_token(entry) for entry in entries or ()]


def _read_token(entry: Any) -> Token:
    sent, tops = _utf8(entry), entry.get("top_logprobs") or ()
    token = Token(entry["token"], entry["logprob"], sent, top=read_top(tops))
    if token.logprob == 0 and token.top is None:
        token = token._replace(top=_top_with_nulls(tops))
    if not sent or "id" not in entry:
        return token
    # llama.cpp labels a log-prob with the text that it sent, and names the real token among the top ones.
    named = next((_utf8(top) for top in tops if top.get("id") == entry["id"]), None)
    real = named or sent
    lacks_first_bytes = real[0] & 0xC0 == 0x80  # it lists only a character's last token
    is_cut_at_stop = len(sent) < len(real) and not sent.isspace()
    if real != sent and (lacks_first_bytes or is_cut_at_stop):
        return token._replace(logprob=None, may_be_merged=lacks_first_bytes)
    may_be_merged = named != sent and not sent.isascii()
    return token._replace(has_earlier_text=len(sent) > len(real), may_be_merged=may_be_merged)


def _top_with_nulls(entries: Any) -> Top | None:
    """JSON has no minus infinity, so the rivals of a certain token may have a null in its place."""
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        return None
    return read_top(
        [each | {"logprob": -math.inf} if each.get("logprob", 0) is None else each for each in entries]
    )


def _utf8(entry: Any) -> bytes | None:
    return bytes(entry["bytes"]) if isinstance(entry.get("bytes"), list) else None


def own_tokens(tokens: Sequence[Token], text: str, stop: str | int | None) -> list[Token] | None:
    """The tokens that spell `text`; None where they cannot be told from a stop string or hidden reasoning."""
    text = text.removesuffix(stop) if isinstance(stop, str) else text  # a server may be told to keep it
    own = list(tokens[:-1] if isinstance(stop, int) and not _spell(tokens, text) else tokens)
    wanted = text.translate(SPACE_MARKS)
    while own and is_end_token(own[-1], wanted):
        own.pop()
    if isinstance(stop, str):
        _drop_stop_string(own, stop)
    own = _without_fence(own, wanted)
    spelt = _joined(own)
    surplus = len(spelt) - len(spelt.rstrip()) - (len(wanted) - len(wanted.rstrip()))
    while own and surplus > 0 and not own[-1].text.translate(SPACE_MARKS).strip():
        surplus -= len(own.pop().text)
    # Tokens whose text was held back should be listed with none. llama.cpp's chat stream leaves them out.
    lacks_some = any(
        token.has_earlier_text and (number == 0 or own[number - 1].text) for number, token in enumerate(own)
    )
    return own if _spell(own, text) and not lacks_some else None


def is_end_token(token: Token, text: str) -> bool:
    if not token.text:
        return not token.utf8
    is_special = _SPECIAL.fullmatch(token.text) and not _BYTE.match(token.text)
    return bool(is_special) and not text.rstrip().endswith(token.text)


def _drop_stop_string(tokens: list[Token], stop: str) -> None:
    """A token that holds both answer and stop string stays, and then the tokens do not spell the answer."""
    spelt = _joined(tokens)
    cut, length = spelt.rfind(stop), len(spelt)
    while 0 <= cut < length:
        length -= len(tokens[-1].text)
        if spelt[length:cut].strip():
            tokens[-1] = tokens[-1]._replace(logprob=None)
            return
        tokens.pop()


def _without_fence(tokens: list[Token], text: str) -> list[Token]:
    """llama.cpp strips the code fence from structured output, and lists its tokens, or in a stream some."""
    spelt = _joined(tokens)
    if text.lstrip().startswith("`") or not (opening := _OPENING_FENCE.match(spelt)):
        return tokens
    inside = spelt.rstrip().removesuffix("```")
    end = len(inside) if inside != spelt.rstrip() else len(spelt)
    kept, position = [], 0
    for token in tokens:
        start, position = position, position + len(token.text)
        is_closing = position > end and not spelt[start:end].strip()
        if position > opening.end() and not is_closing:
            kept.append(token)
    return kept


def _joined(tokens: Sequence[Token]) -> str:
    return "".join(token.text for token in tokens).translate(SPACE_MARKS)


def _squeezed(text: str) -> str:
    return "".join(text.translate(SPACE_MARKS).split())


def _spell(tokens: Sequence[Token], text: str) -> bool:
    wanted = _squeezed(text)
    if _squeezed(_joined(tokens)) == wanted:
        return True
    if (
        _squeezed(b"".join(token.utf8 or token.text.encode() for token in tokens).decode(errors="replace"))
        == wanted
    ):
        return True
    # A character split over tokens may show in none of them, and then only ASCII can be compared.
    whole = [token for token in tokens if token.text and not _BYTE.match(token.text)]
    if text.isascii() or len(whole) == len(tokens):
        return False
    ends_alike = not whole or tokens[-1] is not whole[-1] or wanted.endswith(_squeezed(whole[-1].text))
    spelt = _squeezed(
        "".join(token.text for token in tokens if "\ufffd" in token.text or not _BYTE.match(token.text))
    )
    return ends_alike and spelt.encode("ascii", "ignore") == wanted.encode("ascii", "ignore")


def total(logprobs: Sequence[Any]) -> float:
    """NaN if one is missing. An echoed prompt's first token has none."""
    if not _LOGPROB_TYPES.issuperset(map(type, logprobs)):
        raise InputError((), "must hold log-probabilities as numbers")
    if any(value is not None and value > 1e-3 for value in logprobs):
        raise InputError((), "holds a positive log-probability; send logarithms, which are 0 or less")
    if not logprobs or not all(map(is_measured, logprobs)):
        return math.nan
    return min(0.0, math.fsum(logprobs))
