"""Telling a reply's answer from the reasoning and the chat tokens that a server left around it."""

import re

_NAME = r"(?:\w{1,12}[:|])?(?:think(?:ing|_\w{1,12})?|thoughts?|reasoning)(?::\w{1,20})?"
_THINK_TAG = re.compile(
    rf"""(?P<opening> <{_NAME}> | \[THINK\] | ◁think▷ | <\|channel>thought | <\|open\|>think<\|sep\|>
        | <\|(?:\w{{1,12}}:)?(?:start_thinking|begin_of_thought|begin_think)(?::\w{{1,12}})?\|> )
    | </{_NAME}> | \[/THINK\] | ◁/think▷ | <channel\|> | <\|close\|>think<\|sep\|>
    | <\|(?:\w{{1,12}}:)?(?:end_thinking|end_of_thought|end_think)(?::\w{{1,12}})?\|>""",
    re.VERBOSE | re.IGNORECASE,
)
_SENTENCE_START = re.compile(r"(?:\A|[\n.!?。>\]▷])[ \t]*\Z")

# gpt-oss writes channels. Decoded without its special tokens, they run together: analysis...assistantfinal48.
_FINAL_CHANNEL = re.compile(r"<\|channel\|>final(?: ?<\|constrain\|>\w{1,20})?<\|message\|>|assistantfinal")
_OTHER_CHANNEL = re.compile(r"\A\s*analysis[A-Z\d]|<\|channel\|>(?:analysis|commentary)|assistantcommentary")
_GRANITE = re.compile(r"\s*Here(?: is|'s) my thought process:.*?Here(?: is|'s) my response:", re.DOTALL)

# A fenced block, or code within a line. A fence that is left open, or that meets another's opening, is none.
_CODE = re.compile(
    r"""^[ \t]*+ (?P<fence>`{3,9}+) [^`\n]*+\n (?:(?![ \t]*+(?P=fence)).*+\n)*+ [ \t]*+(?P=fence)`*+(?!\w)
    | (?<!`)(?P<ticks>`{1,3}+)(?!`) .*? (?<!`)(?P=ticks)(?!`)""",
    re.VERBOSE | re.MULTILINE,
)

_START_TOKENS = re.compile(
    r"""(?:\s* (?: <pad> | <s> | <bos> | <\|open\|>response<\|sep\|>
    | <\|(?:START_(?:RESPONSE|TEXT|OF_TURN_TOKEN)|CHATBOT_TOKEN|begin_of_solution)\|> ))*+""",
    re.VERBOSE,
)
_END_TOKEN = re.compile(
    r"""(?: </s> | <(?:eos|pad|end_of_turn|seed:eos)> | <turn\|> | \[EOS\] | <\|close\|>response<\|sep\|>
    | <[|\uff5c] (?:(?:\w{1,12}_)?(?:end|eo[mst]|pad)[\w\u2581]{0,24}|return|stop) [|\uff5c]> )\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_LONGEST_TOKEN = 48


def without_reasoning(reply: str) -> str:
    """What the reply says to its reader, trimmed.

    >>> without_reasoning("analysisIt is 6 x 8.assistantfinal48<|return|>")
    '48'
    """
    if not _may_have_markup(reply):
        return reply.strip()
    return "\n".join(reply[start:end] for start, end in answer_spans(reply)).strip()


def has_reasoning(reply: str) -> bool:
    return _outside_reasoning(reply) != [(0, len(reply))]


def answer_spans(reply: str) -> list[tuple[int, int]]:
    """The parts of a reply that are neither reasoning nor chat tokens."""
    spans = []
    for start, end in _outside_reasoning(reply):
        tokens = _START_TOKENS.match(reply, start, end)
        assert tokens is not None
        spans.append((tokens.end(), _before_end_tokens(reply, tokens.end(), end)))
    return spans


def with_code_hidden(text: str) -> str:
    """The text at the same length, with backticks in place of its code. A tag in code is only text.

    >>> with_code_hidden("Use `<b>` here")
    'Use ````` here'
    """
    if "`" not in text:
        return text
    return _CODE.sub(lambda code: "`" * len(code[0]), text)


def without_end_tokens(text: str) -> str:
    return text[: _before_end_tokens(text, 0, len(text))]


def _before_end_tokens(text: str, start: int, end: int) -> int:
    while True:
        last = end
        while last > start and text[last - 1].isspace():
            last -= 1
        if last == start or text[last - 1] not in ">]":
            return end
        if not (token := _END_TOKEN.search(text, max(start, last - _LONGEST_TOKEN), last)):
            return end
        end = token.start()


def _may_have_markup(reply: str) -> bool:
    """Look for what every tag, channel and chat token has. That is far quicker than to look for them."""
    has_bracket = "<" in reply or "[" in reply or "◁" in reply
    return has_bracket or "analysis" in reply or "assistant" in reply or "my thought process" in reply


def _outside_reasoning(reply: str) -> list[tuple[int, int]]:
    if not _may_have_markup(reply):
        return [(0, len(reply))]
    reply = with_code_hidden(reply)
    start = max((channel.end() for channel in _FINAL_CHANNEL.finditer(reply)), default=0)
    if not start and _OTHER_CHANNEL.search(reply):
        return []
    if granite := _GRANITE.match(reply, start):
        start = granite.end()

    spans: list[tuple[int, int]] = []
    thinking = mentioned = False
    for tag in _THINK_TAG.finditer(reply, start):
        if thinking:
            thinking, start = bool(tag["opening"]), tag.end()
        elif tag["opening"] and not _is_mentioned(reply, tag):
            spans.append((start, tag.start()))
            thinking = True
        elif tag["opening"] or mentioned:
            mentioned = bool(tag["opening"])
        else:  # some chat templates put the opening tag in the prompt
            spans, start = [], tag.end()
    return spans if thinking else [*spans, (start, len(reply))]


def _is_mentioned(reply: str, tag: re.Match[str]) -> bool:
    """A tag that stands like a word in the middle of a sentence is being talked about."""
    before, after = reply[max(0, tag.start() - 80) : tag.start()], reply[tag.end() : tag.end() + 1]
    return not (_SENTENCE_START.search(before) or after.isalnum() or after == "\n")
