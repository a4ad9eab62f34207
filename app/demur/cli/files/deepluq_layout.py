"""Finds and reads the detections for `demur mutation`, in the folders that the DeepLUQ package writes.

    ROOT/experiment_results_{operator}/{model}/dataset/{any}/{operator}_{tag}_{image}/prediction_{t}.json

An operator is a way to mutate a model, such as dropout. A tag is its setting, such as the rate 0.1, and so
names one mutant. The rate 0 is the original model. Each file is one of the repeated passes over an image.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from demur.cli.files.records import read_json
from demur.errors import FileError, excerpt
from demur.reading.formats.detections import Pass, read_pass
from demur.scoring.kinds.detections.images import Image
from demur_core.errors import InputError

_RATE = r"\d+(?:\.\d+)?(?:e-?\d+)?"
# For each operator, the pattern of any tag, and that of the original model's tag.
_OPERATORS = {"mc_dropout": (_RATE, r"0(\.0+)?"), "mc_dropblock": (rf"{_RATE}_\d+", r"0(\.0+)?_1")}
_PREDICTION = re.compile(r"prediction_(\d+)\.json")

Folders = dict[str, Path]  # by image


@dataclass(frozen=True)
class Experiment:
    """Holds the folders of one model under one operator: the original's, and each mutant's."""

    model: str
    operator: str
    dataset: Path
    original: Folders = field(default_factory=dict)
    mutants: dict[str, Folders] = field(default_factory=dict)  # by tag
    strays: list[Path] = field(default_factory=list)  # folders that are not named as they should be


def find_experiments(root: Path) -> list[Experiment]:
    """List the experiments under a root, and refuse a root that has none."""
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
    """Sort a dataset's folders by the tag and the image that their names give."""
    any_tag, original_tag = _OPERATORS[operator]
    experiment = Experiment(model, operator, dataset)
    named = []
    for subset in _subfolders(dataset):
        for folder in _subfolders(subset):
            parts = re.fullmatch(rf"{operator}_({any_tag})_(.+)", folder.name)
            if parts:
                named.append((parts[1], parts[2], folder))
            else:
                experiment.strays.append(folder)

    counts = Counter((tag, image) for tag, image, _ in named)
    in_several_subsets = {image for (_, image), count in counts.items() if count > 1}
    for tag, image, folder in named:
        if image in in_several_subsets:
            image = f"{folder.parent.name}/{image}"
        if re.fullmatch(original_tag, tag):
            experiment.original[image] = folder
        else:
            experiment.mutants.setdefault(tag, {})[image] = folder
    return experiment


def repetitions(folders: Folders) -> range:
    """Return the numbers of the passes that each of these folders should hold. They count from 0 or 1."""
    names = (path.name for folder in folders.values() for path in folder.iterdir())
    numbers = {int(parts[1]) for parts in map(_PREDICTION.fullmatch, names) if parts} or {0}
    first = min(*numbers, 1)
    return range(first, max(numbers) + 1)


def read_image(folder: Path, numbers: range) -> Image:
    """Read the passes with these numbers from one image's folder."""
    return Image.model_construct(passes=[_read_prediction(folder / f"prediction_{t}.json") for t in numbers])


def _read_prediction(path: Path) -> Pass:
    """Read one pass's detections, and name the file in any refusal."""
    try:
        detections = read_pass(read_json(path, str(path)))
        detections.corners("xyxy")  # this checks the boxes, while the file can still be named
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}.") from None
    except InputError as error:
        raise FileError(
            f"{path}: {excerpt(error, 200).removeprefix(': ').replace('; check box_format', '')}."
        ) from None
    return detections
