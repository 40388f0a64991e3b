"""Gathers the facts from which `condition.py` decides."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from redraft import host
from redraft.budget.bucket import RATES
from redraft.correction.decide import RULES
from redraft.correction.events import Call, Ending, Event, Try
from redraft.correction.plan import Plan
from redraft.correction.review import DOUBTS
from redraft.correction.task import Task
from redraft.engine import user_code
from redraft.engine.runtime import Runtime
from redraft.formats.checkpoint import Note
from redraft.ownership.membership import Membership
from redraft.ownership.partition import Partition
from redraft.scheduling.guard import WINDOW, Guard
from redraft.scheduling.scheduler import Scheduler
from redraft.topics.values import Values
from redraft.worker.health.census import LINGER_SECONDS, MOST_NAMED, Census
from redraft.worker.health.condition import (
    FORGET_SECONDS,
    HELD_SECONDS,
    RECENT_SECONDS,
    Facts,
    Failure,
    condition_of,
)
from redraft.worker.health.expiries import Expiries
from redraft.worker.writer import Writer

_STEP_WINDOW = 20
# A step that is retried with growing waits may be quiet for this long.
_STEP_SECONDS = 120


@dataclass(slots=True)
class _Seen:
    """One agent's recent events. Times are by `host.monotonic`."""

    endings: deque[Failure | None] = field(default_factory=lambda: deque(maxlen=WINDOW))
    ended_at: float = -math.inf
    active_at: float = -math.inf
    # What last found its service down, in words, and when.
    down: str = ""
    down_at: float = -math.inf
    # By step: when each of its last tries was, and whether it raised.
    tries: dict[str, deque[tuple[float, bool]]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=_STEP_WINDOW))
    )


class Conditions:
    def __init__(
        self,
        runtime: Runtime,
        membership: Membership,
        scheduler: Scheduler,
        census: Census,
        expiries: Expiries,
        writer: Writer,
        values: Values,
        plans: Mapping[str, Plan],
        guards: Mapping[str, Guard],
    ) -> None:
        self._runtime = runtime
        self._membership = membership
        self._scheduler = scheduler
        self._census = census
        self._expiries = expiries
        self._writer = writer
        self._values = values
        self._plans = plans
        self._guards = guards
        self._seen = {name: _Seen() for name in plans}
        self._fault, self._fault_at = "", -math.inf
        self._answer_seconds = 0.0
        self._waiting_since: float | None = None
        self._limit, self._risen_at = 0, host.monotonic()

    def observe(self, event: Event) -> None:
        now = host.monotonic()
        match event:
            case Call(answer=str()):
                self._answer_seconds, self._waiting_since = event.seconds, None
            case Call(fault=fault) if fault and RULES[fault.cause].whose == "service":
                self._fault, self._fault_at = fault.cause, now
                self._waiting_since = self._waiting_since if fault.cause == "timeout" else None
            case Try(is_backfill=True):
                pass
            case Try(result="postponed", fault=fault):
                if fault and fault.cause in ("check", "review"):
                    seen, name = self._seen[event.agent], event.step.name
                    is_agent = isinstance(event.step.definition, Task)
                    seen.down = f"a check of `{name}`" if is_agent else f"the step `{name}`"
                    seen.down_at = now
            case Try():
                seen = self._seen[event.agent]
                has_raised = event.fault is not None and event.fault.cause == "step_failed"
                seen.tries[event.step.name].append((now, has_raised))
            case Ending():
                seen = self._seen[event.agent]
                seen.active_at = now
                is_apart = event.is_tombstone or event.reviewed_by or event.backfill
                if not (is_apart or event.reason == "erased"):
                    seen.endings.append(_failure_of(self._plans[event.agent], event))
                    seen.ended_at = now

    def of(self, plan: Plan) -> tuple[str, str]:
        return condition_of(self._facts(plan))

    def notes(self, worker: str, partitions: Sequence[Partition]) -> dict[Partition, Note]:
        """What each partition's commit is to say."""
        agents = dict.fromkeys(each.agent for each in partitions)
        conditions = {agent: self.of(self._plans[agent]) for agent in agents}
        return {each: self._note(worker, each, conditions[each.agent]) for each in partitions}

    def _note(self, worker: str, partition: Partition, condition: tuple[str, str]) -> Note:
        plan = self._plans[partition.agent]
        running, tenants = self._census.of_partition(partition)
        return Note(
            plan.name,
            *condition,
            at=int(host.now()),
            age=int(partition.age),
            worker=worker,
            source=plan.source or "",
            running=running[:MOST_NAMED],
            tenants=tenants[:MOST_NAMED],
            has_more_tenants=len(tenants) > MOST_NAMED,
        )

    def _facts(self, plan: Plan) -> Facts:
        provider, scheduler, expiries = self._runtime.provider, self._scheduler, self._expiries
        now, seen, held = host.monotonic(), self._seen[plan.name], self._census.of(plan.name)
        self._waiting_since = (self._waiting_since or now) if provider.non_flex_in_flight else None
        self._risen_at = now if provider.limit > self._limit else self._risen_at
        self._limit = provider.limit
        live = (each for each in self._membership.partitions.values() if not each.is_backfill)
        own = [each for each in live if each.agent == plan.name]
        inputs = filter(None, (f"{plan.name}.input", plan.source))
        expired = (
            f"{expiries.counts[topic]:,} on {topic} were deleted unread"
            for topic, at in expiries.last_at.items()
            if scheduler.lanes[topic].agent == plan.name and now - at < FORGET_SECONDS
        )
        return Facts(
            outage=self._outage(plan),
            endings=tuple(seen.endings) if now - seen.ended_at < FORGET_SECONDS else (),
            max_give_up_share=self._runtime.settings.max_give_up_share,
            is_slowed=self._guards[plan.name].is_tripped,
            raised={
                step: (sum(has_raised for _, has_raised in tries), len(tries))
                for step, tries in seen.tries.items()
                if now - tries[-1][0] < _STEP_SECONDS
            },
            is_active=now - seen.active_at < RECENT_SECONDS,
            has_work=any(each.running for each in own),
            budget=self._budget(plan),
            check=self._check(seen, now),
            expired=next(expired, None),
            tenants=held.tenants,
            overdue=held.overdue,
            failing=held.failing,
            standing=held.standing,
            promised=held.promised,
            is_catching_up=any(_is_catching_up(each, now) for each in own),
            in_flight=provider.in_flight,
            is_full=provider.has_queue or not all(map(scheduler.has_room, inputs)),
            is_at_ceiling=provider.limit >= provider.ceiling,
            unanswered_seconds=now - (self._waiting_since or now),
            answer_seconds=self._answer_seconds,
            level_seconds=now - self._risen_at,
            fault=self._fault if now - self._fault_at < RECENT_SECONDS else None,
            is_slow=provider.is_slow,
        )

    def _outage(self, plan: Plan) -> tuple[str, str] | None:
        if self._membership.is_stopping:
            return "stopping", "the worker is stopping"
        if self._writer.rejection:
            return "broker", self._writer.rejection
        for lines in self._runtime.lines(plan):
            if (breaker := lines[0].paused_by) and all(each.paused_by for each in lines):
                condition = "held" if breaker.is_misconfigured else "provider"
                return condition, self._runtime.settings.redact(f"the model {breaker.reason}")
        if self._runtime.budget.outage:
            return "redis", "Redis at `REDRAFT_REDIS_URL` does not answer"
        if (archive := self._runtime.archive) and (why := archive.outage):
            return "archive", why.replace("`", "'")
        return self._values.outage(plan.name)

    def _budget(self, plan: Plan) -> str | None:
        budget = self._runtime.budget
        if not budget.is_empty_for(plan.name):
            return None
        names = " or ".join(f"`REDRAFT_{n.upper()}`" for n in RATES if getattr(budget.limits, n))
        return budget.cap_reached(plan.name) or f"calls wait for {names or 'the budget'} to refill"

    def _check(self, seen: _Seen, now: float) -> str | None:
        if now - seen.down_at < 2 * RECENT_SECONDS:
            return f"{seen.down} finds its service unavailable"
        if user_code.threads_are_full():
            return "every thread is taken by a check or a step, so no call starts"
        return None


def _is_catching_up(partition: Partition, now: float) -> bool:
    """Whether it was just taken over with delayed documents, which the census cannot show yet."""
    if now - partition.back_at < HELD_SECONDS <= partition.age:
        return True
    if now - partition.taken_at >= HELD_SECONDS + LINGER_SECONDS:
        return False
    finished_at, waited = partition.last_inherited
    age = max(partition.inherited_age, waited if now - finished_at < LINGER_SECONDS else 0)
    return age >= HELD_SECONDS


def _failure_of(plan: Plan, ending: Ending) -> Failure | None:
    if ending.reason is None or ending.reason in DOUBTS:
        return None
    step = plan.steps.get(ending.step or "")
    last = next((each for each in reversed(ending.history) if each.step == ending.step), None)
    broken = None
    if last and last.violations and isinstance(step, Task):
        broken = step.output.label(last.violations[0].field)
    return Failure(ending.reason, step.name if step and not plan.is_lone else "", broken)
