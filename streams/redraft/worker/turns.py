"""Stores each hop of a backfill's job in the archive, and holds its claim while it is sent.

`archive/turns.py` says how a claim keeps an older version from following a newer one.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import TYPE_CHECKING

from redraft import host
from redraft.archive.values import CLAIM_SECONDS, Turn, Write, Written
from redraft.correction.events import Ending
from redraft.correction.hops import HopResult, NextHop
from redraft.correction.job import Job, json_of, without_document
from redraft.correction.plan import Plan
from redraft.engine import archiving
from redraft.worker.hop import Hop

if TYPE_CHECKING:
    from redraft.archive.archive import Archive

# The rest of a claim's time is for the write to arrive, and for clocks that differ.
_WRITING_SECONDS = CLAIM_SECONDS / 4


class Overtaken(Exception):
    """A newer version has ended, or the document is erased. Its record must not be sent."""


async def keep(archive: "Archive", write: Write, job: Job, hop: Hop) -> Written:
    """Store the write. Even a revoked hop waits for that, as no message saves what it paid for."""
    async with hop.spending():
        while not (written := await archive.keep(write, hop.may_write)) and write.ended:
            await hop.until_may_write()
    if written != "outdated":
        job.unarchived, hop.has_unsaved_work = [], False
    return written


def write_of(plan: Plan, job: Job, result: HopResult, hop: Hop) -> Write:
    assert hop.original
    place, ended = hop.turn.message.place, None
    # One number that grows with (hop, waits), and leaves room for a review after each.
    step = (job.hop * 2**24 + job.waits) * 4
    turn = Turn("saved", place, step, json_of(without_document(job)).decode())
    if isinstance(result, Ending) and result.status == "review":
        turn = replace(turn, state="review", step=step + 1)
    elif isinstance(result, Ending):
        ended = archiving.ended_of(plan, job, result, place if is_sent(result) else "")
        turn = replace(turn, state="sending", step=2**62)
    is_decided = any(each.case and each.attempts for each in job.progress.values())
    own = Write(hop.original(), job.unarchived, ended, backfill=job.backfill, turn=turn)
    return replace(own, is_decided=is_decided)


def is_sent(ending: Ending) -> bool:
    """Whether to publish it. One that changes no record is sent only if an undo has failed."""
    is_void = ending.reason == "outdated" or (ending.reason == "erased" and ending.replaces)
    return not is_void or any(ending.undo.values())


async def save(archive: "Archive", plan: Plan, job: Job, hop: Hop, next_hop: NextHop) -> None:
    """Save the job between two hops, unless a crash would lose nothing of it."""
    is_read = job.is_file and not job.replaces
    if hop.has_unsaved_work or job.unarchived or is_read:
        await keep(archive, write_of(plan, job, next_hop, hop), job, hop)


class Claim:
    """The fence of a backfill's ending. It is open only just after the archive has renewed it."""

    def __init__(self, archive: "Archive", write: Write, hop: Hop, asked_at: float) -> None:
        self._archive, self._write, self._hop = archive, replace(write, entries=()), hop
        self._until = asked_at + _WRITING_SECONDS

    def may_write(self) -> bool:
        return host.monotonic() < self._until and self._hop.may_write()

    async def until_may_write(self) -> None:
        await self._hop.until_may_write()
        while not self.may_write():
            if not await self._renew():
                raise Overtaken
            await self._hop.until_may_write()

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Keep renewing the claim, since a write may be pending as long as the broker is down."""

        async def keep_renewing() -> None:
            while True:
                await asyncio.sleep(_WRITING_SECONDS / 2)
                await self._renew()

        renewing = asyncio.create_task(keep_renewing())
        try:
            yield
        finally:
            renewing.cancel()

    async def _renew(self) -> bool:
        asked_at = host.monotonic()
        written = await self._archive.keep(self._write)
        is_clear = not isinstance(written, str)
        self._until = asked_at + _WRITING_SECONDS if is_clear else -math.inf
        return is_clear
