"""A worker's side of reviews: it learns from them, and lets the first valid decision win."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from redraft.broker.errors import MessageTooLarge
from redraft.broker.interface import Broker
from redraft.broker.values import Message
from redraft.correction import review
from redraft.correction.faults import Fault
from redraft.correction.feedback import safe
from redraft.correction.job import Decision, Job
from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft.engine import people
from redraft.engine.runtime import Runtime
from redraft.formats import cases
from redraft.formats.messages import Arrival
from redraft.learning.experience import Experience, lesson_of
from redraft.review.log import ReviewLog
from redraft.worker.hop import Hop
from redraft.worker.writer import Writer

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
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def follow(self, plan: Plan) -> ReviewLog:
        def experience_of(step: str) -> Experience | None:
            task = plan.steps.get(step)
            if isinstance(task, Task) and task.is_scored:
                return self._runtime.experience(plan.name, task)
            return None

        if plan.name not in self.logs:
            self.logs[plan.name] = ReviewLog(self._broker, plan.name, experience_of)
            self._spawn(self.logs[plan.name].run())
        return self.logs[plan.name]

    async def until_learnt(self, plan: Plan, hop: Hop) -> None:
        """A new worker must not ask, or score, with less than the others know."""
        if (reviews := self.logs.get(plan.name)) and not reviews.is_ready:
            await hop.wait(reviews.catch_up)

    async def settle(
        self, plan: Plan, message: Message, arrival: Arrival, key: str, hop: Hop
    ) -> bool:
        """End the step's wait, or have it wait on. False if another decision has won."""
        job, reviews = arrival.job, self.follow(plan)
        case, progress = review.case_id(job, key), job.progress[key]
        assert progress.case and progress.case.decision
        decision, task = progress.case.decision, plan.steps.get(progress.step)
        async with self._turns.setdefault(case, asyncio.Lock()):
            await hop.wait(reviews.catch_up)
            # It has won before, and then its worker died.
            has_won = reviews.is_won_by(case, message.place)
            if reviews.is_decided(case) and not has_won:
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
                refused = replace(
                    progress.case, decision=None, violations=people.violations_of(fault)
                )
                job.progress[key] = replace(progress, case=refused)
                return True
            if fault:
                decision = Decision(by=decision.by, reject="the record no longer meets the schema")
            if not has_won:
                shape = task.output.shape if isinstance(task, Task) else ()
                lesson = lesson_of(shape, job, progress, progress.case, decision, data)
                lesson.decision = message.place
                for form in cases.write_lesson(plan.name, case, lesson, arrival.headers):
                    with contextlib.suppress(MessageTooLarge):
                        await self._writer.write(form, hop)
                        break
                # The topic's order settles a tie with a worker that has lost this partition.
                await hop.wait(reviews.catch_up)
                if not reviews.is_won_by(case, message.place):
                    return False
        job.progress.pop(key)
        job.progress[key] = review.decided(progress, decision, data)
        return True

    async def _judge(
        self, task: Task, decision: Decision, job: Job, hop: Hop
    ) -> tuple[Any, Fault | None]:
        seconds = self._runtime.settings.check_timeout_seconds
        while True:
            async with hop.running_code():
                data, fault = await people.judge(task, decision, job.document, seconds)
            if not (fault and fault.cause == "check"):
                return data, fault and safe(fault, self._runtime.settings.redact)
            await hop.wait(lambda: asyncio.sleep(_CHECK_WAIT_SECONDS))
