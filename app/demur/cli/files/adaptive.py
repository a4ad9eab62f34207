"""Says where an adaptive gate stands, for `demur calibrations list` and `demur audit label`.

An adaptive gate's threshold follows the audit's labels. Its *balance* grows by alpha with each label that
counts, and falls with each error. When that runs too low the gate closes, and abstains on everything. Its
*allowance* is the most by which its errors can exceed alpha of those labels. The figures come from
`Engine.status`.
"""

from typing import Any

from demur.cli.files.percentages import to_a_tenth
from demur.errors import excerpt


def in_brief(status: dict[str, Any], is_audited: bool) -> str | None:
    """Sum up an adaptive gate's status for a table's cell, or give None for a fixed gate."""
    figures = status["adaptive"]
    if figures is None:
        return None
    if not is_audited:
        return "audit stopped"
    if figures["segments"] is not None:
        n_closed = len(_closed_segments(figures))
        n_segments = len(figures["segments"])
        return f"{n_closed} of {n_segments} segments closed, lowest balance {figures['balance']:.1f}"
    threshold = "closed" if figures["threshold"] is None else f"threshold {figures['threshold']:.4g}"
    return f"{threshold}, balance {figures['balance']:.1f}"


def in_full(status: dict[str, Any], guarantee: str) -> list[str]:
    """Say what an adaptive gate does now, and what its labels have shown."""
    figures = status["adaptive"]
    balance = "balance" if figures["segments"] is None else "lowest balance"
    lines = [f"{_about_threshold(figures)} Its {balance} is {figures['balance']:.1f}."]
    if figures["answer_rate"] is not None:
        shown = (
            f"It answered {to_a_tenth(figures['answer_rate'])} of its {figures['n_labelled']} labelled items."
        )
        if figures["observed_error"] is not None:
            losses = "of those answers were wrong" if guarantee == "error" else "of the items were missed"
            observed = to_a_tenth(figures["observed_error"])
            shown += f" {observed} {losses}; the allowance is {figures['allowance']:.0f}."
        lines.append(shown)
    if status["state"] == "violated":
        lines.append(" ".join([*status["warnings"], "Calibrate again."]))
    return lines


def _about_threshold(figures: dict[str, Any]) -> str:
    """Say what the gate's threshold is now or, if it has segments, which of them are closed."""
    if figures["segments"] is not None:
        closed = excerpt(", ".join(_closed_segments(figures)), 200)
        return f"It is closed for these segments: {closed}." if closed else "Each segment has a threshold."
    if figures["threshold"] is None:
        return "It is closed, so it abstains on every call."
    return f"Its threshold is now {figures['threshold']:.6g}."


def _closed_segments(figures: dict[str, Any]) -> list[str]:
    return [name for name, segment in figures["segments"].items() if segment["threshold"] is None]
