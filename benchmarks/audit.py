"""Audits the topics against the model server's bill. It shares no code with the worker."""

import itertools
import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from benchmarks import rig

# A kill may repeat the calls that had not ended this long before it.
GRACE_SECONDS = 2


@dataclass(frozen=True)
class Loss:
    """A time in which a worker could not record its work: a kill, or an eviction while paused."""

    key: str
    start: float
    end: float


def over_the_line(bill: list[dict[str, Any]], start: float, rate: float, burst: float) -> float:
    """The most by which the tokens billed ever passed burst + rate x time. Below zero is good."""
    calls = sorted(bill, key=lambda call: call["start"])
    totals = itertools.accumulate(call["tokens"] for call in calls)
    return max(
        total - burst - rate * (call["start"] - start)
        for call, total in zip(calls, totals, strict=True)
    )


def audit(name: str, count: int, bill: list[dict[str, Any]], losses: list[Loss]) -> dict[str, int]:
    ends: Counter[int] = Counter()
    invalid = gave_up = 0
    for message in rig.read(
        *(f"{name}.{kind}" for kind in ("validated", "fallback", "dead-letter"))
    ):
        number = int(dict(message.headers())["redraft-id"])
        ends[number] += 1
        if message.topic().endswith(".validated"):
            record = json.loads(message.value())
            invalid += record["number"] != number or record["quantity"] != 3
        else:
            gave_up += 1

    calls = defaultdict(list)
    for call in sorted(bill, key=lambda call: call["start"]):
        if call["number"] >= 0:
            calls[call["number"], call["is_correction"]].append(call)

    def was_lost(call: dict[str, Any]) -> bool:
        return any(
            call["key"] == loss.key
            and call["start"] < loss.end
            and call["end"] > loss.start - GRACE_SECONDS
            for loss in losses
        )

    def billed(same: list[dict[str, Any]]) -> int:
        return sum(call["tokens"] > 0 for call in same)

    # An attempt is paid for once, and once more for each of its calls that a fault cut short.
    unexcused = [same for same in calls.values() if billed(same) > 1 + sum(map(was_lost, same))]
    for same in unexcused[:5]:
        print("  repeated without cause:", *same, sep="\n    ")
    return {
        "lost": sum(number not in ends for number in range(count)),
        "invalid": invalid,
        "gave up": gave_up,
        "calls": sum(map(billed, calls.values())),
        "repeated": sum(max(billed(same) - 1, 0) for same in calls.values()),
        "unexcused": len(unexcused),
        "duplicates": ends.total() - len(ends),
    }
