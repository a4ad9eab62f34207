"""The audit's commands: files that go out and come back, calibrating, and moving an audit between stores."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest
from commands import invoke
from populations import POPULATIONS

from demur import Engine
from demur.cli.files.audit.spreadsheet_text import guarded, unguarded
from demur.deciding.audit.records import in_order
from demur.scoring.kinds.table import KINDS

AUDITED = [kind for kind in POPULATIONS if KINDS[kind].is_audited]
PETS = {"logits": [[3, 0, 0], [0, 3, 0], [0, 0, 3]], "classes": ["cat", "dog", "émeu"]}


class Store:
    """A store in a folder, with an audit of `gate` that picks everything."""

    def __init__(self, folder):
        self.folder = folder

    def engine(self):
        return Engine(f"sqlite:///{self.folder}/store.sqlite3")

    def run(self, command, exit_code=0):
        return invoke(self.folder, command.split(), exit_code)

    def score(self, inputs, notes=None):
        """Score with each item's number as its note, and give the ids in order."""
        count = len(next(iter(inputs.values())))
        with self.engine() as engine:
            engine.score(inputs | {"calibration": "gate", "notes": notes or list(map(str, range(count)))})
        return [record.id for record in self.records(is_labelled=False)][-count:]

    def records(self, is_labelled):
        with self.engine() as engine:
            return list(in_order(engine.resources.audits.page, "gate", is_labelled))

    def labels(self):
        return [record.given_label().value for record in self.records(is_labelled=True)]

    def label(self, text, exit_code=0, encoding="utf-8", name="labels.csv"):
        (self.folder / name).write_bytes(text.encode(encoding))
        return self.run(f"audit label gate {name}", exit_code)

    def exported(self, options=""):
        self.run(f"audit export gate out.csv {options}")
        with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = Store(tmp_path)
    made.run("audit start gate --share 100%")
    return made


def as_csv(rows):
    with Path("filled.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return "filled.csv"


def assert_same_gate(store, body, options="--alpha 0.5"):
    store.run(f"calibrate --from-audit --name gate {options}")
    expected = Engine().calibrate({"name": "gate", "alpha": 0.5} | body)
    made = json.loads(store.run("calibrations show gate"))
    assert made | {"created_at": 0} == expected | {"created_at": 0}


@pytest.mark.parametrize("kind", [kind for kind in AUDITED if kind != "pixels"])  # no pixels are kept
def test_true_labels_in_json_lines_give_the_gate_of_the_same_inputs(store, kind):
    inputs, truth = POPULATIONS[kind].sample(60)
    ((field, values),) = truth.items()
    store.score(inputs)
    store.run("audit export gate out.jsonl")
    items = list(map(json.loads, (store.folder / "out.jsonl").read_text().splitlines()))
    assert not {"decision", "decisions", "uncertainty", "scores"} & items[0].keys()
    filled = [item | {field.removesuffix("s"): values[int(item["note"])]} for item in items]
    assert "Stored 60 labels" in store.label("\n".join(map(json.dumps, filled)), name="labels.jsonl")
    assert_same_gate(store, {"inputs": inputs, **truth})


@pytest.mark.parametrize("kind", AUDITED)
def test_verdicts_in_a_table_reach_their_items(store, kind):
    store.score(POPULATIONS[kind].sample(6)[0])
    rows = store.exported()
    for row in rows:
        row["correct"] = "yes" if (int(row["note"]) + int(row.get("item", 1))) % 2 else "no"
    store.run(f"audit label {as_csv(rows[::-1])}")
    if KINDS[kind].bundles_of_items:
        assert store.labels() == [[True, False], [False, True]] * 3
    else:
        assert store.labels() == [True, False] * 3


def test_an_image_is_labelled_whole_and_an_empty_one_has_a_row(store):
    cat, dog = ({"box": [at, 5, 4, 2], "label": name, "score": 0.9} for at, name in ((5, "cat"), (50, "dog")))
    store.score({"images": [{"passes": [[cat, dog]]}, {"passes": [[]]}], "box_format": "xywh"})
    rows = sorted(store.exported(), key=lambda row: (row["note"], row["item"]))
    assert [json.loads(row["box"]) for row in rows[:2]] == [cat["box"], dog["box"]]
    rows[0]["correct"] = rows[2]["correct"] = "yes"
    assert "line 3: correct is empty" in store.run(f"audit label {as_csv(rows)}", 1)
    assert "no row for its item 2" in store.run(f"audit label {as_csv(rows[::2])}", 1)
    rows[1]["correct"] = "no"
    store.run(f"audit label {as_csv(rows)}")
    assert store.labels() == [[True, False], []]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_table_is_read_as_people_save_it(store, encoding, separator):
    a, b, c = store.score(PETS)
    rows = [["Label", "who", "ID", "Correct"], [" Émeu ", "me", b, "FALSE"], [""] * 4, ["", "me", a, "1"]]
    text = "\r\n".join(map(separator.join, [*rows, ["", "", c, ""]]))
    said = store.label(text, encoding=encoding)
    assert "Stored 2 labels" in said
    assert "1 of the 3 items were left blank" in said
    assert "Stored 0 labels. 2 were there already" in store.label(text, encoding=encoding)
    assert store.labels() == ["cat", "émeu"]


@pytest.mark.parametrize(
    ("inputs", "cells", "expected"),
    [
        ({"logits": PETS["logits"]}, ["2.0", "0", "1,0"], [2, 0, 1]),
        ({"logits": PETS["logits"]}, ["2.000", "0", "1,000"], [2, 0, 1]),
        (PETS, ["2", "0", "DOG"], ["émeu", "cat", "dog"]),
        (PETS | {"classes": ["007", "1e5", "=x"]}, ["7", "1.00E+05", "'=x"], ["007", "1e5", "=x"]),
        ({"predictions": [1, 2, 3]}, ["1,5", "1,234", "-2"], [1.5, 1.234, -2]),
        ({"predictions": [[1, 2]] * 3}, ["[1, 2.5]"] * 3, [[1, 2.5]] * 3),
        (
            {"logits": [[1, -1]] * 3, "activation": "sigmoid"},
            ["0, 1", "[]", "1"],
            [[True, True], [False, False], [False, True]],
        ),
    ],
)
def test_a_cell_is_read_as_its_item_needs(store, inputs, cells, expected):
    rows = map(";".join, zip(store.score(inputs), cells, strict=True))
    store.label("\n".join(["id;label", *rows]))
    assert store.labels() == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("{b},maybe,", "correct is 'maybe'"),
        ("{b},,cow", "the label 'cow' is not one of the classes: cat, dog"),
        ("{b},,1", "the label '1' is not one of the classes"),
        ("{b},yes,cat", "correct says yes, but the label is not the prediction"),
        ("{a},no,", "line 2 gives the same id another label"),
        (",yes,", "it has a label, and no id"),
        ("a123,yes,", "the id 'a123' is not in the audit"),
        ("{c},no,", "{c} is already labelled"),
    ],
)
def test_a_faulty_row_is_named_and_nothing_is_stored(store, row, message):
    ids = dict(zip("abc", store.score(PETS), strict=True))
    store.label("id,correct\n{c},yes".format(**ids))
    said = store.label(f"id,correct,label\n{{a}},yes,\n{row}".format(**ids), 1)
    assert f"labels.csv, line 3: {message.format(**ids)}" in said
    assert store.labels() == [True]


@pytest.mark.parametrize("cell", ["1,000", "1.000", "1,001"])
def test_a_class_that_may_be_in_thousands_is_refused(store, cell):
    (audit_id,) = store.score({"logits": [[3] + [0] * 1001]})
    assert "decimals or thousands" in store.label(f"id;label\n{audit_id};{cell}", 1)
    store.label(f"id;label\n{audit_id};1000")
    assert store.labels() == [1000]


def test_what_the_engine_refuses_is_named_by_its_line(store):
    a, b = store.score({"values": [0.1, 0.2]})
    assert "labels.csv, line 2, label: cannot judge" in store.label(f"id,correct,label\n{b},,x\n{a},1,", 1)


@pytest.mark.parametrize(
    "text", ["=1+1", " +1", "-a", "@a", "'=a", "007", "1e5", "1.50", "Mar-1", "TRUE", "a;=b"]
)
def test_text_that_a_spreadsheet_would_take_for_more_is_marked(text):
    assert guarded(text).split(";")[-1].startswith("'")
    assert unguarded(guarded(text)) == text


@pytest.mark.parametrize("text", ["cat", "17", "3 cats", "'tis", "a-b", "https://example.org/1?a=2", "雪"])
def test_other_text_is_left_alone(text):
    assert guarded(text) == unguarded(text) == text


def test_classes_come_back_as_they_went(store):
    classes = ["007", "1e5", "=é"]
    store.score(PETS | {"classes": classes}, ["=1+1", "a\x07\nb", "雪"])
    rows = store.exported()
    assert (store.folder / "out.csv").read_bytes().startswith(b"\xef\xbb\xbfid,")
    assert {row["note"] for row in rows} == {"'=1+1", "a\x07\nb", "雪"}

    store.run("audit export out.xlsx gate")
    book = openpyxl.load_workbook("out.xlsx")
    for _, note, prediction, _, label, _ in book.active.iter_rows(min_row=2):
        assert note.data_type == prediction.data_type == "s"
        label.value, label.data_type = prediction.value, "s"
    book.save("out.xlsx")
    store.run("audit label out.xlsx --name gate")
    assert store.labels() == classes
    copied = as_csv([row | {"label": row["prediction"]} for row in rows])
    assert "3 were there already" in store.run(f"audit label {copied} gate")


def test_skipping_is_told_from_stopping_early(store):
    a, b, c, d = store.score({"values": [1, 2, 3, 4]})
    assert "skipped" not in store.label(f"id,correct\n{a},yes\n{b},\n{c},\n{d},")
    # The first is blank here, but has its label already.
    said = store.label(f"id,correct\n{a},\n{b},\n{c},yes\n{d},")
    assert "1 of the 4 items were skipped, the first at labels.csv, line 3" in said
    assert "no harm" not in said


def test_an_export_draws_as_many_as_asked_and_replaces_nothing(store):
    assert "no waiting items" in store.run("audit export gate", 1)
    ids = store.score({"values": list(range(300))})
    drawn = [row["id"] for row in store.exported("--count 150")]
    assert len(set(drawn) & set(ids)) == 150
    assert drawn != sorted(drawn)
    assert "--force" in store.run("audit export gate out.csv", 1)
    assert "all 150 of its items were left blank" in store.run("audit label out.csv", 1)
    assert "--since: must be a time" in store.run("audit export --since soon", 1)
    assert "Wrote 300 of the 300 waiting items to gate.csv" in store.run("audit export")
    assert Path("gate.csv").stat().st_mode & 0o077 == 0  # its notes may be users' text


@pytest.mark.parametrize(
    ("kind", "options", "fields"),
    [
        ("logits", "--guarantee recall --positive 1", {"guarantee": "recall", "positive": 1}),
        ("detections", "--guarantee recall --positive 0", {"guarantee": "recall", "positive": 0}),
        ("regression", "--tolerance 0.8", {"guarantee": "error", "tolerance": 0.8}),
    ],
)
def test_calibrating_takes_the_options_of_a_promise(store, kind, options, fields):
    inputs, truth = POPULATIONS[kind].sample(60)
    items = [
        {"id": each, "label": label} for each, label in zip(store.score(inputs), truth["labels"], strict=True)
    ]
    store.label("\n".join(map(json.dumps, items)), name="labels.jsonl")
    assert_same_gate(
        store, {"inputs": inputs, **truth, **fields}, f"--alpha 0.5 --since 2020-01-01 {options}"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--from-audit a.csv", "either a.csv or --from-audit"),
        ("--from-audit --prob p", "--prob does not go with --from-audit"),
        ("--from-audit --subject p", "--subject does not go with --from-audit"),
        ("--from-audit --since soon", "--since: must be a time"),
        ("--from-audit --since 2999-01-01", "no labelled items that were decided after 2999"),
        ("--from-audit --guarantee coverage", "Use --guarantee error, or label newer items"),
        ("--from-audit --guarantee recall --positive cow", "--positive 'cow' is not one of the classes"),
        ("a.csv --since 2020-01-01", "--since goes with --from-audit"),
        ("", "Give a file to calibrate on, or --from-audit"),
    ],
)
def test_calibrating_refuses_in_the_commands_terms(store, options, message):
    store.label(f"id,correct\n{store.score(PETS)[0]},yes")
    assert message in store.run(f"calibrate --name gate {options}", 1)


def test_after_a_violation_only_newer_items_are_exported(store):
    with store.engine() as engine:
        engine.calibrate({"name": "gate", "inputs": {"values": range(99)}, "correct": [True] * 99})
    wrong = store.score({"values": list(range(60))})[:50]
    assert "gate is violated" in store.label("\n".join(["id,correct", *(f"{each},no" for each in wrong)]))
    assert "the last violation" in store.run("audit export gate", 1)
    newer = store.score({"values": [1, 2]})
    assert sorted(row["id"] for row in store.exported()) == newer
    assert len(store.exported("--since 2020-01-01 --force")) == 12


def test_a_multiple_choice_takes_its_option_as_the_label(store):
    options = [{"token": "A", "logprob": -0.2}, {"token": "B", "logprob": -2.0}]
    choice = {"message": {"content": "A"}, "logprobs": {"content": [options[0] | {"top_logprobs": options}]}}
    (audit_id,) = store.score({"prompts": [{"answer": {"choices": [choice]}}], "choices": ["A", "B"]})
    store.label(f"id,correct,label\n{audit_id},no,b")
    assert store.labels() == ["B"]


def test_an_audit_with_no_version_is_listed_changed_and_stopped(store):
    store.label(f"id,correct\n{store.score(PETS)[0]},yes")
    for command in ("calibrations list", "calibrations list gate"):
        assert store.run(command).splitlines()[1].split() == ["gate", "uncalibrated", "2", "1"]
    store.run("audit start gate --share 0.5 --keep-days 7")
    store.run("audit start --name gate --share 0.1")
    audit = json.loads(store.run("calibrations status gate"))["audit"]
    assert (audit["share"], audit["keep_days"], audit["n_waiting"], audit["n_labelled"]) == (0.1, 7, 2, 1)
    assert "--share: " in store.run("audit start gate --share 5", 1)
    assert "up to 64 letters" in store.run("audit start a/b --share 1", 1)
    store.run("audit stop gate")
    assert "has no audit" in store.run("audit status gate", 1)


@pytest.mark.parametrize(("option", "counts"), [("", "0 waiting and 0"), ("--audit", "2 waiting and 1")])
def test_a_backup_has_the_items_only_if_asked(store, tmp_path_factory, option, counts):
    store.label(f"id,correct\n{store.score(PETS)[0]},yes")
    assert ("left out" in store.run(f"calibrations export backup.json {option}")) == (not option)
    assert counts in Store(tmp_path_factory.mktemp("other")).run("calibrations import backup.json")
