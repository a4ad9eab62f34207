"""The file that an export is: JSON, with a digest of everything in it."""

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from demur.calibration.stored_arrays import unpack
from demur.calibration.watch import Watch
from demur.errors import FileError, excerpt
from demur.store.released_format import in_format_2, in_format_3
from demur.store.versions import identity
from demur.wire.fields import NAME_PATTERN
from demur_core.calibration.monitoring import REFUTES

_Name = Annotated[str, Field(pattern=NAME_PATTERN)]
_Number = Annotated[int, Field(ge=1, lt=10**9)]
_Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")


class _Numbered(_Part):
    name: _Name
    version: _Number
    created_at: str = Field(max_length=32)
    definition: str


class _StoredVersion(_Numbered):
    identity: str = Field(max_length=64)
    violated: bool
    violated_segments: str
    arrays: bytes
    fitted: bytes | None
    watch: str | None


class ExportedVersion(_StoredVersion):
    """As it is stored, so that one which this release cannot read is still backed up whole."""

    batches: dict[_Digest, _Digest | None]  # of feedback: the content under each id
    subjects: list[_Digest]


class Activation(_Part):
    version: _Number
    at: float = Field(allow_inf_nan=False)  # seconds since 1970; 0 where release 0.1.0 served its newest


class Export(_Part):
    format: Literal["demur-calibrations-3"] = "demur-calibrations-3"
    last_versions: dict[_Name, _Number]
    active: dict[_Name, Activation]
    versions: list[ExportedVersion]


class _SecondVersion(_StoredVersion):
    feedback_ids: list[_Digest]

    def upgraded(self) -> ExportedVersion:
        fields = self.model_dump(exclude={"feedback_ids"}) | {"definition": in_format_3(self.definition)}
        return ExportedVersion(**fields, batches=dict.fromkeys(self.feedback_ids), subjects=[])


class _SecondExport(_Part):
    """What release 0.2.0 wrote."""

    format: Literal["demur-calibrations-2"] = "demur-calibrations-2"
    last_versions: dict[_Name, _Number]
    active: dict[_Name, Activation]
    versions: list[_SecondVersion]

    def upgraded(self) -> Export:
        versions = [each.upgraded() for each in self.versions]
        return Export(last_versions=self.last_versions, active=self.active, versions=versions)


class _FirstVersion(_Numbered):
    digest: str
    evidence: bytes
    watch: Watch
    feedback_ids: list[_Digest]

    def upgraded(self) -> _SecondVersion:
        if self.digest != identity(self.created_at, self.definition):
            raise ValueError("it was changed after the export")
        unpack(self.evidence)
        violated = self.watch.violated or self.watch.evidence >= REFUTES  # its digest does not cover the flag
        return _SecondVersion(
            **self.model_dump(include={"name", "version", "created_at", "feedback_ids"}),
            definition=in_format_2(self.definition, self.evidence),
            identity=self.digest,
            violated=violated,
            violated_segments="[]",
            arrays=self.evidence,
            fitted=None,
            watch=self.watch.model_copy(update={"violated": violated}).model_dump_json(),
        )


class _FirstExport(_Part):
    """What release 0.1.0 wrote."""

    format: Literal["demur-calibrations-1"]
    last_versions: dict[_Name, _Number]
    versions: list[_FirstVersion]

    def upgraded(self) -> _SecondExport:
        if any(each.version > self.last_versions.get(each.name, 0) for each in self.versions):
            raise ValueError("it was changed after the export")
        in_order = sorted(self.versions, key=lambda each: each.version)
        active = {each.name: Activation(version=each.version, at=0) for each in in_order}
        versions = [each.upgraded() for each in self.versions]
        return _SecondExport(last_versions=self.last_versions, active=active, versions=versions)


def write_export(path: Path, export: Export) -> None:
    """Renamed only when whole: half a backup would pass for one, and cost the last good one."""
    content = export.model_dump(mode="json")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        with Path(scratch, path.name).open("w", encoding="utf-8") as output:
            json.dump(content | {"digest": _digest(content)}, output, indent=1)
            output.flush()
            os.fsync(output.fileno())
        Path(output.name).replace(path)


def read_export(path: Path) -> Export:
    try:
        return _parse(json.loads(path.read_bytes()))
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        problem = f"{'/'.join(map(str, fault['loc']))} {fault['msg']}"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise FileError(
        f"{path} is not a whole export of calibrations that this release reads: {excerpt(problem, 200)}."
    )


def _parse(content: Any) -> Export:
    if not isinstance(content, dict) or "format" not in content:
        raise ValueError("it names no format")
    if content["format"] == "demur-calibrations-1":
        return _FirstExport.model_validate_json(json.dumps(content)).upgraded().upgraded()
    if content.pop("digest", None) != _digest(content):
        raise ValueError("it was changed after the export")
    if content["format"] == "demur-calibrations-2":
        return _SecondExport.model_validate_json(json.dumps(content)).upgraded()
    return Export.model_validate_json(json.dumps(content))


def _digest(content: dict[str, Any]) -> str:
    """Of the content and not the text, so that other line endings or indentation change nothing."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
