"""Which ending of an id stands. The view `redraft_records` says the same in SQL.

The ending of the highest rank *stands*, and among equals the latest. An ending's rank is its
number. But a backfill's takes the rank of the record that it replaces, so it can never hide a newer
version. A backfilled file has the rank 0, and a backfill that gave no record has `FAILED`.

A record that stands may still have been *replaced* on its topic: by a tombstone or an ordered
version of its key, which have `replaces_key`, or by a later document that was then erased.
"""

from typing import Any

import sqlalchemy as sql
from sqlalchemy import ColumnElement

from redraft.archive import tables

FAILED = -1

_OWN, OTHER = tables.endings.c, tables.endings.alias("other").c
IS_SAME_ID = (OTHER.agent == _OWN.agent) & (OTHER.id == _OWN.id)


def rank_of(columns: Any = _OWN) -> ColumnElement[int]:
    return sql.func.coalesce(columns.rank, columns.number)


def stands(up_to: int | None = None) -> ColumnElement[bool]:
    """Whether an ending stands, among those that are numbered `up_to` or lower."""
    others = IS_SAME_ID if up_to is None else IS_SAME_ID & (OTHER.number <= up_to)
    # Two subqueries, so that the usual case reads only later rows of the index.
    later = sql.exists().where(others, OTHER.number > _OWN.number, rank_of(OTHER) >= rank_of())
    higher = sql.exists().where(_OWN.rank.is_not(None), others, rank_of(OTHER) > _OWN.rank)
    return ~later & ~higher


def is_replaced() -> ColumnElement[bool]:
    """Whether an ending is replaced on its topic. The query must join its document."""
    is_same_key = OTHER.replaces_key == tables.documents.c.key_mark
    by_key = sql.exists().where(is_same_key, rank_of(OTHER) > rank_of())
    return _OWN.is_replaced.is_not(None) | by_key


def count_failed(*conditions: ColumnElement[bool]) -> sql.ScalarSelect[int]:
    """How often a backfill gave no record for the same id. The conditions are on `OTHER`."""
    failed = sql.select(sql.func.count()).where(IS_SAME_ID, OTHER.rank == FAILED, *conditions)
    return failed.correlate(tables.endings).scalar_subquery()
