"""How well the scores find wrong answers, and claim checking false sentences. `nli` needs its model."""

import gzip
import json
import os
import re
import string
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from demur import Engine
from demur_core.arrays import Flags, Floats
from demur_core.calibration import selective
from demur_core.calibration.cuts import cuts_of
from demur_core.errors import NotEnoughEvidenceError

ALPHA, DELTA, N_CALIBRATION = 0.1, 0.1, 500
SCORES = ("disagreement", "lexical_spread", "unexplained_mass")
# How many more samples stand beside the served answer, and the score.
SERVED = [(0, "mean_nll"), (0, "max_nll"), (0, "answer_nll"), (9, "disagreement"), (9, "unexplained_mass")]
N_FIELDS = 5  # answers in one record
NLI_RESPONSES = 40
ENGINE = Engine(nli_model=os.environ.get("DEMUR_NLI_MODEL"))


def read(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path) as lines:
        return [json.loads(line) for line in lines]


def token_f1(answer: str, reference: str) -> float:
    """As SQuAD's evaluation defines it."""
    bare = (text.lower().translate(str.maketrans("", "", string.punctuation)) for text in (answer, reference))
    one, other = (Counter(re.sub(r"\b(a|an|the)\b", " ", text).split()) for text in bare)
    return 2 * (one & other).total() / max(1, one.total() + other.total())


def arrays_of(reply: dict[str, Any]) -> dict[str, Floats]:
    return {name: np.array(values, float) for name, values in reply["scores"].items()}


def score_questions(questions: list[dict[str, Any]]) -> tuple[dict[str, Floats], Flags]:
    prompts = [
        {"samples": [{"text": t, "logprob": p} for t, p in zip(q["samples"], q["logprobs"], strict=True)]}
        for q in questions
    ]
    return score_and_judge(prompts, questions)


def score_served(questions: list[dict[str, Any]], n_samples: int) -> tuple[dict[str, Floats], Flags]:
    """Each question's first sample is served."""
    prompts = []
    for question in questions:
        pairs = zip(question["samples"], question["token_logprobs"], strict=True)
        first, *others = ({"text": text, "token_logprobs": logprobs} for text, logprobs in pairs)
        prompts.append({"answer": first, "samples": others[:n_samples]})
    return score_and_judge(prompts, questions)


def as_record(questions: list[dict[str, Any]]) -> dict[str, Any]:
    """Write the questions' first samples as the fields of one reply in JSON, with certain punctuation.

    The file does not name its tokens, so each text is cut evenly. Its end token becomes the closing quote.
    """
    tokens, logprobs = [], []
    for number, question in enumerate(questions):
        text, (*own, end) = question["samples"][0], question["token_logprobs"][0]
        cuts = np.linspace(0, len(text), len(own) + 1).round().astype(int)
        tokens += ["," if number else "{", f'"answer_{number}":"']
        tokens += [json.dumps(text[start:stop])[1:-1] for start, stop in pairwise(cuts)] + ['"']
        logprobs += [0, 0, *own, end]
    return {"text": "".join(tokens) + "}", "tokens": [*tokens, "}"], "token_logprobs": [*logprobs, 0]}


def score_fields(questions: list[dict[str, Any]]) -> tuple[dict[str, Floats], Flags]:
    """Each question's answer is one field of a record, whose other fields answer other questions."""
    questions = [questions[number] for number in np.random.default_rng(0).permutation(len(questions))]
    records = [questions[start : start + N_FIELDS] for start in range(0, len(questions), N_FIELDS)]
    records = [record for record in records if len(record) == N_FIELDS]
    prompts = [{"answer": as_record(record)} for record in records]
    of_fields = [
        score_and_judge(prompts, [record[field] for record in records], pointer=f"/answer_{field}")
        for field in range(N_FIELDS)
    ]
    scores, correct = zip(*of_fields, strict=True)
    return {name: np.concatenate([each[name] for each in scores]) for name in scores[0]}, np.concatenate(
        correct
    )


def score_and_judge(
    prompts: list[dict[str, Any]], questions: list[dict[str, Any]], **options: Any
) -> tuple[dict[str, Floats], Flags]:
    scored = ENGINE.score({"prompts": prompts, **options})
    judged = zip(scored["prediction"], questions, strict=True)
    return arrays_of(scored), np.array(
        [any(token_f1(a or "", r) >= 0.5 for r in q["references"]) for a, q in judged]
    )


def gate(scores: list[Floats], correct: Flags, certified: bool, draws: int) -> tuple[float, float]:
    """The mean share answered, and the share of draws that miss alpha on the file as the population."""
    answered = np.zeros((draws, len(correct)), bool)
    for draw, rows in enumerate(np.random.default_rng(0).integers(len(correct), size=(draws, N_CALIBRATION))):
        cuts = [cuts_of(values[rows], correct[rows]) for values in scores]
        try:
            chosen = (
                selective.certify(cuts, ALPHA, DELTA)
                if certified
                else selective.select_empirically(cuts, ALPHA)
            )
        except NotEnoughEvidenceError:
            continue
        answered[draw] = scores[chosen.score] <= chosen.threshold
    return float(answered.mean()), float(((answered & ~correct).sum(1) > ALPHA * answered.sum(1)).mean())


def check_claims(biographies: list[dict[str, Any]], corroboration: str) -> tuple[float, float, float]:
    responses = [{"claims": each["sentences"], "samples": each["samples"]} for each in biographies]
    accurate = [label == "accurate" for each in biographies for label in each["labels"]]
    return check(responses, np.array(accurate), corroboration)


def check_summaries(
    articles: list[dict[str, Any]], source: str, corroboration: str
) -> tuple[float, float, float]:
    own = [each for each in articles if each["source"] == source]
    responses = [{"claims": each["claims"], "passages": [each["passage"]]} for each in own]
    return check(responses, np.concatenate([each["supported"] for each in own]), corroboration)


def check(responses: list[dict[str, Any]], true: Flags, corroboration: str) -> tuple[float, float, float]:
    """AUROC, and the shares of true and of false claims flagged at the default threshold."""
    scored = ENGINE.score({"responses": responses, "corroboration": corroboration})
    flagged = arrays_of(scored)["support"] < scored["details"]["threshold"]
    return roc_auc_score(~true, arrays_of(scored)["doubt"]), flagged[true].mean(), flagged[~true].mean()


def show_served(questions: list[dict[str, Any]]) -> None:
    print("| More samples | Score | AUROC | Answered (missed) |\n|---|---|---|---|")
    scored = {n_samples: score_served(questions, n_samples) for n_samples in dict(SERVED)}
    for n_samples, name in SERVED:
        scores, correct = scored[n_samples]
        figures = roc_auc_score(~correct, scores[name]), *gate([scores[name]], correct, True, 1000)
        print("| {} | `{}` | {:.3f} | {:.1%} ({:.1%}) |".format(n_samples, name, *figures))


def show_fields(questions: list[dict[str, Any]]) -> None:
    print("\n| Score of one field | AUROC | Answered (missed) |\n|---|---|---|")
    scores, correct = score_fields(questions)
    for name in ("answer_nll", "mean_nll", "value_nll"):
        doubt = np.nan_to_num(scores[name], nan=np.nanmax(scores[name]))  # a blank field has no score
        figures = roc_auc_score(~correct, doubt), *gate([scores[name]], correct, True, 1000)
        print("| `{}` | {:.3f} | {:.1%} ({:.1%}) |".format(name, *figures))


def show_summaries(articles: list[dict[str, Any]]) -> None:
    print("\n| Corroboration | Summaries of | AUROC | Supported flagged | Unsupported flagged |")
    print("|---|---|---|---|---|")
    for corroboration in ("lexical", "nli") if os.environ.get("DEMUR_NLI_MODEL") else ("lexical",):
        for source in ("cnndm", "xsum"):
            figures = check_summaries(articles, source, corroboration)
            print(
                "| `{}` | `{}` | {:.3f} | {:.1%} | {:.1%} |".format(corroboration, source, *figures),
                flush=True,
            )


def main(data: Path) -> None:
    questions = read(data / "qa_samples.jsonl.gz")
    show_served(questions)
    show_fields(questions)
    scores, correct = score_questions(questions)
    print(
        "\n| Score | AUROC | `error`: answered (missed) | `empirical`: answered (missed) |\n|---|---|---|---|"
    )
    for names in (*([name] for name in SCORES), SCORES):
        auroc = (
            f"{roc_auc_score(~correct, np.nan_to_num(scores[names[0]], nan=1)):.3f}"
            if len(names) == 1
            else ""
        )
        cells = [
            "{:.1%} ({:.1%})".format(*gate([scores[n] for n in names], correct, c, 1000))
            for c in (True, False)
        ]
        print("|", " | ".join([f"`{names[0]}`" if auroc else "A list of the three", auroc, *cells]), "|")

    biographies = read(data / "longform_wikibio.jsonl.gz")
    runs = [("lexical", len(biographies)), ("lexical", NLI_RESPONSES)]
    runs += [("nli", NLI_RESPONSES)] if os.environ.get("DEMUR_NLI_MODEL") else []
    print("\n| Corroboration | Biographies | AUROC | Accurate flagged | Inaccurate flagged |")
    print("|---|---|---|---|---|")
    for corroboration, count in runs:
        figures = check_claims(biographies[:count], corroboration)
        print("| `{}` | {} | {:.3f} | {:.1%} | {:.1%} |".format(corroboration, count, *figures), flush=True)
    show_summaries(read(data / "summaries_qags.jsonl.gz"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
