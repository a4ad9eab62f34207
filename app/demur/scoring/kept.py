"""Packing scored bundles so that they can be stored, and reading them back as a request.

A bundle is what is sent as one: a row, an image with its objects, or a response with its claims. The audit
keeps the bundles that it picks, and calibrating in batches keeps each batch's. A kept bundle has its scores,
its prediction and what a label is compared with. Of the input it has only the form: what the input was like,
without its content.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from demur.reading.cost import Cost
from demur.scoring.items.scored import LEARNED, NOVELTY, Items
from demur.scoring.items.traits import GateDependencies, KeptTraits, Traits, to_keep
from demur.scoring.items.views import Bundles, ClassView, Groups, TargetView
from demur.scoring.kinds import copies
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.forms import FixedTraits, Form
from demur.scoring.kinds.measurement import Measurement
from demur.scoring.kinds.memberships import Membership
from demur.scoring.kinds.table import KINDS
from demur.scoring.runtime import Runtime
from demur_core.arrays import Array, Floats, Integers, host
from demur_core.caching import computed_once


class KeptBundle(NamedTuple):
    """Holds what is kept of one bundle.

    All but the form is plain values for MessagePack. Their order is part of the store's format.
    """

    form: bytes  # a `Layout`, as JSON
    numbers: bytes  # a row of float64 for each item, as the layout has it
    predictions: list[Any]  # of its items
    particulars: Any  # whatever else its kind's `restore` needs
    fingerprint: Sequence[int] | None  # which its exact copies share
    features: bytes | None
    segment: str | None
    subject: str | None


class Layout(NamedTuple):
    """Holds all that bundles from like requests share. Its names are part of the store's format."""

    kind: str
    scoring_revision: int
    options: dict[str, Any]
    context: str | None
    form: dict[str, Any]  # the kind's own
    column_names: dict[str, list[str]]
    scores: list[str]  # the first columns of the numbers
    shapes: dict[str, Sequence[int]]  # of an item's arrays, which follow them
    class_names: Sequence[str | int] | None
    order_is_guessed: bool
    n_features: int
    feature_type: str
    has_segment: bool

    @classmethod
    def read(cls, form: bytes) -> Self:
        """Read a layout from a kept bundle's form."""
        return cls(**orjson.loads(form))

    @property
    def setting(self) -> tuple[Any, ...]:
        """The values that bundles must share for their scores to mean the same."""
        # An option that was not given counts as one that an earlier release did not have.
        given = {name: value for name, value in self.options.items() if value is not None}
        return self.kind, self.scoring_revision, given, self.context

    def columns_in(self, numbers: bytes) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """Read items' numbers back, as their scores and their other arrays."""
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        table = np.frombuffer(numbers, "<f8").reshape(-1, len(self.scores) + sum(sizes))
        scores, *parts, _ = np.split(table, np.cumsum([len(self.scores), *sizes]), axis=1)
        arrays = {
            name: part.reshape(len(table), *shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }
        return dict(zip(self.scores, scores.T, strict=True)), arrays


def keep(request: ScoreRequest, served: Measurement, bundles: Integers, runtime: Runtime) -> list[KeptBundle]:
    """Pack those bundles of a request. `served` is the whole request's measurement.

    A reply's scores may be less exact than a calibration's, so the bundles are measured again where need be.
    """
    count = len(bundles)
    is_whole = count == served.items.n_bundles
    part = request if is_whole else request.take(bundles)
    measured = served if is_whole and not served.is_quick else part.measure(runtime)
    items = measured.items

    scores = {name: values for name, values in items.scores.items() if name not in (LEARNED, NOVELTY)}
    arrays = _arrays_of(measured)
    numbers = _as_one_table(scores, arrays)
    features, feature_type = _features_of(request, served.items, bundles)

    view = items.class_view
    layout = Layout(
        kind=request.kind_name,
        scoring_revision=request.scoring_revision,
        options={option: getattr(request, option) for option in request.kept_options},
        context=request.context,
        form={},
        column_names=dict(request.column_names),
        scores=list(scores),
        shapes={name: array.shape[1:] for name, array in arrays.items()},
        class_names=None if view is None else view.names,
        order_is_guessed=view is not None and view.order_is_guessed,
        n_features=request.n_features(),
        feature_type=feature_type,
        has_segment=request.segments is not None,
    )._asdict()
    forms = [orjson.dumps(layout | {"form": form._asdict()}) for form in part.forms(runtime)]
    if len(forms) < count:  # one form stands for all the bundles
        forms *= count

    starts = range(count + 1) if items.bundles is None else np.cumsum([0, *items.bundles.sizes]).tolist()
    predictions = _plain_predictions(measured)
    return list(
        map(
            KeptBundle,
            forms,
            (numbers[start:end].tobytes() for start, end in pairwise(starts)),
            (predictions[start:end] for start, end in pairwise(starts)),
            measured.particulars() if measured.particulars else [None] * count,
            map(copies.as_stored, part.fingerprints() or [None] * count),
            features,
            names_of(request.segments, bundles),
            names_of(request.subjects, bundles),
        )
    )


def _as_one_table(scores: Mapping[str, Floats], arrays: Mapping[str, NDArray[Any]]) -> Floats:
    """Give each item one row of float64: its scores, and then each of its arrays, flattened."""
    columns = [np.array(list(scores.values())).T]
    for array in arrays.values():
        columns.append(array.reshape(len(array), math.prod(array.shape[1:])))
    return np.concatenate(columns, axis=1, dtype="<f8")


def _arrays_of(measured: Measurement) -> dict[str, NDArray[Any]]:
    """Gather the arrays, other than scores, that have a row for each item."""
    items = measured.items
    arrays: dict[str, Array | None] = {"boxes": items.boxes}
    if (view := items.class_view) is not None:
        arrays |= {"probs": view.probs, "predicted": view.predicted}
    if items.targets is not None:
        arrays |= items.targets._asdict()
    return {name: host(values) for name, values in arrays.items() if values is not None}


def _plain_predictions(measured: Measurement) -> list[Any]:
    """Give each item's prediction as plain values, or None where there is none to keep."""
    predicted = measured.prediction
    if predicted is None or measured.pixels is not None:
        return [None] * len(measured.items)
    if isinstance(predicted, Sequence):
        plain = [each.tolist() if isinstance(each, np.ndarray) else each for each in predicted]
    else:
        plain = host(predicted).tolist()
    if measured.unknown is None:
        return plain
    return [None if is_unknown else each for each, is_unknown in zip(plain, measured.unknown, strict=True)]


def _features_of(request: ScoreRequest, items: Items, bundles: Integers) -> tuple[list[bytes | None], str]:
    """Give each bundle its one row of features, or its items' rows, and their type."""
    features = request.features
    if features is None:
        return [None] * len(bundles), ""
    feature_type = "<f4" if np.can_cast(features.dtype, np.float32) else "<f8"
    is_per_bundle = len(features) == items.n_bundles
    rows = (one if is_per_bundle else items.rows_of(one) for one in bundles[:, None])
    return [features[own].astype(feature_type).tobytes() for own in rows], feature_type


def names_of(membership: Membership | None, bundles: Integers) -> list[str | None]:
    """Name the segment or the subject of each of those bundles, or give None for each."""
    if membership is None:
        return [None] * len(bundles)
    return list(map(membership.name_of, bundles.tolist()))


def as_request(bundles: Sequence[KeptBundle]) -> ScoreRequest:
    """Make a request of kept bundles whose traits agree. It has no data, but is used like any other."""
    layouts = {form: Layout.read(form) for form in dict.fromkeys(each.form for each in bundles)}
    first = layouts[bundles[0].form]
    kind = _reading_back(KINDS[first.kind])
    sizes = [len(each.predictions) for each in bundles]
    request = kind.model_construct(
        set(),
        **kind.read_options(first.options),
        context=first.context,
        features=_joined_features(bundles, layouts, sizes),
        segments=membership_of([each.segment for each in bundles]),
        subjects=membership_of([each.subject for each in bundles]),
    )
    request.__dict__.update(kept=_Kept(bundles, layouts, sizes), column_names=first.column_names)
    return request


def _joined_features(
    bundles: Sequence[KeptBundle], layouts: Mapping[bytes, Layout], sizes: list[int]
) -> NDArray[Any] | None:
    """Stack the bundles' features, or return None unless all of them have features of one width."""
    widths = {layout.n_features for layout in layouts.values()}
    width = max(widths)
    if len(widths) > 1 or width == 0:
        return None
    parts = [
        np.frombuffer(each.features or b"", layouts[each.form].feature_type).reshape(-1, width)
        for each in bundles
    ]
    if any(len(part) != 1 for part in parts):  # they are for each item
        parts = [np.broadcast_to(part, (size, width)) for part, size in zip(parts, sizes, strict=True)]
    return np.concatenate(parts)


def membership_of(names: list[str | None]) -> Membership | None:
    """Make a request's `segments` or `subjects` from each bundle's name, unless some bundle has none."""
    return None if None in names else Membership(Groups.named(names), is_one_for_all=False)


class _Kept(NamedTuple):
    """Holds the bundles that a request reads back, their layouts by form, and how many items each has."""

    bundles: Sequence[KeptBundle]
    layouts: Mapping[bytes, Layout]
    sizes: list[int]

    def columns(self) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """Give the items' scores, and their other arrays. An item has NaN for any that its layout lacks."""
        form_of_item = Groups.named(each.form for each in self.bundles).of.repeat(self.sizes)
        numbers: dict[bytes, list[bytes]] = {form: [] for form in self.layouts}
        for each in self.bundles:
            numbers[each.form].append(each.numbers)
        scores: dict[str, Floats] = {}
        arrays: dict[str, Floats] = {}
        for place, (form, layout) in enumerate(self.layouts.items()):
            rows = np.flatnonzero(form_of_item == place)
            scores_of_form, arrays_of_form = layout.columns_in(b"".join(numbers[form]))
            _fill_rows(scores, rows, scores_of_form, len(form_of_item))
            _fill_rows(arrays, rows, arrays_of_form, len(form_of_item))
        return scores, arrays


def _fill_rows(whole: dict[str, Floats], rows: Integers, part: Mapping[str, Floats], n_items: int) -> None:
    """Write each array of `part` into those rows of its namesake in `whole`, which starts as all NaN."""
    for name, values in part.items():
        if name not in whole:
            whole[name] = np.full((n_items, *values.shape[1:]), np.nan)
        whole[name][rows] = values.reshape(len(rows), *whole[name].shape[1:])


class _ReadBack(ScoreRequest):
    """Overrides each method of a kind that reads the data, to read kept bundles in its place."""

    @computed_once
    def kept(self) -> _Kept:
        raise NotImplementedError("as_request fills this in")

    def forms(self, runtime: Runtime) -> Sequence[Form]:
        forms: dict[bytes, Any] = {
            form: SimpleNamespace(**layout.form) for form, layout in self.kept.layouts.items()
        }
        return [forms[each.form] for each in self.kept.bundles]

    def traits(self, reads: GateDependencies, runtime: Runtime) -> Traits:
        layouts = list(self.kept.layouts.values())
        if tuple(layouts[0].form) != FixedTraits._fields:
            return super().traits(reads, runtime)
        traits = ScoreRequest.traits(self, reads, runtime) | FixedTraits(**layouts[0].form).traits()
        for layout in layouts[1:]:  # what any of them tells, such as the names of columns, binds
            own = FixedTraits(**layout.form).traits()
            traits |= {name: own[name] for name in to_keep(own).keys() - to_keep(traits).keys()}
        return traits

    def measure(self, runtime: Runtime) -> Measurement:
        bundles, layouts, sizes = self.kept
        layout = layouts[bundles[0].form]
        scores, arrays = self.kept.columns()
        items = Items(scores, boxes=arrays.get("boxes"))
        if self.bundles_of_items is not None:
            items.bundles = Bundles(*self.bundles_of_items, sizes)
        if "mean" in arrays:
            items.targets = TargetView(*map(arrays.get, TargetView._fields))  # type: ignore[arg-type]
        if "probs" in arrays and arrays["predicted"].ndim == 1:
            items.classes = ClassView(
                arrays["probs"], arrays["predicted"].astype(np.int64), layout.class_names
            )
        elif "probs" in arrays:
            flags = arrays["predicted"].astype(np.bool_)
            items.multi_label = ClassView(arrays["probs"], flags, layout.class_names, layout.order_is_guessed)
        predictions = [prediction for each in bundles for prediction in each.predictions]
        return self.restore(items, predictions, [each.particulars for each in bundles], runtime)

    def fingerprints(self) -> Sequence[Hashable]:
        return [copies.from_stored(each.fingerprint) for each in self.kept.bundles]

    def in_order_of(self, options: Mapping[str, Any], kept: KeptTraits) -> Self:
        return self

    def check_size(self, replying: bool) -> None:
        """Refuse nothing, since the store's limits have bounded the size already."""

    def measuring_cost(self) -> Cost:
        return Cost(1e-5 * len(self.kept.bundles))


@cache
def _reading_back(kind: type[ScoreRequest]) -> type[ScoreRequest]:
    """Make the subclass of a kind that reads kept bundles."""
    return type(f"Kept{kind.__name__}", (_ReadBack, kind), {"__module__": __name__})
