"""The figures behind the worker's page. None of them is text from a document or an answer."""

from dataclasses import asdict
from typing import Any

from prometheus_client import Counter

from redraft import host
from redraft.correction.plan import Plan
from redraft.ops.verdict import Verdict, verdict_of
from redraft.ops.watch import Watch
from redraft.review.queue import Reviews

_STALE_SECONDS = 7
_COUNTERS = (
    "violations",
    "tries",
    "gave_up",
    "tokens",
    "dollars",
    "records",
    "referred",
    "reviewed",
)


def data(watch: Watch) -> dict[str, Any]:
    worker, metrics = watch.worker, watch.metrics
    provider, budget = worker.runtime.provider, worker.runtime.budget
    return {
        "group": worker.group,
        "stale_seconds": host.now() - watch.surveyed_at if watch.surveyed_at else None,
        "unready": watch.unready,
        "is_member": worker.membership.is_in_group,
        "in_flight": provider.in_flight,
        "worker": worker.name,
        "in_flight_limit": provider.limit,
        "partitions": len(worker.membership.partitions),
        "budget": {
            "is_shared": worker.settings.redis_url is not None,
            # This worker's share of the limits, while it cannot draw on a shared bucket.
            "share": worker.own_bucket.share,
            "limits": budget.limits,
            "levels": {
                "tokens": budget.levels.tokens,
                "spent_today": budget.levels.spent["tokens_per_day"],
                "spent": budget.levels.spent,
            },
        },
        "agents": [
            {
                "name": plan.name,
                "status": watch.statuses.get(plan.name),
                "verdict": verdict(watch, plan),
                "history": list(watch.history[plan.name]),
                "review": _reviews(watch, plan),
                **{name: _rows(getattr(metrics, name), plan.name) for name in _COUNTERS},
            }
            for plan in worker.plans
        ],
    }


def verdict(watch: Watch, plan: Plan) -> Verdict:
    """The group's verdict, unless the survey is stale or this worker is joining or stopping."""
    worker, status = watch.worker, watch.statuses.get(plan.name)
    if status and (seconds := host.now() - watch.surveyed_at) > _STALE_SECONDS:
        detail = f"these figures are {seconds:,.0f} s old"
        return Verdict("stale", "The broker does not answer", detail, "", "bad")
    if worker.membership.is_stopping:
        detail = f"it is finishing or saving what it has begun: {worker.unfinished:,} left"
        return Verdict("stopping", "This worker is stopping", detail, "")
    # These are not true of a group that has this worker in it, or about to join.
    outdated = ["no_worker", "stopping"]
    outdated += [] if worker.membership.is_in_group else ["flowing", "idle"]
    if status and status.verdict.cause not in outdated:
        # This worker knows its own trouble a few seconds before the survey does.
        own, detail = worker.conditions.of(plan)
        is_behind = status.verdict.cause in ("flowing", "idle") and own not in ("ok", "workers")
        return verdict_of(plan.name, own, detail) if is_behind else status.verdict
    detail = "it is joining its group, which takes a few seconds"
    if status and any(each.is_silent for each in status.workers):
        detail = "a worker that has stopped reporting keeps its partitions until its session ends"
    return Verdict("joining", "This worker is waiting for its partitions", detail, "")


def _reviews(watch: Watch, plan: Plan) -> dict[str, Any] | None:
    queue, status = watch.worker.decisions.queue(plan), watch.statuses.get(plan.name)
    if not queue:
        return None
    reviews = Reviews.of(queue, status.ended if status else 0)
    return asdict(reviews) | {"rows": reviews.in_words()}


def _rows(counter: Counter, agent: str) -> list[dict[str, Any]]:
    samples = [sample for family in counter.collect() for sample in family.samples]
    return [
        {**sample.labels, "count": sample.value}
        for sample in sorted(samples, key=lambda sample: -sample.value)
        if sample.labels["agent"] == agent
    ]
