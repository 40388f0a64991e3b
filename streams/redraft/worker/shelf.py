"""Hands an ordered job to its partition's next owner through the store, since no message may.

A job that is put down goes on only once, and only from there. Any other run of it could undo a step
that the stored job shows as done.
"""

import contextlib
from typing import TYPE_CHECKING

import pydantic

from redraft.correction.job import Job
from redraft.formats import messages
from redraft.formats.messages import Arrival
from redraft.readers.kinds import Unreadable
from redraft.store import StoreDown, StoreRefused
from redraft.topics.stash import Stash
from redraft.topics.values import Values
from redraft.worker.hop import Hop

if TYPE_CHECKING:
    from redraft.archive.archive import Archive


class Shelf:
    def __init__(
        self, agent: str, stash: Stash, hop: Hop, values: Values, archive: "Archive | None"
    ) -> None:
        self._agent = agent
        self._stash = stash
        self._hop = hop
        self._line = hop.partition.line
        self._patiently = values.patiently
        self._archive = archive

    async def put_down(self, job: Job) -> bool:
        """False if nothing was stored, so that the job may go on here."""
        # No worker will come to the message of a topic that is gone.
        if self._hop.partition.state == "orphaned":
            return False
        # A write that fails may still arrive, and the job could then not go on. So ask first.
        try:
            await self._stash.has_job(self._line)
        except StoreDown:
            return False
        return await self._patiently(self._agent, self._put, job)

    async def pick_up(self, arrival: Arrival) -> Arrival | None:
        """The job as an earlier owner put it down, if one did."""
        hop = self._hop
        if not (job := await hop.wait(lambda: self._patiently(self._agent, self._get))):
            return None
        # From here, only this hop holds the paid work.
        hop.start()
        if not await hop.wait(lambda: self._patiently(self._agent, self._delete)):
            return None
        # That owner ran nothing beyond what the job shows. One before it may have.
        hop.is_rerun = job.may_have_gone_on or hop.standing != "rerun"
        return messages.arrival_of(job, arrival.job.document.key, arrival.headers)

    async def _put(self, job: Job) -> bool:
        archive = self._archive
        await self._hop.until_may_write()
        while archive and not archive.is_fresh():
            await archive.until_fresh()
            await self._hop.until_may_write()
        if archive and archive.is_erased(self._agent, job):
            return False
        with contextlib.suppress(StoreRefused):
            await self._stash.put_job(self._line, job)
            return True
        return False

    async def _get(self) -> Job | None:
        with contextlib.suppress(StoreRefused, Unreadable, pydantic.ValidationError):
            if await self._stash.has_job(self._line):
                return await self._stash.get_job(self._line)
        return None

    async def _delete(self) -> bool:
        with contextlib.suppress(StoreRefused):
            await self._stash.delete_job(self._line)
            return True
        return False
