"""The report on a segmentation network's outputs. Of each image it keeps only scores and counts."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from demur.cli.files.images.folder import Images
from demur.cli.files.report.figures import as_png, label_shares
from demur.cli.files.report.mask_plots import Maps, draw_maps
from demur.cli.files.report.pages import (
    NO_GUARANTEE,
    Begin,
    Block,
    Report,
    ReportOptions,
    blocks_of,
    headlines_of,
)
from demur.cli.files.report.sections import SEGMENTATION_SECTIONS
from demur.cli.files.source import Source
from demur.deciding.calibration.pipeline import score_for_gate
from demur.deciding.calibration.request import LabelledInputs
from demur.deciding.guarantees.base import CalibrationSet
from demur.deciding.guarantees.pixels import PixelError
from demur.engine.analysis.evaluation.analyse import evaluate
from demur.engine.analysis.evaluation.outcomes import EvaluationRows, Table, rows_of
from demur.errors import FileError
from demur.reading.wire.fields import at_path
from demur.reading.wire.objects import as_document
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import Groups
from demur.scoring.kinds.pixels import PixelsRequest
from demur.scoring.runtime import Runtime
from demur_core.arrays import Integers, host
from demur_core.errors import NotEnoughEvidenceError
from demur_core.evaluation import auroc, ratio
from demur_core.pixels.counts import compare

_ALPHAS, _MOST_DRAWN, _MOST_LISTED = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3), 6, 20
_SCORE = "dice_doubt"
_HEADLINES = [
    ("n", "Images", "{:,}", "with labelled pixels"),
    ("mean_dice", "Dice", "{:.3f}", "of the average image, over the classes in it or its label"),
    ("pixel_error", "Wrong pixels", "{:.1%}", "of the average image's labelled ones"),
    ("mean_iou", "Mean IoU", "{:.3f}", "over the classes, with all images' pixels pooled"),
    ("rank_correlation", "Rank correlation", "{:+.2f}", f"of {_SCORE} with 1 less the Dice; 1 is perfect"),
    ("accuracy", "Right images", "{:.1%}", "are within the tolerance"),
    ("auroc", "AUROC", "{:.3f}", "of finding the others by their score; 0.5 is chance"),
]


class _Judged(NamedTuple):
    """What is kept of one image."""

    scores: dict[str, float]
    dice: float
    truth: Truth
    by_class: Integers  # [3, C]: the labelled pixels that are of each class, predicted as it, and both
    warnings: list[str]


def report_on_segmentation(source: Source, _: ReportOptions, begin: Begin) -> Report:
    """Report on how well the scores find bad images and pixels, and show the worst images."""
    images: Images = source.details
    tolerance = source.truth["tolerance"]
    with source.places.in_errors():
        judged = [
            _judge(batch, number, tolerance)[0]
            for number, batch in enumerate(images.batches(begin("Scoring")))
        ]
    notes = list(dict.fromkeys(source.places.worded(warning) for each in judged for warning in each.warnings))
    everything = _by_image(images, judged)
    table = everything.dropna(subset="dice")
    if table.empty:
        raise FileError(f"{source.name} has no labelled pixel.")
    if len(table) < len(everything):
        notes.append(f"{len(everything) - len(table):,} images have no labelled pixel, and are left out.")
    if (subject := source.sampling.subject) is not None:
        # The requests have only the subjects' numbers.
        everything = everything.assign(subject=[file.values[subject] for file in images.files])
        notes.append("The gates count each subject once, and are for the average subject.")

    counted = [judged[number] for number in table.index]
    truth = Truth.joined([each.truth for each in counted])
    worst = table.nsmallest(_MOST_LISTED, "dice")
    by_class = _by_class(images.class_names, np.sum([each.by_class for each in counted], axis=0))
    compared = [
        {"score": name} | _about_score(table[name], table["dice"], truth) for name in counted[0].scores
    ]
    tables = {
        "pixel_gates": _pixel_gates(table, truth),
        "dice_by_uncertainty": _dice_by_uncertainty(table),
        "scores_compared": compared,
        "by_segment": _by_segment(table) if "segment" in table else [],
        "by_class": rows_of(by_class),
        "worst_images": rows_of(worst[["file", "dice", "pixel_error", _SCORE]]),
        "by_image": rows_of(everything),
    }
    metrics = {
        "n": len(table),
        "mean_dice": float(table["dice"].mean()),
        "pixel_error": float(table["pixel_error"].mean()),
        "mean_iou": float(by_class["iou"].mean()),
        **_about_score(table[_SCORE], table["dice"], truth),
    }
    if tolerance is not None:
        columns = {"subject": table["subject"].reset_index(drop=True)} if "subject" in table else {}
        outcomes = EvaluationRows(truth.correct, {"uncertainty": table[_SCORE].to_numpy()}, columns=columns)
        tables["answer_rates"] = evaluate(outcomes, bins=1)[1]["answer_rates"]
        metrics["accuracy"] = float(truth.correct.mean())

    begin("Drawing")
    plots = {"dice_by_uncertainty": as_png(_draw_dice, table, pd.DataFrame(tables["dice_by_uncertainty"]))}
    blocks = blocks_of(SEGMENTATION_SECTIONS, tables, plots)
    for rank, number in enumerate(worst.index[:_MOST_DRAWN], 1):
        blocks.append(_shown(images, number, rank, worst.loc[number]))
    verdict = (
        f"In the average one of these {len(table):,} images, {metrics['pixel_error']:.1%} of the labelled "
        f"pixels are wrong, and the Dice is {metrics['mean_dice']:.3f}. {NO_GUARANTEE.format('images')}"
    )
    return Report(verdict, headlines_of(metrics, _HEADLINES), notes, blocks, tables | {"metrics": [metrics]})


def _judge(batch: dict[str, Any], number: int, tolerance: float | None) -> tuple[_Judged, Maps]:
    """Score one image as the service would, and compare it with its mask."""
    runtime = Runtime()
    with at_path("batches", number):
        asked = LabelledInputs.parse(as_document(batch))
        request = asked.parse_inputs("pixels")
        measured = score_for_gate(request, runtime).measured
        truth = request.judge(measured, asked.labels, tolerance, runtime)
    assert isinstance(request, PixelsRequest)
    assert measured.pixels is not None
    scored, n_classes = measured.pixels.scored, measured.pixels.n_classes
    labels = batch["labels"].astype(np.int64)
    (dice,) = compare(scored, labels, n_classes, request.ignore_label, []).dice

    maps = Maps(
        labels[0], labels[0] != request.ignore_label, host(scored.prediction[0]), host(scored.doubt[0])
    )
    true, predicted = maps.label[maps.is_labelled], maps.prediction[maps.is_labelled]
    by_class = [np.bincount(each, minlength=n_classes) for each in (true, predicted, true[true == predicted])]
    scores = {name: float(values[0]) for name, values in measured.items.scores.items()}
    return _Judged(scores, dice, truth, np.array(by_class), measured.warnings), maps


def _by_image(images: Images, judged: list[_Judged]) -> pd.DataFrame:
    n_labelled, _, n_right = np.array([each.by_class.sum(axis=1) for each in judged]).T
    columns = {
        "file": [file.path.name for file in images.files],
        **{name.removesuffix("s"): values for name, values in images.groups.items()},
        "dice": [each.dice for each in judged],
        "pixel_error": ratio(n_labelled - n_right, n_labelled),
    }
    return pd.DataFrame(columns).join(pd.DataFrame([each.scores for each in judged]))


def _by_class(names: list[str], counts: Integers) -> pd.DataFrame:
    n_true, n_predicted, n_right = counts
    columns = {
        "class": names,
        "n_pixels": n_true,
        "precision": ratio(n_right, n_predicted),
        "recall": ratio(n_right, n_true),
        "iou": ratio(n_right, n_true + n_predicted - n_right),
    }
    return pd.DataFrame(columns)


def _by_segment(table: pd.DataFrame) -> Table:
    segments = table.groupby("segment")
    means = segments[["dice", "pixel_error", _SCORE]].mean()
    return rows_of(segments.size().to_frame("n_images").join(means).reset_index())


def _about_score(scores: "pd.Series[Any]", dice: "pd.Series[Any]", truth: Truth) -> dict[str, Any]:
    """Say how well a score ranks the images. It needs some that differ."""
    row: dict[str, Any] = {"rank_correlation": None}
    if scores.nunique() > 1 and dice.nunique() > 1:
        row["rank_correlation"] = float(scores.corr(1 - dice, method="spearman"))
    if not truth.correct.all():
        row["auroc"] = auroc(scores.to_numpy(), truth.correct)
    return row


def _pixel_gates(table: pd.DataFrame, truth: Truth) -> Table:
    items, rows = Items({_SCORE: table[_SCORE].to_numpy()}), []
    if "subject" in table:
        items.subjects = Groups.named(table["subject"])
    for alpha in _ALPHAS:
        row: dict[str, Any] = {"alpha": alpha} | dict.fromkeys(
            ("most_doubt", "pixel_share", "observed_error")
        )
        with suppress(NotEnoughEvidenceError):
            guarantee = PixelError(alpha=alpha)
            gate = guarantee.fit(CalibrationSet(items, truth, [_SCORE]))
            decisions = gate.decide(items)
            row["most_doubt"] = gate.description.shown_threshold
            row["pixel_share"] = guarantee.figures(items, decisions, truth)["pixel_share"]
            row["observed_error"] = float(guarantee.losses(items, decisions, truth).values.mean())
        rows.append(row)
    return rows


def _dice_by_uncertainty(table: pd.DataFrame) -> Table:
    """Give the mean Dice of the images at or under each score."""
    kept = table.groupby(_SCORE)["dice"].agg(["size", "sum"]).cumsum()
    columns = {"share_kept": kept["size"] / len(table), "mean_dice": kept["sum"] / kept["size"]}
    return rows_of(pd.DataFrame(columns).reset_index())


def _draw_dice(figure: Figure, table: pd.DataFrame, kept: pd.DataFrame) -> None:
    each, mean = figure.subplots(ncols=2)
    each.scatter(table[_SCORE], table["dice"], s=12, alpha=0.6, linewidths=0)
    each.set(xlabel=_SCORE, ylabel="The image's Dice")
    mean.plot(kept["share_kept"], kept["mean_dice"])
    label_shares(mean, "Share of images kept", "Their mean Dice", x_too=True)
    mean.invert_xaxis()


def _shown(images: Images, number: int, rank: int, row: Any) -> Block:
    """Load an image again, and draw it."""
    _, maps = _judge(images.batch(number), number, None)
    picture = images.files[number].picture()
    png = as_png(draw_maps, maps, picture, images.class_names)
    reading = (
        f"Its Dice is {row['dice']:.3f}, {row['pixel_error']:.1%} of its labelled pixels are wrong, and its "
        f"score is {row[_SCORE]:.3f}."
    )
    return Block(f"{rank}. {row['file']}", reading, (f"worst_image_{rank}", png), [])
