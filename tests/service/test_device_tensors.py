"""Tensors that are scored where they lie. With no GPU, CPU tensors take the same path through the engine."""

import math

import numpy as np
import pytest
import torch

from demur import Engine
from demur.scoring.kinds.measurement import ALL_FIELDS, MOMENTS
from demur_core import classification, regression, tokens
from demur_core.arrays import to_device
from demur_core.gpu import fused, members
from demur_core.rounding import rounded

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def normal(*shape):
    return 3 * torch.randn(shape, generator=torch.Generator().manual_seed(0))


def exact_rows(outputs, are_probs, unit):
    """Stand in for the classifiers' kernels, which tests/core/test_triton.py holds to this code."""
    exact = (classification.score_probs if are_probs else classification.score_logits)(outputs, unit)
    table = torch.from_numpy(rounded(exact.scores.table.numpy() * (1 + 1e-11)))
    return torch.cat([table, exact.prediction[None].view(torch.float64)])


def exact_moments(given, variances, columns):
    """Stand in for the members' kernel likewise."""
    exact = regression.moments_of_members(given, variances)
    moments = torch.tensor(np.stack([np.sqrt(exact.total_var), *exact[: 2 if variances is None else 4]]))
    sums = torch.stack([moments[-1], moments[2], moments[2] > 0]).reshape(3, given.shape[1], -1).sum(-1)
    return moments, sums * (1 + 1e-11)


@pytest.fixture
def on_device(device, monkeypatch):
    """Give a function that puts an input on the device, from where the engine then does not take it."""

    def place(tensor):
        if device.type == "cpu":
            monkeypatch.setattr(
                "demur.scoring.runtime.Runtime.place", lambda _, array: to_device(array, "cpu")
            )
            monkeypatch.setattr(tokens, "for_computing", lambda array: array)
            monkeypatch.setattr(members, "_launch", exact_moments)
            monkeypatch.setattr(fused, "passes_trial", lambda *_: True)
            monkeypatch.setattr(fused, "classifier_rows", exact_rows)
            monkeypatch.setattr(fused, "wide_rows", lambda *_, **__: None)
        return tensor.to(device)

    return place


def assert_same_reply(engine, body, field, on_device):
    """Hold the tensors on the device to that device's plain reply, and that to the CPU's."""
    on_the_cpu = engine.score(body)
    body = body | {field: on_device(body[field])}
    reply, result = engine.score(body), engine.score_arrays(body | {"fields": list(ALL_FIELDS)})
    assert reply["metadata"] | {"device": "cpu"} == on_the_cpu["metadata"]
    assert reply["decisions"] == result.decisions == on_the_cpu["decisions"]
    assert result.answered.tolist() == [each["action"] == "answer" for each in reply["decisions"]]
    assert list(result.scores) == list(on_the_cpu["scores"])
    arrays = [
        (getattr(result, key), reply[key], on_the_cpu[key]) for key in ("uncertainty", "prediction", *MOMENTS)
    ]
    arrays += [
        (values, reply["scores"][key], on_the_cpu["scores"][key]) for key, values in result.scores.items()
    ]
    for tensor, listed, expected in arrays:
        if expected is None:
            assert tensor is listed is None
            continue
        tensor = torch.stack(tensor) if isinstance(tensor, list) else tensor
        assert tensor.device == result.answered.device == body[field].device
        assert tensor.tolist() == listed
        np.testing.assert_allclose(listed, expected, rtol=3e-5, atol=1e-12)
    return result


@pytest.mark.parametrize("shape", [(60, 10), (60, 4100), (3, 60, 100)])
@pytest.mark.parametrize("field", ["logits", "probs"])
@pytest.mark.parametrize("guarantee", ["false_alarm", "coverage"])
def test_a_classifier_is_decided_as_on_the_cpu(shape, field, guarantee, on_device):
    engine, logits = Engine(), normal(*shape)
    inputs = {field: logits if field == "logits" else logits.softmax(-1)}
    truth = {"labels": logits.reshape(-1, *shape[-2:])[0].argmax(-1)} if guarantee == "coverage" else {}
    engine.calibrate({"name": "a", "inputs": inputs, "guarantee": guarantee, "alpha": 0.2, **truth})
    # A threshold is the very score of one of these rows.
    assert_same_reply(engine, inputs | {"calibration": "a"}, field, on_device)


@pytest.mark.parametrize("shape", [(5, 60), (5, 60, 3)])
@pytest.mark.parametrize(
    "case", ["threshold", "variances", "intervals", "segments", "an output with no variance"]
)
def test_members_are_decided_as_on_the_cpu(shape, case, on_device):
    engine, given = Engine(), normal(*shape)
    if case == "an output with no variance":
        given.reshape(5, 60, -1)[:, :, 0] = 1
    inputs = {"members": given, "level": 0.8}
    inputs |= {"variances": {"variances": given.abs()}, "segments": {"segments": np.arange(60) % 2}}.get(
        case, {}
    )
    asked = {"name": "a", "inputs": inputs, "alpha": 0.2, "guarantee": "false_alarm"}
    if case not in ("threshold", "variances"):
        asked |= {"guarantee": "coverage", "labels": given[0] + 1, "max_width": 12}
    engine.calibrate(asked)
    assert_same_reply(engine, inputs | {"calibration": "a"}, "members", on_device)


def test_members_moments_are_not_sent_to_the_device(on_device):
    given = normal(3, 9, 4)
    given[:, 4] = given[0, 4]
    result = Engine().score_arrays({"members": on_device(given), "fields": list(ALL_FIELDS)})
    assert all(isinstance(result.parts[name], torch.Tensor) for name in ("prediction", "mean", "total_var"))
    assert "the first being 4" in result.metadata["warnings"][0]


def test_a_classifiers_results_are_not_sent_to_the_device(on_device, monkeypatch):
    def refuse_arrays(values, device):
        assert isinstance(values, torch.Tensor)
        return values

    body = {"logits": on_device(normal(3, 9, 100)), "fields": list(ALL_FIELDS)}
    result = Engine().score_arrays(body)
    monkeypatch.setattr("demur.engine.replies.result.to_device", refuse_arrays)
    assert result.prediction.tolist() == result.probs.argmax(-1).tolist()
    assert result.uncertainty.tolist() == result.scores["max_prob_inv"].tolist()
    assert result.probs_var.shape == (9, 100)


def test_identical_passes_and_probabilities_sent_as_logits_are_noticed(on_device):
    passes = normal(3, 9, 20)
    passes[:, 4] = passes[0, 4]
    for logits, words in ((passes, "the first being 4"), (passes[0].softmax(-1), "look like probabilities")):
        (warning,) = Engine().score_arrays({"logits": on_device(logits)}).metadata["warnings"]
        assert words in warning
    (warning,) = Engine().score_arrays({"token_logits": on_device(passes.softmax(-1))}).metadata["warnings"]
    assert "look like probabilities" in warning


@pytest.mark.parametrize("vocabulary", [50, 1500])
@pytest.mark.parametrize("id_type", [torch.int64, torch.int32, torch.float32])
def test_shifted_token_logits_are_decided_as_on_the_cpu(vocabulary, id_type, on_device):
    engine, logits = Engine(), normal(40, 4, vocabulary)
    logits[:, 1] = math.nan
    ids = torch.arange(120).reshape(40, 3).remainder(vocabulary).to(id_type)
    ids[:, 1] = -100
    inputs = {"token_logits": logits[:, :-1], "mask": [1, 0, 1], "token_ids": ids}
    made = {"name": "a", "guarantee": "false_alarm", "alpha": 0.2}
    engine.calibrate(made | {"inputs": inputs | {"token_logits": 1.01 * logits[:, :-1]}})
    result = assert_same_reply(engine, inputs | {"calibration": "a"}, "token_logits", on_device)
    assert [each.shape for each in result.details["tokens"]["entropy"]] == [(2,)] * 40


@needs_a_gpu
@pytest.mark.parametrize(
    ("field", "shape"),
    [
        ("logits", (30, 257, 1000)),
        ("logits", (1, 65, 151_936)),
        ("token_logits", (64, 2, 151_936)),
        ("members", (20, 4097, 64)),
    ],
)
def test_on_a_gpu_there_is_one_copy_back_and_no_large_temporary(field, shape):
    engine, body = Engine(), {field: normal(*shape).cuda()[:, :-1]}
    engine.score_arrays(body)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with torch.profiler.profile() as profile:
        result = engine.score_arrays(body)
        assert (result.prediction.is_cuda, result.uncertainty.is_cuda) == (True, True)
    assert torch.cuda.max_memory_allocated() - before < body[field].nbytes / 2
    assert sum("Memcpy DtoH" in event.name for event in profile.events()) <= 1
