"""Keeps a workflow's job between hops where no topic does, so that a stopped run can go on."""

import sqlite3
from collections.abc import Callable
from dataclasses import replace

from redraft.correction.job import JOB, Job, json_of, without_document


class Journal:
    def __init__(self, database: sqlite3.Connection, before_writing: Callable[[], None]) -> None:
        self._database = database
        self._before_writing = before_writing
        database.execute("create table if not exists begun (origin primary key, job)")

    @property
    def count(self) -> int:
        return int(self._database.execute("select count(*) from begun").fetchone()[0])

    def save(self, job: Job) -> None:
        self._before_writing()
        values = [job.origin, json_of(without_document(job))]
        self._database.execute("insert or replace into begun values (?, ?)", values)

    def recall(self, fresh: Job) -> Job | None:
        """The job as an earlier run left it."""
        query = "select job from begun where origin = ?"
        if not (found := self._database.execute(query, [fresh.origin]).fetchone()):
            return None
        return replace(JOB.validate_json(found[0]), document=fresh.document, layout=fresh.layout)

    def forget(self, origin: str) -> None:
        self._database.execute("delete from begun where origin = ?", [origin])

    def clear(self) -> None:
        self._database.execute("delete from begun")
