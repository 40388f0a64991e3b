"""Makes a job of a message on `.backfill`: the one that was saved, or else a new one."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from redraft import host
from redraft.archive.values import ArchiveDown, Backfill, Original, StandingEnding, Turn
from redraft.broker.values import Message
from redraft.correction import backfill
from redraft.correction.events import Ending
from redraft.correction.faults import Fault
from redraft.correction.job import JOB, Backfilling, Job
from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft.formats import messages, queued
from redraft.formats.messages import Arrival
from redraft.formats.queued import Queued
from redraft.worker.hop import Hop
from redraft.worker.purse import Purse

if TYPE_CHECKING:
    from redraft.archive.archive import Archive

OUTDATED = Fault("outdated", "a newer version of the document, or a newer backfill, came first")
_POLL_SECONDS = 2


class Begun(NamedTuple):
    arrival: Arrival
    # Whether its message holds a document that is still to be read.
    is_input: bool = False
    # Its ending, if that is archived already. It may never have reached its topic.
    ending: Ending | None = None


class Backfills:
    def __init__(self, archive: "Archive", max_document_bytes: int) -> None:
        # By agent: the backfill that was last asked for, and its number of dead letters.
        self.latest: dict[str, tuple[Backfill, int]] = {}
        self._archive = archive
        self._max_document_bytes = max_document_bytes
        self._purses: dict[str, Purse] = {}

    def purse(self, name: str) -> Purse:
        if name not in self._purses:
            self._purses[name] = Purse(self._archive, name)
        return self._purses[name]

    async def watch(self, plans: Sequence[Plan]) -> None:
        """Runs until it is cancelled."""
        from redraft.archive import backfills

        while True:
            for plan in plans:
                with contextlib.suppress(ArchiveDown):
                    if found := await self._archive.read(backfills.latest, plan.name, host.now()):
                        self.latest[plan.name] = found
            await asyncio.sleep(_POLL_SECONDS)

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._purses.values()))

    async def begin(self, plan: Plan, hop: Hop) -> Begun | None:
        """None if there is nothing to do. Raises `Revoked`."""
        message = hop.turn.message
        own = queued.read(message)
        hop.purse = purse = self.purse(own.backfill)
        await hop.wait(lambda: purse.until_known(own.run))
        # The backfill is for other prompts than this worker's. Their deploy may be under way.
        while not purse.is_over and purse.backfill and purse.backfill.prompts != plan.prompts:
            await hop.wait(purse.next_sync)
        if not (asked := purse.backfill):
            return None
        found = await hop.wait(lambda: self._archive.turn_of(plan.name, asked.name, own.id))
        if found.turn:
            turn, name = found.turn
            is_own = turn.source == message.place
            # A step may have run since the save. A later message would not know, so it goes on now.
            may_have_run = hop.is_rerun and is_own and plan.effects
            is_stopped = turn.state == "saved" and purse.is_over and not may_have_run
            if is_stopped or (turn.state == "review" and not is_own):
                return None
            if turn.state != "sending" or is_own:
                if begun := await self._resumed(asked, turn, name, found.standing, hop):
                    return begun
                await hop.wait(lambda: self._archive.end_turn(name))
        if purse.is_over:
            return None
        if own.size is not None:
            now = found.standing
            return await self._archived(plan, asked, own, now, hop) if now else None
        if found.is_key_taken or (found.standing and found.standing.rank >= 0):
            return None
        return self._file(plan, asked, message, found.standing)

    async def _resumed(
        self, asked: Backfill, turn: Turn, name: str, now: StandingEnding | None, hop: Hop
    ) -> Begun | None:
        original = await hop.wait(lambda: self._archive.original(name))
        ended = await hop.wait(lambda: self._archive.ending(name))
        # A worker that was paused may have saved a job that has since ended.
        if not (original and turn.job) or bool(ended) != (turn.state == "sending"):
            return None
        job = _with_document(JOB.validate_json(turn.job), original)
        arrival = Arrival(job, original.given_headers, raw=dict(original.raw or {}))
        if ended:
            return Begun(arrival, ending=replace(ended.ending, document=job.document))
        assert job.backfill
        stands = now.ended.ending.origin if now and now.rank >= 0 else None
        is_current = stands == job.replaces and not (now and now.is_replaced)
        is_kept = turn.state == "review" or (is_current and job.backfill.name == asked.name)
        return Begun(arrival if is_kept else replace(arrival, fault=OUTDATED))

    async def _archived(
        self, plan: Plan, asked: Backfill, own: Queued, now: StandingEnding, hop: Hop
    ) -> Begun | None:
        ended, archive = now.ended, self._archive
        if isinstance(progress := now.start(plan, asked.fields, own.replays), str):
            return None
        if not (original := await hop.wait(lambda: archive.original(now.name))):
            return None
        job = original.job()
        if partial := {k: v for k, v in progress.items() if v.kept and v.state == "open"}:
            entries = await hop.wait(lambda: archive.entries(now.name))
            for key, each in partial.items():
                task = plan.steps[each.step]
                assert each.kept and isinstance(task, Task)
                own_entries = [facts for facts in entries if facts.step == key]
                kept = backfill.as_given(task, each.kept, own_entries, job.document)
                progress[key] = replace(each, kept=kept)
        since = backfill.time_in(original.origin) or ended.at
        job.origin = backfill.origin_of(since, asked.name, now.name, now.all_failures)
        job.backfill = Backfilling(asked.name, (original.origin, original.reading), now.rank)
        job.read_epoch, job.plan, job.progress = 0, plan.fingerprint, progress
        raw = {"document_base64": job.raw} if job.raw else None
        return Begun(Arrival(job, queued.headers_for(own, original.given_headers), raw=raw))

    def _file(
        self, plan: Plan, asked: Backfill, message: Message, now: StandingEnding | None
    ) -> Begun:
        """A file's job, as if it had been published. It counts as older than every erasure."""
        given = replace(message, key=message.id.encode())
        arrival = messages.read_input(given, plan.max_bytes(self._max_document_bytes), 0)
        failures = now.all_failures if now else 0
        arrival.job.origin = backfill.origin_of(0, asked.name, message.id, failures)
        arrival.job.backfill = Backfilling(asked.name)
        return Begun(arrival, is_input=True)


def _with_document(saved: Job, original: Original) -> Job:
    own = original.job()
    return replace(saved, document=own.document, layout=own.layout, raw=own.raw)
