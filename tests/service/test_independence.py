"""Which unused columns stop a run, whatever the file's format."""

import pytest

from demur.cli.files.independence import SubjectAndSplit, columns_of, require_sound
from demur.errors import FileError

REPEATING = ["a", "b", "a", "c"]


def stop(columns: dict[str, list[object]], **options: object) -> str | None:
    try:
        require_sound("rows.csv", columns, SubjectAndSplit(**options))
    except FileError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    "name",
    [
        *("patient_id", "PatientID", "Patient ID", "PATIENTID", "patient", "Patient No.", "id_patient"),
        *("subject", "subjects", "user", "userId", "username", "session", "conversation", "question_id"),
        *("video", "video_name", "source_video", "clip", "group", "groups", "id", "ID", "uuid", "pid"),
        *("StudyInstanceUID", "hadm_id", "run_id", "meta.user.id", "meta.group", "patient_ids", "MRN"),
    ],
)
def test_a_repeating_subject_stops_the_run_until_an_option_says_what_to_do(name):
    message = stop({name: REPEATING})
    assert repr(name) in message
    assert "3 values in 4 rows" in message
    assert "--subject" in message
    assert "--independent" in message
    assert stop({name: REPEATING}, independent=True) is None
    assert stop({name: REPEATING}, subject="another") is None
    assert stop({name: ["a", "b", "c", "", None, None, float("nan"), "NA", "NA"]}) is None


@pytest.mark.parametrize(
    "name",
    [
        *("class_id", "category_id", "model_id", "ModelID", "label_ids", "pred_id", "fold", "age_group"),
        *("patient_age", "question_type", "num_sessions", "system_prompt", "valid", "lipid", "zip_code"),
        *("is_patient", "", "Unnamed: 0", "index", "sex"),
    ],
)
def test_other_repeating_columns_do_not(name):
    assert stop({name: REPEATING}) is None


def test_one_patient_is_one_draw_and_one_run_is_a_setting():
    assert "one value in 3 rows" in stop({"patient_id": [7, 7.0, "7"]})
    assert stop({"run_id": ["r"] * 3, "experiment_id": [1] * 3, "prompt": ["Classify:"] * 3}) is None


def test_merged_cells_repeat_the_subject_above_them():
    assert "2 values in 5 rows" in stop({"Patient": ["a", "", "", "b", ""]})


def test_a_split_of_unknown_name_beside_a_test_split_is_doubtful():
    assert "--independent" in stop({"split": ["fit", "test"]})
    assert stop({"split": ["fit", "test"]}, independent=True) is None


def test_the_likeliest_subject_is_named_first():
    message = stop({"site_id": [1, 1, 2, 2], "Patient ID": REPEATING})
    assert "--subject 'Patient ID'" in message
    assert "too: site_id" in message


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("split", ["train", "test"]),
        ("split", ["train"]),
        ("x", ["Training", "Validation"]),
        ("x", [" TRAIN ", "TEST"]),
        ("x", ["train_set", "test_set"]),
        ("source", ["gsm8k/train", "gsm8k/test"]),
        ("Data Set", ["train2017", "other"]),
        ("label", ["train", "val"]),
        ("x", ["\uff54\uff52\uff41\uff49\uff4e", "test"]),
        ("x", ["\x1b[32mtrain\x1b[0m", "test"]),
        ("is_train", [True, False]),
    ],
)
def test_training_rows_stop_the_run_until_a_split_is_chosen(name, values):
    for options in ({}, {"independent": True}, {"subject": "patient"}):
        message = stop({name: values}, **options)
        assert repr(name) in message
        assert "--split" in message
        assert "--only" in message
    assert stop({name: values}, split="another", only=("test",)) is None


@pytest.mark.parametrize(
    "values",
    [["train", "a", "b"], ["train"], [f"{part}/{n}.jpg" for n in range(20) for part in ("train", "val")]],
)
def test_a_doubtful_column_stops_the_run_until_it_is_vouched_for(values):
    assert "--independent" in stop({"x": values})
    assert stop({"x": values}, independent=True) is None


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("mode", ["train", "bus", "car"]),
        ("top_class", ["train", "cat", "dog"]),
        ("place", ["train station", "airport"]),
        ("word", ["train", "test", *"abcdefghijklmnopqrstuvwxyz"]),
        ("split", ["test", "val"]),
        ("is_train", [False, False]),
        ("x", ["constraint", "strain"]),
    ],
)
def test_what_is_plainly_no_training_split_does_not(name, values):
    assert stop({name: values}) is None


def test_only_chooses_rows_however_the_split_is_spelt():
    assert SubjectAndSplit(split="s", only=("test", "3")).chosen(["Test ", "train", None, 3.0]) == [
        1,
        0,
        0,
        1,
    ]
    with pytest.raises(FileError, match=r"No row is in the split 'dev'\. There are: train, test"):
        SubjectAndSplit(split="s", only=("dev",)).chosen(["train", "test"])


def test_records_give_their_nested_keys_but_not_the_used_ones():
    records = [{"answer": {"id": 1}, "meta": {"user": "u", "task": "t"}, "tags": [1]}, {"n": 2}]
    assert columns_of(records, used=["answer", "meta.task"]) == {"meta.user": ["u"], "n": [2]}
