"""The API and the commands each word an error or a warning in their own terms."""

import json
import pickle

import pytest
from commands import invoke

from demur import Engine
from demur.cli.files.places import Places
from demur.errors import FileError, First, InvalidRequestError, Message, Option, Send
from demur_core.errors import InputError

CUT_OFF = {"choices": [{"message": {"content": "Paris"}, "finish_reason": "length"}]}


def test_a_message_keeps_its_parts_when_joined_and_when_sent_to_another_process():
    advice = Message("In 2, ", First(1), ", ", Send(Option("allow_truncated")), ".")
    joined = Message.of_sentences([advice, Message("Use ", Option("per_segment", False), ".")])
    error = pickle.loads(pickle.dumps(InvalidRequestError(joined)))
    assert str(error) == "In 2, the first being 1, send allow_truncated. Use per_segment: false."
    worded = Places("log.jsonl", lines=[3, 8]).worded(error.message)
    assert worded == "In 2, the first on line 8, give --allow-truncated. Use --no-per-segment."


@pytest.mark.parametrize(
    ("path", "place"),
    [
        (("inputs", "probs", 1, 0), "a.csv, line 3"),
        (("inputs", "probs"), "a.csv, the probs"),
        (("inputs", "classes", 1), "--class"),
        (("max_width",), "--max-width"),
        (("inputs",), "a.csv"),
    ],
)
def test_a_fault_in_a_request_is_placed_in_the_file_or_in_an_option(path, place):
    places = Places("a.csv", ["probs"], lambda _, row, __: f"a.csv, line {row + 2}")
    with pytest.raises(FileError) as raised, places.in_errors():
        raise InputError(path, "is odd")
    assert str(raised.value) == f"{place}: is odd."


def test_a_command_advises_its_flag_and_leaves_the_users_text_alone(tmp_path):
    segment = "per_segment: false"
    (tmp_path / "a.csv").write_text("label,prob,site\n" + f"1,0.9,{segment}\n0,0.2,{segment}\n" * 3)
    command = ["calibrate", str(tmp_path / "a.csv"), "--name", "a", "--label", "label", "--prob", "prob"]
    refusal = invoke(tmp_path, [*command, "--segment", "site"], 1)
    assert f"--no-per-segment makes one for the mix. For the largest, '{segment}'" in refusal
    assert "demur: --alpha: " in invoke(tmp_path, [*command, "--alpha", "2"], 1)
    inputs = {"values": [0.1] * 3, "segments": ["north"] * 3}
    with pytest.raises(InvalidRequestError, match="; per_segment: false makes one for the mix"):
        Engine().calibrate({"name": "a", "inputs": inputs, "correct": [True] * 3})


def test_what_a_command_stores_is_in_the_words_of_the_api(tmp_path):
    lines = [{"answer": f"city {n}", "samples": [f"city {n}"] * 2, "correct": True} for n in range(60)]
    lines[4]["answer"] = CUT_OFF
    (tmp_path / "log.jsonl").write_text("\n" + "\n".join(map(json.dumps, lines)))
    shown = invoke(tmp_path, ["calibrate", str(tmp_path / "log.jsonl"), "--name", "qa"], 0)
    assert "the first on line 6" in shown
    assert "or calibrate with --allow-truncated." in shown
    with Engine(f"sqlite:///{tmp_path}/store.sqlite3") as engine:
        stored = engine.calibration("qa")["warnings"][0]
    assert "the first being 4" in stored
    assert stored.endswith("or calibrate with allow_truncated.")


@pytest.mark.parametrize("split", ["train", "Training_2", "entraînement", "trn"])
def test_evaluate_knows_the_same_training_splits_as_the_commands(split):
    body = {"inputs": {"values": [0.1, 0.2, 0.3]}, "correct": [True, True, False]}
    reply = Engine().evaluate(body | {"columns": {"split": [split, "constrained", None]}})
    assert "The answer rates leave out the 1 rows of training splits." in reply["warnings"]
