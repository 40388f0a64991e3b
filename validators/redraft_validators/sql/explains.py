"""The check that a field holds one reading SQL statement that the database can plan."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from redraft_validators.fields import require_field
from redraft_validators.output import Output
from redraft_validators.schema.paths import write_path
from redraft_validators.schema.records import values_at
from redraft_validators.sql.sqlite import SqliteFile, SqliteSchema
from redraft_validators.violation import SetupError, Violation

if TYPE_CHECKING:
    from redraft_validators.sql.postgres import Postgres

MAX_QUERY_CHARACTERS = 100_000
_READING = re.compile(
    r"(?:[\s(]|--[^\n\r]*+|/\*(?>.*?\*/))*+(?:select|with|values|table)\b", re.I | re.S
)


class SqlExplains:
    """`field` must be one reading statement that EXPLAIN accepts. It is never run.

    Give `database`, a `sqlite:///` or `postgresql://` URL, or `ddl`: CREATE statements in
    SQLite's dialect, or a function from the document to them.
    """

    def __init__(
        self,
        field: str,
        *,
        database: str | None = None,
        ddl: str | Callable[[str], str] | None = None,
        timeout_seconds: float = 5,
    ) -> None:
        if not timeout_seconds > 0:
            raise SetupError("SqlExplains needs timeout_seconds above 0")
        self.field = field
        self._database: SqliteFile | SqliteSchema | Postgres
        if database is None and ddl is not None:
            self._database = SqliteSchema(ddl, timeout_seconds)
        elif database is not None and ddl is None:
            self._database = _open(str(database), timeout_seconds)
        else:
            raise SetupError("SqlExplains needs exactly one of database=URL and ddl=...")

    def _redraft_bind(self, output: Output) -> None:
        require_field(output, "SqlExplains", self.field, text=True)

    def __call__(self, record: Any, document: str) -> list[Violation]:
        return [
            Violation(write_path(steps), fault, "sql_explains")
            for steps, query in values_at(record, self.field, defaults=True)
            if (fault := self._fault(str(query), document))
        ]

    def _fault(self, query: str, document: str) -> str | None:
        if len(query) > MAX_QUERY_CHARACTERS:
            return f"is over {MAX_QUERY_CHARACTERS} characters long"
        if re.search("[\0\ud800-\udfff]", query):
            return "holds a character that SQL cannot"
        if not _READING.match(query):
            return "must be one SELECT statement, with no code fence or other text"
        return self._database.explain(query, document)


def _open(url: str, timeout_seconds: float) -> "SqliteFile | Postgres":
    scheme, _, rest = url.partition("://")
    # SQLAlchemy's URLs name a driver too: postgresql+psycopg://
    scheme = scheme.partition("+")[0]
    if scheme == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
        return SqliteFile(rest[1:], timeout_seconds)
    if scheme not in ("postgresql", "postgres"):
        raise SetupError("SqlExplains needs a database like sqlite:///file.db or postgresql://...")
    try:
        from redraft_validators.sql.postgres import Postgres
    except ImportError:
        raise SetupError(
            "SqlExplains needs psycopg: install redraft with its postgres extra"
        ) from None
    return Postgres(f"postgresql://{rest}", timeout_seconds)
