"""A job: one document and all of its state, which travels in its message."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from redraft_validators import Violation

Count = Annotated[int, Field(strict=True, ge=0)]
Time = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Status = Literal["validated", "fallback", "dead-letter"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """An entry of the history: one answer of a model, or one failure of a step."""

    step: str = ""
    answer: str | None = None
    violations: tuple[Violation, ...] = ()
    error: str | None = None
    tokens: Count = 0
    model: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Mark:
    """How far one step has come. A lone agent's job has one mark."""

    step: str
    state: Literal["open", "passed", "stood_in", "failed"] = "open"
    result: Any = None
    reason: str | None = None
    error: str | None = None
    not_before: Time = 0

    attempts: Count = 0
    failures: Count = 0
    # Tokens billed, and the reservations of calls whose bill is unknown.
    charged: Count = 0

    # What the next correction says, and how it is asked.
    answer: str | None = None
    feedback: str = ""
    fingerprints: tuple[str, ...] = ()
    repeats: Count = 0
    cut_offs: Count = 0
    loosened: bool = False
    rung: Count = 0

    # A paid answer whose checks could not finish, and the reviewers that have passed it.
    unchecked: Attempt | None = None
    approvals: Count = 0

    # Passing faults since the last answer. A strike is one that was this document's own.
    faults: Count = 0
    strikes: Count = 0
    timeouts: Count = 0


@dataclass(slots=True, kw_only=True)
class Job:
    """Owned by one hop at a time, which updates it in place."""

    id: str
    document: str
    attempts: Count
    feedback: str = ""
    not_before: Time = 0
    tokens: Count = 0
    # Where the document entered. Unlike `id` it is unique, and a replay changes it.
    origin: str = ""
    # Hops by `.retry`, and hops by `.backoff` since the last of those. They are counted apart so
    # that two copies of a job still match after only one of them has had to wait.
    hop: Count = 0
    waits: Count = 0
    # Which reading of its input partition made it. A reset of the group starts another.
    reading: Count = 0
    history: list[Attempt] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)
    # The routing slip: the fingerprint of the steps, and their marks in the order of their ends.
    route: str = ""
    marks: dict[str, Mark] = field(default_factory=dict)

    @property
    def retries(self) -> int:
        """Tries of any step beyond its first. Unlike `attempts`, it is 0 for a clean workflow."""
        return sum(max(mark.attempts - 1, 0) for mark in self.marks.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How a document ended.

    `record` is the validated record, the fallback's value, or None for a dead letter. Where the
    status is not "validated", `reason`, `step` and `error` say why.
    """

    status: Status
    record: Any
    attempts: int
    tokens: int
    reason: str | None = None
    step: str | None = None
    error: str | None = None
    history: tuple[Attempt, ...] = ()


@dataclass(frozen=True, slots=True)
class Onward:
    """The job takes another hop: at once by `.retry`, or at its `not_before` by `.backoff`."""

    topic: Literal["retry", "backoff"]


@dataclass(frozen=True, slots=True)
class End:
    """The job is over. `data` is the record as JSON holds it."""

    outcome: Outcome
    data: Any = None
    # For each finished step of a workflow that gave up: None once undone, else why it was not.
    undo: dict[str, str | None] = field(default_factory=dict)
    retries: int = 0


Hop = Onward | End
