"""One call to the gateway, with all that serving it needs."""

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
from demur.server.gateway.chat import Chat, Json
from demur.server.gateway.needs import Needs
from demur.server.gateway.sampling import Sampler
from demur.server.gateway.upstream import Headers, Upstream, UpstreamTimeoutError
from demur.server.gateway.verdicts import Verdict, decide
from demur.server.settings import Settings


class Servers(NamedTuple):
    """The models' servers that the operator has named."""

    settings: Settings
    upstream: Upstream
    sampler: Sampler
    fallback: Upstream | None
    scoring_turns: asyncio.Semaphore

    @classmethod
    def named_in(cls, settings: Settings) -> Self:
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
        """End the calls in the block that outlast their limit."""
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
        for server in filter(None, (self.upstream, self.fallback)):
            await server.close()


@dataclass(slots=True)
class Call:
    servers: Servers
    state: State  # the application's
    reference: str
    chat: Chat
    credentials: Headers  # the caller's own, where they are for the upstream
    caller: Caller
    verdict: Verdict | None = None

    async def version(self) -> Version:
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

    async def decide(self, needs: Needs, replies: Sequence[Sequence[Json]]) -> Verdict:
        async with self.servers.scoring_turns:
            self.verdict = await decide(self.state.dispatcher, self.chat, needs, replies)
        return self.verdict
