"""Spend against the line, and outages, as the model server sees them. Three workers on Kafka."""

import argparse
import concurrent.futures
import itertools
import sys
import time
from typing import Any

from benchmarks import audit, order, rig

RATE = 10_000
BURST = 10 * RATE
SECONDS = 45
# The bucket starts empty, and the first calls' reservations are far above their bills.
WARM_SECONDS = 15
PLOT = rig.ROOT / "docs/images/budget.svg"

Bill = list[dict[str, Any]]
CASES = {
    "redis": "Redis",
    "hot": "Redis, one partition",
    "memory": "No Redis; a join, then a kill",
}


def spend(case: str) -> tuple[Bill, float, bool]:
    name = f"budget-{case}"
    with rig.Rig() as parts:
        parts.start_redis()
        parts.start_model("--bill", "--seconds", 0.5, "--wrong", 0.1)
        rig.publish(f"{name}.input", order.documents(5000), partition=0 if case == "hot" else -1)
        settings = {"tokens_per_minute": RATE * 60, "session_timeout_seconds": 6}
        settings |= {} if case == "memory" else {"redis_url": parts.redis_url}
        started = time.time()
        workers = [parts.worker(name, **settings) for _ in range(3)]
        rig.until(lambda: parts.ask_model("stats")["calls"])
        first_call = time.time()
        if case == "memory":
            time.sleep(WARM_SECONDS)
            parts.worker(name, **settings).ready()
            time.sleep(5)
            workers[0].process.kill()
        time.sleep(first_call + SECONDS - time.time())
        bill = parts.ask_model("bill")
    # Even a line drawn from the first call, which is stricter than from the start, must hold.
    started = max(started, bill[0]["start"])
    over = audit.over_the_line(bill, started, RATE, BURST)
    window = (first_call + WARM_SECONDS, first_call + SECONDS)
    steady = sum(call["tokens"] for call in bill if window[0] <= call["start"] < window[1])
    share = steady / RATE / (SECONDS - WARM_SECONDS)
    print(
        f"{CASES[case]}: never closer than {-over:,.0f} tokens to the line; {share:.1%} of the rate"
    )
    return bill, started, over <= 0 and (share >= 0.95 or case == "memory")


def mixes() -> bool:
    """Each size of document with each length of call, three mixes at a time."""
    held = True
    for seconds in (1, 10, 45):
        with concurrent.futures.ThreadPoolExecutor() as threads:
            held &= all(list(threads.map(mix, (2, 20, 100), itertools.repeat(seconds))))
    return held


def mix(kilobytes: int, seconds: int) -> bool:
    """Reservations are about five times the bill, so the rate is reached only after many rounds."""
    name, rate = f"mix-{kilobytes}-{seconds}", 200_000 / 60
    warm, steady = max(22 * seconds, 60), max(8 * seconds, 240)
    with rig.Rig() as parts:
        parts.start_redis()
        parts.start_model("--bill", "--seconds", seconds, "--spread", 0.2)
        count = int(rate * (warm + steady) / (250 * kilobytes)) + 100
        documents = ((id, text.ljust(1000 * kilobytes, ".")) for id, text in order.documents(count))
        rig.publish(f"{name}.input", documents)
        settings = {"tokens_per_minute": int(rate * 60), "redis_url": parts.redis_url}
        started = time.time()
        for _ in range(3):
            parts.worker(name, log_level="WARNING", **settings)
        time.sleep(warm + steady)
        bill = parts.ask_model("bill")
    over = audit.over_the_line(bill, started, rate, 10 * rate)
    # Between the starts of two calls, so that one large call more or less does not decide it.
    late = [call for call in bill if call["start"] > started + warm]
    share = sum(call["tokens"] for call in late[1:]) / rate / (late[-1]["start"] - late[0]["start"])
    print(
        f"{kilobytes} KB, calls of {seconds} s: {share:.1%} of the rate from {warm} s on; "
        f"never closer than {-over:,.0f} tokens to the line",
        flush=True,
    )
    return over <= 0 and share >= 0.95


def plot(bills: dict[str, tuple[Bill, float]]) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7, 3.6), layout="constrained")
    line = [BURST / 1000, (BURST + RATE * SECONDS) / 1000]
    axes.plot([0, SECONDS], line, "k--", label="burst + rate × time")
    for case, (bill, started) in bills.items():
        totals = itertools.accumulate(call["tokens"] / 1000 for call in bill)
        axes.plot([call["start"] - started for call in bill], list(totals), label=CASES[case])
    axes.set(xlabel="seconds from the first call", ylabel="thousand tokens billed")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


def daily() -> bool:
    cap = 300_000
    with rig.Rig() as parts:
        parts.start_model("--bill", "--seconds", 0.5)
        rig.publish("daily.input", order.documents(5000))
        settings = {"tokens_per_day": cap, "redis_url": parts.redis_url, "max_in_flight": 4}
        for seconds in (3, 3, 20):
            parts.stop_redis()
            parts.start_redis()
            workers = [
                parts.worker("daily", session_timeout_seconds=3, **settings) for _ in range(3)
            ]
            for worker in workers:
                worker.ready()
            time.sleep(seconds)
            for worker in workers:
                worker.process.kill()
        billed = sum(call["tokens"] for call in parts.ask_model("bill"))
    print(f"Daily cap of {cap:,}, with every worker and Redis killed twice: {billed:,} billed")
    return cap / 2 < billed <= cap


def outages() -> bool:
    statuses, count, held = (503, 401, 429), 600, True
    with rig.Rig() as one, rig.Rig() as two, rig.Rig() as three:
        rigs = dict(zip(statuses, (one, two, three), strict=True))
        for status, parts in rigs.items():
            parts.start_model("--bill", "--seconds", 0.5)
            rig.publish(f"outage-{status}.input", order.documents(count))
            parts.worker(f"outage-{status}", max_in_flight=20)
            rig.until(lambda parts=parts: parts.ask_model("stats")["calls"] > 50)
            parts.ask_model(f"down?seconds=60&status={status}")
        for status, parts in rigs.items():
            name = f"outage-{status}"
            rig.until(lambda name=name: rig.is_drained(name), 200)
            ends = rig.read(f"{name}.validated")
            missing = count - len({dict(end.headers())["redraft-id"] for end in ends})
            used = sum(int(dict(end.headers())["redraft-attempts"]) - 1 for end in ends)
            refused = parts.ask_model("stats")["refused"]
            print(
                f"60 s of HTTP {status}: {refused} calls reached the provider, "
                f"{missing} lost or given up, {used} attempts used"
            )
            held &= not (missing or used) and refused < 60
    return held


def rates() -> bool:
    results = {case: spend(case) for case in CASES}
    plot({case: (bill, started) for case, (bill, started, _) in results.items()})
    return all(held for _, _, held in results.values())


if __name__ == "__main__":
    runs = {"rates": rates, "mixes": mixes, "daily": daily, "outages": outages}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of: {', '.join(runs)}")
    chosen = [runs[part] for part in parser.parse_args().parts or runs]
    with rig.own_kafka():
        results = [run() for run in chosen]
    sys.exit(0 if all(results) else 1)
