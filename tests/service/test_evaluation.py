import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from demur.scoring.kinds.table import KINDS


def check_against_sklearn(api, probs, labels):
    reply = api.call("/evaluate", {"inputs": {"probs": probs.tolist()}, "labels": labels.tolist()})
    probs = probs / probs.sum(1, keepdims=True)
    predicted, confidence, classes = probs.argmax(1), probs.max(1), probs.shape[1]
    doubt, right = np.array(api.score(probs=probs.tolist())["uncertainty"]), predicted == labels
    average = "binary" if classes == 2 else "macro"
    observed, mean = calibration_curve(right, confidence, n_bins=10)
    filled = [row for row in reply["tables"]["calibration_bins"] if row["n"]]
    assert [row["accuracy"] for row in filled] == pytest.approx(observed)
    want = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "f1": metrics.f1_score(labels, predicted, average=average),
        "auroc": metrics.roc_auc_score(~right, doubt),
        "brier": metrics.brier_score_loss(labels, probs, scale_by_half=False),
        "nll": metrics.log_loss(labels, probs),
        "ece": np.average(np.abs(observed - mean), weights=[row["n"] for row in filled]),
        "mce": np.abs(observed - mean).max(),
    }
    assert {name: reply["metrics"][name] for name in want} == pytest.approx(want)
    for table in ("performance_uncertainty_cutoff", "performance_uncertainty_percentile_cutoff"):
        for row in reply["tables"][table][:-1:7]:
            kept = doubt <= row["cutoff"]
            assert (row["n"], row["accuracy"]) == (kept.sum(), pytest.approx(right[kept].mean()))
            assert (row["f1"] or 0) == pytest.approx(
                metrics.f1_score(labels[kept], predicted[kept], average=average, zero_division=0)
            )
    return reply


@pytest.mark.parametrize("classes", [2, 5])
def test_figures_agree_with_sklearn(api, classes):
    rng = np.random.default_rng(classes)
    probs = rng.dirichlet(np.ones(classes), 60)[rng.integers(60, size=400)]  # with ties
    labels = (np.log(probs) + rng.gumbel(size=probs.shape)).argmax(1)
    tables = check_against_sklearn(api, probs, labels)["tables"]
    assert ("performance_threshold_sweep" in tables) == (classes == 2)
    for row in tables.get("performance_threshold_sweep", [])[::10]:
        called = probs[:, 1] >= row["threshold"]
        assert (row["accuracy"], row["f1"]) == pytest.approx(
            (np.mean(called == labels), metrics.f1_score(labels, called))
        )


def test_figures_agree_with_sklearn_on_cifar10(api, real_data):
    data = np.load(real_data("cifar10.npz"))
    print(check_against_sklearn(api, data["probs"].astype(float), data["labels"].astype(int))["metrics"])


def test_aurc_shares_errors_among_ties(api):
    reply = api.call("/evaluate", {"inputs": {"values": [1, 2, 2, 3]}, "correct": [True, True, False, False]})
    assert reply["metrics"]["aurc"] == pytest.approx((0 + 0.5 / 2 + 1 / 3 + 2 / 4) / 4)
    assert reply["metrics"]["ece"] is None


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_can_be_evaluated(api, kind):
    n = len(api.score(**KINDS[kind].example)["uncertainty"])
    figures = api.call("/evaluate", {"inputs": KINDS[kind].example, "correct": [True] * n})["metrics"]
    assert (figures["n"], figures["accuracy"], figures["auroc"]) == (n, 1, None)


def test_the_optional_columns(api):
    positive = [0.9, 0.6, 0.2, 0.7, 0.1, 0.45]
    columns = {
        "subject": ["a", "a", "b", "b", "c", "c"],
        "time": ["2024-10-01", "2024-02-01", "2024-01-01", "2024-02-01", "2024-01-01", "2024-02-01"],
        "rating": [1, 3, 1, 2, None, 3],
        "noise": [0, 0.5, 0, 0.5, 0, 0.5],
        "split": ["x", "x", "x", "x", "y", None],
        "uncertainty": [0, 9, 1, 8, 2, 3],
    }
    inputs = {"probs": [[1 - p, p] for p in positive], "classes": ["well", "ill"]}
    reply = api.call(
        "/evaluate",
        {"inputs": inputs, "labels": ["ill", "well", "well", "well", "well", "well"], "columns": columns},
    )

    def picked(table, *names):
        return [tuple(row[name] for name in names) for row in reply["tables"][table]]

    assert picked("subject_summary", "cohort", "first_uncertainty") == [
        ("changes: well to ill", 0.8),
        ("stays: well", 0.4),
        ("stays: well", 0.2),
    ]
    assert picked("cohort_summary", "n_subjects", "n", "accuracy") == [(1, 2, 0.5), (2, 4, 0.75)]
    assert picked("rating_summary", "rating", "n") == [(1, 2), (2, 1), (3, 2), (None, 1)]
    assert picked("noise_sensitivity", "noise", "accuracy", "f1") == [(0, 1, 1), (0.5, 1 / 3, 0)]
    assert picked("dataset_summary", "split", "label", "n")[2:] == [
        ("x", "well", 3),
        ("x", "ill", 1),
        ("y", "well", 1),
        (None, "well", 1),
    ]
    assert reply["metrics"]["auroc_model_uncertainty"] == 1
    want = stats.spearmanr([1, 3, 1, 2, 3], [0.2, 0.8, 0.4, 0.6, 0.9]).statistic
    assert reply["metrics"]["rating_spearman_uncertainty"] == pytest.approx(want)


@pytest.mark.parametrize("name", ["id", "uncertainty", "rating", "subject", "time", "noise", "split"])
@pytest.mark.parametrize(
    "values", [[None, None], ["a", None], [1, "a"], [1], [[1], [2]], [1, None], [2**62, -1.5], ["", ""]]
)
def test_odd_columns_never_break_the_server(api, name, values):
    body = {
        "inputs": {"probs": [[1, 0], [0, 1]]},
        "labels": [0, 0],
        "columns": {"subject": [1, 1], "time": [1, 2], name: values},
    }
    assert api.post("/evaluate", json=body).status_code in (200, 422)


def test_total_correlation(api):
    variables = [["a", "a", "b", "b"], [0, 1, 0, 1], [False, True, True, False]]  # the third is their XOR
    assert api.call("/dependence", {"variables": variables})["total_correlation"] == pytest.approx(1)
    assert api.call("/dependence", {"variables": variables[:2]})["total_correlation"] == 0
    api.call("/dependence", {"variables": [[0, 1], [0]]}, 422)
