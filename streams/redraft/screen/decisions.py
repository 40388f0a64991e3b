"""A decision from the screen: it is sent once, and then followed to its end.

sent      It is on `.retry`, and no worker has taken it yet.
saved     A worker has taken it, and it holds.
returned  It was refused, or has expired. The document waits again.
beaten    Another decision was first.
failed    It was first, but could not be applied. The document is a dead letter.
"""

from dataclasses import dataclass
from typing import Literal

from redraft.correction.job import Decision
from redraft.review.desk import Desk
from redraft.screen import views
from redraft.screen.asked import Decided, Followed


@dataclass(frozen=True, slots=True)
class Fate:
    state: Literal["sent", "saved", "returned", "beaten", "failed"]
    why: str = ""


async def fate_of(desk: Desk, decision: Followed, by: str) -> Fate:
    case = decision.name[1]
    if desk.log.is_decided(case):
        if not (lesson := await desk.lesson(case)):
            return Fate("beaten", "it has been decided, and its review was erased")
        if not lesson.by:
            return Fate("beaten", "it has been erased")
        # A worker of an earlier release drops the id.
        if not (lesson.decision_id == decision.id if lesson.decision_id else lesson.by == by):
            return Fate("beaten", f"{lesson.by} decided it first")
        if lesson.reject is not None and not decision.rejects:
            return Fate("failed", f"it is a dead letter, as {lesson.reject}")
        return Fate("saved")
    others = desk.claims.on_their_way(case)
    if any(each.decision == decision.id for each in others):
        return Fate("sent")
    if others:
        return Fate("beaten", f"{others[0].by} decided it first")
    if case not in desk.log.waiting:
        return Fate("beaten", "it is no longer in the queue")
    return Fate("returned")


async def send(desk: Desk, asked: Decided, by: str) -> Fate:
    """Idempotent, since a tab that gets no reply sends the decision again."""
    case = asked.name[1]
    followed = Followed(name=asked.name, id=asked.id, rejects=asked.reject is not None)

    async def known() -> Fate | None:
        await desk.claims.catch_up()
        fate = await fate_of(desk, followed, by)
        return fate if fate.state != "returned" or desk.claims.was_sent(case, asked.id) else None

    if fate := await known():
        return fate
    try:
        arrival, key = await desk.fetch(case)
        decision = Decision(by=by, id=asked.id, reject=asked.reject, wrong=asked.wrong[:1000])
        if asked.reject is None:
            opened = await desk.opened(arrival, key)
            record, found = await views.judged(desk, opened, asked.record, overrule=asked.overrule)
            if found["violations"]:
                raise LookupError("its record no longer passes the checks")
            decision = Decision(by=by, id=asked.id, record=record, overrule=asked.overrule)
        # The checks may have taken a while.
        async with desk.sending:
            if fate := await known():
                return fate
            await desk.send(arrival, key, decision)
    except LookupError as error:
        return await known() or Fate("returned", str(error))
    return Fate("sent")
