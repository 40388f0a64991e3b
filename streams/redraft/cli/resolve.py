"""`redraft review resolve`: finds each line's document, judges its record, and sends it."""

import asyncio
import contextlib
import json
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

from redraft.broker.kafka.broker import KafkaBroker
from redraft.broker.values import Message
from redraft.cli.tally import Tally
from redraft.cli.terminal import one_line
from redraft.correction.feedback import describe
from redraft.correction.job import Decision
from redraft.correction.plan import Plan
from redraft.correction.review import origin_of
from redraft.datasets.documents import BadEntry
from redraft.datasets.json_rows import json_array, json_lines
from redraft.datasets.rows import BadRow, Row
from redraft.engine import people
from redraft.formats import cases, queued
from redraft.formats.messages import REVIEWED_BY, Arrival, DeadLetter
from redraft.review.desk import Desk
from redraft.settings import Settings
from redraft.topics import dead_letters, versions

_KEYS = {"id", "origin", "step", "record", "reject", "overrule"}
# A line of `review list --json` may be edited and sent back.
_LISTED = {"time", "reason", "confidence", "document"}
_AT_ONCE = 100


class _Line(NamedTuple):
    where: str
    id: str
    origin: str | None
    step: str | None
    decision: Decision


class _Target(NamedTuple):
    origin: str
    step: str | None
    fetch: Callable[[], Awaitable[tuple[Arrival, str]]]
    # None for a document that waits on `.review`.
    letter: Message | None = None


async def resolve_all(settings: Settings, plan: Plan, path: str, by: str, tally: Tally) -> int:
    """Returns how many decisions the broker confirmed."""
    lines: defaultdict[str, list[_Line]] = defaultdict(list)
    for each in _lines(path, by):
        tally.refuse(each) if isinstance(each, BadEntry) else lines[each.id].append(each)

    async with Desk(KafkaBroker(settings), settings, plan).open() as desk:
        targets = await _targets(desk, lines)

        async def decide(id: str) -> int:
            """One id's lines go in turn, so that the first valid one wins."""
            sent: list[_Target] = []
            for line in lines[id]:
                try:
                    target = _choose(line, targets[id], sent)
                    await _send(desk, target, line.decision)
                    sent.append(target)
                except LookupError as error:
                    tally.refuse(BadEntry(line.where, f"{one_line(id, 80)}: {error}"))
            return len(sent)

        ids, count = list(lines), 0
        for start in range(0, len(ids), _AT_ONCE):
            count += sum(await asyncio.gather(*map(decide, ids[start : start + _AT_ONCE])))
    return count


def _lines(path: str, by: str) -> Iterator[_Line | BadEntry]:
    name, source = ("stdin", sys.stdin.fileno()) if path == "-" else (path, path)
    with open(source, encoding="utf-8-sig", errors="surrogateescape") as file:
        for row in json_array(file) if name.lower().endswith(".json") else json_lines(file):
            if isinstance(row, BadRow):
                yield BadEntry(f"{name}:{row.line}", row.problem)
            elif isinstance(row, Row):
                yield _line(f"{name}:{row.line}", row.fields, by)


def _line(where: str, given: dict[str, Any], by: str) -> _Line | BadEntry:
    fields = {key.strip().lower(): value for key, value in given.items()}
    id, reject, overrule = fields.get("id"), fields.get("reject"), fields.get("overrule") or False
    try:
        json.dumps(given, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return BadEntry(where, "not UTF-8 text: save the file as UTF-8")
    if unknown := sorted(fields.keys() - _KEYS - _LISTED):
        return BadEntry(where, f"{unknown[0]!r} is no key of a decision: put fields under 'record'")
    if not isinstance(id, str | int) or isinstance(id, bool):
        return BadEntry(where, "has no 'id'")
    if (reject is None) == (fields.get("record") is None):
        return BadEntry(where, "needs either 'record' or 'reject', and not both")
    if not (reject is None or (isinstance(reject, str) and reject.strip())):
        return BadEntry(where, "'reject' takes the reason, as text")
    if not isinstance(overrule, bool):
        return BadEntry(where, "'overrule' takes true or false")
    decision = Decision(by=by, record=fields.get("record"), reject=reject, overrule=overrule)
    return _Line(where, str(id).strip(), fields.get("origin"), fields.get("step"), decision)


async def _targets(desk: Desk, ids: Collection[str]) -> defaultdict[str, list[_Target]]:
    targets: defaultdict[str, list[_Target]] = defaultdict(list)
    for case, waiting in desk.log.waiting.items():
        if waiting.id in ids:
            step = cases.step_key(case).partition("#")[0]
            targets[waiting.id].append(_Target(origin_of(case), step, partial(desk.fetch, case)))

    async def open_letter(message: Message, letter: DeadLetter) -> tuple[Arrival, str]:
        if message.header(queued.REPLACES):
            raise LookupError("it is a backfill's, so its id has a record: correct that instead")
        if why := outdated.get(message.origin):
            raise LookupError(f"{why}, and this record would replace a newer one")
        text = letter.document
        if text is None and not letter.is_file:
            with contextlib.suppress(LookupError):
                data = await dead_letters.document(desk.broker, desk.counts, message, letter)
                text = data.decode(errors="replace")
        shown = (
            await desk.archive.shown(desk.plan.name, letter.id, message.origin)
            if desk.archive
            else {}
        )
        return cases.case_of_letter(desk.plan, message, letter, text or "", shown)

    name = desk.plan.name
    gone = await dead_letters.replayed(desk.broker, name, desk.counts)
    async for message, letter in dead_letters.letters(
        desk.broker, name, desk.counts, None, desk.archive
    ):
        is_wanted = letter.id in ids and letter.reason != "erased"
        if is_wanted and (key := dead_letters.replay_key(message)) not in gone:
            gone.add(key)
            opening = partial(open_letter, message, letter)
            targets[letter.id].append(_Target(message.origin, letter.step, opening, message))
    letters = (each.letter for own in targets.values() for each in own if each.letter)
    outdated = await versions.outdated(desk.broker, desk.counts, map(versions.version_of, letters))
    return targets


def _choose(line: _Line, targets: list[_Target], sent: list[_Target]) -> _Target:
    found = [t for t in targets if line.origin in (None, t.origin) and line.step in (None, t.step)]
    # A document that waits is more likely meant than an old letter with the same id.
    found = [each for each in found if not each.letter] or found
    if line.origin is None:
        # A person has already rejected such a letter. Overruling that needs its 'origin'.
        found = [t for t in found if not (t.letter and t.letter.header(REVIEWED_BY))]
    if not found:
        raise LookupError("no such document waits: it may have been decided or replayed")
    if len(origins := sorted({each.origin for each in found})) > 1:
        raise LookupError(
            f"several documents have this id: add 'origin', one of {', '.join(origins[:5])}"
        )
    if found[0] in sent:
        raise LookupError("an earlier line has decided it")
    return found[0]


async def _send(desk: Desk, target: _Target, decision: Decision) -> None:
    # Rejecting a dead letter needs no decision to be sent: it is only marked as resolved.
    if not (target.letter and decision.reject):
        case = await target.fetch()
        if decision.reject is None:
            data, fault = await desk.judge(await desk.opened(*case), decision)
            if fault:
                said = "; ".join(map(describe, people.violations_of(fault)))
                advice = "" if data is None else '. Add "overrule": true to send it all the same'
                raise LookupError(one_line(said, 600) + advice)
        await desk.send(*case, decision)
    if target.letter:
        await dead_letters.set_aside(
            desk.producer, desk.plan.name, target.letter, resolved_by=decision.by
        )
