"""Scores `value_nll` and `field_nll`: how improbable a prediction's own tokens were, and each field's.

The other scores of log-probs cover a whole reply. These leave out its reasoning, its markup and whatever else
`AnswerReader` drops. They repeat that reader's steps on an `Excerpt`: a text that remembers where in the
reply each character came from.

An NLL is minus a sum of log-probs. A generation's *listing* is every token that the server named, and the
*transcript* is those laid end to end. A `Place` says where a JSON value stands in a text.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from demur.reading.formats.completions.generation import Generation
from demur.reading.formats.completions.listings import TokenListing
from demur.scoring.kinds.language.answers import Answer, AnswerReader
from demur_core.language import json_values
from demur_core.language.call_places import CallPlace
from demur_core.language.excerpts import Excerpt, Span
from demur_core.language.extraction import extracted_spans
from demur_core.language.transcripts import Alignment
from demur_core.language.value_places import Place, place_of
from demur_core.rounding import rounded

NOT_SPELT = (
    "the tokens do not spell the prediction, or their log-probs are missing, placeholders or drafts, "
    "so value_nll is null"
)
NOT_NAMED = "token_logprobs come without their tokens, so value_nll is null; send tokens, a text for each"


def value_nll(generation: Generation, answer: Answer, reader: AnswerReader) -> float:
    """Give minus the summed log-prob of the tokens that overlap the answer, or NaN if they are not known."""
    if generation.listing is None:
        is_whole_text = answer.text == (generation.text or "").strip() and not reader.ignore
        if generation.token_logprobs and is_whole_text:
            return max(0.0, -math.fsum(generation.token_logprobs))
        return math.nan
    try:
        return _TokenFinder(generation, generation.listing, reader).nll_of(answer)
    except (LookupError, ValueError):
        return math.nan


def field_nll(generation: Generation, reader: AnswerReader, room: int) -> dict[str, float | None] | None:
    """Give each leaf's `value_nll` by its pointer. Give None if the tokens spell no JSON or calls.

    `room` is the most characters that the pointers may take.
    """
    if generation.listing is None:
        return None
    fields: dict[str, float] = {}
    try:
        for pointer, nll in _TokenFinder(generation, generation.listing, reader).leaves():
            fields[pointer] = nll
            room -= len(pointer)
            if room < 0:
                return None
    except (LookupError, ValueError):
        return None
    values = rounded(np.array(list(fields.values()))).tolist()
    return {pointer: None if math.isnan(nll) else nll for pointer, nll in zip(fields, values, strict=True)}


class _TokenFinder:
    """Finds the tokens of the parts of one generation. A part that they do not spell raises ValueError.

    The source is the generation's text. Calls have none, so theirs is what the tokens spell.
    """

    def __init__(self, generation: Generation, listing: TokenListing, reader: AnswerReader) -> None:
        self._calls = generation.tool_calls
        self._listing = listing
        self._reader = reader
        self._transcript = listing.transcript(generation.tool_calls or generation.text or "")
        if self._calls:
            self._source = Excerpt.whole(self._transcript.text)
        else:
            self._source = Excerpt.whole(generation.text or "")

    def nll_of(self, answer: Answer) -> float:
        return self._transcript.nll(self._tokens_of(answer))

    def leaves(self) -> Iterator[tuple[str, float]]:
        """Yield each leaf's pointer and NLL. Those of calls are named as in /0/name and /0/arguments/city."""
        if not self._calls:
            document, root = self._document()
            for pointer, leaf in root.leaves():
                yield pointer, self._nll_at(document, leaf.inside)
            return
        for number, call in enumerate(self._places_of_calls()):
            yield f"/{number}/name", self._nll_at(self._source, call.name or (0, 0))  # NaN if not spelt
            for pointer, leaf in call.arguments.leaves(f"/{number}/arguments"):
                yield pointer, self._nll_at(self._source, leaf.inside)

    def _nll_at(self, excerpt: Excerpt, span: Span) -> float:
        return self._transcript.nll(self._tokens_at(excerpt, [span]))

    def _tokens_of(self, answer: Answer) -> set[int]:
        """Return the numbers of the tokens that spell the answer."""
        if self._reader.pointer is not None:
            return self._tokens_at_pointer(self._reader.pointer)
        if self._calls:
            return self._tokens_of_calls()
        if answer.exact is not None:
            return self._tokens_of_value(*self._document(), self._reader.ignore)
        return self._tokens_of_text(self._source)

    def _tokens_at_pointer(self, pointer: str) -> set[int]:
        """Return the tokens of the answer at a pointer into the text's JSON, or a call's arguments."""
        if self._calls:
            document = self._source
            root = self._places_of_calls()[0].arguments
        else:
            document, root = self._document()
        place = root.at(pointer)
        if self._reader.extract is None or not place.is_string:
            return self._tokens_of_value(document, place, self._reader.ignored_in_value)
        # `extract` takes a part of the string.
        string = document.part(*place.inside)
        is_quoted = place.inside[0] == place.start + 1
        if is_quoted:
            string = string.unescaped()
        return self._tokens_of_text(string)

    def _tokens_of_calls(self) -> set[int]:
        """Return the tokens of each call's name and arguments."""
        tokens: set[int] = set()
        for call in self._places_of_calls():
            if call.name is None:
                raise ValueError("the name is not spelt")
            tokens |= self._tokens_at(self._source, [call.name])
            tokens |= self._tokens_of_value(self._source, call.arguments, self._reader.ignore)
        return tokens

    def _tokens_of_text(self, text: Excerpt) -> set[int]:
        """Return the tokens of what `extract` takes from a text, outside its reasoning."""
        visible = text.without_reasoning()
        return self._tokens_at(visible, extracted_spans(visible.text, self._reader.extract))

    def _tokens_of_value(self, document: Excerpt, place: Place, ignore: Iterable[str]) -> set[int]:
        """Return the tokens of a JSON value, less those of its ignored parts.

        A token that overlaps an ignored part counts only if it also overlaps a leaf that is not ignored.
        """
        tokens = self._tokens_at(document, [place.inside])
        ignored: list[Place] = []
        for pointer in ignore:
            with suppress(LookupError):
                ignored.append(place.at(pointer))
        if not ignored:
            return tokens
        left_out = self._tokens_at(document, [part.with_key for part in ignored])
        counted = _spans_of_leaves(place, {part.start for part in ignored})
        return (tokens - left_out) | self._tokens_at(document, counted)

    def _tokens_at(self, excerpt: Excerpt, spans: Iterable[Span]) -> set[int]:
        """Return the tokens that overlap these spans of an excerpt of the source."""
        in_source = excerpt.in_reply(spans)
        if self._calls:  # their source is the transcript itself
            return self._transcript.tokens_at(in_source)
        return self._transcript.tokens_at(self._alignment.spans(in_source))

    @cached_property
    def _alignment(self) -> Alignment:
        """The alignment of the generation's text with what its tokens spell."""
        text, spelt = self._source.text, self._transcript.text
        with suppress(ValueError):
            return self._listing.align(text, spelt)
        if json_values.is_json(json_values.without_fence(text)):  # a tag in a string is no reasoning
            raise ValueError("the tokens spell another text")
        # The tokens may lack the reasoning that the text has.
        start = self._source.without_reasoning().starts[0]
        with_reasoning_blanked = text[start:].rjust(len(text))
        return self._listing.align(with_reasoning_blanked, spelt)

    def _places_of_calls(self) -> list[CallPlace]:
        return self._listing.places_of(json_values.parse(self._calls or ""), self._transcript.text)

    def _document(self) -> tuple[Excerpt, Place]:
        """Find the JSON that `AnswerReader` reads. Return its text, and where its parts stand in that."""
        text = self._source
        if self._reader.extract and self._reader.pointer is None:
            visible = text.without_reasoning()
            spans = extracted_spans(visible.text, self._reader.extract)
            text = Excerpt.joined([visible.part(*span) for span in spans])
        with suppress(ValueError):
            return _as_document(text)
        return _as_document(text.without_reasoning())


def _as_document(text: Excerpt) -> tuple[Excerpt, Place]:
    """Return a text without its code fence, and where the parts of its JSON stand in that."""
    document = text.part(*json_values.span_in_fence(text.text))
    return document, place_of(json_values.parse(document.text), document.text)


def _spans_of_leaves(place: Place, ignored_starts: set[int]) -> Iterator[Span]:
    """Yield the span of each leaf, outside the parts that start at the ignored positions."""
    if not place.children:
        yield place.inside
    for child in place.children.values():
        if child.start not in ignored_starts:
            yield from _spans_of_leaves(child, ignored_starts)
