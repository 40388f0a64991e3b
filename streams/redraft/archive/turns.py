"""A backfill's turn with an id: the record that it starts from, its saved job, and its claim.

An older version must not follow a newer one on `.validated`. So a backfill first stores its ending
with a *claim*, and only then looks for a newer version. Any other document first stores its ending,
and only then looks for a claim. At least one of the two sees the other, and neither takes a lock.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from redraft.archive import ranks, reading, tables
from redraft.archive.columns import as_column, key_mark_of
from redraft.archive.database import Database
from redraft.archive.values import CLAIM_SECONDS, Original, StandingEnding, Turn, Write
from redraft.correction.job import name_of
from redraft.correction.trail import FACTS, Facts

_DOCUMENTS, _ENDINGS, _TURNS = tables.documents.c, tables.endings.c, tables.turns.c


class Asked(NamedTuple):
    agent: str
    backfill: str
    # As given, or as the archive's columns have it.
    id: str


class Found(NamedTuple):
    standing: StandingEnding | None = None
    # An unfinished turn, and the name of its document.
    turn: tuple[Turn, str] | None = None
    # Whether a tombstone or an ordered source has had this id for its key.
    is_key_taken: bool = False


def find(connection: Connection, asked: Sequence[Asked]) -> list[Found]:
    groups, found = defaultdict(set), {}
    for agent, backfill, id in asked:
        groups[agent, backfill].add(id)
    for (agent, backfill), given in groups.items():
        ids = {*given, *map(as_column, given)}
        rows = connection.execute(_standing(backfill).where(_is_among(_ENDINGS, agent, ids)))
        standing = {row.id: _standing_in(row) for row in rows}
        rows = connection.execute(sql.select(tables.turns).where(_is_among(_TURNS, agent, ids)))
        turns = {x.id: (Turn(x.state, x.source, x.step, x.job), x.document) for x in rows}
        marks = {x: key_mark_of(agent, x.encode()) for x in given if x not in standing}
        keyed = sql.select(_ENDINGS.replaces_key).where(_ENDINGS.replaces_key.in_(marks.values()))
        taken = set(connection.scalars(keyed)) if marks else set()
        for id in given:
            own = id if id in standing or id in turns else as_column(id)
            found[agent, backfill, id] = Found(
                standing.get(own), turns.get(own), marks.get(id) in taken
            )
    return [found[each] for each in asked]


def page(
    connection: Connection, agent: str, backfill: str, numbers: range, since: float
) -> list[StandingEnding]:
    """The standing endings with these numbers. `+ ""` keeps the query off the index by agent."""
    in_page = _ENDINGS.number.between(numbers.start, numbers.stop - 1)
    query = _standing(backfill).where(in_page, _ENDINGS.agent + "" == agent)
    query = query.where(_DOCUMENTS.kept_at >= since) if since > 0 else query
    return [_standing_in(row) for row in connection.execute(query.order_by(_ENDINGS.number))]


def entries(connection: Connection, names: Sequence[str]) -> list[list[Facts]]:
    """Each document's entries, the oldest first."""
    own, found = tables.entries.c, defaultdict(list)
    query = sql.select(own.document, own.facts).where(own.document.in_(names))
    for row in connection.execute(query.order_by(own.at, own.name)):
        found[row.document].append(FACTS.validate_json(row.facts))
    return [found[name] for name in names]


def outdated(connection: Connection, writes: Sequence[Write]) -> list[bool]:
    """Whether each backfill's record would now go out over a version that it did not start from."""
    asked = [Asked(each.original.agent, "", each.original.id) for each in writes]

    def is_outdated(write: Write, found: Found) -> bool:
        assert write.backfill and write.ended
        original, replaces, now = write.original, write.backfill.replaces, found.standing
        if not now:
            return bool(replaces) or found.is_key_taken
        started_from = name_of(original.agent, *replaces) if replaces else None
        # A person's decision holds over another backfill of the same version.
        is_decided = write.is_decided and now.rank == write.backfill.rank
        return now.is_replaced or not (is_decided or now.name in (original.name, started_from))

    return list(map(is_outdated, writes, find(connection, asked)))


def save(database: Database, connection: Connection, writes: Iterable[Write], now: float) -> None:
    rows = {
        (each.original.agent, id): {
            "agent": each.original.agent,
            "id": id,
            "document": each.original.name,
            "state": turn.state,
            "source": turn.source,
            "step": turn.step,
            "job": turn.job,
            "key_mark": key_mark_of(each.original.agent, each.original.given_key),
            "claimed_at": now if turn.state == "sending" else None,
        }
        for each in writes
        if (turn := each.turn) and (each.ended or turn.state != "sending")
        for id in [as_column(each.original.id)]
    }
    if rows:
        insert = database.insert(tables.turns)
        new = insert.excluded
        is_further = (new.document != _TURNS.document) | (new.step >= _TURNS.step)
        upsert = insert.on_conflict_do_update(
            index_elements=["agent", "id"], set_=dict(new.items()), where=is_further
        )
        connection.execute(upsert, [rows[key] for key in sorted(rows)])


def end(connection: Connection, names: Sequence[str]) -> list[None]:
    """Delete these documents' turns. Like every batched query, it gives one answer for each."""
    connection.execute(tables.turns.delete().where(_TURNS.document.in_(names)))
    return [None] * len(names)


def held(connection: Connection, writes: Sequence[Write], now: float) -> list[bool]:
    """Whether each must wait, as a backfill is sending an older version."""
    claims = connection.execute(_CLAIMS, {"since": now - CLAIM_SECONDS}).all()
    ids, keys = {(each.agent, each.id) for each in claims}, {each.key_mark for each in claims}

    def is_held(write: Write) -> bool:
        own: Original = write.original
        key = key_mark_of(own.agent, own.given_key) if write.replaces_key else None
        return (own.agent, as_column(own.id)) in ids or (key is not None and key in keys)

    return [bool(claims) and is_held(each) for each in writes]


_CLAIMS = sql.select(_TURNS.agent, _TURNS.id, _TURNS.key_mark).where(
    _TURNS.claimed_at > sql.bindparam("since")
)


def _is_among(columns: Any, agent: str, ids: Iterable[str]) -> Any:
    # An id as it was given may hold what no column can.
    return (columns.agent == agent) & columns.id.in_([each for each in ids if "\0" not in each])


def _standing(backfill: str) -> sql.Select[Any]:
    other = ranks.OTHER
    failures = other.backfill == backfill, other.number > _ENDINGS.number
    is_same_id = (_TURNS.agent == _ENDINGS.agent) & (_TURNS.id == _ENDINGS.id)
    facts = {
        "rank": ranks.rank_of(),
        "size": sql.func.length(_DOCUMENTS.original),
        "is_replaced": ranks.is_replaced(),
        "all_failures": ranks.count_failed(),
        "failures": ranks.count_failed(*failures, other.reason != "outdated"),
        "turn": sql.select(_TURNS.state).where(is_same_id).scalar_subquery(),
    }
    query = sql.select(*reading.ENDED, _ENDINGS.number, *(v.label(k) for k, v in facts.items()))
    own = query.join_from(tables.endings, tables.documents, _DOCUMENTS.name == _ENDINGS.document)
    return own.where(ranks.stands())


def _standing_in(row: Any) -> StandingEnding:
    return StandingEnding(
        row.document,
        row.number,
        row.rank,
        reading.ended_in(row),
        row.size,
        bool(row.is_replaced),
        row.all_failures,
        row.failures,
        row.turn,
    )
