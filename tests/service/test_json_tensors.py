"""The compiled reader of JSON lists, held to Python's `float` and to the general parser."""

import json
import math
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest
from pydantic import PlainValidator

from demur.engine.operations.table import OPERATIONS
from demur.errors import DemurError
from demur.reading.wire import body as bodies
from demur.reading.wire.json_tensors import FIELDS
from demur.reading.wire.number_lists import as_text, count_marks, read_lists
from demur.reading.wire.tensors import decode_tensor
from demur.scoring.kinds.table import KINDS
from demur_core.errors import InputError

ROWS = np.random.default_rng(0).normal(0, 4, (3, 500)).astype(np.float32).tolist()
GOOD = ["0", "-0", "-0.0", "-0e0", "7", "1E+2", "1e-05", "2.5", "-3.1415927410125732", "9007199254740993"]
GOOD += ["-Infinity", "Infinity", "NaN", "null", '"-inf"', '"-Infinity"']
ODD = [
    "true",
    "false",
    '"1"',
    '"inf"',
    '"\\u002dinf"',
    "[]",
    "[1]",
    "{}",
    "1" * 25,
    "1" * 400,
    "1e400",
    "5e-324",
]
ODD += [
    "01",
    "1.",
    ".5",
    "-",
    "+1",
    "1e",
    "1e+-1",
    "-NaN",
    "nul",
    "nulll",
    "1 2",
    "",
    "0x1",
    "1.2.3",
    "\x00",
    "é",
]
FRAMES = [
    '{"logits": @}',
    '{"a": 1, "token_logits"\n:\t@, "b": [[1, 2]]}',
    '{"inputs": {"probs": @}, "labels": [1]}',
    '{"members": @, "variances": @}',
    '{"logits": {"datatype": "FP32", "shape": [2, 2], "data": @}}',
    '{"logits": {"data": @}}',
    '{"logits": @, "logits": @}',
    '{"logits": @, "logit\\u0073": 1}',
    '{"inputs": {"logits": @}, "inputs": {}}',
    '{"x\\"logits": @}',
    '{"answer": {"logits": @}}',
    '{"context": "\\"logits\\": @"}',
    '{"logits": @, "alpha": {"__numpy__": "AAAAPw==", "dtype": "<f4", "shape": []}}',
    '[{"logits": @}]',
    '{"logits": @,}',
    '{"logits": @',
    '{"logits": @1}',
]


def read(text):
    found = read_lists(as_text(text.encode()))
    return found and found[0]


def hard_numbers(rng, count):
    """Any bits, any digits, and decimals on or next to the tie between two doubles."""
    doubles = rng.integers(2**53, 2045 * 2**52, count).view(np.float64)
    yield from map(repr, doubles.tolist())
    yield from map(repr, rng.normal(0, 4, count).astype(np.float32).tolist())
    for length, power in zip(
        rng.integers(1, 20, count).tolist(), rng.integers(-300, 285, count), strict=True
    ):
        digits = str(rng.integers(10 ** (length - 1), 10**length, dtype=np.uint64))
        yield from (
            digits,
            f"-{digits}e{power}",
            f"0.{'0' * (power % 12)}{digits}",
            f"{digits[0]}.{digits[1:] or 0}",
        )
    for value in [*doubles.tolist(), *(2 ** rng.uniform(48, 63, count)).tolist()]:
        yield f"{(Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2:.18e}"
    yield from (f"{Decimal(2) ** power * (1 - Decimal('1e-17')):.18e}" for power in range(-1020, 1020))


def test_numbers_have_the_bits_that_float_gives():
    texts = list(hard_numbers(np.random.default_rng(0), 10_000))
    assert read(f"[{','.join(texts)}]").tobytes() == np.array([*map(float, texts)]).tobytes()


def made_up_lists(rng, shape, odd):
    if not shape:
        return rng.choice(ODD if rng.random() < odd else GOOD)
    length = shape[0] + (rng.choice((-1, 1)) if rng.random() < odd else 0)
    entries = [made_up_lists(rng, shape[1 + (rng.random() < odd) :], odd) for _ in range(length)]
    space = rng.choice(("", " ", "\r\n\t"))
    return f"[{space}{f'{space},{space}'.join(entries)}{space}]"


def made_up_body(rng):
    shape = [rng.choice((1, 2, 2, 3)) for _ in range(rng.choice((1, 2, 2, 2, 3, 6, 7)))]
    first, *others = rng.choice(FRAMES).split("@")
    padded = [
        f"[{' ' * 99}{made_up_lists(rng, shape, rng.choice((0, 0, 0.05)))[1:]}{each}" for each in others
    ]
    body = bytearray("".join([first, *padded]).encode())
    if rng.random() < 0.2:
        body[rng.randrange(len(body))] = rng.choice(b'[],:"-.e0 {}\xff\x0b/')
    return body


def as_read(fields, is_body=True):
    """With each tensor as its field will read or refuse it."""

    def entry(name, value):
        if name not in FIELDS:
            return (
                as_read(value, False) if is_body and name == "inputs" and type(value) is dict else repr(value)
            )
        try:
            tensor = decode_tensor(value)
        except InputError as error:
            return type(error), error.path, error.problem
        return tensor.shape, tensor.dtype, tensor.tobytes()

    return [(name, entry(name, value)) for name, value in fields.items()]


def outcome(body):
    try:
        return as_read(bodies.parse_body(body, ""))
    except DemurError as error:
        return type(error), str(error)


def test_any_body_is_read_or_refused_as_by_the_general_parser(monkeypatch):
    rng = random.Random(0)
    made_up = [made_up_body(rng) for _ in range(4000)]
    monkeypatch.setattr(bodies, "LEAST_BYTES", math.inf)
    wanted = [*map(outcome, made_up)]
    monkeypatch.setattr(bodies, "LEAST_BYTES", 0)
    with ThreadPoolExecutor(4) as threads:
        for body, want, got in zip(made_up, wanted, threads.map(outcome, made_up), strict=True):
            assert got == want, body
    assert sum(bodies._parse_around_tensors(body) is not None for body in made_up) > 500


@pytest.mark.parametrize(
    "text",
    ["[[1,2],[3],[4,5,6]]", "[[1,2],3,4]", "[1,[2]]", "[[[1],[2]],[[3,4]]]", "[[],[]]", "[1,]", "[1", "1"],
)
def test_lists_that_are_no_rectangle_are_declined(text):
    assert read(text) is None


def test_nothing_past_the_end_of_the_text_is_read():
    whole = as_text(b"[[1.234567890123456,null], [-Infinity,2e10]]")
    assert [end for end in range(len(whole) + 1) if read_lists(whole[:end])] == [len(whole)]


def test_marks_are_counted():
    text = bytes(random.Random(0).choices(b',"[{x', k=3001)) + b"," * 999
    assert count_marks(as_text(text)) == tuple(map(text.count, b',"[{'))


@pytest.mark.parametrize("name", FIELDS)
def test_every_field_of_that_name_is_a_tensor(name):
    schemas = {*KINDS.values(), *(schema for each in OPERATIONS.values() for schema in each.bodies)}
    fields = [schema.model_fields[name] for schema in schemas if name in schema.model_fields]
    assert fields
    assert all(PlainValidator.__name__ in repr(field) for field in fields)


@pytest.mark.parametrize(
    "last", [0.5, -math.inf, "-inf", None, math.nan, math.inf, True, "1", [1], 10**30, 10**400], ids=range(11)
)
def test_the_reply_is_the_same_either_way(api, monkeypatch, last):
    rows = [*ROWS[:2], [*ROWS[2][:-1], last]]
    sent = [("/score", {name: rows}) for name in ("token_logits", "logits", "probs", "members", "kernels")]
    sent += [("/evaluate", {"inputs": {"logits": rows}, "labels": [0, 1, 2]}), ("/fuse", {"logits": rows})]

    def replies():
        return [api.post(path, content=json.dumps(body)).json() | {"request_id": None} for path, body in sent]

    fast = replies()
    monkeypatch.setattr(bodies, "LEAST_BYTES", math.inf)
    assert fast == replies()


def test_a_masked_step_makes_no_object_for_each_number_and_lets_go_of_the_body():
    body = bytearray(json.dumps({"token_logits": [[*row, -math.inf] * 20 for row in ROWS]}).encode())
    bodies.parse_body(body, "")
    tracemalloc.start()
    document = bodies.parse_body(body, "")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    body.clear()  # as a helper does
    assert peak < 1.2 * decode_tensor(document["token_logits"]).nbytes
