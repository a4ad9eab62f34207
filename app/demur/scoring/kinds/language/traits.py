"""Reports what a request of prompts must share with its calibration, given the scores that the gate reads.

Each such thing is a *trait*, such as the number of samples or the model. Traits are made from *forms*, which
say what each prompt was like without its text. The audit stores a form's properties by their names.

A prompt's *generations* are its *served answer*, the reply that the user will get, and its further *samples*.
It may have either or both. *Clusters* are the caller's own ids for their meanings, and *groups* say which
paraphrase or model gave each sample. A trait that is a `Choice`, or comes from `any_of`, lets a request have
any value that the calibration saw.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, Protocol

import numpy as np
from pydantic import JsonValue

from demur.reading.formats.completions.generation import Generation
from demur.scoring.items.traits import Choice, GateDependencies, Traits, any_of
from demur.scoring.items.views import Groups
from demur.scoring.kinds.forms import LazyForm
from demur.scoring.kinds.language.choices import n_top_asked
from demur.scoring.kinds.language.prompts import Prompt
from demur_core.language import samples, tokens

ANY_SAMPLES = "any, beside a served answer"
# The scores that a served answer has whatever its samples say.
_SCORES_OF_THE_ANSWER_ALONE = frozenset({"answer_nll", *tokens.TOKEN_SCORES, tokens.VALUE_NLL})
_ASK_FOR_LOGPROBS = "calibrate on a score that does not need them"


Setting = float | Literal["default"] | None  # of sampling; None where a request does not tell


class SamplingSettings(Protocol):
    """Anything that says how replies were sampled: a request, or a prompt's form."""

    @property
    def temperature(self) -> Setting: ...

    @property
    def top_p(self) -> Setting: ...


class PromptForm(LazyForm):
    """What a prompt's generations were like, without their text."""

    def __init__(
        self, prompt: Prompt, allow_truncated: bool, text_model: str | None, settings: SamplingSettings
    ) -> None:
        self._prompt = prompt
        self._allow_truncated = allow_truncated
        self._text_model = text_model
        self._settings = settings

    @property
    def temperature(self) -> Setting:
        return self._settings.temperature

    @property
    def top_p(self) -> Setting:
        return self._settings.top_p

    @property
    def text_model(self) -> str | None:
        """The model that compared the answers, if one did."""
        return self._text_model

    @property
    def answer_model(self) -> str | None:
        return None if self._prompt.answer is None else self._prompt.answer.model

    @property
    def sample_models(self) -> list[str]:
        return models_of(self._prompt.sampled)

    @property
    def has_answer(self) -> bool:
        return self._prompt.answer is not None

    @property
    def has_question(self) -> bool:
        return bool(self._prompt.question)

    @property
    def has_clusters(self) -> bool:
        return self._prompt.clusters is not None

    @property
    def n_samples(self) -> int:
        return len(self._prompt.sampled)

    @property
    def n_groups(self) -> int:
        return len(set(self._prompt.groups or ()))

    @property
    def has_logprobs(self) -> bool:
        return any(map(_has_logprob, self._prompt.generations))

    @property
    def has_finite_logprob(self) -> bool:
        """Whether the first generation has a finite log-prob."""
        logprob = self._prompt.generations[0].logprob
        return logprob is not None and math.isfinite(logprob)

    @property
    def has_token_logprobs(self) -> bool:
        return any(generation.token_logprobs for generation in self._prompt.candidates)

    @property
    def lists_tokens(self) -> bool:
        """Whether tokens are named with their log-probs, though they may spell more than the answer."""
        return any(generation.listing for generation in self._prompt.candidates)

    @property
    def pools_answers_logprob(self) -> bool | None:
        """Whether a served answer's own probability is added to its samples'.

        It is None if the prompt has no served answer, or no score for which that matters.
        """
        answer = self._prompt.answer
        if answer is None:
            return None
        text = answer.if_finished(self._allow_truncated).text or ""
        is_usable = answer.logprob is None or _has_logprob(answer)
        others_have_logprobs = any(map(_has_logprob, self._prompt.sampled or [answer]))
        if text.strip() and is_usable and others_have_logprobs:
            return answer.logprob is not None
        return None

    @property
    def usual_top_sizes(self) -> list[int]:
        """The usual number of top tokens at a position, in each generation that may be the prediction."""
        sizes = {
            _usual_size(generation) for generation in self._prompt.candidates if generation.token_logprobs
        }
        return sorted(sizes - {0})

    @property
    def first_top_sizes(self) -> list[int]:
        """The numbers of top tokens that the server was asked for, as the first position shows them."""
        finished = (generation.if_finished(self._allow_truncated) for generation in self._prompt.candidates)
        return sorted(set(filter(None, map(n_top_asked, finished))))


class NamesModels(Protocol):
    """A form, of a prompt or a response, that says which models wrote its generations."""

    @property
    def answer_model(self) -> str | None: ...

    @property
    def sample_models(self) -> list[str]: ...


def models_of(generations: Iterable[Generation]) -> list[str]:
    """List the models that servers' replies name."""
    return sorted({generation.model for generation in generations if generation.model is not None})


def model_traits(forms: Sequence[NamesModels]) -> Traits:
    """Report the models that servers' replies name. A gate on one model says nothing of another's errors."""
    remedy = "calibrate again on that model's replies"
    answering = {form.answer_model for form in forms if form.answer_model is not None}
    sampling = {model for form in forms for model in form.sample_models}
    return {
        "answers of the model": Choice(sorted(answering), remedy),
        "samples of the model": Choice(sorted(sampling), remedy),
    }


def setting_traits(forms: Sequence[SamplingSettings]) -> Traits:
    """Report how the replies were sampled. At another temperature, one score means another error rate."""
    remedy = "calibrate again at that setting"
    return {
        "temperature": Choice(list(dict.fromkeys(form.temperature for form in forms)), remedy),
        "top_p": Choice(list(dict.fromkeys(form.top_p for form in forms)), remedy),
    }


def sampling_traits(forms: Sequence[PromptForm], reads: GateDependencies) -> Traits:
    """Report how many samples there are and how they are grouped, as far as the gate `reads` them."""
    reads_samples = not _SCORES_OF_THE_ANSWER_ALONE.issuperset(reads.scores)
    traits: Traits = {
        "n_samples": _n_samples(forms, reads_samples),
        "own clusters": any_of(
            form.has_clusters and (reads_samples or not form.has_answer) for form in forms
        ),
    }
    if not _SCORES_OF_THE_ANSWER_ALONE.issuperset(reads.learned_from):
        traits["a number of samples to learn from"] = Choice(sorted({form.n_samples for form in forms}))
    if not set(reads.all_scores).isdisjoint(samples.GROUP_SCORES):
        traits["n_groups"] = any_of(form.n_groups for form in forms)
    return traits


def _n_samples(forms: Sequence[PromptForm], reads_samples: bool) -> JsonValue:
    """Return the trait `n_samples`: a count, or a text that also says that an answer is served.

    Without a served answer, the prediction is the commonest sample. The text keeps a gate that was made on
    one sort of prediction from deciding on the other.
    """

    def of_form(form: PromptForm) -> int | str:
        if not form.has_answer:
            return form.n_samples
        if reads_samples:
            return f"{form.n_samples}, beside a served answer"
        return ANY_SAMPLES

    return any_of(map(of_form, forms))


def logprob_traits(forms: Sequence[PromptForm], scores: Sequence[str]) -> Traits:
    """Report which prompts have the log-probs that the scores need. The others are unscorable."""
    traits: Traits = {}
    if not set(scores).isdisjoint(samples.MASS_SCORES):  # these need each whole generation's probability
        traits["log-probs"] = _needed([form.has_logprobs for form in forms])
        pools_samples = any(
            score in samples.MASS_SCORES and score not in _SCORES_OF_THE_ANSWER_ALONE for score in scores
        )
        if pools_samples and any(form.has_answer for form in forms):
            pooled = Groups.named(form.pools_answers_logprob for form in forms)
            traits["the answer's log-prob"] = Choice(pooled.names, of_item=pooled.of)
    if not set(scores).isdisjoint(tokens.TOKEN_SCORES):
        traits["each token's log-prob"] = _needed([form.has_token_logprobs for form in forms])
    elif tokens.VALUE_NLL in scores:
        # The audit may hold forms from before there was `lists_tokens`.
        have_them = [form.has_token_logprobs or getattr(form, "lists_tokens", False) for form in forms]
        traits["each token's log-prob"] = _needed(have_them)
    if "mean_top_entropy" in scores:
        traits["top_logprobs"] = any_of(size for form in forms for size in form.usual_top_sizes)
    return traits


def choice_traits(forms: Sequence[PromptForm]) -> Traits:
    """Report, for multiple choice, the number of samples and of top tokens asked for at the first token."""
    return {
        "n_samples": _n_samples(forms, reads_samples=True),
        "top_logprobs": any_of(size for form in forms for size in form.first_top_sizes),
    }


def _needed(have_them: list[bool]) -> Choice:
    """Make the trait of something that a score needs. Prompts that lack it are abstained on."""
    return Choice([False, True], _ASK_FOR_LOGPROBS, np.array(have_them, np.int64), required=True)


def _has_logprob(generation: Generation) -> bool:
    return generation.logprob is not None and not math.isnan(generation.logprob)


def _usual_size(generation: Generation) -> int:
    """Return the commonest number of top tokens at a generation's positions, or the least of several.

    Some servers add the sampled token where it is not among the top ones, or list fewer at times.
    """
    sizes = Counter(len(top.texts) if top else 0 for top in generation.tops)
    return min(sizes, key=lambda size: (-sizes[size], size), default=0)
