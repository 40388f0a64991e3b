"""The bound in seeded streams. `make bench-bound` plays many more."""

import functools
import json
import random
from pathlib import Path

import pytest
from benchmarks import streams
from benchmarks.bound import until_back
from benchmarks.streams import GOOD, World, play, steady

from cluster import redraft, write_app
from redraft import Review
from redraft.correction.job import Routed
from redraft.evaluation.comparison import compared
from redraft.learning.bound import Bound, Sample
from redraft.learning.router import Asked, Label, Router
from redraft.testing import ScriptedModel

REVIEW = Review(0.05)


def reviewed(bound, labels, order=sorted):
    for at in range(len(labels)):
        bound.ask(str(at), Sample(1, at), None)
    for at in order(at for at, label in enumerate(labels) if label is not None):
        bound.label(str(at), 0.99, labels[at])
    return bound.threshold


@pytest.mark.parametrize("wait", [0, 50])
def test_a_stream_that_is_over_the_bound_is_not_let_out(wait):
    stream = functools.partial(steady, world=World(0.06, 0), length=1000, wait=wait)
    assert not any(play(stream, REVIEW, seed).share() for seed in range(20))


def test_good_scores_let_most_records_out_and_a_drift_withdraws_them():
    def stream(chance, run):
        yield from steady(chance, run, length=4000, wait=40)
        assert run.error() < 0.05
        yield from steady(chance, run, World(0.5, 0, flattery=9), 1000)

    run = play(stream, REVIEW, 0)
    assert (run.share(0, 4000) > 0.4, run.share(-400)) == (True, 0)


def test_the_docs_give_the_number_of_right_records_that_a_first_proof_takes():
    assert reviewed(Bound(0.05), [False] * 170) is None
    assert reviewed(Bound(0.05), [False] * 175) == 0.5


def test_easy_documents_that_are_reviewed_first_prove_nothing():
    # One in five is wrong, and those still wait.
    assert reviewed(Bound(0.05), [False, False, False, False, None] * 500) is None


def test_one_abandoned_document_holds_nothing_up():
    assert reviewed(Bound(0.05), [None] + [False] * 400) == 0.5


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_the_reviews_makes_no_difference(seed):
    labels = [n % 100 == 0 for n in range(600)]
    assert (
        reviewed(Bound(0.05), labels, lambda each: random.Random(seed).sample([*each], 600)) == 0.5
    )


def test_a_start_that_reads_the_lessons_first_proves_as_much_past_an_undecided_case():
    router = Router(REVIEW)
    for at in range(1, 400):
        router.label(str(at), Label("", "", at, False, 0.99, False, 0))
    for at in range(400):
        router.ask(str(at), Asked("", at, 1, Routed()))
    assert router.aim("", "", 0.99).is_sure


def test_cases_that_are_never_decided_slow_automation_and_do_not_stop_it():
    assert play(streams.some_never_decided, REVIEW, 0).share(-5000) > 0.4


def test_automation_pauses_while_audits_are_overdue_and_resumes_when_they_are_decided():
    def stream(chance, run):
        yield from steady(chance, run, World(0.001, 3), 500)
        yield from steady(chance, run, World(0.001, 3), 2000, wait=2000)
        yield from steady(chance, run, World(0.001, 3), 1000)

    run = play(stream, REVIEW, 0)
    assert (run.share(500, 1000) > 0.9, run.share(2000, 2500), run.share(-500) > 0.9) == (
        True,
        0,
        True,
    )


def test_audits_that_are_always_decided_late_are_not_overdue():
    stream = functools.partial(steady, world=World(0.001, 3), length=22_000, wait=2000)
    assert play(stream, REVIEW, 0).share(-4000) > 0.9


def test_copies_are_one_piece_of_evidence():
    bound = Bound(0.05)
    for at in range(1000):
        bound.ask(str(at), Sample(1, at, document=str(at % 100)), None)
        bound.label(str(at), 0.99, False)
    assert bound.threshold is None


def test_many_copies_of_one_wrong_document_keep_the_stream_back():
    def stream(chance, run):
        for at in range(3000):
            is_copy = chance.random() < 0.1
            yield streams.Record(is_copy, 0.99, document="the one" if is_copy else str(at))

    assert play(stream, REVIEW, 0).share() < 0.02


def test_right_ones_that_are_reviewed_first_prove_nothing_by_a_score_that_has_risen():
    bound = Bound(0.05)
    for at in range(400):
        bound.ask(str(at), Sample(1, at, confidence=0.4), None)
    for at in range(400):
        if at % 5:
            bound.label(str(at), 0.99, False)
    bound.look_ahead()
    assert bound.threshold is None


def test_one_incident_is_one_withdrawal_and_those_of_the_last_release_stay():
    bound = Bound(0.05)
    for at in range(100):
        bound.watch(at, True, 0)
    old = Bound(0.05)
    for at, is_wrong in enumerate([True, False] * 5):
        old.watch(at, is_wrong, None)
    assert (bound.withdrawals, old.withdrawals) == (1, 1)


def test_a_changed_prompt_that_is_as_good_needs_fewer_reviews_and_a_bad_one_gets_nothing():
    assert until_back(World(0.001, 3), 0, before=1000) < 100

    def stream(chance, run):
        yield from steady(chance, run, GOOD, 2000)
        yield from (
            each._replace(version="new") for each in steady(chance, run, World(0.07, 0, 9), 1500)
        )

    assert not any(play(stream, REVIEW, seed).share(2000) for seed in range(10))


def test_a_new_prompt_gets_its_favourite_before_the_history_is_read():
    old, new = Router(REVIEW), Router(REVIEW)
    for at in range(200):
        old.ask(str(at), Asked("old", at, 1, Routed()))
        old.label(str(at), Label("old", "", at, False, 0.99, False, 0))
    new.adopt("old", *old.proof("old", ""))
    assert new.aim("new", "", 0.99).favourite == old.aim("new", "", 0.99).favourite == (0.5, 0.9)


def test_a_tenants_own_bound_keeps_its_wrong_records_back():
    shared, own = (play(streams.small_tenant, Review(0.05, per_tenant=x), 0) for x in (False, True))
    assert (shared.error("small") > 0.2, own.out["small"], own.out["large"] > 10_000) == (
        True,
        0,
        True,
    )


def labelled(count):
    chance = random.Random(0)
    totals = [chance.randint(2, 500) for _ in range(count)]
    rows = [
        {
            "id": n,
            "text": f"Note {n}\nTOTAL {total}\nCASH {total + 7}",
            "expected": {"count": total},
        }
        for n, total in enumerate(totals)
    ]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def takes_the_cash_at_times(request):
    note, total, cash = request["messages"][-1]["content"].splitlines()
    is_careless = int(note.split()[1]) % 4 == 0 and "Careful" not in str(request["messages"][0])
    return {"text": "Note", "count": int((cash if is_careless else total).split()[1])}


def test_eval_plays_a_stream_whose_errors_break_no_check(tmp_path):
    labelled(500)
    app = write_app(tmp_path, "a", "app = App(Agent(NAME, Item, review=Review(0.1)))")
    with ScriptedModel(takes_the_cash_at_times) as model:
        report = json.loads(redraft("eval", app, "rows.jsonl", "--review", "--json").stdout)
        shown = redraft("eval", app, "rows.jsonl", "--review").stdout
    assert report["reviewed"] + report["automatic"] == report["documents"] == len(model.requests)
    assert report["correct"] == report["automatic"] > 200
    assert (report["curve"][-1]["automatic"], report["curve"][-1]["error"]) == (1, 0.25)
    assert f"0 of those {report['automatic']} were wrong" in shown


@pytest.mark.long
def test_eval_reports_the_account(tmp_path):
    labelled(400)
    app = write_app(tmp_path, "a", "app = App(Agent(NAME, Item, review=Review(0.1, allowance=50)))")
    with ScriptedModel(takes_the_cash_at_times):
        report = json.loads(redraft("eval", app, "rows.jsonl", "--review", "--json").stdout)
        shown = redraft("eval", app, "rows.jsonl", "--review").stdout
    [bound] = report["bounds"]
    assert bound["unreviewed"] == report["automatic"] > 50
    assert bound["credit"] == pytest.approx(
        0.1 * bound["unreviewed"] + 50 - bound["wrong_at_most"], abs=1
    )
    assert "Certified so far: at most" in shown and "Credit left:" in shown


def test_eval_compares_two_apps_on_the_same_rows(tmp_path):
    labelled(28)
    old = write_app(tmp_path, "a")
    new = write_app(tmp_path, "a", "app = App(Agent(NAME, Item, instructions='Careful'))")
    with ScriptedModel(takes_the_cash_at_times):
        report = json.loads(redraft("eval", new, "rows.jsonl", "--against", old, "--json").stdout)
        shown = redraft("eval", old, "rows.jsonl", "--against", new).stdout
    assert (report["mended"], report["broke"]) == ([str(n) for n in range(0, 28, 4)], [])
    assert (report["old"]["correct"], report["correct"], report["p_value"]) == (21, 28, 2 / 2**7)
    assert "The new app is worse" in shown
    assert compared([("a", True, False), ("b", False, True)])["p_value"] == 1
