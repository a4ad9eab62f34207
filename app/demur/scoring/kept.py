"""Measured bundles in a form that can be stored, and a request that measures them again by reading them.

A bundle keeps its scores, its prediction and what a label is compared with. Of the input it keeps only the
form, which many bundles share.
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
from demur.scoring.items.traits import Kept, Reads, Traits, to_keep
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
    """All but the form is plain values for MessagePack. Their order is part of the store's format."""

    form: bytes  # a `Layout`, as JSON
    numbers: bytes  # a row of float64 for each item, as the layout has it
    predictions: list[Any]  # of its items
    particulars: Any
    fingerprint: Sequence[int] | None
    features: bytes | None
    segment: str | None
    subject: str | None


class Layout(NamedTuple):
    """All that bundles from like requests share. Its names are part of the store's format."""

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
        return cls(**orjson.loads(form))

    @property
    def setting(self) -> tuple[Any, ...]:
        """Give what bundles must share for their scores to mean the same."""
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
    """Give those bundles of a request that has been scored for a reply, with the scores of `measure`."""
    is_whole = len(bundles) == served.items.n_bundles
    part = request if is_whole else request.take(bundles)
    measured = served if is_whole and not served.is_quick else part.measure(runtime)
    items, count = measured.items, len(bundles)

    scores = {name: values for name, values in items.scores.items() if name not in (LEARNED, NOVELTY)}
    arrays = _arrays_of(measured)
    columns = [np.array(list(scores.values())).T]
    columns += [each.reshape(len(each), math.prod(each.shape[1:])) for each in arrays.values()]
    numbers = np.concatenate(columns, axis=1, dtype="<f8")
    features, feature_type = _features_of(request, served.items, bundles)

    view = items.class_view
    shared = Layout(
        request.kind_name,
        request.scoring_revision,
        {option: getattr(request, option) for option in request.kept_options},
        request.context,
        {},
        dict(request.column_names),
        list(scores),
        {name: each.shape[1:] for name, each in arrays.items()},
        view and view.names,
        bool(view and view.order_is_guessed),
        request.n_features(),
        feature_type,
        request.segments is not None,
    )._asdict()
    forms = [orjson.dumps(shared | {"form": each._asdict()}) for each in part.forms(runtime)]

    starts = range(count + 1) if items.bundles is None else np.cumsum([0, *items.bundles.sizes]).tolist()
    predictions = _plain_predictions(measured)
    return list(
        map(
            KeptBundle,
            forms * count if len(forms) < count else forms,
            (numbers[start:end].tobytes() for start, end in pairwise(starts)),
            (predictions[start:end] for start, end in pairwise(starts)),
            measured.particulars() if measured.particulars else [None] * count,
            map(copies.as_stored, part.fingerprints() or [None] * count),
            features,
            _names_of(request.segments, bundles),
            _names_of(request.subjects, bundles),
        )
    )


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


def _names_of(membership: Membership | None, bundles: Integers) -> Sequence[str | None]:
    if membership is None:
        return [None] * len(bundles)
    return list(map(membership.name_of, bundles.tolist()))


def as_request(bundles: Sequence[KeptBundle]) -> ScoreRequest:
    """Make a request of kept bundles whose traits agree. It goes the way of any other, and has no data."""
    layouts = {form: Layout.read(form) for form in dict.fromkeys(each.form for each in bundles)}
    first = layouts[bundles[0].form]
    kind = _reading_back(KINDS[first.kind])
    sizes = [len(each.predictions) for each in bundles]
    request = kind.model_construct(
        set(),
        **kind.read_options(first.options),
        context=first.context,
        features=_joined_features(bundles, layouts, sizes),
        segments=_membership([each.segment for each in bundles]),
        subjects=_membership([each.subject for each in bundles]),
    )
    request.__dict__.update(kept=_Kept(bundles, layouts, sizes), column_names=first.column_names)
    return request


def _joined_features(
    bundles: Sequence[KeptBundle], layouts: Mapping[bytes, Layout], sizes: list[int]
) -> NDArray[Any] | None:
    widths = {layout.n_features for layout in layouts.values()}
    if len(widths) > 1 or not (width := widths.pop()):
        return None
    parts = [
        np.frombuffer(each.features or b"", layouts[each.form].feature_type).reshape(-1, width)
        for each in bundles
    ]
    if any(len(part) != 1 for part in parts):  # they are for each item
        parts = [np.broadcast_to(part, (size, width)) for part, size in zip(parts, sizes, strict=True)]
    return np.concatenate(parts)


def _membership(names: list[str | None]) -> Membership | None:
    return None if None in names else Membership(Groups.named(names), is_one_for_all=False)


class _Kept(NamedTuple):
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
            for whole, own in zip((scores, arrays), layout.columns_in(b"".join(numbers[form])), strict=True):
                for name, values in own.items():
                    if name not in whole:
                        whole[name] = np.full((len(form_of_item), *values.shape[1:]), np.nan)
                    whole[name][rows] = values.reshape(len(rows), *whole[name].shape[1:])
        return scores, arrays


class _ReadBack(ScoreRequest):
    """Stands before a kind, and takes from kept bundles whatever that would take from its data."""

    @computed_once
    def kept(self) -> _Kept:
        raise NotImplementedError("as_request fills this in")

    def forms(self, runtime: Runtime) -> Sequence[Form]:
        forms: dict[bytes, Any] = {
            form: SimpleNamespace(**layout.form) for form, layout in self.kept.layouts.items()
        }
        return [forms[each.form] for each in self.kept.bundles]

    def traits(self, reads: Reads, runtime: Runtime) -> Traits:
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

    def in_order_of(self, options: Mapping[str, Any], kept: Kept) -> Self:
        return self

    def check_size(self, replying: bool) -> None:
        """The store's limits have bounded it."""

    def measuring_cost(self) -> Cost:
        return Cost(1e-5 * len(self.kept.bundles))


@cache
def _reading_back(kind: type[ScoreRequest]) -> type[ScoreRequest]:
    return type(f"Kept{kind.__name__}", (_ReadBack, kind), {"__module__": __name__})
