"""A reviewer's side of the queue: it opens cases, and sends decisions to the workers."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Any

from redraft.broker import reading
from redraft.broker.errors import MessageTooLarge
from redraft.broker.interface import Broker
from redraft.broker.values import Message, TopicPartition
from redraft.correction.faults import Fault
from redraft.correction.feedback import safe
from redraft.correction.job import Decision, Job
from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft.engine import people
from redraft.engine.file_text import FileReader
from redraft.formats import cases, messages, topic_names
from redraft.formats.messages import Arrival
from redraft.model.lease import Lease
from redraft.review.log import ReviewLog
from redraft.settings import Settings
from redraft.store import Store
from redraft.topics import creating
from redraft.topics.stash import Stash
from redraft.topics.values import Values


@dataclass(frozen=True, slots=True)
class Opened:
    """A waiting document."""

    # As its message has it, and with all that a check may look at.
    arrival: Arrival
    job: Job
    key: str
    task: Task


class Desk:
    """Of one agent or workflow. Its methods raise `LookupError`, with words for a reviewer."""

    def __init__(
        self, broker: Broker, settings: Settings, plan: Plan, store: Store | None = None
    ) -> None:
        self.plan = plan
        self.log = ReviewLog(broker, plan.name)
        self.files = FileReader(settings, None, store)
        self._settings = settings
        self._values = Values(settings, [plan], self.files)
        self.broker = broker

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator["Desk"]:
        name, broker = self.plan.name, self.broker
        wanted, existing = (
            topic_names.of(name, (*topic_names.REVIEWS, "replayed")),
            topic_names.of(name, ["retry"]),
        )
        self.counts = await creating.ensure(broker, wanted, existing=existing)
        async with (
            broker.client(is_sparse=True) as self._client,
            broker.producer() as self.producer,
            self._values.open(),
            self.log.following(),
        ):
            yield self

    async def take(self, case: str) -> Opened:
        return await self.opened(*await self.fetch(case))

    async def fetch(self, case: str) -> tuple[Arrival, str]:
        """The case's job as its message has it, and the key of the step that waits."""
        if not (waiting := self.log.waiting.get(case)):
            raise LookupError("it has been decided already")
        key = TopicPartition(f"{self.plan.name}.review", waiting.partition)
        if not (message := await reading.read_one(self._client, key, waiting.offset)):
            raise LookupError("it is no longer on the topic")
        return messages.read_hop(message), cases.step_key(case)

    async def opened(self, arrival: Arrival, key: str) -> Opened:
        plan, job = self.plan, replace(arrival.job)
        stash = Stash(self.files.store, plan.name, job) if self.files.store else None
        whole = await self._values.fill(plan, replace(arrival, job=job), stash, Lease())
        whole = await self._values.decode(plan, None, whole, Lease(), is_input=False)
        if whole.fault:
            raise LookupError(whole.fault.message)
        progress = job.progress.get(key)
        if not progress or not isinstance(task := plan.steps.get(progress.step), Task):
            raise LookupError(cases.OUTDATED)
        return Opened(arrival, job, key, task)

    async def judge(self, opened: Opened, decision: Decision) -> tuple[Any, Fault | None]:
        if opened.job.plan != self.plan.fingerprint:
            return None, Fault("workflow_changed", cases.OUTDATED)
        seconds = self._settings.check_timeout_seconds
        data, fault = await people.judge(opened.task, decision, opened.job.document, seconds)
        return data, fault and safe(fault, self._settings.redact)

    async def send(self, arrival: Arrival, key: str, decision: Decision) -> None:
        """It returns once the broker has the decision."""
        for form in cases.write_decision(self.plan.name, arrival, key, decision):
            with contextlib.suppress(MessageTooLarge):
                return await self.producer.send(form)
        raise LookupError(f"the decision is too large for {self.plan.name}.retry")

    async def source_of(self, job: Job) -> Message | None:
        """The message that brought the document, unless it has expired."""
        if not (at := messages.position_of(job.origin)) or at.topic not in self.counts:
            return None
        found = await reading.read_one(
            self._client, TopicPartition(at.topic, at.partition), at.offset
        )
        # A topic that was made anew has another document there.
        return found if found and found.place == job.origin else None
