"""What a shadow run reads: past documents with their endings, and what people decided."""

import hashlib
import heapq
from collections.abc import Iterator

import sqlalchemy as sql
from sqlalchemy import Connection

from redraft.archive import ranks, tables
from redraft.correction.reuse import BY_PEOPLE

_PAGE = 5000
# No prompt could make a record of these.
_HOPELESS = ("unreadable", "too_large", "erased", "rejected", "outdated")
_DOCUMENTS, _ENDINGS = tables.documents.c, tables.endings.c


def names(connection: Connection, agent: str, since: float, sample: int | None) -> list[str]:
    """The name of the document that stands for each id. The same sample is drawn each time."""
    found = _each(connection, agent, since)
    if sample is not None:
        found = iter(
            heapq.nsmallest(sample, found, key=lambda x: hashlib.sha256(x[2].encode()).digest())
        )
    return [name for _, name, _ in sorted(found)]


def decided(connection: Connection, agent: str) -> list[str]:
    """The name of each document that a person has decided, the oldest first."""
    entries = tables.entries.c
    is_decided = sql.exists().where(
        entries.document == _DOCUMENTS.name, entries.version == BY_PEOPLE
    )
    query = sql.select(_DOCUMENTS.name).where(_DOCUMENTS.agent == agent, is_decided)
    return list(connection.scalars(query.order_by(_DOCUMENTS.kept_at, _DOCUMENTS.name)))


def _each(connection: Connection, agent: str, since: float) -> Iterator[tuple[int, str, str]]:
    query = (
        sql.select(_ENDINGS.number, _ENDINGS.document, _ENDINGS.id)
        .join(tables.documents, _DOCUMENTS.name == _ENDINGS.document)
        .where(_DOCUMENTS.agent == agent, _DOCUMENTS.kept_at >= since, ranks.stands())
        .where(_ENDINGS.reason.is_(None) | _ENDINGS.reason.not_in(_HOPELESS))
        .where(_ENDINGS.record.is_not(None) | (_ENDINGS.status != "validated"))
    )
    for row in connection.execute(query.execution_options(yield_per=_PAGE)):
        yield row.number, row.document, row.id
