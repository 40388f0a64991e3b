"""One worker's time with one partition: what is finished, what runs, and what its commit says."""

import asyncio
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from redraft import host
from redraft.broker.values import Commit, TopicPartition
from redraft.kafka import ledger
from redraft.kafka.handover import MAX_PROMISED_SPANS, Handover, Spans, covers, merged, spans_of
from redraft.kafka.marks import Marks
from redraft.kafka.sleepers import Sleepers

if TYPE_CHECKING:
    from redraft.kafka.hop import Hop

# taking:   the last owner's outputs are being read. Nothing is fetched or committed.
# joining:  it is fetched, but no hop begins until a commit says that this worker has it.
# open:     hops begin and write.
# left:     a commit has handed it over. Only the hops that it promised may write.
# orphaned: its topic is gone, so nobody else can have its messages. They all go on.
State = Literal["taking", "joining", "open", "left", "orphaned"]


@dataclass(frozen=True, slots=True)
class Running:
    task: asyncio.Task[bool]
    hop: "Hop"
    timestamp: float


class Partition:
    def __init__(
        self,
        key: TopicPartition,
        agent: str,
        commit: Commit | None,
        topic_id: str,
        sleepers: Sleepers,
    ) -> None:
        offset, text = commit if commit and commit.offset >= 0 else (0, "")
        before = ledger.handover_in(offset, text or "")
        self.has_history = commit is not None and commit.offset >= 0
        if before and topic_id and before.topic_id not in ("", topic_id):
            # That commit is for an earlier topic of this name.
            offset, text, before, self.has_history = 0, "", None, False
        self.key = key
        self.agent = agent
        self.topic_id = topic_id
        self.owner = host.token(6)
        self.state: State = "taking"
        self.ledger, _ = ledger.restore(offset, text or "")

        # The next offset to be fetched.
        self.position = offset
        self.running: dict[int, Running] = {}
        self.sleepers = sleepers
        # No message that is still to be fetched is older than this.
        self.unfetched_since = host.now()
        # Offsets that a fetch passed over. Retention may have taken them.
        self.passed_over: list[tuple[int, int]] = []

        # What earlier owners left. Their promised messages are skipped until `awaited_until`.
        self.before = before or Handover(has_left=True)
        self.unread = Marks.read(agent, self.before.marks)
        # Offsets, each with where the outputs ended before it or any later one was fetched.
        self._fetched_after = deque([(0, self.unread)] if self.unread else [])
        self.awaited: Spans = self.before.promised
        self.awaited_until = host.monotonic() + self.before.seconds_left(host.now())
        self.rerun_below = self.before.rerun_below
        self.in_code: set[int] = set()
        self.alone: int | None = None

        # What this worker has promised, once the broker has confirmed it.
        self.promised: Spans = ()
        self.promised_until = 0.0
        # Raised by whoever needs a commit, and by each commit to what it had seen.
        self.version = self.committed_version = 0

    @property
    def age(self) -> float:
        """Seconds since the oldest unfinished message was written, or 0 if there is none."""
        first = self.running.get(self.ledger.first_unfinished)
        return max(host.now() - (first.timestamp if first else self.unfetched_since), 0)

    def is_same_as(self, commit: Commit | None, topic_id: str) -> bool:
        """Whether no other worker has had the partition since this one."""
        last = commit and ledger.handover_in(commit.offset, commit.metadata or "")
        return bool(last and last.owner == self.owner and topic_id == self.topic_id)

    def take_up(self, end: int, most_begun: int, look_back: int) -> None:
        """Start, once the last owner's outputs are read. It had at most `most_begun` more going."""
        if not self.before.has_left:
            *_, (_, highest) = self.ledger.runs()
            self.before = self.before.after_crash(
                min(max(highest, self.before.fetched) + most_begun, end)
            )
            self.rerun_below = self.before.rerun_below
        self.position = max(self.ledger.first_unfinished - look_back, 0)
        self.state = "joining"

    def note_fetch(self, offset: int, marks: Marks | None) -> None:
        history = self._fetched_after
        if marks and (not history or (offset > history[-1][0] and marks is not history[-1][1])):
            history.append((offset, marks))
        while len(history) > 1 and history[1][0] <= self.ledger.first_unfinished:
            history.popleft()

    def rewind(self, offset: int) -> None:
        self.position = min(self.position, offset)

    def unfinished(self, spans: Spans) -> Spans:
        """Those of the spans that still have an unfinished offset."""
        return tuple((a, b) for a, b in spans if not self.ledger.are_finished(a, b))

    @property
    def awaited_count(self) -> int:
        return sum(b - a for span in self.awaited for a, b in self.ledger.gaps(*span))

    def stop_awaiting(self) -> None:
        """The promise is kept or over. What is left of it is this worker's to run."""
        for start, stop in self.unfinished(self.awaited):
            self.rerun_below = max(self.rerun_below, stop)
            self.rewind(max(start, self.ledger.first_unfinished))
        self.awaited, self.unread = (), None

    def begun(self) -> Iterator[int]:
        return (offset for offset, each in self.running.items() if each.hop.has_begun)

    def may_write(self, offset: int, *, is_in_contact: bool) -> bool:
        if self.state == "orphaned" or (self.state == "open" and is_in_contact):
            return True
        return host.monotonic() < self.promised_until and covers(self.promised, offset)

    def handover(self, marks: Marks | None, promise_seconds: float, *, is_whole: bool) -> Handover:
        """What to tell the next owner. The commit `is_whole` if it lists every finished run."""
        has_left = self.state == "left"
        is_whole = is_whole and not self.sleepers.needs_marks
        begun = list(self.begun()) if has_left else []
        seconds = self.awaited_until - host.monotonic() if self.awaited else 0
        promised = self.unfinished(self.awaited)
        if begun and promise_seconds:
            promised = self._over_finished(merged([*promised, *spans_of(begun)], most=10**6))
            seconds = max(seconds, promise_seconds)

        # Only a partition that is left with nothing going needs no reading of the outputs.
        if marks and (not has_left or begun or self.unread or not is_whole):
            earlier = [self.unread, *(each.hop.marks for each in self.running.values())]
            if not is_whole:
                self.note_fetch(self.position, marks)
                earlier.append(self._fetched_after[0][1])
            marks = marks.earliest(filter(None, earlier))
        else:
            marks = None
        rerun_below = max([self.rerun_below, *(at + 1 for at in begun if not promise_seconds)])
        return Handover(
            owner=self.owner,
            topic_id=self.topic_id,
            has_left=has_left,
            marks=marks.text if marks else "",
            promised=promised,
            seconds=max(int(seconds) + 1, 1) if promised else 0,
            at=int(host.now()) if promised else 0,
            rerun_below=rerun_below if rerun_below > self.ledger.first_unfinished else 0,
            fetched=self.position if self.sleepers.count or self.sleepers.awake else 0,
            in_code=spans_of(self.in_code),
            suspects=self.unfinished(self.before.suspects),
            alone=self.alone,
            guilty=tuple(at for at in self.before.guilty if not self.ledger.is_finished(at)),
        )

    def _over_finished(self, spans: Spans) -> Spans:
        """The same spans, joined wherever only finished offsets lie between them."""
        joined: list[tuple[int, int]] = []
        for start, stop in spans:
            if joined and self.ledger.are_finished(joined[-1][1], start):
                start = joined.pop()[0]
            joined.append((start, stop))
        return merged(joined, MAX_PROMISED_SPANS)
