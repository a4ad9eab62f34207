"""A real server in front of models' servers that fail. At the end, its log is searched for what was said."""

import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from local_server import free_port
from mock_models import SURE, UNSURE, WITHHELD, Gateway, Mock, chunks, completion, encoded, request, served
from processes import eventually

PIECE = WITHHELD[:4]
LOGPROBS = {"logprobs": True}
GOOD = completion([WITHHELD], SURE, LOGPROBS)
CHUNKS = chunks(WITHHELD, SURE, LOGPROBS)
whole_and_streamed = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def mocks():
    with Mock() as upstream, Mock() as fallback, Mock() as elsewhere:
        yield upstream, fallback, elsewhere


@pytest.fixture(scope="module")
def gateway(mocks):
    upstream, fallback, _ = mocks
    with served(
        DEMUR_UPSTREAM_URL=upstream.url,
        DEMUR_UPSTREAM_KEY="upstream-secret",
        DEMUR_UPSTREAM_MAX_MB="0.25",
        DEMUR_FALLBACK_URL=fallback.url,
        DEMUR_FALLBACK_MODEL="big",
        DEMUR_FALLBACK_KEY="fallback-secret",
        DEMUR_ABSTAIN_TEXT="No idea.",
        DEMUR_MAX_JOBS="4",
    ) as gateway:
        gateway.calibrate_lone("lone")
        gateway.calibrate_on_samples("four", has_answer=True)
        yield gateway


@pytest.fixture
def upstream(mocks):
    for mock in mocks:
        mock.reset()
    return mocks[0]


@pytest.fixture
def fallback(mocks, upstream):
    return mocks[1]


@pytest.fixture
def impatient(start_api, upstream, fallback):
    servers = {"upstream_url": upstream.url, "fallback_url": fallback.url, "fallback_model": "big"}
    with start_api(**servers, upstream_timeout_s=0.5) as api:
        gateway = Gateway(api)
        gateway.calibrate_lone("lone")
        gateway.calibrate_on_samples("four", has_answer=True)
        yield gateway


def with_choice(**changes):
    return GOOD | {"choices": [GOOD["choices"][0] | changes]}


def cut_body(call):
    call.begin(200, {"content-length": len(encoded(GOOD)) + 1})
    call.wfile.write(encoded(GOOD))
    call.cut()


def cut_stream(call):
    call.begin_stream()
    call.events(*CHUNKS[:2])
    call.cut()


def endless(call):
    call.begin_stream()
    while True:
        call.events(*CHUNKS[:2])


def stalled_stream(call):
    call.begin_stream()
    call.events(CHUNKS[0])
    call.hang()


def nested(depth):
    return encoded(GOOD)[:-1] + b',"more":' + b"[" * depth + b"]" * depth + b"}"


NO_COMPLETIONS = [
    b"",
    WITHHELD.encode(),
    b"\xff\xfe" + WITHHELD.encode(),
    encoded(GOOD)[:-1],
    encoded(GOOD) * 2,
    nested(600),
    [GOOD],
    WITHHELD,
    {"text": WITHHELD},
    {"choices": WITHHELD},
    {"choices": [WITHHELD]},
    {"choices": [], "text": WITHHELD},
    GOOD | {"error": {"message": WITHHELD}},
    with_choice(message=WITHHELD),
    with_choice(message={"content": WITHHELD, "tool_calls": [WITHHELD]}),
    with_choice(delta={"content": "Paris"}) | {"object": "chat.completion.chunk"},
]
UNSCORABLE = [
    nested(252),
    with_choice(logprobs=None),
    with_choice(logprobs=WITHHELD),
    with_choice(logprobs={"content": WITHHELD}),
    with_choice(logprobs={"content": [WITHHELD]}),
    with_choice(logprobs={"content": [{"token": WITHHELD, "logprob": WITHHELD}]}),
    with_choice(logprobs={"content": [{"token": WITHHELD, "logprob": 3.0}]}),
    with_choice(logprobs={"content": [{"token": WITHHELD, "logprob": None}]}),
    with_choice(message={"content": {"text": WITHHELD}}),
    with_choice(message={"content": [WITHHELD]}),
    with_choice(message={"content": WITHHELD, "tool_calls": [{"function": WITHHELD}]}),
    with_choice(message={"content": None, "refusal": WITHHELD}),
    with_choice(finish_reason="length"),
    with_choice(finish_reason=None),
    with_choice(finish_reason={"why": WITHHELD}),
    with_choice(error={"message": WITHHELD}),
]
BREAKDOWNS = [
    lambda call: call.cut(),
    lambda call: (call.wfile.write(WITHHELD.encode() + b"\r\n\r\n"), call.cut()),
    lambda call: call.reply(gzip.compress(encoded(GOOD)), **{"content-encoding": "gzip"}),
    lambda call: call.reply(GOOD, 202),
    lambda call: call.reply(GOOD | {"more": "x" * 2**18}),
    lambda call: call.stream(*CHUNKS, b"[DONE]"),
    cut_body,
    cut_stream,
    endless,
]


@whole_and_streamed
def test_what_is_no_whole_completion_is_a_502_under_gate(gateway, upstream, fallback, stream):
    for behave in [*BREAKDOWNS, *(lambda call, body=body: call.reply(body) for body in NO_COMPLETIONS)]:
        upstream.does(behave)
        seen = gateway.ask("gate", stream=stream)
        assert (seen.status, seen.error["type"], PIECE in seen.raw) == (502, "server_error", False)
    assert fallback.calls == []


@whole_and_streamed
def test_what_cannot_be_scored_is_withheld_under_gate_and_passed_on_under_observe(gateway, upstream, stream):
    for body in UNSCORABLE:
        upstream.does(lambda call, body=body: call.reply(body))
        seen = gateway.ask("gate", stream=stream, logprobs=True)
        assert (seen.status == 502 or seen.text == "No idea.", PIECE in seen.raw) == (True, False), body
        observed = gateway.post("observe", stream=stream)
        assert (observed.status_code, WITHHELD in observed.text) == (200, True), body
        assert '"action":"abstain"' in observed.text


def test_observe_passes_nonsense_on_as_it_came(gateway, upstream):
    for body in NO_COMPLETIONS:
        upstream.does(lambda call, body=body: call.reply(body))
        assert (gateway.post("observe").content, len(upstream.calls)) == (encoded(body), 1)
    upstream.does(lambda call: call.stream(CHUNKS[0], b"noise", *CHUNKS[1:], b"[DONE]"))
    seen = gateway.ask("observe", stream=True)
    assert (seen.text, seen.events[1], seen.demur["reason"]) == (WITHHELD, "noise", "unscorable")


@pytest.mark.parametrize("mode", ["gate", "observe"])
@whole_and_streamed
def test_the_upstreams_own_errors_pass_through_without_its_key(gateway, upstream, mode, stream):
    for status in (400, 401, 404, 429, 500, 503):
        error = {"message": "No upstream-secret", "type": "its_own", "param": None, "code": status}
        upstream.does(
            lambda call, error=error: call.reply({"error": error}, error["code"], **{"retry-after": 7})
        )
        seen = gateway.ask(mode, stream=stream)
        assert (seen.status, seen.headers["retry-after"]) == (status, "7")
        assert seen.error == error | {"message": "No ***"}


def test_an_error_under_gate_carries_none_of_the_models_output(gateway, upstream):
    for body, message in (
        ({"error": {"message": "Bad call", "failed_generation": WITHHELD}}, "Bad call"),
        (GOOD | {"error": "Overloaded"}, "Overloaded"),
        ({"object": "error", "message": "Too long"}, "Too long"),
        ({"detail": "Not found"}, "Not found"),
        (GOOD, "The upstream replied with the status 500."),
        (WITHHELD.encode(), "The upstream replied with the status 500."),
    ):
        upstream.does(lambda call, body=body: call.reply(body, 500))
        seen = gateway.ask("gate")
        assert (seen.status, seen.error["message"], PIECE in seen.raw) == (500, message, False)


@pytest.mark.parametrize(
    ("status", "kept", "rest", "more"),
    [
        (500, "Failed to parse input at pos 184", f": {WITHHELD}", {}),
        (500, "error parsing tool call", f": raw='{WITHHELD}', err=invalid character", {}),
        (502, "The model's reply", f' "{WITHHELD}" is no call', {}),
        (500, "Bad output", f"\n{WITHHELD}", {}),
        (500, "Bad output", f" - {WITHHELD}", {}),
        (500, "", f"<tool_call>{WITHHELD}", {}),
        (400, "attempted to call tool", f" '{WITHHELD}'", {"failed_generation": WITHHELD}),
        (400, "GroqException", f' - {{"failed_generation": "{WITHHELD}"}}', {}),
        (400, "1 validation error for list", f"[Call] [type=json_invalid, input_value='{WITHHELD}']", {}),
    ],
)
def test_a_message_that_may_quote_the_model_is_cut_under_gate(gateway, upstream, status, kept, rest, more):
    error = {"message": kept + rest, "type": "its_own", "param": None, "code": "its_code"}
    upstream.does(lambda call: call.reply({"error": error | more}, status))
    for stream in (False, True):
        seen = gateway.ask("gate", stream=stream)
        assert (seen.status, PIECE in seen.raw) == (status, False)
        assert seen.error | {"message": kept + rest} == error
        assert seen.error["message"].startswith(f"{kept} [Demur left out the rest".lstrip())
    assert gateway.ask("observe").error == error | more


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' (see the docs)."),
        (404, "The model `small` does not exist."),
        (429, "Rate limit reached: 30 a minute."),
        (500, "The server had an error while processing your request. Sorry about that!"),
        (500, "CUDA out of memory. Tried to allocate 1.5 GiB, and the GPU's free share is 2%.\n"),
        (503, "Loading model gpt-oss/20b"),
    ],
)
def test_a_refusal_or_a_message_in_plain_words_is_whole_under_gate(gateway, upstream, status, message):
    upstream.does(lambda call: call.reply({"error": {"message": message}}, status))
    seen = gateway.ask("gate")
    assert (seen.status, seen.error["message"]) == (status, message)


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_no_redirect_is_followed_or_passed_on(gateway, upstream, fallback, mocks, status):
    def redirect(call):
        call.reply(GOOD, status, location=f"{mocks[2].url}/chat/completions")

    upstream.does(redirect)
    responses = [
        gateway.post("gate"),
        gateway.post("observe", stream=True),
        gateway.http.get("/gate/a/v1/models"),
    ]
    assert {(each.status_code, "location" in each.headers) for each in responses} == {(502, False)}
    upstream.says(WITHHELD, logprob=UNSURE)
    fallback.does(redirect)
    assert (gateway.ask("gate").text, mocks[2].calls) == ("No idea.", [])


def test_an_upstream_that_is_down_is_named(start_api):
    with start_api(upstream_url=f"http://127.0.0.1:{free_port()}/v1") as api:
        seen = Gateway(api).ask("observe")
    advice = "Check that the model's server is running at DEMUR_UPSTREAM_URL."
    assert (seen.status, seen.error["message"]) == (502, f"The upstream cannot be reached. {advice}")


@pytest.mark.parametrize("behave", [cut_stream, endless, lambda call: call.stream(*CHUNKS[:2])])
def test_a_stream_that_breaks_ends_in_an_error_and_not_as_if_whole(gateway, upstream, fallback, behave):
    upstream.does(behave)
    seen = gateway.ask("observe", stream=True)
    assert (seen.text[:8], seen.error["type"], "[DONE]" in seen.events) == (WITHHELD, "server_error", False)
    assert len(upstream.calls) == 1

    upstream.says("Paris", logprob=UNSURE)
    fallback.does(behave)
    seen = gateway.ask("gate", stream=True)
    assert ("fallback" in seen.error["message"], "Pari" in seen.raw, "[DONE]" in seen.events) == (
        True,
        False,
        False,
    )


@pytest.mark.parametrize(("last", "ending"), [([], "cut"), ([b"[DONE]"], "cut"), ([b"[DONE]"], "hang")])
def test_a_finished_stream_is_whole_however_its_connection_ends(gateway, upstream, last, ending):
    upstream.does(lambda call: (call.begin_stream(), call.events(*CHUNKS, *last), getattr(call, ending)()))
    seen = gateway.ask("observe", stream=True)
    assert (seen.text, seen.demur["action"], seen.events[-1]) == (WITHHELD, "answer", "[DONE]")


@whole_and_streamed
def test_when_the_fallback_fails_the_abstention_goes_out(gateway, upstream, fallback, stream):
    upstream.says("Paris", logprob=UNSURE)
    error = {"error": {"message": f"{WITHHELD} fallback-secret"}}
    for behave in (
        *BREAKDOWNS[:5],
        cut_body,
        lambda call: call.reply(error, 401),
        lambda call: call.reply(error),
    ):
        fallback.does(behave)
        seen = gateway.ask("gate", stream=stream)
        assert (seen.text, seen.outcome) == ("No idea.", ("abstain", "above_threshold", None))


@whole_and_streamed
def test_a_fault_in_scoring_never_costs_the_reply(gateway, upstream, stream):
    upstream.says("Paris")
    for name, options, cause in (
        ("absent", {}, "absent"),
        ("no%20name@x", {}, ""),
        ("lone", {"demur": {"pointr": 1}}, "pointr"),
        ("lone", {"demur": 5}, "demur"),
        ("four", {"demur": {"samples": 1}}, "n_samples"),
    ):
        seen = gateway.ask("observe", name, stream=stream, **options)
        assert (seen.text, seen.outcome) == ("Paris", ("abstain", "unscorable", "upstream"))
        assert cause in seen.demur["error"]


@whole_and_streamed
def test_nor_does_anything_that_demur_added_to_the_request(gateway, upstream, stream):
    for status, body in (
        (400, "Unknown option"),
        (403, "No logprobs"),
        (500, "No logprobs"),
        (200, "x" * 2**18),
    ):

        def behave(call, status=status, body=body):
            return call.reply({"error": body}, status) if "logprobs" in call.body else call.say(["Paris"])

        upstream.does(behave)
        seen = gateway.ask("observe", stream=stream)
        assert (seen.text, seen.demur["reason"], seen.is_stream) == ("Paris", "unscorable", stream)


def test_log_probs_that_only_a_stream_lacks_are_got_whole(gateway, upstream):
    refusal = {"error": {"message": "logprobs is not supported with tools + stream"}}
    upstream.does(lambda call: call.reply(refusal, 400) if call.body.get("stream") else call.say(["Paris"]))
    seen = gateway.ask("observe", stream=True)
    assert (seen.text, seen.is_stream, seen.demur["action"]) == ("Paris", True, "answer")


def only_the_first(then):
    """Reply well to the call that has the caller's seed, with one choice."""
    return lambda call: call.say([WITHHELD]) if call.body["seed"] == 0 else then(call)


@whole_and_streamed
def test_a_further_sample_that_fails_costs_the_reply_only_under_gate(gateway, upstream, stream):
    for then in (cut_body, lambda call: call.reply({"error": "Busy"}, 429), lambda call: call.reply(b"?")):
        upstream.does(only_the_first(then))
        seen = gateway.ask("gate", "four", stream=stream, seed=0)
        assert (seen.status in (429, 502), PIECE in seen.raw) == (True, False)
        seen = gateway.ask("observe", "four", stream=stream, seed=0)
        assert (seen.text, seen.demur["reason"]) == (WITHHELD, "unscorable")


def test_a_server_that_never_ends_is_dropped_in_time(impatient, upstream, fallback):
    upstream.does(stalled_stream)
    seen = impatient.ask("gate", stream=True)
    assert (seen.status, PIECE in seen.raw, "DEMUR_UPSTREAM_TIMEOUT_S" in seen.raw) == (504, False, True)
    seen = impatient.ask("observe", stream=True)
    assert (seen.text, "DEMUR_UPSTREAM_TIMEOUT_S" in seen.error["message"]) == (PIECE, True)

    upstream.does(only_the_first(lambda call: call.hang()))
    for stream in (False, True):
        assert impatient.ask("observe", "four", stream=stream, seed=0).text == WITHHELD
    upstream.says(WITHHELD, logprob=UNSURE)
    fallback.does(lambda call: call.hang())
    assert impatient.ask("gate").demur["served_by"] is None
    assert eventually(lambda: not upstream.waiting and not fallback.waiting, 10)


def test_a_finished_reply_does_not_wait_long_for_its_streams_end(impatient, upstream, monkeypatch):
    monkeypatch.setattr("demur.server.gateway.relay._USAGE_SECONDS", 0.01)
    upstream.does(lambda call: (call.begin_stream(), call.events(*CHUNKS), call.hang()))
    seen = impatient.ask("observe", stream=True)
    assert (seen.text, seen.demur["action"], seen.events[-1]) == (WITHHELD, "answer", "[DONE]")


@contextmanager
def calling(gateway, mode, name, **options):
    """Send a request, and hang up when the block ends."""
    body = encoded(request(**options))
    head = (
        f"POST /{mode}/{name}/v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}"
    )
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as connection:
        connection.sendall(f"{head}\r\n\r\n".encode() + body)
        yield connection


def test_observe_sends_a_token_before_the_next_is_written(gateway, upstream):
    upstream.does(stalled_stream)
    with calling(gateway, "observe", "lone", stream=True) as connection, connection.makefile("rb") as lines:
        assert any(PIECE.encode() in line for line in lines)


@pytest.mark.parametrize("mode", ["gate", "observe"])
@whole_and_streamed
def test_a_hang_up_ends_every_call_to_the_upstream(gateway, upstream, mode, stream):
    upstream.does(lambda call: call.hang())
    with calling(gateway, mode, "lone", stream=stream):
        eventually(lambda: upstream.waiting)
    assert eventually(lambda: not upstream.waiting, 10)

    def behave(call):
        if call.body.get("stream"):
            stalled_stream(call)
        elif "n" in call.body:
            call.reply({"error": "No n"}, 400)
        else:
            only_the_first(lambda call: call.hang())(call)

    upstream.does(behave)
    n_open = 4 if stream and mode == "observe" else 3
    with calling(gateway, mode, "four", stream=stream, seed=0):
        eventually(lambda: len(upstream.waiting) == n_open, 10)
    assert eventually(lambda: not upstream.waiting, 10)


@whole_and_streamed
def test_a_hang_up_ends_the_call_to_the_fallback(gateway, upstream, fallback, stream):
    upstream.says(WITHHELD, logprob=UNSURE)
    fallback.does(stalled_stream)
    with calling(gateway, "gate", "lone", stream=stream):
        eventually(lambda: fallback.waiting)
    assert eventually(lambda: not fallback.waiting, 10)


def test_more_replies_than_the_queues_hold_may_end_at_once(gateway, upstream):
    together = threading.Barrier(24)
    upstream.does(lambda call: (together.wait(30), call.say(["Paris" * 200])))
    with ThreadPoolExecutor(24) as pool:
        outcomes = set(pool.map(lambda _: gateway.ask("gate").outcome, range(24)))
    assert outcomes == {("answer", None, "upstream")}
