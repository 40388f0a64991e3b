"""The headline for a whole group, from what its workers say. The page and `status` both show it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from redraft.ops.roster import Member, Roster
from redraft.worker.health.condition import (
    CONDITIONS,
    ENOUGH_OF_ALL,
    RECENT_SECONDS,
    tenants_in_words,
)

Tone = Literal["good", "plain", "warn", "bad"]

# A backlog younger than this is a burst, and says nothing of the number of workers.
_BACKLOG_SECONDS = 5
_RESUMES = "No document is lost, and work resumes with it."
_LETTERS = "`redraft dead-letters show NAME`"

_VERDICTS: dict[str, tuple[Tone, str, str]] = {
    "broker": ("bad", "Stopped by the broker", "Outputs are held, and written once it takes them."),
    "held": (
        "bad",
        "Held by the provider",
        "No document is lost. Work resumes once this is mended.",
    ),
    "provider": (
        "warn",
        "Held back by the provider",
        "Documents wait and use no attempt. Check its status, or set `REDRAFT_FAILOVER`.",
    ),
    "redis": ("bad", "Stopped for want of Redis", "Nothing is spent until it is back."),
    "registry": ("bad", "Stopped by the schema registry", _RESUMES),
    "store": ("bad", "Stopped by what documents are read from", _RESUMES),
    "archive": ("bad", "Stopped by the archive", _RESUMES),
    "step": ("bad", "A step or a check is failing", f"The log and {_LETTERS} have its exception."),
    "refused": (
        "bad",
        "The provider refuses most documents",
        f"It may be a content filter, or their length. {_LETTERS} has its words.",
    ),
    "unreadable": ("bad", "Most documents cannot be read", f"{_LETTERS} says why."),
    "prompt": (
        "bad",
        "The prompt or a check is failing",
        "`redraft patterns NAME` shows what to rewrite.",
    ),
    "budget": ("warn", "Held back by the budget", "Raise that limit. More workers will not help."),
    "check": ("warn", "Held back by a service that your code uses", _RESUMES),
    "stuck": (
        "warn",
        "Documents are held",
        "The log has each failed try. A step that may hang needs `timeout_seconds`.",
    ),
    "handover": (
        "plain",
        "Catching up after a handover",
        "",
    ),
    "silent": (
        "warn",
        "No call has been answered",
        "Check the model's server, unless its calls are just slow.",
    ),
    "expired": (
        "bad",
        "Documents were lost to retention",
        "Raise the topic's retention, and send them again.",
    ),
    "tenant": (
        "warn",
        "Some tenants are at their limits",
        "Other tenants are not held up. To go faster, raise `REDRAFT_TENANT_LIMITS`.",
    ),
    "workers": (
        "warn",
        "Too few workers",
        "Add workers, or raise `REDRAFT_MAX_IN_FLIGHT` if it is set.",
    ),
    "no_worker": ("bad", "No worker is running", "Start `redraft worker`, or read why it exited."),
    "unserved": ("bad", "Some partitions have no worker", ""),
    "rebalancing": ("plain", "Partitions are changing hands", ""),
    "stopping": (
        "plain",
        "A worker is stopping",
        "It finishes what it has begun, and then hands over.",
    ),
    "given_up": ("bad", "No document has passed", f"{_LETTERS} says why."),
    "flowing": ("good", "Documents are flowing", ""),
    "waiting": ("plain", "Documents are in progress", ""),
    "idle": ("plain", "Idle", ""),
}


@dataclass(frozen=True, slots=True)
class Verdict:
    cause: str
    headline: str
    detail: str
    advice: str
    tone: Tone = "plain"


def verdict(
    agent: str,
    roster: Roster,
    lag: int,
    oldest_seconds: float,
    ended: Mapping[str, int] = {},
    expired: int = 0,
) -> Verdict:
    """`ended` counts the messages ever written to each output topic, and to `.review`."""
    waiting = f"{lag:,} unfinished" if lag else "nothing is waiting for a worker"
    live = [each for each in roster.workers if not each.is_silent]
    working = [each for each in live if each.state in CONDITIONS[:-1]]
    troubled = [
        each
        for each in sorted(working, key=lambda each: CONDITIONS.index(each.state))
        if each.state != "ok" and (each.state != "workers" or oldest_seconds >= _BACKLOG_SECONDS)
    ]
    letters = ended.get("dead-letter", 0)
    if not working and (live or roster.is_rebalancing):
        cause, detail = "rebalancing" if roster.is_rebalancing else "stopping", waiting
    elif not working:
        cause = "no_worker"
        detail = waiting + f", and retention has deleted {expired:,} unread" * bool(expired)
    elif roster.count("silent", "left"):
        cause, detail = "unserved", _unserved(roster)
    elif troubled:
        cause, detail = troubled[0].state, _trouble(troubled, len(working), roster)
    elif stopping := [each for each in live if each.state == "stopping"]:
        cause, detail = "stopping", f"{_named(stopping[0])} takes no new document"
    elif moving := roster.count("moving"):
        cause, detail = "rebalancing", f"{moving:,} of {len(roster.standings):,}, and {waiting}"
    elif letters >= ENOUGH_OF_ALL and letters == sum(ended.values()):
        cause, detail = "given_up", f"{letters:,} of {letters:,} that ended are dead letters"
    # A healthy worker gives a detail only while its documents are ending.
    elif any(each.detail for each in working if each.state == "ok"):
        cause, detail = "flowing", waiting
    else:
        tone, headline, advice = _VERDICTS["waiting" if lag else "idle"]
        detail = f"{waiting}, and nothing has ended in the last {RECENT_SECONDS} s"
        return Verdict("flowing" if lag else "idle", headline, detail, advice, tone)
    return verdict_of(agent, cause, detail)


def verdict_of(agent: str, cause: str, detail: str) -> Verdict:
    tone, headline, advice = _VERDICTS[cause]
    return Verdict(cause, headline, detail, advice.replace("NAME", agent), tone)


def _unserved(roster: Roster) -> str:
    said = f"{roster.count('silent', 'left'):,} of {len(roster.standings):,} partitions stand still"
    for each in roster.workers:
        if each.is_silent:
            return (
                f"{said}: {_named(each)} has not reported for {each.reported_seconds:,} s, "
                "and keeps its partitions until its session times out"
            )
    return f"{said} until a worker takes them"


def _trouble(troubled: list[Member], working: int, roster: Roster) -> str:
    gravest = troubled[0]
    if gravest.state == "tenant" and roster.tenants:
        return tenants_in_words(roster.tenants)
    if working == 1:
        return gravest.detail
    alike = sum(each.state == gravest.state for each in troubled)
    return f"on {_named(gravest)} ({alike} of {working} workers): {gravest.detail}"


def _named(worker: Member) -> str:
    return f"the worker `{worker.name}`" if worker.name else "a worker of an earlier release"
