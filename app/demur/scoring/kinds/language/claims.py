from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, JsonValue, model_validator

from demur.reading.cost import Cost
from demur.reading.formats.completions.generation import Generation
from demur.reading.formats.completions.samples import read_sample
from demur.reading.wire.fields import Schema, at_path, one_of
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import Reads, Traits, any_of
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import Bundles
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.language.accepted import read_true_statements
from demur.scoring.kinds.language.equivalence import MAX_NLI_PAIRS, check_pairs
from demur.scoring.kinds.language.faults import as_warnings, failures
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
        return [*(self.passages or ()), *(sample.text for sample in self.samples or ())]

    @computed_once
    def reply(self) -> Generation:
        """What `text` holds, which may be a server's whole reply that was stored as JSON."""
        with at_path("text"):
            return read_sample(self.text)

    def spans_and_claims(self, allow_truncated: bool) -> list[tuple[tuple[int, int] | None, str]]:
        if self.claims is not None:
            return [(None, claim) for claim in self.claims]
        if "text" not in self.model_fields_set:  # a null text is a refusal, and has no claims
            raise InputError(("text",), "is required, or else claims")
        text = self.reply.if_finished(allow_truncated).text or ""
        return [((start, end), text[start:end]) for start, end in sentence_spans(text)]


def _without_text(generations: list[Generation], subject: str) -> list[str]:
    """What to say of those that have no text to compare."""
    said = failures(generations, subject)
    if any(each.tool_calls for each in generations):
        said.append(f"{subject} is a tool call and has no text, so counts as failed")
    return said


class _ResponseForm(NamedTuple):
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
        """Revision 1 saw contradictions where there were none, so its thresholds would now answer more."""
        return revision < 2 and options.get("corroboration") != "nli"

    def measuring_cost(self) -> Cost:
        seconds = 0.0
        for response in self.responses:
            own = sum(map(len, response.claims or [response.text or ""]))
            texts = response.other_texts
            others = sum(len(text or "") for text in texts)
            n_claims = own / 10 if response.claims is None else len(response.claims)
            seconds += 5e-4 + 5e-6 * (own + others) + n_claims * (1e-4 + 2e-5 * len(texts) + 1e-8 * others)
        return Cost(seconds, uses_models=self.uses_models())

    def uses_models(self) -> bool:
        return self.corroboration == "nli"

    def forms(self, runtime: Runtime) -> Sequence[_ResponseForm]:
        text_model = runtime.entailment.get().identity if self.uses_models() else None
        forms = []
        for number, response in enumerate(self.responses):
            with at_path("responses", number):
                samples = response.samples or []
                forms.append(
                    _ResponseForm(len(samples), response.reply.model, models_of(samples), text_model)
                )
        return forms

    def traits(self, reads: Reads, runtime: Runtime) -> Traits:
        """How many passages were retrieved is part of the input, as their length is."""
        forms = self.forms(runtime)
        traits: Traits = {"n_samples": any_of(form.n_samples or "none, but passages" for form in forms)}
        if self.uses_models():
            traits["model"] = forms[0].text_model
        return traits | model_traits(forms) | super().traits(reads, runtime)

    def measure(self, runtime: Runtime) -> Measurement:
        found = []
        for number, response in enumerate(self.responses):
            with at_path("responses", number):
                found.append(response.spans_and_claims(self.allow_truncated))
        if self.uses_models():
            pairs = sum(len(each) * len(r.other_texts) for each, r in zip(found, self.responses, strict=True))
            check_pairs(pairs, MAX_NLI_PAIRS, "responses")

        thresholds = list(map(self._threshold_for, self.responses))
        supports, summaries, faults = [], [], []
        for number, (response, each) in enumerate(zip(self.responses, found, strict=True)):
            texts = [claim for _, claim in each]
            others = [sample.if_finished(self.allow_truncated) for sample in response.samples or ()]
            own = (
                []
                if each or response.claims is not None
                else [response.reply.if_finished(self.allow_truncated)]
            )
            faults.append(_without_text(own, "the text") + _without_text(others, "a sample"))
            with at_path("responses", number):
                support = rounded(self._support(texts, response.passages, others, runtime))
            supports.append(support)
            known = support[~np.isnan(support)]
            fabricated = [
                text for text, value in zip(texts, support, strict=True) if value < thresholds[number]
            ]
            summaries.append(
                {"reliability": float(known.mean()) if len(known) else None, "fabricated": fabricated}
            )

        support = np.concatenate(supports)
        places: list[dict[str, Any]] = [
            {"response": n, "span": span} for n, each in enumerate(found) for span, _ in each
        ]
        threshold = thresholds[0] if len(set(thresholds)) == 1 else None
        bundles = Bundles(*self.bundles_of_items, [len(each) for each in found])

        def details(decided: GateDecisions | None) -> dict[str, Any]:
            decisions: Sequence[Any] = [None] * len(found)
            if decided is not None:
                decisions = decided.decisions.on_bundles(len(found), decided.calibration)
            pairs = zip(summaries, decisions, strict=True)
            responses = [summary | {"decision": decision} for summary, decision in pairs]
            return {"claims": places, "responses": responses, "threshold": threshold}

        return Measurement(
            Items({"support": support, "doubt": rounded(1 - support)}, bundles=bundles),
            "doubt",
            prediction=[claim for each in found for _, claim in each],
            details=details,
            counts={"n_responses": len(found)},
            warnings=_warnings(faults, support),
            device=runtime.entailment.device if self.uses_models() else "cpu",
            particulars=lambda: faults,
        )

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        return Measurement(
            items, "doubt", prediction, warnings=_warnings(particulars, items.scores["support"])
        )

    def _threshold_for(self, response: Response) -> float:
        defaults = DEFAULT_THRESHOLDS if response.passages is None else PASSAGE_THRESHOLDS
        return defaults[self.corroboration] if self.threshold is None else self.threshold

    def _support(
        self, texts: list[str], sources: list[str] | None, others: list[Generation], runtime: Runtime
    ) -> Floats:
        model, sampled = (
            runtime.entailment.get() if self.uses_models() else None,
            [each.text for each in others],
        )
        if sources is not None:
            if model is not None:
                return passages.entailed_support(texts, sources, model)
            return passages.lexical_support(texts, sources)
        if model is not None:
            return claims.entailed_support(texts, sampled, model)
        return claims.lexical_support(texts, sampled)

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        """Right when one of the response's accepted statements is the claim or, under nli, entails it."""
        assert measured.prediction is not None
        assert measured.items.bundles is not None
        accepted = read_true_statements(labels, measured.items.n_bundles)
        judged = list(zip(measured.prediction, measured.items.bundles.of_item.tolist(), strict=True))
        spelt = [{spelling.normalize(text) for text in texts} for texts in accepted]
        correct = np.array(
            [spelling.normalize(claim) in spelt[response] for claim, response in judged], dtype=np.bool_
        )
        if self.uses_models():
            check_pairs(sum(len(accepted[response]) for _, response in judged), MAX_NLI_PAIRS, "labels")
            for item, (claim, response) in enumerate(judged):
                correct[item] |= (
                    runtime.entailment.get()([(text, claim) for text in accepted[response]]) > ENTAILED
                ).any()
        return Truth.of(correct)

    def fingerprints(self) -> Sequence[Hashable]:
        return [(each.text, tuple(each.claims or ()), tuple(each.other_texts)) for each in self.responses]
