"""Scores multiple choice: a reply's first token is read as a classifier's row.

`SamplesRequest` comes here when it has `choices`. An *option* is one of those as trimmed text, and its *mass*
is the probability that the first position's top tokens give it. The masses, scaled to sum to 1, are scored as
class probabilities. A reply whose first token cannot stand for its choice is not scored.
"""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field

from demur.errors import excerpt
from demur.reading.formats.completions.generation import Generation
from demur.reading.formats.completions.logprobs import ROUNDING, TopTokens, is_measured, trimmed
from demur.reading.wire.fields import AlsoAsTensor, Identifier
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import ClassView
from demur.scoring.kinds.labels import judge_classes
from demur.scoring.kinds.language.accepted import listed_labels
from demur.scoring.kinds.language.faults import as_warnings, failure_warnings
from demur.scoring.kinds.language.prompts import Prompt
from demur.scoring.kinds.measurement import Measurement, rounded_scores
from demur_core import classification
from demur_core.errors import InputError
from demur_core.language import containment, spelling, tokens
from demur_core.row_scores import SCORES, Unit

MAX_CHOICES = 1000

_NO_TOPS = "the reply has no top_logprobs for its first token, or only placeholders, so is not scored"
_NO_OPTION = "no option is among the first token's top_logprobs, or they sum to over 1, so it is not scored"
# With less, the model would rather say something else, and shares of the rest overstate how sure it is.
_LEAST_MASS = 0.5
_TOO_LITTLE = (
    f"the options together hold under {_LEAST_MASS:.0%} of the first token's probability, so the reply is "
    "not scored; ask the model to answer with the option alone"
)
_SPLIT = "an option takes several tokens, so the reply is not scored; use letters as the choices"
_NOT_THE_LIKELIEST = (
    "the served answer is not its most probable option, so has no scores; "
    "use temperature 0, or send the reply as completions and serve the prediction"
)
_NO_CHOICE = "the reply does not begin with an option; serve the prediction, and not its text"
_IN_PROSE = (
    'the reply only begins like an option, as "Cairo" and "A good guess" do, so is not scored; '
    "ask the model to answer with the option alone"
)
# What joins an option to a longer word or number, as in "Cairo", "A's", "1.5", "1,000" and "C++".
_JOINED = re.compile(r"['\u2019./-]?[^\W_]|,\d{3}|[+#]")
# English articles, and the like: "I think", "No one knows". But "A is right" names an option.
_ALSO_WORDS = frozenset({"a", "an", "the", "i", "no"})
_NEXT_WORD = re.compile(r"""[^\S\n]++(?!(?:is|because|seems)\b)["'*\u201c]*+[^\W_]""")
# A token that only begins an option is ignored if its probability is at most this share of the total mass.
_NEGLIGIBLE = 0.01
# A reply in words is searched for its option, within these bounds.
_MOST_OPTIONS_SOUGHT = 30
_MOST_LETTERS = 300


def _distinct(choices: list[str | int]) -> list[str | int]:
    spelt = _as_options(choices)
    if "" in spelt or len(set(spelt)) < len(spelt):
        raise InputError((), "must not be blank, and must differ once trimmed")
    return choices


Choices = Annotated[
    list[Identifier],
    Field(min_length=2, max_length=MAX_CHOICES, fail_fast=True),
    AlsoAsTensor,
    AfterValidator(_distinct),
]


def _as_options(choices: Sequence[str | int]) -> list[str]:
    return [str(choice).strip() for choice in choices]


def first_top(generation: Generation) -> TopTokens | None:
    """Return the top tokens where the reply begins, with the sampled one among them once."""
    if generation.first_token is None:
        return None
    return generation.first_token.top_with_itself


def n_top_asked(generation: Generation) -> int | None:
    """Return how many `top_logprobs` the reply was asked for, or None if that cannot be told."""
    token, top = generation.first_token, first_top(generation)
    if token is None or top is None:
        return None
    if not is_measured(token.logprob):
        return len(top.texts)
    # A sampled token that comes last may be one of those asked for, or one more that was added to them.
    n_likelier = sum(logprob > token.logprob + ROUNDING for logprob in top.logprobs)
    if n_likelier > 0 and n_likelier == len(top.texts) - 1:
        return None
    return len(top.texts)


class _Row(NamedTuple):
    """Holds what one reply says of the options."""

    masses: Sequence[float] = ()  # empty where it cannot be scored
    written: int | None = None  # the option that the reply's text gives
    fault: str | None = None


def _read_row(generation: Generation, options: list[str]) -> _Row:
    """Read each option's mass from a reply's first position, or the fault that keeps it from being scored."""
    top = first_top(generation)
    if top is None:
        return _Row(fault=_NO_TOPS)
    top_texts = top.trimmed
    masses = tokens.option_masses(top_texts, top.logprobs, options)
    total = sum(masses)
    if not total > 0:  # it may be NaN
        return _Row(fault=_NO_OPTION)
    text = generation.text or ""
    # It is empty where the tokens are not named.
    first_token = next(filter(None, map(trimmed, generation.tokens or ())), "")
    written = _written_option(text, first_token, options)

    # An option takes several tokens if the reply wrote it so, or if a likely token begins one with no mass.
    if written is not None and first_token:
        option = options[written]
        if option != first_token and option.startswith(first_token):
            return _Row(fault=_SPLIT)
    unseen = [option for option, mass in zip(options, masses, strict=True) if mass == 0]
    for token, logprob in zip(top_texts, top.logprobs, strict=True):
        is_likely_other = token and math.exp(logprob) > _NEGLIGIBLE * total and token not in options
        if is_likely_other and any(option.startswith(token) for option in unseen):
            return _Row(fault=_SPLIT)

    if _only_spells_an_option(text, first_token, options):
        return _Row(fault=_IN_PROSE)
    if total < _LEAST_MASS and not math.isclose(total, _LEAST_MASS):
        return _Row(fault=_TOO_LITTLE)
    if first_token and first_token not in options:
        return _Row(masses, written, _NO_CHOICE)
    return _Row(masses, written)


def _only_spells_an_option(text: str, first_token: str, options: list[str]) -> bool:
    """Say whether the reply only begins with an option's letters, as "Cairo" and "A good guess" do."""
    text = text.lstrip()
    # Where the tokens are not named, any option that the text begins with may have been the first.
    begun = [option for option in options if text.startswith(option) and first_token in ("", option)]
    return bool(begun) and all(_runs_on(option, text[len(option) :]) for option in begun)


def _runs_on(option: str, rest: str) -> bool:
    """Say whether what follows makes the option a part of a word or a number, or a word of a sentence."""
    if option.casefold() in _ALSO_WORDS and _NEXT_WORD.match(rest):
        return True
    joined = _JOINED.match(rest)
    if joined is None:
        return False
    letter = joined[0][-1]
    is_unspaced_script = letter.isalpha() and letter.lower() == letter.upper()  # a new word may begin there
    return not is_unspaced_script


def _written_option(text: str, first_token: str, options: list[str]) -> int | None:
    """Return the index of the option that the reply's text gives, or None if it gives none or several."""
    bare = spelling.without_punctuation(text)
    for said in (bare, first_token):
        if said in options:
            return options.index(said)
    if len(options) > _MOST_OPTIONS_SOUGHT:
        return None
    prose = containment.SearchableText(text[:_MOST_LETTERS])
    mentioned = [
        number
        for number, option in enumerate(options)
        if option.casefold() == bare.casefold() or prose.mentions(option)
    ]
    return mentioned[0] if len(mentioned) == 1 else None


def measure_choices(
    prompts: Sequence[Prompt], choices: list[str | int], allow_truncated: bool, unit: Unit
) -> Measurement:
    """Score each prompt's one reply as a classifier's row over the choices."""
    options = _as_options(choices)
    probs = np.full((len(prompts), len(options)), np.nan)
    served = np.full(len(prompts), -1)  # the option that a served answer's text gives, where it gives one
    faults = []
    for number, prompt in enumerate(prompts):
        if len(prompt.generations) != 1:
            problem = (
                f"has {len(prompt.generations)} generations; choices reads one reply, so send no samples"
            )
            raise InputError(("prompts", number), problem)
        generation = prompt.generations[0].if_finished(allow_truncated)
        row = _read_row(generation, options)
        row_faults = [row.fault] if row.fault else []
        if not row.masses:  # a reply that failed is the better explanation
            faults.append(failure_warnings([generation], "the reply") or row_faults)
            continue
        faults.append(row_faults)
        probs[number] = np.divide(row.masses, math.fsum(row.masses))
        if prompt.answer is not None and row.written is not None:
            served[number] = row.written

    known = ~np.isnan(probs[:, 0])
    table = np.full((len(SCORES), len(prompts)), np.nan)
    predicted = np.zeros(len(prompts), np.int64)
    if known.any():
        result = classification.score_probs(probs[known], unit)
        predicted[known] = result.prediction
        probs[known] = result.probs
        table[:, known] = result.scores.table
    # The scores are those of the likeliest option. A served answer that names a less likely one gets none.
    for number in np.flatnonzero((served >= 0) & (served != predicted)).tolist():
        if probs[number, served[number]] < probs[number].max():
            table[:, number] = np.nan
            faults[number].append(_NOT_THE_LIKELIEST)
        predicted[number] = served[number]

    view = ClassView(probs, predicted, choices)
    return Measurement(
        Items(rounded_scores(SCORES, table), classes=view),
        "max_prob_inv",
        prediction=[
            name if is_known else None for name, is_known in zip(view.named(predicted), known, strict=True)
        ],
        moments={"probs": probs, "mean": probs},
        unknown=None if known.all() else ~known,
        counts={"n_samples": max(len(prompt.sampled) for prompt in prompts), "n_classes": len(options)},
        warnings=as_warnings(faults, "prompts"),
        particulars=lambda: faults,
    )


def judge_choices(items: Items, choices: list[str | int], labels: Any) -> Truth:
    """Judge each prediction against its label, which is one of the choices.

    A label's case and punctuation do not count, unless they tell two choices apart.
    """
    by_spelling = dict(zip(_as_options(choices), choices, strict=True))
    by_loose_spelling = {spelling.normalize(text): choice for text, choice in by_spelling.items()}
    named = []
    for number, label in enumerate(listed_labels(labels, len(items), "items")):
        if isinstance(label, list) and len(label) == 1:
            label = label[0]
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        text = str(label).strip()
        labelled = by_spelling.get(text)
        if labelled is None and len(by_loose_spelling) == len(choices):
            labelled = by_loose_spelling.get(spelling.normalize(text))
        if labelled is None or not isinstance(label, str | int | float):
            raise InputError(
                ("labels", number), f"must be one of the choices: {excerpt(', '.join(by_spelling))}"
            )
        named.append(labelled)
    return judge_classes(items, named)
