"""The `claims` kind: long answers, checked sentence by sentence against other samples or source passages.

A *response* is one long answer, and each of its claims is an item. A claim's `support` runs from 0 to 1, and
the score that is gated is `doubt`, which is 1 less that. The maths is in `demur_core.language`.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, JsonValue, model_validator

from demur.reading.cost import Cost
from demur.reading.formats.completions.generation import Generation
from demur.reading.formats.completions.samples import read_sample
from demur.reading.wire.fields import Schema, at_path, one_of
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import GateDependencies, Traits, any_of
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import Bundles
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.language.accepted import read_true_statements
from demur.scoring.kinds.language.equivalence import MAX_NLI_PAIRS, check_pairs
from demur.scoring.kinds.language.faults import as_warnings, failure_warnings
from demur.scoring.kinds.language.prompts import AllowTruncated, Samples
from demur.scoring.kinds.language.traits import model_traits, models_of
from demur.scoring.kinds.measurement import GateDecisions, Measurement
from demur.scoring.runtime import Runtime
from demur_core.arrays import Floats
from demur_core.caching import computed_once
from demur_core.errors import InputError
from demur_core.language import claims, passages, spelling
from demur_core.language.meanings import ENTAILED
from demur_core.language.sentences import sentence_spans
from demur_core.rounding import rounded

# Chosen on WikiBio, so that under a quarter of the accurate sentences are flagged.
DEFAULT_THRESHOLDS = {"lexical": 0.25, "nli": 0.0006}
# Against passages, where a paraphrase is usual: lexical flags about one supported claim in twenty on QAGS.
PASSAGE_THRESHOLDS = {"lexical": 0.25, "nli": 0.0006}


class _Claim(NamedTuple):
    """One claim of a response."""

    text: str
    span: tuple[int, int] | None = None  # in the response's text, unless the claims were sent apart


# One long answer, with the samples or the passages against which it is checked.
class Response(Schema):
    text: str | None = Field(default=None, description="Split into sentences, unless `claims` is given.")
    claims: list[str] | None = Field(default=None, fail_fast=True)
    samples: Samples | None = Field(default=None, description="Other replies to the same prompt.")
    passages: list[str] | None = Field(
        default=None, fail_fast=True, description="Or sources. A claim needs support from one of them."
    )

    @model_validator(mode="after")
    def _has_something_to_check_against(self) -> Self:
        one_of(self, "samples", "passages")
        return self

    @property
    def other_texts(self) -> list[str | None]:
        """The texts against which the claims are checked."""
        return [*(self.passages or ()), *(sample.text for sample in self.samples or ())]

    @computed_once
    def reply(self) -> Generation:
        """The generation in `text`, which may be a server's whole reply that was stored as JSON."""
        with at_path("text"):
            return read_sample(self.text)

    def read_claims(self, allow_truncated: bool) -> list[_Claim]:
        """Return the claims that were sent, or else the sentences of the text."""
        if self.claims is not None:
            return [_Claim(claim) for claim in self.claims]
        if "text" not in self.model_fields_set:  # a null text is a refusal, and has no claims
            raise InputError(("text",), "is required, or else claims")
        text = self.reply.if_finished(allow_truncated).text or ""
        return [_Claim(text[start:end], (start, end)) for start, end in sentence_spans(text)]


def _warnings_of_no_text(generations: list[Generation], subject: str) -> list[str]:
    """Say why any of these generations has no text to compare, once for each cause."""
    warnings = failure_warnings(generations, subject)
    if any(generation.tool_calls for generation in generations):
        warnings.append(f"{subject} is a tool call and has no text, so counts as failed")
    return warnings


def _summary(texts: list[str], support: Floats, threshold: float) -> dict[str, Any]:
    """Return a response's mean support, and those of its claims that have less than the threshold."""
    known = support[~np.isnan(support)]
    return {
        "reliability": float(known.mean()) if len(known) else None,
        "fabricated": [text for text, value in zip(texts, support, strict=True) if value < threshold],
    }


class _ResponseForm(NamedTuple):
    """What a response was like, without its text. Its traits are made from this."""

    n_samples: int
    answer_model: str | None
    sample_models: list[str]
    text_model: str | None


def _warnings(faults: Iterable[list[str]], support: Floats) -> list[str]:
    warnings = as_warnings(faults, "responses")
    if np.isnan(support).any():
        warnings.append("A claim with no words, or too long for the model, has no score.")
    return warnings


class ClaimsRequest(ScoreRequest):
    """Long answers, checked sentence by sentence against other samples or sources. An item is a claim."""

    kind_name = "claims"
    bundles_of_items = ("response", "claims")
    data_fields = ("responses",)
    kept_options = ("unit", "corroboration", "allow_truncated")
    scoring_revision = 2
    confidences = frozenset({"support"})
    example: ClassVar = {
        "responses": [
            {
                "text": "The Nile flows north. It freezes every winter.",
                "samples": ["The Nile flows north through Egypt.", "The Nile is long and flows north."],
            }
        ]
    }

    responses: list[Response] = Field(min_length=1, fail_fast=True)
    corroboration: Literal["lexical", "nli"] = "lexical"
    threshold: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Claims with less support are listed as `fabricated`. It moves no decision.",
    )
    allow_truncated: AllowTruncated = False

    @classmethod
    def is_outdated(cls, revision: int, options: Mapping[str, JsonValue], scores: Sequence[str]) -> bool:
        """Say whether a calibration of an older revision has lost its promise.

        Revision 1 saw contradictions where there were none, so its thresholds would now answer more.
        """
        return revision < 2 and options.get("corroboration") != "nli"

    def measuring_cost(self) -> Cost:
        """Estimate the time to read the texts, and to compare each claim with the others' sentences."""
        seconds = 0.0
        for response in self.responses:
            n_letters = sum(map(len, response.claims or [response.text or ""]))
            others = response.other_texts
            n_other_letters = sum(len(text or "") for text in others)
            # Before a text is split, allow for very short sentences.
            n_claims = n_letters / 10 if response.claims is None else len(response.claims)
            reading_seconds = 5e-4 + 5e-6 * (n_letters + n_other_letters)
            seconds_for_a_claim = 1e-4 + 2e-5 * len(others) + 1e-8 * n_other_letters
            seconds += reading_seconds + n_claims * seconds_for_a_claim
        return Cost(seconds, uses_models=self.uses_models())

    def uses_models(self) -> bool:
        return self.corroboration == "nli"

    def forms(self, runtime: Runtime) -> Sequence[_ResponseForm]:
        """Describe each response without its text, for `traits` and for the audit to keep."""
        text_model = runtime.entailment.get().identity if self.uses_models() else None
        forms = []
        for number, response in enumerate(self.responses):
            with at_path("responses", number):
                samples = response.samples or []
                forms.append(
                    _ResponseForm(len(samples), response.reply.model, models_of(samples), text_model)
                )
        return forms

    def traits(self, reads: GateDependencies, runtime: Runtime) -> Traits:
        """Report the number of samples and the models, which a calibration keeps.

        How many passages were retrieved is no trait. It is part of the input, as their length is.
        """
        forms = self.forms(runtime)
        traits: Traits = {"n_samples": any_of(form.n_samples or "none, but passages" for form in forms)}
        if self.uses_models():
            traits["model"] = forms[0].text_model
        return traits | model_traits(forms) | super().traits(reads, runtime)

    def measure(self, runtime: Runtime) -> Measurement:
        """Split each response into claims, and score how far each claim is supported."""
        claim_sets = self._claim_sets()
        thresholds = list(map(self._threshold_for, self.responses))
        supports, summaries, faults = [], [], []
        for number, (response, claim_set) in enumerate(zip(self.responses, claim_sets, strict=True)):
            texts = [claim.text for claim in claim_set]
            samples = [sample.if_finished(self.allow_truncated) for sample in response.samples or ()]
            of_text = []
            if not texts and response.claims is None:
                of_text = _warnings_of_no_text([response.reply.if_finished(self.allow_truncated)], "the text")
            faults.append(of_text + _warnings_of_no_text(samples, "a sample"))
            with at_path("responses", number):
                support = rounded(self._support(texts, response.passages, samples, runtime))
            supports.append(support)
            summaries.append(_summary(texts, support, thresholds[number]))

        def details(decided: GateDecisions | None) -> dict[str, Any]:
            places = []
            for number, claim_set in enumerate(claim_sets):
                places += [{"response": number, "span": claim.span} for claim in claim_set]
            decisions: Sequence[Any] = [None] * len(claim_sets)
            if decided is not None:
                decisions = decided.decisions.on_bundles(len(claim_sets), decided.calibration)
            pairs = zip(summaries, decisions, strict=True)
            responses = [summary | {"decision": decision} for summary, decision in pairs]
            shared_threshold = thresholds[0] if len(set(thresholds)) == 1 else None
            return {"claims": places, "responses": responses, "threshold": shared_threshold}

        support = np.concatenate(supports)
        bundles = Bundles(*self.bundles_of_items, list(map(len, claim_sets)))
        return Measurement(
            Items({"support": support, "doubt": rounded(1 - support)}, bundles=bundles),
            "doubt",
            prediction=[claim.text for claim_set in claim_sets for claim in claim_set],
            details=details,
            counts={"n_responses": len(claim_sets)},
            warnings=_warnings(faults, support),
            device=runtime.entailment.device if self.uses_models() else "cpu",
            particulars=lambda: faults,
        )

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        """Rebuild a measurement from what the audit kept. Its particulars are each response's faults."""
        return Measurement(
            items, "doubt", prediction, warnings=_warnings(particulars, items.scores["support"])
        )

    def _claim_sets(self) -> list[list[_Claim]]:
        """Return each response's claims. Refuse more than an entailment model may be asked to check."""
        claim_sets = []
        n_pairs = 0
        for number, response in enumerate(self.responses):
            with at_path("responses", number):
                claim_set = response.read_claims(self.allow_truncated)
            claim_sets.append(claim_set)
            n_pairs += len(claim_set) * len(response.other_texts)
        if self.uses_models():
            check_pairs(n_pairs, MAX_NLI_PAIRS, "responses")
        return claim_sets

    def _threshold_for(self, response: Response) -> float:
        """Return the support under which a response's claims are listed as fabricated."""
        defaults = DEFAULT_THRESHOLDS if response.passages is None else PASSAGE_THRESHOLDS
        return defaults[self.corroboration] if self.threshold is None else self.threshold

    def _support(
        self, texts: list[str], sources: list[str] | None, samples: list[Generation], runtime: Runtime
    ) -> Floats:
        """Score one response's claims against its passages if it has any, and else against its samples."""
        model = runtime.entailment.get() if self.uses_models() else None
        if sources is not None:
            if model is not None:
                return passages.entailed_support(texts, sources, model)
            return passages.lexical_support(texts, sources)
        sampled = [sample.text for sample in samples]
        if model is not None:
            return claims.entailed_support(texts, sampled, model)
        return claims.lexical_support(texts, sampled)

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        """Judge a claim right if one of its response's true statements is it or, under nli, entails it."""
        assert measured.prediction is not None
        assert measured.items.bundles is not None
        accepted = read_true_statements(labels, measured.items.n_bundles)
        judged = list(zip(measured.prediction, measured.items.bundles.of_item.tolist(), strict=True))
        normalized = [{spelling.normalize(text) for text in texts} for texts in accepted]
        correct = np.array(
            [spelling.normalize(claim) in normalized[response] for claim, response in judged], dtype=np.bool_
        )
        if self.uses_models():
            check_pairs(sum(len(accepted[response]) for _, response in judged), MAX_NLI_PAIRS, "labels")
            for item, (claim, response) in enumerate(judged):
                entailed = runtime.entailment.get()([(text, claim) for text in accepted[response]])
                correct[item] |= (entailed > ENTAILED).any()
        return Truth.of(correct)

    def fingerprints(self) -> Sequence[Hashable]:
        """Return what tells an exact copy of each response: all of its texts."""
        return [
            (response.text, tuple(response.claims or ()), tuple(response.other_texts))
            for response in self.responses
        ]
