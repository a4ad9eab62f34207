"""Reads a JSON Lines file with a whole episode on each line, as `Recordings`.

A role is what a key is for: a stream such as actions, or the task, the id or the outcome. Options name the
keys of some roles, and the others go by their usual names. A *stream* has a row for each step, and a *signal*
is a stream of the user's own. The *monitor*, the client's watcher of a live robot, writes such files too.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from demur.cli.files.episodes import monitored
from demur.cli.files.episodes.after_success import USUAL_STEP_KEYS, with_success_steps
from demur.cli.files.episodes.interventions import is_mark_key, with_marks
from demur.cli.files.episodes.outcomes import (
    outcome_key,
    require_known_outcomes,
    require_no_stated_failure,
    splits_by_outcome,
    with_outcomes,
)
from demur.cli.files.episodes.recordings import SIGNAL, Recording, Recordings, in_chosen_split, with_subject
from demur.cli.files.independence import SubjectAndSplit, columns_of, require_sound
from demur.cli.files.layout import STREAMS, EpisodeLayout
from demur.cli.files.records import (
    ABSENT,
    JsonLine,
    column_of,
    keys_in,
    listing_of,
    read_records,
    require_key,
)
from demur.errors import FileError, excerpt
from demur.reading.formats.actions import read_actions
from demur.reading.wire.columns import names_in, reordered
from demur.reading.wire.fields import as_identifier
from demur.reading.wire.tensors import decode_tensor
from demur_core.errors import InputError

_USUAL_KEYS = {
    **{stream: (stream,) for stream in STREAMS},
    "actions": ("actions", "action"),
    "task": ("task", "segment", "segments"),
    "id": ("id", "episode_index", "episode_id", "episode"),
    "stride": ("stride",),
    "success_step": USUAL_STEP_KEYS,
    "free_run": ("free_run",),
}
_OPTIONAL_ROLES = ("id", "success", "success_step", "free_run")


def read_json_lines(path: Path, layout: EpisodeLayout) -> Recordings:
    """Read the episodes that count, with their outcomes and the options that they were recorded with."""
    name = path.name
    all_records = read_records(path, layout.encoding)
    notes: list[str] = []
    chosen = _chosen_lines(name, all_records, layout.sampling, notes)
    if layout.free_runs:
        chosen = monitored.free_runs_among(name, all_records, chosen, notes)
    chosen_records = [all_records[number] for number in chosen]

    # A split by outcome could hide the episodes that a monitor stopped, so then every line is checked.
    checked = all_records if splits_by_outcome(layout) else chosen_records
    bare_episodes = [_without_streams(name, record, 0, {}) for record in checked]
    require_known_outcomes(bare_episodes, [record.fields for record in checked], layout)

    present = keys_in(chosen_records)
    keys = _keys_by_role(name, chosen_records, present, layout)
    all_episodes = [_without_streams(name, record, number, keys) for number, record in enumerate(all_records)]
    complete = _complete_lines(all_records, chosen, all_episodes, keys, layout, notes)
    records = [all_records[number] for number in complete]
    episodes = [all_episodes[number] for number in complete]
    fields = [record.fields for record in records]

    require_sound(name, _unused_columns(records, episodes, keys, layout), layout.sampling, "key")
    subject = layout.sampling.subject
    if subject:
        pairs = zip(episodes, records, strict=True)
        episodes = [with_subject(episode, subject, record.get(subject)) for episode, record in pairs]
    episodes = with_marks(episodes, fields, layout)

    spare_keys = _spare_keys(present, keys, fields, layout)
    outcome = outcome_key(layout, spare_keys, name)
    if layout.all_succeeded:
        require_no_stated_failure(episodes, fields)
    unread = [key for key in spare_keys if key != outcome]
    if unread:
        notes.append(f"These keys are not read: {excerpt(', '.join(unread), 300)}.")
    outcomes = [record.get(outcome) for record in records] if outcome else []
    episodes, note_on_outcomes = with_outcomes(episodes, all_episodes, outcome, outcomes, layout)
    step_key = keys.get("success_step")
    if step_key:
        steps = [{step_key: record.get(step_key)} for record in records]
        episodes = with_success_steps(episodes, steps, layout)

    column_names: dict[str, list[str]] = {}
    episodes = [
        replace(episode, streams=_streams(record, episode.place, keys, column_names))
        for episode, record in zip(episodes, records, strict=True)
    ]
    options = monitored.recorded_options(name, records, layout)
    stretch = options.pop("stretch", None)
    if stretch is not None and (type(stretch) is not int or stretch < 1):
        raise FileError(f"{name}, key 'monitor.options.stretch': must be a whole number of steps.")
    options |= layout.options | _stride(records, keys, layout, name)
    return Recordings(name, episodes, options, [*notes, note_on_outcomes], stretch, column_names)


def _spare_keys(
    present: Sequence[str], keys: dict[str, str], fields: Sequence[dict[str, Any]], layout: EpisodeLayout
) -> list[str]:
    """List the keys that have no role so far. One of them may hold the outcomes."""
    outer_keys = [key.split(".")[0] for key in keys.values()]
    used = {*keys.values(), *outer_keys, layout.sampling.split}
    if any(map(monitored.monitor_of, fields)):
        used.add(monitored.KEY)
    return [key for key in present if key not in used and not is_mark_key(key)]


def _chosen_lines(
    name: str, records: Sequence[JsonLine], sampling: SubjectAndSplit, notes: list[str]
) -> list[int]:
    """Give the places of the lines that --only chooses, or of all."""
    if sampling.split is None:
        return list(range(len(records)))
    require_key(name, records, sampling.split)
    return in_chosen_split(column_of(records, sampling.split), sampling, notes)


def _unused_columns(
    records: Sequence[JsonLine], episodes: Sequence[Recording], keys: dict[str, str], layout: EpisodeLayout
) -> dict[str, list[object]]:
    """Give the values of the keys that might show lines to belong together, or to be training data."""
    used = [*keys.values(), *filter(None, [layout.sampling.split])]
    if "task" in keys:
        used.append("task_id")
    columns = columns_of([record.fields for record in records], used)
    # Each task may number its episodes afresh. Within a task, lines with one id may be parts of one run.
    if "id" in keys and "id" not in layout.keys:
        columns[keys["id"]] = [(each.task, each.id) for each in episodes]
    return columns


def _complete_lines(
    records: Sequence[JsonLine],
    chosen: Sequence[int],
    episodes: Sequence[Recording],
    keys: dict[str, str],
    layout: EpisodeLayout,
    notes: list[str],
) -> list[int]:
    """Give the places of the lines that have all that is read. Others are refused, unless asked otherwise."""
    lacking = {number: _first_lacking_key(records[number], keys) for number in chosen}
    gaps = {number: key for number, key in lacking.items() if key is not None}
    if gaps:
        first, key = next(iter(gaps.items()))
        if not layout.skip_incomplete or len(gaps) == len(chosen):
            raise FileError(
                f"{episodes[first].place}, key {excerpt(key)!r}: has no value. Fill it in, or give "
                f"--skip-incomplete to leave out such lines ({len(gaps)})."
            )
        notes.append(f"{len(gaps)} incomplete lines were left out, the first being {records[first].line}.")
    return [number for number in chosen if number not in gaps]


def _keys_by_role(
    name: str, records: Sequence[JsonLine], present: Sequence[str], layout: EpisodeLayout
) -> dict[str, str]:
    """Return the key of each role that is read: as an option names it, or else by its usual name."""
    keys = layout.keys | _signal_keys(name, records, layout)
    if layout.sampling.subject is not None:
        keys["subject"] = layout.sampling.subject
    for key in keys.values():
        if all(_value(record, key) is ABSENT for record in records):
            raise FileError(f"{name} has no key {excerpt(key)!r}. {listing_of(present)}")

    taken = {key for role, key in keys.items() if role != "subject"}  # a task or an id may be the subject too
    for role, usual in _USUAL_KEYS.items():
        filled = [key for key in usual if any(record.fields.get(key) is not None for record in records)]
        candidates = [key for key in filled if key not in taken]
        if candidates and role not in keys:
            if role == "actions" and len(candidates) > 1:
                raise FileError(f"{name} has both actions and action. Choose one with --actions.")
            keys[role] = candidates[0]
    if not any(map(_is_stream, keys)):
        raise FileError(
            f"{name} has no {', '.join(STREAMS)} or signals. Name one, as with --actions KEY. "
            f"{listing_of(present)}"
        )
    return keys


def _signal_keys(name: str, records: Sequence[JsonLine], layout: EpisodeLayout) -> dict[str, str]:
    """Return the role and the key of each signal that --signal names, or else of all under `signals`."""
    keys = {signal: signal for signal in layout.signals}
    for record in records:
        signals = record.fields.get("signals")
        if not isinstance(signals, dict | None):
            raise FileError(f"{name}, line {record.line}, key 'signals': must map names to lists.")
        for signal in signals or ():
            if not layout.signals or signal in layout.signals:
                keys[signal] = f"signals.{signal}"
    return {SIGNAL + signal.removeprefix("signals."): key for signal, key in keys.items()}


def _is_stream(role: str) -> bool:
    return role in STREAMS or role.startswith(SIGNAL)


def _value(record: JsonLine, key: str) -> Any:
    """Return a line's value under a key. Unlike `JsonLine.get`, this allows dots in a signal's own name."""
    signals = record.fields.get("signals") or {}
    signal = key.removeprefix("signals.")
    if signal != key and signal in signals:
        return signals[signal]
    return record.get(key)


def _first_lacking_key(record: JsonLine, keys: dict[str, str]) -> str | None:
    """Return the first needed key for which a line has no value, or None if it has them all."""
    for role, key in keys.items():
        value = _value(record, key)
        if role == "stride" and monitored.monitor_of(record.fields):  # its server may have been out of reach
            continue
        is_blank = value is ABSENT or value in (None, "", []) or value != value  # NaN is unequal to itself
        if is_blank and role not in _OPTIONAL_ROLES:
            return key
    return None


def _without_streams(name: str, record: JsonLine, number: int, keys: dict[str, str]) -> Recording:
    """Make a line's episode with its id and its task. `number` is its id if the file has none."""
    place = f"{name}, line {record.line}"

    def text(role: str) -> str | None:
        if role not in keys:
            return None
        value = record.get(keys[role])
        if value is ABSENT or value is None or value != value:
            return None
        try:
            return str(as_identifier(value))
        except InputError as error:
            raise FileError(f"{place}, key {keys[role]!r}: {error.problem}.") from None

    episode_id = str(number)
    if "id" in keys:
        episode_id = text("id") or f"line {record.line}"
    return Recording(episode_id, place, text("task"), {}, is_free_run=monitored.is_free_run(record.fields))


def _streams(
    record: JsonLine, place: str, keys: dict[str, str], column_names: dict[str, list[str]]
) -> dict[str, Any]:
    """Read a line's streams. `column_names` gathers each stream's, from the first line that has any."""
    streams = {}
    for stream in filter(_is_stream, keys):
        where = f"{place}, key {excerpt(keys[stream])!r}"
        streams[stream] = _stream(stream, _value(record, keys[stream]), where, column_names)
    return streams


def _stream(stream: str, value: Any, where: str, column_names: dict[str, list[str]]) -> Any:
    """Read one stream's value as a row for each step, with named columns in the first line's order."""
    are_records = False
    line_names = None
    try:
        if stream == "actions":
            actions = read_actions(value)
            rows = actions.rows
            are_records = bool(actions.layout)
        else:
            rows = decode_tensor(value)
        if isinstance(value, dict):
            line_names = names_in(value, may_be_a_row=False)
    except InputError as error:
        if error.path:
            where += f" at {excerpt('/'.join(map(str, error.path)))}"
        message = f"{where}: {error.problem}."
        if not isinstance(value, list):
            message += " A line holds a whole episode, not one step."
        raise FileError(message) from None

    least_axes = 1 if stream.startswith(SIGNAL) else 2
    if rows.ndim < least_axes or not len(rows):
        raise FileError(f"{where}: must have a row for each step. A line holds a whole episode.")
    if line_names and stream in STREAMS:
        if sorted(line_names) != sorted(column_names.setdefault(stream, line_names)):
            raise FileError(f"{where}: its columns have other names than an earlier line's.")
        rows = reordered(rows, line_names, column_names[stream])
    if are_records:  # they stay records, so that the calibration keeps the motors' names
        return value
    return rows


def _stride(
    records: Sequence[JsonLine], keys: dict[str, str], layout: EpisodeLayout, name: str
) -> dict[str, Any]:
    """Return the option `stride` if the lines state it. They must agree with each other and with --stride."""
    if "stride" not in keys:
        return {}
    records = [record for record in records if record.fields.get("stride") is not None]
    if not records:
        return {}
    stride = layout.options.get("stride", records[0].get("stride"))
    for record in records:
        value = record.get("stride")
        is_count = type(value) in (int, float) and 1 <= value < 2**31 and value % 1 == 0
        if value != stride or not is_count:
            raise FileError(
                f"{name}, line {record.line}: its stride is {excerpt(json.dumps(value), 40)}. It must be "
                "one whole number on every line, and in --stride."
            )
    return {"stride": int(stride)}
