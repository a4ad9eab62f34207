from collections.abc import Hashable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field, JsonValue

from demur.errors import Message, Option, excerpt
from demur.reading.cost import Cost
from demur.reading.formats.completions.generation import Generation
from demur.reading.wire.fields import one_message
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import Reads, Traits, any_of
from demur.scoring.items.truth import Truth
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.labels import name_numbers
from demur.scoring.kinds.language.accepted import read_accepted_answers
from demur.scoring.kinds.language.agreement import SampleSet
from demur.scoring.kinds.language.answers import Answer, Exact, Reading
from demur.scoring.kinds.language.best_score import best_score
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
from demur.scoring.kinds.measurement import Measurement, score_table
from demur.scoring.runtime import ModelSlot, Runtime
from demur_core.errors import InputError
from demur_core.language import json_values, samples, tokens
from demur_core.language.extraction import Extract
from demur_core.row_scores import NATS_PER

_NOT_A_SETTING = 'must be a number, or "default"'
_ENTROPIES = samples.ENTROPIES | {"mean_top_entropy"}


def _as_pointer(pointer: str) -> str:
    if not json_values.is_pointer(pointer):
        raise InputError((), "must be a JSON pointer, such as /address/city or /items/0")
    return pointer


_Pointer = Annotated[str, Field(max_length=1000), AfterValidator(_as_pointer)]


def _as_ignored(pointers: list[str]) -> list[str] | None:
    """Put them in one order, since a calibration compares its own with a request's."""
    if "" in pointers:
        raise InputError((), "must name parts of the answer, and the empty pointer names all of it")
    return sorted(set(pointers)) or None


_Ignored = Annotated[list[_Pointer], Field(max_length=100, fail_fast=True), AfterValidator(_as_ignored)]


class _Particulars(NamedTuple):
    """What is known of a prompt beyond its scores."""

    faults: list[str]
    answer: Answer  # the prediction, as labels are compared with it
    question: str | None  # where `nli` reads it

    @classmethod
    def read(cls, faults: list[str], answer: list[Any], question: str | None) -> Self:
        """Read them back from plain lists."""
        text, exact, *others = answer
        return cls(faults, Answer(text, exact and Exact(*exact), *others), question)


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
    def is_outdated(cls, revision: int, options: Mapping[str, JsonValue], scores: Sequence[str]) -> bool:
        """Revision 1 cut extracted answers up, counted end tokens, and had one cosine for all models.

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
        per_letter = 2e-6 + 6e-6 * self._may_be_json + 4e-6 * (self.label_match == "contains")
        per_letter_of_calls = 8e-6 + 6e-6 * (self.ignore is not None)
        seconds = 0.0
        for prompt in self.prompts:
            seconds += 2e-4 + (0 if self.choices is None else 5e-4 + 5e-6 * len(self.choices))
            seconds += max(map(_seconds_to_find_tokens, prompt.candidates))
            for each in prompt.generations:
                seconds += 3e-4 if prompt.groups else 3e-5
                seconds += per_letter * len(each.text or "") + per_letter_of_calls * len(
                    each.tool_calls or ""
                )
                seconds += 1e-6 * len(each.token_logprobs)
                seconds += 1e-4 * (each.text or "").count("box") if self.extract == "boxed" else 0
                seconds += sum(2e-6 + 1e-7 * len(top.texts) for top in each.tops[:1] if top) * len(each.tops)
        return Cost(seconds, uses_models=self.uses_models())

    def reply_numbers(self, fields: frozenset[str]) -> int:
        names = name_numbers(self.choices, len(self.prompts), self.calibration is not None)
        return 2 * len(self.prompts) * len(self.choices or ()) + names

    def uses_models(self) -> bool:
        return self.equivalence in ("embedding", "nli")

    def forms(self, runtime: Runtime) -> Sequence[PromptForm]:
        text_model = self._text_model(runtime).get().identity if self.uses_models() else None
        return [PromptForm(prompt, self.allow_truncated, text_model, self) for prompt in self.prompts]

    def traits(self, reads: Reads, runtime: Runtime) -> Traits:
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
    def _reading(self) -> Reading:
        return Reading(self.pointer, self.extract, self.equivalence == "json", self.ignore or ())

    @property
    def _may_be_json(self) -> bool:
        return self.equivalence == "json" or self.pointer is not None or self.ignore is not None

    def _refuse_idle_options(self) -> None:
        """Not while parsing: a calibration may supply some of them."""
        for option in ("equivalence", "extract", "pointer", "ignore", "label_match") if self.choices else ():
            if getattr(self, option) != type(self).model_fields[option].default:
                raise InputError((option,), "does not apply with choices; leave it out")
        if any(f"{self.pointer}/".startswith(f"{ignored}/") for ignored in self.ignore or ()):
            raise InputError(("ignore",), "names all of the value at pointer, which leaves no answer")
        if self.label_match == "contains" and self.equivalence == "json":
            raise InputError(
                ("label_match",), "contains is for text; use a pointer, and leave out equivalence"
            )

    def measure(self, runtime: Runtime) -> Measurement:
        self._refuse_idle_options()
        if self.choices is not None:
            return measure_choices(self.prompts, self.choices, self.allow_truncated, self.unit)
        equivalence, reading = Equivalence(self.equivalence, self.extract, runtime), self._reading
        generation_sets = [
            [each.if_finished(self.allow_truncated) for each in p.generations] for p in self.prompts
        ]
        answer_sets = [list(map(reading.of, generations)) for generations in generation_sets]
        unclustered = [
            [] if p.clusters else found for p, found in zip(self.prompts, answer_sets, strict=True)
        ]
        meaning_sets = equivalence.meanings_of(unclustered, [prompt.question for prompt in self.prompts])

        sets = [
            SampleSet(prompt, generations, answers, prompt.clusters or meanings, reading)
            for prompt, generations, answers, meanings in zip(
                self.prompts, generation_sets, answer_sets, meaning_sets, strict=True
            )
        ]
        is_worded = self.extract not in ("last_number", "boxed")
        scored = [each.score(equivalence.normalize if is_worded else None, self.score) for each in sets]
        for row, _ in scored:
            row.update({name: row[name] / NATS_PER[self.unit] for name in _ENTROPIES if name in row})
        faults = [each.failures() + own for each, (_, own) in zip(sets, scored, strict=True)]

        def particulars() -> list[_Particulars]:
            reads_questions = self.equivalence == "nli"
            return [
                _Particulars(own, each.prediction, prompt.question if reads_questions else None)
                for prompt, each, own in zip(self.prompts, sets, faults, strict=True)
            ]

        items = Items(score_table(self._score_names(), [row for row, _ in scored]))
        predictions = [each.prediction for each in sets]
        return Measurement(
            items,
            self._default_score(items, predictions, runtime),
            prediction=[each.text for each in predictions],
            details=lambda _: {"prompts": [each.details(self.equivalence == "json") for each in sets]},
            counts={"n_samples": max(len(prompt.sampled) for prompt in self.prompts)},
            warnings=as_warnings(faults, "prompts") + self._on_ignore(predictions) + equivalence.warnings,
            device=self._text_model(runtime).device if self.uses_models() else "cpu",
            particulars=particulars,
        )

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        if self.choices is not None:  # the particulars are then just the faults
            return Measurement(
                items, "max_prob_inv", prediction, warnings=as_warnings(particulars, "prompts")
            )
        of_prompts = [_Particulars.read(*each) for each in particulars]
        answers = [each.answer for each in of_prompts]
        return Measurement(
            items,
            self._default_score(items, answers, runtime),
            prediction,
            warnings=as_warnings((each.faults for each in of_prompts), "prompts") + self._on_ignore(answers),
            particulars=lambda: of_prompts,
        )

    def _on_ignore(self, predictions: Sequence[Answer]) -> list[str]:
        """Warn of pointers that may be misspelt. What they were meant to name then still counts."""
        if not (unmatched := self._reading.unmatched_in(predictions)):
            return []
        named = excerpt(", ".join(unmatched), 200)
        return [Message("No prediction has anything at ", named, ", which ", Option("ignore"), " names.")]

    def _default_score(self, items: Items, predictions: Sequence[Answer], runtime: Runtime) -> str:
        """Choose `value_nll` for lone answers that are part of a reply, or that nothing else can score."""
        forms = self.forms(runtime)
        usual = _score_of_whole_replies(forms)
        if tokens.VALUE_NLL not in items.scores or any(
            form.n_samples + form.has_answer > 1 for form in forms
        ):
            return usual
        has_value = ~np.isnan(items.scores[tokens.VALUE_NLL])
        if (has_value & np.isnan(items.scores["mean_nll"])).any():
            return tokens.VALUE_NLL
        makes_calls = any(each.exact and each.exact.form == "calls" for each in predictions)
        is_part = self.pointer is not None or self.ignore is not None or makes_calls
        # Log-probs whose tokens are not named still score the whole reply.
        if is_part and (has_value.any() or np.isnan(items.scores[usual]).all()):
            return tokens.VALUE_NLL
        return usual

    def _score_names(self) -> list[str]:
        names = [*samples.AGREEMENT_SCORES]
        if any(
            p.answer is not None or any(each.logprob is not None for each in p.sampled) for p in self.prompts
        ):
            names += [*samples.MASS_SCORES, *tokens.TOKEN_SCORES, tokens.VALUE_NLL]
        return names + [*samples.GROUP_SCORES] * any(prompt.groups for prompt in self.prompts)

    def auto_score(self, measured: Measurement) -> str | None:
        if self.choices is not None:
            return "margin_inv"
        if measured.default_score != "disagreement":
            return measured.default_score
        return best_score(measured.items.scores)

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        """Right when the prediction is equivalent to an accepted answer, or makes the accepted tool calls."""
        if self.choices is not None:
            return judge_choices(measured.items, self.choices, labels)
        assert measured.particulars is not None
        of_prompts = measured.particulars()
        answers = [each.answer for each in of_prompts]
        accepted = read_accepted_answers(labels, len(answers), self._may_be_json)
        correct = judge_answers(
            answers,
            accepted,
            [each.question for each in of_prompts],
            self._reading,
            Equivalence(self.equivalence, self.extract, runtime),
            self.label_match,
        )
        if self.label_match == "contains":  # it comes first, since a refusal shows only the first warnings
            remarks = remarks_on_letters(answers, accepted, correct)
            measured.warnings[:] = dict.fromkeys(remarks + measured.warnings)
        return Truth.of(correct)

    def fingerprints(self) -> Sequence[Hashable]:
        """Short answers recur by nature, but not with the same question or log-probs."""
        return [
            (prompt.question, tuple((each.text, repr(each.logprob)) for each in prompt.generations))
            if prompt.question or any(each.logprob for each in prompt.generations)
            else None
            for prompt in self.prompts
        ]


def _seconds_to_find_tokens(generation: Generation) -> float:
    """Estimate what `value_nll` and `field_nll` take, if this generation is the prediction."""
    if generation.listing is None:
        return 0.0
    answer = generation.tool_calls or generation.text or ""
    may_have_fields = "{" in answer or "[" in answer
    return 3e-4 + 3e-6 * len(generation.listing.tokens) + 5e-6 * len(answer) * may_have_fields


def _score_of_whole_replies(forms: Sequence[PromptForm]) -> str:
    """Choose agreement where a prompt has several generations, and else what a lone one's log-probs allow."""
    if any(form.n_samples + form.has_answer > 1 for form in forms):
        return "disagreement"
    if any(form.has_token_logprobs for form in forms):
        return "mean_nll"
    if not any(form.has_answer for form in forms):
        return "disagreement"
    return "answer_nll" if any(form.has_finite_logprob for form in forms) else "mean_nll"
