"""Finding and reading detections in DeepLUQ's folders.

ROOT/experiment_results_{operator}/{model}/dataset/{any}/{operator}_{tag}_{image}/prediction_{t}.json
"""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from demur.errors import FileError, excerpt
from demur.reading.formats.detections import Pass, read_pass
from demur.scoring.kinds.detections.images import Image
from demur_core.errors import InputError

_RATE = r"\d+(?:\.\d+)?(?:e-?\d+)?"
# Each operator's tag, and the tag of the model as it was.
_OPERATORS = {"mc_dropout": (_RATE, r"0(\.0+)?"), "mc_dropblock": (rf"{_RATE}_\d+", r"0(\.0+)?_1")}
_PREDICTION = re.compile(r"prediction_(\d+)\.json")

Folders = dict[str, Path]  # by image


@dataclass(frozen=True)
class Experiment:
    """One model under one operator."""

    model: str
    operator: str
    dataset: Path
    original: Folders = field(default_factory=dict)
    mutants: dict[str, Folders] = field(default_factory=dict)
    strays: list[Path] = field(default_factory=list)


def find_experiments(root: Path) -> list[Experiment]:
    experiments = [
        _experiment(model.name, operator, model / "dataset")
        for operator in _OPERATORS
        for model in _subfolders(root / f"experiment_results_{operator}")
    ]
    if not experiments:
        raise FileError(
            f"{root} holds no experiment_results_mc_dropout/MODEL or experiment_results_mc_dropblock/MODEL."
        )
    return experiments


def _subfolders(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.glob("*") if path.is_dir() and not path.name.startswith((".", "__"))
    )


def _experiment(model: str, operator: str, dataset: Path) -> Experiment:
    tag_pattern, original_tag = _OPERATORS[operator]
    experiment, found = Experiment(model, operator, dataset), []
    for folder in (folder for subset in _subfolders(dataset) for folder in _subfolders(subset)):
        if parts := re.fullmatch(rf"{operator}_({tag_pattern})_(.+)", folder.name):
            found.append((parts[1], parts[2], folder))
        else:
            experiment.strays.append(folder)
    repeated = {image for (_, image), count in Counter(each[:2] for each in found).items() if count > 1}
    for tag, image, folder in found:
        folders = (
            experiment.original if re.fullmatch(original_tag, tag) else experiment.mutants.setdefault(tag, {})
        )
        folders[f"{folder.parent.name}/{image}" if image in repeated else image] = folder
    return experiment


def repetitions(folders: Folders) -> range:
    """The numbers of the predictions that each of these folders should hold."""
    names = (path.name for folder in folders.values() for path in folder.iterdir())
    numbers = {int(parts[1]) for name in names if (parts := _PREDICTION.fullmatch(name))}
    return range(min(min(numbers, default=0), 1), max(numbers, default=0) + 1)


def read_image(folder: Path, numbers: range) -> Image:
    return Image.model_construct(passes=[_read_prediction(folder / f"prediction_{t}.json") for t in numbers])


def _read_prediction(path: Path) -> Pass:
    try:
        found = read_pass(json.loads(path.read_bytes()))
        found.corners("xyxy")
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}.") from None
    except InputError as error:
        raise FileError(
            f"{path}: {excerpt(error, 200).removeprefix(': ').replace('; check box_format', '')}."
        ) from None
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is not JSON: {excerpt(error, 100)}.") from None
    return found
