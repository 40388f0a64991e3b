"""The worker: what it reads, and its start, its health and its stop. `work.py` takes each hop."""

import asyncio
import contextlib
import functools
import logging
import socket
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import replace
from typing import Any

import orjson

from redraft import host
from redraft.broker.errors import BrokerError
from redraft.broker.interface import Broker
from redraft.broker.values import Message, partitions_of
from redraft.budget.budget import limits
from redraft.budget.memory import MemoryBucket
from redraft.correction.events import Ending, Event, Try
from redraft.correction.intake import SPARE_DOCUMENTS
from redraft.correction.plan import Plan
from redraft.engine import user_code
from redraft.engine.changes import Changes
from redraft.engine.runtime import BY_SETTINGS, Runtime, Services
from redraft.formats import topic_names
from redraft.formats.checkpoint import Note
from redraft.formats.topic_names import BACKFILL
from redraft.model.endpoint import FLEX_SECONDS
from redraft.ownership.membership import Membership
from redraft.ownership.partition import Order, Partition
from redraft.scheduling.check_outage import CheckOutage
from redraft.scheduling.guard import SECONDS_BETWEEN, Guard
from redraft.scheduling.scheduler import Lane, Scheduler, Turn, TurnResult
from redraft.settings import Settings
from redraft.topics import creating, groups, starts
from redraft.topics.values import Values
from redraft.worker.archived import keep_in_touch
from redraft.worker.backfills import Backfills
from redraft.worker.background import Background
from redraft.worker.backups import Backups
from redraft.worker.committer import COMMIT_SECONDS, Committer
from redraft.worker.decisions import Decisions
from redraft.worker.dispatcher import Dispatcher
from redraft.worker.group import Group
from redraft.worker.health.backfill import BackfillNotes
from redraft.worker.health.census import Census
from redraft.worker.health.expiries import Expiries
from redraft.worker.health.facts import Conditions
from redraft.worker.hop import BackfillHop, Hop, OrderedHop, RunningHops
from redraft.worker.outputs import Outputs
from redraft.worker.sender import Sender
from redraft.worker.sweeper import keep_sweeping
from redraft.worker.waker import Waker
from redraft.worker.work import Work
from redraft.worker.writer import Writer
from redraft_validators import SetupError

log = logging.getLogger(__name__)

# Jobs on `.backoff` only wait, so many may be held.
_BACKOFF_CAPACITY = 10_000
_LEAVE_SECONDS = 2


def drain_seconds(settings: Settings, plans: Iterable[Plan], *, has_flex: bool = False) -> float:
    """How long a drain may take. Unless the user has set it, it outlasts a flex call."""
    has_flex |= any(task.is_flex for plan in plans for task, _ in plan.models())
    if has_flex and "drain_seconds" not in settings.model_fields_set:
        return max(settings.model_timeout_seconds, FLEX_SECONDS) + settings.drain_seconds
    return settings.drain_seconds


def needed_kinds(settings: Settings, plan: Plan) -> list[str]:
    """The kinds of the agent's topics that a worker cannot do without."""
    has_tenants = any(limits(settings, each) for each in settings.tenant_limits.values())
    return [
        *topic_names.USUAL,
        *[BACKFILL] * bool(settings.archive),
        *[topic_names.PARKED] * has_tenants,
        *topic_names.REVIEWS * plan.has_review,
    ]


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
        # Its name on the page and in `status`.
        self.name = socket.gethostname()
        self.plans = list(plans)
        self.settings = settings
        self.broker = broker
        self._drain_seconds = drain_seconds(settings, self.plans)
        # Why the worker cannot go on. It is about to exit.
        self.failure: str | None = None
        self.own_bucket = MemoryBucket(limits(settings), share=0)
        self.runtime = runtime = Runtime(
            settings,
            self.group,
            self.own_bucket,
            {},
            is_worker=True,
            api_key=api_key,
            services=services,
        )
        runtime.subscribe(self._observe)
        by_name, changes = {plan.name: plan for plan in self.plans}, Changes()

        # What decides.
        self.membership = Membership(settings.session_timeout_seconds)
        self.expiries = Expiries()
        self.scheduler = Scheduler(
            self.membership,
            runtime.budget.tenants,
            self.expiries.note,
            runtime.budget.spare_tenants,
        )
        self._guards = {name: Guard(settings.max_give_up_share) for name in by_name}
        self._backfill_guards = {name: Guard(settings.max_give_up_share) for name in by_name}
        self._outages = {name: CheckOutage() for name in by_name}

        # What takes a hop.
        self._background = Background()
        self._writer, self._outputs = Writer(broker), Outputs(broker, by_name)
        self._values = Values(settings, self.plans, runtime.files)
        self.decisions = Decisions(broker, runtime, self._writer, self._background.spawn)
        self._sender = Sender(runtime, self._writer, self._outputs, self._values, self.decisions)
        archive = runtime.archive
        self._backfills = Backfills(archive, settings.max_document_bytes) if archive else None
        self._work = Work(
            self.group, runtime, self._sender, self._values, self.decisions, self._backfills
        )
        self._dispatcher = Dispatcher(self.scheduler, changes, self._background, self._begin)
        self.conditions = Conditions(
            runtime,
            self.membership,
            self.scheduler,
            Census(self._dispatcher.hops, self.membership, self.scheduler, runtime),
            self.expiries,
            self._writer,
            self._values,
            by_name,
            self._guards,
        )
        self._backfill_notes = BackfillNotes(
            self._backfills, runtime, self.scheduler, self._backfill_guards
        )

        # What keeps its place in the group.
        committer = Committer(
            self.membership,
            self._outputs,
            changes,
            lambda commits: self._group.member.commit(commits),
            self._notes,
        )
        self._hops = RunningHops(
            self.membership,
            self.scheduler,
            committer,
            self._outputs,
            changes,
            runtime.budget,
            self._is_healthy,
            lambda: runtime.provider.limit,
            settings.model_timeout_seconds,
        )
        self._backups = Backups(
            broker, self.group, self.membership, self._outputs, self._writer, self._reviews_of
        )
        self._group: Group = Group(
            broker,
            self.group,
            self._hops,
            self._dispatcher,
            self._background,
            self._backups,
            drain_seconds=self._drain_seconds,
            hop_seconds=self._hop_seconds,
            on_reassigned=self._reassigned,
            clear_store=self._sender.clear_store,
        )

        # By topic: whose it is, and whether its messages are new documents.
        self._reads: dict[str, tuple[Plan, bool]] = {}
        # The agents whose reviews are read as soon as the worker starts.
        self._learners: list[Plan] = []
        for plan in self.plans:
            runtime.lines(plan)
            for kind in topic_names.WORK:
                self._add_topic(f"{plan.name}.{kind}", plan, kind)
            if runtime.archive:
                self._add_topic(f"{plan.name}.{BACKFILL}", plan, BACKFILL)
            if plan.source:
                self._add_topic(plan.source, plan, "input")

    @property
    def unfinished(self) -> int:
        """The documents that it is working on."""
        return len(self._dispatcher.hops)

    def _reviews_of(self, agent: str) -> bytes:
        queue = self.decisions.queue(next(plan for plan in self.plans if plan.name == agent))
        return orjson.dumps(queue) if queue else b""

    async def prepare(self, *, is_named: bool) -> None:
        """Reach the broker, and create the topics that are missing."""
        if any(plan.searches_documents for plan in self.plans):
            from redraft_validators.grounding.evidence import load_tables

            # Otherwise the first paid answers would wait for this, unsaved.
            await asyncio.to_thread(load_tables)
        own = [f"{p.name}.{kind}" for p in self.plans for kind in needed_kinds(self.settings, p)]
        sources = [topic for topic in self._reads if topic not in own]
        like = {
            f"{plan.name}.validated": plan.source or "" for plan in self.plans if plan.is_ordered
        }
        counts = await creating.ensure(self.broker, own, existing=sources, compacted_like=like)
        self._learners = [p for p in self.plans if p.learns and f"{p.name}.reviewed" in counts]
        # Jobs may still be parked from a time when tenants had limits.
        for plan in self.plans:
            if (topic := f"{plan.name}.{topic_names.PARKED}") in counts:
                self._add_topic(topic, plan, topic_names.PARKED)
        if not (is_named or self.settings.group):
            keys = partitions_of(counts, list(self._reads))
            await groups.refuse_renamed(self.broker, self.group, self._guards, keys)
        await self._backups.prepare(self._guards)
        for plan in self.plans:
            if not await self._backups.has_any(plan.name):
                keys = partitions_of(counts, self.scheduler.topics_of(plan.name))
                await groups.refuse_forgotten(self.broker, self.group, plan.name, keys, counts)
        for plan in self.plans:
            has_started = f"{plan.name}.{topic_names.STARTS}" in counts
            if (source := plan.source_options) and (source.start != "earliest" or has_started):
                start = await starts.resolve(self.broker, self.group, plan.name, source, counts)
                self._add_topic(source.topic, plan, "input", start)

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set or `failure` is, then drain, commit and leave the group."""
        spawn, scheduler = self._background.spawn, self.scheduler
        async with self._writer.open(), self._outputs.open(), self._values.open():
            for plan in self._learners:
                self.decisions.follow(plan)
            spawn(self._values.register())
            if self.runtime.archive:
                has_store = self.runtime.files.store is not None
                spawn(keep_in_touch(self.runtime.archive, self.plans, self.group, has_store))
            if self._backfills:
                spawn(self._backfills.watch(self.plans))
            spawn(Waker(self.broker, scheduler, self._dispatcher).run())
            if any(lane.order in ("by tenant", "backfill") for lane in scheduler.lanes.values()):
                spawn(keep_sweeping(self.broker, self.group, scheduler))
            self._group.join()
            while not stop.is_set() and not self.failure:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), COMMIT_SECONDS)
                self.failure = self._failure()
            log.info("stopping", extra={"in_flight": self.runtime.provider.in_flight})
            await self._group.stop(
                drain_seconds(self.settings, self.plans, has_flex=self._has_flex)
            )
            if self._backfills:
                await self._backfills.close()
            closing = (self._group.member.stop(), self.runtime.close())
            await asyncio.wait([*map(asyncio.create_task, closing)], timeout=_LEAVE_SECONDS)

    def fail(self, error: BaseException | None) -> None:
        """Stop, because something that the worker cannot do without has crashed."""
        self._background.failure = error

    def _reassigned(self) -> None:
        owned = self.membership.partitions.values() if self.membership.is_settled else ()
        self.own_bucket.set_share(min(len(owned) / self._group.member.partition_count, 1))
        # Start from the last owner's number of calls. With slow calls, the limit would take many
        # minutes to rise that far again.
        calling = (
            each.awaited_count for each in owned if each.order not in ("by tenant", "backfill")
        )
        self.runtime.provider.expect(sum(calling))

    def _failure(self) -> str | None:
        if error := self._background.failure or self._group.member.failure:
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
            0 if self.membership.is_settled else self._drain_seconds
        )
        if host.monotonic() - self.membership.contact_at > allowed:
            return f"the worker has been out of its group for {allowed:g} s: check the broker"
        return None

    def _is_healthy(self) -> bool:
        is_connected = self.membership.is_in_group and self.membership.broker_answers
        return is_connected and not (self._writer.is_stalled or user_code.threads_are_full())

    def _add_topic(
        self, topic: str, plan: Plan, kind: str, start: starts.Start | None = None
    ) -> None:
        order: Order = "by tenant" if kind == topic_names.PARKED else "as they come"
        spare = _BACKOFF_CAPACITY if kind == "backoff" else SPARE_DOCUMENTS
        order = "by key" if plan.is_ordered and topic == plan.source else order
        order = "backfill" if kind == BACKFILL else order
        # With `load=`, every message is a file, and no text waits behind them.
        has_files = kind == "input" and order == "as they come" and not plan.load
        is_copy: Callable[[Message], bool] | None = self._work.is_copy
        if kind in ("input", BACKFILL):
            kinds = (f"{own.name}.input" for each in self.plans for own in each.destinations)
            is_copy = self._work.is_copied_piece if topic in kinds else None
        lane = Lane(
            plan.name,
            lambda: self.runtime.provider.limit + spare,
            order,
            is_copy,
            start.as_commit if start else None,
            functools.partial(self._work.is_file, plan) if has_files else None,
        )
        self._reads[topic] = plan, kind == "input"
        self.scheduler.add(topic, lane)

    @property
    def _has_flex(self) -> bool:
        """Whether any flex call is in flight, as a backfill's may be."""
        return self.runtime.provider.in_flight > self.runtime.provider.non_flex_in_flight

    def _notes(self, partitions: Sequence[Partition]) -> dict[Partition, Note]:
        notes = self.conditions.notes(self.name, partitions)
        for each in partitions:
            if each.is_backfill:
                plan, _ = self._reads[each.key.topic]
                notes[each] = replace(notes[each], backfill=self._backfill_notes.of(plan))
        return notes

    def _hop_seconds(self, partition: Partition) -> float:
        """The longest that a document's first call may now take, or the drain if that is longer."""
        plan = self._reads[partition.key.topic][0]
        has_flex = partition.is_backfill and self._has_flex
        calls = [line.timeout_seconds for lines in self.runtime.lines(plan) for line in lines]
        calls += [FLEX_SECONDS] * has_flex
        return max(
            self.settings.model_timeout_seconds, drain_seconds(self.settings, [plan]), *calls
        )

    def _observe(self, event: Event) -> None:
        self.conditions.observe(event)
        if isinstance(event, Try):
            self._outages[event.agent].note(event)
        elif isinstance(event, Ending) and event.backfill:
            self._backfill_guards[event.agent].note(event, None)
        elif isinstance(event, Ending):
            guard, tenants = self._guards[event.agent], self.runtime.budget.tenants
            tenant = tenants.name_in(event.document.headers) if tenants.are_limited else None
            guard.note(event, tenant)
            if tenant is not None and tenant == guard.tenant:
                tenants.pause(event.agent, tenant, SECONDS_BETWEEN)

    def _begin(self, turn: Turn) -> tuple[Hop, Coroutine[Any, Any, TurnResult]]:
        plan, is_input = self._reads[turn.message.topic]
        if turn.partition.is_backfill:
            gates = (self._outages[plan.name].admits, self._backfill_guards[plan.name].admits)
            backfill_hop = BackfillHop(self._hops, turn, gates)
            return backfill_hop, self._work.take_backfill(plan, backfill_hop)
        gates = (self._outages[plan.name].admits, self._guards[plan.name].admits)
        kind = OrderedHop if turn.partition.order == "by key" else Hop
        hop = kind(self._hops, turn, gates if is_input else ())
        return hop, self._work.take(plan, hop, is_input=is_input)
