"""One call to the gateway, with all that serving it needs.

The HTTP endpoint makes `ModelServers` once, and a `GatewayCall` for each request. It hands the call to
`gating.gate` or to `observing.observe`.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydantic import SecretStr
from starlette.datastructures import State

from demur.deciding.calibration.version import Version
from demur.errors import UnknownCalibrationError, excerpt
from demur.server.gateway.caller import Caller
from demur.server.gateway.chat import ChatRequest, Json
from demur.server.gateway.needs import ScoringNeeds
from demur.server.gateway.sampling import Sampler
from demur.server.gateway.upstream import Headers, Upstream, UpstreamTimeoutError
from demur.server.gateway.verdicts import ReplyVerdict, decide
from demur.server.settings import Settings


class ModelServers(NamedTuple):
    """Holds the connections to the model servers that the operator named. All calls share them."""

    settings: Settings
    upstream: Upstream
    sampler: Sampler
    fallback: Upstream | None
    scoring_turns: asyncio.Semaphore

    @classmethod
    def named_in(cls, settings: Settings) -> Self:
        """Set up the upstream, and the fallback if the settings name one."""

        def server(role: str, url: str, key: SecretStr | None) -> Upstream:
            secret = key.get_secret_value().strip() if key else None
            return Upstream(role, url, secret, int(settings.upstream_max_mb * 2**20))

        assert settings.upstream_url is not None
        upstream = server("upstream", settings.upstream_url, settings.upstream_key)
        fallback = None
        if settings.fallback_url is not None:
            fallback = server("fallback", settings.fallback_url, settings.fallback_key)
        # Replies that end together wait here. They neither get 429 from the queues of jobs, nor fill them.
        turns = asyncio.Semaphore(max(1, settings.max_jobs // 4))
        return cls(settings, upstream, Sampler(upstream), fallback, turns)

    @asynccontextmanager
    async def in_time(self, server: Upstream) -> AsyncIterator[None]:
        """Cancel the block and raise UpstreamTimeoutError if it outlasts the operator's time limit."""
        limit = self.settings.upstream_timeout_s
        try:
            async with asyncio.timeout(limit):
                yield
        except TimeoutError:
            raise UpstreamTimeoutError(
                f"The {server.role} did not finish within {limit:g} s. Ask for fewer tokens, or raise "
                "DEMUR_UPSTREAM_TIMEOUT_S."
            ) from None

    async def close(self) -> None:
        await self.upstream.close()
        if self.fallback is not None:
            await self.fallback.close()


@dataclass(slots=True)
class GatewayCall:
    """Holds one caller's request for a chat completion, and the means to answer it."""

    servers: ModelServers
    state: State  # the application's
    reference: str  # the calibration's name in the URL, such as "support" or "support@3"
    chat: ChatRequest
    credentials: Headers  # the caller's own, where they are for the upstream
    caller: Caller
    verdict: ReplyVerdict | None = None  # set by `decide`, and read afterwards for the metrics

    async def version(self) -> Version:
        """Return the version of the calibration that the URL names, loading it if it is not in memory."""
        calibrations = self.state.calibrations
        version: Version | None = calibrations.cache.peek(self.reference)
        try:
            return version or (await self.state.dispatcher.load(self.reference))
        except UnknownCalibrationError as unknown:
            if "@" in self.reference:
                raise
            refusal = UnknownCalibrationError(
                f"There is no calibration or audit {excerpt(self.reference, 80)!r}. Check the name in the "
                "base URL, or begin with: demur audit start NAME --share 1"
            )
            refusal.calibration = unknown.calibration
            raise refusal from None

    async def decide(self, needs: ScoringNeeds, replies: Sequence[Sequence[Json]]) -> ReplyVerdict:
        """Wait for a turn to score the replies, and return the verdict on them."""
        async with self.servers.scoring_turns:
            self.verdict = await decide(self.state.dispatcher, self.chat, needs, replies)
        return self.verdict
