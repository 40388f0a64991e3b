"""Whose turn it is among the jobs of one `.parked` partition.

A parked job stays where it is, unfinished, while others around it finish. Its worker keeps only its
offset, and fetches it again to wake it. So waiting costs no writes, and almost no memory.
"""

from collections import Counter
from itertools import pairwise

from redraft.broker.values import Message, header_dict
from redraft.budget.tenants import Tenants
from redraft.formats.messages import PAID_IN_PART
from redraft.ownership.partition import Partition
from redraft.scheduling.waiting import Queue, Waiting

# A commit must list every finished run, since the outputs that would show them may have expired.
# Each awake job can add a run.
_MOST_AWAKE = 200
# Past this, the shortest stretches of waiting jobs move to the topic's end. That joins the runs.
_MANY_RUNS = 150
# Past this, jobs are woken only to be moved.
_MOST_RUNS = 250
_MOVED_STRETCHES = 20


class ByTenant(Waiting):
    """A queue is a tenant's name, and whether its jobs are already paid for in part."""

    def __init__(self, partition: Partition, tenants: Tenants) -> None:
        super().__init__(partition)
        self._tenants = tenants
        # Those that are to be written again at the end, even if they still cannot run.
        self._moving: set[int] = set()
        self._move_below = 0

    def move_the_oldest(self) -> None:
        """Move the oldest waiting jobs to the end, since only a topic's beginning can be deleted.

        No more are moved than the number of finished jobs that can then be deleted.
        """
        finished, moved = self.partition.finished, 0
        gaps = finished.gaps(0, end := self.partition.position)
        for (start, stop), (next_start, _) in pairwise([*gaps, (end, end)]):
            moved += stop - start
            if next_start - finished.first_unfinished >= 2 * moved:
                self._move_below = stop

    def take(self, message: Message) -> None:
        headers = header_dict(message.headers)
        self.add((self._tenants.name_in(headers), PAID_IN_PART in headers), message.offset)

    def due(self) -> dict[int, Queue]:
        partition, room, due = self.partition, _MOST_AWAKE - len(self.awake), {}
        stretches = partition.finished.gaps(0, partition.position)
        if len(stretches) - len(self.awake) > _MANY_RUNS:
            shortest = sorted(stretches[:-1], key=lambda span: span[1] - span[0])
            asleep = [span for span in shortest if span[0] not in self.awake]
            due = self.within(asleep[:_MOVED_STRETCHES], room)
        due |= self.within([(0, self._move_below)], room - len(due))
        self._moving.update(due)
        if len(stretches) - len(self.awake) > _MOST_RUNS:
            return due

        # A tenant's jobs wake a few at a time, and more while they get through.
        ahead: Counter[Queue] = Counter()
        for offset, queue in self.awake.items():
            ahead[queue] += 1 if partition.running[offset].has_started else -1
        ready = [
            (not correction, offsets[0], name)
            for (name, correction), offsets in self.offsets.items()
            if not self._tenants.is_waiting(self.partition.agent, name, correction=correction)
        ]
        for is_first_try, _, name in sorted(ready):
            queue = name, not is_first_try
            count = min(2 + ahead[queue], room - len(due))
            due |= dict.fromkeys(self.offsets[queue][: max(count, 0)], queue)
        return due

    def tenants_waiting(self) -> dict[bytes, int]:
        counts: Counter[bytes] = Counter()
        for (name, _), offsets in self.offsets.items():
            counts[name] += len(offsets)
        return counts

    def may_wait_in_place(self, offset: int) -> bool:
        return offset not in self._moving

    def ended(self, offset: int, blocked_by: Queue | None) -> None:
        super().ended(offset, blocked_by)
        self._moving.discard(offset)
