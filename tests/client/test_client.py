import asyncio
import inspect
import subprocess
import sys

import httpx
import numpy as np
import pytest
import torch
from local_server import free_port

import demur_client
from demur_client import AsyncClient, Cascade, Client, mc_dropout, results, routes
from demur_client.over_http import request_of

LOGITS = np.array([[1, 2, 0.5], [0, -np.inf, 3]])


@pytest.mark.parametrize(
    "convert",
    [
        lambda x, _: x.astype(">f4"),
        lambda x, _: np.asfortranarray(x.astype(np.float16)),
        lambda x, _: list(x),
        lambda x, _: [list(row) for row in x.astype(np.float32)],
        lambda x, device: torch.tensor(x, device=device, requires_grad=True) * 1,
        lambda x, device: torch.tensor(x.T, device=device, dtype=torch.bfloat16).T,
    ],
)
def test_arrays_and_tensors_score_as_lists_do(client, convert, device):
    want = client.score(logits=LOGITS.tolist()).uncertainty
    assert client.score_logits(convert(LOGITS, device)).uncertainty == pytest.approx(want, rel=1e-6)


def test_tensors_travel_as_bytes():
    assert len(demur_client.encoding.pack({"logits": torch.zeros(1000, dtype=torch.bfloat16)})) < 2100


def test_the_client_never_imports_torch():
    program = (
        "import sys, demur_client; demur_client.encoding.pack({'a': [1]}); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_life_of_a_calibration(client):
    inputs = {"probs": np.tile([0.9, 0.1], (30, 1)), "classes": np.array(["cat", "dog"])}
    made = client.calibrate("short-lived", inputs, labels=np.array(["cat"] * 30), alpha=np.float64(0.1))
    assert made == client.calibration(made.reference) == client.calibration_versions("short-lived")[0]
    assert made in client.calibrations()
    result = client.score_logits(probs=[[0.95, 0.05], [0.4, 0.6]], calibration="short-lived")
    assert (result.prediction, [bool(each) for each in result.decisions]) == (["cat", "dog"], [True, False])
    with pytest.raises(demur_client.MisfitError, match="409"):
        client.score_custom([1], calibration="short-lived")
    client.delete_calibration("short-lived")
    with pytest.raises(demur_client.NotFoundError):
        client.calibration("short-lived")


def test_a_name_stays_a_name(client):
    client.calibrate("kept", {"values": np.arange(9)}, guarantee="false_alarm")
    for name in ("kept?", "kept#x", "x/../kept", ".."):
        with pytest.raises(demur_client.DemurError):
            client.delete_calibration(name)
    assert client.calibration("kept").threshold == 8


def test_every_failure_is_in_one_tree(client):
    with pytest.raises(demur_client.InvalidRequestError) as refusal:
        client.score_logits([0, np.nan])
    assert refusal.value.errors[0]["pointer"] == "/logits/1"
    with pytest.raises(demur_client.EncodingError):
        client.score_custom([object()])
    with pytest.raises(demur_client.TransportError):
        Client(f"http://127.0.0.1:{free_port()}").info()
    for reply, error in (
        (httpx.Response(200, text="<html>"), demur_client.TransportError),
        (httpx.Response(502, text="<html>"), demur_client.UnavailableError),
    ):
        with pytest.raises(error):
            Client(transport=httpx.MockTransport(lambda _, reply=reply: reply)).score_custom([1])


def test_the_async_client_gives_the_same(client, server):
    async def score():
        async with AsyncClient(server.url) as connected:
            return await connected.score_regression(members=[[1], [3]])

    assert asyncio.run(score()) == client.score_regression(members=[[1], [3]])


def test_every_route_has_a_method(client, server):
    called, http = set(), httpx.Client()

    class Recorder(routes.Routes):
        def send(self, call):
            request = request_of(call, http)
            called.add((request.method.lower(), request.url.path.replace("NAME", "{name}")))

    for name, route in vars(routes.Routes).items():
        if isinstance(route, routes.Route):
            method = getattr(Recorder(), name)
            parameters = inspect.signature(method).parameters.values()
            required = [p for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
            method(**{p.name: "NAME" if p.annotation is str else {} for p in required})
    paths = httpx.get(f"{server.url}/openapi.json", trust_env=False).json()["paths"]
    assert called == {(method, path) for path in paths for method in paths[path]}


@pytest.mark.parametrize(
    ("result", "schema"),
    [
        (results.Decision, "Decision"),
        (results.UQResult, "UQResult"),
        (results.Calibration, "CalibrationSummary"),
        (results.Evaluation, "Evaluation"),
        (results.Feedback, "FeedbackReply"),
        (results.Status, "Status"),
        (results.ShiftCheck, "CheckReply"),
        (results.AuditItem, "WaitingItem"),
        (results.Audit, "AuditReply"),
        (results.Labels, "LabelsReply"),
    ],
)
def test_a_result_has_every_key_of_its_reply(server, result, schema):
    schemas = httpx.get(f"{server.url}/openapi.json", trust_env=False).json()["components"]["schemas"]
    assert schemas[schema]["properties"].keys() <= result.__dataclass_fields__.keys()


def test_a_cascade_falls_back_when_demur_abstains_or_is_down(client):
    client.calibrate("cascade", {"values": np.arange(9)}, guarantee="false_alarm")

    def cascade(connected):
        return Cascade(connected, "cascade", lambda x: ("local", {"values": x}), lambda x: "fallback")

    working = cascade(client)
    answers = [working(values).answer for values in ([1], [20], [1, 20], [np.nan])]
    assert answers == ["local", "fallback", "fallback", "fallback"]
    assert (working.n_local, working.n_fallback, working.fallback_reasons) == (
        1,
        3,
        {"alarm": 2, "refused": 1},
    )
    outcome = cascade(Client(f"http://127.0.0.1:{free_port()}"))([1])
    assert (outcome.answer, outcome.decision.reason) == ("fallback", "unreachable")


def test_mc_dropout_turns_on_only_dropout_and_restores_every_mode():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.5), torch.nn.Linear(8, 3)).train()
    model[1].eval()
    before = [module.training for module in model.modules()]
    passes = mc_dropout(model, torch.rand(4, 8), passes=5)
    assert passes.shape == (5, 4, 3)
    assert not torch.equal(passes[0], passes[1])
    assert not model[0].running_mean.any()
    with pytest.raises(RuntimeError):
        mc_dropout(model, torch.rand(4, 2))
    assert [module.training for module in model.modules()] == before


def test_mc_dropout_reaches_inside_a_transformer_and_refuses_a_model_with_none():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.5, batch_first=True).eval()
    first, second = mc_dropout(layer, torch.rand(2, 3, 8), passes=2)
    assert not torch.equal(first, second)
    with pytest.raises(demur_client.DemurError, match="dropout layer"):
        mc_dropout(torch.nn.Sequential(torch.nn.Dropout(0)), torch.rand(2))


def test_a_torchvision_style_detectors_outputs_go_in_as_they_are(client):
    found = {
        "boxes": torch.tensor([[0.0, 0, 9, 9]]),
        "labels": torch.tensor([3]),
        "scores": torch.tensor([0.5]),
        "masks": object(),
    }
    nothing = {
        "boxes": torch.zeros(0, 4),
        "labels": torch.zeros(0, dtype=torch.long),
        "scores": torch.zeros(0),
    }
    result = client.score_detections([[found, nothing], [nothing, nothing], [found, found], [found, nothing]])
    assert (result.prediction, result.uncertainty) == ([3, 3], [0.625, 0.875])
    assert client.mutation([[found]], {"blind": [[nothing]] * 5})["image_score"]["miss"] == 1
    inputs = {"images": demur_client.detection_images([[found] * 30])}
    assert (
        client.calibrate(
            "boxes", inputs, labels=[{"boxes": found["boxes"], "labels": found["labels"]}] * 30
        ).recall
        == 1
    )


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_a_noise_study_scales_its_noise_by_the_range(client, convert):
    labels = np.arange(2000) % 2
    inputs = convert((200 * labels[:, None]).astype(np.uint8))
    study = demur_client.noise_study(
        client,
        lambda x: (x - 100) * convert([-0.01, 0.01]),
        inputs,
        labels,
        outputs="logits",
        levels=3,
        n_examples=2000,
    )
    assert [row["noise"] for row in study.table] == [0, 0.25, 0.5]
    assert [row["accuracy"] for row in study.table] == pytest.approx(
        [1, 0.977, 0.841], abs=0.02
    )  # Phi(2), Phi(1)
    assert (study.examples - study.examples[0]).std(axis=(1, 2)) == pytest.approx([0, 50, 100], rel=0.05)
