"""Tells a reply's answer from the reasoning and the chat tokens that a server left around it.

Reasoning is what a model writes between tags such as <think>, or in a channel other than its final one. Chat
tokens are those such as <|im_end|>. Neither is compared or scored as part of an answer.
"""

import re

# The name in a tag of reasoning, such as think, thoughts or seed:think.
_TAG_NAME = r"(?:\w{1,12}[:|])?(?:think(?:ing|_\w{1,12})?|thoughts?|reasoning)(?::\w{1,20})?"
# A tag that opens reasoning, as each family of models writes it, or else one that closes it.
_THINK_TAG = re.compile(
    rf"""(?P<opening> <{_TAG_NAME}> | \[THINK\] | ◁think▷ | <\|channel>thought | <\|open\|>think<\|sep\|>
        | <\|(?:\w{{1,12}}:)?(?:start_thinking|begin_of_thought|begin_think)(?::\w{{1,12}})?\|> )
    | </{_TAG_NAME}> | \[/THINK\] | ◁/think▷ | <channel\|> | <\|close\|>think<\|sep\|>
    | <\|(?:\w{{1,12}}:)?(?:end_thinking|end_of_thought|end_think)(?::\w{{1,12}})?\|>""",
    re.VERBOSE | re.IGNORECASE,
)
_SENTENCE_START = re.compile(r"(?:\A|[\n.!?。>\]▷])[ \t]*\Z")
_LOOK_BACK = 80  # characters before a tag, for the start of its sentence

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
_LONGEST_TOKEN = 48  # characters at a text's end, in which `_END_TOKEN` is looked for


def without_reasoning(reply: str) -> str:
    """Return what the reply says to its reader, trimmed.

    >>> without_reasoning("analysisIt is 6 x 8.assistantfinal48<|return|>")
    '48'
    """
    if not _may_have_markup(reply):
        return reply.strip()
    return "\n".join(reply[start:end] for start, end in answer_spans(reply)).strip()


def has_reasoning(reply: str) -> bool:
    """Say whether any part of a reply is reasoning."""
    return _outside_reasoning(reply) != [(0, len(reply))]


def answer_spans(reply: str) -> list[tuple[int, int]]:
    """Return the spans of a reply that are neither reasoning nor chat tokens."""
    spans = []
    for start, end in _outside_reasoning(reply):
        tokens = _START_TOKENS.match(reply, start, end)
        assert tokens is not None
        spans.append((tokens.end(), _before_end_tokens(reply, tokens.end(), end)))
    return spans


def with_code_hidden(text: str) -> str:
    """Return the text at the same length, with backticks in place of its code. A tag in code is only text.

    >>> with_code_hidden("Use `<b>` here")
    'Use ````` here'
    """
    if "`" not in text:
        return text
    return _CODE.sub(lambda code: "`" * len(code[0]), text)


def without_end_tokens(text: str) -> str:
    """Return the text without the chat tokens that end it.

    >>> without_end_tokens("Oslo<|im_end|></s>")
    'Oslo'
    """
    return text[: _before_end_tokens(text, 0, len(text))]


def _before_end_tokens(text: str, start: int, end: int) -> int:
    """Return where `text[start:end]` ends once the chat tokens at its end are taken off."""
    while True:
        last = end
        while last > start and text[last - 1].isspace():
            last -= 1
        if last == start or text[last - 1] not in ">]":
            return end
        token = _END_TOKEN.search(text, max(start, last - _LONGEST_TOKEN), last)
        if token is None:
            return end
        end = token.start()


def _may_have_markup(reply: str) -> bool:
    """Say whether a reply could hold a tag, a channel or a chat token. It is far quicker than a search."""
    has_bracket = "<" in reply or "[" in reply or "◁" in reply
    return has_bracket or "analysis" in reply or "assistant" in reply or "my thought process" in reply


def _outside_reasoning(reply: str) -> list[tuple[int, int]]:
    """Return the spans of a reply that are not reasoning. Reasoning that is never closed runs to the end."""
    if not _may_have_markup(reply):
        return [(0, len(reply))]
    reply = with_code_hidden(reply)
    start = max((channel.end() for channel in _FINAL_CHANNEL.finditer(reply)), default=0)
    if not start and _OTHER_CHANNEL.search(reply):
        return []
    if granite := _GRANITE.match(reply, start):
        start = granite.end()

    spans: list[tuple[int, int]] = []
    is_thinking = False
    is_in_mention = False  # after an opening tag that is only talked about, so that its closing one is too
    for tag in _THINK_TAG.finditer(reply, start):
        is_opening = bool(tag["opening"])
        if is_thinking:
            is_thinking = is_opening
            start = tag.end()
        elif is_opening and not _is_mentioned(reply, tag):
            spans.append((start, tag.start()))
            is_thinking = True
        elif is_opening or is_in_mention:
            is_in_mention = is_opening
        else:  # some chat templates put the opening tag in the prompt
            spans.clear()
            start = tag.end()
    if not is_thinking:
        spans.append((start, len(reply)))
    return spans


def _is_mentioned(reply: str, tag: re.Match[str]) -> bool:
    """Say whether a tag stands like a word in the middle of a sentence, and so is being talked about."""
    before = reply[max(0, tag.start() - _LOOK_BACK) : tag.start()]
    after = reply[tag.end() : tag.end() + 1]
    return not (_SENTENCE_START.search(before) or after.isalnum() or after == "\n")
