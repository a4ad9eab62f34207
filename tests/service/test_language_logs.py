"""demur report and demur calibrate on a JSON Lines log."""

import gzip
import json

import numpy as np
import pytest
from commands import invoke, table
from sklearn.metrics import roc_auc_score

from demur import Engine
from demur.cli.files.independence import SubjectAndSplit
from demur.cli.files.layout import LogLayout
from demur.cli.files.logs.log import read_log
from demur.errors import FileError

LINE = {"answer": "Oslo", "samples": ["Oslo", "Rome"], "label": "Oslo"}
HOSTILE = "=<img src=x onerror=alert(1)> *b* | \u202e"


def as_text(*lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


def fields(tmp_path, content, name="log.jsonl", keys=None, **layout):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_log(tmp_path / name, LogLayout(keys or {}, **layout)).fields()


def run(tmp_path, command, lines, *options, exit_code=0):
    (log := tmp_path / "log.jsonl").write_text(as_text(*lines))
    own = ["--out", str(tmp_path / "out")] if command == "report" else ["--name", "gate"]
    return invoke(tmp_path, [command, str(log), *own, *options], exit_code)


def made_up_log(count=300):
    rng, lines = np.random.default_rng(0), []
    for doubt in rng.random(count) ** 4:
        first, *others = ("Oslo" if rng.random() > doubt else "Rome" for _ in range(5))
        answer = {"text": first, "token_logprobs": [-doubt, -0.01]}
        lines.append({"answer": answer, "samples": others, "label": ["Oslo"], "team": int(rng.integers(2))})
    return lines


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.jsonl", "\ufeff" + as_text(LINE).replace("\n", "\r\n\r\n") + "\ufeff" + as_text(LINE).strip()),
        ("log.NDJSON", as_text(LINE | {"latency": float("nan")}, LINE)),
        ("log.jsonl", 2 * (json.dumps(LINE | {"note": "a\u2028b"}, ensure_ascii=False) + "\n")),
        ("log.jsonl.gz", gzip.compress(as_text(LINE, LINE).encode(), mtime=0)),
    ],
)
def test_a_log_however_it_is_saved(tmp_path, name, content):
    prompts = [{"answer": "Oslo", "samples": ["Oslo", "Rome"]}] * 2
    assert fields(tmp_path, content, name) == {"inputs": {"prompts": prompts}, "labels": ["Oslo"] * 2}


REPLY = {"choices": [{"message": {"content": "Oslo"}}]}


@pytest.mark.parametrize(
    ("line", "keys", "inputs", "truth"),
    [
        (
            {"out": [REPLY], "meta": {"ok": True, "team": 7}},
            {"answer": "out.0", "correct": "meta.ok", "segment": "meta.team"},
            {"prompts": [{"answer": REPLY}], "segments": [7]},
            {"correct": [True]},
        ),
        (
            {"answer": "Rome", "samples": [REPLY]},
            {"label": "answer"},
            {"prompts": [{"completions": [REPLY]}]},
            {"labels": ["Rome"]},
        ),
        (
            {"answer": None, "correct": False},
            {"label": "correct"},
            {"prompts": [{"answer": None}]},
            {"correct": [False]},
        ),
        (REPLY | {"label": 1}, {}, {"prompts": [{"answer": REPLY | {"label": 1}}]}, {"labels": [1]}),
        (
            {"answer": "We ship.", "source": "We ship.", "correct": True},
            {"passages": "source"},
            {"responses": [{"text": "We ship.", "passages": ["We ship."]}]},
            {"correct": [[True]]},
        ),
    ],
)
def test_a_logs_own_keys(tmp_path, line, keys, inputs, truth):
    assert fields(tmp_path, as_text(line), keys=keys) == {"inputs": inputs, **truth}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "is empty"),
        (as_text(LINE) + '{"answer": "Os', "line 2: it is not JSON"),
        (json.dumps(LINE, indent=1), "line 1: it is not JSON"),
        (json.dumps([LINE]), "no list around"),
        (f"é{as_text(LINE)}".encode("cp1252"), "--encoding"),
        (as_text({"answer": "a", "gold": "a"}), "--label KEY.*answer, gold"),
        (as_text(LINE | {"correct": True}), "in one way"),
        (as_text({"response": "a", "label": "a"}), "--answer KEY"),
        (as_text(LINE, LINE | {"label": None}), "line 2, key 'label'.*--skip-incomplete"),
        (as_text(LINE, {"samples": ["a"], "label": "a"}), "line 2, key 'answer'"),
        (as_text({"answer": "a", "correct": "false"}), "line 1, key 'correct'"),
    ],
)
def test_a_log_that_would_be_misread_stops_the_run(tmp_path, content, message):
    with pytest.raises(FileError, match=message):
        fields(tmp_path, content)


def test_incomplete_lines_and_other_splits_are_left_out_when_asked(tmp_path):
    lines = [LINE | {"part": "train"}, LINE | {"part": "Test", "label": "x"}, {"answer": "a", "part": "test"}]
    layout = {"sampling": SubjectAndSplit(split="part", only=("test",)), "skip_incomplete": True}
    assert fields(tmp_path, as_text(*lines), **layout)["labels"] == ["x"]


@pytest.mark.parametrize("command", ["report", "calibrate"])
@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        (LINE | {"samples": ["a", 3]}, [], "line 2, key 'samples' at /1"),
        (LINE | {"label": {"a": 1}}, [], "line 2, key 'label'"),
        (LINE, ["--pointer", "city"], "--pointer: must be a JSON pointer"),
        (LINE, ["--prob", "p"], "--prob applies only to a table"),
        (LINE, ["--answer", "reply"], "no key 'reply'"),
    ],
)
def test_a_fault_is_named_by_its_line_or_option(tmp_path, command, line, options, message):
    assert message in run(tmp_path, command, [LINE, line], *options, exit_code=1)


def test_the_report_sets_side_by_side_what_calibrating_would_give(tmp_path):
    lines, engine = made_up_log(), Engine()
    lines[7]["answer"] = {"text": HOSTILE, "token_logprobs": [-9]}
    assert "no guarantee" in run(tmp_path, "report", lines)
    inputs = {"prompts": [{key: line[key] for key in ("answer", "samples")} for line in lines]}
    scores, wrong = engine.score(inputs)["scores"], [line["answer"]["text"] != "Oslo" for line in lines]
    rows = {row["score"]: row for row in table(tmp_path, "scores_compared")}
    assert "confidence" not in rows
    for name, needs in (("mean_nll", "log-probs"), ("disagreement", "samples")):
        made = engine.calibrate(
            {"name": "a", "inputs": inputs, "labels": ["Oslo"] * 300, "score": name, "alpha": 0.2}
        )
        assert (rows[name]["needs"], float(rows[name]["answer_rate_at_0.2"])) == (needs, made["answer_rate"])
        assert float(rows[name]["auroc"]) == pytest.approx(roc_auc_score(wrong, scores[name]))

    html, markdown = (
        (tmp_path / "out" / name).read_text("utf-8") for name in ("report.html", "plots_report.md")
    )
    assert "=&lt;img src=x" in html
    assert not any(raw in page for raw in ("<img src=x", "\u202e") for page in (html, markdown))
    assert f"'{HOSTILE}" in [row["answer"] for row in table(tmp_path, "most_uncertain")]


def test_replies_that_were_cut_off_do_not_flatter_a_score(tmp_path):
    lines = made_up_log()
    wrong = [line["answer"]["text"] != "Oslo" for line in lines[100:]]
    doubts = [-np.mean(line["answer"]["token_logprobs"]) for line in lines[100:]]
    for line in lines[:100]:
        line["answer"]["finish_reason"] = "length"
    assert "--allow-truncated" in run(tmp_path, "report", lines)
    row = next(row for row in table(tmp_path, "scores_compared") if row["score"] == "mean_nll")
    assert float(row["auroc"]) == pytest.approx(roc_auc_score(wrong, doubts))


def test_a_report_on_claims_counts_each_response_once(tmp_path):
    line = {"text": "Cats purr. Fish sing.", "passages": ["Cats purr."], "correct": [True, False]}
    assert "each response once" in run(tmp_path, "report", [line] * 15)
    (row,) = table(tmp_path, "scores_compared")
    assert (row["auroc"], row["answer_rate_at_0.1"], row["answer_rate_at_0.3"]) == ("1.0", "0.0", "0.5")


def test_a_log_gives_a_gate_that_serves(tmp_path):
    options = ["--score", "mean_nll", "--alpha", "0.2", "--context", "v1", "--label-match", "contains"]
    output = run(tmp_path, "calibrate", made_up_log(), *options)
    assert '{"calibration": "gate", "context": "v1", "prompts": [{"answer": ...}]}' in output
    prompts = [{"answer": {"text": "Oslo", "token_logprobs": [logprob]}} for logprob in (-0.01, -3)]
    with Engine(f"sqlite:///{tmp_path}/store.sqlite3") as engine:
        decided = engine.score({"calibration": "gate", "context": "v1", "prompts": prompts})
        assert engine.calibration("gate")["options"]["label_match"] == "contains"
    assert [decision["action"] for decision in decided["decisions"]] == ["answer", "abstain"]
