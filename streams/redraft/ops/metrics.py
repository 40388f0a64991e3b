"""The worker's Prometheus metrics. docs/reference/operations.md lists them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import get_args

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from redraft.broker.values import TopicPartition
from redraft.correction.decide import REASONS, RULES
from redraft.correction.events import Call, Ending, Event, Result, Try
from redraft.correction.learn import LEARNT
from redraft.correction.money import NANO
from redraft.correction.review import DOUBTS
from redraft.correction.task import Task
from redraft.engine.figures import SLOWED, Figures
from redraft.formats import topic_names
from redraft.worker.health.condition import CONDITIONS
from redraft.worker.worker import Worker

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

_MAX_RULES = 30
_MAX_TENANTS = 50
_STEP_GAUGES: dict[str, tuple[str, Callable[[list[Figures]], float]]] = {
    "max_error": (
        "The share of unreviewed records that may be wrong",
        lambda own: own[0].max_error,
    ),
    "threshold": (
        "The confidence from which records go out unreviewed, or 1 if none is proved",
        # With several tenants, a withdrawn threshold is shown first, and else the lowest.
        lambda own: (
            min(own, key=lambda each: (each.slowed != "withdrawn", each.threshold)).threshold
        ),
    ),
    "withdrawals": (
        "How often the audit has withdrawn the threshold",
        lambda own: sum(each.withdrawals for each in own),
    ),
}
_TENANT_GAUGES = {
    "automatic_share": "The share of the latest scored records that went out unreviewed",
    "audits_waiting": "Audits that nobody has decided",
    "allowance": "The wrong records that may go out beyond max_error",
    "unreviewed": "Records that went out unreviewed on the account",
    "certified_error": "The share of those that is wrong at most, with 95% confidence",
    "credit": "The wrong records that the account could still bear",
}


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
        self.referred = counter("reviews", "Documents sent to a person", "agent", "reason")
        self.reviewed = counter("records_reviewed", "Ended by a person", "agent", "status")
        self.retries = counter("retries", "Corrections and retried steps", "agent")
        self.learnt = counter("learnt", "Drafts of the reader that passed the checks", "agent")
        self.reused = counter("reused", "Earlier records that a copy took with no call", "agent")
        self.backfilled = counter("backfilled", "Documents that a backfill ran", "agent", "status")
        self.tokens = counter("tokens", "Tokens billed", "agent", "phase")
        self.dollars = counter("dollars", "Dollars billed, where priced", "agent", "phase")
        self.tenant_tokens = counter("tenant_tokens", "Tokens billed for each tenant", "tenant")
        self.tenant_dollars = counter("tenant_dollars", "Dollars billed for each tenant", "tenant")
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
        self._plans = {plan.name: plan for plan in worker.plans}
        self._rules: defaultdict[str, set[str]] = defaultdict(set)
        self._name_in = worker.runtime.budget.tenants.name_in
        # A header can hold anything, so only the tenants that the settings name get a label.
        named = [name for name in worker.settings.tenant_limits if name != "*"][:_MAX_TENANTS]
        self._tenants = {name.encode(): name for name in named}
        self._has_tenants = bool(worker.settings.tenant_header)
        for tenant in (*named, "*") if self._has_tenants else ():
            self.tenant_tokens.labels(tenant)
            self.tenant_dollars.labels(tenant)
        # A counter that first appears at 1 shows no increase, so no alert would see it.
        for plan in worker.plans:
            for status in topic_names.ENDS:
                self.records.labels(plan.name, status)
                if plan.has_review:
                    self.reviewed.labels(plan.name, status)
            for reason in (*DOUBTS, "failed") if plan.has_review else ():
                self.referred.labels(plan.name, reason)
            for phase in ("first", "correction"):
                self.tokens.labels(plan.name, phase)
                self.dollars.labels(plan.name, phase)
            for each in (self.retries, self.retried, self.learnt, self.attempts):
                each.labels(plan.name)
            for step in plan.steps:
                for result in get_args(Result):
                    self.tries.labels(plan.name, step, result)
            for step, reason in itertools.product(("", *plan.steps), REASONS):
                self.gave_up.labels(plan.name, step, reason)
        for cause, rule in RULES.items():
            if rule.whose in ("service", "setup", "unclear") and cause not in ("check", "review"):
                self.faults.labels(cause)

    def observe(self, event: Event) -> None:
        match event:
            case Call():
                self._called(event)
            case Try():
                self._tried(event)
            case Ending():
                self._ended(event)

    def _called(self, call: Call) -> None:
        self.latency.observe(call.seconds)
        if call.fault and call.answer is None:
            self.faults.labels(call.fault.cause).inc()
        if call.is_probe and call.tokens:
            self.tokens.labels("", "probe").inc(call.tokens)
            self.dollars.labels("", "probe").inc((call.nanodollars or 0) / NANO)

    def _tried(self, tried: Try) -> None:
        agent, task = tried.agent, tried.step.definition
        self.tries.labels(agent, tried.step.name, tried.result).inc()
        if tried.result == "passed" and tried.progress.reused:
            self.reused.labels(agent).inc()
        elif tried.result == "passed" and tried.progress.model == LEARNT:
            self.learnt.labels(agent).inc()
        phase = "correction" if tried.is_correction else "first"
        tokens = sum(call.tokens for call in tried.calls)
        self.tokens.labels(agent, phase).inc(tokens)
        if dollars := sum(call.nanodollars or 0 for call in tried.calls) / NANO:
            self.dollars.labels(agent, phase).inc(dollars)
        if self._has_tenants:
            tenant = self._tenants.get(self._name_in(tried.document.headers), "*")
            self.tenant_tokens.labels(tenant).inc(tokens)
            self.tenant_dollars.labels(tenant).inc(dollars)
        is_open = tried.progress.state == "open" and not tried.progress.is_with_person
        if tried.result in ("wrong", "failed") and is_open and tried.attempt:
            self.retries.labels(agent).inc()
        if tried.fault and isinstance(task, Task):
            prefix = "" if self._plans[agent].is_lone else f"{task.name}:"
            for each in tried.fault.violations:
                field = prefix + task.output.label(each.field)
                labels = (agent, field, self._rule(agent, each.rule))
                self.violations.labels(*labels).inc()
                self.exhausted.labels(*labels).inc(not is_open)

    def _ended(self, ending: Ending) -> None:
        agent = ending.agent
        if ending.backfill:
            status = "outdated" if ending.reason == "outdated" else ending.status
            self.backfilled.labels(agent, status).inc()
        if ending.status == "review":
            self.referred.labels(
                agent, ending.reason if ending.reason in DOUBTS else "failed"
            ).inc()
        if ending.status == "review" or ending.backfill:
            return
        self.records.labels(agent, ending.status).inc()
        if ending.reviewed_by:
            self.reviewed.labels(agent, ending.status).inc()
        if ending.retries:
            self.retried.labels(agent).inc()
        if ending.attempts:
            self.attempts.labels(agent).observe(ending.attempts)
        if ending.reason:
            step = ending.step if ending.step in self._plans[agent].steps else ""
            self.gave_up.labels(
                agent, step, ending.reason if ending.reason in REASONS else "other"
            ).inc()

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

    def collect(self) -> Iterator[Metric]:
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
        lags, ages, queued = {}, {}, defaultdict[tuple[str, ...], float](float)
        for key, partition in worker.membership.partitions.items():
            labels: tuple[str, ...] = (key.topic, str(key.partition))
            lag = partition.finished.lag(max(ends.get(key, 0), partition.position))
            if partition.is_backfill:
                queued[partition.agent,] += lag
            else:
                lags[labels], ages[labels] = lag, partition.age if lag else 0
        yield gauge("backfill_waiting", "Messages of a backfill not yet finished", queued, "agent")
        yield gauge("consumer_lag", "Messages not yet finished", lags, "topic", "partition")
        yield gauge(
            "oldest_unfinished_seconds", "Age of the oldest of them", ages, "topic", "partition"
        )
        expired = CounterMetricFamily("redraft_expired", "Deleted unread", labels=["topic"])
        for topic in worker.scheduler.lanes:
            expired.add_metric([topic], worker.expiries.counts[topic])
        yield expired
        yield gauge("in_flight", "Model calls in flight", {(): provider.in_flight})
        yield gauge("in_flight_limit", "Model calls allowed in flight now", {(): provider.limit})
        is_open = any(breaker.fault for breaker in provider.breakers)
        yield gauge("breaker_open", "1 while calls to any endpoint are paused", {(): is_open})
        now = {plan.name: worker.conditions.of(plan)[0] for plan in worker.plans}
        conditions: dict[tuple[str, ...], float] = {
            (agent, each): each == condition
            for agent, condition in now.items()
            for each in CONDITIONS
        }
        yield gauge("condition", "1 for what holds an agent back", conditions, "agent", "condition")

        queues = {(p.name,): queue for p in worker.plans if (queue := worker.decisions.queue(p))}
        sizes: dict[tuple[str, ...], float] = {key: each.waiting for key, each in queues.items()}
        yield gauge("review_waiting", "Documents that wait for a person", sizes, "agent")
        ages = {key: each.oldest_seconds for key, each in queues.items()}
        yield gauge("review_oldest_seconds", "How long the oldest has waited", ages, "agent")
        bounds: defaultdict[tuple[str, ...], list[Figures]] = defaultdict(list)
        for (name,), queue in queues.items():
            for figures in queue.bounds:
                bounds[name, figures.step].append(figures)
        for name, (text, of) in _STEP_GAUGES.items():
            yield gauge(
                f"review_{name}", text, {k: of(v) for k, v in bounds.items()}, "agent", "step"
            )
        owners = {(*key, each.tenant or ""): each for key, own in bounds.items() for each in own}
        for name, text in _TENANT_GAUGES.items():
            known = {k: v for k, each in owners.items() if (v := getattr(each, name)) is not None}
            yield gauge(f"review_{name}", text, known, "agent", "step", "tenant")
        slowed = {(*k, why): float(v.slowed == why) for k, v in owners.items() for why in SLOWED}
        text = "1 for what holds automation back"
        yield gauge("review_slowed", text, slowed, "agent", "step", "tenant", "reason")

        limits, levels = budget.limits, budget.levels
        available = max(levels.tokens, 0) if limits.tokens_per_minute else float("inf")
        yield gauge("budget_tokens_available", "Tokens in the bucket", {(): available})
        for name, limit in limits.caps.items():
            unit, _, period = name.split("_")
            scale = NANO if unit == "dollars" else 1
            spent = levels.spent[name] / scale
            yield gauge(f"budget_{period}_spent_{unit}", f"Of the {period}'s cap", {(): spent})
            yield gauge(f"budget_{period}_limit_{unit}", f"The {period}'s cap", {(): limit / scale})
        if budget.tenants.are_limited:
            parked: dict[tuple[str, ...], float] = {(plan.name,): 0 for plan in worker.plans}
            tenants: set[bytes] = set()
            for partition, own in worker.scheduler.waiting.items():
                waiting = own.tenants_waiting() if not partition.is_backfill else {}
                parked[partition.agent,] += sum(waiting.values())
                tenants.update(waiting)
            yield gauge("parked", "Documents that wait for their tenant", parked, "agent")
            yield gauge("parked_tenants", "Tenants that have such documents", {(): len(tenants)})
