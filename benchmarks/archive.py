"""What the archive costs a worker, and how its commands fare with a million documents.

It needs the PostgreSQL of `scripts/services.sh`, whose address is in TEST_POSTGRES_URL.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil
import psycopg

from benchmarks import order, rig, speed
from redraft import Agent
from redraft.archive import story, words
from redraft.archive.database import Database
from redraft.testing import ScriptedModel

# Each table's first row is copied, with these columns made its own.
_OWN = {
    "documents": {"name": "md5(n::text)", "id": "n::text", "key_mark": "md5('key' || n)"},
    "entries": {"document": "md5(n::text)", "input": "md5('input' || n)"},
    "endings": {"document": "md5(n::text)", "id": "n::text", "number": "n + 1"},
}


@contextlib.contextmanager
def database() -> Iterator[str]:
    server, name = os.environ["TEST_POSTGRES_URL"], f"bench{time.time_ns()}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"create database {name}")
        try:
            yield f"{server.rpartition('/')[0]}/{name}"
        finally:
            admin.execute(f"drop database {name} with (force)")


def server_seconds() -> float:
    """The CPU of the PostgreSQL processes on this machine, those that have ended too."""
    found = psutil.process_iter(["name", "cpu_times"])
    return sum(sum(each.info["cpu_times"][:4]) for each in found if each.info["name"] == "postgres")


def cpu(rounds: int = 3) -> None:
    costs = defaultdict(list)
    with (
        rig.own_kafka(),
        rig.Rig() as parts,
        database() as url,
        psycopg.connect(url, autocommit=True) as client,
    ):
        parts.start_model("--seconds", 1)
        contenders = [("without", {}), ("with", {"archive": url})]
        for _ in range(rounds):
            contenders.reverse()
            for title, settings in contenders:
                name, before = f"speed-{time.time_ns()}", server_seconds()
                rig.publish(f"{name}.input", order.documents(14_000))
                figures = speed.follow(parts, name, 6000, **settings)
                costs[f"a worker {title} the archive"].append(figures["CPU ms a record"])
                if settings:
                    query = "select count(*) from redraft_endings where agent = %s"
                    [count] = client.execute(query, [name]).fetchone()
                    # A process counts again once its parent has noted its end.
                    time.sleep(1)
                    costs["PostgreSQL itself"].append((server_seconds() - before) / count * 1000)
    speed.show_costs(costs)


def grow(url: str, first: int, last: int, tables: dict[str, dict[str, str]] = _OWN) -> None:
    with psycopg.connect(url, autocommit=True) as client:
        for table, own in tables.items():
            one = f"select * from redraft_{table} order by ctid limit 1"
            columns = [each.name for each in client.execute(one).description]
            values = ", ".join(own.get(each, f'"{each}"') for each in columns)
            rows = f"({one}) as one, generate_series({first}, {last}) as n"
            client.execute(f"insert into redraft_{table} select {values} from {rows}")
        client.execute("analyze")


def command(*arguments: object) -> str:
    """Its time, and its most memory."""
    began, most = time.monotonic(), 0
    words = [sys.executable, "-m", "redraft", *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as running:
        while running.poll() is None:
            with contextlib.suppress(psutil.Error):
                most = max(most, psutil.Process(running.pid).memory_info().rss)
            time.sleep(0.05)
    if running.returncode:
        raise SystemExit(f"{arguments} failed")
    return f"{time.monotonic() - began:.1f} s, {most / 1e6:.0f} MB"


def size() -> None:
    record = {"number": 1, "customer": "Ada Byron", "quantity": 3, "note": "by Friday"}
    with database() as url, tempfile.TemporaryDirectory() as folder, ScriptedModel(record):
        os.environ["REDRAFT_ARCHIVE"] = url
        Agent("orders", order.Order, instructions=order.INSTRUCTIONS).run_sync(order.document(0))
        for first, last in ((1, 20_000), (20_001, 1_000_000)):
            grow(url, first, last)
            began = time.monotonic()
            with Database(url).transaction() as connection:
                [found] = story.find(connection, "orders", str(last // 2))
                words.sections(story.story(connection, found.name))
                seconds = time.monotonic() - began
                query = "select pg_database_size(current_database())"
                megabytes = connection.exec_driver_sql(query).scalar() / 1e6
            print(f"{last:,} documents, in {megabytes:,.0f} MB")
            print(f"  explain, from before it connects: {seconds:.3f} s")
            print(f"  explain, the whole command: {command('explain', 'orders', last // 2)}")
            for kind in ("jsonl", "parquet"):
                out = Path(folder, f"out.{kind}")
                print(
                    f"  export to {kind}: {command('export', 'orders', '--out', out)}", flush=True
                )


if __name__ == "__main__":
    runs = {"cpu": cpu, "size": size}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of: {', '.join(runs)}")
    for part in parser.parse_args().parts or runs:
        runs[part]()
