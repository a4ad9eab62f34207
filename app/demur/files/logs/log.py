"""A log, as the inputs and labels that /calibrate takes."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from demur.errors import FAULTS, DemurError, FileError, as_refusal, excerpt
from demur.files import independence, selection
from demur.files.logs.layout import LogLayout
from demur.files.logs.lines import ABSENT, Record, read_records
from demur.formats.completions.envelopes import is_envelope
from demur.formats.completions.replies import is_reply
from demur.formats.completions.samples import is_sample
from demur.kinds.language.traits import ANY_SAMPLES

_FIELDS = {
    "prompts": ("answer", "samples", "completions", "question", "groups", "clusters"),
    "responses": ("text", "claims", "samples", "passages"),
}
_TRUTH_KEYS = {"label": "label", "labels": "label", "correct": "correct"}
_WHOLE_LINE = ""
# Where the whole line is a server's reply, the ids under these keys are the server's own.
_SERVERS_KEYS = ("id", "response", "result", "message", "usage")
_PLACE = re.compile(r"(?:/inputs)?/(prompts|responses|labels|correct|segments)/(\d+)(?:/(\w+)(.*))?")


@dataclass(frozen=True)
class Log:
    name: str
    data_field: str  # prompts, or responses
    keys: dict[str, str]  # each role that is read, and its key
    records: list[Record]
    options: dict[str, Any]
    notes: list[str]
    sampling: independence.Sampling  # the options that choose these lines

    def column(self, role: str) -> list[Any]:
        return [record.get(self.keys[role]) for record in self.records]

    def fields(self) -> dict[str, Any]:
        """Of a /calibrate body."""
        inputs = {self.data_field: list(map(self._entry, self.records)), **self.options}
        if "segment" in self.keys:
            inputs["segments"] = self.column("segment")
        if "subject" in self.keys:
            inputs["subjects"] = independence.numbered(self.column("subject"))
        if "label" in self.keys:
            return {"inputs": inputs, "labels": self.column("label")}
        flags = self.column("correct")
        if self.data_field == "responses":
            flags = [each if isinstance(each, list) else [each] for each in flags]
        return {"inputs": inputs, "correct": flags}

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

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Turn a refusal's place in the request into one in the file."""
        try:
            yield
        except (DemurError, *FAULTS) as error:
            refusal = error if isinstance(error, DemurError) else as_refusal(error)
            if not refusal.errors:
                raise FileError(self.with_lines(str(refusal))) from None
            pointer, detail = refusal.errors[0]["pointer"], refusal.errors[0]["detail"]
            raise FileError(f"{self._place(pointer)}: {detail}.") from None

    def _place(self, pointer: str) -> str:
        if not (place := _PLACE.match(pointer)):
            name = pointer.removeprefix("/inputs").split("/")[1:2] or ["the file"]
            return "--choice" if name == ["choices"] else f"--{name[0].replace('_', '-')}"
        listed, number, field, within = place.groups()
        role = field if listed == self.data_field else listed.removesuffix("s")
        key = self.keys.get(role) or (self.keys.get("samples") if role == "completions" else None)
        where = f"{self.name}, line {self.records[int(number)].line}"
        return f"{where}, key {key!r}{f' at {within}' if within else ''}" if key else where

    def with_lines(self, warning: str) -> str:
        """A warning counts prompts from 0 and names fields. A file's reader has lines and options."""
        warning = warning.replace("send allow_truncated", "give --allow-truncated")
        return re.sub(
            r"^(In \d+ of the \w+, the first) being (\d+)",
            lambda found: f"{found[1]} on line {self.records[int(found[2])].line}",
            warning,
        )

    def what_to_send(self, made: dict[str, Any]) -> str:
        """For the calibration that was made from it."""
        name, context, facts = made["name"], made["context"], made["facts"]
        roles = [role for role in self._entry(self.records[0]) if role != "question" or facts.get(role)]
        if facts.get("n_samples") == ANY_SAMPLES:
            roles = [role for role in roles if role in ("answer", "question")]
        fields = {"calibration": name} if context is None else {"calibration": name, "context": context}
        entry = ", ".join(f'"{role}": ...' for role in roles)
        segments = ', "segments": [...]' if "segment" in self.keys else ""
        body = (
            f'{json.dumps(fields, ensure_ascii=False)[:-1]}, "{self.data_field}": [{{{entry}}}]{segments}}}'
        )
        return f"Send /score {body}, made as these were."


def read_log(path: Path, layout: LogLayout) -> Log:
    records = read_records(path, layout.encoding)
    present = list(dict.fromkeys(key for record in records for key in record.fields))
    listing = f"Its keys are: {excerpt(', '.join(present), 300) or 'none'}."
    for key in (*layout.keys.values(), *layout.sampling.columns.values()):
        if all(record.get(key) is ABSENT for record in records):
            raise FileError(f"{path.name} has no key {key!r}. {listing}")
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
    return Log(path.name, data_field, keys, records, layout.options, notes, chosen.sampling)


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
    def column(key: str) -> list[object]:
        return [None if (value := record.get(key)) is ABSENT else value for record in records]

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
