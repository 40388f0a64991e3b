"""A worker's side of the archive: a hop is stored there before its output is written."""

import asyncio
import base64
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from redraft.archive.values import Ended, Known, Original, Write
from redraft.correction.events import Ending
from redraft.correction.hops import HopResult, NextHop, Wait
from redraft.correction.job import name_of
from redraft.correction.plan import Plan
from redraft.engine import archiving
from redraft.engine.file_text import FileReader
from redraft.formats import cases, topic_names
from redraft.formats.messages import PIECE, Arrival
from redraft.worker.hop import Hop

if TYPE_CHECKING:
    from redraft.archive.archive import Archive

# If the archive takes longer, paid work is saved on a topic instead. A revoked hop has less time.
_PATIENCE_SECONDS = 3
_HURRIED_SECONDS = 0.5
_HELD_SECONDS = 0.1
_POLL_SECONDS = 5


async def keep_in_touch(
    archive: "Archive", plans: Sequence[Plan], group: str, has_store: bool
) -> None:
    """Runs until it is cancelled. It expires old documents, and shows an idle worker an outage."""
    for plan in plans:
        archive.introduce(
            plan.name, replace(Known.of(plan), group=group, source=plan.source, has_store=has_store)
        )
    while True:
        await archive.until_fresh()
        for plan in plans:
            await archive.expire(plan.name)
        await asyncio.sleep(_POLL_SECONDS)


class Archived:
    def __init__(self, archive: "Archive", files: FileReader) -> None:
        self._archive = archive
        self._files = files

    async def recall(
        self, plan: Plan, arrival: Arrival, hop: Hop, *, is_input: bool
    ) -> tuple[Arrival, Ending | None]:
        """What an earlier owner archived of this same hop: its file's text, and its ending."""
        job, message = arrival.job, hop.turn.message
        name = name_of(plan.name, job.origin, job.read_epoch)
        ended = await hop.wait(lambda: self._archive.ending(name))
        if is_input and self._files.is_file(plan, message.value or b"", job.document.headers):
            original = await hop.wait(lambda: self._archive.original(name))
            if original and original.is_file:
                read = replace(original.job(), may_have_gone_on=job.may_have_gone_on)
                arrival = Arrival(read, arrival.headers, raw=dict(original.raw or {}))
        if not ended or ended.source != message.place:
            return arrival, None
        return arrival, replace(ended.ending, document=arrival.job.document)

    async def keep(
        self,
        plan: Plan,
        arrival: Arrival,
        result: HopResult,
        hop: Hop,
        save: Callable[[NextHop], Awaitable[bool]],
        replaces: bool,
    ) -> HopResult | Literal["saved", "outdated"]:
        """Archive the hop, and return the result to write. "saved" means `save` has written it."""
        job = arrival.job
        is_first = job.origin == hop.turn.message.place or hop.turn.message.header(PIECE)
        if not (job.unarchived or isinstance(result, Ending) or is_first):
            return plan.erased(job) if self._archive.is_erased(plan.name, job) else result
        write = self._write_of(plan, arrival, result, hop, replaces)
        while True:
            seconds = _HURRIED_SECONDS if hop.is_revoked else _PATIENCE_SECONDS
            try:
                async with asyncio.timeout(seconds):
                    written = await self._archive.keep(write, hop.may_write)
            except TimeoutError:
                if not replaces and await _saved(arrival, result, hop, save):
                    return "saved"
                written = await hop.wait(lambda: self._archive.keep(write, hop.may_write))
            if not (write.ended and written in (None, "held")):
                break
            # A held ending is stored, so a revoked hop may leave it to the next owner.
            if written:
                await hop.wait(lambda: asyncio.sleep(_HELD_SECONDS))
            await hop.until_may_write()
        job.unarchived = []
        match written:
            case "erased":
                # A deletion has no content, and whoever reads the records needs it.
                is_deletion = isinstance(result, Ending) and result.is_tombstone
                return result if is_deletion else plan.erased(job)
            case "outdated":
                return "outdated"
            case Ended(ending) if written is not write.ended:
                return replace(ending, document=job.document)
        return result

    def original_of(self, plan: Plan, arrival: Arrival) -> Original:
        job = arrival.job
        value = base64.b64decode(job.raw) if job.raw and job.is_file else b""
        file = self._files.named_in(value, job.document.headers)
        return Original.of(plan.name, job, arrival.headers, arrival.raw, file)

    def _write_of(
        self, plan: Plan, arrival: Arrival, result: HopResult, hop: Hop, replaces: bool
    ) -> Write:
        job, ended = arrival.job, None
        # A correction that fails leaves the record as it is.
        ends = ("validated",) if job.corrects else topic_names.ENDS
        if isinstance(result, Ending) and result.status in ends:
            ended = archiving.ended_of(plan, job, result, hop.turn.message.place)
        corrects = name_of(plan.name, *job.corrects) if job.corrects else None
        return Write(self.original_of(plan, arrival), job.unarchived, ended, corrects, replaces)


async def _saved(
    arrival: Arrival, result: HopResult, hop: Hop, save: Callable[[NextHop], Awaitable[bool]]
) -> bool:
    """Whether a message now holds the job with its entries, so that a crash loses no answer."""
    job = arrival.job
    if not isinstance(result, Ending):
        return await save(result)
    # An ordered document must end in its turn. The other three have no paid work to save.
    if hop.is_ordered or not hop.has_unsaved_work or arrival.fault or cases.is_refused(job):
        return False
    job.waits, job.not_before = job.waits + 1, 0
    return await save(Wait())
