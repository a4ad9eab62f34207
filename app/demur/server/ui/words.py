"""Numbers and times as the pages write them."""

from datetime import UTC, datetime


def share(value: float | None) -> str:
    """Never rounded to none or all, unless it is."""
    if value is None:
        return "\N{EN DASH}"
    if 0 < value < 0.001:
        return "<0.1%"
    if 0.999 < value < 1:
        return ">99.9%"
    return f"{100 * value:.1f}".removesuffix(".0") + "%"


def count(value: float) -> str:
    return f"{value:,.0f}"


def short(value: float) -> str:
    """Write a round number for an axis, such as 20k."""
    for size, mark in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1e9:
            return f"{value / size:g}{mark}"
    return f"{value:g}"


def number(value: float | list[float | None] | None) -> str:
    if isinstance(value, list):
        return ", ".join(map(number, value[:6])) + (f" and {len(value) - 6:,} more" if value[6:] else "")
    return "none" if value is None else f"{value:.4g}"


def evidence(value: float) -> str:
    return f"{value:.2g}" if value < 10 else count(value) if value < 1e6 else "over a million"


def moment(when: float | str, form: str = "%Y-%m-%d %H:%M UTC") -> str:
    """From seconds since 1970, or ISO 8601."""
    try:
        at = datetime.fromisoformat(when) if isinstance(when, str) else datetime.fromtimestamp(when, UTC)
    except ValueError:  # an imported version may hold any text there
        return str(when)
    return at.astimezone(UTC).strftime(form)
