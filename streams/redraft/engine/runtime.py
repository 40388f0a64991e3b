"""What every hop in a process shares."""

from collections.abc import Callable
from dataclasses import dataclass

from redraft.budget.budget import Budget
from redraft.budget.memory import MemoryBucket
from redraft.correction.job import Job, Mark
from redraft.correction.route import Move, Route
from redraft.correction.task import Task
from redraft.engine.tried import Tried
from redraft.model.endpoint import Endpoint
from redraft.model.provider import Dialects, Provider
from redraft.settings import Settings


@dataclass(frozen=True, slots=True)
class Report:
    """One try of one step, for metrics and logs. `mark` is as the decision left it."""

    route: Route
    job: Job
    move: Move
    mark: Mark
    tried: Tried
    seconds: float
    is_correction: bool


class Runtime:
    def __init__(
        self,
        settings: Settings,
        group: str,
        own_bucket: MemoryBucket,
        dialects: Dialects,
        *,
        patient: bool,
    ) -> None:
        self.settings = settings
        self.budget = Budget(settings, group, own_bucket)
        self.provider = Provider(settings, self.budget, dialects, patient=patient)
        self.on_report: Callable[[Report], None] = lambda report: None

    def endpoints(self, route: Route) -> list[list[Endpoint]]:
        """The endpoints of each model that the route asks. Raises `SetupError` for none."""
        models: list[str | None] = []
        for step in route.steps.values():
            if isinstance(step, Task):
                models += step.models or [None]
                models += [model for _, review in step.reviews for model in review.models]
        return [self.provider.endpoints(model) for model in dict.fromkeys(models)]

    async def close(self) -> None:
        await self.provider.close()
        await self.budget.close()
