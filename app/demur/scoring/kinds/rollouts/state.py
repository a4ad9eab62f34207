"""Packs the opaque string that a streaming client holds between calls, so that the server need hold nothing.

The string is base64 of a checksum and a MessagePack tuple. It comes back from outside, so all of it is
validated before it is used.
"""

import math
import zlib
from typing import Annotated, Final, NamedTuple

import msgpack
import numpy as np
import pybase64
from pydantic import Field, TypeAdapter

from demur.reading.wire.fields import REFERENCE_PATTERN
from demur.scoring.items.episodes import Alarm, EpisodeMemory
from demur_core.arrays import Floats
from demur_core.checks import MAX_MAGNITUDE, are_within
from demur_core.errors import InputError
from demur_core.rollouts.episode import Progress
from demur_core.rollouts.motion import Motion
from demur_core.rollouts.signals import Signal

# Seeding the checksum with the format's number turns a state of another format into a malformed one.
_FORMAT = 3
_CHECKSUM_BYTES = 4
_DOUBLE = np.dtype("<f8")
_LARGEST_TOTAL = MAX_MAGNITUDE * 2**50  # room for a sum over very many steps, and still far from overflow
# A motion is packed as rows: its totals, and then its most recent steps.
_N_TOTALS = 3
_MOST_RECENT_STEPS = 3


class StreamState(NamedTuple):
    """Holds all that the next call needs of an episode's earlier steps."""

    options: int  # a checksum of the options that shape the scores
    calls: int  # so far
    calibration: str | None  # name@version
    alarm: Alarm | None
    is_stopped: bool  # some call has abstained, so that an episode's stop is counted once
    segment: str | None
    action_layout: str | None
    shapes: dict[str, list[int]]  # of one step of each stream
    progress: Progress
    memories: dict[str, EpisodeMemory]  # of the learned score and of novelty


_Count = Annotated[int, Field(ge=0, lt=2**40)]
_Sum = Annotated[float, Field(lt=math.inf)]
_Shape = Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1, max_length=3)]
_Packed = tuple[
    int,  # options
    _Count,  # calls
    Annotated[str, Field(pattern=REFERENCE_PATTERN)] | None,  # calibration
    tuple[_Count, str | None] | None,  # alarm
    bool,  # is_stopped
    str | None,  # segment
    str | None,  # action_layout
    dict[str, _Shape],  # shapes
    dict[str, tuple[_Count, bytes, _Count]],  # progress.motions
    tuple[_Shape, bytes] | None,  # progress.last_plan
    dict[str, tuple[_Count, _Count | None, _Count | None, _Sum, _Sum, _Sum]],  # progress.signals
    _Count,  # progress.feature_steps
    dict[str, tuple[_Count, Annotated[float, Field(le=2)], bytes, list[bytes] | None]],  # memories
]
_N_PLAIN_FIELDS: Final = 8  # the first of those, which are a state's own fields as they are
_PACKED = TypeAdapter[_Packed](_Packed).validator


def encode_state(state: StreamState) -> str:
    """Pack a state as the string for a reply."""
    progress = state.progress
    plan = progress.last_plan
    motions, memories = {}, {}
    for stream, (steps, recent, totals, stall) in progress.motions.items():
        motions[stream] = steps, _to_bytes(totals) + _to_bytes(recent), stall
    for name, (ticks, peak, values, waiting) in state.memories.items():
        packed_waiting = None if waiting is None else list(map(_to_bytes, waiting))
        memories[name] = ticks, peak, _to_bytes(values), packed_waiting
    packed_plan = None if plan is None else (plan.shape, _to_bytes(plan))
    payload = msgpack.packb(
        (*state[:_N_PLAIN_FIELDS], motions, packed_plan, progress.signals, progress.feature_steps, memories)
    )
    return pybase64.b64encode_as_string(_checksum(payload) + payload)


def decode_state(text: object) -> StreamState:
    """Unpack the string of an earlier reply, and refuse one that was changed or is of another format."""
    try:
        raw = pybase64.b64decode(text if isinstance(text, str) else "", validate=True)
        payload = raw[_CHECKSUM_BYTES:]
        if raw[:_CHECKSUM_BYTES] != _checksum(payload):
            raise ValueError("checksum")
        return _unpack(_PACKED.validate_python(msgpack.unpackb(payload, use_list=False)))
    except (ValueError, KeyError, msgpack.UnpackException):
        raise InputError((), "is not a state that Demur gave; send the last reply's, unchanged") from None


def _unpack(packed: _Packed) -> StreamState:
    """Rebuild a state from its validated tuple.

    Raise a `ValueError` or `KeyError` if its parts do not fit.
    """
    options, calls, calibration, alarm, is_stopped, segment, layout, shapes = packed[:_N_PLAIN_FIELDS]
    packed_motions, plan, packed_signals, feature_steps, packed_memories = packed[_N_PLAIN_FIELDS:]
    motions = {}
    for stream, (steps, numbers, stall) in packed_motions.items():
        (width,) = shapes[stream]
        rows = _array(numbers, [_N_TOTALS + min(steps, _MOST_RECENT_STEPS), width])
        motions[stream] = Motion(steps, rows[_N_TOTALS:], rows[:_N_TOTALS], stall)
    signals = {name: Signal(*fields) for name, fields in packed_signals.items()}
    last_plan = None if plan is None else _array(plan[1], plan[0])
    memories = {}
    for name, (ticks, peak, values, waiting) in packed_memories.items():
        rows_ahead = None if waiting is None else [np.frombuffer(each, _DOUBLE) for each in waiting]
        memories[name] = EpisodeMemory(ticks, peak, _numbers(values), rows_ahead)
    progress = Progress(motions, last_plan, signals, feature_steps)
    raised = None if alarm is None else Alarm(*alarm)
    return StreamState(
        options, calls, calibration, raised, is_stopped, segment, layout, shapes, progress, memories
    )


def _checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload, _FORMAT).to_bytes(_CHECKSUM_BYTES, "little")


def _to_bytes(values: Floats) -> bytes:
    return values.astype(_DOUBLE, copy=False).tobytes()


def _numbers(data: bytes) -> Floats:
    """Read bytes as a flat view of finite numbers."""
    values = np.frombuffer(data, _DOUBLE)
    if not np.isfinite(values).all():
        raise ValueError("not numbers")
    return values


def _array(data: bytes, shape: list[int]) -> Floats:
    """Copy bytes into an array of that shape, whose numbers cannot overflow in later sums."""
    values = np.frombuffer(data, _DOUBLE).astype(np.float64)
    if not are_within(values, _LARGEST_TOTAL):
        raise ValueError("not such an array")
    return values.reshape(shape)  # which raises ValueError too
