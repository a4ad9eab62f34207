"""Reads a prompt's `completions`, which are any server's replies or streams, as generations.

It tells the server from each reply's keys, and has that server's module read it into parts. A flat list may
hold several streams one after another, so it also tells where one ends and the next begins.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from demur.reading.formats.completions import (
    anthropic,
    envelopes,
    gemini,
    langchain,
    llama_cpp,
    ollama,
    openai,
    openai_responses,
    tgi,
)
from demur.reading.formats.completions.endings import NO_END
from demur.reading.formats.completions.generation import Generation, GenerationPart, generation_of
from demur.reading.formats.completions.stored import parsed_if_reply
from demur.reading.wire.fields import at_path
from demur_core.errors import InputError

# Those that name their own type come first: the others are told by keys that these have too.
_SERVERS = (langchain, openai_responses, anthropic, gemini, openai, tgi, llama_cpp, ollama)
UNREADABLE = (
    "is not a reply or a stream that Demur reads. Those are: OpenAI's chat completions, legacy completions, "
    "Responses and Batch lines (as vLLM and others also write them), Anthropic's Messages, Gemini, "
    "llama.cpp, Ollama, TGI and LangChain"
)
_MODEL_KEYS = ("model", "modelVersion", "model_version")
# Where a reply may count its tokens: the key of an object, or None for the reply itself, and the key in that.
# llama.cpp's own counts come first, since a gateway's `usage` may add up several calls.
_TOKEN_COUNTS = (
    ("timings", "predicted_n"),
    (None, "tokens_predicted"),
    ("usage", "completion_tokens"),
    ("usage_metadata", "output_tokens"),
)
_RESTARTED = "starts a stream before the last has ended; send a list for each stream"


def is_reply(value: dict[str, Any]) -> bool:
    """Say whether an object is some server's reply or chunk, by its keys alone."""
    return envelopes.is_envelope(value) or any(server.recognises(value) for server in _SERVERS)


def read_completions(value: object) -> list[Generation]:
    """Read a reply, a stream's chunks, or a list of replies and streams. Each choice is a generation.

    >>> chunks = [{"response": "Os", "done": False}, {"response": "lo", "done": True}]
    >>> [generation.text for generation in read_completions(chunks)]
    ['Oslo']
    """
    value = parsed_if_reply(value)
    if not isinstance(value, list):
        reader = _ReplyReader(listed=False)
        with refusing_other_shapes():
            reader.add(value)
            reader.end_reply()
        return reader.generations
    return _read_list(value, nested=False)


@contextmanager
def refusing_other_shapes(problem: str = UNREADABLE) -> Iterator[None]:
    """Refuse the input with this message if the block fails on a missing key or a wrong type."""
    try:
        yield
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InputError((), problem) from None


def _read_list(entries: list[Any], nested: bool) -> list[Generation]:
    """Read a list of replies and chunks. Unless it is `nested`, an entry may be a list of one stream's."""
    reader = _ReplyReader(listed=True)
    for number, entry in enumerate(entries):
        with at_path(number), refusing_other_shapes():
            reply = parsed_if_reply(entry)
            if isinstance(reply, list) and not nested:
                reader.end_reply()
                reader.generations += _read_list(reply, nested=True) or [Generation(failure=NO_END)]
            elif reply != "[DONE]":
                reader.add(reply)
    with refusing_other_shapes():
        reader.end_reply()
    return reader.generations


def _id_of(reply: Any) -> object:
    return reply.get("id") or reply.get("responseId") or reply.get("response_id")


def _model_of(reply: Any) -> str | None:
    """Return the model that a reply or a chunk names. Events hold the reply in `message` or `response`."""
    records = (reply, reply.get("message"), reply.get("response"), reply.get("generation_settings"))
    for record in records:
        if not isinstance(record, dict):
            continue
        for name in map(record.get, _MODEL_KEYS):
            if isinstance(name, str) and name.strip():
                return name
    return None


def _has_drafts(reply: Any) -> bool:
    """Say whether llama.cpp reports that it decoded speculatively."""
    timings = reply.get("timings")
    return isinstance(timings, dict) and bool(timings.get("draft_n") or timings.get("draft_n_accepted"))


def _count_of_tokens(reply: Any) -> int | None:
    """Give how many tokens a reply or a chunk says were generated, if it says so."""
    for record, key in _TOKEN_COUNTS:
        counts = reply if record is None else reply.get(record)
        if isinstance(counts, dict) and type(count := counts.get(key)) is int:
            return count
    return None


@dataclass(slots=True)
class _ReplyInHand:
    """Holds what has been read so far of one reply or stream. Choices are keyed by their index."""

    choices: dict[int, list[GenerationPart]] = field(default_factory=dict)
    open_choices: set[int] = field(default_factory=set)  # whose streams have not ended
    n_text_chunks: dict[int, int] = field(default_factory=dict)  # of each choice
    n_tokens: dict[int, int] = field(default_factory=dict)  # of each choice, by the server's latest count
    id: object = None
    usage: object = None
    model: str | None = None
    has_drafts: bool = False
    n_generated: int | None = None  # the server's count of the whole reply's tokens


class _ReplyReader:
    """Takes replies and chunks in order, and gathers each choice's parts until another reply begins."""

    def __init__(self, listed: bool) -> None:
        self.generations: list[Generation] = []  # of the replies that have ended
        self._listed = listed  # the replies come in a list, so any of them may be a stream's chunk
        self._in_hand = _ReplyInHand()

    def add(self, reply: Any) -> None:
        """Read one reply or chunk. A null is a blank generation, and an error a failed one."""
        if reply is not None and envelopes.is_envelope(reply):
            reply = envelopes.contents(reply)
        if reply is None:
            self.end_reply()
            self.generations.append(Generation())
        elif reply.get("error") or reply.get("object") == "error":
            self._add_error()
        elif reply.get("choices") == [] and not self._is_note_in_stream(reply):
            self.end_reply()
            self.generations.append(Generation(failure="no choices", model=_model_of(reply)))
        else:
            self._add_servers_reply(reply)

    def end_reply(self) -> None:
        """Turn each choice of the reply in hand into a generation, and start afresh."""
        ended, self._in_hand = self._in_hand, _ReplyInHand()
        choices = [ended.choices[index] for index in sorted(ended.choices)]
        n_generated = ended.n_generated if len(choices) == 1 else None  # it does not say whose count it is
        for parts in openai.without_echo(choices, ended.usage):
            generation = generation_of(parts, ended.has_drafts, n_generated)
            self.generations.append(generation._replace(model=ended.model))

    def _add_servers_reply(self, reply: Any) -> None:
        """Have the reply's server read it, and note what it says of its usage and its model."""
        servers = (openai,) if "choices" in reply else _SERVERS
        server = next((server for server in servers if server.recognises(reply)), None)
        if server is None:
            raise InputError((), UNREADABLE)
        id_of, model_of = _id_of, _model_of
        if server is langchain:
            id_of, model_of = langchain.run_of, langchain.model_of
        parts = list(server.read(reply, self._listed))
        self._add_parts(parts, id_of(reply))

        in_hand = self._in_hand  # the parts may have begun another reply
        in_hand.usage = reply.get("usage") or in_hand.usage
        in_hand.has_drafts |= _has_drafts(reply)
        in_hand.n_generated = _count_of_tokens(reply) or in_hand.n_generated
        if parts or not in_hand.model:  # a chunk with no choice may be the next stream's
            in_hand.model = model_of(reply) or in_hand.model

    def _is_note_in_stream(self, reply: Any) -> bool:
        """Say whether an entry with no choices is part of a stream, and so no reply of its own.

        Usage comes after a stream's choices, and Azure's verdict on the prompt before them.
        """
        if not self._listed:
            return False
        in_hand = self._in_hand
        is_chunk = reply.get("object") in ("chat.completion.chunk", "")
        has_same_id = bool(reply.get("id")) and reply["id"] == in_hand.id
        is_streaming = any(parts[0].place != "whole" for parts in in_hand.choices.values())
        is_awaited_usage = is_streaming and not in_hand.usage and "usage" in reply
        return is_chunk or has_same_id or is_awaited_usage

    def _add_error(self) -> None:
        """Fail the choices that are still streaming or, if there are none, add a failed generation."""
        open_choices = self._in_hand.open_choices
        for index in open_choices:
            self._in_hand.choices[index].append(GenerationPart("last", reason="error"))
        self.end_reply()
        if not open_choices:
            self.generations.append(Generation(failure="error"))

    def _add_parts(self, parts: list[GenerationPart], reply_id: object) -> None:
        """Add the parts of one reply or chunk. A whole reply, or another id, ends the reply in hand."""
        if parts and parts[0].place == "whole":
            self.end_reply()
            self._in_hand.choices = {number: [part] for number, part in enumerate(parts)}
            return
        if parts and reply_id and self._in_hand.id and reply_id != self._in_hand.id:
            if self._in_hand.open_choices:
                raise InputError((), _RESTARTED)
            self.end_reply()
        for part in parts:
            self._add_part(part)
        self._in_hand.id = reply_id or self._in_hand.id

    def _add_part(self, part: GenerationPart) -> None:
        """Add a part to its choice. More of a choice that has ended begins another reply."""
        if part.place == "first":
            self.end_reply()
        earlier_parts = self._in_hand.choices.get(part.index)
        if earlier_parts and part.index not in self._in_hand.open_choices:
            if part.place == "chunk" and part.is_empty and earlier_parts[0].place != "whole":
                earlier_parts.append(part)  # some servers send usage or a filter's verdict so
                return
            self.end_reply()
        self._refuse_if_retried(part)
        self._in_hand.choices.setdefault(part.index, []).append(part)
        if part.place in ("first", "chunk") and not part.reason:
            self._in_hand.open_choices.add(part.index)
        else:
            self._in_hand.open_choices.discard(part.index)

    def _refuse_if_retried(self, part: GenerationPart) -> None:
        """Count the part, and refuse it if its stream has started again.

        Without ids, a retry shows in the server's count of tokens: it falls, or the chunks outrun it.
        """
        n_text_chunks = self._in_hand.n_text_chunks.get(part.index, 0) + bool(part.text)
        n_tokens_before = self._in_hand.n_tokens.get(part.index, 0)
        if part.n_generated and part.n_generated < max(n_text_chunks, n_tokens_before):
            raise InputError((), _RESTARTED)
        self._in_hand.n_text_chunks[part.index] = n_text_chunks
        self._in_hand.n_tokens[part.index] = part.n_generated or n_tokens_before
