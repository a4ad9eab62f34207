"""Actions as robot stacks write them: a tensor, or a record per step."""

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
    rows: NDArray[Any]
    layout: str | None  # the records' fields and widths, which must not change within an episode
    widths: Mapping[str, int] = {}  # of those fields, in the order of the rows' columns
    may_be_out_of_order: bool = False  # beside the same robot's tensors

    def columns_of(self, keys: Sequence[str]) -> list[int]:
        """The records' columns, with their fields in this order."""
        if self.widths.keys() != set(keys):
            raise InputError((), f"must have the fields in action_keys: {excerpt(', '.join(keys), 200)}")
        ends = dict(zip(self.widths, accumulate(self.widths.values()), strict=True))
        return [column for key in keys for column in range(ends[key] - self.widths[key], ends[key])]


def is_action_key(key: object) -> bool:
    return isinstance(key, str) and ("." in key or key in _SPELLINGS)


def read_actions(value: Any) -> Actions:
    if not (isinstance(value, list) and value and isinstance(value[0], dict) and not is_encoded(value[0])):
        return Actions(decode_tensor(value), None)
    keys = _keys(value[0], 0)
    for step, record in enumerate(value):
        if _keys(record, step) != keys:
            raise InputError((step,), f"must have the first step's fields: {excerpt(', '.join(keys), 200)}")
    parts = [_field(value, key) for key in keys]
    widths = {key: part.shape[1] for key, part in zip(keys, parts, strict=True)}
    layout = " ".join(f"{key}[{width}]" for key, width in widths.items())
    # Sorted keys may be the work of a JSON writer, so only the usual parts in their usual order are trusted.
    is_usual = _SPELLINGS.issuperset(keys) and [key for key in value[0] if key in widths] == keys
    return Actions(np.concatenate(parts, axis=1), layout, widths, len(keys) > 1 and not is_usual)


def _keys(record: Any, step: int) -> list[str]:
    if not isinstance(record, dict):
        raise InputError((step,), "must be a record, like the first step")
    spellings = [[key for key in part if key in record] for part in _PARTS]
    motors = sorted(key for key in record if isinstance(key, str) and "." in key)
    if any(len(found) > 1 for found in spellings):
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
    keys = [found[0] for found in spellings if found] + motors
    if not keys:
        raise InputError((step,), "needs world_vector, rot_axangle and gripper, or keys like <motor>.pos")
    return keys


def _holds_numbers(value: object) -> bool:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), int | float) or is_encoded(value):
            return True
        waiting.extend(
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        )
    return False


def _field(records: list[dict[str, Any]], key: str) -> NDArray[Any]:
    rows: list[NDArray[Any]] = []
    for step, record in enumerate(records):
        value = record[key]
        try:
            rows.append(
                decode_tensor(value if isinstance(value, list | dict) else [value]).astype(np.float64).ravel()
            )
        except InputError as error:
            raise InputError((step, key), error.problem) from None
        if len(rows[-1]) != len(rows[0]):
            raise InputError((step, key), f"must keep its width, {len(rows[0])}")
    return np.stack(rows)
