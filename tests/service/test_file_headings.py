"""A gate that was made from a table matches a DataFrame's columns by name, or refuses them."""

import numpy as np
import pandas as pd
import pytest
from commands import invoke
from scipy import special

from demur import Engine
from demur.errors import InvalidRequestError, MisfitError

ANIMALS = ["cat", "dog", "fox"]


def calibrate(tmp_path, headings, classes, *options, flag="--prob", exit_code=0):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=200)
    logits = rng.normal(size=(200, 3)) + 5 * np.eye(3)[truth]
    outputs = logits if flag == "--logit" else special.softmax(logits, axis=1)
    frame = pd.DataFrame(outputs, columns=headings).assign(label=np.array(classes)[truth])
    frame.to_csv(path := tmp_path / "results.csv", index=False)
    columns = [word for heading in headings for word in (flag, heading)]
    arguments = ["calibrate", str(path), "--name", "gate", "--alpha", "0.2", "--label", "label"]
    return outputs[:20], invoke(tmp_path, [*arguments, *columns, *options], exit_code)


def predictions(tmp_path, outputs, field="probs"):
    with Engine(f"sqlite:///{tmp_path}/store.sqlite3") as engine:
        return list(engine.score({field: outputs, "calibration": "gate"})["prediction"])


@pytest.mark.parametrize(("flag", "field"), [("--prob", "probs"), ("--logit", "logits")])
@pytest.mark.parametrize(
    ("headings", "classes"),
    [(["first", "second", "third"], ANIMALS), (ANIMALS, ANIMALS), (["p0", "p1", "p2"], [0, 1, 2])],
)
def test_columns_go_by_the_files_names_or_by_the_classes(tmp_path, headings, classes, flag, field):
    named = [word for name in classes for word in ("--class", str(name))]
    outputs, _ = calibrate(tmp_path, headings, classes, *named, flag=flag)
    expected = [classes[place] for place in outputs.argmax(1)]
    assert predictions(tmp_path, outputs, field) == expected
    assert predictions(tmp_path, pd.DataFrame(outputs), field) == expected
    for names in (headings, classes):
        for order in ([0, 1, 2], [2, 0, 1]):
            frame = pd.DataFrame(outputs, columns=names).iloc[:, order]
            assert predictions(tmp_path, frame, field) == expected
    with pytest.raises(MisfitError, match=f"columns of {field}"):
        predictions(tmp_path, pd.DataFrame(outputs, columns=["a", "b", "c"]), field)


def test_a_multi_label_gate_keeps_the_names_too(tmp_path):
    headings = ["x", "y", "z"]
    named = [word for name in ANIMALS for word in ("--class", name)]
    outputs, _ = calibrate(tmp_path, headings, ANIMALS, "--multi-label", *named)
    backwards = pd.DataFrame(outputs, columns=headings).iloc[:, ::-1]
    assert predictions(tmp_path, backwards) == predictions(tmp_path, outputs)


def test_names_that_could_be_read_in_two_ways_are_refused(tmp_path):
    named = [word for name in ANIMALS for word in ("--class", name)]
    _, said = calibrate(tmp_path, ANIMALS[::-1], ANIMALS, *named, exit_code=1)
    assert "two ways" in said
    outputs, _ = calibrate(tmp_path, ["p_2", "p_0", "p_1"], [2, 0, 1])
    with pytest.raises(InvalidRequestError, match="their places or their classes"):
        predictions(tmp_path, pd.DataFrame(outputs))
