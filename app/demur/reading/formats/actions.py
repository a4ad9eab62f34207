"""Reads an episode's actions as robot stacks write them: a tensor, or a record for each step.

A record's fields become columns in a fixed order: the parts of an end-effector action, and then the keys with
a dot, such as `elbow.pos`, sorted. Numbers under any other key are bookkeeping, or are refused.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.errors import excerpt
from demur.reading.wire.tensors import decode_tensor, is_encoded
from demur_core.errors import InputError

# Each part of an end-effector action, in column order, with its spellings.
_PARTS = (
    ("world_vector",),
    ("delta_x",),
    ("delta_y",),
    ("delta_z",),
    ("rot_axangle", "rotation_delta"),
    ("gripper", "open_gripper", "gripper_closedness_action"),
    ("base_displacement_vector",),
    ("base_displacement_vertical_rotation",),
)
_SPELLINGS = frozenset(key for part in _PARTS for key in part)
# Numbers that recorders keep beside an action, and that move nothing.
_BOOKKEEPING = re.compile(
    r"terminate(_episode)?|terminated|truncated|done|success|reward|discount|is_(first|last|terminal)|info"
    r"|meta(data)?|t|episode|frame|step|seq|task|(\w+_)?(id|idx|index|time|timestamp|timestep|timing|ms|ns)"
)


class Actions(NamedTuple):
    """Holds actions as `[T,D]` rows and, if they came as records, what their columns are."""

    rows: NDArray[Any]
    layout: str | None  # the records' fields and widths, which an episode must keep; None for a tensor
    widths: Mapping[str, int] = {}  # of those fields, in the order of the rows' columns
    may_be_out_of_order: bool = False  # the same robot's tensors may have the columns in another order

    def columns_of(self, keys: Sequence[str]) -> list[int]:
        """List the columns of `rows` so that the records' fields come in the order of `keys`."""
        if self.widths.keys() != set(keys):
            raise InputError((), f"must have the fields in action_keys: {excerpt(', '.join(keys), 200)}")
        ends = dict(zip(self.widths, accumulate(self.widths.values()), strict=True))
        columns: list[int] = []
        for key in keys:
            columns += range(ends[key] - self.widths[key], ends[key])
        return columns


def is_action_key(key: object) -> bool:
    """Say whether a record's key holds a part of the action."""
    return isinstance(key, str) and ("." in key or key in _SPELLINGS)


def read_actions(value: Any) -> Actions:
    """Read a tensor of actions, or a list of records that all have the same fields."""
    are_records = (
        isinstance(value, list) and value and isinstance(value[0], dict) and not is_encoded(value[0])
    )
    if not are_records:
        return Actions(decode_tensor(value), None)
    keys = _action_keys(value[0], 0)
    for step, record in enumerate(value):
        if _action_keys(record, step) != keys:
            raise InputError((step,), f"must have the first step's fields: {excerpt(', '.join(keys), 200)}")
    parts = [_read_field(value, key) for key in keys]
    widths = {key: part.shape[1] for key, part in zip(keys, parts, strict=True)}
    layout = " ".join(f"{key}[{width}]" for key, width in widths.items())
    # Sorted keys may be the work of a JSON writer, so only the usual parts in their usual order are trusted.
    is_usual = _SPELLINGS.issuperset(keys) and [key for key in value[0] if key in widths] == keys
    may_be_out_of_order = len(keys) > 1 and not is_usual
    return Actions(np.concatenate(parts, axis=1), layout, widths, may_be_out_of_order)


def _action_keys(record: Any, step: int) -> list[str]:
    """List the keys that hold a record's action, in column order. Refuse a record that is in doubt."""
    if not isinstance(record, dict):
        raise InputError((step,), "must be a record, like the first step")
    spellings = [[key for key in part if key in record] for part in _PARTS]
    motors = sorted(key for key in record if isinstance(key, str) and "." in key)
    if any(len(used) > 1 for used in spellings):
        raise InputError((step,), "gives a part of the action in two ways; keep one")
    for key in motors:
        if key.startswith(("observation.", "next.")):
            raise InputError((step, key), "belongs to a dataset's frame; send only the frame's action")
    for key in record.keys() - _SPELLINGS - {*motors}:
        if _holds_numbers(record[key]) and not _BOOKKEEPING.fullmatch(str(key)):
            raise InputError(
                (step, str(key)),
                "is no part of an action that Demur knows. If it moves the robot, give it a name with a dot, "
                "such as base.vel, and it will count; otherwise leave it out",
            )
    keys = [used[0] for used in spellings if used] + motors
    if not keys:
        raise InputError((step,), "needs world_vector, rot_axangle and gripper, or keys like <motor>.pos")
    return keys


def _holds_numbers(value: object) -> bool:
    """Say whether there is a number or a tensor anywhere inside a value."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, int | float) or is_encoded(value):
            return True
        if isinstance(value, dict):
            waiting.extend(value.values())
        elif isinstance(value, list):
            waiting.extend(value)
    return False


def _read_field(records: list[dict[str, Any]], key: str) -> NDArray[Any]:
    """Read one field of every record, as `[T, its width]`."""
    rows: list[NDArray[Any]] = []
    for step, record in enumerate(records):
        value = record[key]
        if not isinstance(value, list | dict):
            value = [value]
        try:
            rows.append(decode_tensor(value).astype(np.float64).ravel())
        except InputError as error:
            raise InputError((step, key), error.problem) from None
        if len(rows[-1]) != len(rows[0]):
            raise InputError((step, key), f"must keep its width, {len(rows[0])}")
    return np.stack(rows)
