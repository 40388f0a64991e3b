"""Answers kept on disk by their request, so that `eval` or a resumed run pays for none twice."""

import hashlib
import json
import sqlite3
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

from redraft.correction.events import Call
from redraft.correction.job import StepProgress, Usage
from redraft.correction.prompt import Question
from redraft.model.dialect import Request
from redraft.model.line import Line
from redraft.model.reply import answer_fault
from redraft_validators import SetupError

# Raise it when a row can no longer be read. Users then pay for their kept answers again.
_FORMAT = 1


class KeptAnswers:
    def __init__(self, place: Path | sqlite3.Connection, *, fresh: bool) -> None:
        self.reused = 0
        self._is_fresh = fresh
        name = str(place)
        try:
            if isinstance(place, Path):
                place = sqlite3.connect(place, isolation_level=None)
            self._database = place
            self._database.execute("pragma synchronous = off")
            self._database.execute("create table if not exists answer (key primary key, json)")
        except sqlite3.Error as error:
            raise SetupError(f"cannot keep answers in {name} ({error}): change --cache") from None

    @property
    def count(self) -> int:
        return int(self._database.execute("select count(*) from answer").fetchone()[0])

    def clear(self) -> None:
        self._database.execute("delete from answer")

    def loaded(self, sha256: str) -> Any:
        """What a `load` gave for that file, or None."""
        found = self._database.execute("select json from answer where key = ?", [sha256]).fetchone()
        return json.loads(found[0]) if found and not self._is_fresh else None

    def put_loaded(self, sha256: str, given: object) -> None:
        values = [sha256, json.dumps(given)]
        self._database.execute("insert or replace into answer values (?, ?)", values)

    def get(
        self, line: Line, question: Question, progress: StepProgress, request: Request
    ) -> Call | None:
        key = _key(line, question, progress, request)
        found = self._database.execute("select json from answer where key = ?", [key]).fetchone()
        if self._is_fresh or not found:
            return None
        self.reused += 1
        row = json.loads(found[0])
        flaws = {name: row[name] for name in ("refused", "cut_off", "only_reasoning")}
        call = Call(
            answer=row["text"],
            fault=answer_fault(row["text"], **flaws, thinking=row.get("thinking", False)),
            billed=row["billed"],
            usage=Usage(*row.get("usage") or [row["prompt_tokens"]]),
            served_by=row.get("served_by"),
            doubts=row.get("doubts"),
            terms=tuple(map(tuple, row.get("terms", ()))),
        )
        call = line.endpoint.priced(call, request)
        return call._replace(output_limit=row.get("output_limit", question.max_output_tokens))

    def put(
        self, line: Line, question: Question, progress: StepProgress, request: Request, call: Call
    ) -> None:
        cause = call.fault and call.fault.cause
        row = {
            "text": call.answer,
            "billed": call.billed,
            "usage": astuple(call.usage),
            "served_by": call.served_by,
            "doubts": call.doubts,
            "terms": call.terms,
            "refused": cause == "escalated",
            "cut_off": cause in ("cut_off", "ran_away", "still_thinking"),
            "thinking": cause == "still_thinking",
            "output_limit": call.output_limit,
            "only_reasoning": cause == "invalid",
        }
        values = [_key(line, question, progress, request), json.dumps(row)]
        self._database.execute("insert or replace into answer values (?, ?)", values)


def _key(line: Line, question: Question, progress: StepProgress, request: Request) -> bytes:
    # A limit that was learnt depends on which documents came first, so it is left out.
    own = replace(question, output_cap=question.task.max_output_tokens << progress.cut_offs)
    # The manner is fixed too, so that the keys that earlier releases wrote still match.
    manner = replace(line.endpoint.manner, mark=None, takes_temperature=True)
    body, server = line.request(own, request.dialect, manner).body, line.endpoint.name
    # A later attempt may send the very same request, and must get an answer of its own.
    turn = f"{_FORMAT} {server} {progress.attempts} {progress.blame if progress.unchecked else 0} "
    return hashlib.sha256(turn.encode() + body).digest()
