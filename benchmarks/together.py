"""The part of the fault suite in which features meet: its documents, its people and its audit.

An ordered workflow with undo reads long documents by reference, in parts. A second agent sends
every record to review. Both have tenants, with limits in requests and in dollars.
"""

import json
import os
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from confluent_kafka import Producer

from benchmarks import order, rig

CAPPED_DOLLARS = 0.02
_KEYS = 25
_TENANTS = ("north", "north", "slow", "capped")


def settings(folder: Path, *, is_capped: bool) -> dict[str, str]:
    limits: dict[str, Any] = {"slow": {"requests_per_minute": 600}}
    limits |= {"capped": {"dollars_per_day": CAPPED_DOLLARS}} if is_capped else {}
    (store := folder / "store").mkdir(exist_ok=True)
    return {
        "document_store": store.as_uri(),
        "tenant_header": "tenant",
        "tenant_limits": json.dumps(limits),
        # A dollar for a million tokens.
        "prices": json.dumps({"scripted": {"input": 1, "output": 1}}),
        "dollars_per_day": "1000",
    }


def publish(name: str, ordered: range, reviewed: range, folder: Path) -> None:
    def text(number: int, tenants: int) -> str:
        return f"Tenant {_TENANTS[number % tenants]}: {order.document(number)}"

    rig.publish(f"{name}-reviewed.input", ((str(n), text(n, 4)) for n in reviewed))
    rig.publish(f"{name}-versions", ())
    producer = Producer(rig.CLIENT | {"enable.idempotence": True})
    for number in ordered:
        value, headers = text(number, 3), {"redraft-id": str(number)}
        headers["tenant"] = _TENANTS[number % 3]
        if number % 4 == 0:
            path = folder / "store" / f"{number}.txt"
            path.write_text("\n".join(f"Line {n}. {value[:300]}" for n in range(14)))
            value, headers["content-type"] = path.as_uri(), "text/uri-list"
        producer.produce(f"{name}-versions", value, f"key {number % _KEYS}", headers=headers)
    if producer.flush(120):
        raise TimeoutError("the broker did not take every document")


def review(name: str, folder: Path) -> None:
    """Accept every draft, through `redraft review resolve`. Those that are decided are refused."""
    cases = (json.loads(each.value()) for each in rig.read(f"{name}-reviewed.review"))
    lines = "".join(json.dumps({"id": c["id"], "record": c["record"]}) + "\n" for c in cases)
    own = {"REDRAFT_BROKER": rig.BROKER, "AGENT_NAME": name, "EFFECTS": str(folder)}
    command = (
        f"-m redraft review resolve benchmarks.faulty:together - --by ana --agent {name}-reviewed"
    )
    subprocess.run(
        [sys.executable, *command.split()],
        input=lines.encode(),
        env=os.environ | own,
        cwd=rig.ROOT,
        capture_output=True,
        check=False,
    )


def audit(name: str, folder: Path, bill: list[dict[str, Any]], lifted_at: float) -> dict[str, int]:
    """What `audit.py` does not look at."""
    found, ended = Counter(dict.fromkeys(("out of order", "wrong effects"), 0)), defaultdict(list)
    for message in rig.read(f"{name}-ordered.validated", f"{name}-ordered.dead-letter"):
        number = int(dict(message.headers())["redraft-id"])
        ended[message.key()].append((message.timestamp()[1], number))
        stands = len(list(folder.glob(f"held-{number}-*")))
        found["wrong effects"] += stands != message.topic().endswith(".validated")
    for numbers in ([number for _, number in sorted(each)] for each in ended.values()):
        found["out of order"] += numbers != sorted(numbers)
    records = rig.read(f"{name}-reviewed.validated")
    capped = (each for each in bill if each["tenant"] == "capped" and each["start"] < lifted_at)
    return {
        **found,
        "unreviewed": sum("redraft-reviewed-by" not in dict(each.headers()) for each in records),
        "over a tenant's cap": int(sum(each["tokens"] for each in capped) > CAPPED_DOLLARS * 10**6),
    }
