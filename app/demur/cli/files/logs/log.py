"""Reads a language model's log, in JSON Lines, as a `Source`.

Each line becomes an entry of a request's `prompts` (an answer to judge whole) or of its `responses` (a text
to check claim by claim). A role is what a key is for, such as answer or label. Options name the keys of some
roles, and a key that is called like a role has that role.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from demur.cli.files import independence, selection
from demur.cli.files.layout import LogLayout
from demur.cli.files.places import Places
from demur.cli.files.records import (
    ABSENT,
    JsonLine,
    column_of,
    keys_in,
    listing_of,
    read_records,
    require_key,
)
from demur.cli.files.source import Calibration, Source, groupings_of, what_to_send
from demur.errors import FileError, excerpt
from demur.reading.formats.completions.envelopes import is_envelope
from demur.reading.formats.completions.replies import is_reply
from demur.reading.formats.completions.samples import is_sample
from demur.scoring.kinds.language.traits import ANY_SAMPLES

_ENTRY_ROLES = {
    "prompts": ("answer", "samples", "completions", "question", "groups", "clusters"),
    "responses": ("text", "claims", "samples", "passages"),
}
_TRUTH_KEYS = {"label": "label", "labels": "label", "correct": "correct"}
_WHOLE_LINE = ""  # stands for the answer's key, where each line is itself a server's reply
# Where the whole line is a server's reply, the ids under these keys are the server's own.
_SERVERS_KEYS = ("id", "response", "result", "message", "usage")


@dataclass(frozen=True)
class Log:
    """Holds the lines that count, and what their keys hold."""

    name: str
    data_field: str  # prompts, or responses
    keys: dict[str, str]  # each role that is read, and its key
    records: list[JsonLine]

    def inputs(self) -> dict[str, Any]:
        """Return the lines as the data of a /score body."""
        columns = {
            role: column_of(self.records, self.keys[role])
            for role in self.keys.keys() & {"segment", "subject"}
        }
        return {self.data_field: list(map(self._entry, self.records)), **groupings_of(columns)}

    def truth(self) -> dict[str, Any]:
        """Return the lines' `labels`, or else their `correct` flags, as fields of a /calibrate body."""
        if "label" in self.keys:
            return {"labels": column_of(self.records, self.keys["label"])}
        flags = column_of(self.records, self.keys["correct"])
        if self.data_field == "responses":
            flags = [each if isinstance(each, list) else [each] for each in flags]
        return {"correct": flags}

    def _entry(self, record: JsonLine) -> dict[str, Any]:
        """Turn a line into an entry of the request's prompts or responses."""
        entry = {}
        for role in _ENTRY_ROLES[self.data_field]:
            if role not in self.keys:
                continue
            key = self.keys[role]
            value = record.fields if key == _WHOLE_LINE else record.get(key)
            may_be_null = role in ("answer", "text")  # a null answer is a blank one
            if value is not ABSENT and (value is not None or may_be_null):
                entry[role] = value
        if isinstance(entry.get("passages"), str):
            entry["passages"] = [entry["passages"]]
        if self.data_field == "prompts" and "completions" not in entry and _are_replies(entry.get("samples")):
            entry["completions"] = entry.pop("samples")
        return entry

    def places(self) -> Places:
        """Make the `Places` that name an entry of the request by its line and its key."""
        lists = (self.data_field, "labels", "correct", "segments", "subjects")
        return Places(self.name, lists, self._place, [record.line for record in self.records])

    def _place(self, field: str, number: int, within: Sequence[str]) -> str:
        """Name the line of a request's entry and, where it can be told, the key."""
        place = f"{self.name}, line {self.records[number].line}"
        role = field.removesuffix("s")
        if field == self.data_field and within:
            role, *within = within
        if role == "completions" and role not in self.keys:
            role = "samples"
        if not self.keys.get(role):
            return place
        place += f", key {self.keys[role]!r}"
        if within:
            place += f" at /{'/'.join(within)}"
        return place

    def how_to_call(self, made: Calibration) -> str:
        """Show a request with those fields of a line that the calibration needs."""
        facts = made["facts"]
        roles = [role for role in self._entry(self.records[0]) if role != "question" or facts.get(role)]
        if facts.get("n_samples") == ANY_SAMPLES:
            roles = [role for role in roles if role in ("answer", "question")]
        entry = ", ".join(f'"{role}": ...' for role in roles)
        return what_to_send(f'"{self.data_field}": [{{{entry}}}]', "made as these were", made)


def read_log(path: Path, layout: LogLayout) -> Source:
    """Read the lines that count of a log, whose keys `layout` names where they are not the usual ones."""
    records = read_records(path, layout.encoding)
    present = keys_in(records)
    for key in (*layout.keys.values(), *layout.sampling.columns.values()):
        require_key(path.name, records, key)
    if len(set(layout.keys.values())) < len(layout.keys):
        raise FileError("A key is given twice. Each option needs its own.")

    keys = _with_truth_key(path.name, layout.keys, present)
    if keys.get("label") == "correct" and any(isinstance(line.get("correct"), bool) for line in records):
        keys["correct"] = keys.pop("label")  # --label named a key of verdicts
    data_field, keys = _with_entry_keys(path.name, keys, present, records[0])

    chosen = _select(path.name, records, keys, layout)
    keys |= chosen.sampling.columns
    notes = [*_note_on_unread_keys(present, keys), *chosen.notes]
    records = list(compress(records, chosen.kept))
    records = _complete_lines(path.name, records, keys, layout.skip_incomplete, notes)
    if "correct" in keys:
        _require_flags(path.name, records, keys)
    log = Log(path.name, data_field, keys, records)
    items = "prompts" if data_field == "prompts" else "responses' claims"
    return Source(
        kind="log",
        inputs=log.inputs() | layout.options,
        truth=log.truth(),
        places=log.places(),
        size=f"{len(records)} {items}",
        notes=notes,
        how_to_call=log.how_to_call,
        sampling=chosen.sampling,
        details=log,
    )


def _with_truth_key(name: str, keys: dict[str, str], present: Sequence[str]) -> dict[str, str]:
    """Add the key of the labels or of the verdicts, unless an option names one."""
    if "label" in keys and "correct" in keys:
        raise FileError("Give --label or --correct, not both.")
    if "label" in keys or "correct" in keys:
        return dict(keys)
    candidates = [key for key in _TRUTH_KEYS if key in present and key not in keys.values()]
    if len(candidates) == 1:
        return keys | {_TRUTH_KEYS[candidates[0]]: candidates[0]}
    problem = f"{name} does not say which answers are right"
    if candidates:
        problem += " in one way"
    advice = "Give --label KEY for accepted answers, or --correct KEY for true or false."
    raise FileError(f"{problem}. {advice} {listing_of(present)}")


def _with_entry_keys(
    name: str, keys: dict[str, str], present: Sequence[str], first: JsonLine
) -> tuple[str, dict[str, str]]:
    """Return the request's field, prompts or responses, and the keys with those of its entries added."""
    # A key that is named for one role, as an `answer` that holds the label is, has no other.
    spare = [key for key in present if key not in keys.values()]
    data_field = "responses" if "passages" in keys else _data_field({*keys, *spare})
    keys = {role: role for role in _ENTRY_ROLES[data_field] if role in spare} | keys
    listing = listing_of(present)

    if data_field == "responses":
        has_text = "text" in keys or "claims" in keys
        if "answer" in keys:
            keys["text"] = keys.pop("answer")
        elif not has_text and "answer" in spare:
            keys["text"] = "answer"
        elif not has_text:
            raise FileError(f"{name} has no text or claims. Name the reply's key with --answer. {listing}")
    elif keys.keys().isdisjoint({"answer", "samples", "completions"}):
        if not _is_servers_reply(first.fields):
            raise FileError(f"{name} has no answer or samples. Give --answer KEY or --samples KEY. {listing}")
        keys["answer"] = _WHOLE_LINE
    return data_field, keys


def _note_on_unread_keys(present: Sequence[str], keys: dict[str, str]) -> list[str]:
    """List the keys that have no role, in one note or none."""
    outer_keys = {key.split(".")[0] for key in keys.values()}
    used = {*keys.values(), *outer_keys}
    unread = [key for key in present if key not in used]
    if not unread or _WHOLE_LINE in used:
        return []
    return [f"These keys are not read: {excerpt(', '.join(unread), 300)}."]


def _data_field(roles: set[str]) -> str:
    """Tell from the roles that a log has whether its lines are prompts or responses."""
    if "claims" in roles:
        return "responses"
    has_evidence = "passages" in roles or {"text", "samples"} <= roles
    if has_evidence and "answer" not in roles:
        return "responses"
    return "prompts"


def _are_replies(samples: object) -> bool:
    """Say whether the value under `samples` holds a server's replies, and not plain samples."""
    if isinstance(samples, list):
        return not all(map(is_sample, samples))
    return isinstance(samples, dict)


def _is_servers_reply(fields: dict[str, Any]) -> bool:
    """Say whether a whole line is a server's reply.

    Ollama's `response` and `message` do not show that, since they are as likely a log's own keys.
    """
    return is_envelope(fields) or (is_reply(fields) and fields.keys().isdisjoint({"response", "message"}))


def _select(
    name: str, records: list[JsonLine], keys: dict[str, str], layout: LogLayout
) -> selection.Selection:
    """Choose the lines that count, by their split and their subject."""
    column = partial(column_of, records)
    used = set(keys.values())
    if _WHOLE_LINE in used:
        used.update(_SERVERS_KEYS)
    if "question" in keys:
        n_questions = len(set(map(str, column(keys["question"]))))
        if 1 < n_questions <= len(records) / 2:  # each was asked several times, so it may be the subject
            used.remove(keys["question"])
    unused = independence.columns_of([record.fields for record in records], used)
    rows = selection.FileRows(name, len(records), unused, column, "line", "key")
    return selection.select(rows, layout.sampling, layout.may_assume, keys.get("id"))


def _complete_lines(
    name: str, records: list[JsonLine], keys: dict[str, str], skip: bool, notes: list[str]
) -> list[JsonLine]:
    """Refuse the lines that lack a needed value or, with `skip`, leave them out and note that."""
    lacking = ((record, _first_lacking_key(record, keys)) for record in records)
    gaps = [(record, key) for record, key in lacking if key is not None]
    if not gaps:
        return records
    first, key = gaps[0]
    left_out = {record.line for record, _ in gaps}
    if not skip or len(gaps) == len(records):
        raise FileError(
            f"{name}, line {first.line}, key {key!r}: has no value. Fill it in, or give --skip-incomplete to "
            f"leave out such lines ({len(gaps)})."
        )
    notes.append(f"{len(gaps)} incomplete lines were left out, the first being line {first.line}.")
    return [record for record in records if record.line not in left_out]


def _first_lacking_key(record: JsonLine, keys: dict[str, str]) -> str | None:
    """Return the first needed key for which a line has no value, or None if it has them all."""
    for role in ("label", "correct", "segment", "subject"):
        if role not in keys:
            continue
        value = record.get(keys[role])
        is_blank = isinstance(value, str) and not value.strip()
        if value is ABSENT or value is None or is_blank or value != value:  # NaN is unequal to itself
            return keys[role]
    # A null answer is a blank one, and counts. Without the key, a sample would be judged in its place.
    answer_key = keys.get("answer")
    if answer_key and record.get(answer_key) is ABSENT:
        return answer_key
    return None


def _require_flags(name: str, records: Sequence[JsonLine], keys: dict[str, str]) -> None:
    """Refuse a `correct` that is not true or false. A response may have one for each of its claims."""
    may_be_several = "text" in keys or "claims" in keys
    for record in records:
        value = record.get(keys["correct"])
        flags = value if isinstance(value, list) and may_be_several else [value]
        if any(flag not in (0, 1) for flag in flags):
            raise FileError(
                f"{name}, line {record.line}, key {keys['correct']!r}: {excerpt(json.dumps(value), 40)} "
                "is not true or false. Accepted answers go with --label."
            )
