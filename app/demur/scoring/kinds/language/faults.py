"""Warnings about samples, each given once for a whole request."""

from collections.abc import Iterable

from demur.errors import First, Message, Option, Send
from demur.reading.formats.completions.generation import Generation
from demur_core.language.reasoning import has_reasoning, without_reasoning

# A server may give each sample a reason of its own.
_MOST_WARNINGS = 10


def failures(generations: Iterable[Generation], subject: str = "a sample") -> list[str]:
    """What to say of those that did not finish or say nothing, once for each cause."""
    causes = dict.fromkeys(filter(None, map(_cause, generations)))
    return [Message(subject, " ", cause) for cause in causes]


def says_nothing(generation: Generation) -> bool:
    """Whether it has neither a tool call nor any text outside its reasoning."""
    return not generation.tool_calls and not without_reasoning(generation.text or "")


def _cause(generation: Generation) -> str | None:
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
    """From each prompt's or response's faults."""
    places: dict[str, list[int]] = {}
    for number, own in enumerate(faults):
        for fault in own:
            places.setdefault(fault, []).append(number)
    warnings: list[str] = [
        Message(f"In {len(numbers)} of the {of}, ", First(numbers[0]), ", ", fault, ".")
        for fault, numbers in places.items()
    ]
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"{len(warnings) - _MOST_WARNINGS} more warnings are not shown."]
    return warnings
