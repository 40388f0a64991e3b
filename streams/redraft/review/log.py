"""Follows an agent's `.review` and `.reviewed`: what waits, what is decided, and what that teaches.

Every worker and screen reads both from the start, so all of them know the same. A long history
takes minutes, so a worker first learns from the latest lessons, and works with those meanwhile.
"""

import asyncio
import contextlib
import functools
import logging
import math
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass

from redraft import host
from redraft.broker import reading
from redraft.broker.errors import BrokerError, NotAuthorized
from redraft.broker.interface import Broker, Client
from redraft.broker.values import Message, TopicPartition, header_dict, partitions_of
from redraft.engine.changes import Changes
from redraft.formats import cases, topic_names
from redraft.formats.cases import Waiting
from redraft.learning.experience import Experience

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.05
_LISTING_SECONDS = 10
_SETTLING_SECONDS = 1
_LATEST_LESSONS = 1000


@dataclass(slots=True)
class _Decided:
    # The hash of the winning decision's place.
    decision: int
    was_asked: bool
    # Where its lesson stands, and whether a loser's stands after that.
    partition: int
    offset: int
    is_overwritten: bool = False


class ReviewLog:
    def __init__(
        self,
        broker: Broker,
        agent: str,
        experiences: Mapping[str, Experience] = {},
    ) -> None:
        """`experiences` has, by step, the `Experience` that learns from the lessons."""
        # By case, the oldest first.
        self.waiting: dict[str, Waiting] = {}
        # The waiting cases that are random audits. Automation waits for these.
        self.audits: dict[str, Waiting] = {}
        # Whether all has been read, and whether enough has been read to route new documents.
        self.is_ready = self.can_work = False
        self._agent = agent
        self._broker = broker
        self._names = topic_names.of(agent, topic_names.REVIEWS)
        self._experiences = experiences
        self._decided: dict[str, _Decided] = {}
        # Cases that were erased as they waited, until a worker has ended them.
        self._withdrawn: set[str] = set()
        self._changes = Changes()
        self._is_unsettled = False
        # The first catch-up is asked for from the start.
        self._catch_ups_asked, self._catch_ups_done = 1, 0
        self._positions: dict[TopicPartition, int] = {}

    @property
    def decided_count(self) -> int:
        return len(self._decided)

    def is_decided(self, case: str) -> bool:
        return case in self._decided

    def is_won_by(self, case: str, place: str) -> bool:
        return case in self._decided and self._decided[case].decision == hash(place)

    async def overwritten_lesson(self, case: str) -> Message | None:
        """The winner's lesson, if compaction would keep a loser's in its place."""
        if not (decided := self._decided.get(case)) or not decided.is_overwritten:
            return None
        return await self.winning_lesson(case)

    async def winning_lesson(self, case: str) -> Message | None:
        async with self._broker.client(is_sparse=True) as client:
            return await self.lesson(client, case)

    async def lesson(self, client: Client, case: str) -> Message | None:
        """The winning lesson of a decided case."""
        decided = self._decided[case]
        key = TopicPartition(self._names[1], decided.partition)
        return await reading.read_one(client, key, decided.offset)

    async def until_can_work(self) -> None:
        await self._changes.until(lambda: self.can_work)

    async def catch_up(self) -> None:
        """Wait until all that the topics hold now has been read."""
        wanted = self._catch_ups_asked = self._catch_ups_asked + 1
        await self._changes.until(lambda: self._catch_ups_done >= wanted)

    @contextlib.asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Follow the topics for the length of a block, which begins once they have been read."""
        running, catching = asyncio.create_task(self.run()), asyncio.create_task(self.catch_up())
        try:
            await asyncio.wait([running, catching], return_when="FIRST_COMPLETED")
            if running.done():
                running.result()
            yield
        finally:
            catching.cancel()
            running.cancel()
            await asyncio.wait([running])

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            try:
                async with self._broker.client() as client:
                    await self._follow(client)
            except NotAuthorized:
                raise
            except BrokerError as error:
                log.warning("reviews cannot be read", extra={"error_type": error.kind})
                await asyncio.sleep(1)

    async def _follow(self, client: Client) -> None:
        positions, listed_at, settled_at = self._positions, -math.inf, -math.inf
        while True:
            if host.monotonic() - listed_at > _LISTING_SECONDS:
                keys = partitions_of(await client.partition_counts(), self._names)
                positions |= dict.fromkeys(keys, 0) | positions
                listed_at = host.monotonic()
            if not self.can_work:
                ids = await client.topic_ids(self._names[1:]) if self._experiences else {}
                for experience in self._experiences.values():
                    experience.history = ids.get(self._names[1], "")
                await self._learn_the_latest(client)
            if (wanted := self._catch_ups_asked) == self._catch_ups_done:
                if self._is_unsettled and host.monotonic() - settled_at > _SETTLING_SECONDS:
                    await self._settle()
                    settled_at = host.monotonic()
                for key, batch in (await client.fetch(positions, _WAIT_SECONDS)).items():
                    await self._note(batch.messages)
                    positions[key] = batch.end
                continue
            ends = await client.ends(positions)
            # Decisions first, so that a long history's cases never all wait at once.
            for name in reversed(self._names):
                own = {key: end for key, end in ends.items() if key.topic == name}
                async for messages in reading.read_range(client, positions, own):
                    await self._note(messages)
            if not self.is_ready:
                await self._settle()
            for experience in self._experiences.values():
                experience.stand_in = None
            self._catch_ups_done, self.is_ready, self.can_work = wanted, True, True
            self._changes.announce()

    async def _settle(self) -> None:
        self._is_unsettled = False
        for experience in self._experiences.values():
            await asyncio.to_thread(experience.settle)
            while (window := experience.window) and window.studied < window.noted:
                await asyncio.to_thread(window.study)

    async def _learn_the_latest(self, client: Client) -> None:
        ends = await client.ends([key for key in self._positions if key.topic == self._names[1]])
        if sum(ends.values()) > _LATEST_LESSONS:
            stand_ins = {step: each.blank() for step, each in self._experiences.items()}
            latest = ReviewLog(self._broker, self._agent, stand_ins)
            starts = {key: max(end - _LATEST_LESSONS, 0) for key, end in ends.items()}
            async for messages in reading.read_range(client, starts, ends if stand_ins else {}):
                await latest._note(messages)
            for step, experience in self._experiences.items():
                experience.stand_in = stand_ins[step]
            self.can_work = True
            self._changes.announce()

    async def _note(self, messages: Sequence[Message]) -> None:
        """The messages must all be of one topic."""
        are_cases = messages and messages[0].topic == self._names[0]
        if lessons := self._note_cases(messages) if are_cases else self._note_lessons(messages):
            await asyncio.to_thread(lambda: [learn() for learn in lessons])
            self._is_unsettled = True

    def _note_cases(self, batch: Sequence[Message]) -> list[Callable[[], None]]:
        lessons: list[Callable[[], None]] = []
        for message in batch:
            if not (found := cases.read_ticket(message)):
                continue
            (ticket, waiting, asked), case = found, (message.key or b"").decode(errors="replace")
            if decided := self._decided.get(case):
                is_new, decided.was_asked = not decided.was_asked, True
            else:
                is_new = case not in self.waiting and case not in self._withdrawn
                self._note_waiting(case, waiting, is_erased=cases.is_erased(message))
            if is_new and asked and (experience := self._experiences.get(ticket.step)):
                headers = header_dict(message.headers)
                lessons.append(functools.partial(experience.asked, case, asked, headers))
        return lessons

    def _note_waiting(self, case: str, waiting: Waiting, *, is_erased: bool) -> None:
        if is_erased or case in self._withdrawn:
            self._withdrawn.add(case)
            self.waiting.pop(case, None)
            self.audits.pop(case, None)
            return
        self.waiting[case] = waiting
        if waiting.reason == "audit":
            self.audits[case] = waiting

    def _note_lessons(self, batch: Sequence[Message]) -> list[Callable[[], None]]:
        lessons: list[Callable[[], None]] = []
        for message in batch:
            if not (lesson := cases.read_lesson(message)):
                continue
            case = (message.key or b"").decode(errors="replace")
            experience = self._experiences.get(lesson.step)
            decision, place = hash(lesson.decision), (message.partition, message.offset)
            if not (decided := self._decided.get(case)):
                was_asked = self.waiting.pop(case, None) is not None or case in self._withdrawn
                self._withdrawn.discard(case)
                self._decided[case] = _Decided(decision, was_asked, *place)
                self.audits.pop(case, None)
                if experience:
                    learn = functools.partial(experience.learn, was_asked=was_asked)
                    lessons.append(
                        functools.partial(learn, case, lesson, header_dict(message.headers))
                    )
                continue
            decided.is_overwritten = decided.decision != decision and not lesson.is_erased
            if not decided.is_overwritten:
                decided.partition, decided.offset = place
            if lesson.is_erased and experience:
                lessons.append(functools.partial(experience.forget, case))
        return lessons
