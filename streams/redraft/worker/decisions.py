"""A worker's side of reviews: it learns from them, and lets the first valid decision win."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from redraft.broker.errors import BrokerError, MessageTooLarge
from redraft.broker.interface import Broker
from redraft.broker.values import Message
from redraft.correction import review
from redraft.correction.faults import Fault
from redraft.correction.feedback import safe
from redraft.correction.job import Decision, Job, name_of
from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft.engine import archiving, people
from redraft.engine.figures import figures_of, refresh
from redraft.engine.runtime import Runtime
from redraft.formats import cases
from redraft.formats.messages import Arrival
from redraft.learning.experience import lesson_of
from redraft.model.lease import Revoked
from redraft.review.log import ReviewLog
from redraft.review.queue import Queue, queue_of
from redraft.worker.hop import Hop
from redraft.worker.writer import Writer
from redraft_validators import SetupError

log = logging.getLogger(__name__)

_CHECK_WAIT_SECONDS = 2


class Decisions:
    def __init__(
        self,
        broker: Broker,
        runtime: Runtime,
        writer: Writer,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self.logs: dict[str, ReviewLog] = {}
        self._broker = broker
        self._runtime = runtime
        self._writer = writer
        self._spawn = spawn
        self._case_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def follow(self, plan: Plan) -> ReviewLog:
        if plan.name not in self.logs:
            experiences = {
                name: self._runtime.experience(plan.name, task)
                for name, task in plan.steps.items()
                if isinstance(task, Task) and task.is_scored
            }
            self.logs[plan.name] = ReviewLog(self._broker, plan.name, experiences)
            self._spawn(self.logs[plan.name].run())
            if any(each.allowance for each in plan.reviews):
                self._spawn(self._refresh_accounts(plan))
        return self.logs[plan.name]

    def queue(self, plan: Plan) -> Queue | None:
        """The whole group's review queue, or None until the reviews have been read."""
        if not (reviews := self.logs.get(plan.name)) or not reviews.is_ready:
            return None
        tasks = (each for each in plan.steps.values() if isinstance(each, Task))
        bounds = [each for task in tasks for each in figures_of(plan.name, task, self._runtime)]
        return queue_of(reviews, bounds)

    async def _refresh_accounts(self, plan: Plan) -> None:
        await self.logs[plan.name].until_can_work()
        while True:
            for task in plan.steps.values():
                if isinstance(task, Task) and task.review:
                    await refresh(plan.name, task, self._runtime)
            await asyncio.sleep(1)

    async def until_learnt(self, plan: Plan, hop: Hop) -> None:
        """A new worker must not ask, or score, as if there had been no reviews."""
        if plan.learns and (reviews := self.logs.get(plan.name)) and not reviews.can_work:
            await hop.wait(reviews.until_can_work)

    async def settle(
        self, plan: Plan, message: Message, arrival: Arrival, key: str, hop: Hop
    ) -> bool:
        """Apply the job's decision, or refuse it so that the case waits on. False if it lost."""
        job, reviews = arrival.job, self.follow(plan)
        case, progress = review.case_id(job, key), job.progress[key]
        assert progress.case and progress.case.decision
        decision, task = progress.case.decision, plan.steps.get(progress.step)
        async with self._case_locks.setdefault(case, asyncio.Lock()):
            await hop.wait(reviews.catch_up)
            # It may have won already, on a worker that then died.
            has_won = reviews.is_won_by(case, message.place)
            if reviews.is_decided(case) and not has_won:
                await self._restore_winner(reviews, case, hop)
                return False
            # A case in the queue goes on even if it is outdated, as only a lesson takes it out.
            is_new = not has_won and case not in reviews.waiting
            if is_new and await self._is_outdated(plan, job, hop):
                return False
            data, fault = None, None
            is_outdated = job.plan != plan.fingerprint
            if (
                arrival.fault
                or hop.standing == "guilty"
                or is_outdated
                or not isinstance(task, Task)
            ):
                # The document becomes a dead letter, and must leave the queue all the same.
                why = cases.OUTDATED if is_outdated else "the decision could not be applied"
                decision = Decision(by=decision.by, reject=decision.reject or why)
            else:
                judged = replace(decision, overrule=decision.overrule or has_won)
                data, fault = await self._judge(task, judged, job, hop)
            hop.has_unsaved_work = True
            if fault and not has_won:
                log.warning(
                    "a decision was refused", extra={"trace_id": job.id, "agent": plan.name}
                )
                violations = people.violations_of(fault)
                archiving.note_decision(key, decision, plan, job, self._runtime, violations)
                refused = replace(
                    progress.case, decision=None, refused=decision, violations=violations
                )
                job.progress[key] = replace(progress, case=refused)
                return True
            if fault:
                decision = Decision(by=decision.by, reject="the record no longer meets the schema")
            if not has_won:
                shape = task.output.shape if isinstance(task, Task) else ()
                lesson = lesson_of(shape, job, progress, progress.case, decision, data)
                lesson.decision, lesson.decision_id = message.place, progress.case.decision.id
                if isinstance(task, Task):
                    experience = self._runtime.experience(plan.name, task)
                    asked = lesson.version, job.document.headers
                    lesson.proof = await asyncio.to_thread(experience.proof, *asked)
                if job.corrects:
                    lesson.corrects = review.case_named(*job.corrects, key)
                lesson = lesson.erased() if job.is_erased else lesson
                forms = cases.write_lesson(plan.name, case, lesson, arrival)
                await self._erase_if_due(plan, job, await self._write_lesson(forms, hop), hop)
                # The topic's order settles a tie with another worker.
                while not reviews.is_decided(case):
                    await hop.wait(reviews.catch_up)
                if not reviews.is_won_by(case, message.place):
                    await hop.wait(reviews.catch_up)
                    await self._restore_winner(reviews, case, hop)
                    return False
        archiving.note_decision(key, decision, plan, job, self._runtime)
        job.progress.pop(key)
        # A job that cannot go on is given up for that reason, and not as rejected.
        is_broken = arrival.fault is not None or hop.standing == "guilty"
        job.may_have_gone_on |= is_broken and has_won
        ended = (
            replace(progress, case=None) if is_broken else review.decided(progress, decision, data)
        )
        job.progress[key] = ended
        return True

    async def drop_correction(self, plan: Plan, job: Job, hop: Hop) -> None:
        """Erase the lesson of a correction that is not published, so that nothing is learnt."""
        log.warning("a correction is dropped", extra={"trace_id": job.id, "agent": plan.name})
        reviews = self.follow(plan)
        await hop.wait(reviews.catch_up)
        for case in filter(reviews.is_decided, (review.case_id(job, key) for key in job.progress)):
            if lesson := await self._read(functools.partial(reviews.winning_lesson, case), hop):
                await self._writer.write(cases.erased(lesson), hop)

    async def _is_outdated(self, plan: Plan, job: Job, hop: Hop) -> bool:
        """Whether it corrects a record that is no longer the latest of its id."""
        if not (job.corrects and (archive := self._runtime.archive)):
            return False
        corrected = name_of(plan.name, *job.corrects)
        return not await hop.wait(lambda: archive.is_latest(corrected))

    async def _erase_if_due(self, plan: Plan, job: Job, lesson: Message, hop: Hop) -> None:
        """Blank the lesson if its document is erased. `erase` may have searched before it came."""
        if (archive := self._runtime.archive) and not job.is_erased:
            with contextlib.suppress(Revoked):
                await hop.wait(archive.until_fresh)
            if archive.is_erased(plan.name, job):
                await self._writer.write(cases.erased(lesson), hop)

    async def _write_lesson(self, forms: Iterable[Message], hop: Hop) -> Message:
        for form in forms:
            with contextlib.suppress(MessageTooLarge):
                await self._writer.write(form, hop)
                return form
        raise SetupError(f"{form.topic} takes no message: raise its limit")

    async def _restore_winner(self, reviews: ReviewLog, case: str, hop: Hop) -> None:
        if lesson := await self._read(lambda: reviews.overwritten_lesson(case), hop):
            await self._writer.write(lesson, hop)

    async def _read(
        self, read: Callable[[], Awaitable[Message | None]], hop: Hop
    ) -> Message | None:
        while True:
            with contextlib.suppress(BrokerError):
                return await hop.wait(read)
            await hop.wait(lambda: asyncio.sleep(1))

    async def _judge(
        self, task: Task, decision: Decision, job: Job, hop: Hop
    ) -> tuple[Any, Fault | None]:
        seconds = self._runtime.settings.check_timeout_seconds
        while True:
            async with hop.running_code("checks", task.name):
                data, fault = await people.judge(task, decision, job.document, seconds)
            if not (fault and fault.cause == "check"):
                return data, fault and safe(fault, self._runtime.settings.redact)
            await hop.wait(lambda: asyncio.sleep(_CHECK_WAIT_SECONDS))
