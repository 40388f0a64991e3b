"""A reviewer's side of the queue: it opens cases, and sends decisions to the workers."""

import asyncio
import base64
import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from redraft import host
from redraft.archive.opening import archive_for
from redraft.archive.values import Original
from redraft.broker import reading
from redraft.broker.errors import MessageTooLarge, NotAuthorized
from redraft.broker.interface import Broker
from redraft.broker.values import TopicPartition, header_dict
from redraft.correction.faults import Fault
from redraft.correction.feedback import safe
from redraft.correction.job import Decision, Job
from redraft.correction.pieces import parent_in, parent_origin
from redraft.correction.plan import Plan
from redraft.correction.review import case_id
from redraft.correction.task import Task
from redraft.engine import people
from redraft.engine.file_text import FileReader
from redraft.formats import cases, messages, topic_names
from redraft.formats.claims import Sent
from redraft.formats.messages import Arrival
from redraft.learning.experience import Lesson
from redraft.model.lease import Lease
from redraft.review.claims import Claims
from redraft.review.log import ReviewLog
from redraft.settings import Settings
from redraft.store import Store
from redraft.topics import creating
from redraft.topics.erased import hiding
from redraft.topics.stash import Stash
from redraft.topics.values import Values
from redraft_validators import SetupError

if TYPE_CHECKING:
    from redraft.archive.database import Database

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Opened:
    """A waiting document."""

    # `arrival` is as its message has it. `job` also has the stored text and the decoded value.
    arrival: Arrival
    job: Job
    key: str
    task: Task


class Unopenable(LookupError):
    """No record can be taken for this job. It can still be rejected."""

    def __init__(self, why: str, job: Job) -> None:
        super().__init__(why)
        self.job = job


class Desk:
    """For one agent or workflow. Its methods raise `LookupError`, with words for a reviewer."""

    def __init__(
        self,
        broker: Broker,
        settings: Settings,
        plan: Plan,
        store: Store | None = None,
        database: "Database | None" = None,
    ) -> None:
        self.archive = archive_for(settings, database=database)
        self.plan = plan
        self.log = ReviewLog(broker, plan.name)
        self.files = FileReader(settings, None, store)
        self._settings = settings
        self._values = Values(settings, [plan], self.files)
        self.broker = broker
        # For a sender that must first know that no other decision is on its way.
        self.sending = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def open(self, *, is_screen: bool = False) -> AsyncIterator["Desk"]:
        name, broker = self.plan.name, self.broker
        wanted = topic_names.of(name, (*topic_names.REVIEWS, "replayed"))
        existing = topic_names.of(name, ["retry"])
        self.counts = await creating.ensure(broker, wanted, existing=existing)
        claims = f"{name}.{topic_names.CLAIMS}"
        try:
            self.counts |= await creating.ensure(broker, [claims]) if is_screen else {}
        except SetupError as error:
            log.warning("%s. Until then run one screen, and a restart forgets who has what", error)
        async with (
            broker.client(is_sparse=True) as self._client,
            broker.producer() as self.producer,
            self._values.open(),
            self.log.following(),
        ):
            has_topic = claims in self.counts
            self.claims = Claims(name, self.log, self._client, self.producer, has_topic=has_topic)
            if is_screen:
                await self.claims.catch_up()
            yield self

    async def lesson(self, case: str) -> Lesson | None:
        message = await self.log.lesson(self._client, case)
        return cases.read_lesson(message) if message else None

    async def take(self, case: str) -> Opened:
        return await self.opened(*await self.fetch(case))

    async def fetch(self, case: str) -> tuple[Arrival, str]:
        """The case's job as its message has it, and the key of the step that waits."""
        if not (waiting := self.log.waiting.get(case)):
            raise LookupError("it has been decided already")
        key = TopicPartition(f"{self.plan.name}.review", waiting.partition)
        if not (message := await reading.read_one(self._client, key, waiting.offset)):
            raise LookupError("it is no longer on the topic")
        if (await hiding(self.archive, self.plan.name))(message):
            raise LookupError("it has been erased")
        return messages.read_hop(message), cases.step_key(case)

    async def opened(self, arrival: Arrival, key: str) -> Opened:
        plan, job = self.plan, replace(arrival.job)
        stash = Stash(self.files.store, plan.name, job) if self.files.store else None
        whole = await self._values.fill(plan, replace(arrival, job=job), stash, Lease())
        whole = await self._values.decode(plan, None, whole, Lease(), is_input=False)
        if whole.fault:
            raise Unopenable(whole.fault.message, job)
        progress = job.progress.get(key)
        task = progress and plan.steps.get(progress.step)
        if job.plan != plan.fingerprint or not isinstance(task, Task):
            raise Unopenable(cases.OUTDATED, job)
        return Opened(arrival, job, key, task)

    async def judge(self, opened: Opened, decision: Decision) -> tuple[Any, Fault | None]:
        seconds = self._settings.check_timeout_seconds
        data, fault = await people.judge(opened.task, decision, opened.job.document, seconds)
        return data, fault and safe(fault, self._settings.redact)

    async def send(self, arrival: Arrival, key: str, decision: Decision) -> None:
        """It returns once the broker has the decision."""
        decision = replace(decision, id=decision.id or host.token(8))
        case = case_id(arrival.job, key)
        waiting = self.log.waiting.get(case)
        for form in cases.write_decision(self.plan.name, arrival, key, decision):
            with contextlib.suppress(MessageTooLarge):
                await self.producer.send(form)
                break
        else:
            raise LookupError(f"the decision is too large for {self.plan.name}.retry")
        if waiting:
            sent = Sent(by=decision.by, decision=decision.id, case=case, version=waiting.version)
            # A script's login may have no right to this topic. Its decision stands all the same.
            with contextlib.suppress(NotAuthorized):
                await self.claims.write(sent)

    async def note_seen(self, original: Original, by: str) -> None:
        """Call it before a document is shown. Raises `ArchiveDown`."""
        if self.archive and not await self.archive.note_seen(original, by):
            raise LookupError("it has been erased")

    async def file_of(self, job: Job) -> tuple[bytes, dict[str, bytes]] | None:
        """The value and headers that brought the document or its parent, unless they are gone."""
        parent = None if job.is_file else parent_in(job.document.headers)
        agent, id = parent or (self.plan.name, job.id)
        origin = parent_origin(job.origin)
        if self.archive and (kept := await self.archive.file_of(agent, id, job.sha256)):
            value = (kept.raw or {}).get("document_base64", "")
            return base64.b64decode(value), dict(kept.subject.headers)
        if not (at := messages.position_of(origin)) or at.topic not in self.counts:
            return None
        found = await reading.read_one(
            self._client, TopicPartition(at.topic, at.partition), at.offset
        )
        # A topic that was made anew has another document there.
        if not found or found.place != origin:
            return None
        return found.value or b"", header_dict(found.headers)
