"""All that the archive knows of one document, as `redraft explain --json` gives it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from redraft.archive import reading, tables
from redraft.archive.columns import as_column, key_mark_of
from redraft.archive.values import Ended, Original
from redraft.correction.phrases import iso_time
from redraft.correction.pieces import parent_in
from redraft.correction.trail import FACTS, Facts, Sent

# In place of a look-alike that was erased. One is also missing if only a topic saved its hop.
GONE = "[erased]"

_DOCUMENTS, _ENDINGS, _ENTRIES = tables.documents.c, tables.endings.c, tables.entries.c


class Found(NamedTuple):
    name: str
    id: str
    # None if it has not ended.
    status: str | None
    at: float


class SentOn(NamedTuple):
    """A piece of an inbox's document."""

    id: str
    # None if its kind goes nowhere.
    agent: str | None
    # None if it has not ended, or is erased.
    status: str | None


class Story(NamedTuple):
    original: Original
    ended: Ended | None
    # Each with its time, the oldest first.
    entries: Sequence[tuple[float, Facts]]
    # The pieces of its requests, by digest.
    pieces: Mapping[str, Any]
    sent_on: Sequence[SentOn] = ()

    def request(self, sent: Sent) -> dict[str, Any]:
        """As the model's server got it."""
        gone = [{"role": role, "content": GONE} for role in ("user", "assistant")]
        start = self.pieces.get(sent.start, {"messages": []})
        shown = [each for digest, _ in sent.lookalikes for each in self.pieces.get(digest, gone)]
        turns = [
            each if "content" in each else each | {"content": self.original.text}
            for each in sent.turns
        ]
        return {**start, **sent.numbers, "messages": [*start["messages"], *shown, *turns]}

    @property
    def shown(self) -> dict[str, str]:
        return {each.step: each.shown for _, each in self.entries if each.shown is not None}

    @property
    def decisions(self) -> list[Facts]:
        return [each for _, each in self.entries if each.kind == "decided"]

    @property
    def seen(self) -> list[tuple[float, str]]:
        return [(at, each.by or "") for at, each in self.entries if each.kind == "seen"]


def find(
    connection: Connection, agent: str, id: str, key: bytes | None = None, most: int | None = None
) -> list[Found]:
    """The `most` latest documents with that id or key, in the order of their endings."""
    is_wanted = (_DOCUMENTS.agent == agent) & (_DOCUMENTS.id == as_column(id))
    if key is not None:
        is_wanted |= _DOCUMENTS.key_mark == key_mark_of(agent, key)
    query = (
        sql.select(
            _DOCUMENTS.name, _DOCUMENTS.id, _DOCUMENTS.kept_at, _ENDINGS.status, _ENDINGS.ended_at
        )
        .outerjoin(tables.endings, _ENDINGS.document == _DOCUMENTS.name)
        .where(is_wanted)
        .order_by(_ENDINGS.number.desc().nulls_first(), _DOCUMENTS.kept_at.desc())
    )
    rows = connection.execute(query.limit(most)).all()
    return [Found(row.name, row.id, row.status, row.ended_at or row.kept_at) for row in rows[::-1]]


def story(connection: Connection, name: str) -> Story | None:
    if not (original := reading.originals(connection, [name])[0]):
        return None
    query = sql.select(_ENTRIES.at, _ENTRIES.facts).filter_by(document=name).order_by("at", "name")
    entries = [(row.at, FACTS.validate_json(row.facts)) for row in connection.execute(query)]
    calls = [sent for _, facts in entries for sent in facts.calls]
    digests = {each for sent in calls for each in (sent.start, *dict(sent.lookalikes))}
    pieces = connection.execute(
        sql.select(tables.pieces).where(tables.pieces.c.digest.in_(digests))
    )
    contents = {row.digest: json.loads(row.content) for row in pieces}
    ended = reading.endings(connection, [name])[0]
    return Story(original, ended, entries, contents, _sent_on(connection, original.agent, ended))


def _sent_on(connection: Connection, agent: str, ended: Ended | None) -> list[SentOn]:
    def one(id: str, agent: str | None) -> SentOn:
        latest = find(connection, agent, id, most=1) if agent else []
        return SentOn(id, agent, latest[0].status if latest else None)

    known, ending = reading.known(connection, agent), ended and ended.ending
    if not (known and known.kinds and ending and ending.status == "validated" and ending.data):
        return []
    return [one(x["id"], known.kinds.get(x["kind"])) for x in ending.data.get("documents", ())]


def file_of(connection: Connection, agent: str, id: str, sha256: str | None) -> Original | None:
    """A document that has the bytes of this file. A correction does not store them again."""
    for each in find(connection, agent, id, most=20) if sha256 else ():
        original = reading.originals(connection, [each.name])[0]
        if original and original.sha256 == sha256 and original.raw:
            return original
    return None


def as_json(story: Story) -> dict[str, Any]:
    """The document must have ended."""
    assert story.ended
    original, ending, key = story.original, story.ended.ending, story.original.given_key
    attempts, failed, steps = _events(story)
    parent = parent_in(original.subject.headers)
    facts = ("reason", "error", "model", "prompt", "confidence", "tokens", "dollars", "evidence")
    sources = ("reused", "corrects", "backfill", "replaces", "reviewed_by")
    return {
        "id": original.id,
        "status": ending.status,
        "record": ending.data,
        "ended_at": iso_time(story.ended.at),
        "origin": original.origin,
        **{name: getattr(ending, name) for name in (*facts, *sources)},
        "parent": parent and parent._asdict(),
        "pieces": [each._asdict() for each in story.sent_on],
        "overruled": ending.is_overruled,
        "seen_by": list(dict.fromkeys(by for _, by in story.seen)),
        "seen": [{"by": by, "at": iso_time(at)} for at, by in story.seen],
        "key": None if key is None else key.decode(errors="replace"),
        "headers": {k: v.decode(errors="replace") for k, v in original.subject.headers.items()},
        "document": original.text,
        "attempts": attempts,
        "failed_calls": failed,
        "steps": steps,
    }


def _events(story: Story) -> tuple[list[dict[str, Any]], ...]:
    """The calls that were answered, those that were not, and what happened with no call."""
    attempts, failed, steps = [], [], []
    latest: dict[str, dict[str, Any]] = {}
    for at, facts in story.entries:
        when, judged = {"at": iso_time(at), "step": facts.step}, None
        for sent in facts.calls:
            request = story.request(sent)
            call = when | {"model": sent.model, "messages": request.pop("messages")}
            if sent.answer is None:
                failed.append(call | {"error": sent.error, "request": request})
                continue
            attempt: dict[str, Any] = call | {
                "answer": sent.answer,
                "violations": [],
                "error": None,
            }
            attempt |= {"tokens": sent.tokens, "dollars": sent.dollars, "request": request}
            attempt |= {"is_check": sent.is_review, "lookalikes": [x for _, x in sent.lookalikes]}
            attempts.append(attempt)
            if not sent.is_review:
                judged = latest[facts.step] = attempt
        # An answer may wait for its checks until a later hop.
        if facts.answer is not None and not facts.drafted_by:
            judged = latest.get(facts.step)
        if judged is not None:
            judged |= {"violations": list(facts.violations), "error": facts.error}
        elif facts.kind != "seen" and not (facts.calls and facts.kind == "postponed"):
            names = ("answer", "drafted_by", "copy_of", "record", "by", "violations", "error")
            steps.append(when | {"result": facts.kind} | {x: getattr(facts, x) for x in names})
    return attempts, failed, steps
