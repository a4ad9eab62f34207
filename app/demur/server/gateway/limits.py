"""The gateway's limits. They stand apart so that `/info` can give them without loading the gateway."""

from demur.server.settings import Settings

MAX_UPSTREAM_CALLS = 2048  # at once, from one worker to one server
MAX_FURTHER_SAMPLES = 64
SCORING_PATIENCE_SECONDS = 30  # for which a finished reply waits for its verdict, under /observe


def gateway_limits(settings: Settings) -> dict[str, int | float]:
    """Return the limits, by the names under which `/info` shows them."""
    return {
        "upstream_timeout_s": settings.upstream_timeout_s,
        "upstream_max_mb": settings.upstream_max_mb,
        "max_upstream_calls": MAX_UPSTREAM_CALLS,
        "max_further_samples": MAX_FURTHER_SAMPLES,
        "observe_patience_s": SCORING_PATIENCE_SECONDS,
    }
