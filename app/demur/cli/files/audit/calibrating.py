"""Calibrating on an audit's labelled items, and saying what came of that."""

from collections.abc import Sequence
from typing import Any

from demur.cli.files.audit.classes import Classes
from demur.cli.files.calibrating import about_gate, calibrate_on
from demur.cli.files.places import Places
from demur.deciding.audit.records import in_order
from demur.engine.in_process import Engine
from demur.errors import FileError
from demur.scoring.kept import Layout


def calibrate_from_audit(engine: Engine, settings: dict[str, Any], positive: Sequence[str]) -> list[str]:
    """Calibrate with these fields of a /calibrate body. Give the lines that say what was stored."""
    name = settings["name"]
    body = settings | {"from_audit": True}
    if positive:
        named = _classes_called(engine, name, positive)
        body["positive"] = named[0] if len(named) == 1 else named
    made = calibrate_on(engine, body, Places(f"The audit of {name}", ("labels", "correct")))
    lines = [*made["warnings"], *about_gate(made, "labelled items")]
    if made["is_active"]:
        effect = "since only labels keep it up to date" if made["adaptive"] else "and the labels check it"
        lines.append(f"Requests for {name} get it from now on. Keep labelling, {effect}.")
    return lines


def _classes_called(engine: Engine, name: str, given: Sequence[str]) -> list[Any]:
    """Spell the classes of --positive as the newest labelled item's request did."""
    form, predicted_a_number = None, False
    for record in in_order(engine.resources.audits.page, name, is_labelled=True):
        form = record.form
        if predictions := record.content().bundle.predictions:
            predicted_a_number = isinstance(predictions[0], int)
    if form is None or "probs" not in (layout := Layout.read(form)).shapes:  # a detector lists no classes
        return [int(each) if predicted_a_number and each.isdecimal() else each for each in given]

    classes = Classes.of(layout)
    for each in given:
        if classes.find(each) is None:
            raise FileError(f"--positive {classes.none_is(each)}.")
    return list(map(classes.find, given))
