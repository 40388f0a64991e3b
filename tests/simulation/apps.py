"""The app and the documents that a seed draws, and the user code and the model that serve them."""

import asyncio
import functools
import json
import re
from dataclasses import dataclass, field, replace

from pydantic import BaseModel, Field, create_model

from redraft import (
    Agent,
    App,
    Inbox,
    Learn,
    Parallel,
    Review,
    Source,
    Split,
    Step,
    Unavailable,
    Violation,
    Workflow,
)
from redraft.testing import Reply

INBOX = "mail"
STEPS = ("reserve", "book", "notify")
# What can be wrong with a document, and how often it is.
TROUBLES = {
    None: 70,
    "is always answered wrongly": 4,
    "is not text": 2,
    "makes a check raise": 3,
    "makes a check hang": 2,
    "finds a check's service down twice": 3,
    "makes a step raise": 4,
    "makes an undo raise": 2,
    "makes decode raise on a later hop": 1,
    "kills its worker": 0.7,
}
HARMLESS = (None, "finds a check's service down twice")


class Record(BaseModel):
    document: str
    rows: list[str]
    count: int = Field(ge=1)


class Brief(BaseModel):
    """With no list, so that the reader that learns can answer."""

    document: str
    count: int = Field(ge=1)


# What a deploy makes of them. The new field is optional, so that earlier reviews still fit.
_NEWER = {
    each: create_model(each.__name__, __base__=each, version=(int | None, None))
    for each in (Record, Brief)
}

# What its examples make of that reader, until reviews teach it better. One that errs has its drafts
# refused, and one that dissents has the model asked again.
READERS = (None, None, None, "answers", "errs", "dissents")
_EXAMPLE = "x"


_REVIEWS = {
    None: None,
    "failures": Review(),
    "all": Review(max_error=0),
    # So lax that a few reviews prove a threshold.
    "some": Review(max_error=0.9, audit=0.3, allowance=30),
}


@dataclass
class Pipeline:
    """One agent or workflow."""

    name: str
    is_workflow: bool
    # None, "plain", "decoded" or "ordered".
    source: str | None
    has_load: bool
    split: int | None
    # A key of `_REVIEWS`.
    review: str | None
    has_fallback: bool
    # One of `READERS`.
    reader: str | None = None
    reuses: bool = False
    # Whether a deploy has given its record the field `version`.
    is_newer: bool = False
    # Whether the number of each document's second row is private.
    masks: bool = False

    @classmethod
    def draw(cls, name, random):
        source = random.choice([None, None, None, "plain", "decoded", "ordered", "ordered"])
        is_workflow = random.random() < 0.5
        drawn = cls(
            name,
            is_workflow,
            source,
            has_load=source != "decoded" and random.random() < 0.25,
            split=400 if random.random() < 0.3 else None,
            review=None if source == "ordered" else random.choice([None, None, "failures", "all"]),
            has_fallback=not is_workflow and random.random() < 0.3,
        )
        is_automatic = drawn.review == "all" and not drawn.has_load
        return replace(drawn, review="some") if is_automatic else drawn

    @property
    def is_brief(self):
        return self.reader in ("answers", "errs") and not self.split

    @property
    def learning(self):
        """An agent's arguments."""
        if not self.reader:
            return {}
        examples = []
        # So few that a request still fits a capped tenant's day.
        for id in (f"{_EXAMPLE}{n}" for n in range(0 if self.split else 2)):
            name = id if self.reader == "answers" else f"{id} row"
            record = {"document": name, "count": 1} | ({} if self.is_brief else {"rows": []})
            examples.append((f"{id} row 000\n{id} row 001", record))
        return {"examples": examples, "learn": Learn(0.5 if self.is_brief else None)}

    @property
    def topic(self):
        return f"{self.name}-source.raw" if self.source else f"{self.name}.input"


@dataclass
class Document:
    id: str
    pipeline: Pipeline
    key: str
    tenant: str
    rows: list
    wrong_answers: int
    call_seconds: float
    trouble: str | None
    is_by_reference: bool
    # It is true once someone has put its trouble right, before a replay.
    is_mended: bool = False
    checks: int = 0
    decodings: int = 0
    # When the user's code last did something for it, and did not find its service down.
    served_at: float = 0

    @classmethod
    def draw(cls, id, pipeline, random, *, has_store):
        is_long = pipeline.split and random.random() < 0.25
        return cls(
            id,
            pipeline,
            key=f"key-{random.randrange(6)}",
            tenant=random.choice(["north", "north", "south", "capped"]),
            rows=[f"{id} row {n:03}" for n in range(random.randrange(40, 90) if is_long else 2)],
            wrong_answers=random.choice([0, 0, 0, 1, 1, 2]),
            call_seconds=random.choice([0.05, 0.3, 0.3, 1, 2, 4]),
            trouble=random.choices(list(TROUBLES), list(TROUBLES.values()))[0],
            is_by_reference=has_store and pipeline.source != "decoded" and random.random() < 0.15,
        )

    @property
    def value(self):
        text = "\n".join(self.rows)
        if self.trouble == "is not text":
            return b"\xff\xfe\x00"
        return (json.dumps({"body": text}) if self.pipeline.source == "decoded" else text).encode()

    @property
    def record(self):
        return self.record_with(self.rows, 1)

    def record_with(self, rows, count):
        listed = {} if self.pipeline.is_brief else {"rows": rows}
        return {"document": self.id, **listed, "count": count}

    def is_right(self, record):
        """Only a model that is asked gives the version."""
        if not isinstance(record, dict):
            return False
        own = {key: value for key, value in record.items() if key != "version"}
        return own == self.record and record.get("version") in (None, 2)

    def has(self, trouble):
        return self.trouble == trouble and not self.is_mended


@dataclass
class Code:
    """The user's side of every worker. `effects` is what their steps have done to the world."""

    world: object
    pipelines: list
    documents: dict = field(default_factory=dict)
    # By document, step and idempotency key: whether it stands.
    effects: dict = field(default_factory=dict)
    is_provider_down: bool = False
    is_service_down: bool = False
    # The documents for which the step `notify` hangs.
    hanging: frozenset = frozenset()
    # The pipelines that an inbox feeds.
    kinds: list = field(default_factory=list)

    def app(self):
        own = {each.name: self._runnable(each) for each in self.pipelines}
        if self.kinds:
            kinds = {each.name: own[each.name] for each in self.kinds} | {"junk": None}
            own[INBOX] = Inbox(INBOX, kinds, max_output_tokens=150, split=Split(900))
        return App(*own.values(), name=self.world.name)

    def _sorted(self, request):
        """It first leaves out the last page, if the count of pages is odd."""
        shown, *later = turns_of(request)
        found = {}
        for number, id in (pages := re.findall(r"=== Page (\d+) ===\n(\S+)", shown)):
            found.setdefault(id, []).append(int(number))
        kinds = {id: self.documents[id].pipeline.name for id in found if id != "junk"}
        documents = [{"kind": kinds.get(id, "junk"), "pages": own} for id, own in found.items()]
        is_careless = len(pages) % 2 and not (later or "earlier answer" in shown)
        return Reply(
            {"record": {"documents": documents[: -1 if is_careless else None]}}, delay_seconds=0.4
        )

    def answer(self, request):
        """The right record for the text that is shown, after so many wrong ones."""
        if self.is_provider_down:
            return Reply("overloaded", status=503)
        # After a crash, parts may stand at different attempts, and so differ in their counts.
        if "parts of a long document disagree" in json.dumps(request["messages"]):
            return {"record": {"document": None, "rows": None, "count": 1}}
        if is_sorting(request):
            return self._sorted(request)
        if not (document := self.documents.get(id_in(request))):
            return "OK"
        shown, *later = turns_of(request)
        # Each wrong answer differs from the last, and says how many there have been.
        if asked_for(request) == ["version"]:
            # None of the other values may be taken.
            record = {"document": "another", "count": 5, "version": 2}
            return Reply({"record": record}, delay_seconds=document.call_seconds)
        wrong = 1 - int(re.search(r'"count": ?(-?\d+)', later[0])[1]) if later else 0
        is_wrong = wrong < document.wrong_answers or document.has("is always answered wrongly")
        rows = re.findall(r"^d[\d#]+ row (?:\d{3}|\[PRIVATE_\d+\])$", shown, re.MULTILINE)
        record = document.record_with(rows, -wrong if is_wrong else 1)
        record |= {"version": 2} if "version" in asked_for(request) else {}
        if later and "suggest" in later[-1] and document.wrong_answers:
            # It takes the reader's wrong value, which the check refuses.
            record["document"] += " row"
        return Reply({"record": record}, delay_seconds=document.call_seconds)

    def _runnable(self, pipeline):
        source = {
            None: None,
            "plain": pipeline.topic,
            "decoded": Source(pipeline.topic, decode=self._decode, text="body"),
            "ordered": Source(pipeline.topic, ordered=True),
        }[pipeline.source]
        reads = {"source": source, "load": self._load if pipeline.has_load else None}
        output = Brief if pipeline.is_brief else Record
        agent = functools.partial(
            Agent,
            output=_NEWER[output] if pipeline.is_newer else output,
            checks=[self._check],
            max_retries=2,
            max_output_tokens=500,
            split=pipeline.split and Split(pipeline.split),
            review=_REVIEWS[pipeline.review],
            reuse=pipeline.reuses,
            redact=_private if pipeline.masks else None,
            **pipeline.learning,
        )
        if not pipeline.is_workflow:
            fallback = (lambda context: {"ask": context.id}) if pipeline.has_fallback else None
            return agent(pipeline.name, fallback=fallback, **reads)
        reserve, book, notify = map(self._step, STEPS)
        return Workflow(
            pipeline.name,
            reserve,
            agent("extract"),
            Parallel(book, notify),
            result=lambda context: context.results["extract"],
            **reads,
        )

    async def _check(self, record, text):
        if record.document not in self.documents or record.count != 1:
            return Violation("document", "is not the document's first word")
        document = self.documents[record.document]
        document.checks += 1
        await asyncio.sleep(3600 if document.has("makes a check hang") else 0.02)
        if document.has("kills its worker") and not document.pipeline.is_workflow:
            await self.world.crash()
        if document.has("makes a check raise"):
            raise RuntimeError("the check is broken")
        is_flaky = document.has("finds a check's service down twice") and document.checks <= 2
        if is_flaky or self.is_service_down:
            raise Unavailable("the database is down")
        document.served_at = self.world.now()
        return None

    def _step(self, name):
        async def run(context):
            document = self.documents[context.id]
            if name == "book" and (
                document.has("makes a step raise") or document.has("makes an undo raise")
            ):
                raise RuntimeError("the booking was refused")
            self._effect(context, name, stands=True)
            await asyncio.sleep(0.2)
            while name == "notify" and context.id in self.hanging:
                await asyncio.sleep(0.5)
            if name == "book" and document.has("kills its worker"):
                await self.world.crash()

        async def undo(context):
            if name == "reserve" and self.documents[context.id].has("makes an undo raise"):
                raise RuntimeError("the reservation cannot be cancelled")
            self._effect(context, name, stands=False)
            await asyncio.sleep(0.1)

        return Step(name, run, undo, max_retries=2)

    def _effect(self, context, step, *, stands):
        self.world.note(f"{context.id}: {step} is {'done' if stands else 'undone'}")
        self.documents[context.id].served_at = self.world.now()
        self.effects[context.id, step, context.idempotency_key] = stands

    async def _load(self, data):
        await asyncio.sleep(0.1)
        if self.is_service_down:
            raise Unavailable("the reader is down")
        return data.decode()

    def _decode(self, data):
        value = json.loads(data)
        document = self.documents[value["body"].split()[0]]
        document.decodings += 1
        if document.has("makes decode raise on a later hop") and document.decodings > 1:
            raise ValueError("the key was rotated")
        return value


def _private(text):
    return [each.span(1) for each in re.finditer("row (001)", text)]


def is_sorting(request):
    return "".join(turns_of(request)[:1]).startswith("=== Page")


def asked_for(request):
    return re.findall(r"^- (\w+) \(", request["messages"][0]["content"], re.MULTILINE)


def turns_of(request):
    """What follows the instructions and the examples."""
    turns = [each["content"] for each in request["messages"][1:]]
    return turns[2 * sum(each.startswith(_EXAMPLE) for each in turns) :]


def id_in(request):
    """The document that a request is about. None for a probe, and for an inbox's."""
    return None if is_sorting(request) else first_in(request)


def first_in(request):
    found = re.search(r"\b(d[\d#]+) row", "".join(turns_of(request)[:1]))
    return found and found[1]
