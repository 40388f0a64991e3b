"""Who has which of an agent's cases, and which have a decision on its way to a worker.

It is kept on a topic, so it outlasts a screen, and any number of screens share it.
"""

import asyncio
from collections.abc import Collection

from redraft import host
from redraft.broker import reading
from redraft.broker.interface import Client, Producer
from redraft.broker.values import TopicPartition
from redraft.formats.claims import Board, Hold, Sent, Tab, read_claim, write_claim
from redraft.formats.topic_names import CLAIMS
from redraft.review.log import ReviewLog

# A browser lets a hidden tab ask only once a minute.
HOLD_SECONDS = 90
_RENEWAL_SECONDS = 20
# A tab that closes may only be reloading.
_RELOAD_SECONDS = 5
# No tab could renew its hold while the screen was down.
_GRACE_SECONDS = 10


class Claims:
    def __init__(
        self, agent: str, log: ReviewLog, client: Client, producer: Producer, *, has_topic: bool
    ) -> None:
        """With no topic, claims are kept in this process alone."""
        self._agent = agent
        self._log = log
        self._client = client
        self._producer = producer
        self._positions = {TopicPartition(f"{agent}.{CLAIMS}", 0): 0} if has_topic else {}
        self._board = Board()
        self._reading = asyncio.Lock()
        self._started_at = self._tidied_at = host.now()

    async def catch_up(self) -> None:
        async with self._reading:
            ends = await self._client.ends(self._positions)
            if any(end < self._positions[key] for key, end in ends.items()):
                self._positions = dict.fromkeys(ends, 0)  # The topic was made anew.
            async for batch in reading.read_range(self._client, self._positions, ends):
                for message in batch:
                    if claim := read_claim(message):
                        self._board.note(claim, message.timestamp)
        if host.now() - self._tidied_at > _RENEWAL_SECONDS:
            self._board.forget(self._log.is_decided, host.now())
            self._tidied_at = host.now()

    def holder(self, case: str) -> Tab | None:
        """The tab that holds the case now."""
        if not (tab := self._board.holder(case)):
            return None
        is_awaited = tab.seconds == HOLD_SECONDS and host.now() - self._started_at < _GRACE_SECONDS
        return tab if is_awaited or tab.at + tab.seconds >= host.now() else None

    async def hold(self, tab: str, by: str, cases: Collection[str], *, is_leaving: bool) -> None:
        """Make these the tab's only cases. Those that another tab holds are left out."""
        wanted = {
            case for case in cases if (holder := self.holder(case)) is None or holder.id == tab
        }
        seconds, had = _RELOAD_SECONDS if is_leaving else HOLD_SECONDS, self._board.tabs.get(tab)
        is_fresh = had and had.seconds == seconds and host.now() - had.at < _RENEWAL_SECONDS
        if (had or wanted) and not (had and is_fresh and had.cases == wanted):
            await self.write(Hold(by=by, tab=tab, cases=sorted(wanted), seconds=seconds))
            await self.catch_up()

    def on_their_way(self, case: str) -> list[Sent]:
        """The decisions on the case that no worker has taken or refused."""
        waiting, sent = self._log.waiting.get(case), self._board.sent.get(case, {})
        return [each for each, _ in sent.values() if waiting and each.version == waiting.version]

    def was_sent(self, case: str, decision: str) -> bool:
        return decision in self._board.sent.get(case, ())

    @property
    def decided(self) -> set[str]:
        """The cases that only wait for a worker."""
        return set(filter(self.on_their_way, self._board.sent))

    async def write(self, claim: Hold | Sent) -> None:
        if self._positions:
            await self._producer.send(write_claim(self._agent, claim))
        else:
            self._board.note(claim, host.now())
