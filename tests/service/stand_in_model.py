"""A chat server for the language guide. It adds small numbers well, and large ones badly and unsurely."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def completion_for(request: dict[str, Any]) -> dict[str, Any]:
    first, second = map(int, re.findall(r"\d+", request["messages"][-1]["content"]))
    total = first + second if first < 1000 else first + second + 10
    text = f"{first} + {second} = {total}"
    if "response_format" in request:
        text = json.dumps({"total": total, "remark": "An easy one."})
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    if request.get("logprobs"):
        tokens = [{"token": character, "logprob": -(first + 1) / 5000} for character in text]
        choice["logprobs"] = {"content": tokens}
    return {"object": "chat.completion", "model": request["model"], "choices": [choice]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(completion_for(request)).encode())


@contextmanager
def stand_in_model() -> Iterator[str]:
    """Serve on loopback, and give the base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
