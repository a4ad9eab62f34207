"""Runs `demur mutation`: compares each mutant of a detector with the original, and writes the tables.

A *mutant* is the detector with a change, such as dropout at some rate, which its *tag* names. It is *killed*
if it misses the original's detections, or adds its own (*ghosts*), more often than by chance. Each mutant
gets a CSV file with the columns that the DeepLUQ package writes, and summary.csv has every verdict.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from demur.cli.files.csv_output import write_csv
from demur.cli.files.deepluq_layout import Experiment, Folders, read_image, repetitions
from demur.engine.analysis.mutation import compare_images
from demur.errors import FileError
from demur_core.detections import mutation
from demur_core.errors import InputError

_DEEPLUQ_NAME = {"miss": "miss", "ghost": "ghost", "either": "miss_ghost"}


@dataclass
class Study:
    """Holds a row for each mutant, and the problems that left any unscored."""

    summary: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def run_study(
    experiments: list[Experiment], out: Path, min_score: float, advance: Callable[[], None]
) -> Study:
    """Score every mutant, and write the tables under `out`. `advance` is called after each image.

    A mutant with a missing or broken file is left unscored, since fewer images could change its verdict.
    """
    study = Study()
    out.mkdir(parents=True, exist_ok=True)
    for experiment in experiments:
        study.problems += [
            f"{path} is not named {experiment.operator}_TAG_IMAGE." for path in experiment.strays
        ]
        if not experiment.mutants:
            study.problems.append(f"{experiment.dataset} holds no mutant's folders.")
        for tag, folders in experiment.mutants.items():
            table = out / experiment.model / experiment.operator / f"mutant_{tag}.csv"
            images, problems = _compare(experiment, tag, folders, min_score, advance)
            verdict: dict[str, bool | None] = dict.fromkeys(mutation.FAULTS)
            if problems:
                study.problems += problems
                table.unlink(missing_ok=True)  # an earlier run's table would pass for this one's
            else:
                verdict |= mutation.killed(list(images.values()))
                write_csv(table, [_row(name, image) for name, image in images.items()])
            about = {
                "model": experiment.model,
                "operator": experiment.operator,
                "mutant": tag,
                "images": len(folders),
            }
            study.summary.append(about | {f"killed_{fault}": killed for fault, killed in verdict.items()})
    write_csv(out / "summary.csv", study.summary)
    study.problems = list(dict.fromkeys(study.problems))
    return study


def _compare(
    experiment: Experiment, tag: str, folders: Folders, min_score: float, advance: Callable[[], None]
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Compare one mutant with the original. Return each image's figures, and the problems met."""
    original = experiment.original
    images = {}
    problems = [
        f"{original[name]} has no counterpart for the mutant {tag}."
        for name in sorted(original.keys() - folders)
    ]
    original_passes = repetitions(original)
    mutant_passes = repetitions(folders)
    for name, folder in sorted(folders.items()):
        try:
            if name not in original:
                raise FileError(f"{folder} has no counterpart for the original model.")
            by_original = read_image(original[name], original_passes)
            by_mutant = read_image(folder, mutant_passes)
            images[name] = compare_images(by_original, by_mutant, "xyxy", min_score)
        except FileError as error:
            problems.append(str(error))
        except InputError as error:
            problems.append(f"{folder}: {' '.join(map(str, (*error.path, error.problem)))}.")
        advance()
    return images, problems


def _row(name: str, image: dict[str, Any]) -> dict[str, Any]:
    """Lay one image's figures out in DeepLUQ's columns."""
    row = {"test_suite": name}
    for fault, deepluq_name in _DEEPLUQ_NAME.items():
        for figure in ("p_value", "cohens_h", "power", "count"):
            row[f"[img_level] iskill_{deepluq_name}_{figure}"] = image["kill"][fault][figure]
    for fault, deepluq_name in _DEEPLUQ_NAME.items():
        for figure in ("mean", "std"):
            row[f"[obj_level] kill_rate_{deepluq_name}_{figure}"] = image["object_score"][fault][figure]
    row["[match] iou_mean"] = image["match"]["iou"]
    for group in ("match", "miss", "ghost"):
        row[f"[{group}] {group}_rate"] = image[group]["rate"]
        row |= {f"[{group}] {measure}_diff": image[group][measure] for measure in mutation.MEASURES}
    return row
