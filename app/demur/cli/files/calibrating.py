"""Calibrates on any `Source`, or tries a stored calibration on one, and says what came of that.

`demur calibrate`, `demur episodes calibrate` and `demur calibrations back-test` print the lines that are made
here. A `Source` is a file's contents as a request would hold them, and its `places` reword errors to name the
file's lines and the command's flags. Throughout, `made` is a calibration as /calibrate replies with it.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from demur.cli.files.images.back_testing import gate_on_images
from demur.cli.files.interval_widths import UsualWidths, usual_widths
from demur.cli.files.percentages import to_a_tenth
from demur.cli.files.places import Places
from demur.cli.files.source import Calibration, Source
from demur.deciding.calibration.summary import CalibrationSummary
from demur.engine.in_process import Engine
from demur.engine.operations.base import refusing
from demur.engine.operations.table import OPERATIONS
from demur.errors import excerpt
from demur.reading.wire.objects import LazyDocuments, as_document
from demur_core.arrays import Floats
from demur_core.calibration.conformal import as_written

Show = Callable[[int, int], None]  # is told how many of how many files have been scored


def _no_progress(done: int, total: int) -> None:
    """Ignore the progress, for a caller that shows none."""


def calibrate(engine: Engine, source: Source, settings: dict[str, Any]) -> Calibration:
    """Calibrate on a source, with these further fields of a /calibrate body."""
    return _calibrate_on(engine, _body(source, settings), source.places)


def _body(
    source: Source, settings: dict[str, Any], context: str | None = None, show: Show = _no_progress
) -> dict[str, Any]:
    """Make the /calibrate body. A folder's images go as batches, which are loaded one at a time."""
    if source.kind == "pixels":
        batches = source.details.batches(show, context=context)
        data = {"batches": LazyDocuments("batches", batches), **source.truth}
    else:
        data = source.fields(context=context)
    return settings | source.settings | data


def _calibrate_on(engine: Engine, body: dict[str, Any], places: Places) -> Calibration:
    """Calibrate on a whole /calibrate body. Errors and warnings come in the command's terms."""
    with places.in_errors():
        # Engine.calibrate would give the warnings as plain text, without their parts.
        task = OPERATIONS["calibrate"].read(engine.resources, as_document(body), None)
        summary = refusing(task.run)
    assert isinstance(summary, CalibrationSummary)
    made: Calibration = json.loads(summary.model_dump_json())
    return made | {"warnings": list(map(places.worded, summary.warnings))}


def calibrate_and_tell(
    engine: Engine,
    source: Source,
    settings: dict[str, Any],
    context: str | None = None,
    show: Show = _no_progress,
) -> list[str]:
    """Calibrate, and return the lines that say what was stored, how it does and how to call it."""
    body = _body(source, settings, context, show)
    if source.kind == "episodes":
        made = _calibrate_on(engine, body, source.places)
        lines = [*made["warnings"], *_about_alarm(made, source)]
    else:
        names_score = source.kind == "log"
        made, lines = calibrate_gate(engine, body, source.places, source.size, names_score)
    if made["is_active"]:
        lines.append(source.how_to_call(made))
    return lines


def calibrate_gate(
    engine: Engine, body: dict[str, Any], places: Places, size: str, names_score: bool = False
) -> tuple[Calibration, list[str]]:
    """Calibrate on a whole /calibrate body. Return the calibration, and the lines that describe it.

    `size` names its items, such as "600 rows". With `names_score`, the lines say which score is gated.
    """
    adaptive_version = _active_adaptive_version(engine, body["name"])
    made = _calibrate_on(engine, body, places)
    widths = usual_widths(engine, body, made)
    lines = [*made["warnings"], *_about_gate(made, size, widths, names_score)]
    if adaptive_version is not None and not made["adaptive"]:
        lines.append(
            f"{adaptive_version} is adaptive, but this gate is fixed: its threshold does not follow the "
            "audit's labels. For one that does, calibrate again with --adaptive."
        )
    return made, lines


def _active_adaptive_version(engine: Engine, name: str) -> str | None:
    """Return name@n if the name's active version is adaptive, and else None."""
    calibrations = engine.resources.calibrations
    calibrations.catch_up()
    active = calibrations.cache.peek(name)
    if active is None or not active.is_adaptive:
        return None
    return active.reference


def back_test(
    engine: Engine, source: Source, made: Calibration, context: str | None = None, show: Show = _no_progress
) -> tuple[list[str], list[dict[str, Any]]]:
    """Try a stored calibration. Give lines to show, and a table of its rates then and on this source."""
    reference = f"{made['name']}@{made['version']}"
    with source.places.in_errors():
        if source.kind == "pixels":
            batches = source.details.batches(show, context=context)
            tried = gate_on_images(engine, reference, batches, source.truth["tolerance"])
        else:
            tried = engine.evaluate(source.fields(calibration=reference, context=context))["gate"]
    # A gate on pixels answers every image, so its rate is of the pixels in its masks.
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
    """Write a rate as a percentage, and leave None as it is."""
    return None if rate is None else to_a_tenth(rate)


def _about_gate(made: Calibration, size: str, widths: UsualWidths | None, names_score: bool) -> Iterator[str]:
    """Say what was stored, and how it does on the items that `size` names, such as "600 rows"."""
    stored = _what_was_stored(made, if_dry_run="", if_inactive="which is not active")
    yield " ".join([f"{stored}.", made["statement"], *_at_most(made)])
    if made.get("pixel_share") is not None:
        yield from _about_masks(made, size)
        return

    verb = "keeps" if made["kind"] == "detections" else "answers"
    share = f"It {verb} {to_a_tenth(made['answer_rate'])} of these {size}"
    if names_score and made["guarantee"] != "coverage":
        share += f", by the score {made['score']}"
    if made["recall"] is not None:
        share += f". Those find {to_a_tenth(made['recall'])} of the true objects"
    yield f"{share}."
    if widths is not None:
        yield f"Its usual interval is {_as_width(widths.of_all)} wide, in the label's units (the median)."
    if (made["kind"], made["guarantee"]) == ("detections", "coverage") and made["threshold"] is not None:
        yield f"Each box grows on every side by {to_a_tenth(made['threshold'])} of its width or height."
    for name, figures in (made["segments"] or {}).items():
        if made["adaptive"] and figures["threshold"] is None:
            yield f"Segment {name}: {_about_closed_segment(figures['n'], made['alpha'])}."
        elif widths is not None and name in widths.by_segment:
            width = _as_width(widths.by_segment[name])
            yield f"Segment {name}: {_about_segment(figures, verb)}. Its usual interval is {width} wide."
        else:
            yield f"Segment {name}: {_about_segment(figures, verb)}."
    if made["adaptive"]:
        yield _how_it_begins(made)


def _as_width(of_each_output: Floats) -> str:
    """Write each output's width to four digits, and with no exponent, as amounts usually are."""
    texts = (np.format_float_positional(width, 4, fractional=False, trim="-") for width in of_each_output)
    return excerpt(", ".join(texts), 200)


def _about_masks(made: Calibration, size: str) -> Iterator[str]:
    """Say what a gate on pixels puts in its masks."""
    if made["guarantee"] == "recall":
        verb = "flags"
        rule = "a probability of at least"
        loss = "misses {} of the class's pixels"
    else:
        verb = "answers"
        rule = "a doubt of at most"
        loss = "is wrong in {} of the pixels answered"

    def effect(figures: dict[str, Any]) -> str:
        chosen = f"{verb} the pixels with {rule} {figures['threshold']:.6g}"
        if figures["observed_error"] is None:
            return chosen
        observed = to_a_tenth(figures["observed_error"])
        return f"{chosen}, and on average {loss.format(observed)} (n {figures['n']})"

    yield f"It {verb} {to_a_tenth(made['pixel_share'])} of the labelled pixels of these {size}."
    if made["threshold"] is not None:
        yield f"The reply's mask {effect(made)}."
    for name, figures in (made["segments"] or {}).items():
        if figures["threshold"] is None:
            yield f"Segment {name}: {_about_segment(figures, verb)}."
        else:
            yield f"Segment {name}: it {effect(figures)}."


def _about_closed_segment(n: int, alpha: float) -> str:
    """Say why an adaptive gate has no threshold for a segment of `n` items."""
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
    """Say how a segment's gate does. `verb` is what a gate does to an item, such as "answers"."""
    thresholds = figures["threshold"]
    if thresholds is None:
        return f"its {figures['n']} items certify no threshold, so it abstains"
    if not isinstance(thresholds, list):
        thresholds = [thresholds]
    shown = excerpt(", ".join("none" if each is None else f"{each:.6g}" for each in thresholds), 200)
    evidence = f"n {figures['n']}"
    if figures["observed_error"] is not None:
        evidence += f", observed error {to_a_tenth(figures['observed_error'])}"
    return f"it {verb} {to_a_tenth(figures['answer_rate'] or 0)}, at the threshold {shown} ({evidence})"


def _about_alarm(made: Calibration, source: Source) -> Iterator[str]:
    """Say what alarm was stored, and how it does on the failures beside a bare time limit."""
    stored = _what_was_stored(made, if_dry_run=" of this alarm", if_inactive="not yet active")
    watched = made["score"]
    if isinstance(watched, list):
        watched = " and ".join(watched)
    yield f"{stored}, which watches {watched}. {made['statement']}{source.caveat}"
    yield from _at_most(made)

    sentences = {
        "caught": f"It stops {{}} of the failed {source.details.noun}; a bare time limit, {{}}.",
        "steps_spared": "It spares {} of their steps; a bare time limit, {}.",
    }
    for name, sentence in sentences.items():
        by_alarm = made.get(name)
        by_clock = made.get(f"{name}_by_clock")
        if by_alarm is not None and by_clock is not None:
            yield sentence.format(to_a_tenth(by_alarm), to_a_tenth(by_clock))
    for task, figures in (made["segments"] or {}).items():
        if figures["threshold"] is None:
            yield f"Task {task}: it has no threshold, so a monitor stops every episode of it."


def _what_was_stored(made: Calibration, if_dry_run: str, if_inactive: str) -> str:
    """Name the new version, with these words added for a dry run or for an inactive version."""
    if made["version"] is None:
        return f"A dry run: nothing was stored{if_dry_run}"
    stored = f"Stored {made['name']}@{made['version']}"
    return stored if made["is_active"] else f"{stored}, {if_inactive}"


def _at_most(made: Calibration) -> Iterator[str]:
    """Give a bound on this very calibration's rate, where the promise is only an average over many."""
    if made["at_most"] is not None:
        yield f"Its at_most is {to_a_tenth(made['at_most'])}, at 90% confidence."
