"""Audits the topics against the model server's bill. It shares no code with the worker."""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from benchmarks import rig

# A kill may repeat the calls that had not ended this long before it.
GRACE_SECONDS = 2
ENDS = ("validated", "fallback", "dead-letter")


@dataclass(frozen=True)
class Loss:
    """A time in which a worker could not record its work, or in which the broker was away."""

    kind: Literal["kill", "pause", "broker"]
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


def audit(
    name: str,
    count: int,
    bill: list[dict[str, Any]],
    losses: list[Loss],
    effects: Path,
    ordered: range | None = None,
) -> dict[str, int]:
    """`name` is the agent of benchmarks/faulty.py, and `count` covers its workflow too.

    With the numbers of the `ordered` documents, it also covers the app `together`.
    """
    names = [name, f"{name}-flow", *([f"{name}-ordered", f"{name}-reviewed"] if ordered else ())]
    ends: defaultdict[int, list[float]] = defaultdict(list)
    found = Counter(dict.fromkeys(("invalid", "gave up", "validated and undone", "not undone"), 0))
    for message in rig.read(*(f"{each}.{kind}" for each in names for kind in ENDS)):
        number = int(dict(message.headers())["redraft-id"])
        ends[number].append(message.timestamp()[1] / 1000)
        value, is_undone = json.loads(message.value()), (effects / f"undone-{number}").exists()
        if message.topic().endswith(".validated"):
            found["invalid"] += value["number"] != number or value["quantity"] != 3
            found["validated and undone"] += is_undone
        elif value["reason"] == "worker_crashed" and re.search("SEGFAULT|HANG", value["document"]):
            found["poison"] += 1
        elif value["step"] == "charge":
            found["not undone"] += not is_undone and number not in (ordered or ())
            # Only a declined card may fail in silence. After a repeat the letter must warn.
            if number % 10:
                found["may have run" if "may have run" in value["error"] else "gave up"] += 1
        else:
            found["gave up"] += 1

    twice = Counter(_cause(times, losses) for times in ends.values() if len(times) > 1)
    return {
        "lost": sum(number not in ends for number in range(count)),
        **found,
        **repeats(bill, losses, {n: min(ends[n]) for n in ordered or () if n in ends}),
        "ended twice": twice[None],
        "twice by a pause": twice["pause"],
        "twice by the broker": twice["broker"],
    }


def _cause(times: list[float], losses: list[Loss]) -> str | None:
    """The pause or broker restart in which one of a document's ends was written. A kill is none."""
    for loss in losses:
        if loss.kind != "kill" and any(loss.start - GRACE_SECONDS < at < loss.end for at in times):
            return loss.kind
    return None


def repeats(
    bill: list[dict[str, Any]], losses: list[Loss], saved_at: Mapping[int, float] = {}
) -> dict[str, int]:
    """`saved_at` has when each ordered document ended, since no message saves its calls before."""
    paid = defaultdict(list)
    for call in sorted(bill, key=lambda call: call["start"]):
        # A refused call costs nothing, so it neither counts as a repeat nor excuses one.
        if call["number"] >= 0 and call["tokens"]:
            paid[call["number"], call["is_correction"], call["digest"]].append(call)

    def was_lost(call: dict[str, Any]) -> bool:
        return any(
            call["key"] == loss.key
            and call["start"] < loss.end
            and saved_at.get(call["number"], call["end"]) > loss.start - GRACE_SECONDS
            for loss in losses
        )

    # An attempt is paid for once, and once more for each of its calls that a fault cut short.
    unexcused = [same for same in paid.values() if len(same) > 1 + sum(map(was_lost, same))]
    for same in unexcused[:5]:
        print("  repeated without cause:", *same, sep="\n    ")
    return {
        "calls": sum(map(len, paid.values())),
        "repeated": sum(len(same) - 1 for same in paid.values()),
        "unexcused": len(unexcused),
    }
