"""Reading a language model's log as a source."""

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
from demur.cli.files.records import ABSENT, Record, column_of, keys_in, listing_of, read_records, require_key
from demur.cli.files.source import Calibration, Source, groupings_of, what_to_send
from demur.errors import FileError, excerpt
from demur.reading.formats.completions.envelopes import is_envelope
from demur.reading.formats.completions.replies import is_reply
from demur.reading.formats.completions.samples import is_sample
from demur.scoring.kinds.language.traits import ANY_SAMPLES

_FIELDS = {
    "prompts": ("answer", "samples", "completions", "question", "groups", "clusters"),
    "responses": ("text", "claims", "samples", "passages"),
}
_TRUTH_KEYS = {"label": "label", "labels": "label", "correct": "correct"}
_WHOLE_LINE = ""
# Where the whole line is a server's reply, the ids under these keys are the server's own.
_SERVERS_KEYS = ("id", "response", "result", "message", "usage")


@dataclass(frozen=True)
class Log:
    """The lines that count, and what their keys hold."""

    name: str
    data_field: str  # prompts, or responses
    keys: dict[str, str]  # each role that is read, and its key
    records: list[Record]

    def inputs(self) -> dict[str, Any]:
        columns = {
            role: column_of(self.records, self.keys[role])
            for role in self.keys.keys() & {"segment", "subject"}
        }
        return {self.data_field: list(map(self._entry, self.records)), **groupings_of(columns)}

    def truth(self) -> dict[str, Any]:
        if "label" in self.keys:
            return {"labels": column_of(self.records, self.keys["label"])}
        flags = column_of(self.records, self.keys["correct"])
        if self.data_field == "responses":
            flags = [each if isinstance(each, list) else [each] for each in flags]
        return {"correct": flags}

    def _entry(self, record: Record) -> dict[str, Any]:
        entry = {}
        for role in _FIELDS[self.data_field]:
            key = self.keys.get(role)
            value = ABSENT if key is None else record.fields if key == _WHOLE_LINE else record.get(key)
            if value is not ABSENT and (value is not None or role in ("answer", "text")):
                entry[role] = value
        if isinstance(entry.get("passages"), str):
            entry["passages"] = [entry["passages"]]
        samples = entry.get("samples", [])
        are_replies = isinstance(samples, dict) or (
            isinstance(samples, list) and not all(map(is_sample, samples))
        )
        if are_replies and self.data_field == "prompts" and "completions" not in entry:
            entry["completions"] = entry.pop("samples")
        return entry

    def places(self) -> Places:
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
    records = read_records(path, layout.encoding)
    present = keys_in(records)
    listing = listing_of(present)
    for key in (*layout.keys.values(), *layout.sampling.columns.values()):
        require_key(path.name, records, key)
    if len(set(layout.keys.values())) < len(layout.keys):
        raise FileError("A key is given twice. Each option needs its own.")

    keys = _with_truth(layout.keys, present, f"{path.name} does not say which answers are right", listing)
    if keys.get("label") == "correct" and any(isinstance(each.get("correct"), bool) for each in records):
        keys = {"correct" if role == "label" else role: key for role, key in keys.items()}
    # A key that is named for one role, as an `answer` that holds the label is, has no other.
    free = [key for key in present if key not in keys.values()]
    data_field = "responses" if "passages" in keys else _data_field({*keys, *free})
    keys = {role: role for role in _FIELDS[data_field] if role in free} | keys
    if data_field == "responses" and "answer" in free and keys.keys().isdisjoint({"text", "claims"}):
        keys.setdefault("answer", "answer")
    if data_field == "responses" and "answer" in keys:
        keys["text"] = keys.pop("answer")
    elif data_field == "responses" and keys.keys().isdisjoint({"text", "claims"}):
        raise FileError(f"{path.name} has no text or claims. Name the reply's key with --answer. {listing}")
    elif keys.keys().isdisjoint({"answer", "samples", "completions", "text", "claims"}):
        if not _is_servers_reply(records[0].fields):
            raise FileError(
                f"{path.name} has no answer or samples. Give --answer KEY or --samples KEY. {listing}"
            )
        keys["answer"] = _WHOLE_LINE

    chosen = _select(path.name, records, keys, layout)
    keys |= chosen.sampling.columns
    used = {key.split(".")[0] for key in keys.values()} | set(keys.values())
    unread = [] if _WHOLE_LINE in used else [key for key in present if key not in used]
    notes = [f"These keys are not read: {excerpt(', '.join(unread), 300)}."] if unread else []
    notes += chosen.notes
    records = _complete(path.name, list(compress(records, chosen.kept)), keys, layout.skip_incomplete, notes)
    _check_flags(path.name, records, keys)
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


def _with_truth(keys: dict[str, str], present: Sequence[str], problem: str, listing: str) -> dict[str, str]:
    if "label" in keys and "correct" in keys:
        raise FileError("Give --label or --correct, not both.")
    if "label" in keys or "correct" in keys:
        return keys
    found = [key for key in _TRUTH_KEYS if key in present and key not in keys.values()]
    if len(found) != 1:
        advice = "Give --label KEY for accepted answers, or --correct KEY for true or false."
        raise FileError(f"{problem}{' in one way' * bool(found)}. {advice} {listing}")
    return keys | {_TRUTH_KEYS[found[0]]: found[0]}


def _data_field(roles: set[str]) -> str:
    has_claims = "claims" in roles or ("text" in roles and "answer" not in roles and "samples" in roles)
    return "responses" if has_claims or ("passages" in roles and "answer" not in roles) else "prompts"


def _is_servers_reply(fields: dict[str, Any]) -> bool:
    """Ollama's `response` and `message` are as likely a log's own keys."""
    return is_envelope(fields) or (is_reply(fields) and fields.keys().isdisjoint({"response", "message"}))


def _select(name: str, records: list[Record], keys: dict[str, str], layout: LogLayout) -> selection.Selection:
    column = partial(column_of, records)
    used = set(keys.values())
    if _WHOLE_LINE in used:
        used.update(_SERVERS_KEYS)
    if "question" in keys and 1 < len(set(map(str, column(keys["question"])))) <= len(records) / 2:
        used.remove(keys["question"])  # it is read, but here it also shows one question over several epochs
    unused = independence.columns_of([record.fields for record in records], used)
    rows = selection.Rows(name, len(records), unused, column, "line", "key")
    return selection.select(rows, layout.sampling, layout.may_assume, keys.get("id"))


def _complete(
    name: str, records: list[Record], keys: dict[str, str], skip: bool, notes: list[str]
) -> list[Record]:
    gaps = [(record, key) for record in records if (key := _lacking(record, keys)) is not None]
    if not gaps:
        return records
    (first, key), left_out = gaps[0], {record.line for record, _ in gaps}
    if not skip or len(gaps) == len(records):
        raise FileError(
            f"{name}, line {first.line}, key {key!r}: has no value. Fill it in, or give --skip-incomplete to "
            f"leave out such lines ({len(gaps)})."
        )
    notes.append(f"{len(gaps)} incomplete lines were left out, the first being line {first.line}.")
    return [record for record in records if record.line not in left_out]


def _lacking(record: Record, keys: dict[str, str]) -> str | None:
    """A null answer is a blank one, and counts. Without the key, a sample would be judged in its place."""
    for role in ("label", "correct", "segment", "subject"):
        value = record.get(keys[role]) if role in keys else True
        is_blank = isinstance(value, str) and not value.strip()
        if value is ABSENT or value is None or is_blank or value != value:
            return keys[role]
    key = keys.get("answer")
    return key if key and record.get(key) is ABSENT else None


def _check_flags(name: str, records: Sequence[Record], keys: dict[str, str]) -> None:
    for record in records if "correct" in keys else ():
        value = record.get(keys["correct"])
        may_be_several = not keys.keys().isdisjoint({"text", "claims"})
        if any(
            flag not in (0, 1) for flag in (value if isinstance(value, list) and may_be_several else [value])
        ):
            raise FileError(
                f"{name}, line {record.line}, key {keys['correct']!r}: {excerpt(json.dumps(value), 40)} "
                "is not true or false. Accepted answers go with --label."
            )
