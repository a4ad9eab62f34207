"""Reads a folder with an npz file for each image as a `Source`.

The files are first looked into and chosen, without their pixels. The source's `details` are `Images`, which
load one image at a time, so that a folder of any size can be calibrated on.
"""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from demur.cli.files import selection
from demur.cli.files.images.image_file import ImageFile
from demur.cli.files.independence import has_gaps, numbered
from demur.cli.files.layout import ImageLayout
from demur.cli.files.places import Places, flag_of
from demur.cli.files.source import Calibration, Source, what_to_send
from demur.errors import FileError, excerpt

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_WHITE = 255  # the usual label of pixels to ignore, but also the object's in a mask that was a picture


@dataclass(frozen=True)
class Images:
    """Holds the files that count, and what each one's request is to say."""

    files: list[ImageFile]
    n_passes: int  # runs of the model over each image, as with dropout
    n_channels: int
    options: dict[str, Any]  # the same in every request
    groups: dict[str, list[str]]  # any segments and subjects, with an entry for each file

    @property
    def class_names(self) -> list[str]:
        """The classes' names or, where the files give none, their numbers."""
        return self.files[0].classes or list(map(str, range(max(self.n_channels, 2))))

    def batch(self, number: int, **options: Any) -> dict[str, Any]:
        """Load one image as `{inputs, labels}`, with these further options in its inputs."""
        file = self.files[number]
        outputs, mask = file.arrays()
        if outputs.shape[:2] != (self.n_passes, self.n_channels):
            raise FileError(
                f"{file.path.name} has {outputs.shape[1]} channels in {len(outputs)} passes, and "
                f"{self.files[0].path.name} has {self.n_channels} in {self.n_passes}. Use one model."
            )
        groups = {name: [values[number]] for name, values in self.groups.items()}
        values = outputs[:, None] if self.n_passes > 1 else outputs
        return {"inputs": {file.field: values, **self.options, **groups, **options}, "labels": mask[None]}

    def batches(self, show: Callable[[int, int], None], **options: Any) -> Iterator[dict[str, Any]]:
        """Load each image in turn. `show` is told how many of how many are done."""
        may_be_white = self.n_channels <= 2 and "ignore_label" not in self.options
        has_ones = False
        has_white = False
        if may_be_white:
            options["ignore_label"] = _WHITE  # the folder is judged whole below, and not image by image
        for number in range(len(self.files)):
            batch = self.batch(number, **options)
            if may_be_white and not has_ones:
                has_ones = bool((batch["labels"] == 1).any())
                has_white = has_white or bool((batch["labels"] == _WHITE).any())
            yield batch
            del batch  # before the next is loaded
            show(number + 1, len(self.files))
        if has_white and not has_ones:
            raise FileError(
                "The masks hold 255 and never 1, and pixels labelled 255 count for nothing. If those are "
                "the object, save the masks as mask > 0. If not, give --ignore-label 255."
            )


def is_image_folder(path: Path) -> bool:
    """Say whether this is a folder with npz files in it, or in its own folders."""
    if not path.is_dir() or path.suffix.lower() in (".parquet", ".pq"):
        return False
    return any(_is_npz(each) for pattern in ("*", "*/*") for each in path.glob(pattern))


def read_images(path: Path, layout: ImageLayout) -> Source:
    """Look into every file and choose those that count. Their pixels are loaded later."""
    name = path.resolve().name
    files = [ImageFile.at(each, layout) for each in _npz_files(path)]
    chosen = _choose_files(name, files, layout)
    n_left_out = chosen.kept.count(False)
    notes = list(chosen.notes)
    if n_left_out and layout.sampling.only:
        notes.append(f"{n_left_out:,} files are of other splits, and are left out.")
    files = list(compress(files, chosen.kept))
    _require_alike(files)
    if not chosen.sampling.independent:
        _require_no_copies(files, chosen.sampling.subject)

    groups = {}
    if "segment" in layout.columns:
        groups["segments"] = _column(files, layout.columns["segment"])
    if chosen.sampling.subject is not None:
        groups["subjects"] = list(map(str, numbered(_column(files, chosen.sampling.subject))))
    first = files[0]
    n_passes, n_channels = first.arrays()[0].shape[:2]
    images = Images(files, n_passes, n_channels, _options(first, n_channels, layout), groups)

    def place(_: str, number: int, within: Sequence[str]) -> str:
        return _place(files[number], within, layout)

    def how_to_call(made: Calibration) -> str:
        shape = f"[{n_passes},B,{n_channels},H,W]" if n_passes > 1 else f"[B,{n_channels},H,W]"
        send = what_to_send(f'"{first.field}": [...]', f"with {first.field} as {shape}", made)
        command = f"demur calibrations back-test OTHER_FOLDER --name {made['name']}"
        return f"{send} To try it on other images: {command}"

    phrases = {
        "hold probabilities": "its files hold probabilities",
        "send them as pixel_probs": f"give --prob {shlex.quote(first.outputs_key)}",
        "ignore_label": flag_of("ignore_label"),
    }
    return Source(
        kind="pixels",
        inputs={},
        truth={"tolerance": layout.tolerance},
        places=Places(name, ("batches",), place, phrases=phrases),
        size=f"{len(files):,} images",
        notes=notes,
        how_to_call=how_to_call,
        sampling=chosen.sampling,
        classes=_spellings_of_classes(images),
        details=images,
    )


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not path.name.startswith("._")


def _npz_files(folder: Path) -> list[Path]:
    """List a folder's npz files by name. Refuse anything else, which may be an image that would go unread."""
    files = []
    for path in sorted(folder.iterdir()):
        is_clutter = path.name.startswith(".") or path.name.casefold() in _CLUTTER
        if _is_npz(path) and not path.is_dir():
            files.append(path)
        elif not is_clutter:
            what = "a folder" if path.is_dir() else "not an npz file"
            raise FileError(f"{path} is {what}. Give a folder that holds only an npz file for each image.")
    if not files:
        raise FileError(f"{folder} holds no npz file.")
    return files


def _choose_files(name: str, files: list[ImageFile], layout: ImageLayout) -> selection.Selection:
    """Choose the files that count, by the split and the subject that their keys show."""

    def column(key: str) -> list[str | None]:
        return [file.values.get(key) for file in files]

    keys = dict.fromkeys(key for file in files for key in file.values)
    unused = {key: column(key) for key in keys if key not in layout.columns.values()}
    rows = selection.FileRows(name, len(files), unused, column, "file", "key")
    return selection.select(rows, layout.sampling, layout.may_assume)


def _column(files: list[ImageFile], key: str) -> list[str]:
    """Return each file's value under a key, which none may lack."""
    for file in files:
        if has_gaps([file.values.get(key)]):
            raise FileError(f"{file.path.name}: {key!r} has no value.")
    return [file.values[key] for file in files]


def _require_alike(files: list[ImageFile]) -> None:
    """Refuse files that mix logits with probabilities, or that list different classes."""
    first = files[0]
    for file in files:
        if file.field != first.field:
            raise FileError(
                f"{file.path.name} has {file.outputs_key!r}, and {first.path.name} has "
                f"{first.outputs_key!r}. Save logits in all, or probabilities in all."
            )
        if file.classes != first.classes:
            raise FileError(f"{file.path.name} and {first.path.name} do not list the same classes in order.")


def _require_no_copies(files: list[ImageFile], subject: str | None) -> None:
    """Refuse two files that hold the same image, unless they share a subject and so count only once."""
    first_by_checksum: dict[int, ImageFile] = {}
    for file in files:
        first = first_by_checksum.setdefault(file.checksum, file)
        shares_subject = subject is not None and file.values[subject] == first.values[subject]
        if first is file or shares_subject:
            continue
        if all(map(np.array_equal, file.arrays(), first.arrays())):
            advice = "Remove one"
            if subject is None:
                advice += ", or give --independent if they are unrelated images"
            raise FileError(f"{file.path.name} has the same outputs and mask as {first.path.name}. {advice}.")


def _options(first: ImageFile, n_channels: int, layout: ImageLayout) -> dict[str, Any]:
    """Return the options of every image's request. Refuse those that do not suit the channels."""
    activation = "sigmoid" if n_channels == 1 else "softmax"
    if layout.activation not in (None, activation):
        raise FileError(
            f"{first.path.name} has {n_channels} channels, and --activation is {layout.activation}. A "
            "sigmoid has one channel, and a softmax several. Calibrate each of several sigmoids by itself."
        )
    n_classes = max(n_channels, 2)
    if first.classes is not None and len(first.classes) != n_classes:
        raise FileError(
            f"{first.path.name} has {n_classes} classes, and the names are "
            f"{excerpt(', '.join(first.classes), 200)}. Give --class for each, in order."
        )
    options = {"activation": activation, "classes": first.classes, "ignore_label": layout.ignore_label}
    return {name: value for name, value in options.items() if value is not None}


def _spellings_of_classes(images: Images) -> dict[str, Any]:
    """Map what --positive may say to a class: its name or, unless a name is a number, its channel."""
    names = images.files[0].classes
    if names is None:
        return {name: number for number, name in enumerate(images.class_names)}
    spellings = {name: name for name in names}
    if not any(map(str.isdecimal, names)):
        spellings |= {str(number): name for number, name in enumerate(names)}
    return spellings


def _place(file: ImageFile, within: Sequence[str], layout: ImageLayout) -> str:
    """Name the key or the flag that a path within a file's batch came from."""
    field = next((step for step in within if step != "inputs"), None)
    keys = {file.field: file.outputs_key, "labels": file.mask_key, "segments": layout.columns.get("segment")}
    if field in keys:
        return f"{file.path.name}, key {keys[field]!r}"
    return file.path.name if field is None else flag_of(field)
