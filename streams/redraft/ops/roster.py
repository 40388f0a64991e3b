"""Which workers a group has, which partitions have none, and what is running.

All of it is read from the notes in the partitions' commits.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from redraft.broker.values import TopicPartition
from redraft.formats.checkpoint import AtLimit, AtWork, Checkpoint, Note
from redraft.worker.health.condition import tenants_together

# A live worker commits every two seconds. The rest is room for clocks that differ.
FRESH_SECONDS = 10
GONE = "not reporting"

# served:  its worker reports.
# moving:  its worker has just handed it over.
# silent:  its worker has stopped reporting, and never handed it over.
# left:    it was handed over a while ago, or never had a worker.
PartitionState = Literal["served", "moving", "silent", "left"]


@dataclass(frozen=True, slots=True)
class Member:
    """A worker, as of its latest note."""

    name: str
    partitions: int
    # Its condition, or `GONE`.
    state: str
    detail: str
    reported_seconds: int

    @property
    def is_silent(self) -> bool:
        return self.state == GONE


@dataclass(frozen=True, slots=True)
class Roster:
    workers: list[Member] = field(default_factory=list)
    standings: Mapping[TopicPartition, PartitionState] = field(default_factory=dict)
    # Whether a worker that is not stopping has just handed a partition over, as in a rebalance.
    is_rebalancing: bool = False
    running: list[AtWork] = field(default_factory=list)
    tenants: list[AtLimit] = field(default_factory=list)
    # Whether more tenants wait than the notes have room for.
    has_more_tenants: bool = False

    def count(self, *standings: PartitionState) -> int:
        return sum(each in standings for each in self.standings.values())


def roster_of(checkpoints: Mapping[TopicPartition, Checkpoint], now: float) -> Roster:
    standings: dict[TopicPartition, PartitionState] = {}
    by_worker: dict[tuple[bool, str], list[Note]] = defaultdict(list)
    is_rebalancing = False
    for key, checkpoint in checkpoints.items():
        note, has_left = checkpoint.note, checkpoint.handover and checkpoint.handover.has_left
        is_fresh = note is not None and now - note.at < FRESH_SECONDS
        if not note or has_left:
            standings[key] = "moving" if is_fresh else "left"
            is_rebalancing |= bool(note and is_fresh and note.condition != "stopping")
        else:
            standings[key] = "served" if is_fresh else "silent"
            # The workers of earlier releases give no name, so they are grouped by condition.
            by_worker[not is_fresh, note.worker or f" {note.condition}"].append(note)
    workers = []
    for (is_silent, _), notes in sorted(by_worker.items()):
        # Times are whole seconds, so of several notes it is not known which is the latest.
        last = max(notes, key=lambda each: (each.at, each.condition != "ok"))
        seconds = max(int(now - last.at), 0)
        state, detail = (GONE, "") if is_silent else (last.condition, last.detail)
        workers.append(Member(last.worker, len(notes), state, detail, seconds))
    live = [note for (is_silent, _), notes in by_worker.items() if not is_silent for note in notes]
    return Roster(
        workers,
        standings,
        is_rebalancing,
        _running(each for note in live for each in note.running),
        tenants_together(each for note in live for each in note.tenants),
        any(note.has_more_tenants for note in live),
    )


def _running(works: Iterable[AtWork]) -> list[AtWork]:
    found: dict[str, AtWork] = {}
    for what, documents, seconds in works:
        known = found.get(what, AtWork(what, 0, 0))
        found[what] = AtWork(what, known.documents + documents, max(known.seconds, seconds))
    return sorted(found.values(), key=lambda each: (-each.seconds, each.what))
