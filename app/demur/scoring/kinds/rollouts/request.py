"""The `rollouts` kind: measures a robot's episodes, and reports the traits that hold them to a calibration.

Each signal, which is a number for every step, gives an episode two scores: its peak and its sum so far.
`clock` is the episode's length. A streamed call holds only new steps, and goes on from the `state` of the
last reply. The fields and their checks are in `body.py`, and the maths in `demur_core.rollouts`.

A *stream* is one thing that is recorded at each step, such as the actions. The *yielded* signals are the
built-in ones whose names the caller's own have taken.
"""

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
from demur.scoring.items.traits import Choice, GateDependencies, Traits
from demur.scoring.kinds import columns
from demur.scoring.kinds.copies import row_fingerprints
from demur.scoring.kinds.measurement import GateDecisions, Measurement
from demur.scoring.kinds.rollouts.body import RolloutsBody, Switch
from demur.scoring.kinds.rollouts.state import StreamState, encode_state
from demur.scoring.kinds.rollouts.streams import MAX_SIGNALS, TABLE_STREAMS, Episode, streams_behind
from demur.scoring.kinds.rollouts.traits import traits_of
from demur.scoring.runtime import Runtime
from demur_core.arrays import Flags, Floats
from demur_core.errors import InputError, TooLargeError
from demur_core.rollouts import motion
from demur_core.rollouts.episode import (
    OVERRIDABLE_SIGNALS,
    EpisodeUpdate,
    Progress,
    Steps,
    advance,
    load_loops,
    signal_of,
)
from demur_core.rollouts.grippers import find_two_valued

_NO_MOTION = None, None, None
# The default score is the first of these that the episodes have.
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
    """Name the scores that these signals give, and the default one, or None if the caller must choose."""
    summaries = [summary + signal for signal in signals for summary in ("max_", "sum_")]
    names = (*summaries, "clock")
    for name in _DEFAULT_SCORES:
        if name in names and signal_of(name) not in yielded:
            return names, name
    if len(signals) == 1:
        return names, f"max_{signals[0]}"
    return names, None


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
        """Name the reply's fields. A stream always gets its details, since they hold its `state`."""
        fields = super().wanted_fields()
        if self.stream and self.fields is not None:
            return fields | {"details"}
        return fields

    def reference(self) -> str | None:
        """Name the calibration to decide by. An episode under way stays with the version that it began on."""
        pinned = {episode.state.calibration: n for n, episode in enumerate(self.episodes) if episode.state}
        for version, number in pinned.items():
            name = None if version is None else version.partition("@")[0]
            if self.calibration not in (version, name):
                raise InputError(
                    ("episodes", number, "state"),
                    f"was begun with calibration {version or 'unset'}; keep that",
                )
        if len(pinned) > 1:
            raise InputError(("episodes",), "were begun on different versions; send them in separate calls")
        return next(iter(pinned), self.calibration)

    def traits(self, reads: GateDependencies, runtime: Runtime) -> Traits:
        """Report the shapes and columns of the streams that the gate watches, or that it learned from."""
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
        read_streams = watched | learned_from
        for stream in read_streams.intersection(TABLE_STREAMS):
            traits[columns.trait_name(stream)] = self._named_columns(stream)
        if "actions" in read_streams and not self.action_keys and self._names_columns_by_place():
            self._refuse_mixed_actions()
            remedy = "calibrate again with action_keys"
            traits["actions"] = Choice([*self._action_forms], remedy, are_phrases=True)
        return traits

    def _names_columns_by_place(self) -> bool:
        """Say whether any option points at action columns, so that their order matters."""
        return bool(self.columns or self.two_valued or self.angles or self.quaternions)

    def _shapes_for_the_clock(self, watched: frozenset[str]) -> Traits:
        """Report every stream and its shape, since the clock counts whichever is the longest.

        Features need not come with every call, so their shape may be an earlier call's.
        """
        shapes = []
        for number, new in enumerate(self._new_shapes):
            features = self._shapes_so_far(number).get("features")
            if features is not None:
                new = new | {"features": features}
            shapes.append(new)
        streams = set[str]().union(*shapes)
        return {"streams": ", ".join(sorted(streams)), **self._shapes_of(watched | streams, shapes)}

    def _named_columns(self, stream: str) -> Choice:
        """Make the trait of a stream's column names, on which all the episodes must agree."""
        if not self.column_names:
            return columns.trait_of(None)
        orders = {
            tuple(names) for (_, named_stream), names in self.column_names.items() if named_stream == stream
        }
        if len(orders) > 1:
            raise InputError(("episodes",), f"must agree on the columns of {stream}")
        return columns.trait_of(next(iter(orders), None))

    def _shapes_of(self, watched: frozenset[str], shapes: list[dict[str, list[int]]]) -> Traits:
        """Report the shape of a step of each watched stream, from each episode's `shapes`, and any motors."""
        traits: Traits = {}
        for stream in sorted(watched):
            sent = [of_episode[stream] for of_episode in shapes if stream in of_episode]
            if sent and sent.count(sent[0]) != len(sent):
                raise InputError(("episodes",), f"must agree on the shape of a step of {excerpt(stream)}")
            # While calibrating, an episode without the stream counts as an alarm.
            is_complete = sent and (len(sent) == len(shapes) or self.calibration is None)
            traits[f"{stream} in steps of shape"] = list(sent[0]) if is_complete else None
        if "actions" in watched and self.action_keys is None:  # another robot's columns can be just as many
            layouts = set()
            for episode, new in zip(self.episodes, self._new_shapes, strict=True):
                if episode.actions is not None and "actions" in new:
                    layouts.add(episode.actions.layout)
                elif episode.state is not None:
                    layouts.add(episode.state.action_layout)
            motors = sorted(layout for layout in layouts if layout and "." in layout)
            if motors:
                traits["motors"] = " or ".join(motors)
        return traits

    def n_features(self) -> int:
        """Return the width of the episodes' features, on which they must agree, or 0 if they have none."""
        widths = {steps.features.shape[1] for steps in self._steps if steps.features is not None}
        if len(widths) > 1:
            raise InputError(("episodes",), "must agree on the shape of a step of features")
        return max(widths, default=0)

    def extent(self) -> tuple[int, int]:
        return len(self.episodes), sum(each.n_steps() for each in self.episodes)

    def auto_score(self, measured: Measurement) -> str | None:
        """Choose the default score or, failing that, the first signal's sum.

        A sum did better than its peak on every robot tried.
        """
        sums = (name for name in measured.items.scores if name.startswith("sum_"))
        return measured.default_score or next(sums, "clock")

    @classmethod
    def load_loops(cls) -> None:
        load_loops()

    @classmethod
    def is_outdated(cls, revision: int, options: Mapping[str, JsonValue], scores: Sequence[str]) -> bool:
        """Say whether the calibration has `bounds` or `angles`, under which revision 2 changed the scores."""
        return bool(options.get("bounds") or options.get("angles"))

    def fingerprints(self) -> Sequence[Hashable]:
        """Know an episode by its streams, its own signals and its last row of features."""
        fingerprints: list[Hashable] = []
        for streams, own_signals, features in self._steps:
            arrays = [*streams.values(), *own_signals.values()]
            if features is not None:
                arrays.append(features[-1].astype(float))
            if arrays:
                numbers = np.concatenate([rows.ravel() for rows in arrays])
                fingerprints += row_fingerprints(numbers[None])
            else:
                fingerprints.append(None)  # it brings only its state
        return fingerprints

    def fitted_to(self, typical: Flags, scores: Sequence[str]) -> tuple[Self, Flags]:
        """Find the action columns that switch between two values, as a gripper's do, for `two_valued`.

        Nothing is sought if the caller chose the columns, or if no score depends on them.
        """
        decisive = np.zeros_like(typical)
        is_chosen = self.columns is not None or self.two_valued is not None
        is_watched = LEARNED in scores or "action_acceleration" in map(signal_of, scores)
        if is_chosen or not is_watched:
            return self, decisive
        ordered = self._steps_in_order()
        has_actions = typical & np.array(["actions" in steps.streams for steps in ordered])
        actions = [ordered[number].streams["actions"] for number in np.flatnonzero(has_actions)]
        if len({rows.shape[1] for rows in actions}) != 1:
            return self, decisive
        self._refuse_mixed_actions()  # in which a gripper would not be found
        two_valued, decisive[has_actions] = find_two_valued(actions, self._options().rotations.columns)
        switches = [Switch(column=column, values=[low, high]) for column, low, high in two_valued]
        if not switches:
            return self, decisive
        return self.model_copy(update={"two_valued": switches}), decisive

    def measuring_cost(self) -> Cost:
        """Add up the episodes' times. A streamed call is urgent, since a robot waits for it."""
        signals: set[str] = set()
        seconds = 0.0
        for episode in self.episodes:
            seconds += episode.seconds()
            signals.update(episode.signals or ())
        return Cost(seconds + 2e-6 * len(signals) * len(self.episodes), is_urgent=self.stream)

    def measure(self, runtime: Runtime) -> Measurement:
        """Advance each episode by its new steps, from its state or from nothing, and score it so far."""
        options = self._options()
        checksum = self._options_checksum()
        episodes = self.episodes
        ordered = self._steps_in_order()
        updates = []
        for number, episode in enumerate(episodes):
            steps = ordered[number]
            self._check_options_fit(steps, options.rotations)
            if episode.state is None:
                progress = Progress()
            else:
                with at_path("episodes", number):
                    self._check_continues(number, episode.state, checksum)
                progress = episode.state.progress
            updates.append(advance(progress, steps, options))

        signals = {name: None for update in updates for name in update.progress.signals}
        if len(signals) > MAX_SIGNALS and len(signals.keys() - OVERRIDABLE_SIGNALS) > MAX_SIGNALS:
            raise TooLargeError(("episodes",), f"have {len(signals)} signals; the limit is {MAX_SIGNALS}")
        names, default = _scores_and_default(tuple(signals), self._yielded)
        table = np.array([update.progress.scores(signals) for update in updates], np.float64, order="F").T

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
        are_partial = [episode.partial for episode in episodes]
        if any(are_partial):
            items.partial = np.array(are_partial)
        details = partial(self._details, items, ordered, checksum)
        return Measurement(items, default, details=details, traits=partial(traits_of, items))

    def _details(
        self, items: Episodes, ordered: list[Steps], checksum: int, decided: GateDecisions | None
    ) -> dict[str, Any]:
        """Describe each episode for the reply, with the steps of any learned score, and a stream's state."""
        described = []
        for number, episode in enumerate(self.episodes):
            description = _describe(episode, ordered[number], items.updates[number], self.stream)
            for name, tracks in items.tracks.items():
                description["steps"] = {name: _shown_peaks(tracks[number].peaks)} | description["steps"]
            if self.stream:
                description["state"] = self._state(number, items, decided, checksum)
            described.append(description)
        return {"episodes": described}

    def _state(self, number: int, items: Episodes, decided: GateDecisions | None, checksum: int) -> str:
        """Pack what one episode's next call needs, now that the gate has decided on this one."""
        episode = self.episodes[number]
        n_calls = 1
        layout = None
        if episode.state is not None:
            n_calls += episode.state.calls
            layout = episode.state.action_layout
        if episode.actions is not None and episode.actions.layout:
            layout = episode.actions.layout

        calibration = None
        alarm = items.alarms[number]
        is_stopped = items.were_stopped[number]
        if decided is not None:
            calibration, decisions = decided
            is_stopped = is_stopped or bool(decisions.codes[number])
            step = decisions.steps[number] if decisions.steps else None
            if alarm is None and step is not None:
                alarm = Alarm(step, decisions.stopper_of(number))

        segment = None if self.segments is None else self.segments.name_of(number)
        shapes = self._shapes_so_far(number)
        progress = items.updates[number].progress
        memories = {name: tracks[number].memory for name, tracks in items.tracks.items()}
        state = StreamState(
            checksum, n_calls, calibration, alarm, is_stopped, segment, layout, shapes, progress, memories
        )
        return encode_state(state)


def _describe(episode: Episode, steps: Steps, update: EpisodeUpdate, is_streamed: bool) -> dict[str, Any]:
    """Give an episode's entry in a reply's details: how unsteadily it moved, and its signals at each step."""
    actions = update.progress.motions.get("actions")
    tcp = update.progress.motions.get("tcp")
    position, velocity, acceleration = _NO_MOTION if actions is None else actions.instabilities()
    tcp_position, tcp_velocity, tcp_acceleration = _NO_MOTION if tcp is None else tcp.instabilities()
    has_whole_tcp = "tcp" in steps.streams and not is_streamed and episode.state is None
    return {
        "id": episode.id,
        "position_instability": position,
        "velocity_instability": velocity,
        "acceleration_instability": acceleration,
        "tcp_position_instability": tcp_position,
        "tcp_velocity_instability": tcp_velocity,
        "tcp_acceleration_instability": tcp_acceleration,
        "tcp_jerk": motion.jerk(steps.streams["tcp"]) if has_whole_tcp else None,
        "execution_variability": update.execution_variability,
        "steps": update.values,
        "state": None,
    }


def _shown_peaks(peaks: Floats) -> Floats:
    """Put NaN, which a reply shows as null, for the peaks of the steps that are not yet scored."""
    if len(peaks) and peaks[0] == -np.inf:  # peaks never fall, so any such steps come first
        return np.where(peaks == -np.inf, np.nan, peaks)
    return peaks
