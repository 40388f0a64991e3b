"""The account of errors: its proof, and its keeping in Redis."""

import asyncio
import math
import random

import pytest
from benchmarks import streams
from benchmarks.bound import Unweighted

from redraft import Agent, Loop, Review, SetupError, Workflow
from redraft.budget import vault
from redraft.budget.vault import Held, MemoryVault, SharedVault
from redraft.engine.accounts import Accounts, Place
from redraft.learning.account import RISK, Account
from redraft.testing import ScriptedModel

TERMS = Account(0.05, 100)
PLACE = Place("bills", "bills", ("*", 0.05, 100.0))


@pytest.mark.parametrize("allowance", [1, 25, 100, 5000])
def test_a_wrong_record_is_a_fair_bet_at_every_rate_and_credit_never_runs_out(allowance):
    account, chance = Account(0.05, allowance), random.Random(allowance)
    totals, rates = account.empty, account._rates
    assert sum(math.exp(-account._fee) for _ in rates) == pytest.approx(RISK)
    for _ in range(3000):
        wish = chance.choice([0.001, 0.05, 0.5])
        audited, drawn, _ = account.draw(totals, wish, 0)
        for at in range(audited.level, len(rates)) if drawn < 1 else ():
            cost = audited.charged[at] - totals.charged[at]
            mean = (1 - drawn) * math.exp(rates[at]) + drawn * math.exp(-rates[at] * cost)
            assert mean == pytest.approx(1, abs=1e-9)
        totals, drawn, is_out = account.draw(totals, wish, chance.random())
        assert account.credit(totals) > 0
        if not is_out and drawn < 1:
            totals = account.decided(totals, drawn, totals.level, is_wrong=chance.random() < 0.01)


def test_an_adversary_seldom_passes_the_allowance_unless_the_account_is_broken():
    def wins(account):
        return sum(streams.with_no_router(account(0.05, 100), seed, 300) for seed in range(200))

    assert (wins(Account) <= 10, wins(Unweighted) > 100) == (True, True)


@pytest.mark.parametrize("stream", ["bursts", "reviewers_skip_the_wrong", "nobody_reviews"])
@pytest.mark.long
def test_a_stream_that_breaks_the_router_stays_within_the_allowance(stream):
    alone, kept = (
        streams.play(getattr(streams, stream), Review(0.05, allowance=x), 0) for x in (None, 100)
    )
    assert alone.most_over > 100 > kept.most_over
    assert kept.share() > 0.1


def test_a_batch_of_audits_that_are_all_wrong_does_not_stop_automation_for_good():
    def stream(chance, run):
        yield from streams.steady(chance, run, streams.World(0.001, 3), 1000)
        yield from (streams.Record(True, 0.9999, wait=300 - at) for at in range(300))
        yield from streams.steady(chance, run, streams.World(0.001, 3), 5000)

    assert streams.play(stream, Review(0.05, allowance=100), 0).share(-500) > 0.8


@pytest.fixture(params=["memory", "redis"])
async def kept(request):
    is_shared = request.param == "redis"
    made = SharedVault(request.getfixturevalue("redis").url, "g") if is_shared else MemoryVault()
    yield made
    await made.close()


async def test_a_vault_changes_only_from_the_state_that_was_seen_and_once_for_a_case(
    kept, monkeypatch
):
    monkeypatch.setattr(vault, "REMEMBERED_DRAWS", 2)
    assert await kept.swap("a", b"x", b"", Held()) == Held()
    assert await kept.swap("a", b"x", b"", Held(b"1", b"out")) == Held(b"1", b"out")
    assert await kept.swap("a", b"x", b"1", Held(b"2", b"in")) == Held(b"1", b"out")
    assert await kept.swap("a", b"y", b"0", Held(b"2", b"in")) == Held(b"1")
    assert await kept.swap("b", b"x", b"", Held()) == Held()
    for state, case in ((b"1", b"y"), (b"11", b"z")):
        await kept.swap("a", case, state, Held(state + b"1", b"in"))
    assert [(await kept.swap("a", case, b"", Held())).draw for case in (b"x", b"y")] == [b"", b"in"]


async def test_workers_that_draw_together_share_one_credit_and_count_each_case_once(kept):
    workers = [Accounts(kept) for _ in range(3)]

    async def draw_all(accounts, seed):
        cases = random.Random(seed).sample(range(300), 300)
        return {n: await accounts.draw(PLACE, str(n), 0.05, True, TERMS.empty) for n in cases}

    first, *others = await asyncio.gather(*map(draw_all, workers, range(3)))
    assert others == [first] * 2
    await workers[0].refresh(PLACE, None)
    totals = workers[0].totals[PLACE]
    assert totals.out == sum(each.is_out for each in first.values()) < 100
    assert 0 < TERMS.credit(totals) < 3


async def test_the_coins_cannot_be_known_beforehand():
    async def outs():
        accounts = Accounts(MemoryVault())
        return [
            (await accounts.draw(PLACE, str(n), 0.5, True, TERMS.empty)).is_out for n in range(40)
        ]

    assert await outs() != await outs()


async def test_nothing_goes_out_while_redis_is_down_or_has_lost_what_is_not_yet_read(redis):
    accounts = Accounts(kept := SharedVault(redis.url, "g"))
    assert [(await accounts.draw(PLACE, str(n), 0.05, True, None)).chance for n in range(3)] == [
        1
    ] * 3
    redis.stop()
    assert (await accounts.draw(PLACE, "a", 0.05, True, TERMS.empty)).chance == 1
    await kept.close()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"max_error": 0.05, "allowance": 100, "audit": 0}, "set audit above 0"),
        ({"allowance": 100}, "need a max_error"),
        ({"per_tenant": True}, "need a max_error"),
        *(
            ({"max_error": 0.05, "allowance": x}, "a count of records")
            for x in (0.05, True, "9", math.nan)
        ),
    ],
)
def test_terms_that_cannot_be_kept_are_refused(options, said):
    with pytest.raises(SetupError, match=said):
        Review(**options)


async def test_per_tenant_needs_the_header_that_names_them():
    with ScriptedModel("a"), pytest.raises(SetupError, match="REDRAFT_TENANT_HEADER"):
        await Agent("bills", {"type": "string"}, review=Review(0.05, per_tenant=True)).run("a")


async def test_an_allowance_cannot_be_earned_by_the_rounds_of_a_loop():
    agent = Agent("bills", {"type": "string"}, review=Review(0.05, allowance=100))
    with ScriptedModel("a"), pytest.raises(SetupError, match="bills is in a Loop"):
        await Workflow("w", Loop(agent, until=lambda context: True)).run("a")
