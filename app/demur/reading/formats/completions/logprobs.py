"""Reads a server's tokens, finds those that spell the answer, and adds up their log-probabilities.

Servers also list end tokens, stop strings and code fences, and give numbers that are no real log-probs. None
of those may count. A position's *top tokens* are the likeliest ones there, and its *rivals* are those of them
that were not sampled.
"""

import math
import re
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from demur_core.errors import InputError

_LOGPROB_TYPES = frozenset({int, float, type(None)})
# OpenAI and vLLM write this where they have no log-prob to give.
_MARKER = -9999
_CERTAIN = -1e-6  # a log-prob above this is a probability of 1
# Some greedy servers give every rival one very low log-prob, a *floor*, in place of its real one. Most floors
# lie under this log-prob, whose probability is about the least that float32 holds.
_UNDERFLOW = -87
# Rivals that all tie under this are at a floor too. Real ones seldom lie so low, and then they do not tie.
_SHALLOW_FLOOR = -45
# Two copies of one log-prob may differ by this much.
ROUNDING = 1e-3
_SPECIAL = re.compile(r"<[^<>]{1,40}>")  # such as </s> and <|im_end|>
# A token that is only part of a character, as servers write one.
_BYTE = re.compile(r"bytes:|<0x[0-9A-F]{2}>|.*\ufffd", re.DOTALL)
_CONTINUATION_BYTES = range(0x80, 0xC0)  # in UTF-8, those after a character's first
SPACE_MARKS = str.maketrans("\u2581\u0120\u010a", "  \n")  # as tokenizers write them
_OPENING_FENCE = re.compile(r"\s*```(?:json)?\s*")


class TopTokens(NamedTuple):
    """The most probable tokens at one position."""

    texts: list[Any]
    logprobs: Sequence[float]

    @property
    def trimmed(self) -> list[str]:
        """The tokens' texts without the space around them. One that is no text is empty."""
        return [trimmed(text) if isinstance(text, str) else "" for text in self.texts]


class Token(NamedTuple):
    """One token of a generation, as a server listed it."""

    text: str
    logprob: Any  # as it was sent; `total_logprob` checks it
    utf8: bytes | None = None  # its bytes, where the server gives them
    has_earlier_text: bool = False  # which the server held back in case it began a stop string
    top: TopTokens | None = None
    is_several: bool = False  # a whole text, whose tokens the server did not name
    may_be_merged: bool = False  # with the unlisted tokens that began one of its characters

    @property
    def top_with_itself(self) -> TopTokens | None:
        """The top tokens with this one among them once. Servers may list it twice, or leave it out."""
        if self.top is None or not is_measured(self.logprob):
            return self.top
        listed = list(zip(self.top.texts, self.top.logprobs, strict=True))
        as_probable = [(text, logprob) for text, logprob in listed if abs(logprob - self.logprob) < ROUNDING]
        copies = [(text, logprob) for text, logprob in as_probable if text == self.text]
        for copy in copies[1:]:
            listed.remove(copy)
        # Some servers spell a space one way in the text, and another way in the list.
        is_respelt = any(trimmed(str(text)) == trimmed(self.text) for text, _ in as_probable)
        if self.text not in self.top.texts and not is_respelt:
            listed.append((self.text, self.logprob))
        return TopTokens([text for text, _ in listed], [logprob for _, logprob in listed])


def is_measured(logprob: Any) -> bool:
    """Say whether a server gave a number here, and not a null or its marker for none."""
    return logprob is not None and logprob > _MARKER


def are_placeholders(logprobs: Sequence[Any], tops: Sequence[TopTokens | None]) -> bool:
    """Say whether every token is certain and every rival at the floor, as some greedy servers report."""
    if not all(logprob is not None and logprob > _CERTAIN for logprob in logprobs):
        return False
    rivals: list[float] = []
    for top in filter(None, tops):
        rivals += [logprob for logprob in top.logprobs if not logprob > _CERTAIN]
    if not rivals:
        return False
    all_tie = len(rivals) > 1 and min(rivals) == max(rivals)
    floor = _SHALLOW_FLOOR if all_tie else _UNDERFLOW
    return max(rivals) < floor


def without_drafts(tokens: list[Token], has_drafts: bool) -> list[Token]:
    """Drop the false log-prob of 0 that llama.cpp gives a token from speculative decoding.

    Only such a token lists no top tokens. `has_drafts` says that the server reported decoding so.
    """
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
    """Return a token's text without the space around it, however its tokenizer writes a space."""
    return token.translate(SPACE_MARKS).strip()


def read_top(entries: Any, text: str = "token", logprob: str = "logprob") -> TopTokens | None:
    """Read one position's top tokens. Return None unless each has a number.

    They come as `{token: logprob}`, or as a list of records with the keys that `text` and `logprob` name.
    """
    if not entries:
        return None
    try:
        if isinstance(entries, dict):
            return TopTokens(list(entries), array("d", entries.values()))
        texts = [entry.get(text) for entry in entries]
        return TopTokens(texts, array("d", [entry[logprob] for entry in entries]))
    except (AttributeError, KeyError, OverflowError, TypeError):
        return None


def with_tops(tokens: list[Token], listed: Any, *keys: str) -> list[Token]:
    """Give each token its top tokens, from a server that lists those apart. `keys` are for `read_top`."""
    if not isinstance(listed, list) or len(listed) != len(tokens):
        return tokens
    return [token._replace(top=read_top(top, *keys)) for token, top in zip(tokens, listed, strict=True)]


def read_tokens(entries: Any) -> list[Token]:
    """Read tokens in the form `{token, logprob, bytes}`, which OpenAI, Ollama and llama.cpp share."""
    return [_read_token(entry) for entry in entries or ()]


def _read_token(entry: Any) -> Token:
    """Read one token, and note where llama.cpp's log-prob is not that of the text that it sent."""
    sent = _utf8(entry)
    tops = entry.get("top_logprobs") or ()
    token = Token(entry["token"], entry["logprob"], sent, top=read_top(tops))
    if token.logprob == 0 and token.top is None:
        token = token._replace(top=_top_with_nulls(tops))
    if not sent or "id" not in entry:
        return token
    # llama.cpp labels a log-prob with the text that it sent, and names the real token among the top ones.
    named = next((_utf8(top) for top in tops if top.get("id") == entry["id"]), None)
    real = named or sent
    lacks_first_bytes = real[0] in _CONTINUATION_BYTES  # it lists only a character's last token
    is_cut_at_stop = len(sent) < len(real) and not sent.isspace()
    if real != sent and (lacks_first_bytes or is_cut_at_stop):
        return token._replace(logprob=None, may_be_merged=lacks_first_bytes)
    may_be_merged = named != sent and not sent.isascii()
    return token._replace(has_earlier_text=len(sent) > len(real), may_be_merged=may_be_merged)


def _top_with_nulls(entries: Any) -> TopTokens | None:
    """Read top tokens in which a null stands for minus infinity, which JSON lacks."""
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        return None
    mended = []
    for entry in entries:
        is_null = "logprob" in entry and entry["logprob"] is None
        mended.append(entry | {"logprob": -math.inf} if is_null else entry)
    return read_top(mended)


def _utf8(entry: Any) -> bytes | None:
    return bytes(entry["bytes"]) if isinstance(entry.get("bytes"), list) else None


def answer_tokens(tokens: Sequence[Token], text: str, stop: str | int | None) -> list[Token] | None:
    """Return the tokens that spell `text`, or None if they cannot be told from others, such as reasoning's.

    `stop` is the stop string, or the id of the stop token, that ended the generation.

    >>> tokens = [Token("Os", -0.5), Token("lo", -0.1), Token("</s>", -0.2)]
    >>> [token.text for token in answer_tokens(tokens, "Oslo", None)], answer_tokens(tokens, "Rome", None)
    (['Os', 'lo'], None)
    """
    kept = list(tokens)
    if isinstance(stop, str):
        text = text.removesuffix(stop)  # a server may be told to keep it
    elif isinstance(stop, int) and not _tokens_spell(tokens, text):
        kept = kept[:-1]
    wanted = text.translate(SPACE_MARKS)
    while kept and is_end_token(kept[-1], wanted):
        kept.pop()
    if isinstance(stop, str):
        _drop_stop_string(kept, stop)
    kept = _without_fence(kept, wanted)
    n_surplus_spaces = _n_trailing_spaces(_joined(kept)) - _n_trailing_spaces(wanted)
    while kept and n_surplus_spaces > 0 and not trimmed(kept[-1].text):
        n_surplus_spaces -= len(kept.pop().text)
    if not _tokens_spell(kept, text) or after_unlisted_tokens(kept):
        return None
    return kept


def after_unlisted_tokens(tokens: Sequence[Token]) -> list[int]:
    """List the tokens that bring the held-back text of tokens which are not listed.

    Those should be listed just before, with no text. llama.cpp's chat stream leaves them out.
    """
    return [
        number
        for number, token in enumerate(tokens)
        if token.has_earlier_text and (number == 0 or tokens[number - 1].text)
    ]


def _n_trailing_spaces(text: str) -> int:
    return len(text) - len(text.rstrip())


def is_end_token(token: Token, text: str) -> bool:
    """Say whether a last token only ends the text: it is empty, or a special one that the text lacks."""
    if not token.text:
        return not token.utf8
    is_special = _SPECIAL.fullmatch(token.text) and not _BYTE.match(token.text)
    return bool(is_special) and not text.rstrip().endswith(token.text)


def _drop_stop_string(tokens: list[Token], stop: str) -> None:
    """Take the tokens of the stop string off the end of the list.

    A token that holds both answer and stop string stays, without its log-prob.
    """
    spelt = _joined(tokens)
    cut = spelt.rfind(stop)
    length = len(spelt)  # of what the remaining tokens spell
    while 0 <= cut < length:
        length -= len(tokens[-1].text)
        if spelt[length:cut].strip():
            tokens[-1] = tokens[-1]._replace(logprob=None)
            return
        tokens.pop()


def _without_fence(tokens: list[Token], text: str) -> list[Token]:
    """Drop the tokens of a code fence that the text lacks.

    llama.cpp strips the fence from structured output, and yet lists its tokens, or in a stream some.
    """
    spelt = _joined(tokens)
    opening = _OPENING_FENCE.match(spelt)
    if opening is None or text.lstrip().startswith("`"):
        return tokens
    closing = len(spelt)
    if spelt.rstrip().endswith("```"):
        closing = len(spelt.rstrip().removesuffix("```"))
    kept = []
    end = 0
    for token in tokens:
        start = end
        end += len(token.text)
        is_in_closing = end > closing and not spelt[start:closing].strip()
        if end > opening.end() and not is_in_closing:
            kept.append(token)
    return kept


def _joined(tokens: Sequence[Token]) -> str:
    return "".join(token.text for token in tokens).translate(SPACE_MARKS)


def _squeezed(text: str) -> str:
    return "".join(text.translate(SPACE_MARKS).split())


def _tokens_spell(tokens: Sequence[Token], text: str) -> bool:
    """Say whether the tokens spell the text, white space aside, by their texts or else by their bytes."""
    wanted = _squeezed(text)
    if _squeezed(_joined(tokens)) == wanted:
        return True
    utf8 = b"".join(token.utf8 or token.text.encode() for token in tokens)
    if _squeezed(utf8.decode(errors="replace")) == wanted:
        return True
    # A character split over tokens may show in none of them, and then only ASCII can be compared.
    whole = [token for token in tokens if token.text and not _BYTE.match(token.text)]
    if text.isascii() or len(whole) == len(tokens):
        return False
    ends_alike = not whole or tokens[-1] is not whole[-1] or wanted.endswith(_squeezed(whole[-1].text))
    unescaped = [token.text for token in tokens if "\ufffd" in token.text or not _BYTE.match(token.text)]
    spelt = _squeezed("".join(unescaped))
    return ends_alike and spelt.encode("ascii", "ignore") == wanted.encode("ascii", "ignore")


def total_logprob(logprobs: Sequence[Any]) -> float:
    """Add up log-probs, and refuse any that are not numbers or are positive.

    The total is NaN if one is missing, as that of an echoed prompt's first token is.
    """
    if not _LOGPROB_TYPES.issuperset(map(type, logprobs)):
        raise InputError((), "must hold log-probabilities as numbers")
    if any(value is not None and value > ROUNDING for value in logprobs):
        raise InputError((), "holds a positive log-probability; send logarithms, which are 0 or less")
    if not logprobs or not all(map(is_measured, logprobs)):
        return math.nan
    return min(0.0, math.fsum(logprobs))
