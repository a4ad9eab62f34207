"""Measuring episodes, and holding them to a calibration."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import JsonValue

from demur.errors import excerpt
from demur.reading.cost import Cost
from demur.reading.wire.fields import at_path
from demur.scoring.items.episodes import Alarm, Episodes
from demur.scoring.items.scored import LEARNED
from demur.scoring.items.traits import Choice, Reads, Traits
from demur.scoring.kinds import columns
from demur.scoring.kinds.copies import row_fingerprints
from demur.scoring.kinds.measurement import GateDecisions, Measurement
from demur.scoring.kinds.rollouts.body import RolloutsBody, Switch
from demur.scoring.kinds.rollouts.details import describe, shown_peaks
from demur.scoring.kinds.rollouts.state import StreamState, encode_state
from demur.scoring.kinds.rollouts.streams import MAX_SIGNALS, TABLE_STREAMS, streams_behind
from demur.scoring.kinds.rollouts.traits import traits_of
from demur.scoring.runtime import Runtime
from demur_core.arrays import Flags
from demur_core.errors import InputError, TooLargeError
from demur_core.rollouts.episode import (
    YIELDING,
    Progress,
    Steps,
    advance,
    load_loops,
    signal_of,
)
from demur_core.rollouts.grippers import find_two_valued

_DEFAULT_SCORES = (
    "sum_chunk_disagreement",
    "max_variability",
    "max_action_acceleration",
    "max_tcp_acceleration",
    "sum_chunk_jump",
)


@lru_cache(maxsize=32)  # a robot's every step has the same signals
def _scores_and_default(
    signals: tuple[str, ...], yielded: frozenset[str]
) -> tuple[Sequence[str], str | None]:
    names = (*[summary + signal for signal in signals for summary in ("max_", "sum_")], "clock")
    defaults = (name for name in _DEFAULT_SCORES if name in names and signal_of(name) not in yielded)
    return names, next(defaults, f"max_{signals[0]}" if len(signals) == 1 else None)


class RolloutsRequest(RolloutsBody):
    """A robot's episodes, whole or a few steps at a time. An item is an episode."""

    kind_name = "rollouts"
    is_audited = False
    data_fields = ("episodes",)
    kept_options = (
        "unit",
        "stride",
        "bounds",
        "angles",
        "quaternions",
        "rate_hz",
        "angle_unit",
        "columns",
        "two_valued",
        "stall_tolerance",
        "action_keys",
    )
    options_change_cost = False
    scoring_revision = 2
    default_guarantee = "false_alarm"
    scores_need = "episodes long enough for its signal to start"
    example: ClassVar = {
        "episodes": [{"actions": [[0.0, 0.1], [0.1, 0.1], [0.2, 0.1], [0.9, -0.4]]}],
        "stream": True,
    }

    def wanted_fields(self) -> frozenset[str]:
        """A stream cannot go on without the `state` in its details."""
        fields = super().wanted_fields()
        return fields | {"details"} if self.stream and self.fields is not None else fields

    def reference(self) -> str | None:
        """An episode under way stays with the version that it began on."""
        pinned = {episode.state.calibration: n for n, episode in enumerate(self.episodes) if episode.state}
        for version, number in pinned.items():
            if self.calibration not in (version, version and version.partition("@")[0]):
                raise InputError(
                    ("episodes", number, "state"),
                    f"was begun with calibration {version or 'unset'}; keep that",
                )
        if len(pinned) > 1:
            raise InputError(("episodes",), "were begun on different versions; send them in separate calls")
        return next(iter(pinned), self.calibration)

    def traits(self, reads: Reads, runtime: Runtime) -> Traits:
        # A call may lack new rows of a learned score's slower stream. If it falls behind, it counts as dead.
        learned_from = streams_behind(tuple(reads.learned_from), self._yielded)
        if reads.features:
            learned_from |= {"features"}
        watched = streams_behind(tuple(reads.scores), self._yielded)
        traits: Traits = {}
        if learned_from:
            traits = self._shapes_of(learned_from, [*map(self._shapes_so_far, range(len(self.episodes)))])
        if "clock" in reads.scores:
            traits |= self._shapes_for_the_clock(watched)
        elif watched:
            traits |= self._shapes_of(watched, self._new_shapes)
        read = watched | learned_from
        for stream in read.intersection(TABLE_STREAMS):
            traits[columns.trait_name(stream)] = self._named_columns(stream)
        if "actions" in read and not self.action_keys and self._names_columns_by_place():
            self._refuse_mixed_actions()
            remedy = "calibrate again with action_keys"
            traits["actions"] = Choice([*self._action_forms], remedy, are_phrases=True)
        return traits

    def _names_columns_by_place(self) -> bool:
        return bool(self.columns or self.two_valued or self.angles or self.quaternions)

    def _shapes_for_the_clock(self, watched: frozenset[str]) -> Traits:
        """It counts the longest stream, whichever that is. Features need not come with every call."""
        shapes = []
        for number, new in enumerate(self._new_shapes):
            features = self._shapes_so_far(number).get("features")
            shapes.append(new if features is None else new | {"features": features})
        streams = set[str]().union(*shapes)
        return {"streams": ", ".join(sorted(streams)), **self._shapes_of(watched | streams, shapes)}

    def _named_columns(self, stream: str) -> Choice:
        if not self.column_names:
            return columns.trait_of(None)
        orders = {tuple(names) for (_, its), names in self.column_names.items() if its == stream}
        if len(orders) > 1:
            raise InputError(("episodes",), f"must agree on the columns of {stream}")
        return columns.trait_of(next(iter(orders), None))

    def _shapes_of(self, watched: frozenset[str], shapes: list[dict[str, list[int]]]) -> Traits:
        traits: Traits = {}
        for stream in sorted(watched):
            found = [each[stream] for each in shapes if stream in each]
            if found and found.count(found[0]) != len(found):
                raise InputError(("episodes",), f"must agree on the shape of a step of {excerpt(stream)}")
            # While calibrating, an episode without the stream counts as an alarm.
            complete = found and (len(found) == len(shapes) or self.calibration is None)
            traits[f"{stream} in steps of shape"] = list(found[0]) if complete else None
        if "actions" in watched and self.action_keys is None:  # another robot's columns can be just as many
            layouts = {
                each.actions and each.actions.layout
                if "actions" in new
                else each.state and each.state.action_layout
                for each, new in zip(self.episodes, self._new_shapes, strict=True)
            }
            if motors := sorted(layout for layout in layouts if layout and "." in layout):
                traits["motors"] = " or ".join(motors)
        return traits

    def n_features(self) -> int:
        widths = {steps.features.shape[1] for steps in self._steps if steps.features is not None}
        if len(widths) > 1:
            raise InputError(("episodes",), "must agree on the shape of a step of features")
        return max(widths, default=0)

    def extent(self) -> tuple[int, int]:
        return len(self.episodes), sum(each.n_steps() for each in self.episodes)

    def auto_score(self, measured: Measurement) -> str | None:
        """Failing a default, the first signal's sum, which did better than its peak on every robot tried."""
        sums = (name for name in measured.items.scores if name.startswith("sum_"))
        return measured.default_score or next(sums, "clock")

    @classmethod
    def load_loops(cls) -> None:
        load_loops()

    @classmethod
    def is_outdated(cls, revision: int, options: Mapping[str, JsonValue], scores: Sequence[str]) -> bool:
        return bool(options.get("bounds") or options.get("angles"))

    def fingerprints(self) -> Sequence[Hashable]:
        arrays = (
            [*streams.values(), *own.values(), *([] if features is None else [features[-1].astype(float)])]
            for streams, own, features in self._steps
        )
        joined = (np.concatenate([rows.ravel() for rows in each]) for each in arrays if each)
        return [row_fingerprints(numbers[None])[0] for numbers in joined]

    def fitted_to(self, typical: Flags, scores: Sequence[str]) -> tuple[Self, Flags]:
        decisive = np.zeros_like(typical)
        is_chosen = self.columns is not None or self.two_valued is not None
        is_watched = LEARNED in scores or "action_acceleration" in map(signal_of, scores)
        if is_chosen or not is_watched:
            return self, decisive
        ordered = self._steps_in_order()
        moving = typical & np.array(["actions" in steps.streams for steps in ordered])
        actions = [ordered[number].streams["actions"] for number in np.flatnonzero(moving)]
        if len({rows.shape[1] for rows in actions}) != 1:
            return self, decisive
        self._refuse_mixed_actions()  # in which a gripper would not be found
        found, decisive[moving] = find_two_valued(actions, self._options().rotations.columns)
        switches = [Switch(column=column, values=[low, high]) for column, low, high in found]
        return self.model_copy(update={"two_valued": switches}) if found else self, decisive

    def measuring_cost(self) -> Cost:
        signals: set[str] = set()
        seconds = 0.0
        for episode in self.episodes:
            seconds += episode.seconds()
            signals.update(episode.signals or ())
        return Cost(seconds + 2e-6 * len(signals) * len(self.episodes), is_urgent=self.stream)

    def measure(self, runtime: Runtime) -> Measurement:
        options, checksum = self._options(), self._options_checksum()
        episodes, ordered, updates = self.episodes, self._steps_in_order(), []
        for number, episode in enumerate(episodes):
            steps = ordered[number]
            self._check_options_fit(steps, options.rotations)
            if episode.state is not None:
                with at_path("episodes", number):
                    self._check_continues(number, episode.state, checksum)
            updates.append(advance(episode.state.progress if episode.state else Progress(), steps, options))

        signals = {name: None for each in updates for name in each.progress.signals}
        if len(signals) > MAX_SIGNALS and len(signals.keys() - YIELDING) > MAX_SIGNALS:
            raise TooLargeError(("episodes",), f"have {len(signals)} signals; the limit is {MAX_SIGNALS}")
        names, default = _scores_and_default(tuple(signals), self._yielded)
        table = np.array([each.progress.scores(signals) for each in updates], np.float64, order="F").T

        items = Episodes(
            dict(zip(names, table, strict=False)),
            updates=updates,
            features=[steps.features for steps in ordered],
            alarms=[episode.state and episode.state.alarm for episode in episodes],
            memories=[episode.state and episode.state.memories for episode in episodes],
            were_stopped=[bool(episode.state and episode.state.is_stopped) for episode in episodes],
            are_free_runs=[episode.free_run for episode in episodes],
            options=options,
        )
        if any(are_partial := [episode.partial for episode in episodes]):
            items.partial = np.array(are_partial)
        details = partial(self._details, items, ordered, checksum)
        return Measurement(items, default, details=details, traits=partial(traits_of, items))

    def _details(
        self, items: Episodes, ordered: list[Steps], checksum: int, decided: GateDecisions | None
    ) -> dict[str, Any]:
        described = []
        for number, episode in enumerate(self.episodes):
            own = describe(episode, ordered[number], items.updates[number], self.stream)
            for name, tracks in items.tracks.items():
                own["steps"] = {name: shown_peaks(tracks[number].peaks)} | own["steps"]
            if self.stream:
                own["state"] = self._state(number, items, decided, checksum)
            described.append(own)
        return {"episodes": described}

    def _state(self, number: int, items: Episodes, decided: GateDecisions | None, checksum: int) -> str:
        episode, segments = self.episodes[number], self.segments
        before, actions, alarm = episode.state, episode.actions, items.alarms[number]
        steps = decided and decided.decisions.steps
        if alarm is None and decided and steps and (step := steps[number]) is not None:
            alarm = Alarm(step, decided.decisions.stopper_of(number))
        is_stopped = items.were_stopped[number] or bool(decided and decided.decisions.codes[number])
        return encode_state(
            StreamState(
                checksum,
                before.calls + 1 if before else 1,
                decided and decided.calibration,
                alarm,
                is_stopped,
                segments and segments.name_of(number),
                (actions and actions.layout) or (before and before.action_layout),
                self._shapes_so_far(number),
                items.updates[number].progress,
                {name: tracks[number].memory for name, tracks in items.tracks.items()},
            )
        )
