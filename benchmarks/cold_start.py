"""An app with `Grounded`, from its worker's start to its last receipt, beside each release.

The scripted model answers at once with each receipt's label. That says nothing of accuracy.
"""

import argparse
import contextlib
import itertools
import json
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil
from dateutil import parser as dates

from benchmarks import rig
from redraft.testing import ScriptedModel

_RECEIPTS = 120
_PATIENCE_SECONDS = 400


def record_of(label: dict[str, Any]) -> dict[str, Any]:
    date = label["date"]
    with contextlib.suppress(ValueError):
        date = dates.parse(date, dayfirst=not re.match(r"\d{4}", date)).date().isoformat()
    total = re.sub(r"[^\d.]", "", str(label["total"]))
    return {"company": label["company"], "date": date, "total": total}


def measure(parts: rig.Rig, title: str, code: str, texts: list[str]) -> None:
    name = f"cold-{time.time_ns()}"
    rig.publish(f"{name}.input", ((str(number), text) for number, text in enumerate(texts)))
    began = time.time()
    worker = parts.worker(name, app="benchmarks.receipts_app", code=code)
    rig.until(lambda: worker.metric("redraft_records_total") == len(texts), _PATIENCE_SECONDS)
    cpu = sum(psutil.Process(worker.process.pid).cpu_times()[:2])
    worker.process.terminate()
    worker.process.wait()
    ends = list(rig.read(f"{name}.validated", f"{name}.dead-letter"))
    seconds = max(each.timestamp()[1] for each in ends) / 1000 - began
    kinds = Counter(each.topic().rpartition(".")[2] for each in ends)
    print(f"{title}: {seconds:.1f} s, {cpu:.1f} s of CPU, {dict(kinds)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("receipts", type=Path, help="JSON Lines with `text` and `expected`")
    path = parser.parse_args().receipts
    given = [json.loads(line) for line in path.read_text().splitlines()]
    rows = list(itertools.islice(itertools.cycle(given), _RECEIPTS))
    records = {row["text"]: record_of(row["expected"]) for row in rows}

    def answer(request: dict[str, Any]) -> Any:
        return records.get(request["messages"][-1]["content"], "OK")

    print(f"{_RECEIPTS} receipts of {path.name}, from a cold start")
    with rig.own_kafka(), rig.Rig() as parts, ScriptedModel(answer) as model:
        parts.model_url = model.base_url.removesuffix("/v1")
        for title, code in parts.contenders():
            measure(parts, title, code, [row["text"] for row in rows])


if __name__ == "__main__":
    main()
