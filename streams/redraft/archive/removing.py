"""Takes documents out of the archive: those that are erased, and those that are too old."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import sqlalchemy as sql
from pydantic_core import to_json
from sqlalchemy import Connection

from redraft.archive import ranks, reading, tables
from redraft.archive.columns import as_column, key_mark_of
from redraft.archive.database import ERASURE, Database
from redraft.archive.values import ORIGINAL, Original, latin
from redraft.archive.writing import RENEWAL_SECONDS
from redraft.correction.erasure import Erasure, origin_mark
from redraft.correction.reuse import BY_PEOPLE

_AT_ONCE = 500
_DOCUMENTS = tables.documents.c
_CONTENTS = (tables.turns.c.document, tables.entries.c.document, tables.endings.c.document)
_NAMES = (*_CONTENTS, _DOCUMENTS.name)


def note(database: Database, erasures: Iterable[Erasure]) -> None:
    """Store the erasures. From now on, nothing that they cover is stored."""
    rows = [{"erasure": ERASURE.dump_json(e, exclude_defaults=True).decode()} for e in erasures]
    if rows:
        with database.transaction("alone") as connection:
            connection.execute(tables.erasures.insert(), rows)


def matching(
    database: Database,
    agent: str,
    ids: Sequence[str],
    key: bytes | None,
    headers: Sequence[tuple[str, bytes]],
) -> Iterator[tuple[Original, float]]:
    """Each document that may have one of the ids and all the rest, and when it was first stored."""
    query = sql.select(_DOCUMENTS.name, _DOCUMENTS.kept_at).filter_by(agent=agent)
    query = query if key is None else query.filter_by(key_mark=key_mark_of(agent, key))
    for name, value in headers:
        pair = to_json([name, latin(value)]).decode()
        query = query.where(_DOCUMENTS.headers.contains(pair, autoescape=True))
    by_id = [query.where(_DOCUMENTS.id.in_(each)) for each in _chunks(map(as_column, ids))]
    for each in by_id or [query]:
        with database.transaction() as connection:
            kept_at = {row.name: row.kept_at for row in connection.execute(each)}
        for names in _chunks(kept_at, 50):
            with database.transaction() as connection:
                found = reading.originals(connection, names)
            yield from ((original, kept_at[original.name]) for original in found if original)


def blank(database: Database, names: Collection[str]) -> None:
    """Leave only what a second erasure would need to find the rest, should this one fail."""
    entries = tables.entries.c
    for some in _chunks(sorted(names), 50):
        with database.transaction("shared") as connection:
            # The answers from before a person's decision must stay out of reuse once that is gone.
            decided = sql.select(entries.input, entries.at).filter_by(version=BY_PEOPLE)
            for input, at in connection.execute(decided.where(entries.document.in_(some))).all():
                outdated = tables.entries.update().where(entries.input == input, entries.at <= at)
                connection.execute(outdated.values(input=None))
            _mark_replaced(connection, some)
            _delete(connection, some, _CONTENTS)
            for each in filter(None, reading.originals(connection, some)):
                bare = replace(each, text="", layout=None, raw=None, sha256=None)
                text = ORIGINAL.dump_json(bare, exclude_defaults=True).decode()
                connection.execute(
                    tables.documents.update().filter_by(name=each.name).values(original=text)
                )


def _mark_replaced(connection: Connection, names: Sequence[str]) -> None:
    """Mark earlier versions, or they would seem the latest and a backfill would publish them."""
    own = tables.endings.c
    erased = sql.select(own.agent, own.id, own.replaces_key, ranks.rank_of().label("rank"))
    for row in connection.execute(erased.where(own.document.in_(names))).all():
        earlier = tables.endings.update().where(ranks.rank_of() < row.rank).values(is_replaced=True)
        connection.execute(earlier.filter_by(agent=row.agent, id=row.id))
        if row.replaces_key:
            keyed = sql.select(_DOCUMENTS.name).filter_by(key_mark=row.replaces_key)
            connection.execute(earlier.where(own.document.in_(keyed)))


def erase(database: Database, names: Collection[str]) -> None:
    for some in _chunks(names):
        with database.transaction("shared") as connection:
            _delete(connection, some)


def erase_lookalikes(database: Database, agent: str, origins: Collection[str]) -> int:
    """Returns how many of the documents had been shown."""
    shown: set[str] = set()
    for some in _chunks(origin_mark(agent, each) for each in origins):
        with database.transaction("shared") as connection:
            delete = tables.pieces.delete().where(tables.pieces.c.origin_mark.in_(some))
            shown.update(connection.scalars(delete.returning(tables.pieces.c.origin_mark)))
    return len(shown)


def copies(database: Database, agent: str, origins: Collection[str]) -> list[str]:
    """The ids of the documents that took the record of one of these."""
    ids: set[str] = set()
    for some in _chunks(origins):
        with database.transaction() as connection:
            query = sql.select(tables.endings.c.id, tables.endings.c.agent)
            rows = connection.execute(query.where(tables.endings.c.reused.in_(some)))
            ids.update(row.id for row in rows if row.agent == agent)
    return sorted(ids)


def shared_files(database: Database, files: Collection[str], names: Collection[str]) -> set[str]:
    """Those of the store's files that some document has, other than the named ones."""
    shared: set[str] = set()
    for some in _chunks(files):
        with database.transaction() as connection:
            query = sql.select(_DOCUMENTS.name, _DOCUMENTS.file).where(_DOCUMENTS.file.in_(some))
            shared.update(row.file for row in connection.execute(query) if row.name not in names)
    return shared


def expire(database: Database, agent: str, before: float) -> bool:
    """Delete some documents that have been idle since `before`. True if more may be left."""
    ended, entries = tables.endings.c, tables.entries.c
    # A backfill does not keep a document for longer.
    is_recent = (ended.ended_at >= before) & ended.backfill.is_(None)
    has_news = sql.or_(
        sql.exists().where(ended.document == _DOCUMENTS.name, is_recent),
        # Opening a document is an entry too, and must not keep it for longer.
        sql.exists().where(entries.document == _DOCUMENTS.name, entries.at >= before)
        & ~sql.exists().where(ended.document == _DOCUMENTS.name),
    )
    old = sql.select(_DOCUMENTS.name).filter_by(agent=agent).where(_DOCUMENTS.kept_at < before)
    with database.transaction("shared") as connection:
        names = connection.scalars(old.where(~has_news).limit(_AT_ONCE)).all()
        _delete(connection, names)
        if len(names) < _AT_ONCE:
            _expire_pieces(connection, before)
    return len(names) == _AT_ONCE


def _expire_pieces(connection: Connection, before: float) -> None:
    """Delete the pieces that were last used before any remaining document was stored."""
    oldest = sql.select(sql.func.min(_DOCUMENTS.kept_at))
    firsts = [connection.scalar(oldest.filter_by(agent=x)) for x in reading.agents(connection)]
    unused_at = min([before, *filter(None, firsts)]) - 2 * RENEWAL_SECONDS
    connection.execute(tables.pieces.delete().where(tables.pieces.c.used_at < unused_at))


def _delete(
    connection: Connection, names: Sequence[str], columns: Sequence[sql.Column[Any]] = _NAMES
) -> None:
    for column in columns:
        connection.execute(sql.delete(column.table).where(column.in_(names)))


def _chunks(values: Iterable[str], size: int = _AT_ONCE) -> Iterator[list[str]]:
    left = iter(values)
    while chunk := list(islice(left, size)):
        yield chunk
