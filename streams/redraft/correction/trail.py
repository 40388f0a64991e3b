"""Writes a try or a decision as an entry for the archive.

A request is kept in pieces. Its start is the same for all documents, so it is stored once. Each
look-alike is stored apart, so that it can be erased. The rest stands in the entry.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import orjson
import pydantic
from pydantic_core import to_json

from redraft.correction.events import Call, Try
from redraft.correction.job import Decision, Entry, SharedText
from redraft.correction.learn import LEARNT
from redraft.correction.money import NANO
from redraft.correction.reuse import Earlier, Sameness
from redraft.correction.task import Task
from redraft_validators import Violation


@dataclass(frozen=True, slots=True, kw_only=True)
class Sent:
    """One request, and what came of it."""

    # The digest of the request's start. For each look-alike, its digest and its origin.
    start: str
    lookalikes: tuple[tuple[str, str], ...] = ()
    # The messages after those. One with no content holds the document's text.
    turns: tuple[dict[str, Any], ...]
    # Its temperature and its limits, which differ between requests with one start.
    numbers: dict[str, int | float]
    model: str
    # Whether it asked a critic or for a second opinion.
    is_review: bool = False
    answer: str | None = None
    error: str | None = None
    tokens: int = 0
    dollars: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Facts:
    """What an entry holds. Each default is part of the stored format."""

    # A try's result, or "decided", "refused" or "seen" for what a person did.
    kind: str
    # Its key in the job.
    step: str = ""
    calls: tuple[Sent, ...] = ()
    # An answer that was judged here and came from no call of this try.
    answer: str | None = None
    # For an answer that needed no call: `LEARNT` for the reader, or the origin it was reused from.
    drafted_by: str | None = None
    # The id of the document that it was reused from.
    copy_of: str | None = None
    # The names of the checks that it passed.
    checks: tuple[str, ...] = ()
    # Whether it judged a long document's parts together.
    is_merge: bool = False
    # What a function or a person gave.
    record: Any = None
    violations: tuple[Violation, ...] = ()
    error: str | None = None
    # What the model was shown, if `prompt=` made that.
    shown: str | None = None
    confidence: float | None = None
    # Why it went to a person.
    referred: str | None = None
    by: str | None = None
    is_overruled: bool = False
    reusable: Earlier | None = None


FACTS = pydantic.TypeAdapter(Facts)


def entry_of(
    facts: Facts,
    name: str,
    at: float,
    same: Sameness | None = None,
    pieces: Iterable[SharedText] = (),
) -> Entry:
    text = FACTS.dump_json(facts, exclude_defaults=True).decode()
    return Entry(name, at, text, tuple(dict.fromkeys(pieces)), same)


def is_worth_keeping(tried: Try) -> bool:
    """False for a try that only waited."""
    return bool(tried.calls) or tried.result != "postponed"


def of_try(tried: Try, reusable: Earlier | None) -> tuple[Facts, list[SharedText]]:
    task, fault, progress, attempt = (
        tried.step.definition,
        tried.fault,
        tried.progress,
        tried.attempt,
    )
    sent = [_sent(each, tried.document) for each in tried.calls]
    is_own = any(each.answer is not None and not each.is_review for each, _ in sent)
    is_learnt = attempt and attempt.model == LEARNT
    errors = (fault.message or fault.label if fault else None, attempt.error if attempt else None)
    is_merge = isinstance(task, Task) and tried.text is None
    facts = Facts(
        kind=tried.result,
        step=tried.step.key,
        calls=tuple(each for each, _ in sent),
        answer=attempt.answer if attempt and not is_own else None,
        drafted_by=progress.reused.origin if progress.reused else LEARNT if is_learnt else None,
        copy_of=progress.reused.id if progress.reused else None,
        checks=tuple(
            each.name for each in tried.checks if each.has_passed and each.name != "schema"
        ),
        is_merge=is_merge,
        record=None if isinstance(task, Task) else tried.data,
        violations=fault.violations if fault else (),
        error="\n".join(filter(None, errors)) or None,
        shown=tried.text if isinstance(task, Task) and task.prompt else None,
        confidence=progress.confidence,
        referred=progress.case.reason if progress.case and progress.is_with_person else None,
        reusable=reusable,
    )
    return facts, [piece for _, pieces in sent for piece in pieces]


def of_decision(
    step: str, decision: Decision, reusable: Earlier | None, refusal: tuple[Violation, ...] = ()
) -> Facts:
    return Facts(
        kind="refused" if refusal else "decided",
        step=step,
        record=decision.record,
        violations=refusal,
        error=decision.reject,
        by=decision.by,
        is_overruled=decision.overrule,
        reusable=reusable,
    )


def for_a_topic(entries: Iterable[Entry]) -> list[Entry]:
    """The entries less their look-alikes' text, which an erasure could not find in this job."""
    return [
        each._replace(pieces=tuple(piece for piece in each.pieces if not piece.origin))
        for each in entries
    ]


def _sent(call: Call, document: str) -> tuple[Sent, list[SharedText]]:
    question, request = call.question, orjson.loads(call.request)
    assert question
    messages = request["messages"]
    own = len(messages) - question.turn_count
    first = own - 2 * len(question.lookalikes)
    numbers = {k: request.pop(k) for k, v in list(request.items()) if type(v) in (int, float)}
    start = _piece(request | {"messages": messages[:first]})
    lookalikes = [
        _piece(messages[at : at + 2], each.origin)
        for at, each in zip(range(first, own, 2), reversed(question.lookalikes), strict=True)
    ]
    fault, price = call.fault, call.nanodollars
    sent = Sent(
        start=start.digest,
        lookalikes=tuple((each.digest, each.origin) for each in lookalikes),
        turns=tuple({"role": m["role"]} if m["content"] == document else m for m in messages[own:]),
        numbers=numbers,
        model=call.served_by or call.model,
        is_review=question.is_review,
        answer=call.answer,
        error=(fault.label or fault.cause) if fault else None,
        tokens=call.tokens,
        dollars=None if price is None else price / NANO,
    )
    return sent, [start, *lookalikes]


def _piece(value: object, origin: str = "") -> SharedText:
    text = to_json(value)
    return SharedText(
        hashlib.sha256(origin.encode() + text).hexdigest()[:32], text.decode(), origin
    )
