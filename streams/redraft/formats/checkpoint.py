"""What a commit says of its partition.

The committed offset is the first unfinished one. The commit's metadata lists the finished runs
after it, so that the next owner does not pay for them again.
"""

import base64
import itertools
import zlib
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import pydantic

from redraft.broker.values import Commit
from redraft.formats.offsets import FinishedOffsets, Spans
from redraft.formats.output_offsets import OutputOffsets

# On a commit's copy: how the agent's reviews stood, for `redraft status` and the review screen.
REVIEWS = "redraft-reviews"

# A broker's default offset.metadata.max.bytes.
METADATA_BYTES = 4096
# At most this many run lengths compress into one byte. To try more would only be slow.
_LENGTHS_IN_A_BYTE = 5


class AtWork(NamedTuple):
    """A step, or a part of one, that runs now."""

    what: str
    documents: int
    # Of the document for which it has run longest.
    seconds: int


class AtLimit(NamedTuple):
    """A tenant whose documents wait."""

    tenant: str
    documents: int
    limit: str
    # Seconds since 1970, or 0 if the limit is no cap.
    resets_at: int


class BackfillNote(NamedTuple):
    """An agent's latest backfill, as a worker sees it."""

    # How many messages `.backfill` had received before this backfill began.
    before: int
    dead_letters: int
    dollars: float
    max_dollars: float | None
    # What it waits for, or why it has stopped.
    holdup: str


@dataclass(frozen=True, slots=True)
class Note:
    """What a commit tells `redraft status` of the worker that made it."""

    agent: str = ""
    condition: str = ""
    detail: str = ""
    at: int = 0
    # Seconds since the partition's oldest unfinished message was written.
    age: int = 0
    # Earlier releases give none of the rest.
    worker: str = ""
    source: str = ""
    # In this partition. Only the first few fit.
    running: tuple[AtWork, ...] = ()
    tenants: tuple[AtLimit, ...] = ()
    has_more_tenants: bool = False
    # Only in a partition of `.backfill`.
    backfill: BackfillNote | None = None


class Handover(pydantic.BaseModel, frozen=True, populate_by_name=True):
    """What a commit tells the partition's next owner, besides which offsets are finished."""

    # A random id for one worker's ownership of the partition.
    owner: str = ""
    # In an ordered source: a random id that each owner passes on, until one of release 0.2 drops
    # it. That one may have run a job without picking it up, so older jobs in the store are stale.
    line: str = ""
    topic_id: str = ""
    # False while the owner works. So a new owner that reads False knows that the last one died.
    has_left: bool = False
    # Where to read the output topics from, for outputs that this commit does not count.
    output_offsets: Annotated[str, pydantic.Field(alias="marks")] = ""
    # Some finished jobs among those outputs still have a folder in the store.
    is_clearing: bool = False

    # The promise: an earlier owner may still write these offsets' outputs, for `seconds` from `at`.
    promised: Spans = ()
    seconds: int = 0
    at: int = 0

    # How far the owner had fetched, if that is beyond the committed offset.
    fetched: int = 0
    # `ownership/poison.py` explains these.
    rerun_below: int = 0
    in_code: Spans = ()
    suspects: Spans = ()
    alone: int | None = None
    guilty: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Checkpoint:
    finished: FinishedOffsets
    # Names one pass over the partition. It lasts until another tool moves the offset.
    read_epoch: int = 0
    note: Note | None = None
    handover: Handover | None = None
    # They replace the handover's if some finished runs do not fit. The next owner then finds those
    # runs by their outputs.
    earlier_output_offsets: OutputOffsets | None = None
    # Whether some finished runs did not fit into the commit. Only `read` sets it.
    is_cut: bool = False

    @classmethod
    def read(cls, commit: Commit) -> "Checkpoint":
        """Metadata of another tool, or for another offset, is ignored."""
        finished = FinishedOffsets(commit.offset)
        try:
            fields = _Metadata.model_validate_json(commit.metadata)
            packed = base64.b64decode(fields.finished)
            lengths = [int(each) for each in zlib.decompress(packed).split(b",")] if packed else []
        except (ValueError, zlib.error):
            return cls(finished)
        if fields.offset != commit.offset or len(lengths) % 2 or min(lengths, default=1) < 1:
            return cls(finished)
        edges = list(itertools.accumulate(lengths, initial=commit.offset))
        for start, stop in zip(edges[1::2], edges[2::2], strict=True):
            finished.add(start, stop)
        return cls(finished, fields.reading, fields.note, fields.handover, is_cut=fields.is_cut)

    def completed_by(self, copy: "Checkpoint") -> "Checkpoint":
        """This cut checkpoint, with the runs of an earlier, whole copy. It changes `finished`."""
        if not (self.handover and copy.handover) or copy.read_epoch != self.read_epoch:
            return self
        for run in copy.finished.runs():
            self.finished.add(*run)
        recent = copy.handover.output_offsets if copy.handover.owner == self.handover.owner else ""
        # The copy counts every output before its offsets, so a takeover reads only from there.
        changes = {"output_offsets": recent} if recent else {}
        return replace(self, handover=self.handover.model_copy(update=changes))

    def as_commit(self, max_bytes: int = METADATA_BYTES) -> Commit:
        """What does not fit is left out in this order: runs, the note, and the output offsets.

        None of that loses a document.
        """
        offset, every = self.finished.first_unfinished, self.finished.lengths()
        lengths = every[: max_bytes * _LENGTHS_IN_A_BYTE // 2 * 2]
        note, handover = self.note, self.handover
        earlier = self.earlier_output_offsets
        while True:
            if handover and earlier and len(lengths) < len(every):
                handover = handover.model_copy(update={"output_offsets": earlier.text})
                earlier = None
            packed = zlib.compress(",".join(map(str, lengths)).encode()) if lengths else b""
            fields = _Metadata(
                format=1,
                offset=offset,
                reading=self.read_epoch,
                finished=base64.b64encode(packed).decode(),
                is_cut=len(lengths) < len(every),
                note=note,
                handover=handover,
            )
            text = fields.model_dump_json(exclude_defaults=True, by_alias=True)
            if len(text.encode()) <= max_bytes:
                return Commit(offset, text)
            if lengths:
                lengths = lengths[: int(len(lengths) // 2 * min(0.9, max_bytes / len(text))) * 2]
            elif note:
                note = None
            elif handover and handover.output_offsets:
                handover = handover.model_copy(update={"output_offsets": ""})
            elif handover:
                handover = None
            else:
                return Commit(offset)


def _or_none(value: object, validate: pydantic.ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except pydantic.ValidationError:
        return None


class _Metadata(pydantic.BaseModel):
    format: int = pydantic.Field(ge=1, le=1)
    offset: int
    reading: int = pydantic.Field(default=0, ge=0)
    finished: str = ""
    is_cut: bool = False
    # If another release wrote these differently they are dropped, and the finished runs are kept.
    note: Annotated[Note | None, pydantic.WrapValidator(_or_none)] = None
    handover: Annotated[Handover | None, pydantic.WrapValidator(_or_none)] = None
