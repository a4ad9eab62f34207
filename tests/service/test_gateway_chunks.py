"""The streams that the gateway makes have the shape that SDKs' stream helpers rely on."""

from demur.server.gateway.chat import ChatRequest
from demur.server.gateway.completions import abstention, as_chunks


def test_an_abstentions_text_does_not_come_before_its_reason():
    chunks = as_chunks(abstention(ChatRequest({}, {}), "Not sure."), wants_usage=False)
    choices = [chunk["choices"][0] for chunk in chunks]
    assert [(each["delta"], each["finish_reason"]) for each in choices] == [
        ({"role": "assistant"}, None),
        ({"content": "Not sure."}, "content_filter"),
    ]


def test_the_first_chunk_has_no_log_probs():
    logprobs = {"content": [{"token": "7", "logprob": -0.1}]}
    choice = {"index": 0, "message": {"content": "7"}, "logprobs": logprobs, "finish_reason": "stop"}
    chunks = as_chunks({"choices": [choice]}, wants_usage=False)
    assert [chunk["choices"][0].get("logprobs") for chunk in chunks] == [None, logprobs, None]
