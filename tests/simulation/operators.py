"""What people do to a running app, through the code that their commands use."""

import asyncio
import contextlib

from redraft.app import plans
from redraft.correction.job import Decision
from redraft.review.desk import Desk
from redraft.review.log import ReviewLog
from redraft.screen import decisions
from redraft.screen.asked import Decided, Followed, Sync
from redraft.screen.tabs import Tabs
from redraft.topics import creating, dead_letters, versions


def desk_for(world, app, name=None, *, is_screen=False, **settings):
    settings = world.settings_with(**settings)
    store = world.store if settings.document_store else None
    return Desk(world.broker(), settings, plans(app)[name or world.name], store).open(
        is_screen=is_screen
    )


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
    letters = [each async for each in dead_letters.letters(broker, name, counts, None)]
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
