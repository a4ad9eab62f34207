"""Labels inside sentences, JSON values, units, and claims against passages."""

import json
import math
import random

import numpy as np
import pytest
from scipy import stats

from demur_core.language import containment, json_values, passages, tokens
from demur_core.language.last_number import last_number, last_quantity


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("The capital is Paris.", "paris"),
        ("**Paris**, of course!", "Paris"),
        ("It is Paris, not Lyon.", "Paris"),
        ("It's not Lyon, it's Paris.", "Paris"),
        ("Not Lyon but Paris.", "Paris"),
        ("No, Paris.", "Paris"),
        ("There is no doubt that it is Paris.", "Paris"),
        ("It is Paris, which is not on the coast.", "Paris"),
        ("They met in The Hague.", "the hague"),
        ("It is in St. Louis.", "St. Louis"),
        ("She wrote Never Let Me Go.", "Never Let Me Go"),
        ("I like Tom and Jerry.", "Tom and Jerry"),
        ("It costs $1,200.00.", "1200"),
        ("There are twenty-five.", "25"),
        ("It rose by 60 percent.", "60%"),
        ("It fell to -5.", "-5"),
        ("About 3/4 of it.", "3/4"),
        ("On July 4, 1776.", "1776"),
        ("**B.**", "b"),
        ("It is vitamin A, I think.", "vitamin A"),
        ("No, it does not.", "no"),
        ("首都是北京。", "北京"),
    ],
)
def test_a_label_that_a_sentence_gives(text, label):
    assert containment.SearchableText(text).contains(label)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("It was 1512.", "15"),
        ("A Parisian.", "Paris"),
        ("York is new.", "New York"),
        ("John Doe and Jane Smith.", "John Smith"),
        *(
            (f"It is {number}.", "5")
            for number in ("-5", "5.5", "0.5", "1/5", "5%", "3-5", "2^5", "5 million")
        ),
        *(
            (f"It is {number}.", "5")
            for number in ("5 1/2", "5½", "5:30", "twenty-five", "5k", "minus 5", "5!")
        ),
        ("It is more than 5.", "5"),
        ("It is at most 5.", "5"),
        ("It is C++.", "C"),
        ("It is a cat.", "A"),
        ("A good guess is B.", "A"),
        ("It's B.", "S"),
        ("B. A leaf makes sugar.", "A"),
        ("The answer is B.", "(B)"),
        ("Γ. Δ is too small.", "Δ"),
        ("It is not Paris.", "Paris"),
        ("It isn't in Paris.", "Paris"),
        ("Paris, France is not the capital.", "Paris"),
        ("It is not Lyon, Paris or Nice.", "Paris"),
        ("Lyon rather than Paris.", "Paris"),
        ("Lyon, not Paris.", "Paris"),
        ("Paris is wrong.", "Paris"),
        ("Some say Paris, but that is not true.", "Paris"),
        ("Is it Paris? No. It is Lyon.", "Paris"),
        ("It is non-toxic.", "toxic"),
        ("The request is Not Approved.", "Approved"),
        ("It is no less than 5.", "5"),
        ("It is Oslo [1].", "1"),
        ("Yes, no problem.", "no"),
        ("首都不是北京。", "北京"),
        ("Anything.", "..."),
    ],
)
def test_a_label_that_a_sentence_does_not_give(text, label):
    assert not containment.SearchableText(text).contains(label)


def random_value(rng, depth=0):
    shape = rng.choice(["leaf"] * (1 + 2 * depth) + ["list", "object"])
    if shape == "leaf":
        return rng.choice([0, 1, 1.5, "1", "a", "A", True, False, None])
    values = [random_value(rng, depth + 1) for _ in range(rng.randint(0, 2))]
    return values if shape == "list" else dict(zip(rng.sample(["0", "a/b", "~"], 2), values, strict=False))


def leaves(value, pointer=""):
    """Each with the types of its parents, since the key "0" is not the index 0."""
    if not isinstance(value, dict | list) or not value:
        return {pointer: repr(value)}
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        below: f"{type(value)}{leaf}"
        for key, each in pairs
        for below, leaf in leaves(each, f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}").items()
    }


def test_json_values_and_their_fields_agree_as_their_flattened_leaves_do():
    rng = random.Random(0)
    for _ in range(500):
        values = [random_value(rng) for _ in range(4)]
        parsed = [json_values.parse(json.dumps(each, indent=rng.choice([None, 1]))) for each in values]
        own, *others = map(leaves, values)
        assert [json_values.spell(each) == json_values.spell(parsed[0]) for each in parsed[1:]] == [
            other == own for other in others
        ]
        assert json_values.field_agreement(parsed[0], parsed[1:], 5, 999) == {
            pointer: sum(other.get(pointer) == leaf for other in others) / 5 for pointer, leaf in own.items()
        }
        for pointer in own:
            assert not json_values.spell(json_values.at_pointer(parsed[0], pointer))[1:-1].count(",")


def test_json_numbers_keep_every_digit():
    assert len({json_values.parse(text) for text in ("100", "1e2", "100.00", "0.1E3")}) == 1
    close = ("0.1", "0.10000000000000001", "9007199254740992.0", "9007199254740993.0", "1e400", "1e401")
    assert len(set(map(json_values.parse, close))) == len(close)


@pytest.mark.parametrize(
    "text",
    ['{"a": 1, "a": 2}', "NaN", "{'a': 1}", "[1] [2]", '"\\ud800"', "1e" + "9" * 30, "[" * 200 + "]" * 200],
)
def test_what_is_not_certainly_json(text):
    with pytest.raises(ValueError, match=r"."):
        json_values.parse(text)


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("It is 5 km.", "km"),
        ("It is 5 Kilometres away.", "km"),
        (r"So $5 \text{ cm}$.", "cm"),
        ("It is **5** meters.", "m"),
        ("It is 5 m^2.", "m^2"),
        ("It is 5 square metres.", "m^2"),
        ("It goes 5 km/h.", "km/h"),
        ("It goes 5 kilometers per hour.", "km/h"),
        ("It costs $5.", "$"),
        ("It costs 5 dollars a day.", "$"),
        ("It costs €5.", "€"),
        ("It is 5°C.", "°c"),
        ("答案是5千米。", "km"),
        ("So $5$.", None),
        ("So $5$ km.", "km"),
        ("It is 5 men.", None),
        ("It is 5 in all.", None),
    ],
)
def test_the_unit_that_last_number_leaves_out(text, unit):
    assert last_quantity(text) == ("5", unit)


@pytest.mark.parametrize("bound", ["at most 5", "at least 5", "up to 5", "no more than 5", "5 at most"])
def test_a_bound_is_part_of_its_number(bound):
    assert last_number(f"We get {bound}.") == bound
    assert last_number("At least we know that it adds up to 5.") == "5"


def test_top_entropy_is_that_of_the_listed_tokens_and_the_remainder():
    rng = np.random.default_rng(0)
    rows = [rng.dirichlet(np.ones(size)) for size in rng.integers(2, 22, 50)]
    entropy = tokens.mean_top_entropy([np.log(row[:-1]) for row in rows])
    assert entropy == pytest.approx(np.mean([stats.entropy(row) for row in rows]))
    assert tokens.mean_top_entropy([[0, -9999, -math.inf]]) == 0
    for unusable in ([], [[-1], []], [[-0.1, -0.1]], [[1e300]], [[math.nan]]):
        assert math.isnan(tokens.mean_top_entropy(unusable))


SOURCES = [
    "Returns are free within thirty days. Sale items, which are marked red, cannot be returned.",
    "Our office is in Berlin. Alice Weber signed the lease in March, but did not pay the deposit.",
    "Support answers within 14 hours. We ship to Paris. Delivery is free for members but not for guests.",
    "Some say that the paint is safe, but that is not true. The glue is non-toxic. It sold 3, 000 tubes.",
]


@pytest.mark.parametrize(
    ("claim", "least"),
    [
        ("Returns are free within thirty days.", 1),
        ("returns are free within 30 days [1]", 1),
        ("Our office is in Berlin. We ship to Paris.", 1),
        ("Alice Weber signed the lease in March.", 1),
        ("Delivery is free for members.", 1),
        ("Sale items cannot be returned.", 0.8),
        ("Alice Weber did not pay the deposit.", 0.8),
        ("The glue is not toxic.", 0.4),
        ("It sold 3,000 tubes.", 0.5),
        ("Customers can have free returns within 30 days.", 0.3),
    ],
)
def test_a_claim_that_some_passage_bears_out(claim, least):
    assert passages.lexical_support([claim], SOURCES)[0] >= least - 1e-12


@pytest.mark.parametrize(
    "claim",
    [
        "Our office is in Rome.",
        "Our office is in Paris.",
        "Rome has our office.",
        "Carol Weber signed the lease in March.",
        "Alice Weber signed the lease in May.",
        "Returns are free within sixty days.",
        "Returns are free within 14 days.",
        "Returns are not free within thirty days.",
        "Sale items can be returned.",
        "Alice Weber did pay the deposit.",
        "Delivery is free for guests.",
        "Delivery is not free for members.",
        "The paint is safe.",
        "The glue is toxic.",
        "Our office is in Berlin. We ship to Rome.",
    ],
)
def test_a_claim_that_changes_a_name_a_number_or_a_negation(claim):
    assert passages.lexical_support([claim], SOURCES)[0] < 0.25


def test_a_claim_joined_from_two_sentences_has_less_support_than_either():
    joined, empty = passages.lexical_support(["Our office is in Berlin and signed the lease.", "?"], SOURCES)
    assert 0.5 < joined < 0.85
    assert math.isnan(empty)
    assert passages.lexical_support(["We ship."], []).tolist() == [0]


def test_the_model_is_not_asked_about_a_name_that_no_passage_has():
    asked = []

    def entailment(pairs):
        asked.extend(pairs)
        return np.array([0.9 if "office" in premise else 0.2 for premise, _ in pairs])

    claims = ["We work from Berlin.", "We work from Rome."]
    assert passages.entailed_support(claims, SOURCES, entailment).tolist() == [0.9, 0]
    assert {claim for _, claim in asked} == {claims[0]}
    assert passages.entailed_support(claims, [], entailment).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("passage", "same", "other"),
    [
        ("The fee is $5 for members.", "The fee is 5 dollars for members.", "The fee is €5 for members."),
        ("The fee is $5 for members.", "For members the fee is $5.", "The fee is 5% for members."),
        (
            "The dose is < 5 mg for children.",
            "The dose is under 5 mg for children.",
            "The dose is > 5 mg for children.",
        ),
        ("The dose is 5 mg for children.", "For children the dose is 5 mg.", "The dose is 5 g for children."),
        ("The bond is rated A- today.", "Today the bond is rated A-.", "The bond is rated A+ today."),
        ("The balance is -$40 today.", "Today the balance is -$40.", "The balance is $40 today."),
        (
            "The store opens at 9 daily.",
            "Based on this, the store opens at 9 daily.",
            "Tesco opens at 9 daily.",
        ),
        ("Shipping is free for members.", "Delivery is free for members.", "Netflix is free for members."),
        ("Airbus built the plane.", "The plane was built by Airbus.", "Boeing built the plane."),
    ],
)
def test_what_stands_beside_a_number_and_a_first_word_that_is_a_name(passage, same, other):
    kept, changed = passages.lexical_support([same, other], [passage])
    assert (kept > 0.25, changed) == (True, 0)
