"""Each backfill's terms, and its money.

A worker spends from a *purse*: a sum that it has taken out of the cap beforehand. All purses
together never hold more than the cap. A dead worker's purse counts as spent.
"""

from dataclasses import replace
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection

from redraft.archive import tables
from redraft.archive.database import Database
from redraft.archive.values import BACKFILL, Backfill, PurseSums

_DEAD_SECONDS = 30
# Beyond what it needs, a purse takes no more than this share of what is left.
_SHARE_TO_SPARE = 1 / 16

_BACKFILLS, _PURSES = tables.backfills.c, tables.purses.c


def named(connection: Connection, name: str, now: float) -> Backfill | None:
    row = connection.execute(sql.select(tables.backfills).filter_by(name=name)).first()
    return _backfill(connection, row, now) if row else None


def latest(connection: Connection, agent: str, now: float) -> tuple[Backfill, int] | None:
    """The backfill that was last asked for, and how many dead letters it has given."""
    own = sql.select(tables.backfills).filter_by(agent=agent)
    if not (row := connection.execute(own.order_by(_BACKFILLS.asked_at.desc()).limit(1)).first()):
        return None
    letters = sql.select(sql.func.count()).select_from(tables.endings)
    letters = letters.filter_by(agent=agent, status="dead-letter", backfill=row.name)
    count = connection.scalar(letters.where(tables.endings.c.reason != "outdated"))
    return _backfill(connection, row, now), count or 0


def save(database: Database, backfill: Backfill, asked_at: float) -> None:
    """Start a new run, which is not stopped."""
    said = {"facts": _facts(backfill), "asked_at": asked_at, "is_stopped": False}
    with database.transaction("shared") as connection:
        own = {"name": backfill.name, "agent": backfill.agent, "prompts": backfill.prompts}
        insert = database.insert(tables.backfills).values(own | said)
        connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=said))


def advance(database: Database, backfill: Backfill, queued_to: int) -> None:
    """Note how far this run has queued, unless a later run has set other terms."""
    own = tables.backfills.update().filter_by(name=backfill.name, facts=_facts(backfill))
    with database.transaction("shared") as connection:
        connection.execute(own.values(facts=_facts(replace(backfill, queued_to=queued_to))))


def fill_purse(
    database: Database,
    name: str,
    holder: str,
    sums: PurseSums,
    now: float,
) -> tuple[Backfill | None, int]:
    """The backfill as it stands, and all that the holder may now spend.

    It is safe to repeat.
    """
    spent, committed, kept, needed, ahead = sums
    own = tables.backfills.update().filter_by(name=name)
    with database.transaction("shared") as connection:
        # It locks the row, so that holders take turns.
        connection.execute(own.values(name=name))
        if not (backfill := named(connection, name, now)):
            return None, committed
        others = _PURSES.backfill == name, _PURSES.holder != holder
        taken, gone = _taken_and_spent(connection, now, *others)
        taken_now = committed + needed + ahead
        if backfill.cap is not None:
            left = backfill.cap - taken - committed - needed
            more = needed + min(ahead, int(left * _SHARE_TO_SPARE))
            taken_now = committed + (more if left >= 0 else 0)
            if needed and gone + spent + needed > backfill.cap:
                backfill = replace(backfill, is_stopped=True)
                connection.execute(own.values(is_stopped=True))
        said = {"taken": max(taken_now, kept), "spent": spent, "seen_at": now}
        insert = database.insert(tables.purses).values(backfill=name, holder=holder, **said)
        connection.execute(
            insert.on_conflict_do_update(index_elements=["backfill", "holder"], set_=said)
        )
    return backfill, taken_now


def stop(database: Database, name: str) -> None:
    with database.transaction("shared") as connection:
        connection.execute(tables.backfills.update().filter_by(name=name).values(is_stopped=True))


def _taken_and_spent(connection: Connection, now: float, *conditions: Any) -> tuple[int, int]:
    """What those purses have taken, and how much of that will not come back."""
    gone = sql.case((_PURSES.seen_at < now - _DEAD_SECONDS, _PURSES.taken), else_=_PURSES.spent)
    query = sql.select(sql.func.sum(_PURSES.taken), sql.func.sum(gone)).where(*conditions)
    taken, spent = connection.execute(query).one()
    return int(taken or 0), int(spent or 0)


def _facts(backfill: Backfill) -> str:
    bare = replace(backfill, is_stopped=False, is_superseded=False, spent=0)
    return BACKFILL.dump_json(bare, exclude_defaults=True).decode()


def _backfill(connection: Connection, row: Any, now: float) -> Backfill:
    later = sql.select(_BACKFILLS.prompts).filter_by(agent=row.agent)
    prompts = connection.scalar(later.order_by(_BACKFILLS.asked_at.desc()).limit(1))
    return replace(
        BACKFILL.validate_json(row.facts),
        is_stopped=row.is_stopped,
        is_superseded=prompts != row.prompts,
        spent=_taken_and_spent(connection, now, _PURSES.backfill == row.name)[1],
    )
