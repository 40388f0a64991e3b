"""The state of each agent's review queue and bounds, as the metrics and the page show it."""

from dataclasses import dataclass

from redraft import host
from redraft.engine.figures import Figures
from redraft.worker.worker import Worker


@dataclass(frozen=True, slots=True)
class Queue:
    waiting: int
    oldest_seconds: float
    bounds: list[Figures]


def queues(worker: Worker) -> dict[str, Queue]:
    """The whole group's, of the agents whose reviews this worker has read."""
    found = {}
    for plan in worker.plans:
        if not (log := worker.decisions.logs.get(plan.name)) or not log.is_ready:
            continue
        oldest = next((host.now() - each.asked_at for each in log.waiting.values()), 0)
        found[plan.name] = Queue(len(log.waiting), max(oldest, 0), worker.decisions.figures(plan))
    return found
