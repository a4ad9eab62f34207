"""What a request of prompts must share with its calibration, given the scores that the gate reads."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from demur.formats.completions.generation import Generation
from demur.kinds.base import Facts, distinct
from demur.kinds.language.choices import n_top_asked
from demur.kinds.language.prompts import Prompt
from demur_core.language import samples, tokens

ANY_SAMPLES = "any, beside a served answer"
# What a request cannot tell fits every calibration.
UNTOLD = distinct(())
# Those that a served answer has whatever its samples say.
_OWN_SCORES = frozenset({"answer_nll", *tokens.TOKEN_SCORES})


def sampling_facts(prompts: Sequence[Prompt], scores: Sequence[str]) -> Facts:
    reads_samples = not _OWN_SCORES.issuperset(scores)
    facts: Facts = {
        "n_samples": _n_samples(prompts, reads_samples),
        "own clusters": distinct(
            prompt.clusters is not None and (reads_samples or prompt.answer is None) for prompt in prompts
        ),
    }
    if not set(scores).isdisjoint(samples.GROUP_SCORES):
        facts["n_groups"] = distinct(len(set(prompt.groups or ())) for prompt in prompts)
    return facts


def _n_samples(prompts: Sequence[Prompt], reads_samples: bool) -> JsonValue:
    """It also tells a served answer from the commonest sample: a gate on either refuses the other."""
    counts = sorted({(prompt.answer is not None, len(prompt.sampled)) for prompt in prompts})
    found: list[JsonValue] = [
        *dict.fromkeys(
            (f"{count}, beside a served answer" if reads_samples else ANY_SAMPLES) if is_served else count
            for is_served, count in counts
        )
    ]
    return found[0] if len(found) == 1 else {"any of": found}


def logprob_facts(prompts: Sequence[Prompt], scores: Sequence[str], allow_truncated: bool) -> Facts:
    """A reply without usable log-probs is unscorable. That is no reason to refuse it, so it tells no fact."""
    facts: Facts = {}
    candidates = [each for prompt in prompts for each in prompt.candidates]
    if not set(scores).isdisjoint(samples.MASS_SCORES):
        has_any = any(_has_logprob(each) for prompt in prompts for each in prompt.generations)
        facts["log-probs"] = has_any or UNTOLD
        pools = any(score in samples.MASS_SCORES and score not in _OWN_SCORES for score in scores)
        if pools and any(prompt.answer is not None for prompt in prompts):
            facts["the answer's log-prob"] = distinct(_pools_answers_logprob(prompts, allow_truncated))
    if not set(scores).isdisjoint(tokens.TOKEN_SCORES):
        facts["each token's log-prob"] = any(each.token_logprobs for each in candidates) or UNTOLD
    if "mean_top_entropy" in scores:
        sizes = (_usual_size(each) for each in candidates if each.token_logprobs)
        facts["top_logprobs"] = distinct(filter(None, sizes))
    return facts


def choice_facts(prompts: Sequence[Prompt], allow_truncated: bool) -> Facts:
    finished = (each.if_finished(allow_truncated) for prompt in prompts for each in prompt.candidates)
    return {
        "n_samples": _n_samples(prompts, reads_samples=True),
        "top_logprobs": distinct(filter(None, map(n_top_asked, finished))),
    }


def _has_logprob(generation: Generation) -> bool:
    return generation.logprob is not None and not math.isnan(generation.logprob)


def _pools_answers_logprob(prompts: Sequence[Prompt], allow_truncated: bool) -> Iterator[bool]:
    """For each served answer that can be scored, whether its own probability is added to its samples'."""
    for prompt in prompts:
        if prompt.answer is None or not (prompt.answer.if_finished(allow_truncated).text or "").strip():
            continue
        is_usable = prompt.answer.logprob is None or _has_logprob(prompt.answer)
        if is_usable and any(map(_has_logprob, prompt.sampled or prompt.generations)):
            yield prompt.answer.logprob is not None


def _usual_size(generation: Generation) -> int:
    """Some servers add the sampled token where it is not among the top ones, or list fewer at times."""
    sizes = Counter(len(top.texts) if top else 0 for top in generation.tops)
    return min(sizes, key=lambda size: (-sizes[size], size), default=0)
