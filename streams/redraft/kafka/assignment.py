"""The partitions that this worker owns, through rebalances and its own stop.

A rebalance does not wait for calls. The worker's last commit promises the hops that have begun, and
they go on even if their partition moves. Where the next owner could not honour a promise, the
worker waits for its calls first.
"""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Collection, Coroutine, Iterable, Mapping, Sequence
from typing import Any, Protocol

from redraft import host
from redraft.broker.assignor import Subscription
from redraft.broker.errors import BrokerError
from redraft.broker.interface import Broker
from redraft.broker.values import DELETED, Batch, Commit, TopicPartition
from redraft.kafka import ledger
from redraft.kafka.commits import SAVING_SECONDS, Commits
from redraft.kafka.feed import Feed
from redraft.kafka.partition import Partition, Running
from redraft.kafka.tails import Tails
from redraft.kafka.takeover import Takeover
from redraft.settings import Settings

log = logging.getLogger(__name__)

_MARKS_SECONDS = 2
_SILENCE_SECONDS = 1.5
# A stop that is over this soon needs no rebalance of its own.
_QUICK_STOP_SECONDS = 0.5


class Owner(Protocol):
    """`Worker`, which cannot be imported here without a cycle."""

    def reassigned(self) -> None: ...
    def condition_of(self, agent: str) -> tuple[str, str]: ...
    def longest_call_seconds(self) -> float: ...


class Assignment:
    def __init__(
        self,
        broker: Broker,
        settings: Settings,
        name: str,
        feed: Feed,
        owner: Owner,
        agents: Collection[str],
    ) -> None:
        self.feed = feed
        self.partitions = feed.partitions
        self.changes = feed.changes
        self.group = broker.member(name, self)
        self.tails = Tails(broker, agents)
        self.commits = Commits(
            settings.session_timeout_seconds, self.group.commit, self._note_of, self.tails.marks
        )
        self._settings = settings
        self._owner = owner
        self._is_member = False
        self._stop_at: float | None = None
        # Partitions that are no longer owned, and still have hops going.
        self._former: set[Partition] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_settled(self) -> bool:
        return self.feed.is_settled

    @property
    def is_stopping(self) -> bool:
        return self._stop_at is not None

    @property
    def is_in_contact(self) -> bool:
        """False once the partitions may soon be another worker's, as after a long pause."""
        silence = host.monotonic() - self.commits.contact_at
        return silence < self._settings.session_timeout_seconds * 0.75

    @property
    def is_in_group(self) -> bool:
        return self.is_settled and self.is_in_contact

    @property
    def broker_answers(self) -> bool:
        heard_at = max(self.commits.heard_at, self.feed.fetched_at)
        return host.monotonic() - heard_at < _SILENCE_SECONDS

    def start(self, *besides: Coroutine[Any, Any, None]) -> None:
        """Join the group. What runs `besides` is cancelled at the stop."""
        self.commits.contact_at = host.monotonic()
        self.group.start(list(self.feed.lanes))
        for work in besides:
            self.spawn(work)
        self.spawn(self._keep_committing())
        self.spawn(self._keep_marks())

    async def stop(self) -> None:
        """Hand the partitions to other workers, finish or save what has begun, and commit."""
        seconds = self._settings.drain_seconds
        self._stop_at = host.monotonic() + seconds
        self.feed.is_closed = True
        self._revoke(self._everything())
        await self._finish(min(_QUICK_STOP_SECONDS, seconds))
        if self._running() and self._can_promise() and self.group.peers.count > 1:
            await self.group.rejoin()
        await self._finish(self._stop_at - host.monotonic())
        if late := self._running():
            log.warning(
                "the drain is over: answers are saved, and calls in flight will be repeated; "
                "raise REDRAFT_DRAIN_SECONDS above the longest call",
                extra={"unfinished": len(late)},
            )
            for each in late:
                each.hop.interrupt()
            await self._finish(SAVING_SECONDS)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.changes.until(lambda: self._is_member), SAVING_SECONDS)
        if self._is_member:
            # A write that is still unconfirmed may yet arrive, so it is promised.
            await self.commits.leave(self.partitions.values(), 0)
        for task in (*self._tasks, *(each.task for each in self._running())):
            task.cancel()

    def commit_soon(self, partition: Partition) -> None:
        partition.version += 1
        self.commits.hurry()

    async def committed(self, partition: Partition) -> bool:
        """Wait for a commit of the partition as it is now. False if it is no longer ours."""
        self.commit_soon(partition)
        wanted = partition.version
        await self.changes.until(
            lambda: partition.committed_version >= wanted or not self._is_owned(partition)
        )
        return partition.committed_version >= wanted or partition.state == "orphaned"

    # What the group asks.

    def subscription(self) -> Subscription:
        owns = defaultdict(list)
        for topic, index in list(self.partitions):
            owns[topic].append(index)
        has_promised = any(each.promised for each in list(self.partitions.values()))
        return Subscription(owns=owns, is_leaving=self.is_stopping, has_promised=has_promised)

    async def revoked(self) -> None:
        self.feed.is_settled = False
        self._owner.reassigned()
        seconds: float | None = None
        if not self._can_promise():
            self._revoke(self.partitions.values())
            await self._finish(self._settings.drain_seconds)
        elif self._stop_at is None:
            seconds = max(self._owner.longest_call_seconds(), self._settings.drain_seconds)
        else:
            seconds = max(self._stop_at - host.monotonic(), 0)
        if self._is_member:
            self._is_member = False
            await self.commits.leave(self.partitions.values(), seconds)

    def assigned(
        self,
        keys: Sequence[TopicPartition],
        commits: Mapping[TopicPartition, Commit],
        topic_ids: Mapping[str, str],
    ) -> None:
        before = dict(self.partitions)
        self.partitions.clear()
        taken = []
        for key in keys:
            commit, topic_id = commits.get(key), topic_ids.get(key.topic, "")
            if key in before and before[key].is_same_as(commit, topic_id):
                # It comes back with its calls, and with what finished since its commit.
                self.partitions[key] = kept = before.pop(key)
                kept.state, kept.promised = "joining", ()
                self.commit_soon(kept)
            elif topic_id != DELETED and not self.is_stopping:
                start = self.feed.lanes[key.topic].start
                if start and (commit is None or commit.offset < 0):
                    commit = start.as_commit(key.partition, topic_id)
                taken.append(self.feed.new_partition(key, commit, topic_id))
        for lost in before.values():
            is_gone = lost.topic_id not in ("", topic_ids.get(lost.key.topic, lost.topic_id))
            self._orphan(lost) if is_gone else self._let_go(lost)
        self._take_over(taken)
        self.feed.is_settled = self._is_member = True
        self.commits.contact_at = host.monotonic()
        self._owner.reassigned()
        self.changes.announce()
        log.info("partitions assigned", extra={"partitions": len(self.partitions)})

    def wanted(self) -> dict[TopicPartition, int]:
        return self.feed.wanted()

    def fetched(self, batches: Mapping[TopicPartition, Batch]) -> None:
        for key, batch in batches.items():
            partition = self.partitions.get(key)
            if not partition or batch.start != partition.position or self.feed.is_closed:
                continue
            if batch.went_back:
                self._went_back(partition)
            elif batch.end > batch.start:
                self.feed.fetched(partition, batch.messages, batch.end)
            if batch.is_at_end:
                # The broker holds no more, so whatever comes next is no older than this moment.
                partition.unfetched_since = host.now()

    def _went_back(self, partition: Partition) -> None:
        """Its broker has no ids for topics, or has lost messages. It is read from its beginning."""
        self._orphan(partition)
        self._take_over([self.feed.new_partition(partition.key, None, partition.topic_id)])

    def _take_over(self, partitions: list[Partition]) -> None:
        self.partitions.update({each.key: each for each in partitions})
        for agent in dict.fromkeys(each.agent for each in partitions):
            own = [each for each in partitions if each.agent == agent]
            self.spawn(Takeover(self.tails, own, self._is_owned, self._take_up).run())

    def _take_up(self, partition: Partition, first: int, end: int) -> None:
        self.feed.take_up(partition, first, end)
        if self._is_member:
            self.commit_soon(partition)

    def _let_go(self, partition: Partition) -> None:
        """Another worker has it. Only the promised hops go on, and only for the promised time."""
        partition.state = "left"
        self._former.add(partition)
        seconds = partition.promised_until - host.monotonic()
        loop = asyncio.get_running_loop()
        for offset, each in partition.running.items():
            if each.hop.has_begun and partition.may_write(offset, is_in_contact=False):
                each.hop.revoke()
                loop.call_later(seconds - SAVING_SECONDS, each.hop.interrupt)
                loop.call_later(seconds, each.task.cancel)
            else:
                each.task.cancel()

    def _orphan(self, partition: Partition) -> None:
        log.warning(
            "a topic was deleted, cut or made anew: it is read from its beginning",
            extra={"topic": partition.key.topic, "partition": partition.key.partition},
        )
        partition.state = "orphaned"
        self._former.add(partition)

    def _is_owned(self, partition: Partition) -> bool:
        return self.partitions.get(partition.key) is partition

    def _can_promise(self) -> bool:
        return self.group.peers.keep_promises and self.tails.are_readable

    def _everything(self) -> list[Partition]:
        self._former = {each for each in self._former if each.running}
        return [*self.partitions.values(), *self._former]

    def _running(self) -> list[Running]:
        return [each for partition in self._everything() for each in partition.running.values()]

    def _revoke(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            for each in partition.running.values():
                each.hop.revoke()

    async def _finish(self, seconds: float) -> None:
        if tasks := [each.task for each in self._running() if each.hop.is_revoked]:
            await asyncio.wait(tasks, timeout=max(seconds, 0))

    def _note_of(self, partition: Partition) -> ledger.Note:
        condition, detail = self._owner.condition_of(partition.agent)
        return ledger.Note(partition.agent, condition, detail, int(host.now()), int(partition.age))

    async def _keep_committing(self) -> None:
        while True:
            await self.commits.due()
            if self._is_member:
                await self.commits.progress(self.partitions.values())
                self.changes.announce()

    async def _keep_marks(self) -> None:
        while True:
            await asyncio.sleep(_MARKS_SECONDS)
            self._everything()
            # Older marks only make a takeover read more.
            with contextlib.suppress(BrokerError):
                await self.tails.refresh()
                gapped = {key: each for key, each in self.partitions.items() if each.passed_over}
                for key, first in (await self.tails.beginnings(gapped)).items():
                    self.feed.count_expired(gapped[key], first)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and task.exception():
                self.feed.failure = task.exception()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
