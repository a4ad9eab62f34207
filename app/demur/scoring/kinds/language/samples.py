"""The `samples` kind: a language model's answer to each prompt, several samples of it, or both.

`SamplesRequest` holds the options and runs the steps. It takes the answer out of each generation, gives each
answer a meaning, and scores each prompt as a `SampleSet`. With `choices`, `choices.py` does it all instead.

A *generation* is one thing that the model wrote: the answer that will be served, or a sample. A prompt's
*form* says what its generations were like, without their text. A *fault* is a warning about one prompt.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field, JsonValue

from demur.errors import Message, Option, excerpt
from demur.reading.cost import Cost
from demur.reading.formats.completions.generation import Generation
from demur.reading.wire.fields import one_message
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import GateDependencies, Traits, any_of
from demur.scoring.items.truth import Truth
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.labels import class_name_room
from demur.scoring.kinds.language.accepted import read_accepted_answers
from demur.scoring.kinds.language.agreement import SampleSet
from demur.scoring.kinds.language.answers import Answer, AnswerReader, ExactSpelling
from demur.scoring.kinds.language.choices import Choices, judge_choices, measure_choices
from demur.scoring.kinds.language.equivalence import Equivalence, EquivalenceName
from demur.scoring.kinds.language.faults import as_warnings
from demur.scoring.kinds.language.judging import LabelMatch, judge_answers, remarks_on_letters
from demur.scoring.kinds.language.prompts import MAX_SAMPLES as MAX_SAMPLES
from demur.scoring.kinds.language.prompts import AllowTruncated, Prompt
from demur.scoring.kinds.language.traits import (
    PromptForm,
    Setting,
    choice_traits,
    logprob_traits,
    model_traits,
    sampling_traits,
    setting_traits,
)
from demur.scoring.kinds.measurement import GateDecisions, Measurement, score_table
from demur.scoring.runtime import ModelSlot, Runtime
from demur_core.arrays import Floats
from demur_core.collector import without_collections
from demur_core.errors import InputError
from demur_core.language import json_values, samples, tokens
from demur_core.language.extraction import Extract
from demur_core.row_scores import NATS_PER

_NOT_A_SETTING = 'must be a number, or "default"'
_ENTROPIES = samples.ENTROPIES | {"mean_top_entropy"}
_NOT_WITH_CHOICES = ("equivalence", "extract", "pointer", "ignore", "label_match")
# The share of prompts for which `auto`'s score may be null, since a gate never answers those.
_MOST_LOST = 0.1
# Near 1 a score no longer tells prompts apart, as with long answers, which are improbable and seldom repeat.
_SATURATED = 0.999


def _as_pointer(pointer: str) -> str:
    if not json_values.is_pointer(pointer):
        raise InputError((), "must be a JSON pointer, such as /address/city or /items/0")
    return pointer


_Pointer = Annotated[str, Field(max_length=1000), AfterValidator(_as_pointer)]


def _as_ignored(pointers: list[str]) -> list[str] | None:
    """Sort the ignored pointers, since a calibration compares its own with a request's."""
    if "" in pointers:
        raise InputError((), "must name parts of the answer, and the empty pointer names all of it")
    return sorted(set(pointers)) or None


_Ignored = Annotated[list[_Pointer], Field(max_length=100, fail_fast=True), AfterValidator(_as_ignored)]


class _Particulars(NamedTuple):
    """Holds what judging needs of a prompt beyond its scores. The audit keeps it with the item."""

    faults: list[str]
    answer: Answer  # the prediction, as labels are compared with it
    question: str | None  # where `nli` reads it

    @classmethod
    def read(cls, faults: list[str], answer: list[Any], question: str | None) -> Self:
        """Read them back from plain lists."""
        text, exact, *others = answer
        if exact is not None:
            exact = ExactSpelling(*exact)
        return cls(faults, Answer(text, exact, *others), question)


class SamplesRequest(ScoreRequest):
    """A language model's answer to each prompt, several samples of it, or both. An item is a prompt."""

    kind_name = "samples"
    data_fields = ("prompts",)
    kept_options = (
        "unit",
        "equivalence",
        "extract",
        "allow_truncated",
        "choices",
        "pointer",
        "ignore",
        "label_match",
    )
    scoring_revision = 4
    confidences = frozenset({"confidence", "epistemic_p_value", "max_prob", "margin"})
    scores_need = "the samples, log-probs or groups that it is made from"
    example: ClassVar = {"prompts": [{"samples": ["Paris.", "paris", "PARIS", "Lyon"]}]}

    prompts: list[Prompt] = Field(min_length=1, fail_fast=True)
    equivalence: EquivalenceName = Field(default="normalized", description="When two samples mean the same.")
    extract: Extract | None = Field(default=None, description="Where the answer is in a reasoned reply.")
    allow_truncated: AllowTruncated = False
    choices: Choices | None = Field(
        default=None, description="A multiple-choice prompt's options. Each reply is then a classifier's row."
    )
    pointer: _Pointer | None = Field(
        default=None,
        description="The answer is the value here, in the text's JSON or a lone call's arguments.",
    )
    ignore: _Ignored | None = Field(
        default=None,
        description="Pointers into the JSON or each call's arguments. What they name counts neither in "
        "agreement, labels nor `value_nll`.",
    )
    label_match: LabelMatch = Field(
        default="same", description="`contains`: a prediction is also right if a label stands in it."
    )
    temperature: Setting = Field(default=None, description="That the replies were sampled at, or `default`.")
    top_p: Setting = Field(
        default=None, description="Likewise. A calibration keeps both, and refuses others."
    )

    _check_temperature = one_message("temperature", _NOT_A_SETTING)
    _check_top_p = one_message("top_p", _NOT_A_SETTING)

    @classmethod
    @without_collections
    def parse(cls, document: Any) -> Self:
        """Validate a body with the garbage collector paused, since each token becomes several objects."""
        return super().parse(document)

    @classmethod
    def is_outdated(cls, revision: int, options: Mapping[str, JsonValue], scores: Sequence[str]) -> bool:
        """Say whether a calibration of an older revision has lost its promise.

        Revision 1 cut extracted answers up, counted end tokens, and had one cosine for all models.
        Revision 2 took 5 km, 5 m, "at most 5" and "not 5" for one number, and missed a sign outside a box.
        Revision 3 judged a wrong answer right if a one-letter label stood in its prose, or any label among
        the rival tokens of a reply that was stored as text.
        """
        if revision < 4 and options.get("label_match") == "contains":
            return True
        if revision < 3 and options.get("extract") in ("last_number", "boxed"):
            return True
        return revision < 2 and (
            options.get("extract") is not None
            or options.get("equivalence") == "embedding"
            or not set(scores).isdisjoint(samples.MASS_SCORES)
        )

    def measuring_cost(self) -> Cost:
        """Estimate the time to score the prompts, from the lengths of their texts and lists of tokens."""
        per_prompt = 2e-4
        if self.choices is not None:
            per_prompt += 5e-4 + 5e-6 * len(self.choices)
        per_letter = 2e-6 + 6e-6 * self._may_be_json + 4e-6 * (self.label_match == "contains")
        per_letter_of_calls = 8e-6 + 6e-6 * (self.ignore is not None)
        seconds = 0.0
        for prompt in self.prompts:
            seconds += per_prompt + max(map(_seconds_to_find_tokens, prompt.candidates))
            per_generation = 3e-4 if prompt.groups else 3e-5
            for generation in prompt.generations:
                text = generation.text or ""
                seconds += per_generation + per_letter * len(text)
                seconds += per_letter_of_calls * len(generation.tool_calls or "")
                seconds += 1e-6 * len(generation.token_logprobs)
                if self.extract == "boxed":
                    seconds += 1e-4 * text.count("box")
                if generation.tops and generation.tops[0]:
                    per_position = 2e-6 + 1e-7 * len(generation.tops[0].texts)
                    seconds += per_position * len(generation.tops)
        return Cost(seconds, uses_models=self.uses_models())

    def reply_numbers(self, fields: frozenset[str]) -> int:
        names = class_name_room(self.choices, len(self.prompts), self.calibration is not None)
        return 2 * len(self.prompts) * len(self.choices or ()) + names

    def uses_models(self) -> bool:
        return self.equivalence in ("embedding", "nli")

    def forms(self, runtime: Runtime) -> Sequence[PromptForm]:
        text_model = self._text_model(runtime).get().identity if self.uses_models() else None
        return [PromptForm(prompt, self.allow_truncated, text_model, self) for prompt in self.prompts]

    def traits(self, reads: GateDependencies, runtime: Runtime) -> Traits:
        """Report what a calibration keeps of these prompts, given the scores that its gate reads."""
        forms = self.forms(runtime)
        traits = model_traits(forms) | setting_traits(forms) | super().traits(reads, runtime)
        if self.choices is not None:
            return traits | choice_traits(forms)
        traits |= sampling_traits(forms, reads) | logprob_traits(forms, reads.all_scores)
        if self.uses_models():
            traits["model"] = forms[0].text_model
        if self.equivalence == "nli":
            traits["question"] = any_of(form.has_question for form in forms)
        return traits

    def _text_model(self, runtime: Runtime) -> ModelSlot[Any]:
        return runtime.entailment if self.equivalence == "nli" else runtime.embedder

    @property
    def _reader(self) -> AnswerReader:
        return AnswerReader(self.pointer, self.extract, self.equivalence == "json", self.ignore or ())

    @property
    def _may_be_json(self) -> bool:
        return self.equivalence == "json" or self.pointer is not None or self.ignore is not None

    def _refuse_idle_options(self) -> None:
        """Refuse options that would have no effect, or would leave no answer.

        This is not done while parsing, since a calibration may supply some of them.
        """
        if self.choices:
            for option in _NOT_WITH_CHOICES:
                if getattr(self, option) != type(self).model_fields[option].default:
                    raise InputError((option,), "does not apply with choices; leave it out")
        if any(f"{self.pointer}/".startswith(f"{ignored}/") for ignored in self.ignore or ()):
            raise InputError(("ignore",), "names all of the value at pointer, which leaves no answer")
        if self.label_match == "contains" and self.equivalence == "json":
            raise InputError(
                ("label_match",), "contains is for text; use a pointer, and leave out equivalence"
            )

    def measure(self, runtime: Runtime) -> Measurement:
        """Score the prompts, with the garbage collector paused unless a text model takes part."""
        if self.uses_models():  # a model may run for minutes, which is too long a pause
            return self._measure(runtime)
        return without_collections(self._measure)(runtime)

    def _measure(self, runtime: Runtime) -> Measurement:
        """Find each prompt's prediction, and score it."""
        self._refuse_idle_options()
        if self.choices is not None:
            return measure_choices(self.prompts, self.choices, self.allow_truncated, self.unit)
        equivalence = Equivalence(self.equivalence, self.extract, runtime)
        sets = self._sample_sets(equivalence)

        # Numbers have no words to share.
        normalize = None if self.extract in ("last_number", "boxed") else equivalence.normalize
        rows, faults = [], []
        for sample_set in sets:
            scores, faults_of_scores = sample_set.score(normalize, self.score)
            for name in _ENTROPIES.intersection(scores):
                scores[name] /= NATS_PER[self.unit]
            rows.append(scores)
            faults.append(sample_set.failure_warnings() + faults_of_scores)
        items = Items(score_table(self._score_names(), rows))
        predictions = [sample_set.prediction for sample_set in sets]

        def details(_: GateDecisions | None) -> dict[str, Any]:
            return {"prompts": [sample_set.details(self.equivalence == "json") for sample_set in sets]}

        def particulars() -> list[_Particulars]:
            reads_questions = self.equivalence == "nli"
            questions = [prompt.question if reads_questions else None for prompt in self.prompts]
            return list(map(_Particulars, faults, predictions, questions))

        return Measurement(
            items,
            self._default_score(items, predictions, runtime),
            prediction=[prediction.text for prediction in predictions],
            details=details,
            counts={"n_samples": max(len(prompt.sampled) for prompt in self.prompts)},
            warnings=as_warnings(faults, "prompts")
            + self._ignore_warnings(predictions)
            + equivalence.warnings,
            device=self._text_model(runtime).device if self.uses_models() else "cpu",
            particulars=particulars,
        )

    def _sample_sets(self, equivalence: Equivalence) -> list[SampleSet]:
        """Read each prompt's answers, and give them their meanings unless the prompt has its own clusters."""
        reader = self._reader
        generation_sets, answer_sets, to_cluster = [], [], []
        for prompt in self.prompts:
            generations = [generation.if_finished(self.allow_truncated) for generation in prompt.generations]
            answers = list(map(reader.read, generations))
            generation_sets.append(generations)
            answer_sets.append(answers)
            to_cluster.append([] if prompt.clusters else answers)
        meaning_sets = equivalence.meanings_of(to_cluster, [prompt.question for prompt in self.prompts])
        by_prompt = zip(self.prompts, generation_sets, answer_sets, meaning_sets, strict=True)
        return [
            SampleSet(prompt, generations, answers, prompt.clusters or meanings, reader)
            for prompt, generations, answers, meanings in by_prompt
        ]

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        """Rebuild a measurement from what the audit kept, with all that `judge` needs of it."""
        if self.choices is not None:  # the particulars are then just the faults
            return Measurement(
                items, "max_prob_inv", prediction, warnings=as_warnings(particulars, "prompts")
            )
        of_prompts = [_Particulars.read(*stored) for stored in particulars]
        answers = [prompt.answer for prompt in of_prompts]
        warnings = as_warnings((prompt.faults for prompt in of_prompts), "prompts")
        return Measurement(
            items,
            self._default_score(items, answers, runtime),
            prediction,
            warnings=warnings + self._ignore_warnings(answers),
            particulars=lambda: of_prompts,
        )

    def _ignore_warnings(self, predictions: Sequence[Answer]) -> list[str]:
        """Warn of pointers that may be misspelt. What they were meant to name then still counts."""
        unmatched = self._reader.unmatched_in(predictions)
        if not unmatched:
            return []
        named = excerpt(", ".join(unmatched), 200)
        return [Message("No prediction has anything at ", named, ", which ", Option("ignore"), " names.")]

    def _default_score(self, items: Items, predictions: Sequence[Answer], runtime: Runtime) -> str:
        """Choose the score that is the uncertainty when the request names none.

        It is `value_nll` for lone answers that are part of a reply, or that nothing else can score.
        """
        forms = self.forms(runtime)
        if any(form.n_samples + form.has_answer > 1 for form in forms):
            return "disagreement"
        usual = _score_of_lone_replies(forms)
        if tokens.VALUE_NLL not in items.scores:
            return usual
        has_value = ~np.isnan(items.scores[tokens.VALUE_NLL])
        if (has_value & np.isnan(items.scores["mean_nll"])).any():
            return tokens.VALUE_NLL
        makes_calls = any(prediction.is_calls for prediction in predictions)
        is_part = self.pointer is not None or self.ignore is not None or makes_calls
        # Log-probs whose tokens are not named still score the whole reply.
        if is_part and (has_value.any() or np.isnan(items.scores[usual]).all()):
            return tokens.VALUE_NLL
        return usual

    def _score_names(self) -> list[str]:
        """List the scores that the reply shows, which are those that any prompt may have."""
        names = [*samples.AGREEMENT_SCORES]
        if any(map(_has_answer_or_logprobs, self.prompts)):
            names += [*samples.MASS_SCORES, *tokens.TOKEN_SCORES, tokens.VALUE_NLL]
        if any(prompt.groups for prompt in self.prompts):
            names += samples.GROUP_SCORES
        return names

    def auto_score(self, measured: Measurement) -> str | None:
        """Choose the score for `score: "auto"`. This never looks at which answers are right."""
        if self.choices is not None:
            return "margin_inv"
        if measured.default_score != "disagreement":
            return measured.default_score
        return _best_score_of_samples(measured.items.scores)

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        """Judge a prediction right if it is equivalent to an accepted answer, or makes the accepted calls."""
        if self.choices is not None:
            return judge_choices(measured.items, self.choices, labels)
        assert measured.particulars is not None
        of_prompts = measured.particulars()
        answers = [prompt.answer for prompt in of_prompts]
        accepted = read_accepted_answers(labels, len(answers), self._may_be_json)
        correct = judge_answers(
            answers,
            accepted,
            [prompt.question for prompt in of_prompts],
            self._reader,
            Equivalence(self.equivalence, self.extract, runtime),
            self.label_match,
        )
        if self.label_match == "contains":  # it comes first, since a refusal shows only the first warnings
            remarks = remarks_on_letters(answers, accepted, correct)
            measured.warnings[:] = dict.fromkeys(remarks + measured.warnings)
        return Truth.of(correct)

    def fingerprints(self) -> Sequence[Hashable]:
        """Return what tells an exact copy of each prompt, or None for one whose copies cannot be told."""
        return list(map(_fingerprint, self.prompts))


def _fingerprint(prompt: Prompt) -> Hashable:
    # Short answers recur by nature, but not with the same question or log-probs.
    if not prompt.question and not any(generation.logprob for generation in prompt.generations):
        return None
    written = tuple((generation.text, repr(generation.logprob)) for generation in prompt.generations)
    return prompt.question, written


def _has_answer_or_logprobs(prompt: Prompt) -> bool:
    return prompt.answer is not None or any(sample.logprob is not None for sample in prompt.sampled)


def _seconds_to_find_tokens(generation: Generation) -> float:
    """Estimate what `value_nll` and `field_nll` take, if this generation is the prediction."""
    if generation.listing is None:
        return 0.0
    answer = generation.tool_calls or generation.text or ""
    may_have_fields = "{" in answer or "[" in answer
    return 3e-4 + 3e-6 * len(generation.listing.tokens) + 5e-6 * len(answer) * may_have_fields


def _score_of_lone_replies(forms: Sequence[PromptForm]) -> str:
    """Choose a score of whole replies for prompts of one generation each, by the log-probs that they have."""
    if any(form.has_token_logprobs for form in forms):
        return "mean_nll"
    if not any(form.has_answer for form in forms):
        return "disagreement"
    if any(form.has_finite_logprob for form in forms):
        return "answer_nll"
    return "mean_nll"


def _best_score_of_samples(scores: Mapping[str, Floats]) -> str:
    """Choose `unexplained_mass` for short answers with log-probs, and else a score of agreement.

    Where samples are mostly all unlike each other, that is the one that compares their words.
    """
    scorable = ~np.isnan(scores["disagreement"])
    if not scorable.any():
        return "disagreement"
    if "unexplained_mass" in scores:
        mass = scores["unexplained_mass"][scorable]
        if np.isnan(mass).mean() <= _MOST_LOST and np.nanmedian(mass) < _SATURATED:
            return "unexplained_mass"
    all_differ = scores["semantic_entropy_norm"][scorable] > _SATURATED
    if all_differ.mean() > 0.5:
        return "lexical_spread"
    return "disagreement"
