"""Large replies set off few garbage collections, and leave the collector as they found it."""

import gc

import numpy as np
import pytest

import demur
from demur.engine.replies.encoding import DISTINCT_DECISIONS, encode
from demur_client.calls import Call
from demur_client.decoding import collector_paused
from demur_client.over_http import read_reply
from demur_client.results import UQResult
from demur_core.collector import without_collections


def n_collections():
    return sum(generation["collections"] for generation in gc.get_stats())


def test_thousands_of_intervals_set_off_few_collections():
    rng, engine = np.random.default_rng(0), demur.Engine()
    inputs, labels = {"members": rng.normal(size=(5, 4000, 3))}, rng.normal(size=(4000, 3))
    engine.calibrate({"name": "reach", "inputs": inputs, "labels": labels, "guarantee": "coverage"})
    result = engine.score_arrays(inputs | {"calibration": "reach", "fields": ["prediction", "decisions"]})

    before = n_collections()
    content = encode(result, DISTINCT_DECISIONS)
    reply = read_reply(Call("score", UQResult.parse), 200, DISTINCT_DECISIONS, content, "here")
    assert n_collections() - before < 10
    assert [each.interval for each in reply.decisions] == [each["interval"] for each in result.decisions]


def test_thousands_of_samples_set_off_few_collections():
    engine, prompts = demur.Engine(), [{"samples": [f"answer {n}" for n in range(10)]}] * 1000
    engine.score_arrays({"prompts": prompts[:1]})
    before = n_collections()
    result = engine.score_arrays({"prompts": prompts})
    assert n_collections() - before < 10
    assert len(result.prediction) == 1000


def test_a_long_reply_sets_off_few_collections():
    token = {"token": "a", "logprob": -0.1}
    tokens = [token | {"top_logprobs": [token]}] * 10_000
    choice = {"message": {"content": "a" * 10_000}, "finish_reason": "stop", "logprobs": {"content": tokens}}
    engine, body = demur.Engine(), {"prompts": [{"answer": {"choices": [choice]}}]}
    engine.score(body)
    before = n_collections()
    assert engine.score(body)["scores"]["mean_nll"] == pytest.approx([0.1])
    assert n_collections() - before < 10


def test_a_long_list_that_holds_itself_is_refused_and_leaves_the_collector_running():
    endless = [0.0] * 1000
    endless.append(endless)
    with pytest.raises(demur.errors.LimitError, match="nested"):
        demur.Engine().score({"logits": endless})
    assert gc.isenabled()


@pytest.mark.parametrize("pausing", [without_collections, collector_paused()])
@pytest.mark.parametrize("was_running", [True, False])
def test_the_collector_is_left_as_it_was_even_after_an_error(pausing, was_running):
    @pausing
    def fail():
        raise ValueError(gc.isenabled())

    try:
        if not was_running:
            gc.disable()
        with pytest.raises(ValueError, match="False"):
            fail()
        assert gc.isenabled() == was_running
    finally:
        gc.enable()
