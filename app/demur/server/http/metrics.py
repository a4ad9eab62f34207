"""Keeps the Prometheus metrics that `/metrics` serves.

Requests are counted as they end. The states of calibrations and audits are read from memory at each scrape.
With several workers, `demur serve` gives them a folder through which their counts are added up.

A calibration is a name with numbered versions. The bare name means the *active* one, and a request *pins*
another by asking for `name@3`.
"""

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
_RETIRED_SECONDS = 86_400  # a version that is unused for so long loses its series, or they would pile up
_UNKNOWN = "(unknown)"  # which no calibration can be named
_VERSION_LABELS = ["calibration", "version"]


class Metrics(Collector):
    """Counts one worker's requests, and gathers all the metrics for a scrape."""

    def __init__(self, calibrations: Calibrations, audits: Audits) -> None:
        self._calibrations = calibrations
        self._audits = audits
        self._registry = CollectorRegistry()
        shared_folder = Path(os.environ[SHARED_FOLDER]) if SHARED_FOLDER in os.environ else None
        self.live = LiveCounts(shared_folder)
        requests = Counter(
            "demur_requests", "Requests, by route and status.", ["route", "status"], registry=self._registry
        )
        seconds = Histogram(
            "demur_request_seconds", "Time to reply.", ["route"], buckets=_BUCKETS, registry=self._registry
        )
        by_calibration = Counter(
            "demur_calibration_requests",
            "Requests that name a calibration, served or refused.",
            ["calibration", "route", "status"],
            registry=self._registry,
        )
        lost = Counter(
            "demur_audit_lost",
            "Picked items that were not stored.",
            ["calibration", "cause"],
            registry=self._registry,
        )
        audits.buffer.on_loss = lambda name, cause, count: lost.labels(name, cause).inc(count)
        # Looking a label set up costs more than counting.
        self._requests = lru_cache(4096)(requests.labels)
        self._seconds = lru_cache(4096)(seconds.labels)
        self._by_calibration = lru_cache(4096)(by_calibration.labels)

    def stored_name(self, reference: str | None) -> str | None:
        """Return a reference's name if it is served, or else "(unknown)", so made-up names make no series."""
        if reference is None:
            return None
        cache = self._calibrations.cache
        name = reference.partition("@")[0]
        if cache.peek(name) is None and cache.peek(reference) is None:
            return _UNKNOWN
        return name

    def count(
        self, route: str, status: int, seconds: float, calibration: str | None, tally: Tally | None
    ) -> None:
        """Count a request that has ended. `tally` has the counts of its decisions, if it made any."""
        self._requests(route, status).inc()
        self._seconds(route).observe(seconds)
        if calibration is not None:
            self._by_calibration(calibration, route, status).inc()
        if tally is not None:
            is_pinned = not is_active(self._calibrations, tally.calibration, tally.version)
            self.live.add(tally, is_pinned)

    def exposition(self) -> bytes:
        """Return all the metrics in Prometheus's text format."""
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        """Yield every family of metrics.

        A version is in use if it is active, or requests pin it by number.
        """
        source = MultiProcessCollector(None) if SHARED_FOLDER in os.environ else self._registry  # type: ignore[no-untyped-call]
        yield from source.collect()

        calibrations = self._calibrations
        live = self.live.read()
        active = [version for version in calibrations.cache.current() if version.is_active]
        in_use = {version.reference: version for version in (*pinned_versions(calibrations, live), *active)}
        yield from _decisions_by_name(live)
        yield _decisions_by_version_and_reason(live)
        yield from _episodes(live)
        yield from _version_states(list(in_use.values()))
        yield from _adaptive_states(list(in_use.values()), calibrations.cache.audit_shares)

        numbers = GaugeMetricFamily(
            "demur_active_version", "The version that the bare name means.", labels=["calibration"]
        )
        for version in active:
            numbers.add_metric([version.name], version.number)
        yield numbers
        yield from _audit_states(self._audits.as_last_swept)
        yield GaugeMetricFamily(
            "demur_store_up", "0 while the store cannot be read or written.", calibrations.is_up
        )


def _decisions_by_name(live: Snapshot) -> Iterator[Metric]:
    """Yield each name's answers, abstentions and abstain rate, over all its versions.

    More labels on these would break the queries that divide one of their series by another.
    """
    decisions = CounterMetricFamily(
        "demur_decisions", "Decisions, by calibration.", labels=["calibration", "action"]
    )
    rate = GaugeMetricFamily("demur_abstain_rate", "Since the start.", labels=["calibration"])
    totals: dict[str, tuple[int, int]] = {}
    for (name, _), (answers, *abstentions) in zip(live.places, live.totals.tolist(), strict=True):
        answered, abstained = totals.get(name, (0, 0))
        totals[name] = answered + answers, abstained + sum(abstentions)
    for name, (answered, abstained) in totals.items():
        decisions.add_metric([name, "answer"], answered)
        decisions.add_metric([name, "abstain"], abstained)
        if answered + abstained:
            rate.add_metric([name], abstained / (answered + abstained))
    yield from (decisions, rate)


def _decisions_by_version_and_reason(live: Snapshot) -> Metric:
    """Return the decisions of each version that has served lately, by reason."""
    family = CounterMetricFamily(
        "demur_gate_decisions",
        "Decisions, by version and reason.",
        labels=[*_VERSION_LABELS, "action", "reason"],
    )
    for name, number in live.places:
        usage = live.of((name, number))
        if usage.used_at <= live.at - _RETIRED_SECONDS:
            continue
        for reason, count in zip(REASONS, usage.totals.tolist(), strict=True):
            if reason is None:
                family.add_metric([name, str(number), "answer", "none"], count)
            elif count:
                family.add_metric([name, str(number), "abstain", reason], count)
    return family


def _episodes(live: Snapshot) -> Iterator[Metric]:
    """Count robots' episodes, each once, however many calls it takes."""
    begun = CounterMetricFamily("demur_episodes", "Episodes that began.", labels=_VERSION_LABELS)
    stopped = CounterMetricFamily(
        "demur_episodes_stopped", "Episodes that were stopped.", labels=_VERSION_LABELS
    )
    for name, number in live.places:
        usage = live.of((name, number))
        if usage.episodes.any() and usage.used_at > live.at - _RETIRED_SECONDS:
            for family, count in zip((begun, stopped), usage.episodes.tolist(), strict=True):
                family.add_metric([name, str(number)], count)
    yield from (begun, stopped)


def _version_states(in_use: list[Version]) -> Iterator[Metric]:
    """Yield what is refuted or suspended of each version, and what it was calibrated on."""
    violated = GaugeMetricFamily(
        "demur_calibration_violated", "1 if feedback refuted it, or a segment of it.", labels=_VERSION_LABELS
    )
    closed = GaugeMetricFamily(
        "demur_calibration_out_of_service", "It abstains on everything.", labels=[*_VERSION_LABELS, "reason"]
    )
    segments = GaugeMetricFamily(
        "demur_segment_suspended", "It abstains on this segment.", labels=[*_VERSION_LABELS, "segment"]
    )
    rates = GaugeMetricFamily(
        "demur_calibrated_answer_rate", "On the calibration's own items.", labels=[*_VERSION_LABELS, "kind"]
    )
    sizes = GaugeMetricFamily(
        "demur_calibration_size", "The independent items that it was made on.", labels=_VERSION_LABELS
    )
    for version in in_use:
        labels = [version.name, str(version.number)]
        violated.add_metric(labels, version.violated)
        if version.out_of_service is not None:
            closed.add_metric([*labels, version.out_of_service], 1)
        for segment in sorted(version.suspended_segments):  # the calibration's own, never a caller's
            segments.add_metric([*labels, segment], 1)
        definition = version.definition
        if definition is not None:
            rates.add_metric([*labels, definition.kind], definition.figures.answer_rate)
            sizes.add_metric(labels, definition.gate.n)
    yield from (violated, closed, segments, rates, sizes)


def _adaptive_states(in_use: list[Version], audited: Container[str]) -> Iterator[Metric]:
    """Give where adaptive gates stand. The segment is empty for a gate that has none."""
    labels = [*_VERSION_LABELS, "segment"]
    thresholds = GaugeMetricFamily("demur_adaptive_threshold", "NaN while the gate is closed.", labels=labels)
    balances = GaugeMetricFamily(
        "demur_adaptive_balance", "Alpha for each label, less the losses.", labels=labels
    )
    floors = GaugeMetricFamily("demur_adaptive_floor", "Under this balance it abstains.", labels=labels)
    allowances = GaugeMetricFamily(
        "demur_adaptive_allowance", "The most by which losses may exceed alpha.", labels=labels
    )
    stopped = GaugeMetricFamily(
        "demur_adaptive_audit_stopped", "1 while it abstains for want of an audit.", labels=_VERSION_LABELS
    )
    for version in in_use:
        if version.definition is None or not version.is_adaptive:
            continue
        alpha = version.definition.guarantee.alpha
        stopped.add_metric([version.name, str(version.number)], version.name not in audited)
        for segment, position in version.positions.items():
            segment_labels = [version.name, str(version.number), segment]
            thresholds.add_metric(
                segment_labels, math.nan if position.threshold is None else position.threshold
            )
            balances.add_metric(segment_labels, position.balance)
            floors.add_metric(segment_labels, position.floor(alpha))
            allowances.add_metric(segment_labels, position.allowance(alpha))
    yield from (thresholds, balances, floors, allowances, stopped)


def _audit_states(audits: Sequence[Audit]) -> Iterator[Metric]:
    """Yield each audit's counts of items, and the time of its last label."""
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
