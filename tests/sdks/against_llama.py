"""Check what real SDKs see through the gateway, with the real llama.cpp behind it, all on loopback.

It needs what examples/gate_llama.py does, Node with npm, and `pip install langchain-openai`. It installs
npm's `openai` in a scratch folder, and takes a few minutes on one core. `make test` does not run it.

    PYTHONPATH=examples python tests/sdks/against_llama.py [text] [json] [tool] [samples]
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Any

import openai
import pydantic
from gate_llama import make_question
from langchain_openai import ChatOpenAI
from llama_server import MODEL, llama_server
from local_server import local_server

from demur_client import Client

HERE = Path(__file__).parent
N_LABELLED, ALPHA = 24, 0.3  # a loose promise, since it needs few labels
HARD = "What is 7868 + 5979?"
SHOTS = {"12 + 5": 17, "431 + 287": 718}
ABSTENTION = "I am not sure enough to answer that."

Json = dict[str, Any]


class Sum(pydantic.BaseModel):
    working: str
    total: int


TOOL = openai.pydantic_function_tool(Sum)
SCHEMA = {"type": "json_schema", "json_schema": {"name": "Sum", "schema": TOOL["function"]["parameters"]}}


def as_text(terms: str, total: int) -> Json:
    return {"content": f"{terms} = {total}"}


def as_json(terms: str, total: int) -> Json:
    return {"content": json.dumps({"working": f"{terms} = {total}", "total": total})}


def as_a_call(terms: str, total: int) -> Json:
    function = {"name": "Sum", "arguments": as_json(terms, total)["content"]}
    return {"content": "", "tool_calls": [{"id": f"call{total}", "type": "function", "function": function}]}


def make_easier_question(rng: random.Random) -> tuple[str, int]:
    """Make a sum of two small numbers, or one beyond the model. It adds less well in a tool call."""
    digits = rng.choice([(1, 4), (1, 4), (1000, 9999)])
    first, second = rng.randint(*digits), rng.randint(*digits)
    return f"What is {first} + {second}?", first + second


@dataclass
class Job:
    """One way to use the model, which has a gate of its own."""

    name: str
    shot: Callable[[str, int], Json]  # writes an answer as the model should
    demur: Json
    options: Json = field(default_factory=dict)
    score: str = "auto"
    questions: Callable[[random.Random], tuple[str, int]] = make_question
    easy: str = "What is 21 + 3?"

    def request(self, question: str) -> Json:
        messages = []
        for terms, total in SHOTS.items():
            messages.append({"role": "user", "content": f"What is {terms}?"})
            messages.append({"role": "assistant", **self.shot(terms, total)})
        messages.append({"role": "user", "content": question})
        usual = {"model": MODEL, "messages": messages, "temperature": 0, "max_tokens": 80, "seed": 0}
        return usual | self.options


# The model only copies the total from its working, so any doubt shows there.
IN_THE_WORKING = {"pointer": "/working", "extract": "last_number"}
WITH_A_TOOL = {"tools": [TOOL], "tool_choice": "required", "parallel_tool_calls": False}
_JOBS = [
    Job("text", as_text, {"extract": "last_number"}),
    Job("json", as_json, IN_THE_WORKING, {"response_format": SCHEMA}),
    Job(
        "tool", as_a_call, IN_THE_WORKING, WITH_A_TOOL, questions=make_easier_question, easy="What is 2 + 2?"
    ),
    Job("samples", as_text, {"extract": "last_number", "samples": 3}, {"temperature": 0.5}, "disagreement"),
]
JOBS = {job.name: job for job in _JOBS}


def calibrate(url: str, job: Job) -> None:
    """Observe, label and calibrate. Every other reply is streamed."""
    rng, demur, labels = random.Random(0), Client(url), []
    demur.start_audit(job.name, share=1)
    for number in range(N_LABELLED):
        question, total = job.questions(rng)
        call = (python_whole, python_streamed)[number % 2]
        seen = call(f"{url}/observe/{job.name}/v1", job.request(question), job.demur)
        labels.append({"id": seen["demur"]["audit_id"], "label": total})
    demur.label(job.name, labels)
    gate = demur.calibrate(job.name, from_audit=True, alpha=ALPHA, score=job.score)
    print(f"\n{job.name}: the gate answers {gate.answer_rate:.0%}, by {gate.score}")


def seen_in(completion: Any) -> Json:
    """Give what an application would act on."""
    (choice,) = completion.choices
    arguments = "".join(call.function.arguments for call in choice.message.tool_calls or ())
    return {"said": (choice.message.content or "") + arguments, "finish": choice.finish_reason}


def completions_at(base_url: str) -> Any:
    return openai.OpenAI(base_url=base_url, api_key="none", max_retries=0).chat.completions


def python_whole(base_url: str, request: Json, demur: Json) -> Json:
    completion = completions_at(base_url).create(**request, extra_body={"demur": demur})
    return seen_in(completion) | {"demur": completion.demur}


def python_streamed(base_url: str, request: Json, demur: Json) -> Json:
    chunks = list(completions_at(base_url).create(**request, stream=True, extra_body={"demur": demur}))
    said = ""
    for chunk in chunks:
        delta = chunk.choices[0].delta
        said += delta.content or ""
        said += "".join(call.function.arguments or "" for call in delta.tool_calls or ())
    return {"said": said, "finish": chunks[-1].choices[0].finish_reason, "demur": chunks[-1].demur}


def python_parse(base_url: str, request: Json, demur: Json) -> Json:
    return seen_in(completions_at(base_url).parse(**with_a_class(request), extra_body={"demur": demur}))


def python_stream_helper(base_url: str, request: Json, demur: Json) -> Json:
    with completions_at(base_url).stream(**with_a_class(request), extra_body={"demur": demur}) as stream:
        return seen_in(stream.get_final_completion())


def with_a_class(request: Json) -> Json:
    """Have the SDK parse structured output, as it does when it is given a class."""
    return request | {"response_format": Sum} if "response_format" in request else request


def langchain(is_streamed: bool, base_url: str, request: Json, demur: Json) -> Json:
    model = ChatOpenAI(base_url=base_url, api_key="none", model=MODEL, extra_body={"demur": demur})
    options = {name: value for name, value in request.items() if name != "messages"}
    if is_streamed:
        message = reduce(add, model.stream(request["messages"], **options))
    else:
        message = model.invoke(request["messages"], **options)
    arguments = "".join(json.dumps(call["args"]) for call in message.tool_calls)
    return {"said": message.content + arguments, "finish": message.response_metadata["finish_reason"]}


def node(folder: Path, way: str, base_url: str, request: Json, demur: Json) -> Json:
    command = ["node", folder / "client.mjs", way, base_url, json.dumps(request | {"demur": demur})]
    return json.loads(subprocess.check_output(command))


def clients(folder: Path) -> dict[str, Callable[[str, Json, Json], Json]]:
    subprocess.run(["npm", "install", "--silent", "--prefix", folder, "openai"], check=True)
    shutil.copy(HERE / "client.mjs", folder)
    return {
        "python whole": python_whole,
        "python streamed": python_streamed,
        "python parse()": python_parse,
        "python stream()": python_stream_helper,
        "langchain whole": partial(langchain, False),
        "langchain streamed": partial(langchain, True),
        **{f"node {way}": partial(node, folder, way) for way in ("whole", "streamed", "parse()", "stream()")},
    }


def outcome_of(call: Callable[[], Json]) -> tuple[str, Json]:
    """Name what a call came to, and give what was seen."""
    try:
        seen = call()
    except Exception as error:
        seen = {"raised": type(error).__name__}
    if seen.get("raised") == "ContentFilterFinishReasonError":
        return "abstention", seen
    if (seen.get("finish"), seen.get("said")) == ("content_filter", ABSTENTION):
        return "abstention", seen
    if seen.get("finish") in ("stop", "tool_calls") and seen["said"]:
        return "answer", seen
    return "fault", seen


def main(url: str, folder: Path, jobs: list[Job]) -> int:
    """Print what each client sees, and give the number of calls that went otherwise than they should."""
    n_faults, by_name = 0, clients(folder)
    for job in jobs:
        calibrate(url, job)
        checks = [("gate", job.easy, "answer", name) for name in by_name]
        checks += [("gate", HARD, "abstention", name) for name in by_name]
        checks += [("observe", HARD, "answer", name) for name in ("python streamed", "node stream()")]
        for mode, question, expected, name in checks:
            call = partial(by_name[name], f"{url}/{mode}/{job.name}/v1", job.request(question), job.demur)
            outcome, seen = outcome_of(call)
            n_faults += outcome != expected
            mark = "ok" if outcome == expected else "FAULT"
            print(f"{mark:5} {mode:7} {name:18} {outcome:10} {json.dumps(seen)}", flush=True)
    return n_faults


if __name__ == "__main__":
    jobs = [JOBS[name] for name in sys.argv[1:] or JOBS]
    with (
        llama_server("--chat-template-file", str(HERE / "tools.jinja")) as upstream,
        local_server(DEMUR_UPSTREAM_URL=upstream) as server,
        tempfile.TemporaryDirectory() as scratch,
    ):
        if n_faults := main(server.url, Path(scratch), jobs):
            sys.exit(f"{n_faults} calls went otherwise than they should.")
