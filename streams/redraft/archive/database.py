"""The connection, and all that differs between PostgreSQL and SQLite. Its methods block.

Writers share one lock, which a new erasure takes alone. So each write either ends before the
erasure, which then finds it, or begins after it, and then knows of it.
"""

import contextlib
import importlib.util
import sqlite3
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

import pydantic
import sqlalchemy as sql
from pydantic_core import to_json
from sqlalchemy import Connection, Table
from sqlalchemy.dialects import postgresql, sqlite

from redraft.archive import tables
from redraft.archive.values import ArchiveDown, Known
from redraft.correction.erasure import Erasure, Erasures
from redraft_validators import SetupError
from redraft_validators.once import made_once

Lock = Literal["shared", "alone"] | None

ERASURE = pydantic.TypeAdapter(Erasure)
_THREADS = 4
_LOCK = 0x72656472616674  # "redraft"
# A paused worker must not hold the lock, and with it every other writer, for long.
_IDLE = "set_config('idle_in_transaction_session_timeout', '20s', true)"
_CONNECTING = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
    "client_encoding": "utf8",
    "application_name": "redraft",
}


class Database:
    def __init__(self, url: str) -> None:
        self.file = Path(url.removeprefix("sqlite:///")) if url.startswith("sqlite:") else None
        self.erasures = Erasures()
        self.threads = ThreadPoolExecutor(_THREADS, "redraft-archive")
        # When each piece was last stored. `writing.py` keeps it.
        self.stored_pieces: dict[str, float] = {}
        self.introduced: dict[str, Known] = {}
        # By agent, when old documents were last deleted.
        self.expired_at: dict[str, float] = {}
        self._engine = _sqlite(self.file) if self.file else _postgres(url)
        self._is_open = False
        # The number of the latest erasure that is known. None while all are to be read.
        self._last_erasure: int | None = None
        self._erasures_lock = threading.Lock()

    @contextlib.contextmanager
    def transaction(self, lock: Lock = None) -> Iterator[Connection]:
        """A transaction that writes must take a lock. As it begins, `erasures` is up to date.

        Raises `ArchiveDown`, or `SetupError` if this release cannot use the tables.
        """
        try:
            if not self._is_open:
                self._open()
            with self._begin(lock) as connection:
                self._read_erasures(connection)
                yield connection
        except (sql.exc.DBAPIError, sql.exc.TimeoutError) as error:
            # The database may come back empty or from a backup, so it is opened afresh.
            self._is_open = False
            raise ArchiveDown(f"the archive at REDRAFT_ARCHIVE fails: {_cause(error)}") from None

    def insert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        return sqlite.insert(table) if self.file else postgresql.insert(table)

    def insert_new(
        self, connection: Connection, table: Table, rows: list[dict[str, Any]]
    ) -> set[str]:
        """Insert the rows that are not there yet. Returns the first column of each new one."""
        if not rows:
            return set()
        names = tuple(rows[0])
        if self.file:
            insert = sqlite.insert(table).on_conflict_do_nothing().returning(table.c[names[0]])
            return set(connection.scalars(insert, rows))
        # The rows go as one JSON value, since the driver spends much CPU on each parameter.
        return set(connection.scalars(_from_json(table, names), {"rows": to_json(rows).decode()}))

    def purge(self) -> bool:
        """Whether deleted rows are now gone from the database's files."""
        if not self.file:
            return False
        with contextlib.suppress(sql.exc.DBAPIError), self._engine.connect() as connection:
            return not connection.exec_driver_sql("pragma wal_checkpoint(truncate)").one()[0]
        return False

    def close(self) -> None:
        self._engine.dispose()

    def _open(self) -> None:
        with self._begin(None) as connection:
            is_current = tables.is_current(connection)
            query = "pragma encoding" if self.file else "show server_encoding"
            if connection.exec_driver_sql(query).scalar() not in ("UTF-8", "UTF8", "SQL_ASCII"):
                raise SetupError("the database of REDRAFT_ARCHIVE must have the encoding UTF8")
        if not is_current:
            with self._begin("alone") as connection:
                tables.migrate(connection)
        with self._erasures_lock:
            self._last_erasure, self._is_open = None, True
            self.stored_pieces.clear()

    @contextlib.contextmanager
    def _begin(self, lock: Lock) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            if self.file:
                connection.exec_driver_sql("begin immediate" if lock else "begin")
            elif lock:
                take = "pg_advisory_xact_lock" + "_shared" * (lock == "shared")
                connection.exec_driver_sql(f"select {_IDLE}, {take}({_LOCK})")
            yield connection

    def _read_erasures(self, connection: Connection) -> None:
        with self._erasures_lock:
            rows = connection.execute(_NEW_ERASURES, {"after": self._last_erasure or 0}).all()
            new = (ERASURE.validate_json(row.erasure) for row in rows)
            if self._last_erasure is None:
                self.erasures = Erasures(new)
            else:
                self.erasures.add(new)
            self._last_erasure = max((row.number for row in rows), default=self._last_erasure or 0)


_NEW_ERASURES = sql.select(tables.erasures).where(tables.erasures.c.number > sql.bindparam("after"))


@made_once
def _from_json(table: Table, names: tuple[str, ...]) -> sql.TextClause:
    def value(name: str) -> str:
        kind = table.c[name].type.compile(postgresql.dialect())  # type: ignore[no-untyped-call]
        if kind.startswith("TIMESTAMP"):
            return f'to_timestamp(cast("{name}" as float8))'
        return f'cast("{name}" as {kind})'

    columns, texts = (", ".join(f'"{x}"{kind}' for x in names) for kind in ("", " text"))
    return sql.text(
        f"insert into {table.name} ({columns}) select {', '.join(map(value, names))} "
        f"from json_to_recordset(cast(:rows as json)) as given({texts}) "
        f'on conflict do nothing returning "{names[0]}"'
    )


def _sqlite(file: Path) -> sql.Engine:
    if not file.parent.is_dir():
        raise SetupError(f"REDRAFT_ARCHIVE names a file in {file.parent}, which is no folder")
    engine = sql.create_engine(
        sql.URL.create("sqlite", database=str(file)),
        connect_args={"isolation_level": None, "timeout": 20},
        hide_parameters=True,
    )

    @sql.event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        # This fails if another process sets the mode at the same moment, which serves both.
        with contextlib.suppress(sqlite3.OperationalError):
            connection.execute("pragma journal_mode = wal")
        connection.execute("pragma secure_delete = on")

    return engine


def _postgres(url: str) -> sql.Engine:
    if not importlib.util.find_spec("psycopg"):
        raise SetupError("REDRAFT_ARCHIVE needs an extra: pip install 'redraft[archive]'")
    parts = urlsplit(url)
    address = sql.URL.create(
        "postgresql+psycopg",
        parts.username and unquote(parts.username),
        parts.password and unquote(parts.password),
        parts.hostname and unquote(parts.hostname),
        parts.port,
        unquote(parts.path.removeprefix("/")) or None,
        _CONNECTING | dict(parse_qsl(parts.query)),
    )
    # Each statement must see what was committed while it waited for the lock.
    return sql.create_engine(
        address, isolation_level="READ COMMITTED", pool_pre_ping=True, hide_parameters=True
    )


def _cause(error: Exception) -> str:
    """The driver's first line. Later lines, and any error about a value, may quote a document."""
    cause = getattr(error, "orig", error)
    if isinstance(error, sql.exc.DataError | sql.exc.IntegrityError):
        return type(cause).__name__
    return str(cause).strip().partition("\n")[0][:300]
