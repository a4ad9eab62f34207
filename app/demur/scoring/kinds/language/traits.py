"""What a request of prompts must share with its calibration, given the scores that the gate reads."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import JsonValue

from demur.reading.formats.completions.generation import Generation
from demur.scoring.items.traits import Choice, Reads, Traits, any_of
from demur.scoring.items.views import Groups
from demur.scoring.kinds.language.choices import n_top_asked
from demur.scoring.kinds.language.prompts import Prompt
from demur_core.language import samples, tokens

ANY_SAMPLES = "any, beside a served answer"
# Those that a served answer has whatever its samples say.
_OWN_SCORES = frozenset({"answer_nll", *tokens.TOKEN_SCORES})
_ASK_FOR_LOGPROBS = "calibrate on a score that does not need them"


def model_traits(answers: Iterable[Generation], sampled: Iterable[Generation]) -> Traits:
    """Report the models that servers' replies name. A gate on one model says nothing of another's errors."""

    def models_of(generations: Iterable[Generation]) -> Choice:
        names = sorted({each.model for each in generations if each.model is not None})
        return Choice(names, "calibrate again on that model's replies")

    return {"answers of the model": models_of(answers), "samples of the model": models_of(sampled)}


def sampling_traits(prompts: Sequence[Prompt], reads: Reads) -> Traits:
    """Report how many samples there are, and how they are grouped."""
    reads_samples = not _OWN_SCORES.issuperset(reads.scores)
    traits: Traits = {
        "n_samples": _n_samples(prompts, reads_samples),
        "own clusters": any_of(
            prompt.clusters is not None and (reads_samples or prompt.answer is None) for prompt in prompts
        ),
    }
    if not _OWN_SCORES.issuperset(reads.learned_from):
        counts = sorted({len(prompt.sampled) for prompt in prompts})
        traits["a number of samples to learn from"] = Choice(counts)
    if not set(reads.all_scores).isdisjoint(samples.GROUP_SCORES):
        traits["n_groups"] = any_of(len(set(prompt.groups or ())) for prompt in prompts)
    return traits


def _n_samples(prompts: Sequence[Prompt], reads_samples: bool) -> JsonValue:
    """It also tells a served answer from the commonest sample: a gate on either refuses the other."""

    def of(prompt: Prompt) -> int | str:
        if prompt.answer is None:
            return len(prompt.sampled)
        return f"{len(prompt.sampled)}, beside a served answer" if reads_samples else ANY_SAMPLES

    return any_of(map(of, prompts))


def logprob_traits(prompts: Sequence[Prompt], scores: Sequence[str], allow_truncated: bool) -> Traits:
    """Report which prompts have the log-probs that the scores need. The others are unscorable."""
    traits: Traits = {}
    if not set(scores).isdisjoint(samples.MASS_SCORES):
        traits["log-probs"] = _needed([any(map(_has_logprob, prompt.generations)) for prompt in prompts])
        pools = any(score in samples.MASS_SCORES and score not in _OWN_SCORES for score in scores)
        if pools and any(prompt.answer is not None for prompt in prompts):
            pooled = Groups.named(_pools_answers_logprob(prompt, allow_truncated) for prompt in prompts)
            traits["the answer's log-prob"] = Choice(pooled.names, of_item=pooled.of)
    if not set(scores).isdisjoint(tokens.TOKEN_SCORES):
        have_them = [any(each.token_logprobs for each in prompt.candidates) for prompt in prompts]
        traits["each token's log-prob"] = _needed(have_them)
    if "mean_top_entropy" in scores:
        candidates = (each for prompt in prompts for each in prompt.candidates)
        sizes = (_usual_size(each) for each in candidates if each.token_logprobs)
        traits["top_logprobs"] = any_of(filter(None, sizes))
    return traits


def choice_traits(prompts: Sequence[Prompt], allow_truncated: bool) -> Traits:
    """Report how many rivals of the first token the server was asked for."""
    finished = (each.if_finished(allow_truncated) for prompt in prompts for each in prompt.candidates)
    return {
        "n_samples": _n_samples(prompts, reads_samples=True),
        "top_logprobs": any_of(filter(None, map(n_top_asked, finished))),
    }


def _needed(have_them: list[bool]) -> Choice:
    return Choice([False, True], _ASK_FOR_LOGPROBS, np.array(have_them, np.int64), required=True)


def _has_logprob(generation: Generation) -> bool:
    return generation.logprob is not None and not math.isnan(generation.logprob)


def _pools_answers_logprob(prompt: Prompt, allow_truncated: bool) -> bool | None:
    """Say whether a served answer's own probability is added to its samples'; None if it has no score."""
    if prompt.answer is None or not (prompt.answer.if_finished(allow_truncated).text or "").strip():
        return None
    is_usable = prompt.answer.logprob is None or _has_logprob(prompt.answer)
    if is_usable and any(map(_has_logprob, prompt.sampled or prompt.generations)):
        return prompt.answer.logprob is not None
    return None


def _usual_size(generation: Generation) -> int:
    """Some servers add the sampled token where it is not among the top ones, or list fewer at times."""
    sizes = Counter(len(top.texts) if top else 0 for top in generation.tops)
    return min(sizes, key=lambda size: (-sizes[size], size), default=0)
