"""What live documents notice of a backfill, the command's memory, and the gate's error rates.

It needs the PostgreSQL of `scripts/services.sh`, whose address is in TEST_POSTGRES_URL.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

import psycopg
from confluent_kafka import Producer

from benchmarks import archive, audit, order, rig
from redraft import Agent
from redraft.evaluation.gate import gate
from redraft.testing import ScriptedModel

TOKENS_PER_SECOND = 20_000
BURST_SECONDS = 10
CALL_SECONDS = 1
LIVE_A_SECOND = 15
_NAME = "left(encode(sha256(('orders o' || n || ' ' || (one_reading))::bytea), 'hex'), 32)"


@contextlib.contextmanager
def archived() -> Iterator[str]:
    """An archive with one document of an older prompt, which the environment then names."""
    record = {"number": 0, "customer": "Ada Byron", "quantity": 3, "note": "by Friday"}
    with archive.database() as url:
        os.environ |= {"REDRAFT_ARCHIVE": url, "REDRAFT_BROKER": rig.BROKER, "AGENT_NAME": "orders"}
        with ScriptedModel(record):
            Agent("orders", order.Order).run_sync(order.document(0), id="SEED")
        os.environ |= {"REDRAFT_MODEL": "scripted", "OPENAI_API_KEY": "unused"}
        yield url


def grow(url: str, first: int, last: int) -> None:
    """Copies of it, each with an id and an origin of its own."""
    with psycopg.connect(url, autocommit=True) as client:
        [text] = client.execute(
            "select original from redraft_documents where id = 'SEED'"
        ).fetchone()
        origin, reading = (json.loads(text)[key] for key in ("origin", "reading"))
    name = _NAME.replace("(one_reading)", str(reading))

    def own(column: str) -> str:
        return f"replace(replace({column}, '{origin}', 'o' || n), 'SEED', n::text)"

    shared = {"id": "n::text"}
    columns = {
        "documents": shared | {"name": name, "original": own("original")},
        "endings": shared
        | {"document": name, "number": "n + 1", "origin": own("origin"), "facts": own("facts")},
    }
    archive.grow(url, first, last, columns)
    with psycopg.connect(url, autocommit=True) as client:
        client.execute(f"select setval('redraft_endings_number_seq', {last + 1})")


def _send_live(first: int, seconds: float) -> dict[int, float]:
    """They come at random. By number, when each was sent."""
    producer, sent, chance = Producer(rig.CLIENT | {"linger.ms": 0}), {}, random.Random(0)
    at, end = time.time(), time.time() + seconds
    while (at := at + chance.expovariate(LIVE_A_SECOND)) < end:
        time.sleep(max(at - time.time(), 0))
        sent[number := first + len(sent)] = time.time()
        producer.produce(
            "orders.input", order.document(number), headers={"redraft-id": str(number)}
        )
        producer.poll(0)
    producer.flush(10)
    return sent


def live(seconds: float = 60) -> None:
    with rig.own_kafka(), rig.Rig() as parts, archived() as url:
        grow(url, 1, 99_999)
        parts.start_redis()
        parts.start_model("--bill", "--seconds", CALL_SECONDS)
        limits = {"tokens_per_minute": 60 * TOKENS_PER_SECOND, "burst_seconds": BURST_SECONDS}
        began = time.time()
        given = {
            "archive": url,
            "redis_url": parts.redis_url,
            "log_level": "WARNING",
            "partitions": 6,
        }
        for worker in [parts.worker("orders", **given, **limits) for _ in range(2)]:
            worker.ready()
        _send_live(1_000_000, 15)
        alone = _send_live(2_000_000, seconds)
        print("queueing 100,000:", archive.command("backfill", "benchmarks.app"), flush=True)
        _send_live(3_000_000, 30)
        beside = _send_live(4_000_000, seconds)
        time.sleep(5)
        subprocess.run([sys.executable, "-m", "redraft", "status", "orders"], check=True)
        bill = parts.ask_model("bill")
        ended = {
            dict(m.headers())["redraft-id"]: m.timestamp()[1] / 1000
            for m in rig.read("orders.validated")
        }
    calls = {each["number"]: each for each in bill}
    for title, sent in (("alone", alone), ("beside the backfill", beside)):
        start, stop = min(sent.values()), max(sent.values())
        tokens = sum(each["tokens"] for each in bill if start <= each["start"] < stop)
        used = tokens / (stop - start) / TOKENS_PER_SECOND
        print(f"{len(sent)} live documents {title}: {used:.1%} of the rate")
        before = [calls[n]["start"] - at for n, at in sent.items()]
        after = [ended[b"%d" % n] - calls[n]["end"] for n in sent]
        for what, waits in (
            ("before the call", before),
            ("in all", map(sum, zip(before, after, strict=True))),
        ):
            cuts = statistics.quantiles(waits, n=100)
            print(f"  waits {what}: median {cuts[49]:.3f} s, 99th percentile {cuts[98]:.3f} s")
    over = audit.over_the_line(bill, began, TOKENS_PER_SECOND, TOKENS_PER_SECOND * BURST_SECONDS)
    print(f"tokens over burst + rate x time: {max(int(over), 0)}")


def memory() -> None:
    with rig.own_kafka(), archived() as url:
        for first, last in ((1, 9_999), (10_000, 1_999_999)):
            grow(url, first, last)
            for flags in (["--dry-run"], []):
                said = archive.command("backfill", "benchmarks.app", "--fields", "note", *flags)
                print(f"{last + 1:,} documents {' '.join(flags)}: {said}", flush=True)


def _run(chance: random.Random, rows: int, mended: float, broke: float, margin: float):
    draws = chance.choices((0, 1, 2), (mended, broke, 1 - mended - broke), k=rows)
    return gate(rows, draws.count(0), draws.count(1), margin)


def gates(runs: int = 2000) -> None:
    chance = random.Random(0)
    for margin in (0.01, 0.05):
        for differing in (0, 0.02, 0.1, 0.3):
            half, asked = differing / 2, []
            while len(asked) < runs:
                asked += filter(None, [_run(chance, 50, half, half, margin).rows_needed])
            equal = sum(_run(chance, n, half, half, margin).verdict == "no worse" for n in asked)
            worse = sum(
                _run(chance, n, half, half + margin, margin).verdict == "no worse" for n in asked
            )
            print(
                f"margin {margin}, {differing:.0%} differ: "
                f"asks for {statistics.median(asked):,.0f} rows; "
                f"passes {equal / runs:.1%} of equal apps, and {worse / runs:.1%} of worse ones"
            )


if __name__ == "__main__":
    parts = {"live": live, "memory": memory, "gate": gates}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of: {', '.join(parts)}")
    for part in parser.parse_args().parts or parts:
        parts[part]()
