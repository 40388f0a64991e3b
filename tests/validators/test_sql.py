import socket
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from traceback import format_exception
from urllib.parse import urlsplit

import psycopg
import pytest

from redraft_validators import Escalate, Output, SetupError, SqlExplains, Unavailable

DDL = "CREATE TABLE city (id integer, name text); INSERT INTO city VALUES (1, 'Leeds');"


def said(check, query, document=""):
    return " ".join(violation.message for violation in check({"sql": query}, document))


@pytest.fixture(scope="module")
def postgres(postgres_url):
    server = postgres_url
    name = f"redraft_{uuid.uuid4().hex}"
    url = urlsplit(server)._replace(path=f"/{name}").geturl()
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        with psycopg.connect(url) as connection:
            connection.execute(DDL + "CREATE SEQUENCE ticket")
        yield url
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a b?.db")) as connection:
        connection.executescript(DDL)
    return tmp_path / "a b?.db"


@pytest.fixture(params=["ddl", "file", "postgres"])
def check(request):
    if request.param == "ddl":
        return SqlExplains("sql", ddl=DDL)
    place = request.getfixturevalue(request.param)
    return SqlExplains("sql", database=f"sqlite:///{place}" if request.param == "file" else place)


def test_reading_queries_pass(check):
    for query in (
        "SELECT \"name\" FROM city WHERE name LIKE '%;%';",
        "-- first\n/* second */ select count(*) from city; -- done",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n",
        None,
    ):
        assert said(check, query) == ""


def test_the_feedback_is_the_database_s_own(check):
    assert "nmae" in said(check, "SELECT nmae FROM city")
    assert "nmae" in said(check, 'SELECT "nmae" FROM city')
    assert "town" in said(check, "SELECT name FROM town")
    assert "syntax error" in said(check, "SELECT FROM WHERE")


def test_anything_but_one_reading_statement_fails(check):
    for query in (
        "",
        "DELETE FROM city",
        "ANALYZE SELECT 1",
        "PRAGMA writable_schema = 1",
        "```sql\nSELECT 1\n```",
        "SELECT 1; COMMIT; DROP TABLE city",
        "SELECT 1; SELECT 2",
        "SELECT 1\0; DROP TABLE city",
        "WITH a AS (SELECT 1) DELETE FROM city",
        "WITH a AS (DELETE FROM city RETURNING id) SELECT * FROM a",
        "SELECT * INTO copy FROM city",
        "SELECT * FROM city FOR UPDATE",
        "SELECT * FROM city WHERE id = $1",
    ):
        assert said(check, query), query
    assert said(check, "SELECT * FROM city") == ""


def test_many_threads_share_one_check(check):
    queries = ["SELECT id FROM city", "SELECT di FROM city"] * 16
    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(lambda q: bool(said(check, q)), queries)) == [False, True] * 16


def test_sqlite_takes_double_quotes_as_text_only_where_text_belongs():
    check = SqlExplains("sql", ddl=DDL)
    assert not said(check, 'SELECT id FROM city WHERE name = "York" OR name IN ("Hull", "Bath")')
    assert not said(check, 'SELECT id FROM city WHERE name BETWEEN "A" AND "B"')
    assert "include: name, id" in said(check, 'SELECT id FROM city WHERE "nam" = "York"')
    assert said(check, 'SELECT 1 FROM city a JOIN city b ON a.name = "nmae"')
    assert said(check, 'SELECT id FROM city ORDER BY "size"')


def test_ddl_may_come_from_the_document_but_reaches_no_file(tmp_path):
    check = SqlExplains("sql", ddl=lambda document: document, timeout_seconds=0.2)
    assert not said(check, "SELECT id FROM city", DDL)
    assert said(check, "SELECT id FROM city", "CREATE TABLE other (id)")
    rows = ", ".join(["(VALUES (1), (2), (3), (4), (5), (6), (7), (8), (9))"] * 14)
    for ddl in (
        f"ATTACH '{tmp_path}/new.db' AS new; {DDL}",
        f"{DDL} VACUUM INTO '{tmp_path}/new.db'",
        f"CREATE TABLE slow AS SELECT count(*) FROM {rows}",
        "no DDL",
    ):
        with pytest.raises(Escalate):
            said(check, "SELECT 1", ddl)
    assert not list(tmp_path.iterdir())


def test_a_dump_of_a_schema_is_ddl():
    ddl = f"PRAGMA foreign_keys=OFF; BEGIN; {DDL} CREATE TABLE sqlite_sequence(name,seq); COMMIT;"
    assert not said(SqlExplains("sql", ddl=ddl), "SELECT value FROM city, json_each(name)")


def test_a_missing_or_locked_file_is_unavailable(file):
    with pytest.raises(Unavailable):
        said(SqlExplains("sql", database=f"sqlite:///{file}.absent"), "SELECT 1")
    assert list(file.parent.iterdir()) == [file]
    with closing(sqlite3.connect(file)) as writer, pytest.raises(Unavailable):
        writer.execute("BEGIN EXCLUSIVE")
        check = SqlExplains("sql", database=f"sqlite:///{file}", timeout_seconds=0.4)
        said(check, "SELECT id FROM city")


def test_postgres_runs_nothing(postgres):
    assert not said(SqlExplains("sql", database=postgres), "SELECT nextval('ticket')")
    with psycopg.connect(postgres) as connection:
        assert connection.execute("SELECT is_called FROM ticket").fetchone() == (False,)


def test_slow_planning_is_the_query_s_fault_and_a_lock_is_not(postgres):
    check = SqlExplains("sql", database=postgres, timeout_seconds=0.4)
    with psycopg.connect(postgres) as connection:
        connection.execute(
            "CREATE FUNCTION slow() RETURNS int IMMUTABLE LANGUAGE plpgsql "
            "AS 'BEGIN PERFORM pg_sleep(30); RETURN 1; END'"
        )
        connection.commit()
        assert "too long" in said(check, "SELECT slow()")
        connection.execute("LOCK city")
        with pytest.raises(Unavailable):
            said(check, "SELECT id FROM city")


def test_a_server_that_stops_answering_is_unavailable(postgres):
    with psycopg.connect(postgres) as connection:
        connection.execute(
            "CREATE FUNCTION deaf() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN "
            "PERFORM pg_sleep(30); EXCEPTION WHEN query_canceled THEN PERFORM pg_sleep(30); END'"
        )
    with pytest.raises(Unavailable):
        said(SqlExplains("sql", database=postgres, timeout_seconds=0.2), "SELECT deaf()")


def test_a_refused_login_is_unavailable_and_keeps_the_password(postgres):
    parts = urlsplit(postgres)
    url = parts._replace(netloc=f"stranger:hunter2@{parts.hostname}:{parts.port or 5432}").geturl()
    with pytest.raises(Unavailable, match="refused the login") as failure:
        said(SqlExplains("sql", database=url), "SELECT 1")
    assert "hunter2" not in "".join(format_exception(failure.value))


def test_a_server_that_is_down_is_unavailable():
    with socket.socket() as closed, pytest.raises(Unavailable):
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://127.0.0.1:{closed.getsockname()[1]}/x"
        said(SqlExplains("sql", database=url), "SELECT 1")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ddl": DDL, "database": "sqlite:///a.db"},
        {"ddl": "CREATE TABEL a (b)"},
        {"ddl": ""},
        {"database": "mysql://u:hunter2@127.0.0.1/x"},
        {"database": "postgresql://u:hunter2%zz@127.0.0.1/x"},
    ],
)
def test_a_bad_setting_fails_at_start(options):
    with pytest.raises(SetupError) as failure:
        SqlExplains("sql", **options)
    assert "hunter2" not in "".join(format_exception(failure.value))


def test_the_field_must_be_text():
    with pytest.raises(SetupError, match="not text"):
        SqlExplains("sql", ddl=DDL)._redraft_bind(
            Output({"properties": {"sql": {"type": "integer"}}})
        )
