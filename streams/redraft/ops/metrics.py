"""The worker's Prometheus metrics. docs/operations.md lists them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import get_args

import prometheus_client
from aiokafka import TopicPartition
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from redraft.correction.events import Failed, Passed, Postponed, Wrong
from redraft.correction.job import End, Job, Status
from redraft.correction.route import Route
from redraft.correction.task import Task
from redraft.engine.runtime import Report
from redraft.kafka.worker import Worker
from redraft.model.endpoint import Call
from redraft.ops.condition import CONDITIONS

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

_MAX_RULES = 30
_RESULTS = {Passed: "passed", Wrong: "wrong", Failed: "failed", Postponed: "postponed"}


class Metrics:
    def __init__(self, worker: Worker, ends: Callable[[], Mapping[TopicPartition, int]]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Gauges(worker, ends))

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"redraft_{name}", text, labels, registry=registry)

        self.records = counter("records", "Documents that have ended", "agent", "status")
        self.retried = counter("records_retried", "Ended documents that had a retry", "agent")
        self.gave_up = counter("gave_up", "Fallbacks and dead letters", "agent", "step", "reason")
        self.retries = counter("retries", "Corrections and retried steps", "agent")
        self.tokens = counter("tokens", "Tokens billed", "agent", "phase")
        self.tries = counter("step_tries", "Tries of each step", "agent", "step", "result")
        self.faults = counter("provider_faults", "Failed model calls", "class")
        self.violations = counter("violations", "Broken rules", "agent", "field", "rule")
        self.exhausted = counter(
            "exhausted", "Rules still broken at the last attempt", "agent", "field", "rule"
        )
        self.latency = Histogram(
            "redraft_model_latency_seconds",
            "Time that model calls take",
            buckets=(0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 240),
            registry=registry,
        )
        self.attempts = Histogram(
            "redraft_record_attempts",
            "Answers for each ended document",
            ["agent"],
            buckets=(1, 2, 3, 4, 6, 10),
            registry=registry,
        )
        self._rules: defaultdict[str, set[str]] = defaultdict(set)
        # A counter that first appears at 1 shows no increase, so no alert would see it.
        for route in worker.routes:
            for status in get_args(Status):
                self.records.labels(route.name, status)
            for phase in ("first", "correction"):
                self.tokens.labels(route.name, phase)
            for each in (self.retries, self.retried, self.attempts):
                each.labels(route.name)

    def called(self, call: Call) -> None:
        self.latency.observe(call.seconds)
        if call.fault:
            self.faults.labels(call.fault).inc()
        if not call.agent and call.billed:
            self.tokens.labels("", "probe").inc(call.billed)

    def tried(self, report: Report) -> None:
        agent, step, event = report.route.name, report.move.step, report.tried.event
        self.tries.labels(agent, report.move.name, _RESULTS[type(event)]).inc()
        self.tokens.labels(agent, "correction" if report.is_correction else "first").inc(
            report.tried.tokens
        )
        is_open = report.mark.state == "open"
        if isinstance(event, Wrong | Failed) and is_open and report.tried.attempt:
            self.retries.labels(agent).inc()
        if isinstance(event, Wrong) and isinstance(step, Task):
            prefix = "" if report.route.is_lone else f"{step.name}:"
            for each in event.violations:
                labels = (
                    agent,
                    prefix + step.output.label(each.field),
                    self._rule(agent, each.rule),
                )
                self.violations.labels(*labels).inc()
                self.exhausted.labels(*labels).inc(not is_open)

    def ended(self, route: Route, job: Job, end: End) -> None:
        outcome = end.outcome
        self.records.labels(route.name, outcome.status).inc()
        if end.retries:
            self.retried.labels(route.name).inc()
        if job.attempts:
            self.attempts.labels(route.name).observe(job.attempts)
        if outcome.reason:
            step = outcome.step if outcome.step in route.steps else ""
            self.gave_up.labels(route.name, step, self._rule("", outcome.reason)).inc()

    def _rule(self, agent: str, rule: str | None) -> str:
        # A check may name its rules as it likes, even from the document.
        known = self._rules[agent]
        if rule and len(known) < _MAX_RULES and re.fullmatch(r"[A-Za-z_<][\w.<>-]{0,63}", rule):
            known.add(rule)
        return rule if rule in known else "other"


class _Gauges(Collector):
    """Read at each scrape, so that they stay true while the worker is stalled."""

    def __init__(self, worker: Worker, ends: Callable[[], Mapping[TopicPartition, int]]) -> None:
        self._worker = worker
        self._ends = ends

    def collect(self) -> Iterator[GaugeMetricFamily]:
        worker = self._worker
        provider, budget = worker.runtime.provider, worker.runtime.budget

        def gauge(
            name: str, text: str, values: Mapping[tuple[str, ...], float], *labels: str
        ) -> GaugeMetricFamily:
            family = GaugeMetricFamily(f"redraft_{name}", text, labels=labels)
            for key, value in values.items():
                family.add_metric(key, float(value))
            return family

        ends = self._ends()
        lags, ages = {}, {}
        for key, partition in worker.assignment.partitions.items():
            labels: tuple[str, ...] = (key.topic, str(key.partition))
            lags[labels] = partition.ledger.lag(max(ends.get(key, 0), partition.position))
            ages[labels] = partition.age if lags[labels] else 0
        yield gauge("consumer_lag", "Messages not yet finished", lags, "topic", "partition")
        yield gauge(
            "oldest_unfinished_seconds", "Age of the oldest of them", ages, "topic", "partition"
        )
        yield gauge("in_flight", "Model calls in flight", {(): provider.in_flight})
        yield gauge("in_flight_limit", "Model calls allowed in flight now", {(): provider.limit})
        is_open = any(breaker.fault for breaker in provider.breakers)
        yield gauge("breaker_open", "1 while calls to any endpoint are paused", {(): is_open})
        conditions: dict[tuple[str, ...], float] = {
            (agent, each): each == condition
            for agent, condition, _ in worker.assignment.conditions.values()
            for each in CONDITIONS
        }
        yield gauge("condition", "1 for what holds an agent back", conditions, "agent", "condition")

        limits, levels = budget.limits, budget.levels
        available = max(levels.tokens, 0) if limits.tokens_per_minute else float("inf")
        yield gauge("budget_tokens_available", "Tokens in the bucket", {(): available})
        if limits.tokens_per_day:
            yield gauge("budget_day_spent_tokens", "Of today's cap", {(): levels.spent_today})
            yield gauge("budget_day_limit_tokens", "Today's cap", {(): limits.tokens_per_day})
