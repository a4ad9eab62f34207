"""Reads a caller's chat request, which is in OpenAI's format, and writes the audit's note on it.

The request may have a `demur` key with options for scoring. That key is taken out, and the rest goes to the
model's server.
"""

from typing import Any, NamedTuple, Self

from demur.errors import UnparsableError
from demur.reading.wire.body import Body
from demur.scoring.kinds.notes import MAX_NOTE_LENGTH
from demur.server.gateway import parsing
from demur_core.errors import InputError

Json = dict[str, Any]

_SAMPLING = ("temperature", "top_p")
_NOTE_MARGIN = 100  # characters, for the words that a note adds to each of its two texts


class ChatRequest(NamedTuple):
    """Holds a caller's request for a chat completion."""

    body: Json  # for the model, without Demur's key
    options: Any  # that key's value, as it was sent

    @classmethod
    async def read(cls, content: Body) -> Self:
        """Parse a request, and refuse only what the gateway itself cannot serve.

        The rest is for the model's server to judge.
        """
        try:
            body = await parsing.parse(content)
        except ValueError as error:
            raise UnparsableError(f"The body is not JSON ({error}).") from None
        if not isinstance(body, dict):
            raise UnparsableError("The body must be an object, with a model and messages.")
        if body.get("n") not in (None, 1):
            raise InputError(("n",), "must be 1: Demur decides on one reply")
        if not isinstance(body.get("stream"), bool | None):
            raise InputError(("stream",), "must be true or false")
        options = body.pop("demur", None)
        return cls(body, {} if options is None else options)

    @property
    def is_streamed(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def wants_usage(self) -> bool:
        """Say whether a stream is to end with a chunk of usage."""
        options = self.body.get("stream_options")
        return isinstance(options, dict) and bool(options.get("include_usage"))

    @property
    def wants_logprobs(self) -> bool:
        return bool(self.body.get("logprobs"))

    @property
    def n_tops(self) -> int | None:
        """The number of rivals, or likeliest tokens, that the caller wants at each position, if it says."""
        count = self.body.get("top_logprobs")
        return count if isinstance(count, int) else None

    @property
    def sampling(self) -> Json:
        """The sampling settings that a calibration keeps. One that was left out is "default"."""
        given = {name: self.body[name] for name in _SAMPLING if self.body.get(name) is not None}
        return dict.fromkeys(_SAMPLING, "default") | given

    @property
    def question(self) -> str:
        """The text of the user's last message, which is empty if there is none."""
        messages = self.body.get("messages")
        if not isinstance(messages, list):
            return ""
        for message in reversed(messages):
            if isinstance(message, dict) and message.get("role") == "user":
                return text_in(message.get("content"))
        return ""


def text_in(content: object) -> str:
    """Return a message's content as text. A part with no text, such as an image, becomes "[image_url]"."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        return ""
    parts = (part for part in content if isinstance(part, dict))
    return "\n".join(str(part.get("text") or f"[{part.get('type')}]") for part in parts)


def note_of(question: str, reply: str) -> str:
    """Write the note that a person sees when labelling this reply. A long text loses its middle."""
    room = MAX_NOTE_LENGTH // 2 - _NOTE_MARGIN
    return f"User: {_shortened(question, room)}\n\nModel: {_shortened(reply, room)}"


def _shortened(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    return f"{text[: room // 2]} [{len(text) - room} characters left out] {text[-room // 2 :]}"
