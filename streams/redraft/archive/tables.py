"""The tables, which are a stored format. docs/internals/formats.md describes them.

To change one, change it here and add a step to `MIGRATIONS`. Never edit a fixture in tests/formats.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Column, Connection, Dialect, Double, Index, Table, Text

from redraft_validators import SetupError

# Each takes the tables from one version to the next. The first version is 1.
MIGRATIONS: list[Callable[[Connection], None]] = []


class _Moment(sql.TypeDecorator[float]):
    """Seconds since 1970, stored as a time in UTC."""

    impl = sql.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: float | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> float | None:
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp() if value else None


class _Json(sql.types.UserDefinedType[str]):
    """JSON, passed as its text. Not JSONB, which reorders keys and refuses a NUL in a string."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "JSON"

    def column_expression(self, column: Any) -> Any:
        return sql.cast(column, Text)


def _needed(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _number() -> Column[Any]:
    return Column("number", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True)


def _sparse(name: str, column: str) -> Index:
    """For a column that is mostly null."""
    is_set = sql.text(f"{column} is not null")
    return Index(name, column, postgresql_where=is_set, sqlite_where=is_set)


metadata = sql.MetaData()

version = Table("redraft_version", metadata, _needed("version", sql.Integer))

agents = Table(
    "redraft_agents", metadata, Column("agent", Text, primary_key=True), _needed("known")
)

documents = Table(
    "redraft_documents",
    metadata,
    Column("name", Text, primary_key=True),
    _needed("agent"),
    _needed("id"),
    Column("key_mark", Text),
    _needed("headers"),
    Column("file", Text),
    _needed("kept_at", _Moment),
    _needed("original"),
    Index("redraft_documents_id", "agent", "id"),
    Index("redraft_documents_key", "key_mark"),
    Index("redraft_documents_age", "agent", "kept_at"),
    _sparse("redraft_documents_file", "file"),
)

entries = Table(
    "redraft_entries",
    metadata,
    Column("document", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    _needed("at", _Moment),
    Column("input", Text),
    Column("version", Text),
    _needed("facts"),
    Index("redraft_entries_input", "input", "version", "at"),
)

pieces = Table(
    "redraft_pieces",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("origin_mark", Text),
    _needed("used_at", _Moment),
    _needed("content"),
    Index("redraft_pieces_origin", "origin_mark"),
)

endings = Table(
    "redraft_endings",
    metadata,
    _number(),
    Column("document", Text, nullable=False, unique=True),
    Column("corrects", Text, unique=True),
    _needed("agent"),
    _needed("id"),
    Column("key", Text),
    _needed("origin"),
    _needed("status"),
    # SQLite would take the text of a column of type JSON for a number where it could.
    Column("record", _Json().with_variant(Text, "sqlite")),
    _needed("ended_at", _Moment),
    *(Column(name, Text) for name in ("reason", "model", "prompt", "reviewed_by", "reused")),
    *(Column(name, Double) for name in ("confidence", "dollars")),
    Column("backfill", Text),
    # `ranks.py` explains these three.
    Column("rank", sql.BigInteger),
    Column("replaces_key", Text),
    Column("is_replaced", sql.Boolean),
    _needed("facts"),
    Index("redraft_endings_id", "agent", "id", "number"),
    Index("redraft_endings_status", "agent", "status", "number"),
    _sparse("redraft_endings_reused", "reused"),
    _sparse("redraft_endings_key", "replaces_key"),
)

erasures = Table("redraft_erasures", metadata, _number(), _needed("erasure"))

backfills = Table(
    "redraft_backfills",
    metadata,
    Column("name", Text, primary_key=True),
    _needed("agent"),
    _needed("prompts"),
    _needed("asked_at", _Moment),
    _needed("is_stopped", sql.Boolean),
    _needed("facts"),
)

purses = Table(
    "redraft_purses",
    metadata,
    Column("backfill", Text, primary_key=True),
    Column("holder", Text, primary_key=True),
    *(_needed(name, sql.BigInteger) for name in ("taken", "spent")),
    _needed("seen_at", _Moment),
)

turns = Table(
    "redraft_turns",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    *(_needed(name) for name in ("document", "state", "source")),
    _needed("step", sql.BigInteger),
    Column("job", Text),
    Column("key_mark", Text),
    Column("claimed_at", _Moment),
    Index("redraft_turns_document", "document"),
    _sparse("redraft_turns_claimed", "claimed_at"),
)

_RECORDS = """create view redraft_records as
select agent, id, "key", origin, status, record, ended_at, reason, model, prompt, confidence,
    reviewed_by, reused, dollars, backfill
from redraft_endings as own
where not exists (
    select 1 from redraft_endings as later
    where later.agent = own.agent and later.id = own.id and later.number > own.number
    and coalesce(later.rank, later.number) >= coalesce(own.rank, own.number)
) and not exists (
    select 1 from redraft_endings as other
    where own.rank is not null and other.agent = own.agent and other.id = own.id
    and coalesce(other.rank, other.number) > own.rank
)"""


def is_current(connection: Connection) -> bool:
    return _version(connection) == len(MIGRATIONS) + 1


def migrate(connection: Connection) -> None:
    """In one transaction, which no other process may share."""
    if not (found := _version(connection)):
        metadata.create_all(connection, checkfirst=False)
        connection.exec_driver_sql(_RECORDS)
        connection.execute(version.insert().values(version=1))
    for step in MIGRATIONS[found - 1 :] if found else ():
        step(connection)
    connection.execute(version.update().values(version=len(MIGRATIONS) + 1))


def _version(connection: Connection) -> int:
    if not sql.inspect(connection).has_table(version.name):
        return 0
    found: int = connection.execute(sql.select(version.c.version)).scalar_one()
    if found > len(MIGRATIONS) + 1:
        raise SetupError(f"a later release made the archive's tables (version {found}): upgrade")
    return found
