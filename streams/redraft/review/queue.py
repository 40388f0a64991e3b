"""How an agent's reviews stand: what a team lead is shown on both screens and in `status`."""

from collections.abc import Sequence
from dataclasses import dataclass

from redraft import host
from redraft.engine.figures import Figures, percent
from redraft.review.log import ReviewLog


@dataclass(frozen=True, slots=True)
class Queue:
    """Workers write it on the copies of their commits. Only they can change it."""

    waiting: int
    # When the oldest of them was put to a person, or 0.
    oldest_at: float
    decided: int
    bounds: Sequence[Figures]

    @property
    def oldest_seconds(self) -> int:
        return max(int(host.now() - self.oldest_at), 0) if self.waiting else 0


def queue_of(log: ReviewLog, bounds: Sequence[Figures] = ()) -> Queue:
    oldest_at = next((each.asked_at for each in log.waiting.values()), 0)
    return Queue(len(log.waiting), oldest_at, log.decided_count, bounds)


@dataclass(frozen=True, slots=True)
class Reviews:
    waiting: int
    oldest_seconds: int
    # The documents that have ended or wait for a person, and those of them that needed none.
    documents: int
    automatic: int
    bounds: Sequence[Figures]

    @classmethod
    def of(cls, queue: Queue, ended: int) -> "Reviews":
        automatic, documents = max(ended - queue.decided, 0), ended + queue.waiting
        return cls(queue.waiting, queue.oldest_seconds, documents, automatic, queue.bounds)

    def in_words(self) -> list[tuple[str, str]]:
        """Each figure with its label. A row with no figure heads the rows after it."""
        waiting = f"{self.waiting:,}, the oldest for {duration(self.oldest_seconds)}"
        rows = [("Waiting for a person", waiting if self.waiting else "none")]
        if self.documents:
            share = percent(self.automatic / self.documents)
            rows.append(("Automatic so far", f"{share}: {self.automatic:,} of {self.documents:,}"))
        for each in self.bounds:
            is_alone = len(self.bounds) == 1 and each.tenant is None
            rows += each.in_words() if is_alone else [(each.whose, ""), *each.in_words()]
        return rows


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
