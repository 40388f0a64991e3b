"""Among 100,000: how long it takes to find a look-alike, and to open the next waiting document."""

import json
import random
import statistics
import sys
import time
import urllib.request

import psutil

from benchmarks import rig
from redraft import Agent, App, Review
from redraft.learning.lookalikes import Lookalikes
from redraft.testing import ScriptedModel

COUNT = 100_000
app = App(Agent("queue", {"type": "object"}, review=Review(max_error=0.05)))


def receipt(chance: random.Random) -> tuple[int, str]:
    """One of 5,000 shops, of which a few write most receipts."""
    shop = int(5000 ** chance.random())
    own = random.Random(shop)
    head = " ".join(f"w{int(50_000 ** own.random())}" for _ in range(25))
    items = (f"item{int(20_000 ** chance.random())} {chance.random() * 99:.2f}" for _ in range(25))
    return shop, f"{head}\nINVOICE {chance.getrandbits(32)}\n" + "\n".join(items) + "\nTOTAL CASH"


def times(seconds: list[float]) -> str:
    late = statistics.quantiles(seconds, n=100)[98]
    return f"median {1000 * statistics.median(seconds):.1f} ms, 99% within {1000 * late:.1f} ms"


def megabytes(pid: int | None = None) -> str:
    return f"{psutil.Process(pid).memory_info().rss / 2**20:.0f} MB"


def lookalikes() -> None:
    chance, index, shops, began = random.Random(0), Lookalikes(), set(), time.monotonic()
    for number in range(COUNT):
        if number in (0, COUNT // 10):
            print(f"{number:,} examples: {megabytes()}")
        shop, text = receipt(chance)
        shops.add(shop)
        index.add(str(number), text, shop, None)
    print(f"{COUNT:,} examples: {megabytes()}, indexed in {time.monotonic() - began:.0f} s")
    seconds, found = [], []
    for shop, text in (receipt(chance) for _ in range(1000)):
        began = time.perf_counter()
        (nearest,) = index.nearest(text, b"", 1)
        seconds.append(time.perf_counter() - began)
        found += [nearest.record == shop] * (shop in shops)
    print(f"A search: {times(seconds)}; the same shop in {sum(found)} of {len(found)}")


def queue() -> None:
    chance = random.Random(0)
    with rig.own_kafka(), rig.Rig() as parts, ScriptedModel({"total": 1}) as model:
        parts.model_url = model.base_url.removesuffix("/v1")
        rig.publish("queue.input", [("first", receipt(chance)[1])])
        worker = parts.worker("queue", app="benchmarks.review").ready()
        rig.until(lambda: worker.metric("redraft_review_waiting"))
        # Copies of a real case, since 100,000 calls would measure nothing more.
        (case,), producer = rig.read("queue.review"), rig.Producer(rig.CLIENT | {"linger.ms": 20})
        for number in range(1, COUNT):
            key = f"copy{number}".encode() + case.key()
            producer.produce("queue.review", case.value(), key, headers=case.headers())
            producer.poll(0.05 if len(producer) > 20_000 else 0)
        producer.flush()
        rig.until(lambda: worker.metric("redraft_review_waiting") == COUNT)
        print(f"{COUNT:,} wait: the worker has {megabytes(worker.process.pid)}")

        port, began = rig.free_port(), time.monotonic()
        command = (sys.executable, "-m", "redraft", "review", "serve", "benchmarks.review")
        screen = parts.spawn(*command, "--port", port, env={"REDRAFT_BROKER": rig.BROKER})
        rig.until(lambda: rig.get(f"http://127.0.0.1:{port}/healthz"))
        print(
            f"The screen starts in {time.monotonic() - began:.0f} s, with {megabytes(screen.pid)}"
        )
        url, seconds = f"http://127.0.0.1:{port}/api/sync", []
        asked = {"tab": "benchmark", "wants_more": True, "skipped": (seen := list[object]())}
        for _ in range(300):
            began = time.perf_counter()
            with urllib.request.urlopen(
                urllib.request.Request(url, json.dumps(asked).encode(), {"X-Redraft-Screen": "1"})
            ) as reply:
                seen.append(json.load(reply)["document"]["name"])
            seconds.append(time.perf_counter() - began)
        print(f"The next document: {times(seconds)}")


if __name__ == "__main__":
    lookalikes()
    queue()
