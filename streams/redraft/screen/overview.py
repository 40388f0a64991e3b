"""The team lead's figures on the review screen."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from redraft import host
from redraft.broker.errors import BrokerError
from redraft.broker.values import partitions_of
from redraft.engine.figures import Figures
from redraft.formats import topic_names
from redraft.ops.status import Survey
from redraft.review.desk import Desk
from redraft.review.queue import Reviews, duration, queue_of

_READ_SECONDS = 3
_STALE_SECONDS = 60


class Overview:
    def __init__(self, desks: Sequence[Desk], group: str | None) -> None:
        self._desks = desks
        self._group = group
        self._is_wanted = asyncio.Event()
        # By agent: when it was read, how many documents had ended, and what the workers reported.
        self._read: dict[str, tuple[float, int, Sequence[Figures]]] = {}

    async def run(self) -> None:
        """Runs until it is cancelled. It reads only while some tab is open."""
        while True:
            with contextlib.suppress(BrokerError):
                async with self._desks[0].broker.client() as client:
                    while await self._is_wanted.wait():
                        self._is_wanted.clear()
                        counts = await client.partition_counts()
                        for name in (desk.plan.name for desk in self._desks):
                            keys = partitions_of(counts, topic_names.of(name, topic_names.ENDS))
                            ended = sum((await client.ends(keys)).values())
                            queue = await Survey(client).queue(name, self._group, counts)
                            self._read[name] = host.now(), ended, queue.bounds if queue else ()
                        await asyncio.sleep(_READ_SECONDS)
            await asyncio.sleep(_READ_SECONDS)

    def now(self) -> dict[str, Any]:
        self._is_wanted.set()
        rows, waiting, oldest = [], 0, 0
        for desk in self._desks:
            at, ended, bounds = self._read.get(desk.plan.name, (0, 0, ()))
            reviews, decided = Reviews.of(queue_of(desk.log, bounds), ended), desk.claims.decided
            if host.now() - at > _STALE_SECONDS:
                reviews = replace(reviews, documents=0, bounds=())
            first = next((v for k, v in desk.log.waiting.items() if k not in decided), None)
            reviews = replace(
                reviews,
                waiting=reviews.waiting - len(decided),
                oldest_seconds=max(int(host.now() - first.asked_at), 0) if first else 0,
            )
            waiting, oldest = waiting + reviews.waiting, max(oldest, reviews.oldest_seconds)
            first_row, *others = reviews.in_words()
            rows += [(f"`{desk.plan.name}`", ""), first_row]
            rows += [("Decided, and waiting for a worker", f"{len(decided):,}")] if decided else []
            rows += others
        return {"waiting": waiting, "oldest": duration(oldest), "rows": rows}
