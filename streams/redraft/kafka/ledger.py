"""Which offsets of one partition are finished, and how a commit says so.

Messages finish out of order. The committed offset is the first unfinished one, and the commit's
metadata lists the finished runs after it, so that the next owner does not pay for them again.
"""

import base64
import bisect
import itertools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated

import pydantic

from redraft import host
from redraft.kafka.handover import Handover

# A broker's default offset.metadata.max.bytes.
METADATA_BYTES = 4096
_MOST_LENGTHS = 20_000


class Ledger:
    def __init__(self, first_unfinished: int, read_epoch: int = 0) -> None:
        # Names this pass over the partition. It lasts until someone else moves the offset.
        self.read_epoch = read_epoch or int(host.now() * 1e6)
        # Even entries start a run of finished offsets, and odd ones are just past its end.
        self._edges = [-1, first_unfinished]

    @property
    def first_unfinished(self) -> int:
        return self._edges[1]

    def finish(self, start: int, stop: int) -> None:
        """Mark the offsets from `start` up to but not including `stop`."""
        if start < stop:
            low = bisect.bisect_left(self._edges, start)
            high = bisect.bisect_right(self._edges, stop)
            self._edges[low:high] = [start][low % 2 :] + [stop][high % 2 :]

    def is_finished(self, offset: int) -> bool:
        return bisect.bisect_right(self._edges, offset) % 2 == 1

    def are_finished(self, start: int, stop: int) -> bool:
        return not self.gaps(start, stop)

    def gaps(self, start: int, stop: int) -> list[tuple[int, int]]:
        """The runs of unfinished offsets from `start` up to `stop`."""
        low, high = bisect.bisect_right(self._edges, start), bisect.bisect_left(self._edges, stop)
        edges = [start, *self._edges[low:high], stop][low % 2 :] if start < stop else []
        return list(zip(edges[::2], edges[1::2], strict=False))

    def runs(self) -> Iterator[tuple[int, int]]:
        return zip(self._edges[::2], self._edges[1::2], strict=True)

    def lag(self, end: int) -> int:
        """The offsets below `end` that are not finished."""
        return end - sum(min(stop, end) - min(max(start, 0), end) for start, stop in self.runs())

    def lengths(self) -> list[int]:
        """Unfinished and finished run lengths in turn, from the first unfinished offset."""
        return [after - before for before, after in itertools.pairwise(self._edges[1:])]


@dataclass(frozen=True, slots=True)
class Note:
    """What a commit tells `redraft status` of the worker that made it."""

    agent: str = ""
    condition: str = ""
    detail: str = ""
    at: int = 0
    # Seconds since the partition's oldest unfinished message was written.
    age: int = 0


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
    # A note that another release wrote differently must not cost the finished runs.
    note: Annotated[Note | None, pydantic.WrapValidator(_or_none)] = None
    handover: Annotated[Handover | None, pydantic.WrapValidator(_or_none)] = None


def metadata(
    ledger: Ledger,
    note: Note,
    max_bytes: int,
    handover: Callable[[bool], Handover | None] = lambda is_whole: None,
) -> str:
    """The commit's metadata. `handover` is told whether every finished run is in it.

    What does not fit is left out in this order: runs, which the outputs can still show, the note,
    and the marks. None of that loses a document.
    """
    lengths = ledger.lengths()
    # So many never fit, and would be slow to compress.
    lengths, is_whole = lengths[:_MOST_LENGTHS], len(lengths) <= _MOST_LENGTHS
    said = handover(is_whole)
    kept: Note | None = note
    while True:
        packed = zlib.compress(",".join(map(str, lengths)).encode()) if lengths else b""
        fields = _Metadata(
            format=1,
            offset=ledger.first_unfinished,
            reading=ledger.read_epoch,
            finished=base64.b64encode(packed).decode(),
            note=kept,
            handover=said,
        )
        text = fields.model_dump_json(exclude_defaults=True)
        if len(text.encode()) <= max_bytes:
            return text
        if lengths:
            lengths = lengths[: int(len(lengths) // 2 * min(0.9, max_bytes / len(text))) * 2]
            said, is_whole = handover(False) if is_whole else said, False
        elif kept:
            kept = None
        elif said:
            said = said.model_copy(update={"marks": ""}) if said.marks else None
        else:
            return ""


def handover_in(offset: int, text: str) -> Handover | None:
    try:
        fields = _Metadata.model_validate_json(text)
    except ValueError:
        return None
    return fields.handover if fields.offset == offset else None


def restore(offset: int, text: str) -> tuple[Ledger, Note | None]:
    """The ledger behind a commit. Metadata of another tool, or for another offset, is ignored."""
    ledger = Ledger(offset)
    try:
        fields = _Metadata.model_validate_json(text)
        packed = base64.b64decode(fields.finished)
        lengths = [int(each) for each in zlib.decompress(packed).split(b",")] if packed else []
    except (ValueError, zlib.error):
        return ledger, None
    if fields.offset != offset or len(lengths) % 2 or min(lengths, default=1) < 1:
        return ledger, None
    ledger = Ledger(offset, fields.reading)
    edges = list(itertools.accumulate(lengths, initial=offset))
    for start, stop in zip(edges[1::2], edges[2::2], strict=True):
        ledger.finish(start, stop)
    return ledger, fields.note
