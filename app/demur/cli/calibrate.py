"""The commands that read labelled outputs from a file: to calibrate on them, or try a calibration."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from demur.cli import columns, logs
from demur.cli.console import opened_engine, print_table, printable
from demur.cli.sources import Source
from demur.errors import FileError, excerpt

if TYPE_CHECKING:
    from demur.engine import Engine
    from demur.files.logs.layout import LogLayout
    from demur.files.results.contents import Contents


def calibrate(
    file: columns.File,
    name: Annotated[str, typer.Option(help="Using a name again adds a version.")],
    label: columns.Label = None,
    prob: columns.Prob = None,
    logit: columns.Logit = None,
    prediction: columns.Prediction = None,
    guarantee: Annotated[
        Literal["error", "coverage", "false_alarm", "recall", "empirical"] | None,
        typer.Option(help="By default error; for a regression with no --tolerance, coverage."),
    ] = None,
    alpha: Annotated[float, typer.Option(help="The rate that the promise bounds.")] = 0.1,
    delta: Annotated[float, typer.Option(help="The chance that an error promise is false.")] = 0.1,
    score: Annotated[
        list[str] | None, typer.Option(help="Repeat it, or give auto, to let Demur choose.")
    ] = None,
    method: Annotated[Literal["lac", "aps", "raps"] | None, typer.Option(help="For coverage.")] = None,
    per_class: Annotated[
        bool, typer.Option("--per-class", help="The promise holds for every class.")
    ] = False,
    per_segment: Annotated[
        bool, typer.Option(help="A promise for each --segment, or one for the mix.")
    ] = True,
    context: Annotated[str | None, typer.Option(help="Requests must then give the same.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the result, and store nothing.")] = False,
    activate: Annotated[bool, typer.Option(help="If not, the version is served only as name@n.")] = True,
    positive: columns.Positives = None,
    classes: columns.Classes = None,
    uncertainty: columns.Uncertainty = None,
    subject: columns.Subject = None,
    independent: columns.Independent = False,
    split: columns.Split = None,
    only: columns.Only = None,
    encoding: columns.Encoding = "utf-8",
    tab: columns.Tab = None,
    skip_incomplete: columns.SkipIncomplete = False,
    segment: columns.Segment = None,
    activation: columns.Activation = None,
    multi_label: columns.MultiLabel = False,
    variance: columns.Variance = None,
    std: columns.Std = None,
    lower: columns.Lower = None,
    upper: columns.Upper = None,
    tolerance: columns.Tolerance = None,
    max_width: columns.MaxWidth = None,
    annotations: columns.Annotations = None,
    match_iou: columns.MatchIou = None,
    correct: logs.Correct = None,
    answer: logs.Answer = None,
    samples: logs.Samples = None,
    passages: logs.Passages = None,
    equivalence: logs.Equivalence = None,
    extract: logs.Extract = None,
    pointer: logs.Pointer = None,
    choices: logs.Choices = None,
    label_match: logs.LabelMatch = None,
    allow_truncated: logs.AllowTruncated = False,
    corroboration: logs.Corroboration = None,
) -> None:
    """Calibrate from a file of predictions, or a log. With --uncertainty, the gate is on that column."""
    parameters = dict(locals())
    body: dict[str, Any] = {
        "name": name,
        "guarantee": guarantee or (None if tolerance is None else "error"),
        "alpha": alpha,
        "delta": delta,
        "score": score[0] if score and len(score) == 1 else score or None,
        "method": method,
        "per_class": per_class,
        "per_segment": per_segment,
        "max_width": max_width,
        "dry_run": dry_run,
        "activate": activate,
    }
    with opened_engine() as engine:
        if segment is None and not per_segment:
            raise FileError("--no-per-segment goes with --segment.")
        source = Source.of(file, parameters)
        if source.sort == "log":
            lines = _on_log(engine, body, file, source.log_layout())
        else:
            lines = _on_table(engine, body, source, positive or [], context)
    for line in lines:
        typer.echo(printable(line))


def _on_table(
    engine: "Engine", body: dict[str, Any], source: Source, positive: list[str], context: str | None
) -> list[str]:
    is_recall = body["guarantee"] == "recall"
    if source.sort == "classes":
        contents, positive = _read_classes(body, source, positive)
    elif positive and not is_recall:
        raise FileError("Here --positive goes only with --guarantee recall.")
    else:
        contents = source.contents()
    if positive and is_recall:
        named = [contents.class_called(name) for name in positive]
        body = body | {"positive": named[0] if len(named) == 1 else named}
    made = engine.calibrate(body | contents.fields(context))
    verb = "keeps" if source.sort == "detections" else "answers"
    found = [] if made["recall"] is None else [f"Those find {made['recall']:.1%} of the true objects."]
    return [
        *contents.notes,
        *made["warnings"],
        what_was_stored(made),
        " ".join([f"It {verb} {made['answer_rate']:.1%} of these {contents.size}.", *found]),
        *_by_segment(made, verb),
        *([contents.what_to_send(made)] if made["is_active"] else []),
    ]


def _read_classes(body: dict[str, Any], source: Source, positive: list[str]) -> tuple["Contents", list[str]]:
    """Also gives the classes that recall must not miss."""
    from demur.files.results.predictions import read_predictions
    from demur.files.results.request import contents_of, require_not_of_other_class

    given, is_recall = source.options, body["guarantee"] == "recall"
    needs_classes = is_recall or body["guarantee"] == "coverage" or body["per_class"]
    if {"prediction", "uncertainty"} & given.keys() and (
        needs_classes or set(given.get("score", ())) - {"value", "auto"}
    ):
        raise FileError(
            "--guarantee coverage and --score need a probability for each class, as recall and --per-class "
            "do. With --prediction or --uncertainty, the gate is on one number."
        )
    if len(positive) > 1 and not is_recall:
        raise FileError("Several --positive go only with --guarantee recall.")
    layout = replace(source.layout(positive[0] if positive else None), positive_is_sought=is_recall)
    predictions = read_predictions(source.file, layout)
    if is_recall and predictions.is_one_probability:
        require_not_of_other_class(predictions, layout)
        positive = positive or predictions.classes[1:]
    elif is_recall and not positive:
        classes = excerpt(", ".join(predictions.classes), 200)
        raise FileError(f"Name the class that must not be missed with --positive: one of {classes}.")
    return contents_of(predictions, layout), positive


def _on_log(engine: "Engine", body: dict[str, Any], file: Path, layout: "LogLayout") -> list[str]:
    from demur.files.logs.log import read_log

    log = read_log(file, layout)
    with log.naming_lines():
        made = engine.calibrate(body | log.fields())
    items = "prompts" if log.data_field == "prompts" else "responses' claims"
    by_score = "" if made["guarantee"] == "coverage" else f", by the score {made['score']}"
    return [
        *log.notes,
        *map(log.with_lines, made["warnings"]),
        what_was_stored(made),
        f"It answers {made['answer_rate']:.1%} of these {len(log.records)} {items}{by_score}.",
        *_by_segment(made, "answers"),
        *([log.what_to_send(made)] if made["is_active"] else []),
    ]


def _by_segment(made: dict[str, Any], verb: str) -> Iterator[str]:
    for name, figures in (made["segments"] or {}).items():
        if figures["threshold"] is None:
            yield f"Segment {name}: its {figures['n']} items certify no threshold, so it abstains."
            continue
        listed = figures["threshold"] if isinstance(figures["threshold"], list) else [figures["threshold"]]
        threshold = excerpt(", ".join("none" if each is None else f"{each:.6g}" for each in listed), 200)
        line = f"Segment {name}: it {verb} {figures['answer_rate'] or 0:.1%}, at the threshold {threshold}"
        error = figures["observed_error"]
        yield f"{line} (n {figures['n']}{'' if error is None else f', observed error {error:.1%}'})."


def what_was_stored(made: dict[str, Any]) -> str:
    statement = made["statement"]
    if made["at_most"] is not None:  # the statement refers to it
        statement += f" Its at_most is {made['at_most']:.1%}, at 90% confidence."
    if made["version"] is None:
        return f"A dry run: nothing was stored. {statement}"
    staged = "" if made["is_active"] else ", which is not active"
    return f"Stored {made['name']}@{made['version']}{staged}. {statement}"


def back_test(**parameters: Any) -> None:
    """See how a stored calibration would have done on a file. It counts as no feedback."""
    with opened_engine() as engine:
        made = engine.calibration(parameters.pop("name"))
        source, reference = Source.of(parameters["file"], parameters), f"{made['name']}@{made['version']}"

        def tried(fields: dict[str, Any]) -> Any:
            inputs = fields["inputs"] | {"calibration": reference, "context": source.options.get("context")}
            return engine.evaluate(fields | {"inputs": inputs})["gate"]

        if source.sort == "log":
            from demur.files.logs.log import read_log

            log = read_log(source.file, source.log_layout())
            with log.naming_lines():
                notes, gate = log.notes, tried(log.fields())
        else:
            positive = source.options.get("positive", [])
            body = {"guarantee": made["guarantee"], "per_class": False}
            is_classifier = source.sort == "classes"
            if is_classifier and made["guarantee"] == "recall" and len(source.output_columns) > 1:
                body["guarantee"] = None  # the calibration knows what it must not miss
            contents = _read_classes(body, source, positive)[0] if is_classifier else source.contents()
            notes, gate = contents.notes, tried(contents.fields())
    for line in (*notes, f"{reference}: {made['statement']}"):
        typer.echo(printable(line))
    rows = [("calibration", "", made), ("this file", "", gate)]
    rows += [("this file", name, each) for name, each in (gate["segments"] or {}).items()]
    print_table(
        [
            {"on": on, "segment": name, "n": None if each is made else each["n"], **shown_rates(each)}
            | {"error_of": each.get("n_counted")}
            for on, name, each in rows
        ]
    )


def shown_rates(figures: dict[str, Any]) -> dict[str, str | None]:
    rates = {name: figures[name] for name in ("answer_rate", "observed_error") if name in figures}
    return {name: None if rate is None else f"{rate:.1%}" for name, rate in rates.items()}


def _reading_options() -> inspect.Signature:
    """Those of `calibrate` that say how to read the file."""
    promise = {"guarantee", "alpha", "delta", "score", "method", "per_class", "per_segment", "max_width"}
    own = dict(inspect.signature(calibrate).parameters)
    own["name"] = own["name"].replace(annotation=Annotated[str, typer.Option(help="name, or name@3")])
    return inspect.Signature(
        [each for name, each in own.items() if name not in {*promise, "dry_run", "activate"}]
    )


back_test.__signature__ = _reading_options()  # type: ignore[attr-defined]
back_test.__annotations__ = {name: each.annotation for name, each in _reading_options().parameters.items()}
