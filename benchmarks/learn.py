"""The reader that learns, with no model: how often it is right, and what it costs.

It learns from a set's first rows, and is measured on those after the first 200.
"""

import argparse
import datetime
import itertools
import json
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal
from pathlib import Path
from typing import Any

from examples.receipts import Receipt
from pydantic import BaseModel

from redraft import Agent, Learn
from redraft.correction.learn import slots_of
from redraft.learning.experience import Experience, Lesson
from redraft.learning.reader.reader import Reader
from redraft.learning.reader.search import Search
from redraft.learning.reader.window import LESSONS, Window
from redraft_validators import Output
from redraft_validators.labels import agrees, agrees_at, mended

TAUGHT = (25, 50, 200)
CONFIDENCES = (0.5, 0.8, 0.9, 0.95, 0.99)
REVIEWS = 100_000


class Order(BaseModel):
    contract_number: str
    advertiser: str
    gross_amount: Decimal
    flight_from: datetime.date
    flight_to: datetime.date


# Each with the field that names its sender, and the size at which it is timed.
SETS = {"receipt": (Receipt, "company", 1000), "order": (Order, "advertiser", 8000)}
Row = tuple[str, dict[str, Any]]


def rows_of(folder: Path, name: str) -> list[Row]:
    """Each text, with the labels that it has, as a record would hold them."""
    model = SETS[name][0]
    shape, rows = Output(model).shape, []
    for row in map(json.loads, (folder / f"{name}-stream.jsonl").read_text().splitlines()):
        labels = {k: v for k, v in row["expected"].items() if k in model.model_fields}
        rows.append((row["text"], mended(None, labels, shape, "day-first")))
    return rows


def share(results: list[tuple[float, bool]]) -> str:
    right = sum(is_right for _, is_right in results)
    return f"{right} of {len(results)} ({right / max(len(results), 1):.1%})"


def accuracy(name: str, rows: list[Row]) -> None:
    model, sender, _ = SETS[name]
    shape, held = Output(model).shape, rows[max(TAUGHT) :]
    reader = Reader(list(slots_of(shape)))
    for count, (text, labels) in enumerate(rows[: max(TAUGHT)], 1):
        reader.learn(Search(text, None, None), labels)
        if count not in TAUGHT:
            continue
        results = []
        for text, labels in held:
            opinion = reader.read(Search(text, None, None))
            is_right = all(agrees_at(opinion.record, k, v, shape) for k, v in labels.items())
            results.append((opinion.confidence, is_right))
        print(f"{name}s after {count}: {share(results)} wholly right")
        for least in CONFIDENCES:
            sure = [each for each in results if each[0] >= least]
            print(f"  from {least}: {len(sure) / len(held):.1%} of all, and {share(sure)} right")
    senders = {labels.get(sender) for _, labels in rows[: max(TAUGHT)]}
    seen = [any(agrees(labels.get(sender), each) for each in senders) for _, labels in held]
    for words, is_seen in (("seen before", True), ("new", False)):
        own = [each for each, was in zip(results, seen, strict=True) if was == is_seen]
        print(f"  {sender} {words}: {share(own)}")


def study(window: Window) -> float:
    began = time.process_time()
    while window.studied < window.noted:
        window.study()
    return time.process_time() - began


def timed(window: Window, texts: list[str]) -> str:
    seconds = []
    for text in texts:
        began = time.process_time()
        opinion = window.read(text, None)
        seconds.append(time.process_time() - began)
        assert opinion
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        f"median {1000 * statistics.median(seconds):.1f} ms of CPU, "
        f"at most {1000 * max(seconds):.1f}; the process has had {megabytes:.0f} MB"
    )


def cost(name: str, rows: list[Row]) -> None:
    """The reviews are the set's rows again and again, each with a line and a sender of its own."""
    model, sender, size = SETS[name]
    experience = Experience(Agent(name, model, learn=Learn()), None)
    window, numbers = experience.window, itertools.count()
    whole = [each for each in rows if len(each[1]) == len(model.model_fields)]
    texts = sorted((text for text, _ in rows), key=lambda text: abs(len(text) - size))[:50]

    def review(count: int, *, studies: bool) -> None:
        for number in itertools.islice(numbers, count):
            text, record = whole[number % len(whole)]
            own = f"{record[sender]} {number}"
            text, record = text.replace(record[sender], own), record | {sender: own}
            facts = dict.fromkeys(("id", "origin", "step", "by", "reason"), "")
            lesson = Lesson(**facts, document=f"{text}\n{number}", record=record)
            experience.learn(str(number), lesson, {}, was_asked=True)
            if studies:
                study(window)

    review(max(TAUGHT), studies=True)
    mean = statistics.mean(map(len, texts))
    print(f"{name}s of {mean:,.0f} characters after {max(TAUGHT)} reviews: {timed(window, texts)}")
    review(REVIEWS - max(TAUGHT), studies=False)
    print(f"  a start after {REVIEWS:,} reviews: {study(window):.1f} s of CPU to study")
    # Until the reader and its successor are both at their largest.
    review(LESSONS - 1, studies=True)
    print(f"  and {LESSONS - 1} more, each studied as it came: {timed(window, texts)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it holds receipt- and order-stream.jsonl")
    parser.add_argument("--only", choices=("accuracy", "cost"))
    options = parser.parse_args()
    for part, name in itertools.product((accuracy, cost), SETS):
        if not (options.folder / f"{name}-stream.jsonl").exists():
            parser.error(f"{options.folder} has no {name}-stream.jsonl: see docs/figures.md")
        if options.only in (None, part.__name__):
            # So that each has memory of its own.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(part, name, rows_of(options.folder, name)).result()
