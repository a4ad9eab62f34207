"""Writes and reads the file of an export: JSON with a header, a list of entries, and a digest of both.

`transfer.py` makes and uses its content. Files of earlier releases are upgraded as they are read.

It is written and read a version at a time, since all of them may not fit in memory. The digest is that of the
content as `json.dumps` writes it with sorted keys, so other line endings or indentation change nothing.
"""

import base64
import hashlib
import json
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from demur.deciding.calibration.definition import unpack
from demur.deciding.calibration.watch import Watch
from demur.errors import FileError, excerpt
from demur.reading.wire.fields import NAME_PATTERN
from demur.store.database import OWNER_ONLY
from demur.store.json_members import read_members
from demur.store.released_format import in_format_2, in_format_3
from demur.store.versions import identity
from demur_core.calibration.monitoring import REFUTES

_BYTES_AT_ONCE = 3 * 2**16  # a multiple of three, so that the pieces' base64 can be joined
_MOST_BYTES_HELD = 2**22  # of a file that is being read; a larger one waits on disk
_CHANGED = "it was changed after the export"

_Name = Annotated[str, Field(pattern=NAME_PATTERN)]
_Number = Annotated[int, Field(ge=1, lt=10**9)]
_Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class UnusableFileError(FileError, OSError):
    """The system cannot read or write the file."""


class MissingFileError(UnusableFileError, FileNotFoundError):
    """The file, or its folder, does not exist."""


class ForbiddenFileError(UnusableFileError, PermissionError):
    """This user may not read or write the file."""


_FILE_ERRORS: dict[type[OSError], type[UnusableFileError]] = {
    FileNotFoundError: MissingFileError,
    PermissionError: ForbiddenFileError,
}


class _Part(BaseModel):
    """A part of the file. Unknown fields are refused, and bytes are written as base64."""

    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")


class _Numbered(_Part):
    """The fields that a version has in every format."""

    name: _Name
    version: _Number
    created_at: str = Field(max_length=32)
    definition: str


class _StoredVersion(_Numbered):
    """The fields that a version has in formats 2 and 3."""

    identity: str = Field(max_length=64)
    violated: bool
    violated_segments: str
    arrays: bytes
    fitted: bytes | None
    watch: str | None


class ExportedVersion(_StoredVersion):
    """A version with its feedback, just as stored, so that even an unreadable one is backed up whole."""

    batches: dict[_Digest, _Digest | None]  # of feedback: the content under each id
    subjects: list[_Digest]
    adaptive_states: bytes | None = None  # MessagePack


class Activation(_Part):
    """Says which version of a name is active, and since when."""

    version: _Number
    at: float = Field(allow_inf_nan=False)  # seconds since 1970; 0 where release 0.1.0 served its newest


class KeptRefutation(_Part):
    """Holds what was refuted of a version that has since been deleted."""

    name: _Name
    version: _Number
    identity: str = Field(max_length=64)
    violated: bool
    violated_segments: str


class ExportedAudit(_Part):
    """Holds an audit's settings, and whether the file has its records."""

    share: float = Field(gt=0, le=1)
    keep_days: float = Field(gt=0, allow_inf_nan=False)
    started_at: int  # microseconds since 1970, as the next two are
    last_label_at: int | None
    violated_at: int | None
    violations: str  # JSON
    has_records: bool


class AuditRecords(_Part):
    """Holds some of an audit's records. These entries follow the versions in the file's list."""

    audit_of: _Name
    records: bytes  # MessagePack


Entry = ExportedVersion | AuditRecords


class Header(_Part):
    """Holds all of an export but its list of entries."""

    format: Literal["demur-calibrations-3"] = "demur-calibrations-3"
    last_versions: dict[_Name, _Number]
    active: dict[_Name, Activation]
    refutations: list[KeptRefutation]
    audits: dict[_Name, ExportedAudit] = {}


class Export(NamedTuple):
    """The content of an export file."""

    header: Header
    entries: Iterator[Entry]  # each is read when it is asked for


class _Format2Version(_StoredVersion):
    """A version as release 0.2.0 wrote it."""

    feedback_ids: list[_Digest]

    def upgraded(self) -> ExportedVersion:
        """Return it in today's format."""
        fields = self.model_dump(exclude={"feedback_ids"}) | {"definition": in_format_3(self.definition)}
        return ExportedVersion(**fields, batches=dict.fromkeys(self.feedback_ids), subjects=[])


class _Format2Header(_Part):
    """A header as release 0.2.0 wrote it."""

    format: Literal["demur-calibrations-2"]
    last_versions: dict[_Name, _Number]
    active: dict[_Name, Activation]

    def upgraded(self) -> Header:
        """Return it in today's format."""
        return Header(last_versions=self.last_versions, active=self.active, refutations=[])


class _Format1Version(_Numbered):
    """A version as release 0.1.0 wrote it, with a digest of its own and its arrays under `evidence`."""

    digest: str
    evidence: bytes
    watch: Watch
    feedback_ids: list[_Digest]

    def upgraded(self) -> _Format2Version:
        """Check it, and return it in format 2."""
        if self.digest != identity(self.created_at, self.definition):
            raise ValueError(_CHANGED)
        unpack(self.evidence)  # raises if the arrays are damaged
        violated = self.watch.violated or self.watch.evidence >= REFUTES  # its digest does not cover the flag
        return _Format2Version(
            **self.model_dump(include={"name", "version", "created_at", "feedback_ids"}),
            definition=in_format_2(self.definition, self.evidence),
            identity=self.digest,
            violated=violated,
            violated_segments="[]",
            arrays=self.evidence,
            fitted=None,
            watch=self.watch.model_copy(update={"violated": violated}).model_dump_json(),
        )


class _Format1Header(_Part):
    """A header as release 0.1.0 wrote it."""

    format: Literal["demur-calibrations-1"]
    last_versions: dict[_Name, _Number]

    def upgraded(self, entries: Iterable[Entry]) -> Header:
        """Return it in today's format. Each name's newest version is active, as that release served it."""
        versions = (entry for entry in entries if isinstance(entry, ExportedVersion))
        numbered = sorted((entry.name, entry.version) for entry in versions)
        if any(number > self.last_versions.get(name, 0) for name, number in numbered):
            raise ValueError(_CHANGED)
        active = {name: Activation(version=number, at=0) for name, number in numbered}
        return Header(last_versions=self.last_versions, active=active, refutations=[])


def write_export(path: Path, export: Export) -> int:
    """Write the file, and return the number of its versions.

    It is renamed into place only when whole: half a backup would pass for one, and cost the last good one. A
    new file can be read by its owner alone, and one that is replaced keeps its mode.
    """
    with _naming_the_file("write", path), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.touch(OWNER_ONLY)
        with draft.open("wb") as output:
            n_versions = _write_content(output, export)
            output.flush()
            os.fsync(output.fileno())
        if n_versions == 0 and _may_hold_versions(path):
            raise FileError(
                f"The store has no calibrations, so {path} was not replaced. "
                "Check that it is the right store, or remove the file first."
            )
        _copy_access(path, draft)
        draft.replace(path)
    return n_versions


def _write_content(output: IO[bytes], export: Export) -> int:
    """Write the JSON with an entry to a line and the digest last, and return the number of versions."""
    digest = hashlib.sha256()

    def write_and_digest(piece: bytes) -> None:
        digest.update(piece)
        output.write(piece)

    write_and_digest(_opening(export.header.model_dump(mode="json")))
    n_versions = 0
    for place, entry in enumerate(export.entries):
        if place > 0:
            write_and_digest(b", ")
        output.write(b"\n")
        for piece in _json_pieces(dict(entry)):
            write_and_digest(piece)
        if isinstance(entry, ExportedVersion):
            n_versions += 1
    digest.update(b"]}")
    output.write(f'\n], "digest": "{digest.hexdigest()}"}}\n'.encode())
    return n_versions


def _copy_access(old: Path, new: Path) -> None:
    """Give `new` the mode, group and owner of the file that it will replace, as far as the system allows."""
    with suppress(OSError):  # there is no old file, or this user may not give files away
        status = old.stat()
        new.chmod(stat.S_IMODE(status.st_mode))
        if hasattr(os, "chown"):
            os.chown(new, -1, status.st_gid)  # apart, since only root can change the owner too
            os.chown(new, status.st_uid, -1)


def _may_hold_versions(path: Path) -> bool:
    """Say whether there is a file at `path` that an empty export must not replace."""
    if not path.exists() or path.stat().st_size == 0:
        return False
    try:
        for _, value in read_members(path, "versions"):
            if isinstance(value, Iterator) and next(value, None) is not None:
                return True
    except (ValueError, RecursionError):
        return True  # a damaged backup is still worth more than an empty one
    return False


def _opening(header: dict[str, Any]) -> bytes:
    """Give the text that comes before the first version. No key of a header sorts after `versions`."""
    return json.dumps(header, sort_keys=True).removesuffix("}").encode() + b', "versions": ['


def _json_pieces(fields: dict[str, Any]) -> Iterator[bytes]:
    """Give an object as JSON with sorted keys. Bytes become base64, a little at a time."""
    yield b"{"
    for place, (name, value) in enumerate(sorted(fields.items())):
        if place > 0:
            yield b", "
        yield f"{json.dumps(name)}: ".encode()
        if isinstance(value, bytes):
            yield b'"'
            for start in range(0, len(value), _BYTES_AT_ONCE):
                yield base64.urlsafe_b64encode(value[start : start + _BYTES_AT_ONCE])
            yield b'"'
        else:
            yield json.dumps(value, sort_keys=True).encode()
    yield b"}"


@contextmanager
def read_export(path: Path) -> Iterator[Export]:
    """Check a file's digest, and then give its content, from a copy that no one can change meanwhile."""
    with tempfile.SpooledTemporaryFile(_MOST_BYTES_HELD) as lines:
        with _naming_the_file("read", path), _refusing_faults(path):
            fields = _copy_versions(path, lines)
            header = _header(path, fields, lines)
        yield Export(header, _entries(path, fields["format"], lines))


def _copy_versions(path: Path, lines: IO[bytes]) -> dict[str, Any]:
    """Write each version of the file as a line of JSON with sorted keys, and give the file's other fields."""
    fields = {}
    for name, value in read_members(path, "versions"):
        if name in fields:
            raise ValueError(_CHANGED)
        fields[name] = value
        if isinstance(value, Iterator):
            for version in value:
                if not isinstance(version, dict):
                    raise ValueError(_CHANGED)
                for piece in _json_pieces(version):
                    lines.write(piece)
                lines.write(b"\n")
    if "format" not in fields:
        raise ValueError("it names no format")
    if not isinstance(fields.pop("versions", None), Iterator):
        raise ValueError("it has no list of versions")
    return fields


def _header(path: Path, fields: dict[str, Any], lines: IO[bytes]) -> Header:
    """Check the file's digest, and return its header in today's format."""
    if fields["format"] == "demur-calibrations-1":
        first = _Format1Header.model_validate(fields)
        return first.upgraded(_entries(path, first.format, lines))
    if fields.pop("digest", None) != _digest(fields, lines):
        raise ValueError(_CHANGED)
    if fields["format"] == "demur-calibrations-2":
        return _Format2Header.model_validate(fields).upgraded()
    return Header.model_validate(fields)


def _digest(header: dict[str, Any], lines: IO[bytes]) -> str:
    """Compute the digest of a header and of the entries that `_copy_versions` wrote to `lines`."""
    digest = hashlib.sha256(_opening(header))
    lines.seek(0)
    for place, line in enumerate(lines):
        if place > 0:
            digest.update(b", ")
        digest.update(memoryview(line)[:-1])
    digest.update(b"]}")
    return digest.hexdigest()


def _entries(path: Path, file_format: str, lines: IO[bytes]) -> Iterator[Entry]:
    """Parse the lines that `_copy_versions` wrote, and yield each entry in today's format."""
    lines.seek(0)
    for place, line in enumerate(lines):
        entry: Entry
        with _refusing_faults(path, "versions", place):
            if file_format == "demur-calibrations-1":
                entry = _Format1Version.model_validate_json(line).upgraded().upgraded()
            elif file_format == "demur-calibrations-2":
                entry = _Format2Version.model_validate_json(line).upgraded()
            elif line.startswith(b'{"audit_of"'):
                entry = AuditRecords.model_validate_json(line)
            else:
                entry = ExportedVersion.model_validate_json(line)
        yield entry


@contextmanager
def _naming_the_file(action: str, path: Path) -> Iterator[None]:
    """Turn an OSError into a refusal that names the file, and is still an OSError."""
    try:
        yield
    except OSError as error:
        kind = _FILE_ERRORS.get(type(error), UnusableFileError)
        refusal = kind(f"Cannot {action} {path}: {error.strerror}.")
        refusal.errno = error.errno
        raise refusal from None


@contextmanager
def _refusing_faults(path: Path, *place: str | int) -> Iterator[None]:
    """Turn a fault in the file's content into a FileError. `place` is the path to the part being read."""
    try:
        yield
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        location = "/".join(map(str, (*place, *fault["loc"])))
        problem = f"{location} {fault['msg']}"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    else:
        return
    raise FileError(
        f"{path} is not a whole export of calibrations that this release reads: {excerpt(problem, 200)}."
    ) from None
