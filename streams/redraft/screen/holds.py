"""Which tab has which document, so that no two reviewers are given the same one."""

import heapq
import itertools
import time
from collections.abc import Collection, Iterable, Mapping

from redraft.formats.cases import Waiting
from redraft.review.log import ReviewLog

# A tab renews its holds well within this. One that has closed, or been left, loses them.
HOLD_SECONDS = 90
# A decision that no worker has taken by then is offered again. The first still wins.
_SENT_SECONDS = 3600

# An agent's name, and a case of it.
Name = tuple[str, str]


class Holds:
    def __init__(self, logs: Mapping[str, ReviewLog]) -> None:
        self._queues = {agent: log.waiting for agent, log in logs.items()}
        self._audits = {agent: log.audits for agent, log in logs.items()}
        self._held: dict[Name, tuple[str, float]] = {}
        # Until when, and the message that was decided. A refusal comes as a new message.
        self._sent: dict[Name, tuple[float, Waiting]] = {}

    @property
    def count(self) -> int:
        """Of the documents that wait, less those whose decisions are on their way."""
        self._expire()
        return sum(map(len, self._queues.values())) - len(self._sent)

    def next(self, tab: str, skipped: Collection[Name]) -> Name | None:
        """Hold the oldest free one for this tab. Automation waits for audits, so they lead."""
        self._expire()
        for _, name in itertools.chain(_oldest_first(self._audits), _oldest_first(self._queues)):
            if name not in self._held and name not in self._sent and name not in skipped:
                self._held[name] = tab, time.monotonic() + HOLD_SECONDS
                return name
        return None

    def keep(self, tab: str, names: Collection[Name]) -> list[Name]:
        """Hold just these for the tab. Returns those that it has lost."""
        self._expire()
        self._held = {name: hold for name, hold in self._held.items() if hold[0] != tab}
        lost = [n for n in names if n in self._held or n in self._sent or not self._waiting(n)]
        until = time.monotonic() + HOLD_SECONDS
        self._held |= {name: (tab, until) for name in names if name not in lost}
        return lost

    def is_sent(self, name: Name) -> bool:
        self._expire()
        return name in self._sent

    def send(self, name: Name) -> None:
        self._held.pop(name, None)
        if waiting := self._waiting(name):
            self._sent[name] = time.monotonic() + _SENT_SECONDS, waiting

    def unsend(self, name: Name) -> None:
        self._sent.pop(name, None)

    def _waiting(self, name: Name) -> Waiting | None:
        return self._queues.get(name[0], {}).get(name[1])

    def _expire(self) -> None:
        now = time.monotonic()
        self._held = {name: hold for name, hold in self._held.items() if hold[1] > now}
        self._sent = {
            name: (until, waiting)
            for name, (until, waiting) in self._sent.items()
            if until > now and self._waiting(name) is waiting
        }


def _oldest_first(queues: Mapping[str, Mapping[str, Waiting]]) -> Iterable[tuple[float, Name]]:
    def of(agent: str) -> Iterable[tuple[float, Name]]:
        return ((each.asked_at, (agent, case)) for case, each in queues[agent].items())

    return heapq.merge(*map(of, queues))
