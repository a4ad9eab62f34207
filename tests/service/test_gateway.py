"""The gateway in front of models' servers that work: what it asks of them, and what it gives the caller."""

import json
import math

import pytest
from mock_models import QUESTION, SURE, UNSURE, USAGE, WITHHELD, Gateway, Mock, completion, tokens

from demur.errors import ConfigurationError
from demur.server.settings import Settings, load_settings

ANSWERED = ("answer", None, "upstream")
WITHHOLDING = ("abstain", "above_threshold", None)
ABSTENTION = Settings.model_fields["abstain_text"].default
whole_and_streamed = pytest.mark.parametrize("stream", [False, True])
both_modes = pytest.mark.parametrize("mode", ["gate", "observe"])


@pytest.fixture
def upstream():
    with Mock() as mock:
        mock.says("Paris")
        yield mock


@pytest.fixture
def fallback():
    with Mock() as mock:
        mock.says("Lyon, I think")
        yield mock


@pytest.fixture
def gateway(start_api, upstream):
    with start_api(upstream_url=upstream.url) as api:
        gateway = Gateway(api)
        gateway.calibrate_lone("lone")
        yield gateway


def with_usage(stream):
    return {"stream": True, "stream_options": {"include_usage": True}} if stream else {}


def times(count):
    counts = {name: count * USAGE[name] for name in ("prompt_tokens", "completion_tokens", "total_tokens")}
    return counts | {"details": {"cached_tokens": count}}


@both_modes
@whole_and_streamed
def test_a_sure_reply_goes_out_without_what_only_demur_asked_for(gateway, upstream, mode, stream):
    seen = gateway.ask(mode, **with_usage(stream), max_tokens=9, demur={})
    assert (seen.status, seen.is_stream, seen.text, seen.tokens) == (200, stream, "Paris", [])
    assert seen.demur == {"action": "answer", "reason": None, "audit_id": None, "served_by": "upstream"}
    assert (seen.usage, seen.choices[-1]["finish_reason"]) == (USAGE, "stop")
    assert seen.headers.get("x-demur-action") == (None if stream and mode == "observe" else "answer")
    assert not stream or seen.events[-1] == "[DONE]"
    (body,) = upstream.bodies
    assert (body["logprobs"], body["max_tokens"], "demur" in body) == (True, 9, False)


@whole_and_streamed
def test_an_abstention_holds_nothing_of_the_reply_which_observe_passes_on(gateway, upstream, stream):
    extras = {"reasoning_content": WITHHELD}
    upstream.does(lambda call: call.reply(completion([WITHHELD], UNSURE, call.body, **extras) | extras))
    seen = gateway.ask("gate", **with_usage(stream), logprobs=True)
    assert (seen.status, seen.outcome, seen.text, seen.usage) == (200, WITHHOLDING, ABSTENTION, USAGE)
    assert (seen.choices[-1]["finish_reason"], seen.is_stream) == ("content_filter", stream)
    assert (seen.headers["x-demur-action"], seen.headers["x-demur-reason"]) == WITHHOLDING[:2]
    assert WITHHELD[:4] not in seen.raw

    observed = gateway.ask("observe", stream=stream)  # this server does not stream, but the caller gets one
    assert (observed.text, observed.is_stream, observed.tokens) == (WITHHELD, stream, [])
    assert observed.outcome == ("abstain", "above_threshold", "upstream")


@whole_and_streamed
def test_the_caller_gets_as_many_rivals_as_it_asked_for_and_the_gate_its_own(gateway, upstream, stream):
    gateway.calibrate_lone("rivals", n_rivals=3, score="mean_top_entropy", guarantee="false_alarm")
    for asked in (0, 2, 5):
        seen = gateway.ask("observe", "rivals", stream=stream, logprobs=True, top_logprobs=asked)
        assert ("error" in seen.demur, upstream.bodies[-1]["top_logprobs"]) == (False, max(asked, 3))
        assert (
            seen.tokens == tokens(["Pari", "s"], SURE, {"logprobs": True, "top_logprobs": asked})["content"]
        )


@both_modes
def test_a_large_reply_and_request_pass_unchanged(gateway, upstream, mode):
    text, options = "Pa\u2028é" * 300, {"logprobs": True, "top_logprobs": 20}
    upstream.says(text)
    seen = gateway.ask(mode, **options, user="é" * 200_000)
    assert seen.parts == [completion([text], SURE, options) | {"demur": seen.demur}]
    assert (seen.outcome, upstream.bodies[0]["user"]) == (ANSWERED, "é" * 200_000)
    assert gateway.ask(mode, **options, stream=True).tokens == seen.tokens


@whole_and_streamed
def test_tool_calls_are_gated_on_their_agreement(gateway, upstream, stream):
    def calling(city):
        function = {"name": "weather", "arguments": json.dumps({"city": city})}
        return [{"id": "call-1", "type": "function", "function": function}]

    def reply(cities):
        choices = [completion([""], SURE, {}, tool_calls=calling(city))["choices"][0] for city in cities]
        numbered = [choice | {"index": index} for index, choice in enumerate(choices)]
        return completion([], SURE, {}) | {"choices": numbered}

    def prompt(cities):
        return lambda _: {"answer": reply(cities[0]), "completions": [reply(city) for city in cities[1:]]}

    gateway.calibrate("tools", prompt("aaa"), prompt("abc"), score="disagreement")
    tools = [{"type": "function", "function": {"name": "weather"}}]
    upstream.does(lambda call: call.reply(reply(["Oslo"] * 3)))
    seen = gateway.ask("gate", "tools", stream=stream, tools=tools)
    calls = [call for message in seen.messages for call in message.get("tool_calls", ())]
    assert calls == [calling("Oslo")[0] | ({"index": 0} if stream else {})]
    assert (seen.choices[-1]["finish_reason"], upstream.bodies[0]["tools"]) == ("tool_calls", tools)

    upstream.does(lambda call: call.reply(reply([WITHHELD, "Oslo", "Rome"])))
    seen = gateway.ask("gate", "tools", stream=stream, tools=tools)
    assert (seen.outcome, WITHHELD in seen.raw, "weather" in seen.raw) == (WITHHOLDING, False, False)


def test_a_streamed_tool_call_is_passed_on_in_its_pieces_and_noted_whole(gateway, upstream):
    gateway.call("PUT", "/calibrations/new/audit", share=1)
    functions = [{"name": "weather", "arguments": ""}, {"arguments": '{"city":'}, {"arguments": '"Oslo"}'}]
    deltas = [{"tool_calls": [{"index": 0, "function": function}]} for function in functions]
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": "tool_calls"}]
    upstream.does(lambda call: call.stream(*({"choices": [choice]} for choice in choices), b"[DONE]"))
    seen = gateway.ask("observe", "new", stream=True)
    assert (seen.messages, seen.demur["reason"]) == ([*deltas, {}], "uncalibrated")
    (item,) = gateway.call("GET", "/calibrations/new/audit")["items"]
    assert item["note"].endswith('Model: weather {"city":"Oslo"}')


def test_calls_that_wait_for_a_model_leave_room_for_other_requests(gateway, upstream):
    intake, counts = gateway.http.app.state.intake, []
    upstream.does(lambda call: (counts.append(intake.requests), call.say(["Paris"])))
    assert gateway.ask("gate").outcome == ANSWERED
    assert (counts, intake.requests, intake.bytes) == ([0], 0, 0)


def test_structured_output_is_gated_on_the_field_that_the_pointer_names(gateway, upstream):
    def records(cities):
        return [json.dumps({"city": city, "why": number}) for number, city in enumerate(cities)]

    def prompt(cities):
        return lambda _: {"answer": records(cities)[0], "samples": records(cities)[1:]}

    gateway.calibrate("record", prompt("aaa"), prompt("abc"), {"pointer": "/city"}, score="disagreement")
    options = {"response_format": {"type": "json_object"}}
    upstream.says(*records("xxx"))
    seen = gateway.ask("gate", "record", **options)
    assert (seen.outcome, json.loads(seen.text)) == (ANSWERED, {"city": "x", "why": 0})
    assert upstream.bodies[0]["response_format"] == options["response_format"]
    assert gateway.ask("gate", "record", demur={"pointer": "/why"}).status == 422
    upstream.says(*records("xyz"))
    assert gateway.ask("gate", "record", **options).outcome == WITHHOLDING


@pytest.mark.parametrize("n", ["honoured", "ignored", "refused"])
@pytest.mark.parametrize(("mode", "stream"), [("gate", True), ("observe", False), ("observe", True)])
def test_further_samples_come_by_n_or_by_calls_of_their_own(gateway, upstream, n, mode, stream):
    gateway.calibrate_on_samples("four", has_answer=True)
    n_calls = 4 if n != "honoured" else 2 if stream and mode == "observe" else 1
    for texts, action in ((["Paris"], "answer"), (["a", "b", "c", "d"], "abstain")):
        upstream.says(*texts, n=n)
        seen = gateway.ask(mode, "four", **with_usage(stream), seed=7)
        assert (seen.demur["action"], seen.demur.get("error"), seen.usage) == (action, None, times(n_calls))
        assert {choice["index"] for choice in seen.choices} == {0}
    assert not any("logprobs" in body for body in upstream.bodies)
    assert len({body["seed"] for body in upstream.bodies}) == len(upstream.bodies) == n_calls
    assert any("n" in body for body in upstream.bodies) == (n == "honoured")  # a lack of it is remembered


def test_a_gate_on_samples_alone_serves_the_commonest_and_one_on_answers_the_first(gateway, upstream):
    gateway.calibrate_on_samples("commonest", has_answer=False)
    gateway.calibrate_on_samples("first", has_answer=True)
    upstream.says(WITHHELD, "Paris", "paris.", "PARIS")
    seen = gateway.ask("gate", "commonest")
    assert (seen.outcome, seen.text, WITHHELD in seen.raw) == (ANSWERED, "Paris", False)
    assert gateway.ask("gate", "first").outcome == WITHHOLDING
    streamed = gateway.ask("observe", "commonest", stream=True)
    assert (streamed.text, streamed.demur["action"]) == (WITHHELD, "abstain")


def test_a_gate_on_choices_reads_the_first_tokens_rivals(gateway, upstream):
    def rivalled(logprob):
        share = 0.5 + 0.49 * math.exp(logprob)
        made = completion(["A"], math.log(share), {"logprobs": True, "top_logprobs": 2})
        rival = {"token": "B", "logprob": math.log(1 - share)}
        made["choices"][0]["logprobs"]["content"][0]["top_logprobs"][1] = rival
        return made

    def served(logprob):
        return {"answer": rivalled(logprob)}

    def sampled(logprob):
        return {"completions": [rivalled(logprob)]}

    gateway.calibrate("letters", served, served, {"choices": ["A", "B"]})
    upstream.does(lambda call: call.reply(rivalled(SURE)))
    seen = gateway.ask("gate", "letters")
    assert (seen.outcome, seen.text, seen.tokens, upstream.bodies[0]["top_logprobs"]) == (
        ANSWERED,
        "A",
        [],
        2,
    )
    upstream.does(lambda call: call.reply(rivalled(UNSURE)))
    assert gateway.ask("gate", "letters").outcome == WITHHOLDING

    gateway.calibrate("likeliest", sampled, sampled, {"choices": ["A", "B"]})
    refused = gateway.ask("gate", "likeliest")
    assert (refused.status, "likeliest of its choices" in refused.error["message"]) == (422, True)


def test_observing_labelling_and_calibrating_from_the_audit_give_a_gate(gateway, upstream):
    gateway.call("PUT", "/calibrations/new/audit", share=1)
    assert gateway.ask("gate", "new", temperature=0.5).outcome == ("abstain", "uncalibrated", None)
    labels = []
    for number in range(50):
        is_right = number < 40
        upstream.says("Paris" if is_right else "Rome", logprob=(SURE if is_right else UNSURE) - number / 1000)
        seen = gateway.ask("observe", "new", stream=number % 2 == 0, temperature=0.5)
        assert seen.outcome == ("abstain", "uncalibrated", "upstream")
        labels.append({"id": seen.demur["audit_id"], "correct": is_right})
    assert seen.headers["x-demur-audit-id"] == seen.demur["audit_id"]
    notes = {item["note"] for item in gateway.call("GET", "/calibrations/new/audit")["items"]}
    assert notes == {f"User: {QUESTION}\n\nModel: {text}" for text in ("Paris", "Rome")}

    gateway.call("POST", "/calibrations/new/labels", items=labels)
    gateway.call("POST", "/calibrate", name="new", from_audit=True, alpha=0.2)
    assert gateway.ask("gate", "new", temperature=0.5).outcome == WITHHOLDING
    upstream.says("Paris")
    assert gateway.ask("gate", "new", temperature=0.5).outcome == ANSWERED

    upstream.says("Paris")
    for other, cause in (({"temperature": 1}, "temperature"), ({"temperature": 0.5, "top_p": 0.9}, "top_p")):
        refused = gateway.ask("gate", "new", **other)
        assert (refused.status, cause in refused.error["message"], upstream.calls) == (422, True, [])
    observed = gateway.ask("observe", "new")
    assert (observed.text, "temperature" in observed.demur["error"]) == ("Paris", True)


def test_the_note_is_the_last_user_message_and_the_reply(gateway, upstream):
    gateway.call("PUT", "/calibrations/new/audit", share=1)
    parts = [{"type": "text", "text": "And this?"}, {"type": "image_url", "image_url": {"url": "data:"}}]
    turns = [("system", "Be brief"), ("user", "Hello"), ("assistant", "Yes?"), ("user", parts), ("tool", "7")]
    messages = [{"role": role, "content": content} for role, content in turns]
    gateway.ask("observe", "new", messages=messages, demur={"samples": 2})
    gateway.ask("observe", "new", messages=[{"role": "user", "content": "a" * 50_000 + "z"}])
    short, long = sorted(
        (each["note"] for each in gateway.call("GET", "/calibrations/new/audit")["items"]), key=len
    )
    assert (short, upstream.bodies[0]["n"]) == ("User: And this?\n[image_url]\n\nModel: Paris", 3)
    assert (long.endswith("az\n\nModel: Paris"), "left out" in long) == (True, True)


def test_the_demur_key_names_a_segment(gateway, upstream):
    def prompt(logprob):
        return {"answer": completion(["Paris"], logprob, {"logprobs": True})}

    logprobs = [-0.1 - number / 1000 for number in range(60)] + [-4 - number / 1000 for number in range(60)]
    inputs = {"prompts": list(map(prompt, logprobs)), "segments": ["strict"] * 60 + ["lax"] * 60}
    gateway.call(
        "POST", "/calibrate", name="parts", inputs=inputs, guarantee="false_alarm", correct=[True] * 120
    )
    upstream.says("Paris", logprob=UNSURE)
    for segments, action in (
        ("lax", "answer"),
        (["lax"], "answer"),
        ("strict", "abstain"),
        ("new", "abstain"),
    ):
        assert gateway.ask("gate", "parts", demur={"segments": segments}).demur["action"] == action


def test_a_suspended_gate_withholds_every_reply(gateway):
    prompts = [{"answer": completion(["a"], SURE - each / 1e4, {"logprobs": True})} for each in range(80)]
    gateway.call(
        "POST", "/calibrations/lone/feedback", id=1, inputs={"prompts": prompts}, correct=[False] * 80
    )
    seen = gateway.ask("gate")
    assert (seen.outcome, seen.text) == (("abstain", "suspended", None), ABSTENTION)


def test_an_adaptive_gate_follows_the_labels_of_its_replies(gateway, upstream):
    gateway.call("PUT", "/calibrations/moving/audit", share=1)
    gateway.calibrate_lone("moving", adaptive=True)
    actions = []
    while "abstain" not in actions and len(actions) < 100:
        demur = gateway.ask("gate", "moving").demur
        gateway.call(
            "POST", "/calibrations/moving/labels", items=[{"id": demur["audit_id"], "correct": False}]
        )
        actions.append(demur["action"])
    assert (actions[0], actions[-1]) == ("answer", "abstain")


@whole_and_streamed
def test_an_abstention_is_put_to_the_fallback_and_each_key_to_its_own_server(
    start_api, upstream, fallback, stream
):
    servers = {"upstream_url": upstream.url, "fallback_url": fallback.url, "fallback_model": "big"}
    with start_api(**servers, upstream_key="up", fallback_key="fall") as api:
        gateway = Gateway(api)
        gateway.calibrate_lone("lone")
        assert gateway.ask("gate", stream=stream).outcome == ANSWERED
        upstream.says(WITHHELD, logprob=UNSURE)
        assert (gateway.ask("observe", stream=stream).text, fallback.calls) == (WITHHELD, [])
        seen = gateway.ask("gate", headers={"authorization": "Bearer mine"}, **with_usage(stream), demur={})
    assert (seen.outcome, seen.text) == (("abstain", "above_threshold", "fallback"), "Lyon, I think")
    assert (seen.usage, seen.headers["x-demur-action"], WITHHELD[:4] in seen.raw) == (
        times(2),
        "abstain",
        False,
    )
    messages = [{"role": "user", "content": QUESTION}]
    assert fallback.bodies == [{"model": "big", "messages": messages, **with_usage(stream)}]
    for mock, key in ((upstream, "Bearer up"), (fallback, "Bearer fall")):
        assert {tuple(call["headers"].get_all("authorization")) for call in mock.calls} == {(key,)}


def test_with_no_key_set_the_callers_goes_to_the_upstream_alone(start_api, upstream, fallback):
    headers = {"authorization": "Bearer mine", "cookie": "a=b"}
    upstream.does(lambda call: call.reply(completion(["a"], UNSURE, call.body), **{"set-cookie": "c=d"}))
    with start_api(
        upstream_url=f"{upstream.url}/?v=1", fallback_url=fallback.url, fallback_model="big"
    ) as api:
        Gateway(api).calibrate_lone("lone")
        assert "set-cookie" not in Gateway(api).ask("gate", headers=headers).headers
        Gateway(api).ask("gate")
    sent = [
        (call["headers"]["authorization"], call["headers"]["cookie"])
        for call in upstream.calls + fallback.calls
    ]
    assert sent == [("Bearer mine", None), (None, None), (None, None), (None, None)]
    assert upstream.calls[0]["path"] == "/v1/chat/completions?v=1"


@pytest.mark.parametrize(("own", "sent"), [({}, None), ({"upstream_key": "up"}, "Bearer up")])
def test_with_a_key_set_the_caller_must_give_it_and_it_goes_nowhere(start_api, upstream, own, sent):
    with start_api(
        upstream_url=upstream.url, api_key="all", score_key="score", label_key="label", **own
    ) as api:
        for key, status in (("", 401), ("wrong", 401), ("label", 403), ("score", 200), ("all", 200)):
            headers = {"authorization": f"Bearer {key}"}
            seen = Gateway(api).ask("observe", headers=headers)
            assert seen.status == api.get("/gate/lone/v1/models", headers=headers).status_code == status
            assert status == 200 or seen.error["type"] in ("authentication_error", "permission_error")
    assert [call["headers"]["authorization"] for call in upstream.calls] == [sent] * 4


@both_modes
def test_the_list_of_models_is_passed_on(gateway, upstream, mode):
    upstream.does(lambda call: call.reply({"object": "list", "data": [{"id": "mock"}]}))
    assert gateway.call("GET", f"/{mode}/any/v1/models") == {"object": "list", "data": [{"id": "mock"}]}
    assert upstream.calls[0]["path"] == "/v1/models"


def test_every_refusal_has_openais_shape_and_costs_no_call(gateway, upstream):
    gateway.call(
        "POST", "/calibrate", name="numbers", inputs={"values": list(range(50))}, correct=[True] * 50
    )
    path, http = "/gate/lone/v1/chat/completions", gateway.http
    for response, status, cause in (
        (gateway.post("gate", n=2), 422, "n: must be 1"),
        (gateway.post("observe", n=2), 422, "n: must be 1"),
        (gateway.post("gate", stream="yes"), 422, "stream"),
        (gateway.post("gate", temperature="hot"), 422, "temperature"),
        (gateway.post("gate", demur=[]), 422, "demur"),
        (gateway.post("gate", demur={"samples": 65}), 422, "demur/samples"),
        (gateway.post("gate", demur={"pointr": "/a"}), 422, "pointr"),
        (gateway.post("gate", demur={"calibration": "other"}), 422, "demur/calibration"),
        (gateway.post("gate", demur={"upstream_url": upstream.url}), 422, "upstream_url"),
        (gateway.post("gate", "absent"), 404, "absent"),
        (gateway.post("gate", "numbers"), 422, "numbers"),
        (gateway.post("gate", headers={"host": "other.example"}), 403, "DEMUR_ALLOWED_HOSTS"),
        (http.post(path, content=b"{"), 400, "not JSON"),
        (http.post(path, content=b"[]"), 400, "object"),
        (http.post(path, content=b'{"a":' + b"[" * 500 + b"]" * 500 + b"}"), 400, "nested"),
        (http.post(path, content=b"[" * 200_000), 400, "not JSON"),
        (http.post(f"{path}?a=1", json={}), 422, "query"),
        (http.get(path), 404, "POST chat/completions"),
        (http.post("/v1/chat/completions", json={}), 404, "/gate/NAME/v1"),
        (http.post("/gate/lone/v1/responses", json={}), 404, "chat completions"),
    ):
        error = response.json()["error"]
        assert (response.status_code, list(error)) == (status, ["message", "type", "param", "code"]), error
        assert cause in error["message"]
    assert upstream.calls == []


def test_a_name_with_no_audit_is_told_how_to_start_one(gateway):
    assert "demur audit start" in gateway.post("gate", "absent").json()["error"]["message"]
    assert "demur audit start" in gateway.post("observe", "absent").json()["demur"]["error"]
    assert "demur audit start" not in gateway.post("gate", "lone@9").json()["error"]["message"]


def test_another_models_reply_is_a_misfit(gateway, upstream):
    upstream.does(lambda call: call.reply(completion([WITHHELD], SURE, call.body) | {"model": "other"}))
    seen = gateway.ask("gate")
    assert (seen.status, "other" in seen.error["message"], WITHHELD in seen.raw) == (422, True, False)


def test_a_server_with_no_upstream_says_how_to_set_one(api):
    seen = Gateway(api).ask("gate")
    assert (seen.status, "DEMUR_UPSTREAM_URL" in seen.error["message"]) == (404, True)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("DEMUR_UPSTREAM_URL", "127.0.0.1:8080/v1", "base URL"),
        ("DEMUR_UPSTREAM_URL", "http://me:secret@127.0.0.1/v1", "password"),
        ("DEMUR_UPSTREAM_KEY", "Bearer secret", "key alone"),
        ("DEMUR_FALLBACK_URL", "http://127.0.0.1/v1", "DEMUR_FALLBACK_MODEL"),
        ("DEMUR_FALLBACK_MODEL", "big", "DEMUR_FALLBACK_URL"),
    ],
)
def test_a_bad_setting_is_named_and_not_shown(monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigurationError, match=cause) as caught:
        load_settings()
    assert "secret" not in str(caught.value)
