"""What every hop in a process shares."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from redraft.archive.opening import NEEDED, archive_for
from redraft.budget.bucket import Bucket
from redraft.budget.budget import Budget
from redraft.budget.memory import MemoryBucket
from redraft.budget.vault import MemoryVault, SharedVault, Vault
from redraft.correction.events import Event, Observer
from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft.engine import user_code
from redraft.engine.accounts import Accounts
from redraft.engine.file_text import FileReader
from redraft.engine.flights import Flights
from redraft.engine.journal import Journal
from redraft.engine.tracing.choice import tracing
from redraft.learning.experience import Experience
from redraft.model.client import Client
from redraft.model.gate import Gate
from redraft.model.kept import KeptAnswers
from redraft.model.line import Line
from redraft.model.provider import LearntHabits, Provider
from redraft.settings import Settings
from redraft.store import Store
from redraft_validators import SetupError
from redraft_validators.once import lazy

if TYPE_CHECKING:
    from redraft.archive.database import Database

_KEY_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Services:
    """Stand-ins for what the settings name, as a simulation has."""

    connect: Callable[..., Client] = Client
    store: Store | None = None
    bucket: Bucket | None = None
    vault: Vault | None = None
    database: "Database | None" = None


BY_SETTINGS = Services()


class Runtime:
    def __init__(
        self,
        settings: Settings,
        group: str,
        own_bucket: MemoryBucket,
        learnt: LearntHabits,
        *,
        is_worker: bool,
        api_key: Callable[[], object] | None = None,
        kept: KeptAnswers | None = None,
        services: Services = BY_SETTINGS,
        is_trial: bool = False,
    ) -> None:
        """A worker waits out any outage. A run without Kafka must end instead.

        A trial only measures the app, so it archives nothing and reuses nothing.
        """
        self.is_trial = is_trial
        self.archive = (
            None
            if is_trial
            else archive_for(settings, is_worker=is_worker, database=services.database)
        )
        self.flights = Flights(settings.model_timeout_seconds)
        self.settings = settings
        self.is_worker = is_worker
        self.budget = Budget(settings, group, own_bucket, services.bucket)
        ask = api_key and functools.partial(user_code.call, api_key, seconds=_KEY_SECONDS)
        self.provider = Provider(settings, self.budget, learnt, ask, self.emit, services.connect)
        self.gate = Gate(settings, self.budget, self.provider, kept, is_worker=is_worker)
        self.files = FileReader(settings, kept, services.store)
        self._group, self._vault = group, services.vault
        # Whether to find where each value stands, for agents that do not ask for it.
        self.wants_evidence = not is_worker
        # Whether to score each record, for agents that do not ask for it.
        self.wants_scores = False
        # Whether `review=` is followed. `redraft eval` measures the drafts instead.
        self.has_people = True
        # `redraft run --out` sets it, for a workflow whose steps have effects.
        self.journal: Journal | None = None
        # By agent and step. A reader that learns reads one document at a time.
        self.reader_turns = defaultdict[tuple[str, str], asyncio.Lock](asyncio.Lock)
        self.tracing = tracing(group)
        self._observers: list[Observer] = [self.tracing.observe]

    @lazy
    def accounts(self) -> Accounts:
        """A run has no queue of reviews, so it must not touch the workers' accounts."""
        if not self.is_worker:
            return Accounts(MemoryVault(), secret="run")
        if (url := self.settings.redis_url) and not self._vault:
            self._vault = SharedVault(url.get_secret_value(), self._group)
        return Accounts(self._vault or MemoryVault())

    def subscribe(self, observer: Observer) -> None:
        """Show `observer` every call, try and ending from now on."""
        self._observers.append(observer)

    def emit(self, event: Event) -> None:
        for observer in self._observers:
            observer(event)

    def experience(self, agent: str, task: Task) -> Experience:
        """What `task` has learnt as a step of `agent`. It lasts as long as the task does."""
        known, header = task.learnt, self.settings.tenant_header
        if (agent, header) not in known:
            known.setdefault((agent, header), Experience(task.whole, header))
        found: Experience = known[agent, header]
        return found

    def lines(self, plan: Plan) -> list[list[Line]]:
        """The lines to each model that the plan asks. Raises `SetupError` if one cannot work."""
        _require_reviews_can_work(plan, self.settings)
        for task in plan.tasks:
            if task.learn:
                self.experience(plan.name, task)
            if task.reuse and not (self.archive or self.is_trial):
                raise SetupError(f"{task.name} has reuse=True, which {NEEDED}")
        return [self.provider.lines(task, model, plan.name) for task, model in plan.models()]

    async def close(self) -> None:
        await self.provider.close()
        await self.budget.close()
        self.flights.close()
        if self.archive:
            self.archive.close()
        if self._vault:
            await self._vault.close()


def _require_reviews_can_work(plan: Plan, settings: Settings) -> None:
    for name, (_, most_runs) in plan.runs().items():
        if not (isinstance(task := plan.steps[name], Task) and task.review):
            continue
        if task.review.per_tenant and not settings.tenant_header:
            raise SetupError("per_tenant=True needs REDRAFT_TENANT_HEADER, which names each tenant")
        if task.review.allowance and most_runs > 1:
            raise SetupError(
                f"{name} is in a Loop, where drafts that are thrown away would earn credit: "
                "give the allowance to a step after the Loop"
            )
