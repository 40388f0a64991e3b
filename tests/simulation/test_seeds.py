import os
import subprocess
import sys
from random import Random

import pytest
from benchmarks.broken import broken

from cluster import ROOT
from redraft.archive import writing
from redraft.correction import decide
from redraft.correction.erasure import Erasures
from redraft.worker.health import condition
from simulation import apps, events
from simulation.apps import Pipeline
from simulation.outside import Model
from simulation.run import Run, simulate
from simulation.world import World
from simulation.year import simulate_year

_MORE = [pytest.param(seed, marks=pytest.mark.long) for seed in (*range(3, 13), 26, 239, 341)]


@pytest.mark.parametrize("seed", [1, 2, *_MORE])
def test_the_invariants_hold(seed):
    report = simulate(seed)
    assert not report.findings, report.story()


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_page_that_overlooks_held_documents_is_caught(monkeypatch, is_broken):
    if is_broken:
        monkeypatch.setattr(condition, "_stuck", lambda facts: None)
    monkeypatch.setattr(apps, "TROUBLES", {None: 1})
    with World(1) as world:
        run = Run(world, Random("run 1"))
        run.settings, run.worker_count = {"max_in_flight": 30}, 1
        run.code.pipelines = [Pipeline("orders", True, None, False, None, None, False)]
        run.prepare()
        run.onlooker.look()
        run.send(4)
        run.code.hanging = frozenset(run.code.documents)
        for _ in range(2):
            events.documents_keep_coming(run)
    assert [each.rule for each in run.onlooker.findings] == ["the page tells"] * is_broken
    assert run.onlooker.looks


@pytest.mark.long
def test_a_month_of_short_spells_keeps_the_invariants():
    findings, weeks, count = simulate_year(1, weeks=4, spell_seconds=30)
    assert (findings, count, weeks[2].seconds > 0) == ([], 96, True)


@pytest.mark.long
def test_a_seed_gives_the_same_trace_in_any_process():
    def trace(hash_seed):
        variables = {"PYTHONPATH": str(ROOT / "tests"), "PYTHONHASHSEED": hash_seed}
        command = [sys.executable, "-m", "simulation", "--seed", "5"]
        return subprocess.check_output(command, cwd=ROOT, env=os.environ | variables, text=True)

    first = trace("1")
    assert "is dropped from its group" in first or "SIGTERM" in first
    assert first == trace("2")


@pytest.mark.parametrize(
    ("mechanism", "first", "rule"),
    [
        ("receipts", 5, "ends once"),
        ("fence", 20, "ends once"),
        ("commits", 5, "none is lost"),
        ("undo", 5, "a step stands once, or is undone or named"),
    ],
)
@pytest.mark.long
def test_a_broken_mechanism_is_caught(mechanism, first, rule):
    with broken(mechanism):
        reports = (simulate(seed) for seed in range(first, 60))
        report = next(r for r in reports if any(each.rule == rule for each in r.findings))
    assert f"seed {report.seed} FAILED" in report.story()
    assert not simulate(report.seed).findings


@pytest.mark.long
def test_the_seeds_meet_each_use_of_the_archive():
    met, signs = set(), ("redraft-reused", "redraft-corrects")

    def meets_all(seed):
        with World(seed) as world:
            if (run := Run(world, Random(f"run {seed}"))).has_archive:
                assert run.play() == []
            for message in (each.message for each in world.cluster.history):
                met.update(filter(message.header, signs))
                met.update(["erased"] * (message.header("redraft-reason") == "erased"))
                met.update(["saved"] * (b'"unarchived"' in (message.value or b"")))
        return met == {*signs, "erased", "saved"}

    assert any(map(meets_all, [25, 8, *range(13, 60)])), met


@pytest.mark.parametrize(
    ("owner", "name", "broken", "rule"),
    [
        (writing, "_entries", lambda write: [], "explain is exact"),
        (Erasures, "cover", lambda self, subject: False, "erased is gone"),
        (writing, "to_json", lambda value, **_: b"[]", "every record is archived"),
    ],
)
@pytest.mark.long
def test_a_broken_archive_is_caught(monkeypatch, owner, name, broken, rule):
    monkeypatch.setattr(owner, name, broken)
    reports = (simulate(seed) for seed in (16, *range(3, 30)))
    assert any(each.rule == rule for report in reports for each in report.findings)


@pytest.mark.long
def test_the_seeds_meet_each_use_of_the_reader(monkeypatch):
    met, after = set(), decide.after

    def noting(tried, *arguments, **options):
        decided = after(tried, *arguments, **options)
        if tried.attempt and tried.attempt.model == "learnt":
            met.add(decided.result)
        met.update(["dissent"] * bool(decided.progress.standing))
        met.update(["set aside"] * bool(tried.attempt and "stands" in (tried.attempt.error or "")))
        return decided

    monkeypatch.setattr(decide, "after", noting)
    reports = (simulate(seed) for seed in (2, 42, *range(1, 13)))
    assert any(met == {"passed", "postponed", "dissent", "set aside"} for _ in reports)


@pytest.mark.long
def test_a_call_that_is_made_twice_is_caught(monkeypatch):
    async def twice(self, *arguments, send=Model.send):
        await send(self, *arguments)
        return await send(self, *arguments)

    monkeypatch.setattr(Model, "send", twice)
    assert "no call is paid twice" in {each.rule for each in simulate(3).findings}
