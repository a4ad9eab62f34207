"""Calibrates on an audit's labelled items for `demur calibrate --from-audit`, and says what came of that."""

from collections.abc import Sequence
from typing import Any

from demur.cli.files.audit.classes import ClassMatcher
from demur.cli.files.calibrating import calibrate_gate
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
    places = Places(f"The audit of {name}", ("labels", "correct"))
    made, lines = calibrate_gate(engine, body, places, "labelled items")
    if made["is_active"]:
        effect = "since only labels keep it up to date" if made["adaptive"] else "and the labels check it"
        lines.append(f"Requests for {name} get it from now on. Keep labelling, {effect}.")
    return lines


def _classes_called(engine: Engine, name: str, given: Sequence[str]) -> list[Any]:
    """Spell the classes of --positive as the newest labelled item's request did.

    A record's `form` is its packed `Layout`, which says what that request was like, such as its classes.
    """
    form = None
    predicted_a_number = False
    for record in in_order(engine.resources.audits.page, name, is_labelled=True):
        form = record.form
        predictions = record.content().bundle.predictions
        if predictions:
            predicted_a_number = isinstance(predictions[0], int)
    layout = None if form is None else Layout.read(form)
    if layout is None or "probs" not in layout.shapes:  # a detector lists no classes
        return [int(text) if predicted_a_number and text.isdecimal() else text for text in given]

    classes = ClassMatcher.of(layout)
    for text in given:
        if classes.find(text) is None:
            raise FileError(f"--positive {classes.about_unknown(text)}.")
    return list(map(classes.find, given))
