"""Words the warnings about generations that give no answer, each once for a whole request.

A *fault* is what is wrong with one prompt or response, such as "a sample is blank, so counts as failed".
`as_warnings` counts the prompts that share each fault, and makes a sentence of it.
"""

from collections.abc import Iterable

from demur.errors import First, Message, Option, Send
from demur.reading.formats.completions.generation import Generation
from demur_core.language.reasoning import has_reasoning, without_reasoning

# A server may give each sample a reason of its own.
_MOST_WARNINGS = 10


def failure_warnings(generations: Iterable[Generation], subject: str = "a sample") -> list[str]:
    """Return a fault for each cause for which any of the generations did not finish or says nothing."""
    causes = dict.fromkeys(filter(None, map(_cause, generations)))
    return [Message(subject, " ", cause) for cause in causes]


def says_nothing(generation: Generation) -> bool:
    """Say whether a generation has neither a tool call nor any text outside its reasoning."""
    return not generation.tool_calls and not without_reasoning(generation.text or "")


def _cause(generation: Generation) -> str | None:
    """Say why a generation counts as failed, in words that follow its subject. Return None if it does not."""
    if generation.is_truncated:
        return Message(
            f"was cut off at the length limit ({generation.failure}), so counts as failed; ",
            "raise the limit, or ",
            Send(Option("allow_truncated")),
        )
    if generation.failure:
        return f"did not finish ({generation.failure}), so counts as failed"
    if not says_nothing(generation):
        return None
    if has_reasoning(generation.text or ""):
        return "has reasoning and no answer after it, so counts as failed"
    return "is blank, so counts as failed"


def as_warnings(faults: Iterable[list[str]], of: str) -> list[str]:
    """Make one warning of each distinct fault, given the faults of each prompt or response.

    `of` is "prompts" or "responses".
    """
    places: dict[str, list[int]] = {}
    for number, of_one in enumerate(faults):
        for fault in of_one:
            places.setdefault(fault, []).append(number)
    warnings: list[str] = [
        Message(f"In {len(numbers)} of the {of}, ", First(numbers[0]), ", ", fault, ".")
        for fault, numbers in places.items()
    ]
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"{len(warnings) - _MOST_WARNINGS} more warnings are not shown."]
    return warnings
