"""Stores what hops leave, many in one transaction."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import sqlalchemy as sql
from pydantic_core import to_json
from sqlalchemy import Connection

from redraft.archive import ranks, reading, tables, turns
from redraft.archive.columns import as_column, key_mark_of
from redraft.archive.database import Database
from redraft.archive.values import KNOWN, ORIGINAL, Ended, Known, Original, Write, Written, facts_of
from redraft.correction.backfill import time_in
from redraft.correction.erasure import origin_mark

Row = dict[str, Any]

# Here a *piece* is a shared part of requests, not an inbox's. One in use is stored again this
# often, so that it does not expire.
RENEWAL_SECONDS = 3600
_REMEMBERED_PIECES = 10_000
_NUL = re.compile(r"(?<!\\)((?:\\\\)*)\\u0000")


def write(
    database: Database, connection: Connection, writes: Sequence[Write], now: float
) -> list[Written]:
    """The first ending of a document holds. An erased document leaves nothing."""
    results: list[Written] = [None] * len(writes)
    for at, each in enumerate(writes):
        if database.erasures.cover(each.original.subject):
            results[at] = "erased"
        elif each.corrects and each.ended and not _may_correct(connection, each):
            results[at] = "outdated"
    for at in _outdated(connection, {k: v for k, v in enumerate(writes) if not results[k]}):
        results[at] = "outdated"
    ending = [at for at, each in enumerate(writes) if each.ended and not results[at]]
    for at, first in zip(
        ending, _end(database, connection, [writes[at] for at in ending]), strict=True
    ):
        # If it has no ending, another correction of the same record was stored first.
        results[at] = first or "outdated"
    kept = [
        each for each, result in zip(writes, results, strict=True) if not isinstance(result, str)
    ]
    database.insert_new(connection, tables.documents, [_document(w.original, now) for w in kept])
    database.insert_new(connection, tables.entries, [row for w in kept for row in _entries(w)])
    _store_pieces(database, connection, kept, now)
    turns.save(database, connection, kept, now)
    return results


def _outdated(connection: Connection, writes: Mapping[int, Write]) -> list[int]:
    """The outdated writes of backfills. A stored one is exempt, as it must renew its claim."""
    own = {at: each for at, each in writes.items() if each.is_backfilled}
    late = list(compress(own, turns.outdated(connection, list(own.values()))))
    stored = reading.endings(connection, [own[at].original.name for at in late]) if late else []
    return [at for at, ended in zip(late, stored, strict=True) if not ended]


def _end(database: Database, connection: Connection, writes: list[Write]) -> list[Ended | None]:
    """Store the endings. Returns the one that holds for each document, which is its first."""
    own = tables.endings.c
    if replaced := [each.original.name for each in writes if each.replaces]:
        is_replaced = own.document.in_(replaced) & (own.status != "dead-letter")
        connection.execute(tables.endings.delete().where(is_replaced))
    new = database.insert_new(connection, tables.endings, list(map(_ending, writes)))
    firsts = []
    for each in writes:
        name = each.original.name
        firsts.append(each.ended if name in new else reading.endings(connection, [name])[0])
        new.discard(name)
    return firsts


def note_pieces(database: Database, writes: Iterable[Write], now: float) -> None:
    """Remember that their pieces are stored. Call it once their transaction is committed."""
    if len(database.stored_pieces) > _REMEMBERED_PIECES:
        database.stored_pieces.clear()
    for row in _pieces(database, writes, now):
        database.stored_pieces[row["digest"]] = now


def introduce(database: Database, agent: str, known: Known) -> None:
    """A run without Kafka knows nothing of the topics, so it leaves what a worker has said."""
    with database.transaction("shared") as connection:
        if before := reading.known(connection, agent):
            # A kind that is gone still has pieces to explain and to erase.
            kinds = {**before.kinds, **known.kinds}
            known = replace(known if known.group else before, formats=known.formats, kinds=kinds)
        said = {"known": KNOWN.dump_json(known).decode()}
        insert = database.insert(tables.agents).values(agent=agent, **said)
        connection.execute(insert.on_conflict_do_update(index_elements=["agent"], set_=said))


def try_out(database: Database) -> None:
    """Check that the tables can be written. A read would pass on a replica too."""
    with database.transaction("shared") as connection:
        for table in (tables.documents, tables.entries, tables.pieces, tables.endings):
            columns = [each for each in table.c if each.name != "number"]
            nothing = sql.select(*columns).where(sql.false())
            connection.execute(table.insert().from_select(columns, nothing))


def _may_correct(connection: Connection, write: Write) -> bool:
    """Whether the record that it corrects is still the latest, or it is stored already."""
    is_stored = reading.endings(connection, [write.original.name])[0] is not None
    return is_stored or reading.is_latest(connection, write.corrects or "")


def _document(original: Original, now: float) -> Row:
    return {
        "name": original.name,
        "agent": original.agent,
        "id": as_column(original.id),
        "key_mark": key_mark_of(original.agent, original.given_key),
        "headers": to_json([(name, value or "") for name, value in original.headers]).decode(),
        "file": original.file,
        # A backfill does not make a document younger.
        "kept_at": time_in(original.origin) or now,
        "original": ORIGINAL.dump_json(original, exclude_defaults=True).decode(),
    }


def _entries(write: Write) -> Iterable[Row]:
    for each in write.entries:
        # Copies of the document may reuse a correction only once it has ended.
        sameness = each.sameness if write.ended or not write.corrects else None
        input, version = sameness or (None, None)
        own = {"name": each.name, "at": each.at, "facts": each.facts}
        yield {"document": write.original.name, "input": input, "version": version, **own}


def _store_pieces(
    database: Database, connection: Connection, writes: Sequence[Write], now: float
) -> None:
    if rows := _pieces(database, writes, now):
        insert = database.insert(tables.pieces)
        renew = insert.on_conflict_do_update(index_elements=["digest"], set_={"used_at": now})
        connection.execute(renew, rows)


def _pieces(database: Database, writes: Iterable[Write], now: float) -> list[Row]:
    """The rows of the pieces to store. They are sorted, so that two workers cannot deadlock."""
    found = {
        piece.digest: (piece, each.original.agent)
        for each in writes
        for entry in each.entries
        for piece in entry.pieces
        if now - database.stored_pieces.get(piece.digest, 0) > RENEWAL_SECONDS
    }
    return [
        {
            "digest": digest,
            "origin_mark": origin_mark(agent, piece.origin) if piece.origin else None,
            "used_at": now,
            "content": piece.text,
        }
        for digest, (piece, agent) in sorted(found.items())
        if not database.erasures.cover_origin(agent, piece.origin)
    ]


def _ending(write: Write) -> Row:
    assert write.ended
    original, ending = write.original, write.ended.ending
    key = original.given_key
    texts = {"id": original.id, "key": None if key is None else key.decode(errors="replace")}
    for name in ("origin", "reason", "model", "prompt", "reviewed_by", "reused"):
        texts[name] = getattr(ending, name)
    has_record = ending.status != "dead-letter" and not ending.is_tombstone
    record = to_json(ending.data, inf_nan_mode="null").decode()
    # One NUL would make PostgreSQL fail every query that looks into the records.
    plain = _NUL.sub(r"\1\\ufffd", record) if "\\u0000" in record else record
    has_failed = ending.status == "dead-letter" and (ending.replaces or ending.reason == "outdated")
    rank = write.backfill and (ranks.FAILED if has_failed else write.backfill.rank)
    return {
        "document": original.name,
        "backfill": ending.backfill,
        "rank": rank,
        "replaces_key": key_mark_of(original.agent, key) if write.replaces_key else None,
        **{name: text and as_column(text) for name, text in texts.items()},
        "corrects": write.corrects,
        "agent": original.agent,
        "status": ending.status,
        "record": plain if has_record else None,
        "ended_at": write.ended.at,
        "confidence": ending.confidence,
        "dollars": ending.dollars,
        "facts": facts_of(write.ended, with_record=plain != record),
    }
