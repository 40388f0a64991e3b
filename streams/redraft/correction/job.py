"""A job: one document and all of its state, which travels in its message."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, GetPydanticSchema, TypeAdapter

from redraft.correction.document import Document
from redraft.correction.layout import Layout
from redraft_validators import Violation

Count = Annotated[int, Field(strict=True, ge=0)]
Time = Annotated[float, Field(ge=0, allow_inf_nan=False)]
# How the origin of a backfill's document begins. No topic can have such a name.
BACKFILLED = "backfill/"


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """An entry of the history: one answer of a model, or one failure of a step."""

    step: str = ""
    answer: str | None = None
    violations: tuple[Violation, ...] = ()
    error: str | None = None
    tokens: Count = 0
    model: str | None = None


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens billed. Cache reads and writes are part of the input, and reasoning of the output."""

    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_tokens: Count = 0
    reasoning_tokens: Count = 0
    cache_write_tokens: Count = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


@dataclass(frozen=True, slots=True)
class Spend:
    """Money, in billionths of a dollar."""

    total: Count = 0
    on_corrections: Count = 0
    # The tokens that it pays for. They are fewer than the job's if some had no known price.
    tokens: Count = 0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            self.total + other.total,
            self.on_corrections + other.on_corrections,
            self.tokens + other.tokens,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """A person's record, or why there can be none."""

    by: str
    record: Any = None
    reject: str | None = None
    # The record may break checks, though never the schema.
    overrule: bool = False
    # For a rejection: the paths of the draft that are wrong.
    wrong: tuple[str, ...] = ()
    # The first decision on a case wins. By this id a sender knows whether theirs did.
    id: str = ""


class HeldAnswer(NamedTuple):
    """An answer that has passed. It is held while the model is asked about the reader's dissent."""

    # Always in the form `{"record": ...}`.
    answer: str
    # The fields that the model is asked about.
    paths: tuple[str, ...]
    model: str | None


@dataclass(frozen=True, slots=True)
class Reused:
    """The earlier document that an answer was taken from."""

    origin: str
    id: str = ""
    # The person who decided it, and the names of the checks that they overruled.
    by: str | None = None
    overruled: tuple[str, ...] = ()
    # For the score: the logprobs of the model's answer, and the fields that it first had wrong.
    doubts: tuple[tuple[int, int, float], ...] | None = None
    corrected: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Kept:
    """What a backfill keeps of a step's earlier record. Fields go by the keys that answers use."""

    # The fields that the model is asked for, and the values of the others.
    asked: tuple[str, ...] = ()
    values: dict[str, Any] = field(default_factory=dict)
    # Whether `values` are from before any validator changed them.
    is_as_given: bool = False
    # The fields that come from the present prompt, `asked` included, and those a person decided.
    filled: tuple[str, ...] = ()
    decided: tuple[str, ...] = ()
    by: str | None = None
    is_overruled: bool = False


@dataclass(frozen=True, slots=True)
class Backfilling:
    """The backfill that a job belongs to."""

    name: str
    # The origin and the read epoch of the document whose record it replaces. None for a file.
    replaces: tuple[str, Count] | None = None
    # The replaced record's rank, which the new one takes over. See `archive/ranks.py`.
    rank: Count = 0


class SharedText(NamedTuple):
    """Text that many requests share, as JSON, archived once. It is not an inbox's piece."""

    digest: str
    text: str
    # For a look-alike, the origin of the reviewed document that it shows.
    origin: str = ""


class Entry(NamedTuple):
    """One thing that happened to a document, as `trail.py` writes it for the archive."""

    name: str
    at: float
    facts: str
    pieces: tuple[SharedText, ...] = ()
    # The key by which a later copy of the document finds it. See `reuse.Sameness`.
    sameness: tuple[str, str] | None = None


class Favourite(NamedTuple):
    """The threshold that a new prompt is expected to prove, and how much to bet on that."""

    threshold: float
    bet: float


class Charge(NamedTuple):
    """The account of errors that an audit was charged to, and its totals afterwards."""

    owner: str
    max_error: float
    allowance: float
    out: int
    level: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Routed:
    """How a scored record came to a person."""

    # The chance that it would go to a person, fixed before the draw.
    chance: float = 1
    # Whether it reached the threshold.
    is_sure: bool = False
    # How often its bound had been withdrawn by then.
    withdrawals: int = 0
    tenant: str = ""
    # The same for copies of a document.
    document: str = ""
    # It counts as a wrong record of this confidence until it is decided.
    confidence: float = 1
    favourite: Favourite | None = None
    charge: Charge | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    """Why a step waits for a person."""

    reason: str
    # As a person may send it back, and as it would be published if that differs.
    draft: Any = None
    published: Any = None
    # Names the prompt and the model. A bound holds for one version.
    version: str = ""
    violations: tuple[Violation, ...] = ()
    asked_at: Time = 0
    # What its label counts for in the bound. None for a draft that has no score.
    weight: float | None = None
    routed: Routed | None = None
    # By path, what its score was made from.
    signals: dict[str, dict[str, float]] = field(default_factory=dict)
    # By path, the values that the reader that learns would give in place of the draft's.
    offers: dict[str, Any] = field(default_factory=dict)
    # What the model was shown, if `prompt=` made that.
    shown: str | None = None
    decision: Decision | None = None
    # The last decision that a worker refused. `violations` says why.
    refused: Decision | None = None


# An `alias` below is the name under which format 1 stores that field. A message leaves out a field
# that holds its default, so each default is part of the format too.


@dataclass(frozen=True, slots=True, kw_only=True)
class StepProgress:
    """How far one step has come. A lone agent's job has one."""

    step: str
    state: Literal["open", "passed", "stood_in", "failed"] = "open"
    result: Any = None
    # The result was too large for the message, and is in the document store alone.
    is_brief: bool = False
    # By path, where each grounded value of the result stands.
    evidence: dict[str, dict[str, Any]] | None = None
    confidence: float | None = None
    case: Case | None = None
    reason: str | None = None
    error: str | None = None
    not_before: Time = 0
    # It waits for its tenant to have room.
    is_parked: bool = False

    attempts: Count = 0
    failures: Count = 0
    # Tokens billed, and the reservations of calls whose bill is unknown.
    charged: Count = 0

    # What the next correction says, and how it is asked.
    answer: str | None = None
    feedback: str = ""
    fingerprints: tuple[str, ...] = ()
    repeats: Count = 0
    # How often the output limit has been doubled.
    cut_offs: Count = 0
    plain_text: Annotated[bool, Field(alias="loosened")] = False
    model_index: Annotated[Count, Field(alias="rung")] = 0
    # For each list in the wrong answers: the most rows that it had, and the row at fault. None once
    # the model has been asked about a deleted row.
    rows: dict[str, tuple[Count, str]] | None = field(default_factory=dict)

    # The reader that learns may step in once: with a draft of its own, or with its dissent.
    has_heard_reader: bool = False
    standing: HeldAnswer | None = None
    # With `reuse`: where its answer comes from, and the origins of answers that the checks refused.
    reused: Reused | None = None
    not_reusable: tuple[str, ...] = ()
    kept: Kept | None = None

    # A paid answer whose checks could not finish, and how many reviewers have passed it.
    unchecked: Attempt | None = None
    approvals: Count = 0

    # A worker began this function and never saw it end, so it may have had its effect.
    may_have_run: bool = False

    # Transient faults since the last answer, and the time-outs among them.
    faults: Count = 0
    timeouts: Count = 0
    # When the latest of them came. Only a request sent after that shows that others succeed.
    refused_at: Time = 0
    # When its present run of waits began, and the latest cause. Only the status page reads it.
    held: tuple[Time, str] | None = None
    # Failure points for those faults. The step is given up at nine.
    blame: Annotated[Count, Field(alias="strikes")] = 0

    # The model that gave the latest answer, the fingerprint of the prompt that it was given, and
    # whether that asked for the record in a wrapper.
    model: str | None = None
    prompt: str | None = None
    is_wrapped: bool = False
    # The first try's input tokens, and its `Call.way`. A correction with fewer was truncated.
    first_read: tuple[Count, str] = (0, "")

    @property
    def is_with_person(self) -> bool:
        return self.case is not None and self.state == "open"


@dataclass(slots=True, kw_only=True)
class Job:
    """Owned by one hop at a time, which updates it in place."""

    id: str
    # Only the text is stored here. The key and headers travel as the message's own.
    document: Annotated[Document, GetPydanticSchema(lambda _, schema_of: schema_of(str))]
    attempts: Count
    # The message's bytes in base64, if the text was decoded from them, and whether a `Source` did.
    raw: str | None = None
    is_from_source: bool = False
    # Whether the text was read from a file, and where it stands on the file's pages.
    is_file: bool = False
    layout: Layout | None = None
    # What the document store holds of this job, by kind, since a message could not.
    stored: dict[str, str] = field(default_factory=dict)
    feedback: str = ""
    not_before: Time = 0
    tokens: Count = 0
    # It adds up to less than `tokens` if a server gave no counts, or an older worker dropped them.
    usage: Usage = field(default_factory=Usage)
    spend: Spend = field(default_factory=Spend)
    # The digest of the input's bytes.
    sha256: str | None = None
    # Where the document entered. Unlike `id` it is unique, and a replay changes it.
    origin: str = ""
    # A time by which a worker had its first message. Any later erasure covers it.
    fetched_at: Time = 0
    # Hops by `.retry`, and hops by `.backoff` since the last of those. They are counted apart so
    # that two copies of a job still match after only one of them has had to wait.
    hop: Count = 0
    waits: Count = 0
    # Which pass over its input partition made it. A reset of the group starts another.
    read_epoch: Annotated[Count, Field(alias="reading")] = 0
    # By step, the size at which its parts were cut. A deploy may change it while they are asked.
    part_sizes: dict[str, Count] = field(default_factory=dict)
    # For an inbox: by topic, how many partitions its pieces are spread over.
    partitions: dict[str, Count] = field(default_factory=dict)
    # By agent and version, what its `redact=` function found in the document.
    private_spans: dict[str, list[tuple[Count, Count]]] = field(default_factory=dict)
    # A worker that died may have run later steps too, in place and with no message to record them.
    may_have_gone_on: bool = False
    # By step, how often a stopped run has undone it. Doing it again is then a new effect.
    undone: dict[str, Count] = field(default_factory=dict)
    history: list[Attempt] = field(default_factory=list)
    # What the archive does not have yet. A message holds it only while the archive is down.
    unarchived: list[Entry] = field(default_factory=list)
    # It has no content, and only travels to end as erased.
    is_erased: bool = False
    # The origin and the read epoch of the document whose published record it corrects.
    corrects: tuple[str, Count] | None = None
    backfill: Backfilling | None = None
    state: dict[str, Any] = field(default_factory=dict)
    # The fingerprint of a workflow's steps, and each step's progress in the order of their ends.
    plan: Annotated[str, Field(alias="route")] = ""
    progress: Annotated[dict[str, StepProgress], Field(alias="marks")] = field(default_factory=dict)

    @property
    def replaces(self) -> str | None:
        """For a backfill's job, the origin of the record that it replaces if it passes."""
        return self.backfill.replaces[0] if self.backfill and self.backfill.replaces else None

    @property
    def is_parked(self) -> bool:
        return any(each.is_parked and each.state == "open" for each in self.progress.values())

    @property
    def is_paid_in_part(self) -> bool:
        """Whether it is parked only for corrections and critics' calls."""
        return all(
            each.feedback or each.unchecked for each in self.progress.values() if each.is_parked
        )

    @property
    def retries(self) -> int:
        """Tries of any step beyond its first. Unlike `attempts`, it is 0 for a clean workflow."""
        return sum(max(each.attempts - 1, 0) for each in self.progress.values())

    def prompts_of(self, step: str) -> list[str]:
        """The fingerprints of the prompts that gave a step's answers, or those of its parts."""
        return [each.prompt for each in self.progress.values() if each.step == step and each.prompt]


JOB = TypeAdapter(Job)


def name_of(agent: str, origin: str, read_epoch: int) -> str:
    """The name of one document in one read epoch, in the archive and in the document store."""
    name = f"{agent} {origin} {read_epoch}".encode(errors="replace")
    return hashlib.sha256(name).hexdigest()[:32]


def json_of(job: Job) -> bytes:
    return JOB.dump_json(job, by_alias=True, exclude_defaults=True)


def without_document(job: Job) -> Job:
    """For a place that has the document already, or can read it again."""
    return replace(job, document=job.document._with(""), layout=None, raw=None, unarchived=[])
