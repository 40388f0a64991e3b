"""The figures behind the worker's page. None of them is text from a document or an answer."""

from typing import Any

from prometheus_client import Counter

from redraft import host
from redraft.engine.figures import SLOWED
from redraft.ops import reviews
from redraft.ops.watch import Watch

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
    queues = reviews.queues(worker)
    return {
        "group": worker.group,
        "stale_seconds": host.now() - watch.surveyed_at if watch.surveyed_at else None,
        "unready": watch.unready,
        "is_member": worker.membership.is_in_group,
        "in_flight": provider.in_flight,
        "slowed": SLOWED,
        "in_flight_limit": provider.limit,
        "partitions": len(worker.membership.partitions),
        "budget": {
            "is_shared": worker.settings.redis_url is not None,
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
                "history": list(watch.history[plan.name]),
                "review": queues.get(plan.name),
                **{name: _rows(getattr(metrics, name), plan.name) for name in _COUNTERS},
            }
            for plan in worker.plans
        ],
    }


def _rows(counter: Counter, agent: str) -> list[dict[str, Any]]:
    samples = [sample for family in counter.collect() for sample in family.samples]
    return [
        {**sample.labels, "count": sample.value}
        for sample in sorted(samples, key=lambda sample: -sample.value)
        if sample.labels["agent"] == agent
    ]
