import numpy as np
import pytest

from demur.engine.replies.schema import UQResult
from demur.scoring.kinds.table import KINDS


@pytest.mark.parametrize("kind", KINDS)
def test_the_front_door_and_the_kinds_route_agree_on_a_whole_result(api, kind):
    reply = api.call(f"/score/{kind}", KINDS[kind].example)
    assert reply == api.score(**KINDS[kind].example) == api.score(kind=kind, **KINDS[kind].example)
    UQResult.model_validate(reply)
    assert reply["uncertainty"] == reply["scores"][reply["metadata"]["score"]]


@pytest.mark.parametrize("shape", [(1, 40, 10), (5, 40, 3), (20, 17, 33), (2, 3, 40_000)])
def test_a_row_scores_the_same_alone_and_in_a_batch(api, shape):
    logits = np.random.default_rng(0).normal(size=shape).round(2) * 3
    batch = api.score(logits=logits.tolist())["scores"]
    for row in range(shape[1]):
        alone = api.score(logits=logits[:, row : row + 1].tolist())["scores"]
        assert alone == {name: [values[row]] for name, values in batch.items()}


def test_the_same_probabilities_in_another_order_tie(api):
    rng = np.random.default_rng(0)
    probs = [rng.permutation([0.6, 0.1, 0.07, 0.03, 0.2]).tolist() for _ in range(50)]
    assert all(len(set(values)) == 1 for values in api.score(probs=probs)["scores"].values())


def test_identical_passes_warn(api):
    assert "dropout" in api.score(logits=[[[1, 2]], [[1, 2]]])["metadata"]["warnings"][0]
    assert api.score(logits=[[[1, 2]], [[2, 1]]])["metadata"]["warnings"] == []


def test_tokens_report_only_kept_positions(api):
    reply = api.score(token_logits=[[[0, 0], [None, None]], [[0, 9], [9, 0]]], mask=[[1, 0], [0, 0]])
    assert reply["details"]["tokens"]["entropy"] == [[pytest.approx(1)], []]
    assert reply["uncertainty"] == [pytest.approx(1), None]
    assert reply["prediction"] == [[0], []]


def test_regression_keeps_its_shape(api):
    reply = api.score(members=[[[0, 10]], [[2, 14]]], level=0.5)
    assert (reply["prediction"], reply["epistemic_var"], reply["aleatoric_var"]) == (
        [[1, 12]],
        [[1, 4]],
        None,
    )
    assert reply["uncertainty"] == [pytest.approx(2.5**0.5)]
    assert reply["details"]["credible_interval"] == [[[0.5, 1.5], [11, 13]]]


def test_one_member_has_no_epistemic_variance(api):
    reply = api.score(members=[[1.0]], variances=[[4.0]])
    assert (reply["epistemic_var"], reply["scores"]) == (None, {"total_std": [2], "epistemic_std": [None]})


def test_kernels_that_are_all_zero_name_no_class(api):
    reply = api.score(kernels=[[0, 0], [0.1, 0.3]])
    assert reply["prediction"] == [None, 1]
    assert reply["probs"] == [None, pytest.approx([0.25, 0.75])]
    assert reply["uncertainty"] == [1, 0.7]
