"""The archive as hops use it. All that they ask at one time goes in one transaction."""

import asyncio
import itertools
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sqlalchemy import Connection

from redraft import host
from redraft.archive import reading, removing, story, turns, writing
from redraft.archive.columns import as_column
from redraft.archive.database import Database
from redraft.archive.values import (
    FRESH_SECONDS,
    ArchiveDown,
    Ended,
    Known,
    Original,
    Write,
    Written,
)
from redraft.correction import trail
from redraft.correction.decide import OUTAGE_SECONDS
from redraft.correction.erasure import Erasures, Subject
from redraft.correction.faults import ProviderError
from redraft.correction.job import Job
from redraft.correction.reuse import Earlier, Sameness
from redraft.correction.waits import jittered
from redraft.settings import Settings

log = logging.getLogger(__name__)
T = TypeVar("T")

Query = Callable[[Connection, Sequence[Any]], Sequence[Any]]

_MOST_AT_ONCE = 500
_MOST_CHARS = 16_000_000
# A transaction costs as much CPU as several records, so a busy worker lets requests gather. It
# waits this long for each request of the last transaction, up to the limit.
_GATHERING_SECONDS = 0.01
_MOST_GATHERING_SECONDS = 0.25
_SLOW_SECONDS = 8
_EXPIRY_SECONDS = 3600


@dataclass(slots=True)
class _Asked:
    # None for a write. If `given` is None too, the request only refreshes the erasures.
    query: Query | None
    given: Any
    answer: asyncio.Future[Any]
    may_end: Callable[[], bool] = lambda: True


class Archive:
    """In a worker, it waits out any outage. Elsewhere it raises `ProviderError`."""

    def __init__(self, database: Database, settings: Settings, *, is_worker: bool) -> None:
        self.database = database
        self._settings = settings
        self._is_worker = is_worker
        self._asked: list[_Asked] = []
        self._serving: asyncio.Task[None] | None = None
        # By `host.monotonic`: when the last transaction that worked began, and the first since.
        self._refreshed_at = -math.inf
        self._trying_since: float | None = None
        self._failure: str | None = None
        self._introduced: dict[str, Known] = {}

    @property
    def outage(self) -> str | None:
        """Why documents wait for it, if they do."""
        since = self._trying_since
        is_slow = since is not None and host.monotonic() - since > _SLOW_SECONDS
        return self._failure or ("the archive at REDRAFT_ARCHIVE is silent" if is_slow else None)

    # Erasures.

    @property
    def erasures(self) -> Erasures:
        """As of the last transaction."""
        return self.database.erasures

    def is_erased(self, agent: str, job: Job) -> bool:
        return self.erasures.cover(Subject.of(agent, job))

    def is_fresh(self) -> bool:
        """Whether `erasures` is recent enough to act on. It starts a refresh well before then."""
        age = host.monotonic() - self._refreshed_at
        if age > FRESH_SECONDS / 2 and not self._asked:
            self._ask(None, None).cancel()
        return age < FRESH_SECONDS

    async def until_fresh(self) -> bool:
        """Wait until `erasures` is fresh. Returns whether it was so already."""
        if self.is_fresh():
            return True
        while host.monotonic() - self._refreshed_at >= FRESH_SECONDS:
            await self._ask(None, None)
        return False

    # What hops ask.

    def introduce(self, agent: str, known: Known) -> None:
        """Note what commands need of the agent. It is stored before the next write."""
        if self.database.introduced.get(agent) != known:
            self._introduced[agent] = known

    def keep(
        self, write: Write, may_end: Callable[[], bool] = lambda: True
    ) -> asyncio.Future[Written]:
        """Store a hop. Its ending is left out if by then `may_end` is false or nobody awaits it."""
        return self._ask(None, write, may_end)

    async def original(self, name: str) -> Original | None:
        found: Original | None = await self._ask(reading.originals, name)
        return found

    async def ending(self, name: str) -> Ended | None:
        found: Ended | None = await self._ask(reading.endings, name)
        return found

    async def is_latest(self, name: str) -> bool:
        return bool(await self._ask(_are_latest, name))

    async def entries(self, name: str) -> list[trail.Facts]:
        found: list[trail.Facts] = await self._ask(turns.entries, name)
        return found

    async def turn_of(self, agent: str, backfill: str, id: str) -> turns.Found:
        found: turns.Found = await self._ask(turns.find, turns.Asked(agent, backfill, id))
        return found

    async def end_turn(self, name: str) -> None:
        await self._ask(turns.end, name)

    async def earlier(self, same: Sameness) -> list[Earlier]:
        found: list[Earlier] = await self._ask(reading.earlier, same)
        return found

    # What commands and the screen ask. These do not wait, and raise `ArchiveDown`.

    async def do(self, work: Callable[..., T], *given: Any) -> T:
        """The result of `work(database, *given)`, which runs on a thread."""
        loop, database = asyncio.get_running_loop(), self.database
        try:
            return await loop.run_in_executor(database.threads, work, database, *given)
        except ArchiveDown as error:
            raise ArchiveDown(self._settings.redact(str(error))) from None

    async def read(self, query: Callable[..., T], *given: Any) -> T:
        """The result of `query(connection, *given)`."""

        def run(database: Database) -> T:
            with database.transaction() as connection:
                return query(connection, *given)

        return await self.do(run)

    async def fresh_erasures(self) -> Erasures:
        if (now := host.monotonic()) - self._refreshed_at >= FRESH_SECONDS / 2:
            await self.read(lambda _: None)
            self._refreshed_at = now
        return self.erasures

    async def note_seen(self, original: Original, by: str) -> bool:
        """False if the document is erased. One person's looks within a minute count as one."""
        now = host.now()
        name = as_column(f"seen {now // 60:.0f} {by}")
        write = Write(original, [trail.entry_of(trail.Facts(kind="seen", by=by), name, now)])
        return await self.do(_exchange, [(None, write)], now) != ["erased"]

    async def file_of(self, agent: str, id: str, sha256: str | None) -> Original | None:
        return await self.read(story.file_of, agent, id, sha256)

    async def shown(self, agent: str, id: str, origin: str) -> dict[str, str]:
        """By step, what `prompt=` last showed the model of that document."""
        for each in reversed(await self.read(story.find, agent, id)):
            if (
                found := await self.read(story.story, each.name)
            ) and found.original.origin == origin:
                return found.shown
        return {}

    # Its upkeep.

    async def expire(self, agent: str) -> None:
        """Delete what is past REDRAFT_ARCHIVE_DAYS, unless this process has just done so."""
        days, now, done = self._settings.archive_days, host.now(), self.database.expired_at
        if days and now - done.get(agent, 0) > _EXPIRY_SECONDS:
            done[agent] = now
            try:
                while await self.do(removing.expire, agent, max(now - days * 86_400, 0)):
                    pass
            except ArchiveDown:
                del done[agent]

    def close(self) -> None:
        if self._serving:
            self._serving.cancel()

    def _ask(
        self, query: Query | None, given: Any, may_end: Callable[[], bool] = lambda: True
    ) -> asyncio.Future[Any]:
        answer = asyncio.get_running_loop().create_future()
        self._asked.append(_Asked(query, given, answer, may_end))
        if not self._serving or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        return answer

    async def _serve(self) -> None:
        while self._asked:
            try:
                batch, answers = await self._patiently()
            except Exception as error:
                failed, self._asked, self._trying_since = self._asked, [], None
                for each in (each for each in failed if not each.answer.done()):
                    each.answer.set_exception(error)
                return
            del self._asked[: len(batch)]
            for each, answer in zip(batch, answers, strict=True):
                if not each.answer.done():
                    each.answer.set_result(answer)
            count = sum(each.given is not None for each in (*batch, *self._asked[:2]))
            if count > 2 and len(self._asked) < _MOST_AT_ONCE:
                await asyncio.sleep(min(count * _GATHERING_SECONDS, _MOST_GATHERING_SECONDS))

    async def _patiently(self) -> tuple[list[_Asked], list[Any]]:
        """Run the next batch, with retries. Meanwhile the erasures go stale, so no call starts."""
        self._trying_since = since = host.monotonic()
        for tries in itertools.count(1):
            try:
                for agent, known in list(self._introduced.items()):
                    await self.do(writing.introduce, agent, known)
                    self.database.introduced[agent] = self._introduced.pop(agent)
                batch, began = self._batch(), host.monotonic()
                asked = [(each.query, _to_send(each)) for each in batch]
                answers = await self.do(_exchange, asked, host.now())
                break
            except ArchiveDown as error:
                is_over = host.monotonic() - since > OUTAGE_SECONDS or self._refreshed_at < 0
                if is_over and not self._is_worker:
                    raise ProviderError(str(error)) from None
                if str(error) != self._failure:
                    log.warning("%s; documents wait", error)
                self._failure = str(error)
                await asyncio.sleep(jittered(tries, 0.1, 2))
        self._refreshed_at, self._trying_since, self._failure = began, None, None
        return batch, answers

    def _batch(self) -> list[_Asked]:
        size = 0
        for count, each in enumerate(self._asked[:_MOST_AT_ONCE], 1):
            size += len(each.given.original.text) if isinstance(each.given, Write) else 0
            if size > _MOST_CHARS:
                return self._asked[:count]
        return self._asked[:_MOST_AT_ONCE]


def _to_send(asked: _Asked) -> Any:
    write = asked.given
    if not (isinstance(write, Write) and write.ended):
        return write
    if not asked.answer.done() and asked.may_end():
        return write
    # Another worker may have the document by now, and come to another end.
    return replace(write, ended=None) if write.entries and not write.corrects else None


def _exchange(database: Database, asked: list[tuple[Query | None, Any]], now: float) -> list[Any]:
    """Writes go first, so that a query sees all that was asked for before it."""
    places: dict[Query | None, list[int]] = {None: []}
    for at, (query, given) in enumerate(asked):
        if given is not None:
            places.setdefault(query, []).append(at)
    answers: dict[int, Any] = {}
    with database.transaction(
        "shared" if places[None] or turns.end in places else None
    ) as connection:
        for query, own in places.items():
            values = [asked[at][1] for at in own]
            found = (
                query(connection, values)
                if query
                else writing.write(database, connection, values, now)
            )
            answers.update(zip(own, found, strict=True))
    stored = (asked[at][1] for at in places[None] if not isinstance(answers[at], str))
    writing.note_pieces(database, stored, now)
    ended = {at: asked[at][1] for at in places[None] if isinstance(answers[at], Ended)}
    answers |= _not_to_be_sent(database, {k: v for k, v in ended.items() if v.ended.source}, now)
    return [answers.get(at) for at in range(len(asked))]


def _not_to_be_sent(database: Database, writes: dict[int, Write], now: float) -> dict[int, Written]:
    """The endings that are held or overtaken. `turns.py` says why they are committed first."""
    if not writes:
        return {}
    live = {at: each for at, each in writes.items() if not each.backfill}
    late = {at: each for at, each in writes.items() if each.is_backfilled}
    with database.transaction() as connection:
        held = itertools.compress(live, turns.held(connection, list(live.values()), now))
        overtaken = itertools.compress(late, turns.outdated(connection, list(late.values())))
    return {**dict.fromkeys(held, "held"), **dict.fromkeys(overtaken, "overtaken")}


def _are_latest(connection: Connection, names: Sequence[str]) -> list[bool]:
    return [reading.is_latest(connection, each) for each in names]
