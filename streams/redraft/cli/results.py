"""`redraft run --out`: a journal of what has ended, and the file that is written from it."""

import contextlib
import hashlib
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from redraft import host
from redraft.cli.tally import line_of, quotes_of
from redraft.correction.events import Ending
from redraft.correction.plan import Plan
from redraft.datasets import sheets
from redraft.datasets.columns import QUOTES
from redraft.datasets.documents import Entry
from redraft.engine.journal import Journal
from redraft.model.kept import KeptAnswers
from redraft_validators import SetupError

_TABLES = """
    pragma locking_mode = exclusive;
    pragma journal_mode = wal;
    pragma synchronous = off;
    create table if not exists run (agent, is_finished);
    create table if not exists identity (run, shape, prompts);
    create table if not exists ended (key primary key, digest, place, line);
"""


class Results:
    def __init__(self, out: Path, plan: Plan, *, resume: bool, evidence: bool) -> None:
        self.skipped = 0
        self._out, self._plan, self._evidence = out, plan, evidence
        self._write = sheets.writer_for(out)
        self._formats = tuple(x for each in (plan, *plan.destinations) for x in each.formats)
        if not out.parent.is_dir():
            raise SetupError(f"there is no folder {out.parent}")
        journal = out.with_name(f".{out.name}.redraft")
        if resume and out.exists() and not journal.exists():
            raise SetupError(
                f"{out} cannot be resumed without {journal.name}: choose another --out"
            )
        try:
            self._database = sqlite3.connect(journal, isolation_level=None, timeout=0)
            self._database.executescript(_TABLES)
            agent, is_finished = self._database.execute("select * from run").fetchone() or (None, 1)
        except sqlite3.Error as error:
            raise SetupError(f"cannot keep {journal} ({error}): is another run using it?") from None
        if not (resume or is_finished):
            raise SetupError(
                f"a run to {out} was stopped: add --resume to go on, "
                f"or delete {journal} to start again"
            )
        if resume and agent not in (None, plan.name):
            raise SetupError(f"{out} holds the records of {agent}: choose another --out")
        known = self._database.execute("select * from identity").fetchone() if resume else None
        self._identity = known[0] if known else host.token(), *_fingerprints(plan)
        if known and known[1] != self._identity[1]:
            raise SetupError(
                f"the app has changed its fields or steps since {out} was begun, so its records "
                f"would not match: choose another --out, or delete {journal} and drop --resume"
            )
        self.has_new_prompts = bool(known and known[2] != self._identity[2])
        self.journal = Journal(self._database, self._begin)
        self.kept = KeptAnswers(self._database, fresh=False)
        self._resumes = resume
        self._has_begun = False
        self._live: TextIO | None = None
        if resume:
            self._begin()
        self._seen: Counter[str] = Counter()
        self._keys: dict[int, tuple[str, str, int]] = {}
        self._place = 0

    def _begin(self) -> None:
        """A run that fails before this leaves the last one's results as they are."""
        if self._has_begun:
            return
        self._has_begun = True
        if not self._resumes:
            self._database.execute("delete from ended")
            self.journal.clear()
        self._database.execute("delete from identity")
        self._database.execute("insert into identity values (?, ?, ?)", self._identity)
        self._database.execute("delete from run")
        self._database.execute("insert into run values (?, 0)", [self._plan.name])
        # JSON Lines can be followed as it grows. The others are written at the end.
        if self._write is sheets.write_json_lines:
            self._write(self._out, self._lines, self._formats)
            self._live = self._out.open("a", encoding="utf-8")

    def is_wanted(self, entry: Entry) -> bool:
        """False if an earlier run ended a document with this id and this content."""
        self._place += 1
        # A file is the same file however its folder is spelt.
        name = os.path.abspath(entry.id) if entry.id == entry.where else entry.id
        self._seen[name] += 1
        key, digest = f"{self._seen[name]} {name}", _digest(entry)
        found = self._database.execute("select digest from ended where key = ?", [key]).fetchone()
        if found == (digest,) and self._resumes:
            self._database.execute("update ended set place = ? where key = ?", [self._place, key])
            self.skipped += 1
            return False
        self._keys[id(entry)] = key, digest, self._place
        return True

    def origin_of(self, entry: Entry) -> str:
        """It stays the same in a resumed run, so that steps get the same idempotency keys."""
        key, digest, _ = self._keys[id(entry)]
        name = f"{self._identity[0]} {digest} {key}".encode(errors="replace")
        return hashlib.sha256(name).hexdigest()[:32]

    def add(self, entry: Entry, ending: Ending) -> None:
        self._begin()
        key, digest, place = self._keys.pop(id(entry))
        line = "\n".join(json.dumps(self._line_of(x), ensure_ascii=False) for x in ending.family)
        # With no digest, a resumed run tries the file again: a new extra or limit may help.
        digest = (
            "" if ending.reason in ("unreadable", "too_large") and not ending.tokens else digest
        )
        values = [key, digest, place, line]
        self._database.execute("insert or replace into ended values (?, ?, ?, ?)", values)
        for each in ending.family:
            self.journal.forget(each.origin)
        if self._live:
            print(line, file=self._live, flush=True)

    def _line_of(self, ending: Ending) -> dict[str, Any]:
        line = line_of(ending, evidence=self._evidence)
        has_quotes = self._evidence and sheets.takes_quotes(self._write)
        return line | ({QUOTES: quotes_of(ending, ending.document)} if has_quotes else {})

    def close(self, *, is_finished: bool) -> None:
        """Write the file, in the order of the input."""
        if not (is_finished or self._has_begun or self.kept.count):
            self._database.close()
            return
        self._begin()
        if self._live:
            self._live.close()
        partial = self._out.with_name(f".{self._out.name}.partial")
        self._write(partial, self._lines, self._formats)
        partial.replace(self._out)
        # A run that paid for nothing leaves nothing to resume.
        if is_finished or not (self.kept.count or self.journal.count or any(self._lines())):
            self._database.execute("update run set is_finished = 1")
            self.kept.clear()
        self._database.close()

    def _lines(self) -> Iterator[dict[str, Any]]:
        for (line,) in self._database.execute("select line from ended order by place"):
            yield from map(json.loads, line.split("\n"))


def _fingerprints(plan: Plan) -> tuple[str, str]:
    """One of the records' fields and steps, and one of the prompts."""
    plans = plan, *plan.destinations
    tasks = [task for each in plans for task in each.tasks]
    shape = json.dumps([*(x.fingerprint for x in plans), *(x.output.wire_schema for x in tasks)])
    return hashlib.sha256(shape.encode()).hexdigest(), " ".join(each.version for each in tasks)


def _digest(entry: Entry) -> str:
    if entry.path:
        with contextlib.suppress(OSError), entry.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(entry.text.encode()).hexdigest()
