"""Gate a real model by its base URL: observe, label, calibrate from the audit, and change one word.

Needs `llama-server` on the PATH, and `pip install openai gguf huggingface_hub safetensors`. It downloads
HuggingFaceTB/SmolLM2-135M-Instruct (270 MB), and takes about a minute on one core.

    python examples/gate_llama.py
"""

import random

from llama_server import MODEL, llama_server
from local_server import local_server
from openai import OpenAI
from openai.types.chat import ChatCompletion

from demur_client import Client

N_OBSERVED = 80
NEW_SUMS = ("21 + 3", "42 + 5", "57 + 8", "2169 + 5084", "7868 + 5979")
# They show the model how to answer.
SHOTS = [
    {"role": "system", "content": "Answer in one line."},
    {"role": "user", "content": "What is 12 + 5?"},
    {"role": "assistant", "content": "12 + 5 = 17"},
    {"role": "user", "content": "What is 431 + 287?"},
    {"role": "assistant", "content": "431 + 287 = 718"},
]


def make_question(rng: random.Random) -> tuple[str, int]:
    """Make a sum and its answer. The model can add small numbers, but seldom large ones."""
    limits = rng.choice([(60, 10), (60, 10), (10**4, 10**4)])
    first, second = (rng.randrange(1, limit) for limit in limits)
    return f"What is {first} + {second}?", first + second


def ask(model: OpenAI, question: str) -> ChatCompletion:
    """Ask as any application would. `extract` tells Demur which part of the reply is the answer."""
    return model.chat.completions.create(
        model=MODEL,
        messages=[*SHOTS, {"role": "user", "content": question}],
        temperature=0,
        max_tokens=24,
        extra_body={"demur": {"extract": "last_number"}},
    )


def main(url: str) -> None:
    rng = random.Random(0)
    demur = Client(url)

    print(f"1. Observing {N_OBSERVED} replies...", flush=True)
    demur.start_audit("sums", share=1)
    model = OpenAI(base_url=f"{url}/observe/sums/v1", api_key="none")
    labels = []
    for _ in range(N_OBSERVED):
        question, total = make_question(rng)
        reply = ask(model, question)
        labels.append({"id": reply.demur["audit_id"], "label": total})

    print("2. Labelling them with the true sums. Without those, a person would, at /ui/sums/review.")
    demur.label("sums", labels)

    gate = demur.calibrate("sums", from_audit=True, alpha=0.1)
    print(f"3. Calibrated. The gate answers {gate.answer_rate:.0%}, by {gate.score}. {gate.statement}")

    print("4. With /gate in place of /observe:")
    model = OpenAI(base_url=f"{url}/gate/sums/v1", api_key="none")
    for terms in NEW_SUMS:
        question = f"What is {terms}?"
        reply = ask(model, question)
        print(f"   {question:22} {reply.choices[0].message.content}")


if __name__ == "__main__":
    with llama_server() as upstream, local_server(DEMUR_UPSTREAM_URL=upstream) as server:
        main(server.url)
