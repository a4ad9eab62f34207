"""Makes the report on a folder of segmented images. Of each image it keeps only scores and counts.

It advises a gate on pixels or, with --tolerance, on whole images. Such a gate may hardly answer a rare class,
so the folder is read again for the classes that are most missed, to try the recall guarantee on each.

A *gate* is a rule that answers or abstains, so that its rate of error, or of misses, is at most *alpha*. A
*trial* is a gate that was calibrated on the folder at one alpha, and a *candidate* is a score with its
trials. A pixel's *doubt* is 1 less its top probability. An image is *right* if 1 less its Dice is within the
tolerance, or if there is no tolerance.

An image's `place` is its index among the files. `source.places` is another thing: it rewords errors and
warnings so that they name the files.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from demur.cli.files.images.folder import Images
from demur.cli.files.report.advice import Adviser, about_missed, mostly_missed
from demur.cli.files.report.figures import show_as_percent, stacked_panels
from demur.cli.files.report.gates import Candidate, Trial, Trials, answer_rates, best_candidate, try_alphas
from demur.cli.files.report.mask_plots import Maps, draw_maps
from demur.cli.files.report.pages import (
    Advice,
    BeginStage,
    Block,
    Metric,
    Plot,
    Report,
    ReportOptions,
    blocks_of,
    headlines_of,
)
from demur.cli.files.report.sections import SEGMENTATION_SECTIONS
from demur.cli.files.report.wording import in_quotes, level, percent
from demur.cli.files.source import Source
from demur.deciding.calibration.pipeline import score_for_gate
from demur.deciding.calibration.request import LabelledInputs
from demur.deciding.guarantees.base import CalibrationSet
from demur.deciding.guarantees.pixels import PixelError, PixelRecall
from demur.engine.analysis.evaluation.outcomes import Table, rows_of
from demur.errors import FileError
from demur.reading.wire.fields import at_path
from demur.reading.wire.objects import as_document
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import Groups
from demur.scoring.kinds.measurement import Measurement
from demur.scoring.kinds.pixels import PixelsRequest
from demur.scoring.runtime import Runtime
from demur_core.arrays import Integers, host
from demur_core.evaluation import auroc, ratio
from demur_core.pixels.counts import compare

_ERROR_ALPHAS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
_RECALL_ALPHAS = (0.05, 0.1, 0.2)
_MOST_RECALL_CLASSES = 3  # each is one more scoring of every image
_MOST_DRAWN = 6
_MOST_LISTED = 20
_DEFAULT_SCORE = "dice_doubt"  # 1 less the Dice that the model's own probabilities expect


class _Scored(NamedTuple):
    """One image, scored and compared with its mask."""

    request: PixelsRequest
    measured: Measurement
    truth: Truth


class _Summary(NamedTuple):
    """What is kept of one image."""

    scores: dict[str, float]
    dice: float  # NaN if it has no labelled pixel
    truth: Truth
    by_class: Integers  # [3, C]: the labelled pixels that are of each class, predicted as it, and both
    warnings: list[str]


def report_on_segmentation(source: Source, options: ReportOptions, begin: BeginStage) -> Report:
    """Report on how well the scores find bad images and pixels, and show the worst images.

    `begin` starts a stage of the work by its title, and gives the function to tell of its progress.
    """
    images: Images = source.details
    tolerance = source.truth["tolerance"]
    with source.places.in_errors():
        batches = images.batches(begin("Scoring"))
        summaries = [_summarise(batch, place, tolerance) for place, batch in enumerate(batches)]
    by_image = _by_image(source, summaries)
    labelled = by_image.dropna(subset="dice")
    if labelled.empty:
        raise FileError(f"{source.name} has no labelled pixel.")
    by_class = _by_class(images.class_names, np.sum([summary.by_class for summary in summaries], axis=0))
    class_rows = rows_of(by_class)
    rows = _rows_to_calibrate(images, summaries)
    is_right = rows.truth.correct[labelled.index]

    pixel_trials = try_alphas(PixelError, rows, options.alpha, _ERROR_ALPHAS)
    missed = mostly_missed(class_rows, "n_pixels")
    recall_trials = _try_recall(source, rows, _sought_classes(class_rows, missed), options.alpha, begin)
    tables: dict[str, Table] = {}
    if tolerance is None:
        score = _DEFAULT_SCORE
        adviser = Adviser(source, options, "the labelled pixels")
        best = Candidate(score, "each pixel's doubt", {}, rows, pixel_trials)
        advice = [adviser.on_error(best, averaged_over="image")]
    else:
        adviser = Adviser(source, options, f"these {len(by_image):,} images")
        candidates = _candidates_for_whole_images(rows, options.alpha)
        best = best_candidate(candidates, options.alpha)
        score = best.name
        tables["answer_rates"] = answer_rates([best])
        advice = [adviser.on_error(best)]
    if missed:
        advice.insert(0, _advice_on_recall(adviser, missed[0]["class"], recall_trials))

    worst = labelled.nsmallest(_MOST_LISTED, "dice")
    tables |= {
        "pixel_gates": [_gate_row(alpha, trial, "most_doubt") for alpha, trial in pixel_trials.items()],
        "recall_gates": _recall_gates(recall_trials),
        "dice_by_uncertainty": _dice_by_uncertainty(labelled, score),
        "scores_compared": [
            {"score": name} | _about_score(labelled, name, is_right) for name in rows.items.scores
        ],
        "by_segment": _by_segment(labelled, score) if "segment" in labelled else [],
        "by_class": class_rows,
        "worst_images": rows_of(worst[["file", "dice", "pixel_error", score]]),
        "by_image": rows_of(by_image),
    }
    metrics = {
        "n": len(labelled),
        "mean_dice": float(labelled["dice"].mean()),
        "pixel_error": float(labelled["pixel_error"].mean()),
        "mean_iou": float(by_class["iou"].mean()),
        **_about_score(labelled, score, is_right),
    }
    if tolerance is not None:
        metrics["accuracy"] = float(is_right.mean())

    draw_dice = partial(_draw_dice, by_image=labelled, score=score, kept=tables["dice_by_uncertainty"])
    blocks = blocks_of(SEGMENTATION_SECTIONS, tables, {"dice_by_uncertainty": draw_dice})
    for rank, place in enumerate(worst.index[:_MOST_DRAWN], 1):
        blocks.append(_image_block(images, place, rank, worst.loc[place], score))
    verdict = (
        f"In the average one of these {len(labelled):,} images, {percent(metrics['pixel_error'])} of the "
        f"labelled pixels are wrong, and the Dice is {metrics['mean_dice']:.3f}."
        f"{about_missed(missed, 'pixels', 'n_pixels')}"
    )
    headlines = [adviser.answered_card(best), *headlines_of(metrics, _shown_metrics(score))]
    notes = _notes(source, summaries, n_unlabelled=len(by_image) - len(labelled))
    return Report(advice, verdict, headlines, notes, blocks, tables | {"metrics": [metrics]})


def _shown_metrics(score: str) -> list[Metric]:
    three_places = "{:.3f}".format
    return [
        Metric("n", "Images", "{:,}".format, "with labelled pixels"),
        Metric(
            "mean_dice", "Dice", three_places, "of the average image, over the classes in it or its label"
        ),
        Metric("pixel_error", "Wrong pixels", percent, "of the average image's labelled ones"),
        Metric("mean_iou", "Mean IoU", three_places, "over the classes, with all images' pixels pooled"),
        Metric("rank_correlation", "Rank correlation", "{:+.2f}".format, f"of {score} with 1 less the Dice"),
        Metric("accuracy", "Right images", percent, "are within the tolerance"),
        Metric("auroc", "AUROC", three_places, f"of finding the others by {score}; 0.5 is chance"),
    ]


def _notes(source: Source, summaries: list[_Summary], n_unlabelled: int) -> list[str]:
    warnings = dict.fromkeys(warning for summary in summaries for warning in summary.warnings)
    notes = list(map(source.places.worded, warnings))
    if n_unlabelled:
        notes.append(f"{n_unlabelled:,} images have no labelled pixel, and are left out.")
    if source.sampling.subject is not None:
        notes.append("The gates count each subject once, and are for the average subject.")
    return notes


def _score(batch: dict[str, Any], place: int, tolerance: float | None = None) -> _Scored:
    """Score the folder's image at that place as the service would, and compare it with its mask."""
    runtime = Runtime()
    with at_path("batches", place):
        body = LabelledInputs.parse(as_document(batch))
        request = body.parse_inputs("pixels")
        measured = score_for_gate(request, runtime).measured
        truth = request.judge(measured, body.labels, tolerance, runtime)
    assert isinstance(request, PixelsRequest)
    return _Scored(request, measured, truth)


def _maps_of(batch: dict[str, Any], image: _Scored) -> Maps:
    assert image.measured.pixels is not None
    pixels = image.measured.pixels.scored
    label = batch["labels"][0].astype(np.int64)
    return Maps(label, label != image.request.ignore_label, host(pixels.prediction[0]), host(pixels.doubt[0]))


def _summarise(batch: dict[str, Any], place: int, tolerance: float | None) -> _Summary:
    """Score one image, and reduce it to what the report keeps."""
    image = _score(batch, place, tolerance)
    maps = _maps_of(batch, image)
    pixels = image.measured.pixels
    assert pixels is not None
    (dice,) = compare(pixels.scored, maps.label[None], pixels.n_classes, image.request.ignore_label, []).dice
    true = maps.label[maps.is_labelled]
    predicted = maps.prediction[maps.is_labelled]
    count = partial(np.bincount, minlength=pixels.n_classes)
    by_class = np.array([count(true), count(predicted), count(true[true == predicted])])
    scores = {name: float(values[0]) for name, values in image.measured.items.scores.items()}
    return _Summary(scores, dice, image.truth, by_class, image.measured.warnings)


def _rows_to_calibrate(images: Images, summaries: list[_Summary]) -> CalibrationSet:
    """Join the images' scores and counts, as calibrating on the folder does."""
    scores = pd.DataFrame([summary.scores for summary in summaries])
    items = Items({name: scores[name].to_numpy() for name in scores.columns})
    if "subjects" in images.groups:
        items.subjects = Groups.named(images.groups["subjects"])
    if "segments" in images.groups:
        items.segments = Groups.named(images.groups["segments"])
    return CalibrationSet(items, Truth.joined([summary.truth for summary in summaries]), [_DEFAULT_SCORE])


def _candidates_for_whole_images(rows: CalibrationSet, alpha: float) -> list[Candidate]:
    names = sorted(rows.items.scores, key=lambda name: name != _DEFAULT_SCORE)  # which wins a tie
    return [Candidate.tried(name, name, rows._replace(scores=[name]), alpha, score=name) for name in names]


def _sought_classes(by_class: Table, missed: Table) -> list[str]:
    """Name the classes to try recall on: any that are mostly missed, and then those of the lowest recall."""
    present = [row for row in by_class if row["n_pixels"]]
    if len(by_class) == 2:  # the commoner is the background
        return [min(present, key=lambda row: row["n_pixels"])["class"]]
    ranked = missed + sorted(present, key=lambda row: row["recall"])
    return list(dict.fromkeys(row["class"] for row in ranked))[:_MOST_RECALL_CLASSES]


def _try_recall(
    source: Source, rows: CalibrationSet, names: list[str], alpha: float, begin: BeginStage
) -> dict[str, Trials]:
    """Read the folder again to count each named class's pixels by their probability, and try gates."""
    truths: dict[str, list[Truth]] = {name: [] for name in names}
    with source.places.in_errors():
        for place, batch in enumerate(source.details.batches(begin("Trying recall"))):
            for name in names:
                inputs = batch["inputs"] | {"positive": source.classes[name]}
                truths[name].append(_score(batch | {"inputs": inputs}, place).truth)
    trials = {}
    for name in names:
        guarantee = partial(PixelRecall, positive=source.classes[name])
        of_class = rows._replace(truth=Truth.joined(truths[name]))
        trials[name] = try_alphas(guarantee, of_class, alpha, _RECALL_ALPHAS)
    return trials


def _advice_on_recall(adviser: Adviser, name: str, trials: dict[str, Trials]) -> Advice:
    def effect(trial: Trial) -> str:
        return (
            f"The model misses most of {in_quotes(name)}, and a gate on error does not mend that. Calibrated "
            f"to miss at most {level(trial.alpha)} of it in the average image, this gate flags "
            f"{percent(trial.share)} of the labelled pixels."
        )

    return adviser.on_recall(name, trials[name], effect, tolerance=None)


def _gate_row(alpha: float, trial: Trial | None, threshold_column: str) -> dict[str, Any]:
    """Return a row of a table of gates on pixels. It is empty where there is no gate."""
    return {
        "alpha": alpha,
        threshold_column: trial and trial.threshold,
        "pixel_share": trial and trial.share,
        "observed_error": trial and trial.observed_error,
    }


def _recall_gates(trials: dict[str, Trials]) -> Table:
    table = []
    for name, of_class in trials.items():
        table += [{"class": name} | _gate_row(*gate, "least_probability") for gate in of_class.items()]
    return table


def _by_image(source: Source, summaries: list[_Summary]) -> pd.DataFrame:
    """Tabulate each file with its Dice, its share of wrong pixels and its scores."""
    images: Images = source.details
    n_labelled, _, n_right = np.array([summary.by_class.sum(axis=1) for summary in summaries]).T
    columns: dict[str, Any] = {"file": [file.path.name for file in images.files]}
    if "segments" in images.groups:
        columns["segment"] = images.groups["segments"]
    if source.sampling.subject is not None:  # the requests have only the subjects' numbers
        columns["subject"] = [file.values[source.sampling.subject] for file in images.files]
    columns["dice"] = [summary.dice for summary in summaries]
    columns["pixel_error"] = ratio(n_labelled - n_right, n_labelled)
    return pd.DataFrame(columns).join(pd.DataFrame([summary.scores for summary in summaries]))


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


def _by_segment(by_image: pd.DataFrame, score: str) -> Table:
    segments = by_image.groupby("segment")
    means = segments[["dice", "pixel_error", score]].mean()
    return rows_of(segments.size().to_frame("n_images").join(means).reset_index())


def _about_score(by_image: pd.DataFrame, score: str, is_right: Any) -> dict[str, Any]:
    """Measure how well a score ranks the images. Each measure needs some images that differ."""
    values, dice = by_image[score], by_image["dice"]
    row: dict[str, Any] = {"rank_correlation": None}
    if values.nunique() > 1 and dice.nunique() > 1:
        row["rank_correlation"] = float(values.corr(1 - dice, method="spearman"))
    if not is_right.all():
        row["auroc"] = auroc(values.to_numpy(), is_right)
    return row


def _dice_by_uncertainty(by_image: pd.DataFrame, score: str) -> Table:
    """Tabulate the mean Dice of the images at or under each value of the score."""
    kept = by_image.groupby(score)["dice"].agg(["size", "sum"]).cumsum()
    columns = {"share_kept": kept["size"] / len(by_image), "mean_dice": kept["sum"] / kept["size"]}
    return rows_of(pd.DataFrame(columns).reset_index())


def _draw_dice(figure: Figure, by_image: pd.DataFrame, score: str, kept: Table) -> None:
    points, line = stacked_panels(figure, 2, height=200)
    points.scatter(by_image[score], by_image["dice"], s=12, alpha=0.6, linewidths=0, rasterized=True)
    points.set(xlabel=score, ylabel="The image's Dice")
    line.plot([row["share_kept"] for row in kept], [row["mean_dice"] for row in kept])
    line.set(xlabel="Share of images kept", ylabel="Their mean Dice")
    show_as_percent(line, x=True, y=False)
    line.invert_xaxis()


def _image_block(images: Images, place: int, rank: int, row: Any, score: str) -> Block:
    """Return the block of one of the worst images, given its row of the table by image."""

    def draw(figure: Figure) -> None:
        batch = images.batch(place)  # it is loaded only now, so that one image is in memory at a time
        maps = _maps_of(batch, _score(batch, place))
        draw_maps(figure, maps, images.files[place].picture(), images.class_names)

    reading = (
        f"Its Dice is {row['dice']:.3f}, {percent(row['pixel_error'])} of its labelled pixels are wrong, and "
        f"its {score} is {row[score]:.3f}."
    )
    return Block(f"{rank}. {row['file']}", reading, Plot(f"worst_image_{rank}", draw))
