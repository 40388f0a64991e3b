"""Answers kept on disk by their request, so that `redraft eval` pays for none twice."""

import hashlib
import json
import sqlite3
from dataclasses import asdict
from pathlib import Path

from redraft.correction.job import Mark
from redraft.model.reply import Answer
from redraft_validators import SetupError

# Raise it when `Answer` changes.
_FORMAT = 1


class KeptAnswers:
    def __init__(self, path: Path, *, fresh: bool) -> None:
        self.reused = 0
        self._is_fresh = fresh
        try:
            self._database = sqlite3.connect(path, isolation_level=None)
            self._database.execute("pragma synchronous = off")
            self._database.execute("create table if not exists answer (key primary key, json)")
        except sqlite3.Error as error:
            raise SetupError(f"cannot keep answers in {path} ({error}): change --cache") from None

    @staticmethod
    def key(server: str, mark: Mark, request: bytes) -> bytes:
        # A later attempt may send the very same request, and must get an answer of its own.
        turn = f"{_FORMAT} {server} {mark.attempts} {mark.strikes if mark.unchecked else 0} "
        return hashlib.sha256(turn.encode() + request).digest()

    def get(self, key: bytes) -> Answer | None:
        if self._is_fresh:
            return None
        row = self._database.execute("select json from answer where key = ?", [key]).fetchone()
        self.reused += row is not None
        return Answer(**json.loads(row[0])) if row else None

    def put(self, key: bytes, answer: Answer) -> None:
        values = [key, json.dumps(asdict(answer))]
        self._database.execute("insert or replace into answer values (?, ?)", values)
