"""Looks a document up in the archive, shows why it has its record, and sends a correction."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from redraft.archive import reading, story, words
from redraft.archive.archive import Archive
from redraft.archive.columns import as_column
from redraft.archive.story import Story
from redraft.correction.job import Decision, name_of
from redraft.correction.phrases import iso_time
from redraft.correction.review import case_named
from redraft.review import corrections
from redraft.review.desk import Desk, Opened
from redraft.screen import form, views
from redraft.screen.asked import About, Decided, Search
from redraft.screen.decisions import Fate
from redraft.screen.tabs import Tabs
from redraft.topics.stash import Stash

_MOST_FOUND = 50


class Lookup:
    """The actions of the page. Each is given what was asked, and by whom."""

    def __init__(self, desks: Sequence[Desk]) -> None:
        self._desks = desks
        self._desk = Tabs(desks).desk

    async def find(self, asked: Search, by: str) -> object:
        return await _find(self._desks, asked.text)

    async def explain(self, asked: About, by: str) -> object:
        return await explain(self._desk(asked.name), asked.name[1], by)

    async def archived_pages(self, asked: About, by: str) -> object:
        found = await _story(desk := self._desk(asked.name), asked.name[1])
        await desk.note_seen(found.original, by)
        return {"pages": await views.pages(desk, found.original.job())}

    async def check_correction(self, asked: About, by: str) -> object:
        desk = self._desk(asked.name)
        return (await views.judged(desk, await _opened(desk, asked.name[1]), asked.record))[1]

    async def correct(self, asked: Decided, by: str) -> object:
        return await correct(self._desk(asked.name), asked, by)

    async def follow_correction(self, asked: Decided, by: str) -> object:
        return await fate(self._desk(asked.name), asked)


async def _find(desks: Sequence[Desk], text: str) -> dict[str, Any]:
    """The latest first. It shows no content, so no document is noted as seen."""
    found = []
    for desk in desks:
        own = await _archive(desk).read(
            story.find, desk.plan.name, text, text.encode(), _MOST_FOUND + 1
        )
        found += [(each, desk.plan.name) for each in reversed(own)]
    found.sort(key=lambda each: (each[0].status is not None, -each[0].at))
    rows = [
        {
            "name": (agent, each.name),
            "id": each.id,
            "status": each.status,
            "at": iso_time(each.at),
        }
        for each, agent in found
    ]
    return {"found": rows[:_MOST_FOUND], "has_more": len(rows) > _MOST_FOUND}


async def explain(desk: Desk, name: str, by: str) -> dict[str, Any]:
    found = await _story(desk, name)
    await desk.note_seen(found.original, by)
    job, forms, why_not = found.original.job(), [], None
    try:
        keys = corrections.steps_of(desk.plan, found)
        if not await _is_latest(desk, found):
            raise LookupError("this id has a later ending")
        for key in keys:
            opened = await corrections.opened(desk, found, key)
            case, shape = opened.job.progress[key].case, opened.task.output.shape
            draft = form.as_text(shape, case and case.draft, is_valid=True)
            described = {"form": form.describe(shape), "original": draft, "record": draft}
            places = await views.places(opened, case and case.draft)
            forms.append(
                {
                    "name": (desk.plan.name, f"{name} {key}"),
                    "step": key,
                    "places": places,
                    **described,
                }
            )
    except LookupError as error:
        why_not = f"It cannot be corrected here, as {error}."
    return {
        "id": job.id,
        "text": found.original.text,
        "has_pages": views.has_pages(job),
        "sections": list(map(asdict, words.sections(await _story(desk, name)))),
        "forms": forms,
        "why_not": why_not,
        "is_workflow": not desk.plan.is_lone,
    }


async def _opened(desk: Desk, name: str, decision: str = "") -> Opened:
    """`name` is the document's and the step's, with a space between."""
    document, _, key = name.partition(" ")
    return await corrections.opened(desk, await _story(desk, document), key, decision)


async def correct(desk: Desk, asked: Decided, by: str) -> Fate:
    """Idempotent, since a worker applies each decision only once."""
    if (known := await fate(desk, asked)).state != "sent":
        return known
    case = await _opened(desk, asked.name[1], asked.id)
    record, judged = await views.judged(desk, case, asked.record, overrule=asked.overrule)
    if judged["violations"]:
        raise LookupError("its record no longer passes the checks")
    arrival = case.arrival
    if store := desk.files.store:
        light = await Stash(store, desk.plan.name, arrival.job).lighten(arrival.job)
        arrival = replace(arrival, job=light)
    await desk.send(
        arrival, case.key, Decision(by=by, id=asked.id, record=record, overrule=asked.overrule)
    )
    return Fate("sent")


async def fate(desk: Desk, asked: Decided) -> Fate:
    document, _, key = asked.name[1].partition(" ")
    found = await _story(desk, document)
    if not found.ended:
        raise LookupError("it has no published record")
    origin, is_latest = corrections.origin_of(found, asked.id), await _is_latest(desk, found)
    if (await _archive(desk).read(reading.endings, [name_of(desk.plan.name, origin, 0)]))[0]:
        return Fate("saved")
    if case_named(origin, 0, key) in desk.log.waiting:
        return Fate("returned", "a worker's checks refused it. It now waits in the queue")
    return Fate("sent") if is_latest else Fate("beaten", "this id has a later ending")


async def _is_latest(desk: Desk, found: Story) -> bool:
    return await _archive(desk).read(reading.is_latest, found.original.name)


async def _story(desk: Desk, name: str) -> Story:
    archive = _archive(desk)
    found = await archive.read(story.story, as_column(name))
    if (
        not found
        or found.original.agent != desk.plan.name
        or archive.erasures.cover(found.original.subject)
    ):
        raise LookupError("the archive no longer has it")
    return found


def _archive(desk: Desk) -> Archive:
    assert desk.archive
    return desk.archive
