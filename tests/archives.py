"""An archive of a test's own, read with each database's own driver."""

import contextlib
import json
import sqlite3

import psycopg
import pytest

from redraft.archive import opening

on_both = pytest.mark.parametrize("archive", ["sqlite", "postgres"], indirect=True)
on_postgres = pytest.mark.parametrize("archive", ["postgres"], indirect=True)


class Archive:
    def __init__(self, name, folder, server=None):
        self.name, self.server, self.file = name, server, folder / "archive.db"
        self.url = f"{server.rpartition('/')[0]}/{name}" if server else f"sqlite:///{self.file}"

    def __enter__(self):
        self.administer(f"create database {self.name}")
        return self

    def __exit__(self, *_):
        for database in opening._database._values.values():
            database.close()
        opening._database.clear()
        self.administer(f"drop database {self.name} with (force)")

    def administer(self, command):
        if self.server:
            with psycopg.connect(self.server, autocommit=True) as connection:
                connection.execute(command)

    def connect(self):
        if self.server:
            return psycopg.connect(self.url, autocommit=True)
        return contextlib.closing(sqlite3.connect(self.file, isolation_level=None))

    def rows(self, query):
        with self.connect() as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else []

    def records(self):
        """By id."""
        rows = self.rows("select id, cast(record as text) from redraft_records")
        return {id: json.loads(record or "null") for id, record in rows}

    @property
    def dump(self):
        """All that it holds. For SQLite, that is every byte of its files."""
        if not self.server:
            files = self.file.parent.glob(f"{self.file.name}*")
            return "".join(each.read_bytes().decode(errors="replace") for each in files)
        tables = self.rows("select tablename from pg_tables where schemaname = 'public'")
        return str([self.rows(f"select * from {name}") for (name,) in tables])
