"""The app of the fault suite: an agent, and a workflow whose steps have effects."""

import ctypes
import os
import re
import resource
from pathlib import Path

from benchmarks.order import INSTRUCTIONS, Order
from redraft import Agent, App, Review, Source, Split, Step, Workflow

NAME = os.environ["AGENT_NAME"]
# Each effect is a file, which the audit reads.
EFFECTS = Path(os.environ["EFFECTS"])


def agent(name):
    return Agent(name, Order, instructions=INSTRUCTIONS, max_output_tokens=256, checks=[poisoned])


def poisoned(order, document):
    if "SEGFAULT" in document:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    if "HANG" in document:
        re.match("(a+)+$", "a" * 99 + "b")


def charge(context):
    """It fails for every tenth order and, as a real service might, on any repeat."""
    if context.id.endswith("0"):
        raise ValueError("the card was declined")
    (EFFECTS / f"charged-{context.id}").touch(exist_ok=False)


flow = Workflow(
    f"{NAME}-flow",
    Step(
        "book",
        lambda context: (EFFECTS / f"booked-{context.id}").touch(),
        undo=lambda context: (EFFECTS / f"undone-{context.id}").touch(),
    ),
    agent("order"),
    Step("charge", charge),
    result=lambda context: context.results["order"],
)
app = App(agent(NAME), flow, name=NAME)


def held(context):
    return EFFECTS / f"held-{context.id}-{context.idempotency_key}"


def confirm(context):
    if context.id.endswith("0"):
        raise ValueError("the card was declined")


parts = Split(2000, merge=lambda records: records[0])
ordered = Workflow(
    f"{NAME}-ordered",
    Step("hold", lambda c: held(c).touch(), undo=lambda c: held(c).unlink(missing_ok=True)),
    Agent("order", Order, instructions=INSTRUCTIONS, max_output_tokens=256, split=parts),
    Step("charge", confirm),
    result=lambda context: context.results["order"],
    source=Source(f"{NAME}-versions", ordered=True),
)
reviewed = Agent(
    f"{NAME}-reviewed", Order, instructions=INSTRUCTIONS, max_output_tokens=256, review=Review(0)
)
# benchmarks/together.py sends these two their documents.
together = App(agent(NAME), flow, ordered, reviewed, name=NAME)
