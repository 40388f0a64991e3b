"""Which documents have been erased, and what is left of a job that was.

An erasure outlives the copies that it removes, since topics still hold some. It names its documents
only by digests, as an id or a key may be personal too.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from redraft.correction.document import Document
from redraft.correction.job import Case, Decision, Job, StepProgress
from redraft.correction.pieces import parent_origin

# The decision for a document that was erased while it waited for a person.
REJECTION = Decision(by="", reject="erased")


class Subject(NamedTuple):
    """The facts by which an erasure matches a document."""

    agent: str
    origin: str
    id: str = ""
    key: bytes | None = None
    headers: Mapping[str, bytes] = {}
    # When the document entered. Used only if its origin holds no time.
    entered_at: float = 0
    # A time by which a worker had its message, or 0.
    fetched_at: float = 0

    @classmethod
    def of(cls, agent: str, job: Job) -> "Subject":
        key, headers = job.document.key, job.document.headers
        return cls(agent, job.origin, job.id, key, headers, job.read_epoch / 1000, job.fetched_at)

    @property
    def marks(self) -> set[str]:
        named = marks_of(self.agent, self.id, self.key, self.headers.items())
        return {origin_mark(self.agent, self.origin), *named}


@dataclass(frozen=True, slots=True)
class Erasure:
    """Covers each earlier document that has all of its `marks`.

    A mark is the digest of an id, a key, a header or an origin.
    """

    marks: tuple[str, ...]
    # When it was made. None if it names an origin, which no later document can have.
    at: float | None = None
    # By topic, each partition's end offset then. Time is not enough, as producers choose theirs.
    ends: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def is_after(self, subject: Subject) -> bool:
        # `ends` says nothing of a message whose topic has since been made anew.
        if self.at is None or 0 < subject.fetched_at <= self.at:
            return True
        match parent_origin(subject.origin).split(":"):
            case [topic, *numbers] if len(numbers) == 3 and all(map(_is_number, numbers)):
                partition, offset, milliseconds = map(int, numbers)
                ends = self.ends.get(topic)
                is_below = ends is None or (partition < len(ends) and offset < ends[partition])
                # Offsets start again in a topic that is made anew.
                return is_below and milliseconds / 1000 <= self.at
        return subject.entered_at <= self.at


class Erasures:
    def __init__(self, erasures: Iterable[Erasure] = ()) -> None:
        self._by_mark: dict[str, list[Erasure]] = {}
        self.add(erasures)

    def add(self, erasures: Iterable[Erasure]) -> None:
        for each in erasures:
            # An erasure made with no broker has no end offsets, so a later one replaces it.
            known = self._by_mark.get(each.marks[0], ())
            self._by_mark[each.marks[0]] = [
                *(x for x in known if x.ends or x.marks != each.marks),
                each,
            ]

    def cover(self, subject: Subject) -> bool:
        marks = subject.marks if self._by_mark else set()
        named = (each for mark in marks for each in self._by_mark.get(mark, ()))
        return any(marks.issuperset(each.marks) and each.is_after(subject) for each in named)

    def cover_origin(self, agent: str, origin: str) -> bool:
        """Whether a look-alike is erased. An erasure names each reviewed document by its origin."""
        return bool(self._by_mark) and origin_mark(agent, origin) in self._by_mark


def marks_of(
    agent: str, id: str | None, key: bytes | None, headers: Iterable[tuple[str, bytes]] = ()
) -> list[str]:
    marks = [] if id is None else [_mark(agent, "id", id.encode(errors="replace"))]
    marks += [] if key is None else [_mark(agent, "key", key)]
    return marks + [_mark(agent, f"header {name}", value) for name, value in headers]


def origin_mark(agent: str, origin: str) -> str:
    return _mark(agent, "origin", origin.encode(errors="replace"))


def blank(job: Job) -> Job:
    """The job with no content. It still says which steps have run, and which waits."""

    def bare(progress: StepProgress) -> StepProgress:
        case = progress.case if progress.is_with_person else None
        decision = REJECTION if case and case.decision else None
        return StepProgress(
            step=progress.step,
            state=progress.state,
            attempts=progress.attempts,
            may_have_run=progress.may_have_run,
            case=case and _bare_case(case, decision),
        )

    return Job(
        id=job.id,
        document=Document("", id=job.id, key=job.document.key),
        attempts=job.attempts,
        tokens=job.tokens,
        origin=job.origin,
        read_epoch=job.read_epoch,
        hop=job.hop,
        waits=job.waits,
        may_have_gone_on=job.may_have_gone_on,
        plan=job.plan,
        progress={key: bare(each) for key, each in job.progress.items()},
        is_erased=True,
        corrects=job.corrects,
        backfill=job.backfill,
    )


def _bare_case(case: Case, decision: Decision | None) -> Case:
    """The case with no content. The error bound still counts it, as a draft not found right."""
    facts = Case(reason=case.reason, version=case.version, asked_at=case.asked_at)
    return replace(facts, weight=case.weight, routed=case.routed, decision=decision)


def _is_number(text: str) -> bool:
    return text.removeprefix("-").isdecimal() and len(text) < 30


def _mark(agent: str, kind: str, value: bytes) -> str:
    named = f"{agent}\n{len(kind)} {kind}\n".encode(errors="replace")
    return hashlib.sha256(named + value).hexdigest()[:32]
