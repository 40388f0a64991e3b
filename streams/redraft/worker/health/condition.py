"""What, if anything, holds an agent back in one worker. It is decided here, from facts alone."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from redraft.correction.decide import RULES
from redraft.correction.phrases import plural
from redraft.formats.checkpoint import AtLimit, AtWork

# From the gravest down. Across a group, the gravest is the verdict.
CONDITIONS = (
    "broker", "held", "provider", "redis", "registry", "store", "archive", "step", "refused",
    "unreadable", "prompt", "budget", "check", "silent", "expired", "stuck", "workers", "tenant",
    "handover", "ok", "stopping",
)  # fmt: skip
# Those in which most documents give up.
GIVING_UP = ("step", "refused", "unreadable", "prompt")

# Work counts as going on for so long after it was last seen.
RECENT_SECONDS = 10
# With no document ending for this long, old failures say nothing of the present.
FORGET_SECONDS = 900
# A document that has stood still for longer is held.
HELD_SECONDS = 10
# How many documents must be given up before "most" means anything. Fewer do if none has passed.
_ENOUGH_FAILURES = 6
ENOUGH_OF_ALL = 3
_ENOUGH_TRIES = 5
_BY_REASON = {
    "shared_budget": "budget",
    "record_budget": "budget",
    "provider_rejected": "refused",
    "provider_unavailable": "refused",
    "unreadable": "unreadable",
    "too_large": "unreadable",
    "step_failed": "step",
    "loop_exhausted": "step",
    "check_crashed": "step",
    "check_unavailable": "step",
    "handler_crashed": "step",
    "worker_crashed": "step",
    "workflow_changed": "step",
}
_SETTINGS = {
    "shared_budget": "`REDRAFT_MAX_BUDGET_WAIT_SECONDS` ran out",
    "record_budget": "one call is over `max_tokens_per_record` or a cap",
}


class Failure(NamedTuple):
    reason: str
    # Empty for a lone agent.
    step: str = ""
    # The field of its last answer's first violation. Empty for the whole record.
    field: str | None = None


class Held(NamedTuple):
    """Documents that have not moved for `HELD_SECONDS`."""

    documents: int
    seconds: int
    # If they keep failing: at which step, and the cause of the oldest one's latest fault.
    step: str = ""
    cause: str = ""

    @property
    def is_provider_fault(self) -> bool:
        """Whether the cause is a server's reply, and not an answer or the user's code."""
        return any(k == self.cause and v.then in ("wait", "hold") for k, v in RULES.items())


@dataclass(frozen=True, slots=True)
class Facts:
    """What one worker knows of one agent. No fact holds text from a document."""

    # A condition that stops all work, with its words.
    outage: tuple[str, str] | None = None
    # The last 100 endings, unless they are all old. None is a document that passed.
    endings: tuple[Failure | None, ...] = ()
    max_give_up_share: float = 0.5
    is_slowed: bool = False
    # By step: how many of its last 20 tries raised an exception, and how many tries those are.
    raised: dict[str, tuple[int, int]] = field(default_factory=dict)
    # Whether any document has ended in the last `RECENT_SECONDS`.
    is_active: bool = False
    # Whether this worker holds any unfinished document of the agent.
    has_work: bool = False
    # Which limit its calls wait for, in words.
    budget: str | None = None
    check: str | None = None
    expired: str | None = None
    tenants: tuple[AtLimit, ...] = ()
    # The code that has run for over `HELD_SECONDS`, the longest first. Calls and readers have their
    # own time limits, and are not here.
    overdue: tuple[AtWork, ...] = ()
    failing: Held | None = None
    # Documents that are neither at work nor queued for a call or a reader.
    standing: Held | None = None
    # Documents that their partition's last owner has promised to finish.
    promised: Held | None = None
    # Whether it has just taken partitions over, in which documents had been held.
    is_catching_up: bool = False

    in_flight: int = 0
    is_full: bool = False
    is_at_ceiling: bool = False
    # For how long calls have been in flight with none answered, and how long the last answer took.
    unanswered_seconds: float = 0
    answer_seconds: float = 0
    # For how long the limit on calls in flight has not risen.
    level_seconds: float = 0
    # The cause of a call that failed recently.
    fault: str | None = None
    is_slow: bool = False


def condition_of(facts: Facts) -> tuple[str, str]:
    """The condition, and the same in words."""
    if found := facts.outage or _giving_up(facts) or _raising(facts):
        return found
    if facts.has_work and facts.budget:
        return "budget", facts.budget
    if facts.check:
        return "check", facts.check
    patience = max(RECENT_SECONDS, 3 * facts.answer_seconds)
    if facts.has_work and facts.unanswered_seconds > patience:
        waited = f"{facts.unanswered_seconds:.0f} s"
        return "silent", f"{facts.in_flight:,} in flight, and none answered for {waited}"
    is_full = facts.has_work and facts.is_full
    if is_full:
        if facts.fault and not facts.is_at_ceiling:
            return "provider", f"calls are failing ({facts.fault}), so fewer are sent at once"
        if facts.is_slow and not facts.is_at_ceiling:
            return "provider", "answers take most of the time-out, so no more are sent at once"
    if facts.expired:
        return "expired", facts.expired
    if found := _stuck(facts):
        return found
    # A worker that is still raising its limit, or has had no answer, shows no need for others.
    if is_full and facts.answer_seconds and (facts.is_at_ceiling or facts.level_seconds > patience):
        return "workers", f"a worker is full, with {facts.in_flight:,} calls in flight"
    if facts.tenants:
        return "tenant", tenants_in_words(facts.tenants)
    if held := facts.promised:
        waited = f"has had {_documents(held)} for {held.seconds:,} s"
        return "handover", f"an earlier worker {waited}; they are taken back if its time runs out"
    if facts.is_catching_up:
        return "handover", "documents were left waiting, and a worker has just taken them over"
    return "ok", f"some ended in the last {RECENT_SECONDS} s" if facts.is_active else ""


def tenants_together(limits: Iterable[AtLimit]) -> list[AtLimit]:
    found: dict[str, AtLimit] = {}
    for each in limits:
        known = found.get(each.tenant, each._replace(documents=0))
        documents = known.documents + each.documents
        found[each.tenant] = (known if known.limit else each)._replace(documents=documents)
    return sorted(found.values(), key=lambda each: (-each.documents, each.tenant))


def tenants_in_words(tenants: Sequence[AtLimit]) -> str:
    first = tenants[0]
    name = f"the tenant `{first.tenant}`" if first.tenant else "the tenant with no name"
    at = datetime.fromtimestamp(first.resets_at, UTC)
    until = f", until {at:%Y-%m-%d %H:%M} UTC" if first.resets_at else ""
    others = ", and other tenants wait too" * (len(tenants) > 1)
    return f"{name} is at its limit{f' ({first.limit})' * bool(first.limit)}{until}{others}"


def _documents(held: Held | AtWork) -> str:
    return plural(held.documents, "document")


def _stuck(facts: Facts) -> tuple[str, str] | None:
    for work in facts.overdue:
        return "stuck", f"{_documents(work)} in {work.what} for up to {work.seconds:,} s"
    if held := facts.failing:
        where = f"at `{held.step}` ({held.cause})"
        said = f"{_documents(held)} failing and waiting {where} for up to {held.seconds:,} s"
        return (
            "check" if held.cause == "check" else "provider" if held.is_provider_fault else "stuck",
            said,
        )
    if held := facts.standing:
        return "stuck", f"{_documents(held)} waiting for a turn for up to {held.seconds:,} s"
    return None


def _giving_up(facts: Facts) -> tuple[str, str] | None:
    failures, count = Counter(filter(None, facts.endings)), len(facts.endings)
    enough = ENOUGH_OF_ALL if failures.total() == count else _ENOUGH_FAILURES
    if failures.total() < enough or failures.total() <= facts.max_give_up_share * count:
        return None
    reason, step, broken = failures.most_common(1)[0][0]
    condition = _BY_REASON.get(reason, "prompt")
    if condition == "prompt" and broken is not None:
        how = f"on the field `{broken}`" if broken else "on the record"
    else:
        how = f"as {reason}" + (f" ({_SETTINGS[reason]})" if reason in _SETTINGS else "")
    how += f" in `{step}`" if step else ""
    said = f"{failures.total()} of the last {count} gave up, most {how}"
    return condition, said + "; intake is slowed to one a second" * facts.is_slowed


def _raising(facts: Facts) -> tuple[str, str] | None:
    for step, (raised, count) in facts.raised.items():
        if raised >= _ENOUGH_TRIES and 2 * raised > count:
            return (
                "step",
                f"the step `{step}` raised an exception in {raised} of its last {count} tries",
            )
    return None
