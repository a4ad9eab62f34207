"""A JSON Lines file with an episode on each line."""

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
from demur.cli.files.episodes.recordings import SIGNAL, Recording, Recordings
from demur.cli.files.episodes.sampling import in_chosen_split, with_subject
from demur.cli.files.independence import Sampling, columns_of, require_sound
from demur.cli.files.layout import STREAMS, EpisodeLayout
from demur.cli.files.records import ABSENT, Record, column_of, keys_in, listing_of, read_records, require_key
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
_OPTIONAL = ("id", "success", "success_step", "free_run")


def read_json_lines(path: Path, layout: EpisodeLayout) -> Recordings:
    records = read_records(path, layout.encoding)
    notes: list[str] = []
    sampling = layout.sampling
    chosen = _chosen_lines(path.name, records, sampling, notes)
    if layout.free_runs:
        chosen = monitored.free_runs_among(path.name, records, chosen, notes)
    vetted = records if splits_by_outcome(layout) else [records[n] for n in chosen]
    places = [_named(path.name, record, 0, {}) for record in vetted]
    require_known_outcomes(places, [record.fields for record in vetted], layout)
    present = keys_in([records[n] for n in chosen])
    keys = _keys(path.name, [records[n] for n in chosen], present, layout)
    known = [_named(path.name, record, number, keys) for number, record in enumerate(records)]
    kept = _complete_lines(records, chosen, known, keys, layout, notes)
    records, episodes = [records[n] for n in kept], [known[n] for n in kept]
    require_sound(path.name, _unused_columns(records, episodes, keys, layout), sampling, "key")
    if subject := sampling.subject:
        pairs = zip(episodes, records, strict=True)
        episodes = [with_subject(episode, subject, record.get(subject)) for episode, record in pairs]
    episodes = with_marks(episodes, [record.fields for record in records], layout)

    used = {*keys.values(), sampling.split, *(key.split(".")[0] for key in keys.values())}
    if any(monitored.monitor_of(record.fields) for record in records):
        used.add(monitored.KEY)
    free = [key for key in present if key not in used and not is_mark_key(key)]
    outcome = outcome_key(layout, free, path.name)
    if layout.all_succeeded:
        require_no_stated_failure(episodes, [record.fields for record in records])
    if unread := [key for key in free if key != outcome]:
        notes.append(f"These keys are not read: {excerpt(', '.join(unread), 300)}.")
    outcomes = [record.get(outcome) for record in records] if outcome else []
    episodes, note = with_outcomes(episodes, known, outcome, outcomes, layout)
    if step_key := keys.get("success_step"):
        episodes = with_success_steps(episodes, [{step_key: each.get(step_key)} for each in records], layout)
    names: dict[str, list[str]] = {}
    episodes = [
        replace(episode, streams=_streams(record, episode.place, keys, names))
        for episode, record in zip(episodes, records, strict=True)
    ]
    options = monitored.recorded_options(path.name, records, layout)
    stretch = options.pop("stretch", None)
    if stretch is not None and (type(stretch) is not int or stretch < 1):
        raise FileError(f"{path.name}, key 'monitor.options.stretch': must be a whole number of steps.")
    options |= layout.options | _stride(records, keys, layout, path.name)
    return Recordings(path.name, episodes, options, [*notes, note], stretch, names)


def _chosen_lines(name: str, records: Sequence[Record], sampling: Sampling, notes: list[str]) -> list[int]:
    """Give the places of the lines that --only chooses, or of all."""
    if sampling.split is None:
        return list(range(len(records)))
    require_key(name, records, sampling.split)
    return in_chosen_split(column_of(records, sampling.split), sampling, notes)


def _unused_columns(
    records: Sequence[Record], episodes: Sequence[Recording], keys: dict[str, str], layout: EpisodeLayout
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
    records: Sequence[Record],
    chosen: Sequence[int],
    episodes: Sequence[Recording],
    keys: dict[str, str],
    layout: EpisodeLayout,
    notes: list[str],
) -> list[int]:
    """Give the places of the lines that have all that is read. Others are refused, unless asked otherwise."""
    gaps = {number: key for number in chosen if (key := _lacking(records[number], keys)) is not None}
    if gaps:
        first, key = next(iter(gaps.items()))
        if not layout.skip_incomplete or len(gaps) == len(chosen):
            raise FileError(
                f"{episodes[first].place}, key {excerpt(key)!r}: has no value. Fill it in, or give "
                f"--skip-incomplete to leave out such lines ({len(gaps)})."
            )
        notes.append(f"{len(gaps)} incomplete lines were left out, the first being {records[first].line}.")
    return [number for number in chosen if number not in gaps]


def _keys(
    name: str, records: Sequence[Record], present: Sequence[str], layout: EpisodeLayout
) -> dict[str, str]:
    """Each stream or other role that is read, and its key."""
    own = {key: key for key in layout.signals}
    for record in records:
        signals = record.fields.get("signals")
        if not isinstance(signals, dict | None):
            raise FileError(f"{name}, line {record.line}, key 'signals': must map names to lists.")
        if not layout.signals:
            own |= {signal: f"signals.{signal}" for signal in signals or ()}
        else:
            own |= {signal: f"signals.{signal}" for signal in layout.signals if signal in (signals or ())}
    keys = layout.keys | {SIGNAL + signal.removeprefix("signals."): key for signal, key in own.items()}
    if layout.sampling.subject is not None:
        keys["subject"] = layout.sampling.subject
    for key in keys.values():
        if all(_value(record, key) is ABSENT for record in records):
            raise FileError(f"{name} has no key {excerpt(key)!r}. {listing_of(present)}")
    taken = {key for role, key in keys.items() if role != "subject"}  # a task or an id may be the subject too
    for role, usual in _USUAL_KEYS.items():
        found = [
            key
            for key in usual
            if key not in taken and any(each.fields.get(key) is not None for each in records)
        ]
        if found and role not in keys:
            if role == "actions" and len(found) > 1:
                raise FileError(f"{name} has both actions and action. Choose one with --actions.")
            keys[role] = found[0]
    if not any(map(_is_stream, keys)):
        raise FileError(
            f"{name} has no {', '.join(STREAMS)} or signals. Name one, as with --actions KEY. "
            f"{listing_of(present)}"
        )
    return keys


def _is_stream(role: str) -> bool:
    return role in STREAMS or role.startswith(SIGNAL)


def _value(record: Record, key: str) -> Any:
    """A signal's own name may have dots."""
    signals, name = record.fields.get("signals") or {}, key.removeprefix("signals.")
    return signals[name] if name != key and name in signals else record.get(key)


def _lacking(record: Record, keys: dict[str, str]) -> str | None:
    for role, key in keys.items():
        value = _value(record, key)
        if role == "stride" and monitored.monitor_of(record.fields):  # its server may have been out of reach
            continue
        if role not in _OPTIONAL and (value is ABSENT or value in (None, "", []) or value != value):
            return key
    return None


def _named(name: str, record: Record, number: int, keys: dict[str, str]) -> Recording:
    place = f"{name}, line {record.line}"

    def text(role: str) -> str | None:
        value = record.get(keys[role]) if role in keys else None
        try:
            return None if value is ABSENT or value is None or value != value else str(as_identifier(value))
        except InputError as error:
            raise FileError(f"{place}, key {keys[role]!r}: {error.problem}.") from None

    own_id = text("id") or (f"line {record.line}" if "id" in keys else str(number))
    return Recording(own_id, place, text("task"), {}, is_free_run=monitored.is_free_run(record.fields))


def _streams(record: Record, place: str, keys: dict[str, str], names: dict[str, list[str]]) -> dict[str, Any]:
    """Read a line's streams. `names` gathers each stream's column names, from the first line with any."""
    streams = {}
    for stream in filter(_is_stream, keys):
        value, where = _value(record, keys[stream]), f"{place}, key {excerpt(keys[stream])!r}"
        try:
            actions = read_actions(value) if stream == "actions" else None
            rows = decode_tensor(value) if actions is None else actions.rows
            own_names = names_in(value, may_be_a_row=False) if isinstance(value, dict) else None
        except InputError as error:
            at = f" at {excerpt('/'.join(map(str, error.path)))}" if error.path else ""
            advice = "" if isinstance(value, list) else ". A line holds a whole episode, not one step"
            raise FileError(f"{where}{at}: {error.problem}{advice}.") from None
        if rows.ndim < (1 if stream.startswith(SIGNAL) else 2) or not len(rows):
            raise FileError(f"{where}: must have a row for each step. A line holds a whole episode.")
        if own_names and stream in STREAMS:
            if sorted(own_names) != sorted(names.setdefault(stream, own_names)):
                raise FileError(f"{where}: its columns have other names than an earlier line's.")
            rows = reordered(rows, own_names, names[stream])
        # Records stay records, so that the calibration keeps the motors' names.
        streams[stream] = value if actions is not None and actions.layout else rows
    return streams


def _stride(
    records: Sequence[Record], keys: dict[str, str], layout: EpisodeLayout, name: str
) -> dict[str, Any]:
    if "stride" not in keys:
        return {}
    records = [record for record in records if record.fields.get("stride") is not None]
    if not records:
        return {}
    stride = layout.options.get("stride", records[0].get("stride"))
    for record in records:
        value = record.get("stride")
        if value != stride or type(value) not in (int, float) or not 1 <= value < 2**31 or value % 1:
            raise FileError(
                f"{name}, line {record.line}: its stride is {excerpt(json.dumps(value), 40)}. It must be "
                "one whole number on every line, and in --stride."
            )
    return {"stride": int(stride)}
