"""Takes a worker through its group's rebalances, and through its own stop.

A rebalance does not wait for calls. The worker's last commit promises the hops that have begun, and
they go on even if their partition moves. Where the next owner could not honour a promise, the
worker waits for its calls first.
"""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

from redraft import host
from redraft.broker.assignor import Subscription
from redraft.broker.errors import BrokerError
from redraft.broker.interface import Broker
from redraft.broker.values import Batch, Commit, TopicPartition
from redraft.ownership.membership import Reassignment
from redraft.ownership.partition import Partition
from redraft.worker.background import Background
from redraft.worker.backups import Backups
from redraft.worker.committer import SAVING_SECONDS
from redraft.worker.dispatcher import Dispatcher
from redraft.worker.hop import RunningHops
from redraft.worker.takeover import Takeover
from redraft_validators import SetupError

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 2
# A stop that is over this soon needs no rebalance of its own.
_QUICK_STOP_SECONDS = 0.5
# For all waits and tries of the last commit together, so that a dead broker cannot hold up a stop.
_LAST_COMMIT_SECONDS = 5


class Group:
    """It is the `Listener` of its `member`."""

    def __init__(
        self,
        broker: Broker,
        name: str,
        hops: RunningHops,
        dispatcher: Dispatcher,
        background: Background,
        backups: Backups,
        *,
        drain_seconds: float,
        hop_seconds: Callable[[Partition], float],
        on_reassigned: Callable[[], None],
        clear_store: Callable[[str, str], Coroutine[Any, Any, None]],
    ) -> None:
        self.member = broker.member(name, self)
        self._membership, self._scheduler = hops.membership, hops.scheduler
        self._committer, self._outputs, self._changes = hops.committer, hops.outputs, hops.changes
        self._dispatcher = dispatcher
        self._background = background
        self._drain_seconds = drain_seconds
        self._hop_seconds = hop_seconds
        self._on_reassigned = on_reassigned
        self._clear_store = clear_store
        self._backups = backups

    def join(self) -> None:
        self._membership.confirmed(host.monotonic())
        self.member.start(list(self._scheduler.lanes))
        self._background.spawn(self._committer.run())
        self._background.spawn(self._backups.run())
        self._background.spawn(self._keep_refreshing())

    async def stop(self, drain_seconds: float) -> None:
        """Hand the partitions to other workers, finish or save what has begun, and commit."""
        membership, dispatcher = self._membership, self._dispatcher
        membership.stop(drain_seconds)
        dispatcher.revoke(drain_seconds)
        await dispatcher.drain(min(_QUICK_STOP_SECONDS, drain_seconds))
        if dispatcher.hops and self._can_promise() and self.member.peers.count > 1:
            await self.member.rejoin()
        await dispatcher.drain(self._seconds_to_stop())
        if dispatcher.hops:
            log.warning(
                "the drain is over: answers are saved, and calls in flight will be repeated; "
                "raise REDRAFT_DRAIN_SECONDS above the longest call",
                extra={"unfinished": len(dispatcher.hops)},
            )
            dispatcher.interrupt()
            await dispatcher.drain(SAVING_SECONDS)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_COMMIT_SECONDS):
                await self._changes.until(lambda: membership.may_commit)
                # A write that is still unconfirmed may yet arrive, so it is promised.
                await self._committer.hand_over(lambda _: 0)
                await self._backups.write_last()
        self._background.cancel()
        dispatcher.cancel()

    # What the member asks.

    def subscription(self) -> Subscription:
        return self._membership.subscription()

    async def revoked(self) -> None:
        membership = self._membership
        membership.revoke()
        self._on_reassigned()
        seconds = self._work_seconds if self._can_promise() else None
        if seconds is None:
            self._dispatcher.revoke(self._drain_seconds, set(membership.partitions.values()))
            await self._dispatcher.drain(self._drain_seconds)
        if membership.may_commit:
            membership.leave()
            await self._committer.hand_over(seconds)

    async def completed(
        self, keys: Sequence[TopicPartition], commits: Mapping[TopicPartition, Commit]
    ) -> Mapping[TopicPartition, Commit]:
        found, held, by_agent = dict(commits), self._membership.partitions, defaultdict(list)
        for key in keys:
            if not (key in held and held[key].is_last_owner_in(found.get(key), held[key].topic_id)):
                by_agent[self._scheduler.lanes[key.topic].agent].append(key)
        while by_agent and not self._membership.is_stopping:
            agent = next(iter(by_agent))
            try:
                found |= await self._backups.completed(agent, by_agent[agent], commits)
                del by_agent[agent]
            except BrokerError as error:
                log.warning("a takeover is delayed", extra={"error_type": error.kind})
                await asyncio.sleep(1)
            except SetupError as error:
                self._background.failure = error
                self._membership.stop(self._drain_seconds)
        return found

    def assigned(
        self,
        keys: Sequence[TopicPartition],
        commits: Mapping[TopicPartition, Commit],
        topic_ids: Mapping[str, str],
    ) -> None:
        self._follow(self._membership.assign(keys, commits, topic_ids, self._new_partition))
        self._committer.hurry()
        self._on_reassigned()
        self._changes.announce()
        log.info("partitions assigned", extra={"partitions": len(self._membership.partitions)})

    def wanted(self) -> dict[TopicPartition, int]:
        return self._scheduler.wanted()

    def fetched(self, batches: Mapping[TopicPartition, Batch]) -> None:
        membership = self._membership
        for key, batch in batches.items():
            partition = membership.partitions.get(key)
            if not partition or batch.start != partition.position or membership.is_stopping:
                continue
            if batch.went_back:
                self._follow(membership.start_again(partition, self._scheduler.new_partition))
                continue
            if batch.end > batch.start:
                membership.heard()
            outputs = self._outputs.ends_of(partition.agent)
            self._dispatcher.start(self._scheduler.fetched(partition, batch, outputs))

    def _new_partition(self, key: TopicPartition, commit: Commit | None, id: str) -> Partition:
        if not commit and (start := self._scheduler.lanes[key.topic].start):
            commit = start(key.partition, id)
        return self._scheduler.new_partition(key, commit, id)

    def _follow(self, change: Reassignment) -> None:
        for partition in change.gone:
            self._scheduler.drop(partition)
            if partition.state == "orphaned":
                log.warning(
                    "a topic was deleted, cut or made anew: it is read from its beginning",
                    extra={"topic": partition.key.topic, "partition": partition.key.partition},
                )
        self._dispatcher.let_go({each for each in change.gone if each.state == "lost"})
        for agent in dict.fromkeys(each.agent for each in change.taken):
            own = [each for each in change.taken if each.agent == agent]
            takeover = Takeover(
                own,
                self._outputs,
                self._scheduler,
                self._backups,
                self._committer.hurry,
                lambda agent, folder: self._background.spawn(self._clear_store(agent, folder)),
            )
            self._background.spawn(takeover.run())

    def _can_promise(self) -> bool:
        return self.member.peers.keep_promises and self._outputs.are_readable

    def _work_seconds(self, partition: Partition) -> float:
        """How long its hops that have begun may still take.

        If this worker dies, the next owner waits that long. So one agent's slow calls, or a
        backfill's, must not set it for the others.
        """
        if self._membership.stop_at is None:
            return self._hop_seconds(partition)
        return min(self._hop_seconds(partition), self._seconds_to_stop())

    def _seconds_to_stop(self) -> float:
        return max((self._membership.stop_at or 0) - host.monotonic(), 0)

    async def _keep_refreshing(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            # Older output offsets only make a takeover read more.
            with contextlib.suppress(BrokerError):
                await self._outputs.refresh()
                gapped = {each.key: each for each in self._scheduler.passed_over}
                for key, first in (await self._outputs.beginnings(gapped)).items():
                    self._scheduler.count_expired(gapped[key], first)
