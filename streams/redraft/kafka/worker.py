"""The worker: what it reads, and its start, its health and its stop. `work.py` takes each hop."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from redraft import host
from redraft.broker.errors import BrokerError
from redraft.broker.interface import Broker
from redraft.broker.values import Message, partitions_of
from redraft.budget.budget import limits
from redraft.budget.memory import MemoryBucket
from redraft.correction.events import Event, Try
from redraft.correction.intake import MAX_HELD_BYTES, SPARE_DOCUMENTS
from redraft.correction.plan import Plan
from redraft.engine import user_code
from redraft.engine.runtime import BY_SETTINGS, Runtime, Services
from redraft.kafka import groups, starts, topics
from redraft.kafka.assignment import Assignment
from redraft.kafka.check_outage import CheckOutage
from redraft.kafka.commits import COMMIT_SECONDS
from redraft.kafka.decisions import Decisions
from redraft.kafka.facts import Conditions
from redraft.kafka.feed import Feed, Lane
from redraft.kafka.guard import Guard
from redraft.kafka.hop import Crowd, Hop
from redraft.kafka.keyed import Keyed
from redraft.kafka.parked import Parked
from redraft.kafka.partition import Partition
from redraft.kafka.sleepers import Sleepers
from redraft.kafka.values import Values
from redraft.kafka.waker import keep_waking
from redraft.kafka.work import Work
from redraft.kafka.writer import Writer
from redraft.settings import Settings
from redraft_validators import SetupError

log = logging.getLogger(__name__)

# Jobs on `.backoff` only wait, so many may be held.
_BACKING_OFF = 10_000
_LEAVE_SECONDS = 2


class Worker:
    """Make it inside the running loop. It raises `SetupError` for what could never work."""

    def __init__(
        self,
        name: str,
        plans: Iterable[Plan],
        settings: Settings,
        broker: Broker,
        api_key: Callable[[], object] | None = None,
        services: Services = BY_SETTINGS,
    ) -> None:
        self.group = settings.group or name
        self.plans = list(plans)
        self.settings = settings
        self.broker = broker
        self.writer = Writer(broker)
        # Why the worker cannot go on. It is about to exit.
        self.failure: str | None = None
        self.guards = {plan.name: Guard(settings.max_give_up_share) for plan in self.plans}
        self._outages = {plan.name: CheckOutage() for plan in self.plans}
        self._bucket = MemoryBucket(limits(settings), share=0)
        self.runtime = Runtime(
            settings, self.group, self._bucket, {}, patient=True, api_key=api_key, services=services
        )
        self._values = Values(settings, self.plans, self.runtime.files)
        self.decisions = Decisions(
            broker, self.runtime, self.writer, lambda run: self.assignment.spawn(run)
        )
        self._work = Work(
            self.group, self.runtime, self.writer, self._values, self.decisions, self.guards
        )
        # Those whose reviews are read from the start.
        self._learners: list[Plan] = []
        self.reads: dict[str, tuple[Plan, str]] = {}
        feed = Feed(self._start, lambda agent: self.assignment.tails.marks(agent))
        self.assignment: Assignment = Assignment(
            broker, settings, self.group, feed, self, self.guards
        )
        for plan in self.plans:
            self.runtime.lines(plan)
            for kind in topics.WORK:
                self._read_too(f"{plan.name}.{kind}", plan, kind)
            if plan.source:
                self._read_too(plan.source, plan, "input")
        by_name = {plan.name: plan for plan in self.plans}
        self.conditions = Conditions(
            self.runtime, self.assignment, self.writer, self._values, by_name, self.guards
        )
        self.runtime.subscribe(self._observe)
        self._crowd = Crowd(
            self.assignment,
            self._is_healthy,
            lambda: self.runtime.provider.limit,
            settings.model_timeout_seconds,
        )

    async def prepare(self, *, is_named: bool) -> None:
        """Reach the broker, and create the topics that are missing."""
        own = [topic for plan in self.plans for topic in topics.names(plan.name)]
        parked = {f"{plan.name}.{topics.PARKED}": plan for plan in self.plans}
        own += parked if self.runtime.budget.tenants.are_limited else ()
        own += [t for p in self.plans if p.has_review for t in topics.names(p.name, topics.REVIEWS)]
        sources = [topic for topic in self.reads if topic not in own]
        like = {
            f"{plan.name}.validated": plan.source or "" for plan in self.plans if plan.is_ordered
        }
        counts = await topics.ensure(self.broker, own, existing=sources, compacted_like=like)
        self._learners = [p for p in self.plans if p.learns and f"{p.name}.reviewed" in counts]
        # Jobs may still be parked from a time when tenants had limits.
        for topic in filter(counts.__contains__, parked):
            self._read_too(topic, parked[topic], topics.PARKED)
        if not (is_named or self.settings.group):
            keys = partitions_of(counts, list(self.reads))
            await groups.refuse_renamed(self.broker, self.group, self.guards, keys)
        for plan in self.plans:
            has_started = f"{plan.name}.{topics.STARTS}" in counts
            if (source := plan.source_options) and (source.start != "earliest" or has_started):
                start = await starts.resolve(self.broker, self.group, plan.name, source, counts)
                self._read_too(source.topic, plan, "input", start)

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set or `failure` is, then drain, commit and leave the group."""
        assignment = self.assignment
        async with self.writer.open(), assignment.tails.open(), self._values.open():
            has_sleepers = any(lane.sleepers for lane in assignment.feed.lanes.values())
            waking = [keep_waking(self.broker, assignment.feed)] if has_sleepers else []
            for plan in self._learners:
                self.decisions.follow(plan)
            assignment.start(self._values.register(), *waking)
            while not stop.is_set() and not self.failure:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), COMMIT_SECONDS)
                self.failure = self._failure()
            log.info("stopping", extra={"in_flight": self.runtime.provider.in_flight})
            await assignment.stop()
            closing = (assignment.group.stop(), self.runtime.close())
            await asyncio.wait([*map(asyncio.create_task, closing)], timeout=_LEAVE_SECONDS)

    def fail(self, error: BaseException | None) -> None:
        """Stop, because something that the worker cannot do without has crashed."""
        self.assignment.feed.failure = error

    def reassigned(self) -> None:
        assignment = self.assignment
        owned = assignment.partitions.values() if assignment.is_settled else ()
        self._bucket.set_share(min(len(owned) / assignment.group.partition_count, 1))
        # Calls of a minute would take many minutes to show again what the provider can bear.
        running = [each for each in owned if self.reads[each.key.topic][1] != topics.PARKED]
        self.runtime.provider.expect(sum(partition.awaited_count for partition in running))

    def longest_call_seconds(self) -> float:
        return self.runtime.provider.timeout_seconds

    def condition_of(self, agent: str) -> tuple[str, str]:
        return self.conditions.of(self.reads[f"{agent}.input"][0])

    def _failure(self) -> str | None:
        if error := self.assignment.feed.failure or self.assignment.group.failure:
            log.error("the worker failed", exc_info=error)
            # The text of any other exception may quote a document.
            said = error if isinstance(error, BrokerError | SetupError) else type(error).__name__
            return self.settings.redact(f"the worker failed: {said}")
        if user_code.threads_are_lost():
            return (
                f"all {user_code.MAX_THREADS} threads are held by checks or steps that never "
                "returned: give their own calls a time limit"
            )
        allowed = self.settings.stuck_seconds + (
            0 if self.assignment.is_settled else self.settings.drain_seconds
        )
        if host.monotonic() - self.assignment.commits.contact_at > allowed:
            return f"the worker has been out of its group for {allowed:g} s: check the broker"
        return None

    def _is_healthy(self) -> bool:
        is_connected = self.assignment.is_in_group and self.assignment.broker_answers
        return is_connected and not (self.writer.is_stalled or user_code.threads_are_full())

    def _read_too(
        self, topic: str, plan: Plan, kind: str, start: starts.Start | None = None
    ) -> None:
        self.reads[topic] = plan, kind
        is_ordered, tenants = plan.is_ordered and topic == plan.source, self.runtime.budget.tenants
        sleepers: Callable[[], Sleepers] | None = None
        if is_ordered:
            sleepers = functools.partial(Keyed, tenants, self._bytes_for_sleepers)
        elif kind == topics.PARKED:
            sleepers = functools.partial(Parked, tenants)
        spare = _BACKING_OFF if kind == "backoff" else SPARE_DOCUMENTS
        lane = Lane(
            plan.name,
            lambda: self.runtime.provider.limit + spare,
            self._work.recall if kind in ("retry", "backoff") else None,
            sleepers,
            is_ordered,
            start,
        )
        self.assignment.feed.add(topic, lane)

    def _bytes_for_sleepers(self) -> int:
        return MAX_HELD_BYTES // max(len(self.assignment.partitions), 1)

    def _observe(self, event: Event) -> None:
        self.conditions.observe(event)
        if isinstance(event, Try):
            self._outages[event.agent].note(event)

    async def _pace(self, agent: str) -> None:
        await self._outages[agent].pace()
        await self.guards[agent].pace()

    def _start(
        self, message: Message, partition: Partition
    ) -> tuple[Hop, Coroutine[Any, Any, bool]]:
        plan, kind = self.reads[message.topic]
        pace = functools.partial(self._pace, plan.name) if kind == "input" else None
        is_held = self.assignment.feed.lanes[message.topic].is_ordered
        hop = Hop(self._crowd, partition, message.offset, pace, is_held=is_held)
        return hop, self._work.take(plan, message, hop, is_input=kind == "input")
