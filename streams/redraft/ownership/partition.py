"""One worker's ownership of one partition. No other file changes its state.

    recovering  The last owner's outputs are being read. Nothing is fetched or committed.
    claiming    It is fetched, but no hop begins until a commit says that this worker has it.
    owned       Hops begin and write.
    released    A rebalance is on, and a last commit hands it over. Only promised hops write.
    lost        Another worker has it. Promised hops write until the promise runs out.
    orphaned    Its topic is gone, so no other worker can have its messages. Their hops all go on.

The last commit may promise the hops that have begun. The next owner then leaves their messages
alone until it sees their outputs, or the promise runs out.
"""

import bisect
import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from redraft import host
from redraft.broker.values import Commit, TopicPartition
from redraft.correction.intake import SPARE_DOCUMENTS
from redraft.formats.checkpoint import Checkpoint, Handover, Note
from redraft.formats.offsets import Spans, covers, merged, spans_of
from redraft.formats.output_offsets import OutputOffsets
from redraft.ownership.poison import Poison

State = Literal["recovering", "claiming", "owned", "released", "lost", "orphaned"]
Event = Literal["recovered", "claimed", "released", "kept", "lost", "deleted"]
# In which order a partition's messages run. A backfill's run after live ones, and by key.
Order = Literal["as they come", "by key", "by tenant", "backfill"]

_GONE: Mapping[Event, State] = {"lost": "lost", "deleted": "orphaned"}
TRANSITIONS: Mapping[State, Mapping[Event, State]] = {
    "recovering": {"recovered": "claiming", **_GONE},
    "claiming":   {"claimed": "owned", "released": "released", "kept": "claiming", **_GONE},
    "owned":      {"released": "released", "kept": "claiming", **_GONE},
    "released":   {"released": "released", "kept": "claiming", **_GONE},
    "lost":       {},
    "orphaned":   {},
}  # fmt: skip

# High, since a merged span also covers the messages in between, and the next owner delays those.
_MAX_PROMISED_SPANS = 100
# How far two workers' clocks may differ.
SKEW_SECONDS = 30
_MOST_TIMES = 1000


@dataclass(frozen=True, slots=True)
class Promise:
    offsets: Spans = ()
    # By `host.monotonic`.
    until: float = 0


@dataclass(slots=True)
class Running:
    """What a commit must know of a message whose hop is running."""

    timestamp: float
    # Whether it has made a call, or run a step that has an effect.
    has_started: bool = False
    is_writing: bool = False
    # Where the outputs ended before it first tried to write.
    output_offsets: OutputOffsets | None = None

    @property
    def has_begun(self) -> bool:
        """Whether a second run of it would repeat something."""
        return self.has_started or self.is_writing


class Partition:
    def __init__(
        self, key: TopicPartition, agent: str, order: Order, commit: Commit | None, topic_id: str
    ) -> None:
        last = Checkpoint.read(commit or Commit(0))
        if last.handover and topic_id and last.handover.topic_id not in ("", topic_id):
            # That commit is for an earlier topic of this name.
            commit, last = None, Checkpoint.read(Commit(0))
        self.key = key
        self.agent = agent
        self.order = order
        self.topic_id = topic_id
        self.has_history = commit is not None
        self.read_epoch = last.read_epoch or int(host.now() * 1e6)
        self._owner = host.token(6)
        self._state: State = "recovering"
        self._last = last.handover or Handover(has_left=True)
        self.line = (self._last.line or self._owner) if order == "by key" else ""

        self.finished = last.finished
        self.running: dict[int, Running] = {}
        # How many fetched messages wait for their turn.
        self.waiting = 0
        # The next offset to be fetched.
        self.position = self.finished.first_unfinished
        # How far it has ever fetched, as the last commit said, and as the last confirmed one did.
        self._fetched = self._confirmed_fetched = self.position
        # No message that is still to be fetched is older than this.
        self.unfetched_since = host.now()
        # When a fetch last brought messages.
        self.fetched_at = 0.0
        # Some offsets of messages that had to wait, each with when that message was written.
        self._written_at: list[tuple[int, float]] = []
        # Messages below this offset are inherited: they were there when the partition was taken.
        self._inherited_below, self.taken_at = 0, host.monotonic()
        # When the last inherited message was finished, and how long it had waited.
        self.last_inherited = -math.inf, 0.0
        # When this worker got it back after the group had dropped the worker, as for a long pause.
        self.back_at = -math.inf
        self.poison = Poison.inherited(self._last)

        # What earlier owners promised, and from where their outputs are still to be read.
        self.awaited = Promise(self._last.promised, host.monotonic() + _seconds_left(self._last))
        self.unread = OutputOffsets.read(agent, self._last.output_offsets)
        # For each folder that earlier owners left in the store, and that is not yet deleted: where
        # the outputs ended before its job's ending.
        self.clearing: list[OutputOffsets | None] = []
        # What this worker has promised, once the broker has confirmed it.
        self.promised = Promise()
        # Offsets, each with where the outputs ended before it or any later one was fetched.
        self._fetched_after = deque([(0, self.unread)] if self.unread else [])

        # Each change that needs a commit raises the version.
        self.version = self.committed_version = self._claim_version = 0
        # Whether its last commit could not list every finished run.
        self.is_cut = False

    @property
    def state(self) -> State:
        return self._state

    @property
    def is_assigned(self) -> bool:
        return self._state not in ("lost", "orphaned")

    @property
    def is_active(self) -> bool:
        """Whether messages are started on, and progress is committed."""
        return self._state in ("claiming", "owned")

    @property
    def is_backfill(self) -> bool:
        return self.order == "backfill"

    @property
    def is_keyed(self) -> bool:
        return self.order in ("by key", "backfill")

    @property
    def age(self) -> float:
        """Seconds since the oldest unfinished message was written, or 0 if there is none."""
        first, since = self.finished.first_unfinished, self.unfetched_since
        if running := self.running.get(first):
            since = running.timestamp
        elif first < self.position and (known := self._times_up_to(first)):
            since = self._written_at[known - 1][1]
        return max(host.now() - since, 0)

    @property
    def inherited_age(self) -> float:
        """`age` while an inherited message has not started, and else 0. Infinite if unknown."""
        below = self._inherited_below
        if self._state == "recovering" or self.position <= self.finished.first_unfinished < below:
            return math.inf if self.has_history else 0
        # A rerun does not count as started, since it may still have to wait for its turn.
        started = sum(
            at < below and each.has_started and self.poison.standing(at) == "new"
            for at, each in self.running.items()
        )
        return self.age if self.finished.lag(below) > started else 0

    @property
    def awaited_count(self) -> int:
        return sum(b - a for span in self.awaited.offsets for a, b in self.finished.gaps(*span))

    def may_be_uncleared(self, offset: int) -> bool:
        """Whether earlier owners may have left the store's folder of this message's job."""
        return self._last.is_clearing or offset not in self.finished

    def may_start(self) -> bool:
        return self._state in ("owned", "orphaned")

    def is_within_reach(self, offset: int) -> bool:
        """Whether the next owner would take this message for a rerun, after a crash now.

        Every worker has room for `SPARE_DOCUMENTS` or more, so `recover` allows for that many.
        """
        return offset < self._confirmed_fetched + SPARE_DOCUMENTS

    def may_write(self, offset: int, *, is_in_contact: bool) -> bool:
        """The fence. It is true only while no other worker can be running this message."""
        if self._state == "orphaned" or (self._state == "owned" and is_in_contact):
            return True
        return host.monotonic() < self.promised.until and covers(self.promised.offsets, offset)

    def is_last_owner_in(self, commit: Commit | None, topic_id: str) -> bool:
        """Whether no other worker has had the partition since this one."""
        last = commit and Checkpoint.read(commit).handover
        return bool(last and last.owner == self._owner and topic_id == self.topic_id)

    # The events.

    def recover(self, first: int, end: int, most_begun: int, look_back: int) -> None:
        """The last owner's outputs have been read. The partition holds offsets `first` to `end`.

        That owner may have begun `most_begun` messages beyond those that it is known to have had.
        Fetching starts `look_back` messages early, so that copies of their jobs are recognised.
        """
        self._on("recovered")
        self.finished.add(0, first)
        self._inherited_below, self.taken_at = end, host.monotonic()
        if not self._last.has_left:
            *_, (_, highest) = self.finished.runs()
            self.poison.may_have_begun(
                below=min(max(highest, self._last.fetched) + most_begun, end)
            )
        self.position = max(self.finished.first_unfinished - look_back, first)
        self._claim_version = self.needs_commit()

    def committed(self, version: int) -> None:
        """The broker has confirmed a commit of the partition as it was at that version."""
        self.committed_version, self._confirmed_fetched = version, self._fetched
        if self._state == "claiming" and version >= self._claim_version:
            self._on("claimed")

    def release(self) -> None:
        self._on("released")

    def promise(self, last: Commit, until: float) -> None:
        """The broker has confirmed the last commit. Only what fitted into it is promised."""
        said = Checkpoint.read(last).handover
        self.promised = Promise(said.promised if said and said.output_offsets else (), until)

    def keep(self, *, was_dropped: bool = False) -> None:
        """It is assigned to this worker again. Its running hops and its progress are kept."""
        self._on("kept")
        self.back_at = host.monotonic() if was_dropped else self.back_at
        self.promised = Promise()
        self._claim_version = self.needs_commit()

    def lose(self) -> None:
        self._on("lost")

    def orphan(self) -> None:
        self._on("deleted")

    def _on(self, event: Event) -> None:
        self._state = TRANSITIONS[self._state][event]

    # Progress.

    def needs_commit(self) -> int:
        """Returns the version that the commit must have."""
        self.version += 1
        return self.version

    def finish(self, offset: int) -> None:
        if offset == self.finished.first_unfinished < self._inherited_below:
            has_started = offset in self.running and self.running[offset].has_started
            self.last_inherited = host.monotonic(), 0 if has_started else self.age
        self.finished.add(offset, offset + 1)
        self.needs_commit()

    def rewind(self, offset: int) -> None:
        self.position = min(self.position, offset)

    def stop_awaiting(self) -> None:
        """The earlier owners' promise is kept or over. What is left of it is run here."""
        for start, stop in self.finished.unfinished(self.awaited.offsets):
            self.poison.may_have_begun(below=stop)
            self.rewind(max(start, self.finished.first_unfinished))
        self.taken_at = host.monotonic() if self.awaited.offsets else self.taken_at
        self.awaited, self.unread = Promise(), None

    def note_waiting(self, offset: int, timestamp: float) -> None:
        """Keep a waiting message's timestamp for `age`. If many wait, only some are kept."""
        times = self._written_at
        if not times or (offset > times[-1][0] and abs(timestamp - times[-1][1]) >= 1):
            del times[: max(self._times_up_to(self.finished.first_unfinished) - 1, 0)]
            if len(times) >= _MOST_TIMES:
                del times[1::2]
            times.append((offset, timestamp))

    def _times_up_to(self, offset: int) -> int:
        return bisect.bisect(self._written_at, offset, key=lambda each: each[0])

    def note_fetch(self, offset: int, outputs: OutputOffsets | None) -> None:
        """Note that the output topics ended at `outputs` before this offset was fetched."""
        known = self._fetched_after
        if outputs and (not known or (offset > known[-1][0] and outputs is not known[-1][1])):
            known.append((offset, outputs))
        while len(known) > 1 and known[1][0] <= self.finished.first_unfinished:
            known.popleft()

    # What a commit says.

    def checkpoint(
        self,
        note: Note,
        outputs: OutputOffsets | None,
        promise_seconds: float = 0,
        *,
        is_copy: bool = False,
    ) -> Checkpoint:
        """`outputs` is where the agent's outputs ended a moment ago. A copy is never cut."""
        has_left, poison, finished = self._state == "released", self.poison, self.finished
        begun = [at for at, each in self.running.items() if each.has_begun] if has_left else []
        promised = finished.unfinished(self.awaited.offsets)
        seconds = self.awaited.until - host.monotonic() if self.awaited.offsets else 0
        if begun and promise_seconds:
            promised = self._joined_over_finished([*promised, *spans_of(begun)])
            seconds = max(seconds, promise_seconds)
        rerun_below = max([poison.rerun_below, *(at + 1 for at in begun if not promise_seconds)])

        # Where the next owner reads outputs from: `recent`, or `earliest` if the commit is cut.
        recent = earliest = None
        if outputs:
            self.note_fetch(self.position, outputs)
            writing = (each.output_offsets for each in self.running.values())
            recent = outputs.earliest(filter(None, [self.unread, *self.clearing, *writing]))
            earliest = recent.earliest([self._fetched_after[0][1]])
        # The archive knows what a backfill has finished, so no takeover reads far back for it.
        earliest = None if self.is_backfill else earliest
        if self.order == "by key" and self.waiting and not is_copy:
            # The next owner's commits may be cut, and must then point as far back.
            recent = earliest
        elif has_left and not (begun or self.unread or self.clearing or is_copy):
            recent = None

        if not is_copy:
            self._fetched = max(self._fetched, self.position, max(self.running, default=-1) + 1)
        handover = Handover(
            owner=self._owner,
            line=self.line,
            topic_id=self.topic_id,
            has_left=has_left,
            output_offsets=recent.text if recent else "",
            is_clearing=bool(self.clearing),
            promised=promised,
            seconds=max(int(seconds) + 1, 1) if promised else 0,
            at=int(host.now()) if promised else 0,
            fetched=self._fetched if self._fetched > finished.first_unfinished else 0,
            rerun_below=rerun_below if rerun_below > finished.first_unfinished else 0,
            in_code=spans_of(poison.in_code),
            suspects=finished.unfinished(poison.suspects),
            alone=poison.alone,
            guilty=tuple(at for at in poison.guilty if at not in finished),
        )
        return Checkpoint(finished, self.read_epoch, note, handover, earliest)

    def _joined_over_finished(self, spans: list[tuple[int, int]]) -> Spans:
        joined: list[tuple[int, int]] = []
        for start, stop in merged(spans, most=len(spans)):
            if joined and not self.finished.gaps(joined[-1][1], start):
                start = joined.pop()[0]
            joined.append((start, stop))
        return merged(joined, _MAX_PROMISED_SPANS)


def _seconds_left(last: Handover) -> float:
    """What is left of a promise. It is counted from now, so clock skew cannot cut it short."""
    return max(min(last.seconds, last.at + last.seconds + SKEW_SECONDS - host.now()), 0)
