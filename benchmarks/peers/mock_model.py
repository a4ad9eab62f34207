"""A chat server that takes next to no time of its own: `python mock_model.py PORT`.

The last message says how many tokens to write and the seconds between them, as in "50 0.1".
"""

import asyncio
import re
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import orjson

_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "mock"}


def token(n_rivals: int) -> dict[str, Any]:
    rivals = [
        {"token": f" w{rank}", "logprob": -0.0123456 - 4.7 * rank, "bytes": list(b" w%d" % rank)}
        for rank in range(max(n_rivals, 1))
    ]
    return rivals[0] | {"top_logprobs": rivals[:n_rivals]}


def logprobs(n_tokens: int, n_rivals: int | None) -> dict[str, Any] | None:
    return None if n_rivals is None else {"content": [token(n_rivals)] * n_tokens}


@cache
def completion(n_tokens: int, n_rivals: int | None) -> bytes:
    message = {"role": "assistant", "content": " w0" * n_tokens}
    choice = {"index": 0, "message": message, "logprobs": logprobs(n_tokens, n_rivals)}
    usage = {"prompt_tokens": 5, "completion_tokens": n_tokens, "total_tokens": 5 + n_tokens}
    choices = [choice | {"finish_reason": "stop"}]
    return orjson.dumps(_HEAD | {"object": "chat.completion", "choices": choices, "usage": usage})


@cache
def event(n_rivals: int | None, is_last: bool) -> bytes:
    choice = {"delta": {"content": " w0"}, "logprobs": logprobs(1, n_rivals), "finish_reason": None}
    if is_last:
        choice = {"delta": {}, "finish_reason": "stop"}
    chunk = _HEAD | {"object": "chat.completion.chunk", "choices": [{"index": 0} | choice]}
    data = b"data: %s\n\n%s" % (orjson.dumps(chunk), b"data: [DONE]\n\n" * is_last)
    return b"%x\r\n%s\r\n" % (len(data), data)


async def reply(body: dict[str, Any], writer: asyncio.StreamWriter) -> None:
    count, seconds = body["messages"][-1]["content"].split()
    n_tokens, pause = int(count), float(seconds)
    n_rivals = body.get("top_logprobs", 0) if body.get("logprobs") else None
    if not body.get("stream"):
        await asyncio.sleep(n_tokens * pause)
        content = completion(n_tokens, n_rivals)
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
        writer.write(head % len(content) + content)
        return
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    clock = asyncio.get_running_loop().time
    start = clock()
    for number in range(1, n_tokens + 1):
        writer.write(event(n_rivals, is_last=False))
        if pause:
            await asyncio.sleep(start + number * pause - clock())
    writer.write(event(n_rivals, is_last=True) + b"0\r\n\r\n")


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"POST /v1/chat/completions "):
            (length,) = re.findall(rb"(?i)content-length: (\d+)", head)
            await reply(orjson.loads(await reader.readexactly(int(length))), writer)
        if not head.startswith(b"GET /v1/models "):  # which LiteLLM tries as it starts
            print(f"The mock refused a stray request: {head.splitlines()[0]!r}", file=sys.stderr)
    writer.close()


async def main(port: int) -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
