"""The backfill's audit catches a broken cap, order, reviewed value or queue, and a repeat."""

import asyncio
import itertools
from random import Random

import pytest

from redraft.archive import turns
from redraft.backfilling import queueing
from redraft.correction import backfill
from redraft.correction.job import Kept
from redraft.worker.backfills import Backfills
from redraft.worker.purse import Purse
from simulation import apps, audit, backfill_audit, operators
from simulation.apps import Pipeline
from simulation.run import Run
from simulation.world import World


def findings_of_a_backfill():
    """Among corrected records and newer versions, first with a cap and then without."""
    with World(1) as world:
        run = Run(world, Random("run 1"))
        world.use_archive()
        world.archive.failure_chance, run.has_archive, run.worker_count = 0, True, 1
        run.limits = run.settings = {"max_in_flight": 30, "prices": backfill_audit.PRICES}
        pipeline = Pipeline("orders", False, None, False, None, None, False)
        run.code.pipelines, run.code.kinds, run.has_store = [pipeline], [], False
        run.prepare()
        run.send(40)
        documents = list(run.code.documents.values())
        for each in documents:
            each.wrong_answers, each.call_seconds = 0, 0.05
        run.pass_time(3)
        texts = documents[0].record | {"count": "1"}
        world.run(operators.correct(world, run.code.app(), "d0", texts, "orders", **run.settings))

        pipeline.is_newer = True
        run.replace_workers()
        run.backfills["orders"] = {"fields": (), "is_flex": True, "cap": backfill_audit.CAP}
        for _ in range(2):
            run.backfill(pipeline)
            run.pass_time(5)
        run.lifted_at = world.now()
        for each in documents:
            each.call_seconds = 4
        run.backfill(pipeline, cap=None)
        run.pass_time(3)
        for each in documents[-5:]:
            each.call_seconds = 0.05
            run.publish(each)
        run.pass_time(15)
        return {each.rule for each in audit.everything(run, *backfill_audit.RULES)}


@pytest.fixture(autouse=True)
def _sound(monkeypatch):
    monkeypatch.setattr(apps, "TROUBLES", {None: 1})


def test_a_sound_backfill_has_no_finding():
    assert findings_of_a_backfill() == set()


@pytest.mark.parametrize(
    ("owner", "name", "broken", "rule"),
    [
        (Purse, "reserve", lambda *_: asyncio.sleep(0, True), "no limit is passed"),
        (turns, "outdated", lambda _, writes: [False] * len(writes), "the newest version stands"),
        (backfill, "decided_in", lambda *_: Kept(), "a reviewed value stands"),
        (Backfills, "begin", lambda *_: asyncio.sleep(0), "all work ends"),
    ],
)
def test_a_broken_backfill_is_caught(monkeypatch, owner, name, broken, rule):
    monkeypatch.setattr(owner, name, broken)
    assert rule in findings_of_a_backfill()


@pytest.mark.parametrize(("is_renamed", "rule"), [(False, "ends once"), (True, "backfilled once")])
def test_a_record_that_is_replaced_twice_is_caught(monkeypatch, is_renamed, rule):
    """Each is queued twice, and the workers forget that it was done."""
    first, find, numbers = {}, turns.find, itertools.count()

    def stale(connection, asked):
        found = zip(asked, find(connection, asked), strict=True)
        return [first.setdefault(each.id, turns.Found(now.standing)) for each, now in found]

    def origin_of(since, name, document, _, origin_of=backfill.origin_of):
        return origin_of(since, name, document, next(numbers) if is_renamed else 0)

    def twice(producer, asked, page, *rest, send=queueing._send):
        return send(producer, asked, [*page, *page], *rest)

    monkeypatch.setattr(queueing, "_send", twice)
    monkeypatch.setattr(turns, "find", stale)
    monkeypatch.setattr(backfill, "origin_of", origin_of)
    assert rule in findings_of_a_backfill()
