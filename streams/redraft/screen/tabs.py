"""Gives each tab its documents, and tells it what has become of those that it had."""

import heapq
import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from redraft.formats.cases import Waiting
from redraft.review.desk import Desk
from redraft.screen import decisions, views
from redraft.screen.asked import Name, Sync

log = logging.getLogger(__name__)

# A tab preloads a document only while this many are free, so that no reviewer is left idle.
_FREE_TO_PRELOAD = 10
# A refused decision comes back to its own tab, if it is among that tab's latest.
_KEPT_SENT = 20


class Tabs:
    def __init__(self, desks: Sequence[Desk]) -> None:
        self._desks = {desk.plan.name: desk for desk in desks}

    def desk(self, name: Name) -> Desk:
        if not (desk := self._desks.get(name[0])):
            raise LookupError("this screen does not serve its agent")
        return desk

    async def sync(self, asked: Sync, by: str) -> dict[str, Any]:
        for desk in self._desks.values():
            await desk.claims.catch_up()
        held = [*asked.open, *asked.unsent, *(each.name for each in asked.sent[-_KEPT_SENT:])]
        await self._hold(asked, by, [*held, asked.resumes] if asked.resumes else held)
        lost = [(name, why) for name in asked.open if (why := self._why_not(name, asked.tab))]

        fates = {}
        for each in asked.sent:
            try:
                fate = await decisions.fate_of(self.desk(each.name), each, by)
            except LookupError:
                continue  # A screen that serves its agent can tell.
            fates[each.id] = asdict(fate)
            if fate.state == "returned":
                fates[each.id]["document"] = await self._take(asked, by, held, each.name)

        document, named = None, {*held, *asked.skipped, *(each.name for each in asked.sent)}
        while asked.wants_more and not document and (name := self._next(asked, named)):
            named.add(name)
            document = await self._take(asked, by, held, name)
        left = self._left(asked) if asked.wants_more and not (document or asked.open) else {}
        return {"lost": lost, "fates": fates, "document": document, "left": left}

    async def _hold(self, asked: Sync, by: str, names: Collection[Name]) -> None:
        for agent, desk in self._desks.items():
            cases = [case for own, case in names if own == agent and case in desk.log.waiting]
            await desk.claims.hold(asked.tab, by, cases, is_leaving=asked.is_leaving)

    async def _take(
        self, asked: Sync, by: str, held: list[Name], name: Name
    ) -> dict[str, Any] | None:
        """None if another tab was quicker. Otherwise it is added to `held`."""
        await self._hold(asked, by, [*held, name])
        if self._why_not(name, asked.tab):
            return None
        try:
            document = await views.document(self.desk(name), name[1], by)
        except LookupError as error:
            log.warning("a document cannot be opened: %s", error, extra={"agent": name[0]})
            return None
        held.append(name)
        return {"name": name, **document}

    def _why_not(self, name: Name, tab: str) -> str | None:
        """Why the tab cannot have this document, in words that follow its id."""
        if not (desk := self._desks.get(name[0])):
            return "is not served by this screen any more"
        if name[1] not in desk.log.waiting or desk.claims.on_their_way(name[1]):
            return "has been decided by someone else"
        holder = desk.claims.holder(name[1])
        return f"has gone to another tab, of {holder.by}" if holder and holder.id != tab else None

    def _next(self, asked: Sync, named: Collection[Name]) -> Name | None:
        """Audits come first, since waiting audits slow automation down."""
        if (last := asked.resumes) and last not in named and not self._why_not(last, asked.tab):
            return last
        logs = {agent: desk.log for agent, desk in self._desks.items()}
        free: dict[Name, None] = {}
        for queues in (
            {k: v.audits for k, v in logs.items()},
            {k: v.waiting for k, v in logs.items()},
        ):
            for name in _oldest_first(queues):
                if name not in named and not self._why_not(name, asked.tab):
                    free[name] = None
                    if len(free) >= (_FREE_TO_PRELOAD if asked.open else 1):
                        return next(iter(free))
        return None

    def _left(self, asked: Sync) -> dict[str, Any]:
        """Counts the waiting documents by why this tab was not given them."""
        counts: Counter[str] = Counter()
        reviewers, skipped = set(), set(asked.skipped)
        for agent, desk in self._desks.items():
            for case in desk.log.waiting:
                holder = desk.claims.holder(case)
                if desk.claims.on_their_way(case) or (agent, case) in asked.unsent:
                    counts["decided"] += 1
                elif holder and holder.id != asked.tab:
                    counts["with_others"] += 1
                    reviewers.add(holder.by)
                else:
                    counts["skipped" if (agent, case) in skipped else "unopened"] += 1
        return {**counts, "reviewers": sorted(reviewers)}


def _oldest_first(queues: Mapping[str, Mapping[str, Waiting]]) -> Iterator[Name]:
    def of(agent: str) -> Iterator[tuple[float, Name]]:
        return ((each.asked_at, (agent, case)) for case, each in queues[agent].items())

    return (name for _, name in heapq.merge(*map(of, queues)))
