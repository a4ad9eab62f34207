"""Prometheus metrics. With several workers, `demur serve` gives them a folder in which to add them up."""

import math
import os
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from demur.deciding.audit.records import MICROSECONDS
from demur.deciding.calibration.version import Version
from demur.engine.replies.result import Tally
from demur.scoring.items.decisions import REASONS
from demur.server.live.counts import LiveCounts, Snapshot
from demur.server.live.in_use import is_active, pinned_versions
from demur.store.audit_rows import Audit
from demur.store.audits import Audits
from demur.store.calibrations import Calibrations

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_RETIRED_SECONDS = 86_400  # or every version that ever served would keep its series
_UNKNOWN = "(unknown)"  # which no calibration can be named
_VERSION = ["calibration", "version"]


class Metrics(Collector):
    def __init__(self, calibrations: Calibrations, audits: Audits) -> None:
        self._audits = audits
        self._calibrations, self._own = calibrations, CollectorRegistry()
        self.live = LiveCounts(Path(os.environ[SHARED_FOLDER]) if SHARED_FOLDER in os.environ else None)
        requests = Counter(
            "demur_requests", "Requests, by route and status.", ["route", "status"], registry=self._own
        )
        seconds = Histogram(
            "demur_request_seconds", "Time to reply.", ["route"], buckets=_BUCKETS, registry=self._own
        )
        by_calibration = Counter(
            "demur_calibration_requests",
            "Requests that name a calibration, served or refused.",
            ["calibration", "route", "status"],
            registry=self._own,
        )
        lost = Counter(
            "demur_audit_lost",
            "Picked items that were not stored.",
            ["calibration", "cause"],
            registry=self._own,
        )
        audits.buffer.on_loss = lambda name, cause, count: lost.labels(name, cause).inc(count)
        # Looking a label set up costs more than counting.
        self._requests = lru_cache(4096)(requests.labels)
        self._seconds = lru_cache(4096)(seconds.labels)
        self._by_calibration = lru_cache(4096)(by_calibration.labels)

    def stored_name(self, reference: str | None) -> str | None:
        """Return the name in a caller's reference if it is served, so that made-up ones make no series."""
        if reference is None:
            return None
        cache, name = self._calibrations.cache, reference.partition("@")[0]
        if cache.peek(name) is None and cache.peek(reference) is None:
            return _UNKNOWN
        return name

    def count(
        self, route: str, status: int, seconds: float, calibration: str | None, tally: Tally | None
    ) -> None:
        self._requests(route, status).inc()
        self._seconds(route).observe(seconds)
        if calibration is not None:
            self._by_calibration(calibration, route, status).inc()
        if tally is not None:
            self.live.add(tally, not is_active(self._calibrations, tally.calibration, tally.version))

    def exposition(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        source = MultiProcessCollector(None) if SHARED_FOLDER in os.environ else self._own  # type: ignore[no-untyped-call]
        yield from source.collect()

        calibrations, live = self._calibrations, self.live.read()
        active = [version for version in calibrations.cache.current() if version.is_active]
        in_use = {each.reference: each for each in (*pinned_versions(calibrations, live), *active)}
        yield from _by_name(live)
        yield _by_version_and_reason(live)
        yield from _episodes(live)
        yield from _states(list(in_use.values()))
        yield from _adaptive(list(in_use.values()), calibrations.cache.audit_shares)

        numbers = GaugeMetricFamily(
            "demur_active_version", "The version that the bare name means.", labels=["calibration"]
        )
        for version in active:
            numbers.add_metric([version.name], version.number)
        yield numbers
        yield from _audits(self._audits.as_last_swept)
        yield GaugeMetricFamily(
            "demur_store_up", "0 while the store cannot be read or written.", calibrations.is_up
        )


def _by_name(live: Snapshot) -> Iterator[Metric]:
    """More labels on these would break the queries that divide one of their series by another."""
    decisions = CounterMetricFamily(
        "demur_decisions", "Decisions, by calibration.", labels=["calibration", "action"]
    )
    rate = GaugeMetricFamily("demur_abstain_rate", "Since the start.", labels=["calibration"])
    totals: dict[str, tuple[int, int]] = {}
    for (name, _), (answers, *abstentions) in zip(live.places, live.totals.tolist(), strict=True):
        before = totals.get(name, (0, 0))
        totals[name] = before[0] + answers, before[1] + sum(abstentions)
    for name, (answered, abstained) in totals.items():
        decisions.add_metric([name, "answer"], answered)
        decisions.add_metric([name, "abstain"], abstained)
        if answered + abstained:
            rate.add_metric([name], abstained / (answered + abstained))
    yield from (decisions, rate)


def _by_version_and_reason(live: Snapshot) -> Metric:
    family = CounterMetricFamily(
        "demur_gate_decisions", "Decisions, by version and reason.", labels=[*_VERSION, "action", "reason"]
    )
    for name, number in live.places:
        if (usage := live.of((name, number))).used_at > live.at - _RETIRED_SECONDS:
            for reason, count in zip(REASONS, usage.totals.tolist(), strict=True):
                if count or reason is None:
                    action = "abstain" if reason else "answer"
                    family.add_metric([name, str(number), action, reason or "none"], count)
    return family


def _episodes(live: Snapshot) -> Iterator[Metric]:
    """Count robots' episodes, each once, however many calls it takes."""
    begun = CounterMetricFamily("demur_episodes", "Episodes that began.", labels=_VERSION)
    stopped = CounterMetricFamily("demur_episodes_stopped", "Episodes that were stopped.", labels=_VERSION)
    for name, number in live.places:
        usage = live.of((name, number))
        if usage.episodes.any() and usage.used_at > live.at - _RETIRED_SECONDS:
            for family, count in zip((begun, stopped), usage.episodes.tolist(), strict=True):
                family.add_metric([name, str(number)], count)
    yield from (begun, stopped)


def _states(in_use: list[Version]) -> Iterator[Metric]:
    violated = GaugeMetricFamily(
        "demur_calibration_violated", "1 if feedback refuted it, or a segment of it.", labels=_VERSION
    )
    closed = GaugeMetricFamily(
        "demur_calibration_out_of_service", "It abstains on everything.", labels=[*_VERSION, "reason"]
    )
    segments = GaugeMetricFamily(
        "demur_segment_suspended", "It abstains on this segment.", labels=[*_VERSION, "segment"]
    )
    rates = GaugeMetricFamily(
        "demur_calibrated_answer_rate", "On the calibration's own items.", labels=[*_VERSION, "kind"]
    )
    sizes = GaugeMetricFamily(
        "demur_calibration_size", "The independent items that it was made on.", labels=_VERSION
    )
    for version in in_use:
        labels = [version.name, str(version.number)]
        violated.add_metric(labels, version.violated)
        if version.out_of_service is not None:
            closed.add_metric([*labels, version.out_of_service], 1)
        for segment in sorted(version.suspended_segments):  # the calibration's own, never a caller's
            segments.add_metric([*labels, segment], 1)
        if (definition := version.definition) is not None:
            rates.add_metric([*labels, definition.kind], definition.figures.answer_rate)
            sizes.add_metric(labels, definition.gate.n)
    yield from (violated, closed, segments, rates, sizes)


def _adaptive(in_use: list[Version], audited: Container[str]) -> Iterator[Metric]:
    """Give where adaptive gates stand. The segment is empty for a gate that has none."""
    labels = [*_VERSION, "segment"]
    thresholds = GaugeMetricFamily("demur_adaptive_threshold", "NaN while the gate is closed.", labels=labels)
    balances = GaugeMetricFamily(
        "demur_adaptive_balance", "Alpha for each label, less the losses.", labels=labels
    )
    floors = GaugeMetricFamily("demur_adaptive_floor", "Under this balance it abstains.", labels=labels)
    allowances = GaugeMetricFamily(
        "demur_adaptive_allowance", "The most by which losses may exceed alpha.", labels=labels
    )
    stopped = GaugeMetricFamily(
        "demur_adaptive_audit_stopped", "1 while it abstains for want of an audit.", labels=_VERSION
    )
    for version in in_use:
        if version.definition is None or not version.is_adaptive:
            continue
        alpha = version.definition.guarantee.alpha
        stopped.add_metric([version.name, str(version.number)], version.name not in audited)
        for segment, position in version.positions.items():
            own = [version.name, str(version.number), segment]
            thresholds.add_metric(own, math.nan if position.threshold is None else position.threshold)
            balances.add_metric(own, position.balance)
            floors.add_metric(own, position.floor(alpha))
            allowances.add_metric(own, position.allowance(alpha))
    yield from (thresholds, balances, floors, allowances, stopped)


def _audits(audits: Sequence[Audit]) -> Iterator[Metric]:
    items = GaugeMetricFamily(
        "demur_audit_items", "Picked items that are kept.", labels=["calibration", "state"]
    )
    last = GaugeMetricFamily(
        "demur_audit_last_label_timestamp_seconds",
        "When the last label came or, before any, when the audit began.",
        labels=["calibration"],
    )
    for audit in audits:
        items.add_metric([audit.name, "waiting"], audit.n_waiting)
        items.add_metric([audit.name, "labelled"], audit.n_labelled)
        last.add_metric([audit.name], (audit.last_label_at or audit.started_at) / MICROSECONDS)
    yield from (items, last)
