"""The archive's queries. A document is known by its name, which `job.name_of` gives."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection

from redraft.archive import ranks, tables
from redraft.archive.database import Database
from redraft.archive.values import KNOWN, ORIGINAL, Ended, Known, Original, ended_of
from redraft.correction.reuse import BY_PEOPLE, Earlier, Sameness
from redraft.correction.trail import FACTS

_PAGE = 1000
_DOCUMENTS, _ENTRIES, _ENDINGS = tables.documents.c, tables.entries.c, tables.endings.c
ENDED = (_ENDINGS.document, _ENDINGS.facts, _ENDINGS.record, _ENDINGS.id, _ENDINGS.ended_at)


def known(connection: Connection, agent: str) -> Known | None:
    found = connection.scalar(sql.select(tables.agents.c.known).filter_by(agent=agent))
    return KNOWN.validate_json(found) if found else None


def agents(connection: Connection) -> dict[str, Known]:
    rows = connection.execute(sql.select(tables.agents).order_by("agent"))
    return {row.agent: KNOWN.validate_json(row.known) for row in rows}


def no_agent(name: str, agents: dict[str, Known]) -> str:
    return f"the archive has no agent {name}: {in_words(agents)}"


def in_words(agents: Collection[str]) -> str:
    return f"it has {', '.join(agents)}" if agents else "it is empty"


def originals(connection: Connection, names: Sequence[str]) -> list[Original | None]:
    query = sql.select(_DOCUMENTS.name, _DOCUMENTS.original).where(_DOCUMENTS.name.in_(names))
    found = {row.name: ORIGINAL.validate_json(row.original) for row in connection.execute(query)}
    return list(map(found.get, names))


def endings(connection: Connection, names: Sequence[str]) -> list[Ended | None]:
    rows = connection.execute(sql.select(*ENDED).where(_ENDINGS.document.in_(names)))
    return list(map({row.document: ended_in(row) for row in rows}.get, names))


def is_latest(connection: Connection, name: str) -> bool:
    """Whether that document's record stands, or a backfill of it does."""
    newer = sql.exists().where(ranks.IS_SAME_ID, ranks.rank_of(ranks.OTHER) > ranks.rank_of())
    query = sql.select(_ENDINGS.number).where(_ENDINGS.document == name, ~newer)
    return connection.scalar(query) is not None


def earlier(connection: Connection, asked: Sequence[Sameness]) -> list[list[Earlier]]:
    """For each, the records that it may take: a person's first, and then the model's."""
    versions = {BY_PEOPLE, *(each.version for each in asked)}
    newest = (
        sql.select(_ENTRIES.input, _ENTRIES.version, sql.func.max(_ENTRIES.at).label("at"))
        .where(_ENTRIES.input.in_({each.input for each in asked}), _ENTRIES.version.in_(versions))
        .group_by(_ENTRIES.input, _ENTRIES.version)
        .subquery()
    )
    same = sql.and_(*(_ENTRIES[name] == newest.c[name] for name in ("input", "version", "at")))
    query = sql.select(tables.entries).join(newest, same).order_by(_ENTRIES.name)
    found = {
        (row.input, row.version): (row.at, FACTS.validate_json(row.facts).reusable)
        for row in connection.execute(query)
    }

    def of(wanted: Sameness) -> list[Earlier]:
        decided_at, persons = found.get((wanted.input, BY_PEOPLE), (0, None))
        answered_at, models = found.get(wanted, (0, None))
        # Once a person has decided a copy, the model's earlier answers are not reused.
        return [each for each in (persons, models if answered_at > decided_at else None) if each]

    return list(map(of, asked))


def records(
    database: Database, agent: str, up_to: int, *, with_texts: bool = False
) -> Iterator[tuple[Ended, str]]:
    """The latest ending of each id, among those numbered `up_to` or lower.

    Each comes with its document's text if that is asked for, and it has evidence.
    """
    stands = ranks.stands(up_to)
    # A range of numbers keeps the query to one page. `+ ""` keeps it off the index by agent.
    for first in range(0, up_to + 1, _PAGE):
        in_page = _ENDINGS.number.between(first, min(first + _PAGE - 1, up_to))
        query = sql.select(*ENDED).where(in_page, _ENDINGS.agent + "" == agent, stands)
        with database.transaction() as connection:
            rows = connection.execute(query.order_by(_ENDINGS.number)).all()
        for row in rows:
            ended, original = ended_in(row), None
            if with_texts and ended.ending.evidence:
                with database.transaction() as connection:
                    [original] = originals(connection, [row.document])
            yield ended, original.text if original else ""


def last_number(connection: Connection) -> int:
    return connection.scalar(sql.select(sql.func.max(_ENDINGS.number))) or 0


def dead_letters(
    connection: Connection, agent: str, since: float | None, after: int, up_to: int
) -> list[tuple[int, Original, Ended]]:
    """The next few, each with its number."""
    query = (
        sql.select(_ENDINGS.number, _DOCUMENTS.original, *ENDED)
        .join(tables.documents, _DOCUMENTS.name == _ENDINGS.document)
        .where(_ENDINGS.agent == agent, _ENDINGS.status == "dead-letter", _ENDINGS.number > after)
        .where(_ENDINGS.ended_at >= max(since or 0, 0), _ENDINGS.number <= up_to)
    )
    rows = connection.execute(query.order_by(_ENDINGS.number).limit(50))
    return [(row.number, ORIGINAL.validate_json(row.original), ended_in(row)) for row in rows]


def ended_in(row: Any) -> Ended:
    return ended_of(json.loads(row.facts), json.loads(row.record or "null"), row.id, row.ended_at)
