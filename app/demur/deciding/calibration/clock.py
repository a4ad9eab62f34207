from datetime import UTC, datetime


def now() -> str:
    """As replies show a time."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
