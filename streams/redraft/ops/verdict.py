"""The headline for a whole group, from what its workers say. The page and `status` both show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from redraft.formats.checkpoint import Note
from redraft.worker.health.condition import CONDITIONS, RECENT_SECONDS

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
        "Documents wait and use no attempt. Check its status, or set REDRAFT_FAILOVER.",
    ),
    "redis": ("bad", "Stopped for want of Redis", "Nothing is spent until it is back."),
    "registry": ("bad", "Stopped by the schema registry", _RESUMES),
    "store": ("bad", "Stopped by what documents are read from", _RESUMES),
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
    "check": ("warn", "Held back by a check", "Work resumes when its service is back."),
    "silent": (
        "warn",
        "No call has been answered",
        "Check the server at OPENAI_BASE_URL, unless its calls are just slow.",
    ),
    "expired": (
        "bad",
        "Documents were lost to retention",
        "Raise the topic's retention, and send them again.",
    ),
    "tenant": (
        "warn",
        "Some tenants are at their limits",
        "Other tenants are not held up. To go faster, raise REDRAFT_TENANT_LIMITS.",
    ),
    "workers": (
        "warn",
        "Too few workers",
        "Add workers, or raise REDRAFT_MAX_IN_FLIGHT if it is set.",
    ),
    "no_worker": ("bad", "No worker is running", "Start `redraft worker`, or read why it exited."),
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


def verdict(notes: Sequence[Note], lag: int, oldest_seconds: float, expired: int = 0) -> Verdict:
    """Judge by the notes of the workers that are alive."""
    waiting = f"{lag:,} unfinished" if lag else "nothing is waiting for a worker"
    live = [note for note in notes if note.condition in CONDITIONS[:-1]]
    gravest = min(live, key=lambda note: CONDITIONS.index(note.condition), default=None)
    if gravest is None:
        waiting += f", and retention has deleted {expired:,} unread" if expired else ""
        cause, detail = "no_worker", waiting
    elif gravest.condition != "ok" and (
        gravest.condition != "workers" or oldest_seconds >= _BACKLOG_SECONDS
    ):
        cause, detail = gravest.condition, gravest.detail
    # A worker that is well gives a detail only while its work is ending.
    elif any(note.detail for note in live):
        cause, detail = "flowing", waiting
    else:
        cause = "flowing" if lag else "idle"
        detail = f"{waiting}, and nothing has ended in the last {RECENT_SECONDS} s"
    is_stalled = cause == "flowing" and not any(note.detail for note in live)
    tone, headline, advice = _VERDICTS["waiting" if is_stalled else cause]
    return Verdict(
        cause, headline, detail, advice.replace("NAME", gravest.agent if gravest else ""), tone
    )
