"""Chat servers on loopback that do what a test tells them, and a gateway in front of them."""

import json
import select
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from local_server import local_server

# No log may hold these, and no abstention or error under /gate the second.
QUESTION, WITHHELD = "Where is Zanzibar?", "Quixotic"
SURE, UNSURE = -0.01, -3.0
USAGE = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7, "details": {"cached_tokens": 1}}
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "mock"}


def tokens(pieces, logprob, body):
    if not body.get("logprobs"):
        return None
    listed = []
    for piece in pieces:
        rivals = [{"token": piece, "logprob": logprob}]
        rivals += [{"token": f"r{rank}", "logprob": -9.0 - rank} for rank in range(20)]
        listed.append(rivals[0] | {"top_logprobs": rivals[: body.get("top_logprobs", 0)]})
    return {"content": listed}


def pieces_of(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def completion(texts, logprob, body, **message):
    choices = [
        {
            "index": index,
            "message": {"role": "assistant", "content": text} | message,
            "logprobs": tokens(pieces_of(text), logprob, body),
            "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
        }
        for index, text in enumerate(texts)
    ]
    return HEAD | {"object": "chat.completion", "choices": choices, "usage": USAGE}


def chunks(text, logprob, body):
    head = HEAD | {"object": "chat.completion.chunk"}
    choices = [
        {"delta": {"content": piece}, "logprobs": tokens([piece], logprob, body), "finish_reason": None}
        for piece in pieces_of(text)
    ]
    choices.append({"delta": {}, "finish_reason": "stop"})
    listed = [head | {"choices": [{"index": 0} | choice]} for choice in choices]
    return listed + [head | {"choices": [], "usage": USAGE}] * ("stream_options" in body)


def encoded(value):
    return value if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False).encode()


class Call(BaseHTTPRequestHandler):
    """One request to a mock, with the ways to reply to it."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        self.body = body
        self.server.calls.append({"path": self.path, "headers": self.headers, "body": body})
        with suppress(ConnectionError):
            self.server.behave(self)

    do_GET = do_POST

    def log_message(self, *_):
        pass

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, value, status=200, **headers):
        content = encoded(value)
        self.begin(status, {"content-type": "application/json", "content-length": len(content)} | headers)
        self.wfile.write(content)

    def begin_stream(self, content_type="text/event-stream"):
        self.begin(200, {"content-type": content_type, "transfer-encoding": "chunked"})

    def write(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def events(self, *values):
        for value in values:
            self.write(b"data: %s\n\n" % encoded(value))

    def stream(self, *values):
        self.begin_stream()
        self.events(*values)
        self.write(b"")

    def say(self, texts, logprob=SURE):
        if self.body.get("stream"):
            self.stream(*chunks(texts[0], logprob, self.body), b"[DONE]")
        else:
            self.reply(completion(texts, logprob, self.body))

    def cut(self):
        self.close_connection = True

    def hang(self):
        """Send no more, and count the call as waiting until the gateway drops it."""
        self.server.waiting.add(self)
        select.select([self.connection], [], [], 60)
        self.server.waiting.discard(self)
        self.cut()


class Mock(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Call)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The gateway drops connections on purpose."""

    def reset(self):
        self.calls, self.waiting = [], set()
        self.does(lambda call: call.reply({"error": {"message": "down"}}, 503))

    def does(self, behave):
        self.calls, self.behave = [], behave

    def says(self, *texts, logprob=SURE, n="honoured"):
        """Reply with the texts in turn, round and round. A server may also have `n` ignored or refused."""
        turns = iter(texts * 1000)

        def behave(call):
            if n == "refused" and "n" in call.body:
                call.reply({"error": {"message": "Only one completion choice is allowed"}}, 400)
            else:
                count = call.body.get("n", 1) if n == "honoured" else 1
                call.say([next(turns) for _ in range(count)], logprob)

        self.does(behave)

    @property
    def bodies(self):
        return [call["body"] for call in self.calls]


class Seen:
    """What a caller got, put together in the same way from a whole reply and from a stream."""

    def __init__(self, response):
        self.status, self.headers, self.raw = response.status_code, response.headers, response.text
        self.is_stream = self.headers["content-type"] == "text/event-stream"
        if self.is_stream:
            self.events = [each.removeprefix("data: ") for each in self.raw.split("\n\n") if each]
            self.parts = [json.loads(each) for each in self.events if each.startswith("{")]
        else:
            self.parts = [response.json()]
        last = self.parts[-1]
        self.demur, self.usage, self.error = last.get("demur"), last.get("usage"), last.get("error")
        self.choices = [choice for part in self.parts for choice in part.get("choices", ())]
        self.messages = [choice["delta" if self.is_stream else "message"] for choice in self.choices]
        self.text = "".join(message.get("content") or "" for message in self.messages)
        self.tokens = [
            token for each in self.choices for token in (each.get("logprobs") or {}).get("content", ())
        ]

    @property
    def outcome(self):
        return self.demur["action"], self.demur["reason"], self.demur["served_by"]


def request(**options):
    return {"model": "mock", "messages": [{"role": "user", "content": QUESTION}], **options}


class Gateway:
    """A way to call a Demur server, by httpx or by Starlette's test client."""

    def __init__(self, http):
        self.http = http

    def post(self, mode, name="lone", headers=None, **options):
        return self.http.post(f"/{mode}/{name}/v1/chat/completions", json=request(**options), headers=headers)

    def ask(self, *arguments, **options):
        return Seen(self.post(*arguments, **options))

    def call(self, method, path, **body):
        response = self.http.request(method, path, json=body or None)
        assert response.is_success, response.text
        return response.json()

    def calibrate(self, name, sure, unsure, inputs=None, **options):
        """Make a gate that answers what is like `sure`. Each of the two makes a prompt from a log-prob."""
        shifts = [number * 1e-5 for number in range(60)]
        prompts = [sure(SURE - 0.1 - each) for each in shifts] + [
            unsure(UNSURE + 1 + each) for each in shifts
        ]
        inputs, correct = {"prompts": prompts} | (inputs or {}), [True] * 60 + [False] * 60
        return self.call("POST", "/calibrate", name=name, inputs=inputs, correct=correct, **options)

    def calibrate_lone(self, name, text="Paris", n_rivals=0, **options):
        def prompt(logprob):
            return {"answer": completion([text], logprob, {"logprobs": True, "top_logprobs": n_rivals})}

        return self.calibrate(name, prompt, prompt, **options)

    def calibrate_on_samples(self, name, has_answer):
        def prompt(first, *others):
            return {"answer": first, "samples": others} if has_answer else {"samples": [first, *others]}

        self.calibrate(name, lambda _: prompt(*"aaab"), lambda _: prompt(*"abcd"), score="disagreement")


@contextmanager
def served(**settings):
    """Run a real server, and check at the end that its log holds no prompt, reply, key or crash."""
    with local_server(**settings) as server:
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http:
            gateway = Gateway(http)
            gateway.port = server.port
            yield gateway
        server.process.terminate()
        server.process.wait()
        log = server.log.read_text()
    assert "chat/completions" in log
    secrets = ("Zanzibar", WITHHELD[:4], "Paris", "secret", '"cause"')
    assert [line for line in log.splitlines() if any(word in line for word in secrets)] == []
