"""What goes into the archive, and what comes out. Nothing here needs the extra."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

import pydantic
from pydantic_core import to_json

from redraft.correction import backfill
from redraft.correction.document import Document, Headers
from redraft.correction.erasure import Subject
from redraft.correction.events import Ending
from redraft.correction.job import Attempt, Backfilling, Entry, Job, name_of
from redraft.correction.layout import Layout
from redraft.correction.plan import Formats, Plan
from redraft_validators.once import lazy

# A worker starts no call if it last read the erasures longer ago. So `erase` waits only this long.
FRESH_SECONDS = 2.0
# How long a backfill's claim holds back a newer version, unless it is renewed.
CLAIM_SECONDS = 20

# As in `broker/values.py`, which this folder may not import.


class ArchiveDown(OSError):
    """Nothing could be read or written for now. The text is safe to log."""


@dataclass(frozen=True, kw_only=True)
class Original:
    """A document as it entered. Bytes are held as Latin-1 text, which JSON can store."""

    agent: str
    id: str
    origin: str
    reading: int
    text: str
    key: str | None = None
    headers: tuple[tuple[str, str | None], ...] = ()
    layout: Layout | None = None
    sha256: str | None = None
    is_file: bool = False
    is_from_source: bool = False
    # The message's bytes, as a dead letter holds them, and whether the job carries them too.
    raw: Mapping[str, str] | None = None
    has_raw: bool = False
    # Its name in the document store.
    file: str | None = None
    fetched_at: float = 0

    @classmethod
    def of(
        cls,
        agent: str,
        job: Job,
        headers: Headers,
        raw: Mapping[str, str] | None = None,
        file: str | None = None,
    ) -> "Original":
        return cls(
            agent=agent,
            id=_encodable(job.id),
            origin=job.origin,
            reading=job.read_epoch,
            text=_encodable(job.document),
            key=latin(job.document.key),
            headers=tuple((_encodable(name), latin(value)) for name, value in headers),
            layout=job.layout,
            sha256=job.sha256,
            is_file=job.is_file,
            is_from_source=job.is_from_source,
            raw=raw,
            has_raw=bool(job.raw),
            file=file,
            fetched_at=job.fetched_at,
        )

    @lazy
    def name(self) -> str:
        return name_of(self.agent, self.origin, self.reading)

    @property
    def given_key(self) -> bytes | None:
        return _bytes(self.key)

    @property
    def given_headers(self) -> Headers:
        return [(name, _bytes(value)) for name, value in self.headers]

    @property
    def subject(self) -> Subject:
        headers = {name: value or b"" for name, value in self.given_headers}
        times = self.reading / 1000, self.fetched_at
        return Subject(self.agent, self.origin, self.id, self.given_key, headers, *times)

    def job(self) -> Job:
        """As it was before its first step."""
        document = Document(self.text, id=self.id, key=self.given_key, headers=self.subject.headers)
        return Job(
            id=self.id,
            document=document._with(self.text, layout=self.layout),
            attempts=0,
            raw=(self.raw or {}).get("document_base64") if self.has_raw else None,
            is_from_source=self.is_from_source,
            is_file=self.is_file,
            layout=self.layout,
            sha256=self.sha256,
            origin=self.origin,
            fetched_at=self.fetched_at,
            read_epoch=self.reading,
        )


@dataclass(frozen=True, slots=True)
class Ended:
    """An ending, with what is needed to publish it again or to correct it."""

    ending: Ending
    at: float
    # The place of the message whose hop came to it. Empty for a run without Kafka.
    source: str = ""
    is_ordered: bool = False
    # Its job as JSON, without the document. None if the ending tells all.
    job: str | None = None


@dataclass(frozen=True, slots=True)
class Turn:
    """How far a backfill has come with an id. An id has at most one at a time."""

    # saved:   a hop has ended, and `job` has what it came to.
    # review:  the same, and it waits for a person.
    # sending: it has its ending, and that is being written to its topic.
    state: Literal["saved", "review", "sending"]
    # The place of the message at hand.
    source: str
    # It grows with each hop, so that a worker which was paused cannot put an earlier one back.
    step: int
    # The job as JSON, without the document.
    job: str | None = None


@dataclass(frozen=True, slots=True)
class Write:
    """What one hop leaves. The document and each entry are stored only the first time."""

    original: Original
    entries: Sequence[Entry] = ()
    ended: Ended | None = None
    # The name of the document whose record this ending corrects.
    corrects: str | None = None
    # Whether it replaces the stored ending, which proved too large for its topic.
    replaces: bool = False
    backfill: Backfilling | None = None
    turn: Turn | None = None
    # Whether a person has decided this very document.
    is_decided: bool = False

    @property
    def replaces_key(self) -> bool:
        """Whether its ending takes the place of all earlier ones of its key."""
        return bool(self.ended and (self.ended.is_ordered or self.ended.ending.is_tombstone))

    @property
    def is_backfilled(self) -> bool:
        """Whether it has a backfill's record, which must not go out over a newer version."""
        return bool(self.backfill and self.ended and self.ended.ending.status != "dead-letter")


# What a write came to: the ending that holds, or None if it had none. Or else:
# erased:    the document is erased, and nothing was stored.
# outdated:  a correction or a backfill is of a record that no longer stands, and was not stored.
# overtaken: a backfill's ending is stored, and a newer version has come since. It must not be sent.
# held:      it is stored. A backfill is sending an older version, and this must go after that.
Written = Ended | Literal["erased", "outdated", "overtaken", "held"] | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Backfill:
    """What `redraft backfill` last asked for. The same command again has the same name."""

    name: str
    agent: str
    # Only a worker whose plan has these may run it.
    prompts: str
    fields: tuple[str, ...] = ()
    is_flex: bool = False
    # In billionths of a dollar, for all its runs together.
    cap: int | None = None
    # How often the command has been run. Each message says which run sent it.
    run: int = 1
    # Up to which ending's number the archive is queued, and from which time on.
    queued_to: int = 0
    since: float = 0
    # How many messages `.backfill` had received when it was last empty.
    before: int = 0

    # Whether it has reached its cap, and whether one for other prompts has been asked for since.
    is_stopped: bool = False
    is_superseded: bool = False
    # It includes what workers that have died may have spent.
    spent: int = 0

    @property
    def is_over(self) -> bool:
        """Whether no more calls are to be made for it, until the command is run again."""
        return self.is_stopped or self.is_superseded or self.cap == 0


class PurseSums(NamedTuple):
    """What one worker reports of its purse, in billionths of a dollar."""

    spent: int
    # What is spent, and what its calls in flight have reserved.
    committed: int
    # The most that it may commit until it has the archive's reply.
    kept: int
    # What its next call needs beyond `committed`, and what it asks for later calls.
    needed: int
    ahead: int


@dataclass(frozen=True, slots=True)
class StandingEnding:
    """The ending that stands for an id."""

    name: str
    number: int
    rank: int
    ended: Ended
    # The length of its document as it is stored, in characters.
    size: int
    is_replaced: bool
    # How often a backfill has given no record for this id: any backfill, and the one that asks.
    all_failures: int
    failures: int
    # The state of its unfinished turn, if it has one.
    turn: str | None

    def start(self, plan: Plan, fields: Sequence[str], replays: int = 0) -> backfill.Progress | str:
        """The progress that its backfill starts with, or in words why it is left alone."""
        ending = self.ended.ending
        if self.is_replaced or ending.is_tombstone:
            return "deleted, or with a newer version"
        if ending.status != "validated":
            return "with no record"
        if self.turn == "review":
            return "waiting for a person"
        try:
            ended = backfill.ended_job(plan, ending, self.ended.job)
            progress = backfill.start(plan, ended, fields)
        except backfill.Lacks as lacking:
            return f"lacking {lacking}, which is required and not in --fields"
        if progress is None:
            return "up to date"
        return "dead letters of this backfill" if self.failures > replays else progress


@dataclass(frozen=True, slots=True)
class Known:
    """What commands need of an agent, since they are given only its name."""

    # These three are a worker's. `group` is None while there have only been runs without Kafka.
    group: str | None = None
    source: str | None = None
    has_store: bool = False
    formats: Formats = ()
    # An inbox's: by kind, the agent that gets its pieces.
    kinds: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan) -> "Known":
        return cls(formats=plan.formats, kinds={k: v.name for k, v in plan.kinds.items() if v})


ORIGINAL = pydantic.TypeAdapter(Original)
KNOWN = pydantic.TypeAdapter(Known)
BACKFILL = pydantic.TypeAdapter(Backfill)
_HISTORY = pydantic.TypeAdapter(tuple[Attempt, ...])
_FACTS = {x.name: x.default for x in fields(Ending) if x.name not in ("record", "data", "document")}


def facts_of(ended: Ended, *, with_record: bool) -> str:
    """A record's history is left out, since no message holds it and the entries do."""
    ending = ended.ending
    facts = {
        k: v for k, default in _FACTS.items() if (v := getattr(ending, k)) != default and v != {}
    }
    if ending.status == "validated":
        facts.pop("history", None)
    facts |= {"data": ending.data} if with_record else {}
    rest = {"source": ended.source, "is_ordered": ended.is_ordered, "job": ended.job}
    return to_json({"ending": facts, **{k: v for k, v in rest.items() if v}}).decode()


def ended_of(facts: dict[str, Any], record: Any, id: str, at: float) -> Ended:
    """The reverse of `facts_of`. The ending's document has only its id."""
    own = facts.pop("ending")
    own["history"] = _HISTORY.validate_python(own.get("history", ()))
    record = own.get("data", record)
    known = {name: own[name] for name in _FACTS if name in own}
    ending = Ending(**known, record=record, data=record, document=Document("", id=id))
    return Ended(ending, at, **facts)


def latin(value: bytes | None) -> str | None:
    return None if value is None else value.decode("latin-1")


def _bytes(value: str | None) -> bytes | None:
    return None if value is None else value.encode("latin-1")


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
