import base64
import gzip
import math

import msgpack
import numpy as np
import pytest

LOGITS = np.array([[1, 2, 0.5], [0, -math.inf, 3]], dtype="<f4")
MSGPACK = {"content-type": "application/msgpack"}


def b64(array):
    return base64.b64encode(array.tobytes()).decode()


def json_numpy(array):
    return {"__numpy__": b64(array), "dtype": array.dtype.str, "shape": array.shape}


@pytest.mark.parametrize(
    "form",
    [
        [[1, 2, 0.5], [0, "-Infinity", 3]],
        {"shape": [2, 3], "datatype": "FP32", "data": LOGITS.ravel().tolist(), "name": "out"},
        {"shape": [2, 3], "datatype": "FP32", "data": LOGITS.tolist()},
        {"shape": [2, 3], "datatype": "FP16", "data": b64(LOGITS.astype("<f2"))},
        {"shape": [2, 3], "datatype": "BF16", "data": b64((LOGITS.view("<u4") >> 16).astype("<u2"))},
        json_numpy(LOGITS),
        json_numpy(LOGITS.astype(">f8")),
        [json_numpy(row) for row in LOGITS],
    ],
)
def test_every_form_gives_the_same_reply_in_json_and_messagepack(api, form):
    want = api.score(logits=LOGITS.tolist())
    for got in (
        api.score(logits=form),
        api.post("/score", content=msgpack.packb({"logits": form}), headers=MSGPACK).json(),
    ):
        assert got["prediction"] == want["prediction"]
        for name, values in want["scores"].items():
            assert got["scores"][name] == pytest.approx(values, rel=1e-6)


def test_openpi_arrays_and_scalars(api):
    values = np.arange(9, dtype="<u4")
    body = {
        "name": "gate",
        "inputs": {
            "values": {b"__ndarray__": True, b"data": values.tobytes(), b"dtype": "<u4", b"shape": [9]}
        },
        "guarantee": "false_alarm",
        "alpha": {b"__npgeneric__": True, b"data": 0.2, b"dtype": "<f8"},
    }
    assert api.post("/calibrate", content=msgpack.packb(body), headers=MSGPACK).json()["threshold"] == 7


@pytest.mark.parametrize(
    ("body", "pointer", "words"),
    [
        ({"logits": [[0, 1], [2, None]]}, "/logits/1/1", "null"),
        ({"logits": [[0, 1], [2, math.inf]]}, "/logits/1/1", "plus infinity"),
        ({"logits": [[0, 1], [2]]}, "/logits/1", "list of 2"),
        ({"logits": [[0, 1], 2]}, "/logits/1", "list of 2"),
        ({"logits": [0, [1]]}, "/logits/1", "number"),
        ({"logits": [0, "1.5"]}, "/logits/1", "without quotes"),
        ({"logits": [0.5, True]}, "/logits/1", "number"),
        ({"logits": [0, 10**400]}, "/logits", "too large"),
        ({"logits": []}, "/logits", "non-empty"),
        ({"logits": [[0.3]]}, "/logits", "sigmoid"),
        ({"logits": 3}, "/logits", "list of numbers"),
        ({"logits": {"shape": [10**9, 0], "datatype": "FP32", "data": ""}}, "/logits/shape", "0 only"),
        ({"logits": {"shape": [3, 2], "datatype": "FP32", "data": [[1, 2, 3]] * 2}}, "/logits/data", "fill"),
        ({"logits": {"shape": [1], "datatype": "FP32", "data": "@@"}}, "/logits", "base64"),
        ({"logits": {"shape": [1], "datatype": "BYTES", "data": ""}}, "/logits/datatype", "FP32"),
        ({"probs": [[0.5, 0.5], [0.5, 0.4]]}, "/probs/1", "sum to 1"),
        ({"probs": [0.5, 0.5], "classes": ["a"]}, "/classes", "one per column"),
        ({"probs": [0.5, 0.5], "classes": ["a", "a"]}, "/classes", "more than once"),
        ({"probs": [0.5, 0.5], "score": "energy"}, "/score", "max_prob_inv"),
        ({"probs": [0.5, 0.5], "calibraton": "gate"}, "/calibraton", "calibration"),
        ({"probs": [0.5, 0.5], "calibration": ""}, "/calibration", "name@3"),
        ({"probs": [0.5, 0.5], "values": [1]}, "", "one kind"),
        ({"members": [[1], [2]], "variances": [[1], [-1]]}, "/variances/1/0", "negative"),
        ({"members": [[1e300], [2]]}, "/members/0/0", "too large"),
        ({"token_logits": [[0, 1]], "token_ids": [2]}, "/token_ids/0", "from 0 to 1"),
        ({"token_logits": [[0, 1]], "mask": [0.5]}, "/mask/0", "true or false"),
        ({"kernels": [[0.5, 1.5]]}, "/kernels/0/1", "between 0 and 1"),
        ({"embeddings": [[0.5]]}, "/centroids", "with embeddings"),
    ],
)
def test_bad_input_names_the_field_and_the_fix(api, body, pointer, words):
    (error,) = api.score(422, **body)["errors"]
    assert error["pointer"] == pointer
    assert words in error["detail"]


RAW = bytes([251, 255, 0, 0]) * 16


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (base64.encodebytes(RAW).decode(), "line breaks"),
        (base64.urlsafe_b64encode(RAW).decode(), "URL-safe"),
        (base64.b64encode(RAW).decode().rstrip("="), "pad its end"),
        (base64.b64encode(RAW[:32]).decode() * 2, "all the bytes at once"),
        (str(base64.b64encode(RAW)), "character 1 is"),
        ("AAA\N{HORIZONTAL ELLIPSIS}", "character 3 is"),
    ],
)
def test_faulty_base64_is_named_by_its_cause(api, data, words):
    assert words in api.score(422, logits={"shape": [16], "datatype": "FP32", "data": data})["detail"]


def test_a_wide_row_in_base64_scores_as_its_list_does(api):
    logits = np.random.default_rng(0).normal(size=(1, 32_000)).astype("<f4")
    tensor = {"shape": logits.shape, "datatype": "FP32", "data": b64(logits)}
    scores = api.score(token_logits=tensor)["scores"]
    assert scores == api.score(token_logits=tensor | {"data": logits.tolist()})["scores"]
    wrapped = tensor | {"data": base64.encodebytes(logits.tobytes()).decode()}
    assert "line breaks" in api.score(422, token_logits=wrapped)["detail"]


def test_a_compressed_body_is_named_as_such(api):
    reply = api.post(
        "/score", content=gzip.compress(b'{"values": [1]}'), headers={"content-encoding": "gzip"}
    )
    assert reply.status_code == 400
    assert "gzip" in reply.json()["detail"]


def test_an_error_stays_short_whatever_was_sent(api):
    reply = api.score(422, probs=[0.5, 0.5], **{"\x01" * 5000 + str(i): "secret" for i in range(500)})
    assert "secret" not in str(reply)


@pytest.mark.parametrize(
    ("content", "content_type", "status"),
    [
        (b"", "", 400),
        (b"[1, 2]", "application/json", 400),
        (b"[" * 100_000, "application/json", 413),
        ('{"values": [1]}'.encode("utf-16"), "application/json", 400),
        (b"\x91" * 100_000, "application/msgpack", 413),
        (b"\x81\x90\x01", "application/msgpack", 400),
        (b'{"values": [1]}', "text/csv", 415),
        (b'\xef\xbb\xbf{"values": [1]}\r\n', "Application/JSON; charset=utf-8", 200),
    ],
    ids=range(8),
)
def test_bodies(api, content, content_type, status):
    assert api.post("/score", content=content, headers={"content-type": content_type}).status_code == status


def test_a_calibration_in_the_query_string_is_not_ignored(api):
    assert "query" in api.call("/score?calibration=gate", {"values": [1]}, 422)["detail"]


def test_the_body_limit_holds_with_and_without_a_length(start_api):
    with start_api(max_body_mb=0.001) as api:
        assert "DEMUR_MAX_BODY_MB" in api.score(413, values=[0.5] * 1000)["detail"]
        assert api.post("/score", content=iter([b" " * 600] * 2)).status_code == 413
