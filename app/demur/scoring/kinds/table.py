"""The table of kinds. Routes, calibration and the API description are all drawn from it."""

from demur.reading.wire.body import Document
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.custom import CustomRequest
from demur.scoring.kinds.detections.request import DetectionsRequest
from demur.scoring.kinds.duq import DuqRequest
from demur.scoring.kinds.language.claims import ClaimsRequest
from demur.scoring.kinds.language.samples import SamplesRequest
from demur.scoring.kinds.logits import LogitsRequest
from demur.scoring.kinds.pixels import PixelsRequest
from demur.scoring.kinds.regression import RegressionRequest
from demur.scoring.kinds.rollouts.request import RolloutsRequest
from demur.scoring.kinds.tokens import TokensRequest
from demur_core.errors import InputError

KINDS: dict[str, type[ScoreRequest]] = {
    kind.kind_name: kind
    for kind in (
        LogitsRequest,
        TokensRequest,
        RegressionRequest,
        DuqRequest,
        CustomRequest,
        DetectionsRequest,
        PixelsRequest,
        RolloutsRequest,
        SamplesRequest,
        ClaimsRequest,
    )
}
_KIND_OF_FIELD = {field: name for name, kind in KINDS.items() for field in kind.data_fields}


def parse_request(document: Document, kind: str | None = None) -> ScoreRequest:
    """Read a scoring body as `kind`, else as its own `kind` field says, else by the field with its data."""
    stated = document.get("kind")
    if stated is not None and not (isinstance(stated, str) and stated in KINDS):
        raise InputError(("kind",), f"must be one of {', '.join(KINDS)}")
    if kind is not None and stated not in (None, kind):
        raise InputError(("kind",), f"must be {kind} here, or be left out")
    return KINDS[kind or stated or _kind_holding_data(document)].parse(document)


def _kind_holding_data(document: Document) -> str:
    """Name the one kind whose data field the document has."""
    kinds = {_KIND_OF_FIELD[field] for field in document if field in _KIND_OF_FIELD}
    if len(kinds) != 1:
        raise InputError((), f"must hold the data of one kind, in one of {', '.join(_KIND_OF_FIELD)}")
    return kinds.pop()
