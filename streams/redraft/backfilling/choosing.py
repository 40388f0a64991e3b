"""Finds a backfill's documents, a page at a time. Workers decide again when they get to each."""

import contextlib
import hashlib
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from redraft.archive import reading, turns
from redraft.archive.archive import Archive
from redraft.archive.values import Backfill, Original, StandingEnding
from redraft.correction import backfill
from redraft.correction.erasure import Subject
from redraft.correction.plan import Plan
from redraft.datasets.documents import BadEntry, Entry

_PAGE = 1000
_FILES_AT_ONCE = 50


class Archived(NamedTuple):
    id: str
    name: str
    size: int
    progress: backfill.Progress


Chosen = Archived | Entry


@dataclass(slots=True)
class Choosing:
    archive: Archive
    plan: Plan
    backfill: Backfill
    # By reason, how many were left alone.
    left: Counter[str] = field(default_factory=Counter)

    async def of_archive(self) -> AsyncIterator[tuple[Sequence[Chosen], int]]:
        """Each page, with the number up to which the archive has then been read."""
        own, last = self.backfill, await self.archive.read(reading.last_number)
        for first in range(own.queued_to + 1, last + 1, _PAGE):
            numbers = range(first, min(first + _PAGE, last + 1))
            page = await self.archive.read(turns.page, own.agent, own.name, numbers, own.since)
            yield list(filter(None, map(self._archived, page))), numbers[-1]

    async def of_files(
        self, source: AsyncIterator[Entry | BadEntry], refuse: Callable[[BadEntry], None]
    ) -> AsyncIterator[tuple[Sequence[Chosen], int]]:
        page: list[Entry] = []
        # On disk, since there may be millions.
        with contextlib.closing(sqlite3.connect("")) as ids:
            ids.execute("create table id (id primary key) without rowid")
            async for each in source:
                if isinstance(each, BadEntry):
                    refuse(each)
                elif ids.execute(
                    "insert or ignore into id values (?)", [each.id.encode()]
                ).rowcount:
                    page.append(each)
                else:
                    refuse(BadEntry(each.where, "an earlier document has this id"))
                if len(page) == _FILES_AT_ONCE:
                    yield await self._files(page), 0
                    page = []
        yield await self._files(page), 0

    def _archived(self, now: StandingEnding) -> Archived | None:
        if isinstance(start := now.start(self.plan, self.backfill.fields), str):
            # A worker must see it all the same, to undo its steps and delete its saved job.
            if now.turn != "saved":
                self.left[start] += 1
                return None
            start = {}
        return Archived(now.ended.ending.document.id, now.name, now.size, start)

    async def _files(self, page: list[Entry]) -> list[Chosen]:
        agent, chosen = self.backfill.agent, list[Chosen | None]()
        asked = [turns.Asked(agent, self.backfill.name, each.id) for each in page]
        for entry, found in zip(page, await self.archive.read(turns.find, asked), strict=True):
            now = found.standing if found.standing and found.standing.rank >= 0 else None
            own = Subject(agent, backfill.origin_of(0), entry.id, entry.id.encode())
            if now and _is_same(entry, (await self.archive.read(reading.originals, [now.name]))[0]):
                chosen.append(self._archived(now))
            elif now or found.is_key_taken:
                self.left["in the archive with another version"] += 1
            elif self.archive.erasures.cover(own):
                self.left["erased"] += 1
            elif self.backfill.fields:
                self.left["with no record for --fields to go into"] += 1
            else:
                chosen.append(entry)
        return list(filter(None, chosen))


def _is_same(entry: Entry, original: Original | None) -> bool:
    if not (original and entry.path):
        return original is not None and original.text == entry.text
    with contextlib.suppress(OSError), entry.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == original.sha256
    return False
