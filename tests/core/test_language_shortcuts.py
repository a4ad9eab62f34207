"""Plain text skips patterns that cannot match it. Each shortcut must give what the long way gives."""

import random
import re

import pytest

from demur_core.language import contradictions, reasoning, spelling
from demur_core.language.contradictions import Statement

PIECES = r"""The the a A An Paris PARIS not no No never Never isn't non-toxic toxic non profit and but or only
    5 1,200.50 -3 .5 two million 1990-95 mW Mb Mbps x^2 f(x) R-r sin \Delta c++ a1 . , ; ! ' ** _ ( ) B) - =
    [1] (p.3) ^2 Dr. <think> </think> </s> <s> [EOS] analysis assistantfinal é 不 【1】""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def texts():
    rng = random.Random(0)

    def text():
        return "".join(
            piece + rng.choice(["", " ", " "]) for piece in rng.choices(PIECES, k=rng.randint(1, 5))
        )

    return [text() for _ in range(4000)]


@pytest.mark.parametrize(
    ("owner", "shortcut", "long_way", "read"),
    [
        (spelling, "_may_have_symbols", lambda _: True, spelling.normalize),
        (spelling, "_ASCII_WORD", spelling._word_finder().__self__, spelling.word_list),
        (reasoning, "_may_have_markup", lambda _: True, reasoning.without_reasoning),
        (contradictions, "_CITATION_SIGN", re.compile(""), contradictions.without_citations),
        (Statement, "_may_deny", True, lambda text: Statement(text).flips(Statement("It is toxic."))),
    ],
    ids=["case", "words", "reasoning", "citations", "denials"],
)
def test_a_shortcut_changes_nothing(monkeypatch, texts, owner, shortcut, long_way, read):
    quickly = list(map(read, texts))
    monkeypatch.setattr(owner, shortcut, long_way)
    assert quickly == list(map(read, texts))
