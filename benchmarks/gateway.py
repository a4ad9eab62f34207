"""The time that the gateway adds to a call, beside LiteLLM's proxy in front of the same mock.

Name any of `alone`, `crowded` and `robot` to run only those parts.
"""

import argparse
import asyncio
import gc
import json
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from local_server import free_port, local_server
from small_calls import episode, streamed_step
from timing import Caller, listening

from demur_client import Client

N_STREAMS = 200
_KEY = "sk-only-for-this-benchmark-on-loopback"
# What LiteLLM would otherwise fetch from GitHub.
_LOCAL_FILES = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


class Way(NamedTuple):
    """One way to the mock."""

    port: int
    base: str


class Times(NamedTuple):
    """Milliseconds from sending a request."""

    first_token: float
    end: float


class Connection:
    def __init__(self, way: Way, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._way, self._reader, self._writer = way, reader, writer

    @classmethod
    async def to(cls, way: Way) -> "Connection":
        return cls(way, *await asyncio.open_connection("127.0.0.1", way.port))

    def close(self) -> None:
        self._writer.close()

    async def ask(self, n_tokens: int, pause: float, **options: Any) -> Times:
        """Time one call, and check that its reply is the model's and, from Demur, was answered."""
        messages = [{"role": "user", "content": f"{n_tokens} {pause}"}]
        body = json.dumps({"model": "mock", "messages": messages, **options})
        request = (
            f"POST {self._way.base}/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {_KEY}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        )
        start, first = time.perf_counter(), None
        self._writer.write(request.encode())
        head = await self._reader.readuntil(b"\r\n\r\n")
        length, received = re.search(rb"(?i)content-length: (\d+)", head), bytearray()
        while len(received) < int(length[1]) if length else not received.endswith(b"\r\n0\r\n\r\n"):
            if not (piece := await self._reader.read(2**16)):
                raise ConnectionError("the server closed the connection")
            received += piece
            if first is None and b" w0" in received:
                first = time.perf_counter()
        end = time.perf_counter()
        if first is None or (self._way.base != "/v1" and b'"action":"answer"' not in received[-1000:]):
            raise RuntimeError(f"{self._way}: {bytes(received[-400:])!r}")
        return Times(1000 * (first - start), 1000 * (end - start))


async def in_turn(way: Way, count: int, n_tokens: int, pause: float, **options: Any) -> list[Times]:
    """Make calls one after another on one connection. A first one, which warms it, does not count."""
    connection = await Connection.to(way)
    times = [await connection.ask(n_tokens, pause, **options) for _ in range(1 + count)]
    connection.close()
    return times[1:]


async def crowd(way: Way) -> tuple[list[Times], list[Times]]:
    """Open the streams within a second, each for five seconds, and make whole calls while all are open."""

    async def stream(delay: float) -> Times:
        await asyncio.sleep(delay)
        connection = await Connection.to(way)
        times = await connection.ask(50, 0.1, stream=True)
        connection.close()
        return times

    streams = asyncio.gather(*(stream(number / N_STREAMS) for number in range(N_STREAMS)))
    await asyncio.sleep(1)
    connection, until, whole = await Connection.to(way), time.monotonic() + 3.5, []
    while time.monotonic() < until:
        whole.append(await connection.ask(50, 0))
        await asyncio.sleep(0.05)
    connection.close()
    return await streams, whole


def show(row: str, times: dict[str, list[Times]], until: str) -> None:
    """Print the median that each way adds. Under /gate the first token waits for the decision."""
    medians = {name: np.median([getattr(one, until) for one in each]) for name, each in times.items()}
    added = {name: median - medians["direct"] for name, median in medians.items()}
    cells = [f"{added[name]:.2f} ({added[name] / added['LiteLLM']:.2f})" for name in ("observe", "gate")]
    if until == "first_token":
        cells[1] = "held"
    print(f"| {row} | {medians['direct']:.2f} | {added['LiteLLM']:.2f} | {' | '.join(cells)} |", flush=True)


def alone(ways: dict[str, Way]) -> None:
    for row, until, n_tokens, pause, is_streamed in (
        ("Whole", "end", 50, 0, False),
        ("Streamed, to its end", "end", 50, 0, True),
        ("Streamed, to the first token", "first_token", 2, 0.01, True),
    ):
        times: dict[str, list[Times]] = {name: [] for name in ways}
        for _ in range(15):
            for name, way in ways.items():
                times[name] += asyncio.run(in_turn(way, 5, n_tokens, pause, stream=is_streamed))
        show(row, times, until)


def crowded(ways: dict[str, Way], rounds: int) -> None:
    streams: dict[str, list[Times]] = {name: [] for name in ways}
    whole: dict[str, list[Times]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, way in ways.items():
            streamed, beside = asyncio.run(crowd(way))
            streams[name] += streamed
            whole[name] += beside
    show(f"{N_STREAMS} streams, to their end", streams, "end")
    show(f"{N_STREAMS} streams, to the first token", streams, "first_token")
    show("Whole, while those are open", whole, "end")


def robot(ways: dict[str, Way], step: Caller) -> None:
    """Time a robot's steps while replies of 4,000 tokens pass, with 20 rivals to each token."""
    print("\n| A robot's step, while these pass | Median, ms | p99 | Slowest | A reply takes |")
    print("|---" * 5 + "|")
    for name, is_streamed in (("direct", False), ("gate", False), ("observe", False), ("observe", True)):
        calls = in_turn(ways[name], 4, 4000, 0, stream=is_streamed, logprobs=True, top_logprobs=20)
        waits = []
        with ThreadPoolExecutor(1) as pool:
            passing = pool.submit(asyncio.run, calls)
            while not passing.done() or len(waits) < 300:
                sent = time.perf_counter()
                step()
                waits.append(1000 * (time.perf_counter() - sent))
                time.sleep(0.002)
        figures = [*np.percentile(waits, [50, 99, 100]), np.median([each.end for each in passing.result()])]
        cells = " | ".join(f"{each:.1f}" for each in figures)
        print(f"| {name}, {'streamed' if is_streamed else 'whole'} | {cells} |", flush=True)


@contextmanager
def litellm(program: Path, mock: str) -> Iterator[Way]:
    """Run one worker with no database. Any request for another host goes to the mock, which reports it."""
    model = {"model": "openai/mock", "api_base": f"{mock}/v1", "api_key": "none"}
    config = {
        "model_list": [{"model_name": "mock", "litellm_params": model}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": _KEY},
    }
    settings = [f"LITELLM_LOCAL_{name}=True" for name in _LOCAL_FILES]
    settings += ["LITELLM_MODE=PRODUCTION", "LITELLM_LOG=ERROR", "AIOHTTP_TRUST_ENV=True"]
    for name, value in (("http_proxy", mock), ("https_proxy", mock), ("no_proxy", "127.0.0.1")):
        settings += [f"{name}={value}", f"{name.upper()}={value}"]
    with tempfile.TemporaryDirectory() as folder:
        port, path = free_port(), Path(folder, "config.yaml")
        path.write_text(json.dumps(config))
        options = ["--config", str(path), "--host", "127.0.0.1", "--port", str(port)]
        with listening(["env", "-i", *settings, str(program.absolute()), *options], port):
            yield Way(port, "/v1")


def calibrate(client: Client) -> None:
    """Make a gate on log-probs that answers the mock's replies, and one for a robot."""
    prompts = [
        {"answer": {"text": "w0", "token_logprobs": [-logprob]}} for logprob in np.linspace(0.001, 1, 200)
    ]
    client.calibrate("chat", {"prompts": prompts}, correct=[True] * 200, score="mean_nll")
    client.calibrate("arm", {"episodes": [episode(steps) for steps in range(20, 40)], "stride": 8})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["alone", "crowded", "robot"])
    parser.add_argument("--litellm", type=Path, default=Path(".venv-litellm/bin/litellm"))
    parser.add_argument("--rounds", type=int, default=3, help="of the crowded part")
    arguments = parser.parse_args()
    gc.disable()  # its pauses in this process would pass for a server's
    with ExitStack() as stack:
        port = free_port()
        mock = f"http://127.0.0.1:{port}"
        stack.enter_context(listening([sys.executable, "peers/mock_model.py", str(port)], port))
        server = stack.enter_context(local_server(DEMUR_UPSTREAM_URL=f"{mock}/v1"))
        client = stack.enter_context(Client(server.url))
        calibrate(client)
        ways = {"direct": Way(port, "/v1")}
        ways |= {mode: Way(server.port, f"/{mode}/chat/v1") for mode in ("observe", "gate")}
        if arguments.parts != ["robot"]:
            ways["LiteLLM"] = stack.enter_context(litellm(arguments.litellm, mock))
            print(
                "| Call | Direct, ms | LiteLLM adds | `/observe` adds | `/gate` adds |\n" + "|---" * 5 + "|"
            )
        if "alone" in arguments.parts:
            alone(ways)
        if "crowded" in arguments.parts:
            crowded(ways, arguments.rounds)
        if "robot" in arguments.parts:
            robot(ways, Caller(server.port, "/score/rollouts", streamed_step(client, "arm", 10)))


if __name__ == "__main__":
    main()
