"""CPU and memory of the worker, beside its peers and the floor, against one scripted server."""

import argparse
import asyncio
import os
import statistics
import subprocess
import time
from collections import defaultdict
from typing import Any

import psutil

from benchmarks import order, rig
from redraft import Agent, App

IN_FLIGHT = 1000
PEERS = [
    ("floor", "aiohttp", 3000),
    ("instructor", "default", 3000),
    ("instructor", "aiohttp", 3000),
    ("pydantic-ai", "default", 1500),
    ("pydantic-ai", "aiohttp", 1500),
]


def follow(
    parts: rig.Rig, name: str, count: int, in_flight: int = IN_FLIGHT, **options: Any
) -> dict[str, float]:
    """Run a worker for `count` records after a warm-up. Logs and metrics are on, as by default."""
    base = parts.ask_model("stats")["calls"]
    worker = parts.worker(name, max_in_flight=in_flight, **options)
    process = psutil.Process(worker.process.pid)
    samples: list[tuple[int, float, float, int, float]] = []
    while not samples or samples[-1][0] - samples[0][0] < count:
        time.sleep(1)
        if worker.process.poll() is not None:
            raise SystemExit("the worker exited")
        stats = parts.ask_model("stats")
        if (calls := stats["calls"] - base) >= in_flight:
            cpu, megabytes = sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6
            samples.append((calls, cpu, megabytes, stats["in_flight"], time.monotonic()))
            if len(samples) % 5 == 0:
                rig.get(f"{worker.url}/metrics")
    validated = worker.metric("redraft_records_total")
    worker.process.terminate()
    worker.process.wait()
    calls, cpu, megabytes, in_flights, times = zip(*samples, strict=True)
    if validated < count:
        raise SystemExit("the worker made calls, but not records")
    third = max(len(samples) // 3, 1)
    return {
        "CPU ms a record": (cpu[-1] - cpu[0]) / (calls[-1] - calls[0]) * 1000,
        "records a second": (calls[-1] - calls[0]) / (times[-1] - times[0]),
        "median in flight": statistics.median(in_flights),
        "MB in the first third": max(megabytes[:third]),
        "MB in the middle third": max(megabytes[third:-third]),
        "MB in the last third": max(megabytes[-third:]),
    }


def show(title: str, figures: dict[str, float]) -> None:
    print(f"{title}: " + ", ".join(f"{v:,.2f} {k}" for k, v in figures.items()), flush=True)


def peer_cpu(parts: rig.Rig, peer: str, transport: str, count: int) -> float:
    python = rig.ROOT / ".services/peers/bin/python"
    arguments = [peer, transport, f"{parts.model_url}/v1", IN_FLIGHT, count]
    command = [python, "-m", "benchmarks.peer_speed", *map(str, arguments)]
    done = subprocess.run(command, cwd=rig.ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return float(done.stdout.splitlines()[-1])


def cpu(peers: list[tuple[str, str, int]], rounds: int) -> None:
    """All take their turn in each round, since a shared machine's speed drifts."""
    costs = defaultdict(list)
    with rig.Rig() as parts:
        # Long enough that no contender but the slowest is held back by its core.
        parts.start_model("--seconds", 4)
        for round_ in range(rounds):
            name = f"speed-{time.time_ns()}"
            rig.publish(f"{name}.input", order.documents(12_000))
            show("redraft worker", figures := follow(parts, name, 6000))
            costs["redraft worker"].append(figures["CPU ms a record"])
            # pydantic-ai takes minutes and is far from the others, so it runs once.
            for peer, transport, count in peers:
                if round_ and peer == "pydantic-ai":
                    continue
                costs[f"{peer}, {transport}"].append(peer_cpu(parts, peer, transport, count))
    show_costs(costs)


def release(rounds: int = 6) -> None:
    """Today's worker and each release's, in turns."""
    costs = defaultdict(list)
    with rig.Rig() as parts:
        parts.start_model("--seconds", 2)
        contenders = parts.contenders()
        for _ in range(rounds):
            contenders.append(contenders.pop(0))
            for title, code in contenders:
                name = f"speed-{time.time_ns()}"
                rig.publish(f"{name}.input", order.documents(14_000))
                costs[title].append(follow(parts, name, 8000, code=code)["CPU ms a record"])
    show_costs(costs)


def session() -> None:
    """One `run` after another in this process, inside a session and outside."""
    agent = Agent("orders", order.Order, instructions=order.INSTRUCTIONS)
    costs = defaultdict(list)

    async def measure(title: str, count: int) -> None:
        before = time.process_time()
        for number in range(count):
            if (await agent.run(order.document(number))).status != "validated":
                raise SystemExit("a run gave no record")
        costs[title].append((time.process_time() - before) / count * 1000)

    async def rounds() -> None:
        for _ in range(3):
            async with App(agent).session():
                await measure("a run inside a session", 500)
            await measure("a run by itself", 50)

    with rig.Rig() as parts:
        parts.start_model("--seconds", 0.002)
        server = {"OPENAI_BASE_URL": f"{parts.model_url}/v1", "OPENAI_API_KEY": "none"}
        os.environ.update(server, REDRAFT_MODEL="scripted", REDRAFT_FAILOVER="[]")
        asyncio.run(rounds())
    show_costs(costs)


def show_costs(costs: dict[str, list[float]]) -> None:
    for name, each in costs.items():
        spread = f"{min(each):.2f} to {max(each):.2f}"
        print(f"{name}: {statistics.median(each):.2f} CPU ms a record ({spread})", flush=True)


def wide() -> None:
    """The calls are long enough that a slow core can keep 5,000 of them going."""
    for scheme in ("http", "https"):
        with rig.Rig() as parts:
            parts.start_model("--seconds", 40, scheme=scheme)
            rig.publish(f"{scheme}.input", order.documents(25_000))
            # The slowest calls would reach the usual time-out, which lowers the limit.
            figures = follow(parts, scheme, 10_000, in_flight=5000, model_timeout_seconds=300)
            show(f"5,000 in flight over {scheme}", figures)


def backlog() -> None:
    for size, count in ((100_000, 60_000), (1_000_000, 180_000)):
        with rig.Rig() as parts:
            parts.start_model("--seconds", 1)
            rig.publish(f"backlog-{size}.input", order.documents(size))
            show(f"a backlog of {size:,}", follow(parts, f"backlog-{size}", count))


if __name__ == "__main__":
    runs = {
        "cpu": lambda: cpu(PEERS, rounds=3),
        "worker": lambda: cpu([], rounds=1),
        "release": release,
        "session": session,
        "wide": wide,
        "backlog": backlog,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of: {', '.join(runs)}")
    chosen = [runs[part] for part in parser.parse_args().parts or ("cpu", "wide", "backlog")]
    with rig.own_kafka():
        for run in chosen:
            run()
