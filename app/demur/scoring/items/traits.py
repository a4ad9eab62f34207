"""Traits: what a calibration remembers of its inputs, so that it answers nothing that is plainly unlike them.

A kind reports the traits of a request, by name. A calibration keeps what it saw of each, and `differences`
compares a later request with that. A trait of the whole request gets it refused, and a trait of single items
stops those items. A new check is one more trait.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import JsonValue

from demur.errors import excerpt
from demur_core.arrays import Flags, Integers
from demur_core.errors import InputError

# What a calibration has stored of each trait: a plain value, or {"any of": [...]} several; for a `Choice`,
# {"one of": [...]}; and for a `Range`, {"from": low, "to": high}.
KeptTraits = Mapping[str, JsonValue]
Span = tuple[float, float]  # the lowest and the highest; both are NaN where there is no value
NO_SPAN: Span = math.nan, math.nan

# Of two values that begin with so many like characters, a message shows only the last of those.
_LONG_SHARED_START = 70
_SHOWN_OF_SHARED_START = 40


class GateDependencies(NamedTuple):
    """What a gate depends on, and so which traits matter."""

    scores: Sequence[str] = ()  # the kind's own that have a threshold
    learned_from: Sequence[str] = ()  # those that a learned score is made of
    has_learned_score: bool = False
    features: bool = False  # a learned score or novelty reads them
    names_classes: bool = False  # its promise is for each class, or for chosen ones
    predictions: bool = True  # they were judged against labels, and not marked right or wrong by the caller
    may_abstain_freely: bool = False  # more abstentions can only help its promise
    true_classes: Sequence[Any] = ()  # of a detector's labels

    @property
    def all_scores(self) -> list[str]:
        """The kind's scores that the gate depends on, directly or through a learned score."""
        return [*self.scores, *self.learned_from]


class Outlier(NamedTuple):
    """A calibration's episode that lies outside the range of all the others."""

    number: int  # its place in the request
    trait: str


class Difference(NamedTuple):
    """One way in which a request is unlike its calibration."""

    was: str  # what the calibration was made with or on, as in "with n_classes 3"
    now: str  # what the request has instead
    remedy: str  # what to do, other than to send the same
    items: Flags | None = None  # those that differ; None where it is the whole request
    reason: Literal["unscorable", "novel"] = "unscorable"
    steps: Sequence[float] | None = None  # for episodes: from which control step each differs, if known


@dataclass(slots=True)
class Choice:
    """A trait with a few possible values. A request may have any that the calibration saw.

    None is no value: it is what a request has that does not tell, and it fits every calibration.
    """

    values: Sequence[JsonValue]
    remedy: str = "calibrate again for such requests"
    of_item: Integers | None = None  # each item's place in `values`, if single items can differ
    binds: bool = True  # whether a calibration on this request is to keep it
    required: JsonValue = None  # the one right value, if there is one, whatever the calibration saw
    are_phrases: bool = False  # each value says what it is of, as "boxes in pixels" does

    def kept(self) -> JsonValue:
        """Give what a calibration on this request keeps, or None for nothing."""
        seen = _known(self.values if self.required is None else [self.required])
        if not seen or not self.binds:
            return None
        return {"one of": seen}

    def difference(self, name: str, kept: JsonValue) -> Difference | None:
        """Describe the values that the calibration did not see, or return None if there are none."""
        if isinstance(kept, dict) and kept.get("one of") == self.values:
            return None
        allowed = _values_in(kept)
        others = [value for value in _known(self.values) if value not in allowed]
        if not others:
            return None
        items = None
        if self.of_item is not None:
            items = np.array([value in others for value in self.values])[self.of_item]
            if not items.any():
                return None
        if self.are_phrases:
            was = " or ".join(map(str, allowed))
            now = " or ".join(map(str, others))
            return Difference(f"on {was}", now, self.remedy, items)
        difference = difference_of(name, _one_or_any(allowed), _one_or_any(others))
        return difference._replace(remedy=self.remedy, items=items)


@dataclass(slots=True)
class Range:
    """A number, or several, of each episode. They must lie near those that the calibration saw."""

    spans: Sequence[Span]  # of each episode
    # From what was seen to what is allowed. To have seen more never allows less.
    widen: Callable[[float, float], Span]
    remedy: str
    reason: Literal["unscorable", "novel"] = "unscorable"
    # Spans with some slack, which `difference` uses if given, as an episode under way may be off for a while.
    lenient_spans: Sequence[Span] | None = None
    first_step_outside: Callable[[int, Span], float] | None = None  # for an episode and what is allowed

    def kept(self) -> JsonValue:
        """Give the range that a calibration on this request allows, or None if no episode has a value."""
        lows, highs = np.array(self.spans).T
        if np.isnan(lows).all():
            return None
        low, high = self.widen(float(np.nanmin(lows)), float(np.nanmax(highs)))
        return {"from": low, "to": high}

    def difference(self, name: str, kept: Any) -> Difference | None:
        """Describe the episodes that lie outside the calibration's range, or return None if none does."""
        least = kept["from"]
        most = kept["to"]
        are_outside = [low < least or high > most for low, high in self.lenient_spans or self.spans]
        if not any(are_outside):
            return None
        steps = None
        if self.first_step_outside is not None:
            steps = [
                self.first_step_outside(number, (least, most)) if is_outside else math.inf
                for number, is_outside in enumerate(are_outside)
            ]
        low, high = self.spans[are_outside.index(True)]
        stray_value = high if high > most else low
        was = f"with {excerpt(name, 120)} from {least:.3g} to {most:.3g}"
        return Difference(was, f"{stray_value:.3g}", self.remedy, np.array(are_outside), self.reason, steps)

    def outliers(self, draw_of: Integers) -> Flags:
        """Flag the episodes that a calibration on the other draws alone would stop.

        `draw_of` numbers each episode's draw: its subject if it has one, and else the episode itself.
        """
        lows, highs = np.array(self.spans).T
        flags = np.zeros(len(lows), np.bool_)
        if np.isnan(lows).all():
            return flags
        for draw in draw_of[[np.nanargmin(lows), np.nanargmax(highs)]]:  # only these can be outside
            is_other = (draw_of != draw) & ~np.isnan(lows)
            if is_other.any():
                least, most = self.widen(float(lows[is_other].min()), float(highs[is_other].max()))
                flags |= (lows < least) | (highs > most)
        return flags


# A plain value is a shape or an input that a request must share, such as its number of classes.
Traits = dict[str, Choice | Range | JsonValue]


def any_of(values: Iterable[int | str]) -> JsonValue:
    """Give a plain value that may differ between items. A request may have any that the calibration had."""
    distinct = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    return _one_or_any([*distinct])


def to_keep(traits: Traits) -> dict[str, JsonValue]:
    """Give what a calibration stores of its inputs' traits."""
    kept: dict[str, JsonValue] = {}
    for name, trait in traits.items():
        if isinstance(trait, Choice | Range):
            if (seen := trait.kept()) is not None:
                kept[name] = seen
        elif _values_in(trait):
            kept[name] = trait
    return kept


def differences(traits: Traits, kept: KeptTraits) -> list[Difference]:
    """Compare the traits that a request reports with those that its calibration kept."""
    all_differences = []
    for name, trait in traits.items():
        if name not in kept:
            continue
        seen = kept[name]
        if isinstance(trait, (Choice, Range)):
            difference = trait.difference(name, seen)
            if difference is not None:
                all_differences.append(difference)
        elif seen != trait and not all(value in _values_in(seen) for value in _values_in(trait)):
            all_differences.append(difference_of(name, seen, trait))
    return all_differences


def names_to_report(kept: KeptTraits) -> list[str]:
    """List the kept traits that are still compared, as None, when a request does not report them.

    A range is not among them.
    """
    return sorted(name for name, value in kept.items() if not _is_stored_as("from", value))


def difference_of(name: str, kept: object, given: object) -> Difference:
    """Describe a plain value, or an option, that differs."""
    name = excerpt(name)
    remedy = "calibrate again for such requests"
    if isinstance(kept, bool):  # the trait is then a thing that a request has, or has not
        in_part = " in some items" if len(_values_in(given)) > 1 else ""
        if kept:
            return Difference(f"with {name}", f"none{in_part}", remedy)
        return Difference(f"without {name}", f"{name}{in_part}", remedy)
    was, now = _where_they_differ(kept, given)
    return Difference(f"with {name} {was}", now, remedy)


def require_right_values(traits: Traits) -> Iterator[Flags]:
    """Refuse a calibration's inputs if they lack a required value, or flag the single items that do."""
    for name, trait in traits.items():
        if not isinstance(trait, Choice) or trait.required is None:
            continue
        difference = trait.difference(name, trait.required)
        if difference is None:
            continue
        if difference.items is None:
            raise InputError((), f"hold {difference.now}; {difference.remedy}")
        yield difference.items


def find_outliers(traits: Traits, draw_of: Integers) -> list[Outlier | None]:
    """Say of each episode by which trait, if any, a calibration on the other draws alone would stop it."""
    outliers: list[Outlier | None] = [None] * len(draw_of)
    for name, trait in traits.items():
        if isinstance(trait, Range):
            for number in np.flatnonzero(trait.outliers(draw_of)).tolist():
                outliers[number] = outliers[number] or Outlier(number, name)
    return outliers


def plain_values(kept: KeptTraits) -> dict[str, JsonValue]:
    """Pick out the shapes and inputs that a request must share."""
    return {
        name: value
        for name, value in kept.items()
        if not _is_stored_as("one of", value) and not _is_stored_as("from", value)
    }


def first_seen(kept: KeptTraits, name: str) -> Any:
    """Give the first value that a calibration kept of a trait, or None if it kept none."""
    return next(iter(_values_in(kept.get(name))), None)


def is_readable(value: JsonValue) -> bool:
    """Say whether a stored trait has a form that this release knows."""
    if not isinstance(value, dict):
        return True
    if value.keys() == {"from", "to"}:
        return all(isinstance(end, int | float) for end in value.values())
    if value.keys() in ({"any of"}, {"one of"}):
        (values,) = value.values()
        return isinstance(values, list)
    return False


def _is_stored_as(key: str, value: JsonValue) -> bool:
    return isinstance(value, dict) and key in value


def _values_in(value: Any) -> list[Any]:
    """List the values that a trait holds, whether it is one value or several."""
    if isinstance(value, dict):
        return value.get("one of") or value.get("any of") or []
    return [value]


def _known(values: Sequence[JsonValue]) -> list[JsonValue]:
    return [value for value in values if value is not None]


def _one_or_any(values: list[JsonValue]) -> JsonValue:
    return values[0] if len(values) == 1 else {"any of": values}


def _where_they_differ(*values: object) -> list[str]:
    """Write each value briefly, from a little before the place where they part."""
    texts = [
        "none" if value is None else json.dumps(value, ensure_ascii=False, default=dict) for value in values
    ]
    n_shared = 0
    for ours, theirs in zip(*texts, strict=False):
        if ours != theirs:
            break
        n_shared += 1
    if n_shared >= _LONG_SHARED_START:
        texts = [f"...{text[n_shared - _SHOWN_OF_SHARED_START :]}" for text in texts]
    return [excerpt(text, 100) for text in texts]
