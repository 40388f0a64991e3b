"""Look-alikes, the reader and scores on a real model, beside one fixed example and instructor.

The file's first 200 rows are the reviewed ones, and the next are held. The model is
OPENAI_BASE_URL's: see cached_model.py. The score learns from each held row only after scoring it.
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.tasks import TASKS
from redraft import Agent, Document, Learn, Review
from redraft.correction.events import Event, Try
from redraft.engine import local
from redraft.evaluation import intervals
from redraft.learning.scorer import Scorer
from redraft_validators import Output
from redraft_validators.labels import agrees, agrees_at, mended

TASK = TASKS[0]
OUTPUT = Output(TASK.output)
REVIEWED = 200
# Each has one look-alike, for when the model is asked.
LEARNING = {
    "alike": ("One look-alike", None),
    "reader": ("The reader alone", Learn(answer_above=0)),
    "opinion": ("The reader as a second opinion", Learn()),
    "first": ("The reader first", Learn(answer_above=0.9)),
}


class Result(NamedTuple):
    row: dict[str, Any]
    # None if it was given up.
    record: Any
    tokens: int
    signals: dict[str, dict[str, float]]

    @property
    def wrong(self) -> list[str]:
        labels = labels_of(self.row).items()
        return [k for k, label in labels if not agrees_at(self.record, k, label, OUTPUT.shape)]


def labels_of(row: dict[str, Any]) -> dict[str, Any]:
    return {key: row["expected"][key] for key in TASK.output.model_fields}


async def each(rows: list[dict[str, Any]], work: Any, at_once: int) -> list[Result]:
    turn = asyncio.Semaphore(at_once)

    async def one(row: dict[str, Any]) -> Result:
        async with turn:
            result = await work(row)
        print(row["id"], file=sys.stderr, flush=True)
        return result

    return await asyncio.gather(*map(one, rows))


async def ours(rows: list[dict[str, Any]], at_once: int, **options: Any) -> list[Result]:
    shared = {"instructions": TASK.instructions, "checks": TASK.checks, "max_output_tokens": 200}
    agent, cases = Agent(TASK.name, TASK.output, **shared, **options), {}

    def observe(event: Event) -> None:
        if isinstance(event, Try) and event.progress.case:
            cases[event.document.id] = event.progress.case.signals

    async def work(row: dict[str, Any]) -> Result:
        ending = await local.run(agent._plan, Document(row["text"], id=row["id"]), runtime)
        record = ending.data if ending.reason in (None, "unsure") else None
        return Result(row, record, ending.tokens, cases.get(row["id"], {}))

    async with local.shared_runtime(TASK.name) as runtime:
        runtime.subscribe(observe)
        return await each(rows, work, at_once)


async def instructor(rows: list[dict[str, Any]], at_once: int) -> list[Result]:
    from benchmarks.accuracy import with_instructor

    system = with_instructor(TASK, checked=False)

    async def work(row: dict[str, Any]) -> Result:
        record, tokens = await system(row["text"])
        return Result(row, record and record.model_dump(mode="json"), tokens, {})

    return await each(rows, work, at_once)


def counted(count: int, total: int) -> str:
    low, high = (round(edge * total) for edge in intervals.share(count, total))
    return f"{count} ({low} to {high})"


def report(name: str, results: list[Result], vendors: set[str]) -> None:
    seen = [
        each for each in results if any(agrees(each.row["expected"]["company"], v) for v in vendors)
    ]
    groups = {"all": results, "seen": seen, "unseen": [e for e in results if e not in seen]}
    for group, own in groups.items():
        correct = [bool(each.record) and not each.wrong for each in own]
        wrong = sum(bool(each.record and each.wrong) for each in own)
        span = intervals.cost_per_success(
            [(e.tokens, c) for e, c in zip(own, correct, strict=True)]
        )
        cost = sum(each.tokens for each in own) / max(sum(correct), 1)
        cost = f"{cost:,.0f} ({span[0]:,.0f} to {span[1]:,.0f})" if span else "none"
        cells = [counted(sum(correct), len(own)), counted(wrong, len(own))]
        cells += [str(len(own) - sum(correct) - wrong), cost]
        print(f"| {name} | {len(own)} {group} | {' | '.join(cells)} |")
    uncalled = sum(not each.tokens for each in results)
    print(f"{sum(each.tokens for each in results):,} tokens; {uncalled} needed no call")


def report_scores(name: str, taught: list[Result], held: list[Result], *, logprobs: bool) -> None:
    scorer, scored = Scorer(OUTPUT), []
    for result in (each for each in (*taught, *held) if each.record):
        signals = {
            path: {k: v for k, v in own.items() if logprobs or k not in ("doubt", "sure")}
            for path, own in result.signals.items()
        }
        if result in held:
            scored.append((scorer.score(signals)[0], bool(result.wrong)))
        scorer.learn(signals, result.wrong)
    best = sorted(scored, key=lambda each: -each[0])[: len(scored) // 2]
    pairs = [(a > b) + (a == b) / 2 for a, bad in scored if not bad for b, other in scored if other]
    wrong = counted(sum(bad for _, bad in best), len(best))
    print(f"{name}: {wrong} wrong of the best {len(best)}; AUC {sum(pairs) / len(pairs):.2f}")


async def main(options: argparse.Namespace) -> None:
    rows = list(map(json.loads, options.file.read_text().splitlines()))
    reviewed, held = rows[:REVIEWED], rows[REVIEWED : REVIEWED + options.rows]
    vendors = {row["expected"]["company"] for row in reviewed}
    if options.system == "instructor":
        report("instructor", await instructor(held, options.at_once), vendors)
    elif options.system == "fixed":
        report(
            "One fixed example", await ours(held, options.at_once, examples=TASK.examples), vendors
        )
    else:
        examples = [
            (row["text"], mended(None, labels_of(row), OUTPUT.shape, "day-first"))
            for row in reviewed
        ]
        learning = {"examples": examples, "nearest_examples": 1, "review": Review(max_error=0.05)}
        name, learning["learn"] = LEARNING[options.system]
        if options.system == "reader":
            # No call fits in this, so a draft that fails its checks is given up.
            learning["max_tokens_per_record"] = 1
        results = await ours(held, options.at_once, **learning)
        taught = await ours(reviewed[REVIEWED - options.taught :], options.at_once, **learning)
        report(name, results, vendors)
        report_scores("With logprobs", taught, results, logprobs=True)
        report_scores("Without", taught, results, logprobs=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="labelled receipts, as JSON Lines")
    parser.add_argument("system", choices=(*LEARNING, "fixed", "instructor"))
    parser.add_argument("--rows", type=int, default=120, help="held rows")
    parser.add_argument("--taught", type=int, default=0, help="reviewed rows that teach the score")
    parser.add_argument("--at-once", type=int, default=4)
    asyncio.run(main(parser.parse_args()))
