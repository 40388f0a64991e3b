"""The three things that happen: a call to a model, a try of a step, and a document's ending.

The engine passes these values along, and then shows them to its observers: metrics, logs, the page
and `eval`. They are frozen, and an observer only reads.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from redraft.correction.document import Document
from redraft.correction.faults import Fault
from redraft.correction.job import BACKFILLED, Attempt, Entry, StepProgress, Usage
from redraft.correction.opinion import Opinion
from redraft.correction.prompt import Lookalike, Question
from redraft.correction.steps import DueStep

Status = Literal["validated", "fallback", "dead-letter", "review"]
Result = Literal["passed", "wrong", "failed", "postponed"]
# For each token that the model was not sure of: its start and end in the answer, and its logprob.
Doubts = Sequence[tuple[int, int, float]]
# What sets a call's price besides its tokens, such as its `service_tier`: each name and its value.
Terms = tuple[tuple[str, str], ...]


# These two are named tuples because each is copied with changes, and a dataclass is slow at that.


class Call(NamedTuple):
    """One request to a model, and what came back. A cut-off answer has a fault as well."""

    answer: str | None = None
    fault: Fault | None = None
    # Tokens billed, or None if the server may have done the work and never said.
    billed: int | None = 0
    usage: Usage = Usage()
    # The model that was asked for, and the name that the server gave it.
    model: str = ""
    served_by: str | None = None
    reserved: int = 0
    output_limit: int = 0
    # The price of `charged`, in billionths of a dollar. None if the model's price is not known.
    price: int | None = None
    # By `host.monotonic`.
    started: float = 0
    seconds: float = 0
    is_probe: bool = False
    # Whether the record was asked for as `{"record": ...}`.
    is_wrapped: bool = False
    # Names the endpoint and the way of asking. Only calls that share it have comparable counts.
    way: str = ""
    host: str = ""
    # The request's JSON, and what it was written from. A probe has no question.
    request: bytes = b""
    question: Question | None = None
    # None if the server gave no logprobs.
    doubts: Doubts | None = None
    # The pricing terms that the reply names.
    terms: Terms = ()

    @property
    def charged(self) -> int:
        """What the call takes from a budget."""
        return self.reserved if self.billed is None else self.billed

    @property
    def tokens(self) -> int:
        """The tokens reported as billed. An unknown bill counts only if the call was answered."""
        return (self.billed or 0) if self.answer is None else self.charged

    @property
    def nanodollars(self) -> int | None:
        """The price of `tokens`."""
        return self.price and (self.price if self.tokens else 0)


class Checked(NamedTuple):
    """One run of a check, or of the schema's own."""

    name: str
    # By `host.monotonic`.
    started: float
    seconds: float
    has_passed: bool


class Try(NamedTuple):
    """One try of one step: an agent's answer and its checks, or one run of a function."""

    # The lone agent or the workflow.
    agent: str
    origin: str
    document: Document
    step: DueStep
    # The step's progress before the try. `decide.after` replaces it with the progress after.
    progress: StepProgress
    calls: tuple[Call, ...] = ()
    checks: tuple[Checked, ...] = ()
    started: float = 0
    seconds: float = 0
    is_correction: bool = False
    # What an agent's model was shown: the text, and the look-alikes.
    text: str | None = None
    lookalikes: Sequence[Lookalike] = ()
    # What the reader that learns made of the document.
    opinion: Opinion | None = None
    # The answer that was read, and whether it was asked for in a wrapper.
    answer: tuple[str, bool] | None = None
    # The answer or the run, as the history will keep it. None if it never came to one.
    attempt: Attempt | None = None
    # What it gave: `record` as user code sees it, and `data` as JSON holds it.
    record: Any = None
    data: Any = None
    fault: Fault | None = None
    # What `decide.after` decided.
    result: Result = "passed"
    # As the archive will keep it, if there is one.
    entry: Entry | None = None

    @property
    def is_backfill(self) -> bool:
        return self.origin.startswith(BACKFILLED)

    @property
    def doubts(self) -> tuple[tuple[int, int, float], ...] | None:
        """The doubtful tokens of its answer, if the server gave logprobs."""
        if self.progress.reused:
            return self.progress.reused.doubts
        # A critic's call comes after the agent's own.
        call = next((each for each in self.calls if each.answer is not None), None)
        is_own = call and self.attempt and call.answer == self.attempt.answer
        return tuple(call.doubts) if call and is_own and call.doubts is not None else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How a document ended.

    `record` is the validated record, the fallback's value, or None for a dead letter. Where the
    status is not "validated", `reason`, `step` and `error` say why. `model`, `input_tokens` and
    `output_tokens` are None where the server did not say. `dollars` is what every call cost, and
    `correction_dollars` the part of that which went on corrections. Both are None without a price.
    `evidence` has, by path, the `start`, `end`, `page` and `box` of each grounded value.
    An agent that is scored has a `confidence` there too, and one for the whole record. With the
    status "review", `record` is the draft that a person should see. An inbox's `pieces` has, by
    id, the outcome of each piece that went on.
    """

    status: Status
    record: Any
    attempts: int
    tokens: int
    reason: str | None = None
    step: str | None = None
    error: str | None = None
    history: tuple[Attempt, ...] = ()
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    dollars: float | None = None
    correction_dollars: float | None = None
    evidence: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    confidence: float | None = None
    pieces: Mapping[str, "Outcome"] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Ending(Outcome):
    """An outcome, with the facts that topics and observers need besides."""

    agent: str
    origin: str
    document: Document
    # The record as JSON holds it.
    data: Any = None
    # Its key was deleted at the source, and so is deleted on `.validated`.
    is_tombstone: bool = False
    retries: int = 0
    prompt: str | None = None
    # The key of the step that waits for a person.
    waits_at: str | None = None
    reviewed_by: str | None = None
    is_overruled: bool = False
    # The origins of the documents whose answers it took, and of the one whose record it corrects.
    reused: str | None = None
    corrects: str | None = None
    # The name of its backfill, and the origin of the record that it was to replace.
    backfill: str | None = None
    replaces: str | None = None
    # For each finished step of a workflow that gave up: None once undone, else why it was not.
    undo: Mapping[str, str | None] = field(default_factory=dict)

    def outcome(self) -> Outcome:
        """The public part alone."""
        own = {each.name: getattr(self, each.name) for each in fields(Outcome)}
        own["pieces"] = {each.document.id: each.outcome() for each in self.family[:-1]}
        return Outcome(**own)

    @property
    def family(self) -> list["Ending"]:
        """The endings of its pieces, and then itself."""
        return [*(each for each in self.pieces.values() if isinstance(each, Ending)), self]


Event = Call | Try | Ending
Observer = Callable[[Event], None]
