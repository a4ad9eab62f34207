"""Says whether the words around a value deny that it is the answer, as in "It is not 5".

`last_number` and `boxes` ask this before they give an answer.
"""

import re

# Only this many characters either side are read.
REACH = 80
# What may stand between a word and the value: a currency sign, emphasis, a bracket or the start of maths.
_OPENING = r"(?:[ $€£¥₹*_\"'({\[]|\\[$(\[]|\\boxed)*"
# In "the number that did not sell is 5", the verb after the negation starts what is asserted.
_WORD = r"(?:\ (?!(?:is|are|was|were|equals|and|but|so|only|just)\b)[^\W\d_]+)"
_BEFORE = re.compile(
    rf"""(?: (?:\b(?:not|never|cannot|neither|nor|nicht|keine?n?|pas|non|não|niet|не)|n't) {_WORD}{{0,3}}
        | \bno {_WORD}?
        # "I don't think that it is", to the end of the clause
        | (?:\bnot|n't|\bnever)\ (?:think|believe|say|sure|true|the\ case|mean)\b [^.,;:\n]*
        # a bound or an exception
        | \b(?:than|except|anything\ but|instead\ of|unlike|under|below|above|exceeds?)
        | \b(?:unlikely|impossible)\ to\ be
        # "is not", in Chinese
        | (?:不|没|沒|并非|並非)[是为為有会會能可应该等于於]{{0,4}}
    ) {_OPENING} \Z""",
    re.VERBOSE | re.IGNORECASE,
)
_AFTER = re.compile(
    r"""(?:[ $*_"')}\]]|\\[)\]])*
    (?: (?:is|was|would|can|could)(?:\ ?not|n't|'t|\ never)\b
      | (?:is|was|would\ be)\ (?:the\ |an?\ )?(?:wrong|incorrect|false|impossible)\b
      | \?\ no\b
      # "is not", in Chinese, Japanese and Korean
      | 不是 | 不对 | で[はも](?:ない|ありません) | じゃない | [이가]\ ?아[니닙] )""",
    re.VERBOSE | re.IGNORECASE,
)


def is_denied(before: str, after: str) -> bool:
    """Say whether the text before a value, or the text after it, denies the value.

    >>> is_denied("It can't be ", "."), is_denied("Those that did not sell are ", ".")
    (True, False)
    """
    return bool(_BEFORE.search(before[-REACH:]) or _AFTER.match(after[:REACH]))
