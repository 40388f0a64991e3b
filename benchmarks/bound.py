"""The router and the account, in seeded streams whose true error is known. No model is asked."""

import argparse
import functools
import itertools
import math
import statistics
from concurrent.futures import ProcessPoolExecutor

from benchmarks.streams import (
    GOOD,
    STREAMS,
    World,
    adversary,
    play,
    small_tenant,
    steady,
    with_no_router,
)
from redraft import Review
from redraft.learning.account import Account

ALLOWANCE = 100
# Each `max_error`, with its share of wrong drafts.
CELLS = ((0.01, 0.02), (0.01, 0.05), (0.05, 0.15), (0.05, 0.25))
SCORES = {"AUC 0.86": 1.5, "AUC 0.95": 2.33}


class Unweighted(Account):
    """Broken on purpose: an audit costs one record, whatever its chance was."""

    def _plus(self, sums, chance, level):
        return tuple(each + 1 for each in sums)


def _one(stream, review, options, seed):
    run = play(stream, review, seed, **options)
    shares = [run.share(0, end) for end in (1000, 10_000, None)]
    return run.most_over, run.error(), run.error("small"), *shares


def runs(stream, review, seeds, **options):
    """For each figure of `_one`, its values."""
    with ProcessPoolExecutor() as pool:
        return list(
            zip(
                *pool.map(functools.partial(_one, stream, review, options), range(seeds)),
                strict=True,
            )
        )


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def streams(seeds):
    row("Stream", *["Out", "Error", "Runs over 5%"], *["Out", "Error", "Runs over the allowance"])
    for name, stream in STREAMS.items():
        _, errors, _, *_, shares = runs(stream, Review(0.05), seeds)
        alone = (
            f"{statistics.fmean(shares):.0%}",
            f"{statistics.fmean(errors):.1%}",
            str(sum(each > 0.05 for each in errors)),
        )
        overs, errors, _, *_, shares = runs(stream, Review(0.05, allowance=ALLOWANCE), seeds)
        both = (
            f"{statistics.fmean(shares):.0%}",
            f"{statistics.fmean(errors):.1%}",
            str(sum(each > ALLOWANCE for each in overs)),
        )
        row(name, *alone, *both)
    for per_tenant in (False, True):
        overs, _, errors, *_ = runs(small_tenant, Review(0.05, 0.05, ALLOWANCE, per_tenant), seeds)
        print(f"per_tenant={per_tenant}: {statistics.fmean(errors):.1%} wrong for the small tenant")
    overs, *_ = runs(adversary, Review(0.05, allowance=ALLOWANCE), seeds, account=Unweighted)
    print(f"With the account broken, the adversary wins {sum(x > ALLOWANCE for x in overs)} runs")
    for account in (Account, Unweighted):
        wins = sum(with_no_router(account(0.05, ALLOWANCE), seed) for seed in range(10 * seeds))
        print(f"{account.__name__} with no router: passed in {wins} of {10 * seeds} runs")


def useless(seeds):
    for allowance in (None, ALLOWANCE):
        stream = functools.partial(steady, world=World(0.051, 0, -2), length=5000)
        *_, shares = runs(stream, Review(0.05, allowance=allowance), seeds)
        print(f"With an allowance of {allowance}, {sum(map(bool, shares))} runs let any out")


def shares(seeds):
    """The percent that has gone out after 1,000, 10,000 and 100,000 documents."""
    row(
        "max_error, wrong drafts, score",
        "No allowance",
        f"An allowance of {ALLOWANCE}",
        "Runs over max_error",
    )
    for (max_error, wrong), (score, apart) in itertools.product(CELLS, SCORES.items()):
        stream, cells, over = (
            functools.partial(steady, world=World(wrong, apart), length=100_000),
            [],
            0,
        )
        for allowance in (None, ALLOWANCE):
            _, errors, _, *found = runs(stream, Review(max_error, allowance=allowance), seeds)
            cells.append(", ".join(f"{100 * statistics.fmean(each):.0f}" for each in found))
            over += sum(each > max_error for each in errors)
        row(f"{max_error:.0%}, {wrong:.0%}, {score}", *cells, f"{over} of {2 * seeds}")


def delays(seeds):
    allowances = (None, 100, 500, 1500, 15_000)
    row("Decided after", *map(str, allowances))
    for wait in (0, 500, 5000):
        stream = functools.partial(steady, world=World(0.15, 2.33), length=100_000, wait=wait)
        found = (runs(stream, Review(0.05, allowance=each), seeds)[-2:] for each in allowances)
        row(
            f"{wait:,}",
            *(", ".join(f"{100 * statistics.fmean(x):.0f}" for x in each) for each in found),
        )


def until_back(world, seed, before=5000):
    """The reviews until a changed prompt's threshold lets out 90% of what the old one's did."""
    counts = []

    def stream(chance, run):
        earlier = []
        for record in steady(chance, run, world, before):
            earlier.append(record.confidence)
            yield record

        def share(version):
            threshold = run.router.proof(version, "")[1].threshold or 2
            return sum(each >= threshold for each in earlier)

        goal = 0.9 * share("")
        for at, record in enumerate(steady(chance, run, world, 50_000)):
            yield record._replace(version="new")
            if at % 10 == 0 and share("new") >= goal:
                counts.append(run.was_out[before:].count(False))
                return

    play(stream, Review(0.05), seed)
    return counts[0] if counts else math.inf


def change(seeds):
    for world in (World(0.02, 2.33), GOOD, World(0.25, 2.33), World(0.15, 1.5)):
        with ProcessPoolExecutor() as pool:
            found = pool.map(functools.partial(until_back, world), range(seeds))
        print(
            f"{world}: back at its share after a median of {statistics.median(found):,} reviews",
            flush=True,
        )


PARTS = {streams: 40, useless: 100, shares: 6, delays: 2, change: 21}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(each.__name__ for each in PARTS))
    parser.add_argument("--seeds", type=int)
    options = parser.parse_args()
    for part, seeds in PARTS.items():
        if part.__name__ in (options.parts or [part.__name__]):
            print(f"\n{part.__name__}, with {options.seeds or seeds} seeds")
            part(options.seeds or seeds)
