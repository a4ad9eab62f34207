"""From a prompt's `completions` to its generations."""

from collections.abc import Iterator
from contextlib import contextmanager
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
from demur.reading.formats.completions.generation import Generation, Part, generation_of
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
# llama.cpp's own counts come first, since a gateway's `usage` may add up several calls.
_TOKEN_COUNTS = (
    ("timings", "predicted_n"),
    (None, "tokens_predicted"),
    ("usage", "completion_tokens"),
    ("usage_metadata", "output_tokens"),
)
_RESTARTED = "starts a stream before the last has ended; send a list for each stream"


def is_reply(value: dict[str, Any]) -> bool:
    """By its keys alone."""
    return envelopes.is_envelope(value) or any(server.recognises(value) for server in _SERVERS)


def read_completions(value: object) -> list[Generation]:
    """A reply, a stream's chunks, or a list of replies and streams. A reply's keys tell its server."""
    value = parsed_if_reply(value)
    if not isinstance(value, list):
        reader = _Reader(listed=False)
        with refusing_other_shapes():
            reader.add(value)
            return reader.finish()
    return _read_list(value, nested=False)


@contextmanager
def refusing_other_shapes(problem: str = UNREADABLE) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InputError((), problem) from None


def _read_list(entries: list[Any], nested: bool) -> list[Generation]:
    reader = _Reader(listed=True)
    for number, entry in enumerate(entries):
        with at_path(number), refusing_other_shapes():
            reply = parsed_if_reply(entry)
            if isinstance(reply, list) and not nested:
                reader.finish().extend(_read_list(reply, nested=True) or [Generation(failure=NO_END)])
            elif reply != "[DONE]":
                reader.add(reply)
    with refusing_other_shapes():
        return reader.finish()


def _id_of(reply: Any) -> object:
    return reply.get("id") or reply.get("responseId") or reply.get("response_id")


def _model_of(reply: Any) -> str | None:
    """The model that a reply or a chunk names. Events hold the reply in `message` or `response`."""
    records = (reply, reply.get("message"), reply.get("response"), reply.get("generation_settings"))
    names = (record.get(key) for record in records if isinstance(record, dict) for key in _MODEL_KEYS)
    return next((name for name in names if isinstance(name, str) and name.strip()), None)


def _has_drafts(reply: Any) -> bool:
    """Whether llama.cpp says that it decoded speculatively."""
    timings = reply.get("timings")
    return isinstance(timings, dict) and bool(timings.get("draft_n") or timings.get("draft_n_accepted"))


def _count_of_tokens(reply: Any) -> int | None:
    """Give how many tokens a reply or a chunk says were generated, if it says so."""
    for record, key in _TOKEN_COUNTS:
        counts = reply if record is None else reply.get(record)
        if isinstance(counts, dict) and type(count := counts.get(key)) is int:
            return count
    return None


class _Reader:
    """Gathers each choice's parts until another reply begins."""

    def __init__(self, listed: bool) -> None:
        self._listed = listed
        self._generations: list[Generation] = []
        self._choices: dict[int, list[Part]] = {}
        self._open: set[int] = set()
        self._counts: dict[int, tuple[int, int]] = {}  # of a choice's chunks with text, and of its tokens
        self._id: object = None
        self._usage: object = None
        self._model: str | None = None
        self._has_drafts = False
        self._n_generated: int | None = None

    def add(self, reply: Any) -> None:
        if reply is not None and envelopes.is_envelope(reply):
            reply = envelopes.contents(reply)
        if reply is None:
            self.finish().append(Generation())
        elif reply.get("error") or reply.get("object") == "error":
            self._add_error()
        elif reply.get("choices") == [] and not self._is_note_in_stream(reply):
            self.finish().append(Generation(failure="no choices", model=_model_of(reply)))
        else:
            servers = (openai,) if "choices" in reply else _SERVERS
            server = next((server for server in servers if server.recognises(reply)), None)
            if server is None:
                raise InputError((), UNREADABLE)
            parts = list(server.read(reply, self._listed))
            is_langchains = server is langchain
            self._add_parts(parts, langchain.run_of(reply) if is_langchains else _id_of(reply))
            self._usage = reply.get("usage") or self._usage
            self._has_drafts |= _has_drafts(reply)
            self._n_generated = _count_of_tokens(reply) or self._n_generated
            if parts or not self._model:  # a chunk with no choice may be the next stream's
                self._model = (
                    langchain.model_of(reply) if is_langchains else _model_of(reply)
                ) or self._model

    def finish(self) -> list[Generation]:
        """End the reply in hand. Returns the list of all generations so far."""
        choices = [self._choices[index] for index in sorted(self._choices)]
        n_generated = self._n_generated if len(choices) == 1 else None  # it does not say whose count it is
        for parts in openai.without_echo(choices, self._usage):
            generation = generation_of(parts, self._has_drafts, n_generated)
            self._generations.append(generation._replace(model=self._model))
        self._choices, self._open, self._id, self._usage = {}, set(), None, None
        self._counts, self._model, self._has_drafts, self._n_generated = {}, None, False, None
        return self._generations

    def _is_note_in_stream(self, reply: Any) -> bool:
        """Usage comes after a stream's choices, and Azure's verdict on the prompt before them."""
        if not self._listed:
            return False
        is_streaming = any(parts[0].place != "whole" for parts in self._choices.values()) and not self._usage
        is_chunk = reply.get("object") in ("chat.completion.chunk", "")
        return (
            is_chunk
            or bool(reply.get("id") and reply["id"] == self._id)
            or (is_streaming and "usage" in reply)
        )

    def _add_error(self) -> None:
        was_streaming = bool(self._open)
        for index in self._open:
            self._choices[index].append(Part("last", reason="error"))
        self.finish().extend([] if was_streaming else [Generation(failure="error")])

    def _add_parts(self, parts: list[Part], reply_id: object) -> None:
        if parts and parts[0].place == "whole":
            self.finish()
            self._choices = {number: [part] for number, part in enumerate(parts)}
            return
        if parts and reply_id and self._id and reply_id != self._id:
            if self._open:
                raise InputError((), _RESTARTED)
            self.finish()
        for part in parts:
            self._add_part(part)
        self._id = reply_id or self._id

    def _add_part(self, part: Part) -> None:
        if part.place == "first":
            self.finish()
        if part.index in self._choices and part.index not in self._open:
            if part.place == "chunk" and part.is_empty and self._choices[part.index][0].place != "whole":
                self._choices[part.index].append(part)  # some servers send usage or a filter's verdict so
                return
            self.finish()
        self._count(part)
        self._choices.setdefault(part.index, []).append(part)
        if part.place in ("first", "chunk") and not part.reason:
            self._open.add(part.index)
        else:
            self._open.discard(part.index)

    def _count(self, part: Part) -> None:
        """Without ids, a retry shows in the server's count of tokens: it falls, or the chunks outrun it."""
        n_chunks, n_before = self._counts.get(part.index, (0, 0))
        n_chunks += bool(part.text)
        if part.n_generated and part.n_generated < max(n_chunks, n_before):
            raise InputError((), _RESTARTED)
        self._counts[part.index] = n_chunks, part.n_generated or n_before
