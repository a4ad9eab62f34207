"""A body that comes in pieces is put together as it was sent."""

import asyncio

import numpy as np
import pytest

from demur.server.http.upload import Exchange, Intake
from demur.server.settings import Settings

SENT = np.random.default_rng(0).bytes(5_000_000)


@pytest.mark.parametrize("announced", [0, 3_000_000, len(SENT), 9_000_000])
@pytest.mark.parametrize("piece", [65_537, 2**21, 4_999_999])
def test_a_body_holds_what_came_and_nothing_else_whatever_length_was_announced(announced, piece):
    starts = iter(range(0, len(SENT), piece))

    async def receive():
        start = next(starts)
        return {
            "type": "http.request",
            "body": SENT[start : start + piece],
            "more_body": start + piece < len(SENT),
        }

    with Exchange(Intake(Settings()), announced) as exchange:
        is_the_same = asyncio.run(exchange.read(receive, has_arrived=False)) == SENT
    assert is_the_same
