"""How long new documents wait: beside one very long document, and after a long history of reviews.

The module is also the workers' app.
"""

import argparse
import json
import os
import random
import re
import time
from typing import Any

from confluent_kafka import Producer
from pydantic import BaseModel

from benchmarks import order, rig
from redraft import Agent, App, Grounded, Review, Split
from redraft.testing import ScriptedModel

NAME = os.environ.get("AGENT_NAME", "none")
_WORDS = ("the", "supplier", "shall", "deliver", "goods", "within", "days", "of", "payment")


class Codes(BaseModel):
    codes: list[str]


long = App(Agent(NAME, Codes, split=Split(), checks=[Grounded("codes")]))
reviewed = App(Agent(NAME, order.Order, review=Review(max_error=0.05), nearest_examples=1))


def beside_a_long_document() -> None:
    chance, name = random.Random(1), f"long-{time.time_ns()}"
    text = "".join(f"SKU-{n:06} {' '.join(chance.choices(_WORDS, k=36))}\n" for n in range(20_000))

    def answer(request: dict[str, Any]) -> dict[str, Any]:
        return {"codes": re.findall(r"SKU-\d{6}", request["messages"][1]["content"])}

    with rig.Rig() as parts, ScriptedModel(answer) as model:
        parts.model_url = model.base_url.removesuffix("/v1")
        (path := parts.folder / "long.txt").write_text(text)
        store = {"document_store": parts.folder.as_uri(), "check_timeout_seconds": 300}
        worker = parts.worker(name, app="benchmarks.neighbours:long", **store).ready()
        producer, sent, began = Producer(rig.CLIENT), {}, time.time()
        headers = {"content-type": "text/uri-list", "redraft-id": "long"}
        producer.produce(f"{name}.input", path.as_uri(), headers=headers)
        while len(sent) % 25 or not any(
            dict(each.headers())["redraft-id"] == b"long" for each in rig.read(f"{name}.validated")
        ):
            sent[id := str(len(sent))] = time.time()
            producer.produce(f"{name}.input", "One SKU-000001", headers={"redraft-id": id})
            producer.flush(10)
            time.sleep(0.2)
            if time.time() > began + 600:
                raise SystemExit("the long document did not end")
        rig.until(lambda: worker.metric("redraft_records_total") == len(sent) + 1)
    ends = {
        dict(each.headers())["redraft-id"].decode(): each.timestamp()[1] / 1000
        for each in rig.read(f"{name}.validated")
    }
    waits = sorted(ends[id] - at for id, at in sent.items())
    print(
        f"a text of {len(text) / 1e6:.1f} MB took {ends['long'] - began:.0f} s; {len(waits)} short "
        f"ones took {waits[len(waits) // 2]:.2f} s in the median, and {waits[-1]:.2f} s at most"
    )


def after_many_reviews(count: int = 100_000) -> None:
    name = f"reviewed-{time.time_ns()}"
    with rig.Rig() as parts:
        parts.start_model("--seconds", 0.01, "--bill")
        first = parts.worker(name, app="benchmarks.neighbours:reviewed").ready()
        rig.publish(f"{name}.input", order.documents(1))
        [case] = rig.until(lambda: list(rig.read(f"{name}.review")))
        first.process.terminate()
        first.process.wait()
        producer, draft = Producer(rig.CLIENT), json.loads(case.value())
        for number in range(count):
            record, key = draft["record"] | {"number": number}, f"old:0:{number}:0 0 {name}"
            lesson = {"id": str(number), "origin": key.split()[0], "step": name, "by": "ana"}
            lesson |= {"reason": "unsure", "document": order.document(number), "is_wrong": False}
            lesson |= {"draft": record, "record": record, "weight": 1, "asked_at": number}
            lesson |= {k: draft["marks"][name]["case"][k] for k in ("signals", "version")}
            producer.produce(f"{name}.review", case.value(), key, headers=case.headers())
            producer.produce(f"{name}.reviewed", json.dumps(lesson), key)
            while len(producer) > 20_000:
                producer.poll(0.05)
        producer.flush(120)
        rig.publish(f"{name}.input", order.documents(2, 1))
        began = time.time()
        worker = parts.worker(name, app="benchmarks.neighbours:reviewed").ready()
        ready = time.time() - began
        call = rig.until(lambda: parts.ask_model("bill")[1:])[0]["start"] - began
        rig.until(lambda: worker.metric("redraft_review_waiting"), 900)
    print(
        f"after {count:,} reviews: ready in {ready:.1f} s, the first call in {call:.1f} s, "
        f"and all of them read in {time.time() - began:.0f} s"
    )


if __name__ == "__main__":
    runs = {"long": beside_a_long_document, "reviews": after_many_reviews}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of: {', '.join(runs)}")
    with rig.own_kafka():
        for part in parser.parse_args().parts or runs:
            runs[part]()
