"""Writes an operation's result in the three forms of a reply: JSON, MessagePack, and plain Python values.

All three hold the same numbers, with null for NaN. A server calls `encode`, and an `Engine` calls `as_plain`.
Most items share their decision with others, so each distinct decision is written only once, and then copied.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgpack
import numpy as np
import orjson
from pydantic import BaseModel

from demur.engine.replies.result import UQResult, with_nulls
from demur.scoring.items.decisions import DecisionRows
from demur.scoring.kinds.measurement import MOMENTS
from demur_core.arrays import Array, as_lists, host, is_tensor

Result = UQResult | BaseModel | dict[str, Any] | None

JSON, MSGPACK = "application/json", "application/msgpack"
# With each decision once, and a tensor that says which one every item has.
DISTINCT_DECISIONS = f"{MSGPACK}; decisions=distinct"

_MSGPACK_NAMES = (MSGPACK, "application/x-msgpack", "application/vnd.msgpack")
_FEW_NUMBERS = 256  # for which a trip through JSON is the quickest way to plain values
_SCORES_PER_ITEM = 8  # roughly
_ARRAYS = ("prediction", *MOMENTS, "uncertainty", "chance_wrong", "mask", "pixel_uncertainty")
# NumPy's `dtype.kind` -> the Open Inference datatype that it is sent as, and that one's layout.
_DATATYPES = {"f": ("FP64", "<f8"), "i": ("INT64", "<i8"), "u": ("INT64", "<i8"), "b": ("BOOL", "?")}


@lru_cache(maxsize=64)
def media_type_for(accept: str) -> str:
    """Choose a reply's form by an Accept header: JSON, unless it ranks MessagePack higher."""
    if "msgpack" not in accept.lower():
        return JSON
    offers = []
    for offer in accept.lower().replace(" ", "").split(","):
        name, *settings = offer.split(";")
        quality = _quality_in(settings)
        if name == JSON:
            offers.append((quality, JSON))
        elif name in _MSGPACK_NAMES and quality not in ("", "0"):
            media_type = DISTINCT_DECISIONS if "decisions=distinct" in settings else MSGPACK
            offers.append((quality, media_type))
    _, best = max(offers, key=lambda offer: offer[0], default=("", JSON))
    return best


def _quality_in(settings: Sequence[str]) -> str:
    """Return an offer's `q` as text without trailing zeros. Such decimals sort as their numbers do."""
    for setting in settings:
        if setting.startswith("q="):
            return setting.removeprefix("q=").rstrip("0").rstrip(".")
    return "1"


def encode(result: Result, media_type: str) -> bytes:
    """Write a reply's body."""
    if result is None:
        return b""
    if media_type == JSON:
        return as_json(result)
    if not isinstance(result, UQResult):
        return msgpack.packb(as_plain(result))
    reply = _laid_out(result, _as_tensor)
    reply["details"] = _through_json(reply["details"])
    rows = result.decision_rows()
    if rows is None:
        return msgpack.packb(reply, default=_as_writable)
    if media_type == DISTINCT_DECISIONS:
        reply["decisions"] = {"distinct": rows.distinct, "of_item": _as_tensor(rows.places())}
    elif rows.of_item is None:
        reply["decisions"] = rows.distinct
    else:
        return _with_repeated_decisions(reply, rows)
    return msgpack.packb(reply, default=_as_writable)


def _with_repeated_decisions(reply: dict[str, Any], rows: DecisionRows) -> bytes:
    """Write MessagePack, packing each distinct decision only once."""
    packer = msgpack.Packer(default=_as_writable)
    pieces = [packer.pack_map_header(len(reply))]
    for name, value in reply.items():
        pieces.append(packer.pack(name))
        if name == "decisions":
            decisions = rows.spread(list(map(packer.pack, rows.distinct)))
            pieces += packer.pack_array_header(len(decisions)), b"".join(decisions)
        else:
            pieces.append(packer.pack(value))
    return b"".join(pieces)


def as_json(result: Result) -> bytes:
    """Write strict JSON, in which NaN and infinity are null."""
    if isinstance(result, BaseModel):
        return result.model_dump_json().encode()
    if isinstance(result, UQResult):
        rows = result.decision_rows()
        result = _laid_out(result)
        result["decisions"] = None if rows is None else _rows_for_json(rows)
    return orjson.dumps(result, _as_writable, orjson.OPT_SERIALIZE_NUMPY)


def as_plain(result: Result) -> Any:
    """Give what parsing the JSON would, without writing large arrays as text."""
    if result is None:
        return None
    if not isinstance(result, UQResult):
        return orjson.loads(as_json(result))
    if not result.has_numbers:
        reply = {"kind": result.kind, **result.parts}
    elif not result.has_pixel_maps and _n_numbers(result) <= _FEW_NUMBERS:
        return orjson.loads(as_json(result))
    else:
        reply = _laid_out(result, as_lists)
        reply["details"] = _through_json(reply["details"])
    rows = result.decision_rows()
    metadata = result.metadata
    reply["decisions"] = None if rows is None else rows.each()
    # A warning may be a subclass of str, which the trip through JSON makes plain.
    reply["metadata"] = _through_json(metadata) if metadata["warnings"] else metadata
    return reply


def _laid_out(result: UQResult, convert: Callable[[Array], Any] | None = None) -> dict[str, Any]:
    """Lay out a result's keys, but for its decisions, with each array converted."""
    reply = {"kind": result.kind, **result.parts, "decisions": None, "metadata": result.metadata}
    unknown = result.unknown
    if unknown is not None:  # a null then stands for a whole row
        for name in ("prediction", "mean", "probs"):
            if reply[name] is not None:
                reply[name] = with_nulls(_through_json(reply[name]), unknown)
    if convert is None:
        return reply
    for name in _ARRAYS:
        if isinstance(reply[name], np.ndarray) or is_tensor(reply[name]):
            reply[name] = convert(host(reply[name]))
        elif reply[name] is not None:
            reply[name] = _through_json(reply[name])
    if reply["scores"] is not None:
        reply["scores"] = {name: convert(values) for name, values in reply["scores"].items()}
    return reply


def _n_numbers(result: UQResult) -> int:
    """Estimate how many numbers a result holds, unless it has maps of pixels."""
    widest = result.parts["probs"]
    if widest is None:
        widest = result.parts["mean"]
    width = 0
    if widest is not None and widest.ndim > 1:
        width = widest.shape[1]
    return int(result.metadata["n_items"] * (width + _SCORES_PER_ITEM))


def _rows_for_json(rows: DecisionRows) -> Any:
    """Give the decisions for orjson to write, already as text if items share them."""
    if rows.of_item is None:
        return rows.distinct
    written = list(map(orjson.dumps, rows.distinct))
    return orjson.Fragment(b"[%b]" % b",".join(rows.spread(written)))


def _as_tensor(array: Array) -> dict[str, Any] | list[Any]:
    """Give an Open Inference tensor of bytes."""
    if array.size == 0:
        return list(array.tolist())
    datatype, layout = _DATATYPES[array.dtype.kind]
    return {"shape": array.shape, "datatype": datatype, "data": np.ascontiguousarray(array, layout).data}


def _through_json(value: Any) -> Any:
    """Turn a value into plain ones by writing it as JSON, and parsing that."""
    return (
        None if value is None else orjson.loads(orjson.dumps(value, _as_writable, orjson.OPT_SERIALIZE_NUMPY))
    )


def _as_writable(value: Any) -> Any:
    """Turn what an encoder cannot write as it lies into something that it can."""
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, Sequence):
        return list(value)
    array = host(value)
    if array is value and array.flags.c_contiguous:  # then it is the type that the encoder cannot write
        return array.tolist()
    return np.ascontiguousarray(array)
