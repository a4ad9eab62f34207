"""The commands on a folder with an npz file for each image."""

import json
import re
import shutil
import tracemalloc

import numpy as np
import pytest
from commands import invoke, table
from oracle import dice
from scipy import special
from test_pixels import CLASSES, images

from demur import Engine

LOGITS, MASKS = images(60, size=(10, 12))
NAMES = [word for name in CLASSES for word in ("--class", name)]
RECALL = ["--guarantee", "recall", "--positive", "2"]


def plain(number):
    return {"logits": LOGITS[number], "labels": MASKS[number]}


def write(tmp_path, arrays_of=plain, count=60):
    folder = tmp_path / "frames"
    folder.mkdir()
    for number in range(count):
        np.savez(folder / f"{number:02}.npz", **arrays_of(number))
    return folder


def calibrate(tmp_path, *options, exit_code=0):
    arguments = ["calibrate", str(tmp_path / "frames"), "--name", "gate", "--alpha", "0.3", *options]
    return invoke(tmp_path, arguments, exit_code)


def stored(tmp_path):
    return json.loads(invoke(tmp_path, ["calibrations", "show", "gate"], 0))


def all_at_once(inputs=None, labels=MASKS, **settings):
    inputs = {"pixel_logits": LOGITS} | (inputs or {})
    return Engine().calibrate({"name": "gate", "inputs": inputs, "labels": labels, "alpha": 0.3, **settings})


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ([], {}),
        (RECALL, {"guarantee": "recall", "positive": 2}),
        ([*NAMES, *RECALL], {"guarantee": "recall", "positive": 2}),
        ([*NAMES, *RECALL[:3], "Person"], {"guarantee": "recall", "positive": 2}),
        (["--tolerance", "0.5"], {"tolerance": 0.5}),
    ],
)
def test_a_folder_gives_the_gate_that_its_arrays_do(tmp_path, options, settings):
    folder = write(tmp_path)
    for name in (".DS_Store", "._00.npz", "Thumbs.db"):
        (folder / name).write_bytes(b"\0")
    output, expected = calibrate(tmp_path, *options), all_at_once(**settings)
    assert (stored(tmp_path)["threshold"], stored(tmp_path)["n"]) == (expected["threshold"], expected["n"])
    share = expected["answer_rate"] if "tolerance" in settings else expected["pixel_share"]
    assert re.search(rf"{share:.1%} of .*these 60 images", output)
    assert '"pixel_logits": [...]}, with pixel_logits as [B,3,H,W]' in output


FORMS = {
    "a batch of one": lambda logits, mask: {"pixel_logits": logits[None], "mask": mask[None, None]},
    "channels last": lambda logits, mask: {"Logits": logits.transpose(1, 2, 0), "target": mask[..., None]},
    "probabilities": lambda logits, mask: {"probs": special.softmax(logits, 0), "label": mask.astype(float)},
    "other bytes": lambda logits, mask: {
        "logits": np.asfortranarray(logits, ">f8"),
        "mask": mask.astype(">i4"),
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_and_mixed_sizes_give_the_same_gate(tmp_path, form):
    def arrays_of(number):
        size = (5, 24) if number % 2 else (10, 12)
        return FORMS[form](LOGITS[number].reshape(3, *size), MASKS[number].reshape(size))

    write(tmp_path, arrays_of)
    calibrate(tmp_path)
    assert stored(tmp_path)["threshold"] == all_at_once()["threshold"]


def test_passes_named_keys_and_an_ignore_label(tmp_path):
    passes, masks = np.stack([LOGITS, LOGITS / 2]), np.where(MASKS == 255, -1, MASKS.astype(int))
    write(tmp_path, lambda number: {"out": passes[:, number], "gt": masks[number], "classes": CLASSES})
    calibrate(tmp_path, "--logit", "out", "--label", "gt", "--ignore-label", "-1", *RECALL[:3], "car")
    expected = all_at_once({"pixel_logits": passes}, guarantee="recall", positive=1)
    assert stored(tmp_path)["threshold"] == expected["threshold"]


def test_one_channel_is_a_sigmoid_and_a_white_object_is_not_ignored(tmp_path):
    logits, is_person = LOGITS[:, 2:], MASKS == 2
    folder = write(tmp_path, lambda number: {"logits": logits[number, 0], "mask": is_person[number]})
    calibrate(tmp_path, *RECALL[:3], "1")
    inputs = {"pixel_logits": logits, "activation": "sigmoid"}
    assert (
        stored(tmp_path)["threshold"]
        == all_at_once(inputs, is_person, guarantee="recall", positive=1)["threshold"]
    )

    shutil.rmtree(folder)
    write(tmp_path, lambda number: {"logits": logits[number], "mask": 255 * is_person[number]})
    assert "hold 255 and never 1" in calibrate(tmp_path, exit_code=1)


def test_a_binary_image_may_have_unlabelled_pixels_and_no_object(tmp_path):
    masks = np.where(MASKS == 255, 255, MASKS == 2)
    masks[0] = np.where(MASKS[0] == 255, 255, 0)
    write(tmp_path, lambda number: {"logits": LOGITS[number, 2], "mask": masks[number]})
    calibrate(tmp_path, *RECALL[:3], "1")
    assert stored(tmp_path)["n"] == (masks == 1).any(axis=(1, 2)).sum()


def test_frames_of_a_clip_count_once_and_each_segment_has_its_threshold(tmp_path):
    clips, cameras = np.arange(60) // 2, ["front"] * 30 + ["rear"] * 30
    write(
        tmp_path, lambda number: plain(number) | {"clip": clips[number], "camera": cameras[number].encode()}
    )
    assert "Give --subject clip" in calibrate(tmp_path, *RECALL, exit_code=1)
    output = calibrate(tmp_path, *RECALL, "--subject", "clip", "--segment", "camera")
    expected = all_at_once({"subjects": clips, "segments": cameras}, guarantee="recall", positive=2)
    assert stored(tmp_path)["segments"] == expected["segments"]
    assert "Segment rear: it flags the pixels with a probability of at least" in output

    back_test = ["calibrations", "back-test", str(tmp_path / "frames"), "--name", "gate"]
    output = invoke(tmp_path, [*back_test, "--subject", "clip", "--segment", "camera"], 0)
    assert re.search(rf"rear +30 +{expected['segments']['rear']['observed_error']:.1%}", output)


def test_probabilities_under_the_key_logits_must_be_named(tmp_path):
    write(tmp_path, lambda number: plain(number) | {"logits": special.softmax(LOGITS[number], 0)})
    assert "give --prob logits" in calibrate(tmp_path, exit_code=1)
    calibrate(tmp_path, "--prob", "logits")
    assert stored(tmp_path)["threshold"] == all_at_once()["threshold"]


def test_training_images_stop_the_run_until_a_split_is_chosen(tmp_path):
    write(tmp_path, lambda number: plain(number) | {"split": "train" if number < 10 else "val"})
    assert "--split split --only" in calibrate(tmp_path, exit_code=1)
    assert "10 files are of other splits" in calibrate(tmp_path, "--split", "split", "--only", "val")
    assert stored(tmp_path)["n"] == 50


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"labels": MASKS[3]}, "has no outputs"),
        (plain(3) | {"mask": MASKS[3]}, "both 'labels' and 'mask'"),
        (plain(3) | {"labels": MASKS[3].T}, "Resize"),
        (plain(3) | {"labels": np.full((10, 12), 7)}, "key 'labels': has 7"),
        (plain(3) | {"logits": LOGITS[3] * np.nan}, "key 'logits'"),
        (plain(3) | {"logits": LOGITS[3].astype(object)}, "Python objects"),
        (plain(3) | {"logits": LOGITS[3, :2]}, "2 channels"),
        (plain(3) | {"patient": None}, "Python objects"),
        ({"logits": LOGITS[:2], "labels": MASKS[:2]}, "one image's mask"),
        ({"logits": LOGITS[3, :, :3, :3], "labels": MASKS[3, :3, :3]}, "first or last"),
        ({"probs": special.softmax(LOGITS[3], 0), "labels": MASKS[3]}, "logits in all"),
        (plain(1), "the same outputs and mask as 01.npz"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, arrays, cause):
    np.savez(write(tmp_path, count=5) / "03.npz", **arrays)
    output = calibrate(tmp_path, exit_code=1)
    assert output.startswith("demur: 03.npz")
    assert cause in output


@pytest.mark.parametrize("name", ["03.npz", "05.npy", "more/05.npz"])
def test_no_file_is_skipped(tmp_path, name):
    folder = write(tmp_path, count=5)
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes((folder / "00.npz").read_bytes()[:-30])
    assert name.split("/")[0] in calibrate(tmp_path, exit_code=1)


@pytest.mark.parametrize(
    "options",
    [
        ["--std", "sd"],
        ["--skip-incomplete"],
        ["--encoding", "cp1252"],
        ["--score", "mean_entropy"],
        ["--per-class"],
        ["--adaptive"],
        ["--method", "aps"],
        ["--positive", "1"],
        ["--activation", "sigmoid"],
        ["--class", "road"],
    ],
)
def test_a_flag_that_does_not_apply_is_refused(tmp_path, options):
    write(tmp_path, count=5)
    assert options[0] in calibrate(tmp_path, *options, exit_code=1)


def test_memory_does_not_grow_with_the_pixels_of_more_files(tmp_path):
    logits, masks = images(24, size=(128, 128))
    peaks = []
    for count in (4, 4, 24):  # the first run imports and compiles
        folder = write(tmp_path, lambda number: {"logits": logits[number], "labels": masks[number]}, count)
        tracemalloc.start()
        calibrate(tmp_path, *RECALL, "--dry-run")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        shutil.rmtree(folder)
    assert peaks[2] - peaks[1] < logits.nbytes / 4


@pytest.mark.parametrize("options", [[], RECALL, ["--tolerance", "0.5"]])
def test_a_back_test_gives_the_figures_of_evaluate(tmp_path, options):
    folder = write(tmp_path)
    calibrate(tmp_path, *NAMES, *options)
    for number in range(25, 60):
        (folder / f"{number}.npz").unlink()
    output = invoke(tmp_path, ["calibrations", "back-test", str(folder), "--name", "gate"], 0)
    with Engine(f"sqlite:///{tmp_path}/store.sqlite3") as engine:
        inputs = {"pixel_logits": LOGITS[:25], "calibration": "gate"}
        gate = engine.evaluate({"inputs": inputs, "labels": MASKS[:25]})["gate"]
    share = gate.get("pixel_share", gate["answer_rate"])
    assert re.search(rf"this file +25 +{share:.1%} +{gate['observed_error']:.1%}", output)


def test_the_report_has_each_image_and_draws_the_worst(tmp_path):
    folder = write(tmp_path, lambda number: plain(number) | {"image": LOGITS[number]})
    predicted, is_labelled = LOGITS.argmax(1), MASKS != 255
    dices = [
        dice(ours[kept], true[kept]) for ours, true, kept in zip(predicted, MASKS, is_labelled, strict=True)
    ]
    worst = folder / f"{np.argmin(dices):02}.npz"
    worst.rename(folder / f"{worst.stem}<b>[x](y).npz")
    np.savez(folder / "void.npz", logits=LOGITS[0], labels=np.full((10, 12), 255))
    invoke(tmp_path, ["report", str(folder), "--out", str(tmp_path / "out"), "--tolerance", "0.5"], 0)

    assert [float(row["dice"]) for row in table(tmp_path, "by_image")[:60]] == pytest.approx(dices, abs=1e-5)
    recalls = [np.mean(predicted[each == MASKS] == each) for each in range(3)]
    assert [float(row["recall"]) for row in table(tmp_path, "by_class")] == pytest.approx(recalls, abs=1e-5)
    errors = ((predicted != MASKS) & is_labelled).sum((1, 2)) / is_labelled.sum((1, 2))
    assert float(table(tmp_path, "metrics")[0]["pixel_error"]) == pytest.approx(errors.mean(), abs=1e-5)
    assert float(table(tmp_path, "pixel_gates")[-1]["pixel_share"]) == pytest.approx(
        all_at_once()["pixel_share"], abs=1e-5
    )
    page = (tmp_path / "out" / "report.html").read_text()
    assert f"<h2>1. {worst.stem}&lt;b&gt;[x](y).npz</h2>" in page
    assert "1 images have no labelled pixel" in page
    assert "[x](y)" not in (tmp_path / "out" / "plots_report.md").read_text()
