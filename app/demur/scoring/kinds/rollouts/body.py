"""The body of /score/rollouts: its fields, and whether its streams, options and states fit each other.

`RolloutsRequest`, in `request.py`, builds on `RolloutsBody`. It measures the episodes, with the checked steps
and options that the private methods here give it.

A *stream* is one thing that is recorded at each step, such as the actions, and a *signal* is a number for
each step. A *chunk* is the actions that a policy plans at once. An episode that is sent over several calls
carries a *state*, which holds what the next call needs of the earlier ones.
"""

import zlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
import orjson
from pydantic import AfterValidator, Field, field_validator

from demur.errors import excerpt
from demur.reading.formats.actions import is_action_key
from demur.reading.wire.columns import column_names, may_have_names
from demur.reading.wire.fields import AlsoAsTensor, Schema, at_path
from demur.scoring.items.traits import KeptTraits
from demur.scoring.kinds import columns as named_columns
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.rollouts.state import StreamState
from demur.scoring.kinds.rollouts.streams import TABLE_STREAMS, Episode, own_stream
from demur_core.arrays import Floats
from demur_core.caching import computed_once
from demur_core.checks import MAX_MAGNITUDE
from demur_core.errors import InputError
from demur_core.rollouts import motion
from demur_core.rollouts.episode import (
    OVERRIDABLE_SIGNALS,
    Steps,
    StreamOptions,
)
from demur_core.rollouts.grippers import TwoValuedColumn
from demur_core.rollouts.rotations import TURNS, Rotations

_Limits = Annotated[
    list[Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]], Field(fail_fast=True), AlsoAsTensor
]
_Columns = Annotated[
    list[Annotated[int, Field(ge=0, lt=2**31)]], Field(fail_fast=True), AlsoAsTensor, AfterValidator(sorted)
]


# The lowest and the highest value of each action column.
class Bounds(Schema):
    low: _Limits
    high: _Limits


# An action column that takes only two values, as a gripper's does.
class Switch(Schema):
    column: Annotated[int, Field(ge=0, lt=2**31)]
    values: Annotated[_Limits, Field(min_length=2, max_length=2)]


class RolloutsBody(ScoreRequest):
    """Holds the fields of a request of episodes, and checks them against each other."""

    episodes: list[Episode] = Field(min_length=1, fail_fast=True)
    stride: int | None = Field(
        default=None, ge=1, lt=2**31, description="The chunk rows executed between queries."
    )
    action_keys: list[str] | None = Field(
        default=None,
        min_length=1,
        fail_fast=True,
        description="An action record's keys, in the order of a tensor's columns. Either may then be sent.",
    )
    bounds: Bounds | None = Field(default=None, description="Scales `ensemble` so that they become 0 and 1.")
    angles: _Columns | None = Field(default=None, description="Action columns that wrap at a full turn.")
    angle_unit: Literal["radians", "degrees"] | None = Field(
        default=None, description="Of `angles`. Without it they are radians, and one over 4 pi is refused."
    )
    columns: Annotated[_Columns, Field(min_length=1)] | None = Field(
        default=None, description="The action columns behind `action_acceleration`; by default all."
    )
    two_valued: list[Switch] | None = Field(
        default=None,
        fail_fast=True,
        description="Action columns whose switching between two values, as a gripper's, is no acceleration. "
        "A calibration that is given neither this nor `columns` finds them.",
    )
    stall_tolerance: float = Field(
        default=0.0, ge=0, description="An action within this distance of the one before repeats it."
    )
    quaternions: _Columns | None = Field(default=None, description="The first column of each quaternion.")
    rate_hz: float | None = Field(default=None, gt=0, description="Kept, so that another rate gets 409.")
    stream: bool = Field(default=False, description="Reply with a `state` to send back with the next steps.")

    @field_validator("features")
    @classmethod
    def _features_are_a_stream(cls, features: object) -> object:
        if features is not None:
            raise InputError((), "belong inside each episode, as its stream [T,F]")
        return features

    @field_validator("action_keys")
    @classmethod
    def _keys_name_columns(cls, keys: list[str] | None) -> list[str] | None:
        """Refuse `action_keys` that repeat a key, or name one that is no part of an action."""
        for place, key in enumerate(keys or ()):
            if not is_action_key(key):
                raise InputError((place,), "must be a key that counts in a record, such as elbow.pos")
        if keys and len(set(keys)) < len(keys):
            raise InputError((), "must name each key once")
        return keys

    @classmethod
    def _column_names_in(cls, document: Mapping[str, Any]) -> dict[Any, list[str]]:
        """Find the column names of the streams that came as tables, by episode number and stream."""
        names_by_stream = {}
        for number, episode in enumerate(document["episodes"]):
            for stream in episode.keys() & TABLE_STREAMS:
                if not may_have_names(episode[stream]):
                    continue
                with at_path("episodes", number, stream):
                    if names := column_names(episode[stream]):
                        names_by_stream[number, stream] = names
        return names_by_stream

    def in_order_of(self, options: Mapping[str, Any], kept: KeptTraits) -> Self:
        """Put named columns in the order of the calibration, of `action_keys`, or else of the first table."""
        if not self.column_names:
            return self
        episodes = list(self.episodes)
        orders = {}
        usual_orders = {"actions": self.action_keys or options.get("action_keys")}
        for (number, stream), names in self.column_names.items():
            order = named_columns.wanted_order(names, stream, kept, usual_orders.get(stream))
            if order is not None:
                usual_orders[stream] = usual_orders.get(stream) or order
                episodes[number] = episodes[number].with_columns_of(stream, names, order)
                orders[number, stream] = order
        ordered = self.model_copy(update={"episodes": episodes})
        ordered.__dict__.pop("_steps", None)  # those were read in the old order
        ordered.__dict__["column_names"] = orders
        return ordered

    @computed_once
    def _steps(self) -> list[Steps]:
        """The checked steps of each episode, which for a stream are only this call's."""
        steps = []
        for number, episode in enumerate(self.episodes):
            with at_path("episodes", number):
                steps.append(episode.read())
        return steps

    @computed_once
    def _action_forms(self) -> set[str]:
        """The forms that actions came in: tensors, and records whose columns may be in another order."""
        forms = set()
        for episode in self.episodes:
            actions = episode.actions
            if actions is None or not actions.rows.size:
                continue
            if actions.layout is None:
                forms.add("action tensors")
            elif actions.may_be_out_of_order:
                forms.add("action records")
        return forms

    def _refuse_mixed_actions(self) -> None:
        if len(self._action_forms) > 1 and self.action_keys is None:
            raise InputError(("episodes",), "mix action records with tensors; give action_keys")

    def _steps_in_order(self) -> list[Steps]:
        """Return each episode's steps, with the columns of action records in the order of `action_keys`.

        The result is not cached, since a calibration may yet supply those keys.
        """
        if self.action_keys is None:
            return self._steps
        ordered = list(self._steps)
        for number, (episode, steps) in enumerate(zip(self.episodes, self._steps, strict=True)):
            if episode.actions and episode.actions.layout:
                with at_path("episodes", number, "actions"):
                    rows = steps.streams["actions"].take(episode.actions.columns_of(self.action_keys), axis=1)
                ordered[number] = steps._replace(streams=steps.streams | {"actions": rows})
        return ordered

    @computed_once
    def _new_shapes(self) -> list[dict[str, list[int]]]:
        """The shape of one step of each stream that this call has, for each episode."""
        return list(map(_step_shapes, self._steps))

    def _shapes_so_far(self, number: int) -> dict[str, list[int]]:
        """Return the shape of a step of each stream that an episode has had, now or in an earlier call."""
        state = self.episodes[number].state
        new = self._new_shapes[number]
        return state.shapes | new if state else new

    @computed_once
    def _yielded(self) -> frozenset[str]:
        """The built-in signals whose names some episode's own have taken."""
        taken: set[str] = set()
        for episode in self.episodes:
            if episode.signals:
                taken.update(OVERRIDABLE_SIGNALS.intersection(episode.signals))
            if episode.state and not episode.state.shapes.keys().isdisjoint(_OWN_YIELDING):
                taken.update(name for stream, name in _OWN_YIELDING.items() if stream in episode.state.shapes)
        return frozenset(taken)

    def _options(self) -> StreamOptions:
        """Check the options, and gather them as the core takes them."""
        bounds: tuple[Floats, Floats] | None = None
        if self.bounds is not None:
            low, high = bounds = np.array(self.bounds.low), np.array(self.bounds.high)
            if low.shape != high.shape or not (low < high).all():
                raise InputError(("bounds",), "must give each column a low under its high")
        rotations = Rotations(self.angles or (), self.quaternions or (), TURNS[self.angle_unit or "radians"])
        two_valued = [TwoValuedColumn(each.column, *sorted(each.values)) for each in self.two_valued or ()]
        columns = None if self.columns is None else sorted(set(self.columns))
        watched = motion.MotionOptions(columns, two_valued, self.stall_tolerance)
        return StreamOptions(rotations, self.stride or 1, bounds, watched, self._yielded)

    def _options_checksum(self) -> int:
        """Return a checksum of all that shapes the scores, by which a state shows that any has changed."""
        bounds = None if self.bounds is None else (self.bounds.low, self.bounds.high)
        options = self.stride, bounds, self.angles or [], self.quaternions or [], self.rate_hz, self.context
        watched = self.angle_unit, self.columns, self.two_valued, self.stall_tolerance, self.action_keys
        return zlib.crc32(orjson.dumps(options + watched, default=dict))

    def _check_options_fit(self, steps: Steps, rotations: Rotations) -> None:
        """Refuse options that do not fit an episode's streams, such as a column that its actions lack."""
        streams = steps.streams
        if self.angles or self.quaternions:
            for stream in streams.keys() - {"tcp"}:
                rotations.check(streams[stream].shape[-1])
                widest = np.abs(streams[stream][..., rotations.angles]).max(initial=0)
                if self.angle_unit is None and widest > 4 * np.pi:
                    raise InputError(
                        ("angle_unit",),
                        f"must say radians or degrees, since an angle of {widest:.4g} is over 4 pi",
                    )
        if "actions" in streams and (self.columns or self.two_valued):
            width = streams["actions"].shape[1]
            switched = [each.column for each in self.two_valued or ()]
            for name, columns in (("columns", self.columns or []), ("two_valued", switched)):
                if max(columns, default=0) >= width:
                    raise InputError((name,), f"must name columns within the {width} of an action")
        if self.action_keys and "actions" in streams and len(self.action_keys) > streams["actions"].shape[1]:
            raise InputError(("action_keys",), "are more than an action's columns")
        if self.bounds and "ensemble" in streams and len(self.bounds.low) != streams["ensemble"].shape[-1]:
            raise InputError(("bounds",), f"must have the ensemble's {streams['ensemble'].shape[-1]} columns")
        if "chunks" in streams:
            horizon = streams["chunks"].shape[2]
            if self.stride is None:
                raise InputError(("stride",), "is required with chunks: the rows executed between queries")
            if self.stride > horizon:
                raise InputError(
                    ("stride",), f"is the rows executed of each chunk, so it cannot be over their {horizon}"
                )

    def _check_continues(self, number: int, state: StreamState, checksum: int) -> None:
        """Refuse a streamed call whose segment, options, shapes or actions are not those of its state."""
        segments = self.segments
        # A list of another length is refused later, by its own message.
        if segments is None or segments.is_one_for_all or number < len(segments.groups.of):
            segment = None if segments is None else segments.name_of(number)
            if segment != state.segment:
                was = (
                    "without a segment" if state.segment is None else f"in segment {excerpt(state.segment)!r}"
                )
                raise InputError(("state",), f"was begun {was}; keep that for a whole episode")
        if state.options != checksum:
            raise InputError(
                ("state",), "was made with other options or context; keep them for a whole episode"
            )
        for stream, shape in self._new_shapes[number].items():
            if state.shapes.get(stream, shape) != shape:
                raise InputError((stream,), f"must keep the shape of its steps, {state.shapes[stream]}")
        for name in self._yielded & state.progress.signals.keys():
            if own_stream(name) not in state.shapes:
                raise InputError(("signals", name), "is the name of a built-in signal; choose another")

        actions = self.episodes[number].actions
        streams = self._steps[number].streams
        layout = None if actions is None else actions.layout
        if layout != state.action_layout:
            if layout and state.action_layout:
                raise InputError(("actions",), f"must keep its fields: {excerpt(state.action_layout, 200)}")
            if self.action_keys is None and "actions" in streams and "actions" in state.shapes:
                raise InputError(("actions",), "must stay records or a tensor, unless action_keys is given")

        plan = state.progress.last_plan
        if plan is not None and "chunks" in streams:
            last_executed = (self.stride or 1) - 1  # the row of a chunk from which its plan is kept
            if plan.shape != streams["chunks"][0, :, last_executed:].shape:
                raise InputError(("state",), "does not fit these chunks")


# Each built-in signal whose name a caller may take, by the stream that the caller's signal would then be.
_OWN_YIELDING = {own_stream(name): name for name in OVERRIDABLE_SIGNALS}


def _step_shapes(steps: Steps) -> dict[str, list[int]]:
    """Return the shape of one step of each stream, the caller's own signals and the features among them."""
    shapes = {stream: list(rows.shape[1:]) for stream, rows in steps.streams.items()}
    for name in steps.own_signals:
        shapes[own_stream(name)] = [1]
    if steps.features is not None:
        shapes["features"] = [steps.features.shape[1]]
    return shapes
