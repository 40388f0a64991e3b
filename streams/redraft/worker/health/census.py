"""Looks at every document that a worker holds: what it is at work on, or why it stands still."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from redraft import host
from redraft.engine.runtime import Runtime
from redraft.formats.checkpoint import AtLimit, AtWork
from redraft.model.lease import Doing, Kind
from redraft.ownership.membership import Membership
from redraft.ownership.partition import Partition
from redraft.scheduling.scheduler import Scheduler
from redraft.worker.health.condition import HELD_SECONDS, Held, tenants_together
from redraft.worker.hop import Hop

_COUNT_SECONDS = 1
# Between two of its hops, a document that keeps failing or waiting is in no worker.
LINGER_SECONDS = 3
_NAME_BYTES = 60
# How many steps and tenants a commit names. They take room from its finished runs.
MOST_NAMED = 4
_WORDS: Mapping[Kind, str] = {
    "call": "a call of `{}`",
    "copy": "a wait for a copy's call of `{}`",
    "step": "the step `{}`",
    "checks": "the checks of `{}`",
    "prompt": "the prompt of `{}`",
    "handlers": "the handlers of `{}`",
    "load": "`load`",
    "decode": "`decode`",
    "file": "a file reader",
    "store": "a request to the document store",
}


@dataclass(frozen=True, slots=True)
class Holdups:
    """What holds one agent's documents up. `condition.Facts` explains each field."""

    tenants: tuple[AtLimit, ...] = ()
    overdue: tuple[AtWork, ...] = ()
    failing: Held | None = None
    standing: Held | None = None
    promised: Held | None = None


class Census:
    def __init__(
        self, hops: Collection[Hop], membership: Membership, scheduler: Scheduler, runtime: Runtime
    ) -> None:
        self._hops = hops
        self._membership = membership
        self._scheduler = scheduler
        self._runtime = runtime
        # Times are by `host.monotonic`.
        self._counted_at = self._calls_queued_at = self._files_queued_at = -math.inf
        self._partitions: dict[Partition, tuple[tuple[AtWork, ...], tuple[AtLimit, ...]]] = {}
        self._agents: dict[str, Holdups] = {}
        # By agent, the last count that found documents failing or parked, and its time.
        self._lingering: dict[str, tuple[float, Holdups]] = {}
        self._promised_since: dict[Partition, float] = {}

    def of(self, agent: str) -> Holdups:
        self._count_if_due()
        return self._agents.get(agent, Holdups())

    def of_partition(self, partition: Partition) -> tuple[tuple[AtWork, ...], tuple[AtLimit, ...]]:
        """What runs, the longest first, and the tenants that wait, the largest first."""
        self._count_if_due()
        return self._partitions.get(partition, ((), ()))

    def _count_if_due(self) -> None:
        if host.monotonic() - self._counted_at >= _COUNT_SECONDS:
            self._count(host.monotonic())
            self._counted_at = host.monotonic()

    def _count(self, now: float) -> None:
        provider = self._runtime.provider
        # A hop may hold its slot and not call, as while a suspect runs alone. That is no queue.
        calling = sum(kind == "call" for hop in self._hops for (kind, _), _ in hop.doing)
        has_suspect = any(hop.standing == "suspect" for hop in self._hops)
        if provider.has_queue and not (has_suspect and calling < provider.in_flight):
            self._calls_queued_at = now
        # A backfill waits for what live documents leave, and that is no trouble.
        owned = [each for each in self._membership.partitions.values() if not each.is_backfill]
        hops: dict[Partition, list[Hop]] = defaultdict(list, {each: [] for each in owned})
        for hop in (each for each in self._hops if not each.purse):
            hops[hop.partition].append(hop)
            for (kind, _), _ in hop.doing:
                hop.moved_at = now
                self._files_queued_at = now if kind in ("file", "load") else self._files_queued_at
        since = self._promised_since
        self._promised_since = {each: since.get(each, now) for each in owned if each.awaited_count}
        self._partitions, self._agents = {}, {}
        for partition, own in hops.items():
            running = _at_work((each for hop in own for each in hop.doing), now)
            self._partitions[partition] = running, self._tenants(partition, own)
        for agent in dict.fromkeys(each.agent for each in hops):
            found = self._holdups({k: v for k, v in hops.items() if k.agent == agent}, now)
            at, last = self._lingering.get(agent, (-math.inf, found))
            if found.failing or found.tenants:
                self._lingering[agent] = now, found
            elif now - at < LINGER_SECONDS:
                found = replace(found, failing=last.failing, tenants=last.tenants)
            self._agents[agent] = found

    def _holdups(self, hops: Mapping[Partition, list[Hop]], now: float) -> Holdups:
        overdue, failing, standing, clock = [], [], [], host.now()
        for hop in (each for own in hops.values() for each in own):
            overdue += [
                (doing, since)
                for doing, since in hop.doing
                if doing[0] not in ("call", "copy", "file") and now - since > HELD_SECONDS
            ]
            steps = hop.job.progress.values() if hop.job else ()
            faults = [(*each.held, each.step) for each in steps if each.held and each.not_before]
            queued_at = self._files_queued_at if hop.turn.is_reading else self._calls_queued_at
            if hop.waits_for is not None:
                continue
            if faults:
                since, cause, step = min(faults)
                failing.append(Held(1, int(clock - since), step, cause))
            else:
                still = now - hop.moved_at
                # Until it starts, it has stood still since its message was written.
                if still > _COUNT_SECONDS and not hop.has_started:
                    still = max(still, clock - hop.turn.message.timestamp)
                standing.append(Held(1, int(min(still, now - queued_at))))
        promised = [
            Held(each.awaited_count, int(now - since))
            for each, since in self._promised_since.items()
            if each in hops
        ]
        held = map(_together, (failing, standing, promised))
        tenants = tenants_together(each for key in hops for each in self._partitions[key][1])
        return Holdups(tuple(tenants), _at_work(overdue, now), *held)

    def _tenants(self, partition: Partition, hops: list[Hop]) -> tuple[AtLimit, ...]:
        """The largest few, and one more if there are more."""
        waiting = self._scheduler.waiting.get(partition)
        counts = Counter(waiting.tenants_waiting() if waiting else ())
        counts.update(hop.waits_for for hop in hops if hop.waits_for is not None)
        agent, tenants = partition.agent, self._runtime.budget.tenants
        return tuple(
            AtLimit(_shown(name), n, *tenants.limit_of(agent, name))
            for name, n in counts.most_common(MOST_NAMED + 1)
        )


def _shown(tenant: bytes) -> str:
    """A header can hold anything, and in a note backticks mark code."""
    return tenant[:_NAME_BYTES].decode(errors="replace").replace("`", "'")


def _at_work(works: Iterable[tuple[Doing, float]], now: float) -> tuple[AtWork, ...]:
    began: dict[Doing, list[float]] = defaultdict(list)
    for doing, since in works:
        began[doing].append(since)
    found = (
        AtWork(_WORDS[kind].format(step), len(times), int(now - min(times)))
        for (kind, step), times in began.items()
    )
    return tuple(sorted(found, key=lambda each: (-each.seconds, each.what)))


def _together(found: Iterable[Held]) -> Held | None:
    """The sum of those that have stood still for too long, with the oldest one's cause."""
    if not (held := [each for each in found if each.seconds >= HELD_SECONDS]):
        return None
    oldest = max(held, key=lambda each: each.seconds)
    return oldest._replace(documents=sum(each.documents for each in held))
