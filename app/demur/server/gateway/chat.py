"""A caller's chat request: what it asked of the model, and what it says to Demur."""

from typing import Any, NamedTuple, Self

from demur.errors import UnparsableError
from demur.reading.wire.body import Body
from demur.scoring.kinds.notes import MAX_NOTE_LENGTH
from demur.server.gateway import parsing
from demur_core.errors import InputError

Json = dict[str, Any]

_SAMPLING = ("temperature", "top_p")


class Chat(NamedTuple):
    body: Json  # for the model, without Demur's key
    options: Any  # that key's value, as it was sent

    @classmethod
    async def read(cls, content: Body) -> Self:
        """Refuse only what the gateway itself cannot serve. The rest is for the model's server to judge."""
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
        """Give how many rivals of each token were asked for, if that was said."""
        count = self.body.get("top_logprobs")
        return count if isinstance(count, int) else None

    @property
    def sampling(self) -> Json:
        """Give the settings that a calibration keeps. One that is left out is the server's own."""
        return {name: "default" if self.body.get(name) is None else self.body[name] for name in _SAMPLING}

    @property
    def question(self) -> str:
        """Give the text of the last message from the user."""
        messages = self.body.get("messages")
        for message in reversed(messages) if isinstance(messages, list) else ():
            if isinstance(message, dict) and message.get("role") == "user":
                return text_in(message.get("content"))
        return ""


def text_in(content: object) -> str:
    """Give a message's content as text. A part that is none, such as an image, is only named."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    parts = (part for part in content if isinstance(part, dict))
    return "\n".join(str(part.get("text") or f"[{part.get('type')}]") for part in parts)


def note_of(question: str, reply: str) -> str:
    """Write what whoever labels will see. A text that is too long loses its middle."""
    room = MAX_NOTE_LENGTH // 2 - 100
    return f"User: {_shortened(question, room)}\n\nModel: {_shortened(reply, room)}"


def _shortened(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    return f"{text[: room // 2]} [{len(text) - room} characters left out] {text[-room // 2 :]}"
