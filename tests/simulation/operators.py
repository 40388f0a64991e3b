"""What people do to a running app, through the code that their commands use."""

import asyncio
import contextlib
import json
import math
from dataclasses import dataclass

from pydantic_core import to_json

from redraft import host
from redraft.app import plans
from redraft.archive import story
from redraft.archive.opening import archive_for
from redraft.archive.values import ArchiveDown, Backfill
from redraft.backfilling import queueing
from redraft.backfilling.choosing import Choosing
from redraft.correction.job import Decision
from redraft.datasets.documents import Entry
from redraft.engine.file_text import FileReader
from redraft.erasing import erase as erasing
from redraft.erasing.wanted import Wanted
from redraft.review.desk import Desk
from redraft.review.log import ReviewLog
from redraft.screen import decisions, lookup
from redraft.screen.asked import About, Decided, Followed, Search, Sync
from redraft.screen.tabs import Tabs
from redraft.topics import creating, dead_letters, versions
from simulation.apps import INBOX


def desk_for(world, app, name=None, *, is_screen=False, **settings):
    settings = world.settings_with(**settings)
    store = world.store if settings.document_store else None
    database = world.archive.connect() if settings.archive else None
    desk = Desk(world.broker(), settings, plans(app)[name or world.name], store, database)
    return desk.open(is_screen=is_screen)


def archive_of(world):
    return archive_for(world.settings_with(), database=world.archive.connect())


async def erase(world, name=None, ids=(), key=None, headers=(), **settings):
    """The receipt."""
    settings = world.settings_with(**settings)
    files = FileReader(settings, None, world.store if settings.document_store else None)
    wanted = Wanted(name or world.name, frozenset(ids), key, list(dict(headers).items()))
    return await erasing.erase(
        wanted, archive_of(world), files, world.broker(), is_broker_named=True
    )


async def erase_until_done(run, covered, **wanted):
    """As one would who reads the receipt. `covered` has each pipeline, with what it must lose."""
    written, is_of_a_bundle = len(run.world.cluster.history), wanted["name"] == INBOX
    own = [Erasing(*each, written, is_of_a_bundle) for each in covered]
    run.erasures += own
    while True:
        with contextlib.suppress(ArchiveDown):
            receipt = await erase(run.world, **wanted, **run.settings)
            if not receipt.failures:
                break
        await asyncio.sleep(2)
    for erasure in own:
        erasure.ended_at, erasure.receipt = run.world.now(), receipt
    run.world.note(f"{receipt.documents} are erased")


@dataclass
class Erasing:
    pipeline: object
    wanted: dict
    # How many messages had been written when it began.
    written: int
    is_of_a_bundle: bool
    ended_at: float = math.inf
    receipt: object = None


async def backfill(world, app, name=None, fields=(), files=None, most=None, settings=(), **terms):
    """What `redraft backfill` does. The count, and why others were left alone.

    It is cut short after `most` documents. `files` has each id's text.
    """
    plan, archive, broker = plans(app)[name or world.name], archive_of(world), world.broker()
    named = queueing.name_of(plan, fields, ["file"] * bool(files))
    asked = Backfill(name=named, agent=plan.name, prompts=plan.prompts, fields=fields, **terms)
    choosing = Choosing(archive, plan, own := await queueing.begin(archive, broker, asked, None))

    async def rows():
        for id, text in files.items():
            yield Entry(id, text, id)

    async def pages():
        async for page, read_to in (
            choosing.of_files(rows(), None) if files else choosing.of_archive()
        ):
            yield page[:most], read_to if most is None else 0

    given, count = world.settings_with(**dict(settings)), 0
    async for count in queueing.send(archive, broker, own, pages(), given, None, None):
        world.note(f"{count} are queued by the backfill {named}")
    return count, dict(choosing.left)


async def explained(world, id, name=None):
    """What `redraft explain --json` prints."""
    archive, found = archive_of(world), []
    for each in await archive.read(story.find, name or world.name, id):
        if each.status:
            found.append(story.as_json(await archive.read(story.story, each.name)))
    return json.loads(to_json(found))


async def correct(
    world, app, id, record, name=None, step=None, by="ana", overrule=True, **settings
):
    """Look the id up on the screen, and correct its latest record. What became of that."""
    async with desk_for(world, app, name, is_screen=True, **settings) as desk:
        screen = lookup.Lookup([desk])
        for found in (await screen.find(Search(text=id), by))["found"][:1]:
            said = await screen.explain(About(name=found["name"]), by)
            for form in (each for each in said["forms"] if step in (None, each["step"])):
                asked = Decided(
                    name=form["name"], id=host.token(), record=record, overrule=overrule
                )
                fate = await screen.correct(asked, by)
                for _ in range(60):
                    if (fate := await screen.follow_correction(asked, by)).state != "sent":
                        break
                    await asyncio.sleep(0.5)
                return fate.state
            return said["why_not"]
    return None


async def review(run, pipeline, by):
    """Decide what waits: most with the right record, some by a rejection, and some not at all."""
    async with desk_for(run.world, run.code.app(), pipeline.name, **run.settings) as desk:
        for case, waiting in list(desk.log.waiting.items()):
            document, roll = run.code.documents[waiting.id], run.random.random()
            try:
                arrival, key = await desk.fetch(case)
            except LookupError:
                continue
            if roll < 0.1:
                run.rejected.add(document.id)
                await desk.send(arrival, key, Decision(by=by, reject="it is not an order"))
            elif roll < 0.9:
                await desk.send(
                    arrival, key, Decision(by=by, record=document.record, overrule=True)
                )


async def review_on_screen(run, pipeline, by):
    """A tab on a screen of its own, which is started afresh for each document."""
    tab, followed, shown = f"{by} {run.random.random()}", {}, []
    for turn in range(12):
        app = run.code.app()
        async with desk_for(run.world, app, pipeline.name, is_screen=True, **run.settings) as desk:
            said = await Tabs([desk]).sync(
                Sync(tab=tab, sent=list(followed.values()), wants_more=turn < 8), by
            )
            for id, fate in said["fates"].items():
                if fate["state"] != "sent":
                    run.told[id] = followed.pop(id), by, fate["state"]
            if not (found := said["document"]):
                if not followed:
                    return
                await asyncio.sleep(2)
                continue
            if found["name"] in shown:
                run.offered_again.append(found["id"])
            document, id = run.code.documents[found["id"]], f"{tab} {turn}"
            texts = document.record | {"count": "1"}
            decision = Decided(name=found["name"], id=id, record=texts, overrule=True)
            if (await decisions.send(desk, decision, by)).state == "sent":
                followed[id] = Followed(name=found["name"], id=id)
                shown.append(found["name"])


async def waiting_for_people(world, pipeline):
    """The origin of each document that `redraft review list` would show."""
    log = ReviewLog(world.broker(), pipeline.name)
    async with log.following():
        return {case.partition(" ")[0] for case in log.waiting}


async def replay(run, pipeline):
    """Put right what was wrong with each dead letter, and replay it."""
    broker, name = run.world.broker(), pipeline.name
    counts = await creating.ensure(broker, [], existing=[f"{name}.dead-letter"])
    sent = await dead_letters.replayed(broker, name, counts)
    archive = archive_of(run.world) if run.has_archive else None
    letters = [each async for each in dead_letters.letters(broker, name, counts, None, archive)]
    outdated = await versions.outdated(broker, counts, (versions.version_of(m) for m, _ in letters))
    async with broker.producer() as producer:
        for message, letter in letters:
            key = dead_letters.replay_key(message)
            if key not in sent and message.origin not in outdated:
                sent.add(key)
                with contextlib.suppress(LookupError):
                    value = await dead_letters.document(broker, counts, message, letter)
                    run.code.documents[letter.id].is_mended = True
                    await dead_letters.replay(producer, name, message, letter, value)


def replayed(world):
    """Replay the one dead letter. The value and the content type that are sent."""

    async def send():
        counts = await creating.ensure(broker := world.broker(), [])
        [(message, letter)] = [
            e async for e in dead_letters.letters(broker, world.name, counts, None)
        ]
        value = await dead_letters.document(broker, counts, message, letter)
        async with broker.producer() as producer:
            await dead_letters.replay(producer, world.name, message, letter, value)

    world.run(send())
    sent = world.read("input")[-1]
    return sent.value, sent.headers.get("content-type")
