"""The body of /score/rollouts: its fields, and whether its streams, options and states fit each other."""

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
from demur.scoring.items.traits import Kept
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
    YIELDING,
    Options,
    Steps,
)
from demur_core.rollouts.grippers import TwoValued
from demur_core.rollouts.rotations import TURNS, Rotations

_Limits = Annotated[
    list[Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]], Field(fail_fast=True), AlsoAsTensor
]
_Columns = Annotated[
    list[Annotated[int, Field(ge=0, lt=2**31)]], Field(fail_fast=True), AlsoAsTensor, AfterValidator(sorted)
]


class Bounds(Schema):
    low: _Limits
    high: _Limits


class Switch(Schema):
    column: Annotated[int, Field(ge=0, lt=2**31)]
    values: Annotated[_Limits, Field(min_length=2, max_length=2)]


class RolloutsBody(ScoreRequest):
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
        for place, key in enumerate(keys or ()):
            if not is_action_key(key):
                raise InputError((place,), "must be a key that counts in a record, such as elbow.pos")
        if keys and len(set(keys)) < len(keys):
            raise InputError((), "must name each key once")
        return keys

    @classmethod
    def _column_names_in(cls, document: Mapping[str, Any]) -> dict[Any, list[str]]:
        """They are by the episode's number and the stream."""
        found = {}
        for number, episode in enumerate(document["episodes"]):
            for stream in episode.keys() & TABLE_STREAMS:
                if not may_have_names(episode[stream]):
                    continue
                with at_path("episodes", number, stream):
                    if names := column_names(episode[stream]):
                        found[number, stream] = names
        return found

    def in_order_of(self, options: Mapping[str, Any], kept: Kept) -> Self:
        """With no calibration and no `action_keys`, the first episode's table gives the order."""
        if not self.column_names:
            return self
        episodes, orders = list(self.episodes), {}
        usual_orders = {"actions": self.action_keys or options.get("action_keys")}
        for (number, stream), names in self.column_names.items():
            if (
                order := named_columns.wanted_order(names, stream, kept, usual_orders.get(stream))
            ) is not None:
                usual_orders[stream] = usual_orders.get(stream) or order
                episodes[number] = episodes[number].with_columns_of(stream, names, order)
                orders[number, stream] = order
        ordered = self.model_copy(update={"episodes": episodes})
        ordered.__dict__.pop("_steps", None)
        ordered.__dict__["column_names"] = orders
        return ordered

    @computed_once
    def _steps(self) -> list[Steps]:
        steps = []
        for number, episode in enumerate(self.episodes):
            with at_path("episodes", number):
                steps.append(episode.read())
        return steps

    @computed_once
    def _action_forms(self) -> set[str]:
        """Records that can stand for a tensor count as neither."""
        return {
            "action records" if each.actions.layout else "action tensors"
            for each in self.episodes
            if each.actions and each.actions.rows.size
            if each.actions.layout is None or each.actions.may_be_out_of_order
        }

    def _refuse_mixed_actions(self) -> None:
        if len(self._action_forms) > 1 and self.action_keys is None:
            raise InputError(("episodes",), "mix action records with tensors; give action_keys")

    def _steps_in_order(self) -> list[Steps]:
        """Not kept, since a calibration may yet supply `action_keys`."""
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
        return list(map(_step_shapes, self._steps))

    def _shapes_so_far(self, number: int) -> dict[str, list[int]]:
        state, new = self.episodes[number].state, self._new_shapes[number]
        return state.shapes | new if state else new

    @computed_once
    def _yielded(self) -> frozenset[str]:
        """The built-in signals whose names some episode's own have taken."""
        found: set[str] = set()
        for each in self.episodes:
            if each.signals:
                found.update(YIELDING.intersection(each.signals))
            if each.state and not each.state.shapes.keys().isdisjoint(_OWN_YIELDING):
                found.update(name for own, name in _OWN_YIELDING.items() if own in each.state.shapes)
        return frozenset(found)

    def _options(self) -> Options:
        bounds: tuple[Floats, Floats] | None = None
        if self.bounds is not None:
            low, high = bounds = np.array(self.bounds.low), np.array(self.bounds.high)
            if low.shape != high.shape or not (low < high).all():
                raise InputError(("bounds",), "must give each column a low under its high")
        rotations = Rotations(self.angles or (), self.quaternions or (), TURNS[self.angle_unit or "radians"])
        two_valued = [TwoValued(each.column, *sorted(each.values)) for each in self.two_valued or ()]
        columns = self.columns and sorted(set(self.columns))
        watched = motion.Watched(columns, two_valued, self.stall_tolerance)
        return Options(rotations, self.stride or 1, bounds, watched, self._yielded)

    def _options_checksum(self) -> int:
        bounds = self.bounds and (self.bounds.low, self.bounds.high)
        options = self.stride, bounds, self.angles or [], self.quaternions or [], self.rate_hz, self.context
        watched = self.angle_unit, self.columns, self.two_valued, self.stall_tolerance, self.action_keys
        return zlib.crc32(orjson.dumps(options + watched, dict))

    def _check_options_fit(self, steps: Steps, rotations: Rotations) -> None:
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
        episode, steps, segments = self.episodes[number], self._steps[number], self.segments
        # A list of another length is refused later, by its own message.
        is_named = segments is None or segments.is_one_for_all or number < len(segments.groups.of)
        if is_named and state.segment != (segments and segments.name_of(number)):
            was = "without a segment" if state.segment is None else f"in segment {excerpt(state.segment)!r}"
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
        layout = episode.actions and episode.actions.layout
        if layout and state.action_layout and layout != state.action_layout:
            raise InputError(("actions",), f"must keep its fields: {excerpt(state.action_layout, 200)}")
        if (
            layout != state.action_layout
            and self.action_keys is None
            and "actions" in steps.streams.keys() & state.shapes.keys()
        ):
            raise InputError(("actions",), "must stay records or a tensor, unless action_keys is given")
        plan, chunks = state.progress.last_plan, steps.streams.get("chunks")
        if (
            plan is not None
            and chunks is not None
            and plan.shape != chunks[0, :, (self.stride or 1) - 1 :].shape
        ):
            raise InputError(("state",), "does not fit these chunks")


_OWN_YIELDING = {own_stream(name): name for name in YIELDING}


def _step_shapes(steps: Steps) -> dict[str, list[int]]:
    shapes = {stream: list(rows.shape[1:]) for stream, rows in steps.streams.items()}
    for name in steps.own_signals:
        shapes[own_stream(name)] = [1]
    if steps.features is not None:
        shapes["features"] = [steps.features.shape[1]]
    return shapes
