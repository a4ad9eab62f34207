"""Calibrating on any source, or trying a stored calibration on it, and saying what came of that."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from demur.cli.files.images.back_testing import gate_on_images
from demur.cli.files.places import Places
from demur.cli.files.source import Calibration, Source
from demur.deciding.calibration.summary import CalibrationSummary
from demur.engine.in_process import Engine
from demur.engine.operations.base import refusing
from demur.engine.operations.table import OPERATIONS
from demur.errors import excerpt
from demur.reading.wire.objects import LazyDocuments, as_document
from demur_core.calibration.conformal import as_written

Show = Callable[[int, int], None]  # is told how many of how many files have been scored


def _unseen(done: int, total: int) -> None:
    """Show no progress."""


def calibrate(
    engine: Engine, source: Source, settings: dict[str, Any], context: str | None = None, show: Show = _unseen
) -> Calibration:
    """Calibrate with these further fields of a /calibrate body."""
    if source.kind == "pixels":
        batches = source.details.batches(show, context=context)
        data = {"batches": LazyDocuments("batches", batches), **source.truth}
    else:
        data = source.fields(context=context)
    return calibrate_on(engine, settings | source.settings | data, source.places)


def calibrate_on(engine: Engine, body: dict[str, Any], places: Places) -> Calibration:
    """Calibrate on a whole /calibrate body. Errors and warnings come in the command's terms."""
    with places.in_errors():
        # Engine.calibrate would give the warnings as plain text, without their parts.
        task = OPERATIONS["calibrate"].read(engine.resources, as_document(body), None)
        summary = refusing(task.run)
    assert isinstance(summary, CalibrationSummary)
    made: Calibration = json.loads(summary.model_dump_json())
    return made | {"warnings": list(map(places.worded, summary.warnings))}


def calibrate_and_tell(
    engine: Engine, source: Source, settings: dict[str, Any], context: str | None = None, show: Show = _unseen
) -> list[str]:
    """Calibrate, and give the lines that say what was stored, how it does and how to call it."""
    made = calibrate(engine, source, settings, context, show)
    lines = [*source.notes, *made["warnings"]]
    if source.kind == "episodes":
        lines += _about_alarm(made, source)
    else:
        lines += about_gate(made, source.size, source.caveat, source.kind == "log")
    if made["is_active"]:
        lines.append(source.how_to_call(made))
    return lines


def back_test(
    engine: Engine, source: Source, made: Calibration, context: str | None = None, show: Show = _unseen
) -> tuple[list[str], list[dict[str, Any]]]:
    """Try a stored calibration. Give lines to show, and a table of its rates then and on this source."""
    reference = f"{made['name']}@{made['version']}"
    with source.places.in_errors():
        if source.kind == "pixels":
            batches = source.details.batches(show, context=context)
            tried = gate_on_images(engine, reference, batches, source.truth["tolerance"])
        else:
            tried = engine.evaluate(source.fields(calibration=reference, context=context))["gate"]
    share = "answer_rate" if made.get("pixel_share") is None else "pixel_share"

    def row(on: str, segment: str, n: int | None, figures: dict[str, Any]) -> dict[str, Any]:
        rates = {name: percent(figures.get(name)) for name in (share, "observed_error")}
        return {"on": on, "segment": segment, "n": n, **rates, "error_of": figures.get("n_counted")}

    table = [row("calibration", "", None, made), row("this file", "", tried["n"], tried)]
    for segment, figures in (tried["segments"] or {}).items():
        table.append(row("this file", segment, figures["n"], figures))
    lines = [*source.notes, f"{reference}: {made['statement']}"]
    if made["adaptive"]:
        lines.append(
            "It is adaptive, and was held at today's threshold for the whole file. In service, labels would "
            "move that, so these rates do not test its promise."
        )
    return lines, table


def percent(rate: float | None) -> str | None:
    return None if rate is None else f"{rate:.1%}"


def about_gate(made: Calibration, size: str, caveat: str = "", names_score: bool = False) -> Iterator[str]:
    """Say what was stored, and how it does on the items that `size` names, such as "600 rows"."""
    stored = _what_was_stored(made, "", "which is not active")
    yield " ".join([f"{stored}.", made["statement"] + caveat, *_at_most(made)])
    if made.get("pixel_share") is not None:
        yield from _about_masks(made, size)
        return

    verb = "keeps" if made["kind"] == "detections" else "answers"
    share = f"It {verb} {made['answer_rate']:.1%} of these {size}"
    if names_score and made["guarantee"] != "coverage":
        share += f", by the score {made['score']}"
    if made["recall"] is not None:
        share += f". Those find {made['recall']:.1%} of the true objects"
    yield f"{share}."
    if (made["kind"], made["guarantee"]) == ("detections", "coverage") and made["threshold"] is not None:
        yield f"Each box grows on every side by {made['threshold']:.1%} of its width or height."
    for name, figures in (made["segments"] or {}).items():
        if made["adaptive"] and figures["threshold"] is None:
            yield f"Segment {name}: {_about_closed_segment(figures['n'], made['alpha'])}."
        else:
            yield f"Segment {name}: {_about_segment(figures, verb)}."
    if made["adaptive"]:
        yield _how_it_begins(made)


def _about_masks(made: Calibration, size: str) -> Iterator[str]:
    """Say what a gate on pixels puts in its masks."""
    if made["guarantee"] == "recall":
        verb, rule, loss = "flags", "a probability of at least", "misses {:.1%} of the class's pixels"
    else:
        verb, rule, loss = "answers", "a doubt of at most", "is wrong in {:.1%} of the pixels answered"

    def effect(figures: dict[str, Any]) -> str:
        chosen = f"{verb} the pixels with {rule} {figures['threshold']:.6g}"
        if figures["observed_error"] is None:
            return chosen
        return f"{chosen}, and on average {loss.format(figures['observed_error'])} (n {figures['n']})"

    yield f"It {verb} {made['pixel_share']:.1%} of the labelled pixels of these {size}."
    if made["threshold"] is not None:
        yield f"The reply's mask {effect(made)}."
    for name, figures in (made["segments"] or {}).items():
        if figures["threshold"] is None:
            yield f"Segment {name}: {_about_segment(figures, verb)}."
        else:
            yield f"Segment {name}: it {effect(figures)}."


def _about_closed_segment(n: int, alpha: float) -> str:
    if n * as_written(alpha) < 1:
        return f"its {n} items are too few to begin, so it abstains"
    return f"its {n} items allow no threshold, so it is closed until labels open it"


def _how_it_begins(made: Calibration) -> str:
    """Say where an adaptive gate starts, and what moves it."""
    labels = f"the labels of the audit of {made['name']}"
    if made["threshold"] is not None:
        return f"Its threshold begins at {made['threshold']:.6g}, and follows {labels}."
    if any(figures["threshold"] is not None for figures in (made["segments"] or {}).values()):
        return f"Each segment's threshold follows {labels}."
    return f"It begins closed, and abstains until {labels} open it."


def _about_segment(figures: dict[str, Any], verb: str) -> str:
    thresholds = figures["threshold"]
    if thresholds is None:
        return f"its {figures['n']} items certify no threshold, so it abstains"
    if not isinstance(thresholds, list):
        thresholds = [thresholds]
    shown = excerpt(", ".join("none" if each is None else f"{each:.6g}" for each in thresholds), 200)
    evidence = f"n {figures['n']}"
    if figures["observed_error"] is not None:
        evidence += f", observed error {figures['observed_error']:.1%}"
    return f"it {verb} {figures['answer_rate'] or 0:.1%}, at the threshold {shown} ({evidence})"


def _about_alarm(made: Calibration, source: Source) -> Iterator[str]:
    stored = _what_was_stored(made, " of this alarm", "not yet active")
    watched = made["score"]
    if isinstance(watched, list):
        watched = " and ".join(watched)
    yield f"{stored}, which watches {watched}. {made['statement']}{source.caveat}"
    yield from _at_most(made)

    sentences = {
        "caught": f"It stops {{:.1%}} of the failed {source.details.noun}; a bare time limit, {{:.1%}}.",
        "steps_spared": "It spares {:.1%} of their steps; a bare time limit, {:.1%}.",
    }
    for name, sentence in sentences.items():
        own, by_clock = made.get(name), made.get(f"{name}_by_clock")
        if own is not None and by_clock is not None:
            yield sentence.format(own, by_clock)
    for task, figures in (made["segments"] or {}).items():
        if figures["threshold"] is None:
            yield f"Task {task}: it has no threshold, so a monitor stops every episode of it."


def _what_was_stored(made: Calibration, if_dry_run: str, if_inactive: str) -> str:
    if made["version"] is None:
        return f"A dry run: nothing was stored{if_dry_run}"
    stored = f"Stored {made['name']}@{made['version']}"
    return stored if made["is_active"] else f"{stored}, {if_inactive}"


def _at_most(made: Calibration) -> Iterator[str]:
    """Give the figure that a statement refers to, if it has one."""
    if made["at_most"] is not None:
        yield f"Its at_most is {made['at_most']:.1%}, at 90% confidence."
