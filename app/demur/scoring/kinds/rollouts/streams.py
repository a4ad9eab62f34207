"""One episode as it is sent, and the checks that turn it into the core's `Steps`.

A stream is one thing that is recorded at each step, such as the actions. A signal is a number for each step:
the core works the built-in ones out from the streams, and each of the caller's own is a stream by itself.

`tcp` is the position of the tool's centre point, and a *chunk* is the actions that a policy plans in one
query. In shapes, T counts the steps, D an action's columns, M the models, and H a chunk's rows.
"""

from functools import lru_cache
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PlainValidator, model_validator

from demur.reading.formats.actions import Actions, read_actions
from demur.reading.wire.columns import reordered
from demur.reading.wire.fields import Identifier, JsonNumpyTensor, OpenInferenceTensor, Schema, Tensor
from demur.scoring.kinds.base import ScoreName
from demur.scoring.kinds.features import Features
from demur.scoring.kinds.rollouts.state import StreamState, decode_state
from demur_core import checks
from demur_core.arrays import Floats
from demur_core.errors import InputError, TooLargeError
from demur_core.rollouts.disagreement import MAX_CHUNK_SAMPLES
from demur_core.rollouts.episode import OVERRIDABLE_SIGNALS, STREAM_OF, Steps, signal_of

MAX_SIGNALS = 256
TABLE_STREAMS = ("actions", "tcp", "ensemble", "chunks", "features")  # their columns may have names

_ActionForms = list[list[float] | dict[str, Any]] | OpenInferenceTensor | JsonNumpyTensor
# Each stream's ranks, the least length of its second axis, and how to say so.
_SHAPES = {
    "actions": ((2,), 1, "[T,D]"),
    "tcp": ((2,), 2, "[T,2 or more]"),
    "ensemble": ((3,), 2, "[T,M,D] with M of 2 or more"),
    "chunks": ((3, 4), 1, "[T,H,D] or [T,samples,H,D]"),
}


class Episode(Schema):
    """Any of these streams. They may differ in length."""

    id: Identifier | None = Field(
        default=None, description="Your name for it, which comes back in `details`."
    )
    partial: bool = Field(
        default=False,
        description="True for the short last stretch of a run. An alarm's threshold must then hold both with "
        "and without such episodes.",
    )
    free_run: bool = Field(
        default=False,
        description="True if it was chosen beforehand to go on past any alarm. Its failure is then believed "
        "even where it ends at one.",
    )
    actions: Annotated[Actions, PlainValidator(read_actions, json_schema_input_type=_ActionForms)] | None = (
        Field(default=None, description="`[T,D]`, or a record per step.")
    )
    tcp: Tensor | None = Field(default=None, description="`[T,2 or more]`; the first three count.")
    ensemble: Tensor | None = Field(default=None, description="`[T,M,D]`: M models' actions.")
    chunks: Tensor | None = Field(default=None, description="`[T,H,D]` or `[T,samples,H,D]`.")
    features: Features | None = Field(default=None, description="`[T,F]`, for a learned score or novelty.")
    signals: dict[ScoreName, Tensor] | None = Field(
        default=None,
        fail_fast=True,
        description="Your own, each `[T]`: higher is worse, null during warm-up.",
    )
    state: Annotated[StreamState, PlainValidator(decode_state, json_schema_input_type=str)] | None = Field(
        default=None, description="From the last streamed reply; the streams then hold only the new steps."
    )
    call: int | None = Field(
        default=None, ge=0, description="Counts a streamed episode's calls from 0, so a lost `state` shows."
    )

    @model_validator(mode="after")
    def _is_in_step_with_its_state(self) -> Self:
        """Refuse a call whose state is missing, or is not from the call before it.

        Without its state every call is a new episode, in which no failure ever has time to show.
        """
        n_earlier = 0 if self.state is None else self.state.calls
        if self.call in (None, n_earlier):
            return self
        if self.state is None:
            raise InputError(("state",), f"is required in call {self.call}; send the last reply's")
        raise InputError(
            ("state",),
            f"is the reply to call {n_earlier - 1}, and this is call {self.call}; send the last reply's",
        )

    def with_columns_of(self, stream: str, names: list[str], order: list[str]) -> Self:
        """Put a stream's columns, which have those names, in that order."""
        if stream != "actions":
            return self.model_copy(update={stream: reordered(getattr(self, stream), names, order)})
        assert self.actions is not None
        rows = reordered(self.actions.rows, names, order)
        return self.model_copy(update={stream: self.actions._replace(rows=rows)})

    def read(self) -> Steps:
        """Check and copy the streams that have a step."""
        streams, own_signals = {}, {}
        for name, rows in self._tensors().items():
            if rows is not None and _has_steps(rows):
                streams[name] = _read_stream(rows, name)
        for name, values in (self.signals or {}).items():
            if _has_steps(values):
                own_signals[name] = _read_signal(values, name)
        features = None
        if self.features is not None and _has_steps(self.features):
            features = self.features
            checks.require_finite(features, "features")
        elif not streams and not own_signals and self.state is None:
            raise InputError((), f"needs a step of {', '.join(_SHAPES)}, features or signals")
        return Steps(streams, own_signals, features)

    def _tensors(self) -> dict[str, NDArray[Any] | None]:
        """Return the streams that built-in signals are made from, with None for any that was not sent."""
        actions = None if self.actions is None else self.actions.rows
        return {"actions": actions, "tcp": self.tcp, "ensemble": self.ensemble, "chunks": self.chunks}

    def _arrays(self) -> list[NDArray[Any]]:
        """List every stream and signal that was sent with an axis of steps, but for the features."""
        arrays = [*self._tensors().values()]
        if self.signals:
            arrays += self.signals.values()
        return [array for array in arrays if array is not None and array.ndim]

    def n_steps(self) -> int:
        """Count the steps of the longest stream."""
        n_feature_steps = 0 if self.features is None else len(self.features)
        return max([n_feature_steps, *map(len, self._arrays())])

    def seconds(self) -> float:
        """Estimate the time to read and score the episode. Sampled chunks are compared in pairs."""
        seconds = 5e-5
        for array in self._arrays():
            seconds += 5e-5 + 1e-6 * len(array) + 6e-8 * array.size
        features = self.features
        chunks = self.chunks
        if features is not None:
            seconds += 1e-5 + 2e-9 * features.size
        if chunks is not None and chunks.ndim == 4 and chunks.shape[1] > 1:
            queries, samples, rows, width = chunks.shape
            seconds += queries * (1e-4 + samples**2 * (8e-8 + 1e-9 * rows * width))
        return seconds


def own_stream(signal: str) -> str:
    """Name the stream of a signal of the caller's own."""
    return f"signals/{signal}"


def stream_of(signal: str, yielded: frozenset[str]) -> str:
    """Name a signal's stream. `yielded` are the built-in signals whose names the caller's own have taken."""
    if signal in STREAM_OF and signal not in yielded:
        return STREAM_OF[signal]
    return own_stream(signal)


@lru_cache(maxsize=256)  # a calibration asks it again at every step
def streams_behind(scores: tuple[str, ...], yielded: frozenset[str]) -> frozenset[str]:
    """Name the streams that these scores are made from."""
    return frozenset(stream_of(signal, yielded) for signal in map(signal_of, scores) if signal)


def _has_steps(tensor: NDArray[Any]) -> bool:
    return tensor.ndim == 0 or len(tensor) > 0  # a lone number is refused later, by its shape


def _read_stream(tensor: NDArray[Any], name: str) -> Floats:
    """Check a stream, and return it as float64. Chunks always get an axis for their samples."""
    ranks, least_width, wording = _SHAPES[name]
    if tensor.ndim not in ranks or tensor.shape[1] < least_width or tensor.size == 0:
        raise InputError((name,), f"must be {wording}, not shape {list(tensor.shape)}")
    if name == "tcp":
        tensor = tensor[:, :3]  # only its position counts
    rows = checks.finite(tensor, name)
    if name != "chunks":
        return rows
    if rows.ndim == 4 and rows.shape[1] > MAX_CHUNK_SAMPLES:
        raise TooLargeError((name,), f"has {rows.shape[1]} samples a query; the limit is {MAX_CHUNK_SAMPLES}")
    return rows if rows.ndim == 4 else rows[:, None]


def _read_signal(tensor: NDArray[Any], name: str) -> Floats:
    """Check a signal of the caller's own, and return it as `[T]` float64, with NaN for null."""
    if name in STREAM_OF and name not in OVERRIDABLE_SIGNALS:
        raise InputError(("signals", name), "is the name of a built-in signal; choose another")
    if tensor.ndim == 0 or tensor.shape[1:] not in ((), (1,)):
        raise InputError(("signals", name), f"must be [T], not shape {list(tensor.shape)}")
    values: Floats = tensor.astype(np.float64).ravel()
    too_large = np.abs(values) > checks.MAX_MAGNITUDE
    if too_large.any():
        raise InputError(
            ("signals", name, int(too_large.argmax())),
            f"must be null, or a number within {checks.MAX_MAGNITUDE:g}",
        )
    return values
