"""The state of each agent's review queue and bounds, as the metrics and the page show it."""

from dataclasses import dataclass

from redraft import host
from redraft.correction.task import Task
from redraft.worker.worker import Worker


@dataclass(frozen=True, slots=True)
class BoundState:
    step: str
    max_error: float
    # 1 while none is proved.
    threshold: float
    withdrawals: int


@dataclass(frozen=True, slots=True)
class Queue:
    waiting: int
    oldest_seconds: float
    bounds: list[BoundState]


def queues(worker: Worker) -> dict[str, Queue]:
    """The whole group's, of the agents whose reviews this worker has read."""
    found = {}
    for plan in worker.plans:
        if not (log := worker.decisions.logs.get(plan.name)) or not log.is_ready:
            continue
        bounds = []
        for task in plan.steps.values():
            if isinstance(task, Task) and task.review and task.review.max_error:
                bound = worker.runtime.experience(plan.name, task).bound
                threshold, withdrawals = (
                    (bound.threshold, bound.withdrawals) if bound else (None, 0)
                )
                bounds.append(
                    BoundState(task.name, task.review.max_error, threshold or 1, withdrawals)
                )
        oldest = next((host.now() - each.asked_at for each in log.waiting.values()), 0)
        found[plan.name] = Queue(len(log.waiting), max(oldest, 0), bounds)
    return found
