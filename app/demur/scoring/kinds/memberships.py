"""Reads `segments` and `subjects`, which each name the group that every bundle belongs to.

A bundle is what is sent as one: a row, an image or a response. A segment, such as a customer, may have a gate
of its own. The bundles of one subject, such as a patient, count as one draw.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import PlainValidator

from demur.reading.wire.fields import JsonNumpyTensor, OpenInferenceTensor, as_identifier, at_path
from demur.reading.wire.tensors import decode_tensor, is_encoded
from demur.scoring.items.scored import Items
from demur.scoring.items.views import Groups
from demur_core.errors import InputError, TooLargeError

MAX_SEGMENTS = 10_000
MAX_NAME_LENGTH = 200
MAX_SUBJECTS = 4_000_000
_MOST_BUNDLES = 2**24


class Membership(NamedTuple):
    """The group of each bundle, or one group for all of them."""

    groups: Groups
    is_one_for_all: bool

    def name_of(self, bundle: int) -> str:
        """Return the name of one bundle's group."""
        group = 0 if self.is_one_for_all else self.groups.of[bundle]
        name: str = self.groups.names[group]
        return name

    def of(self, items: Items, field: str) -> Groups:
        """Give each bundle of these items its group. `field` is named if the counts differ."""
        count = items.n_bundles
        if self.is_one_for_all:
            return Groups(self.groups.names, np.zeros(count, np.int64))
        if len(self.groups.of) != count:
            bundles = f"{items.bundles.name}s" if items.bundles else "items"
            raise InputError(
                (field,),
                f"has {len(self.groups.of)} entries for {count} {bundles}; give one for each, or one for all",
            )
        return self.groups

    def seconds(self) -> float:
        """Estimate what deciding by segment adds."""
        return 1e-4 * (len(self.groups.names) - 1) + 3e-7 * len(self.groups.of)


def _name(value: object) -> str:
    """Read a group's name as text. 7 and "7" are one group, as they are one key in a reply."""
    name = str(as_identifier(value))
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError((), f"must be a name of 1 to {MAX_NAME_LENGTH} characters")
    return name


def _read(value: object, most_names: int) -> Membership:
    """Read one name for all the bundles, or a name for each as a list, a tensor or a table of one column."""
    if is_encoded(value):
        value = _tensor_as_list(value)
    elif isinstance(value, list) and all(isinstance(row, list) and len(row) == 1 for row in value):
        value = [only for (only,) in value]
    if not isinstance(value, list):
        return Membership(Groups([_name(value)], np.zeros(0, np.int64)), is_one_for_all=True)
    if not set(map(type, value)) <= {str, int, float}:
        stray = next(number for number, entry in enumerate(value) if type(entry) not in (str, int, float))
        raise InputError((stray,), "must be text or a 64-bit whole number")
    as_sent = Groups.named(value)
    if len(as_sent.names) > most_names:
        raise TooLargeError((), f"has {len(as_sent.names)} different names; the limit is {most_names}")
    try:
        as_text = Groups.named(map(_name, as_sent.names))
    except InputError:  # only the distinct names were checked, so find the entry that has the bad one
        for number, entry in enumerate(value):
            with at_path(number):
                _name(entry)
        raise
    return Membership(as_text.take(as_sent.of), is_one_for_all=False)


def _tensor_as_list(value: object) -> Any:
    """Decode a tensor of names as a list, which is flat if the tensor has one column."""
    tensor = decode_tensor(value)
    if tensor.size > _MOST_BUNDLES:
        raise TooLargeError((), f"has over {_MOST_BUNDLES} entries")
    if tensor.shape[1:] == (1,):
        tensor = tensor[:, 0]
    return tensor.tolist()


def read_segments(value: object) -> Membership:
    return _read(value, MAX_SEGMENTS)


def read_subjects(value: object) -> Membership:
    return _read(value, MAX_SUBJECTS)


_Forms = str | int | list[str | int] | OpenInferenceTensor | JsonNumpyTensor
SegmentsField = Annotated[Membership, PlainValidator(read_segments, json_schema_input_type=_Forms)]
SubjectsField = Annotated[Membership, PlainValidator(read_subjects, json_schema_input_type=_Forms)]
