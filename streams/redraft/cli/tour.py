"""What the demo shows: corrections, and then reviews that the agent learns from."""

import asyncio
import contextlib
import textwrap
from collections.abc import AsyncIterator, Sequence
from importlib.resources import files

import click

from redraft.cli.publish import publish
from redraft.cli.tally import Tally
from redraft.cli.terminal import one_line, say
from redraft.correction.events import Ending, Event, Try
from redraft.correction.faults import ProviderError
from redraft.correction.feedback import describe
from redraft.correction.job import Decision
from redraft.correction.learn import LEARNT
from redraft.correction.plan import Plan
from redraft.correction.prompt import compact
from redraft.datasets.documents import Entry, RowFormat, read
from redraft.review.desk import Desk
from redraft.worker.worker import Worker
from redraft_validators.labels import agrees

_COLOURS = {"validated": "green", "fallback": "cyan", "review": "magenta"}


class Tour:
    def __init__(self, worker: Worker) -> None:
        self.tally = Tally()
        self._worker = worker
        self._endings: asyncio.Queue[Ending] = asyncio.Queue()
        self._lookalike = ""
        worker.runtime.subscribe(self._observe)

    async def show_corrections(self, names: Sequence[str]) -> None:
        rows = {name: self._rows(name) for name in names}
        labels = {row.id: row.fields.get("expected") for own in rows.values() for row in own}
        total = sum([await self._publish(name, own) for name, own in rows.items()])
        say(f"Published {total} documents. Each is shown as it ends.\n")
        for _ in range(total):
            _tell(ending := await self._next())
            self.tally.add(ending)
            if ending.status == "validated":
                _tell_if_wrong(ending, labels[ending.document.id])

    async def show_review(self, plan: Plan, *, has_reviewer: bool) -> None:
        say("A record can pass every check and still be wrong, so this agent has a reviewer.")
        say("Until reviews prove that sure records are right, every record goes to that person.\n")
        async with Desk(self._worker.broker, self._worker.settings, plan).open() as desk:
            for row in self._rows("bookshop"):
                await self._publish(plan.name, [row])
                _tell(ending := await self._next(), self._lookalike)
                if ending.status == "review":
                    if has_reviewer:
                        say("  Decide it on the review screen.")
                    else:
                        say("  The demo plays the reviewer, with the example's label.")
                        await desk.log.catch_up()
                        case = await desk.fetch(next(reversed(desk.log.waiting)))
                        await desk.send(*case, Decision(by="demo", record=row.fields["expected"]))
                    _tell_end(ending := await self._next())
                self.tally.add(ending)

    def _observe(self, event: Event) -> None:
        if isinstance(event, Ending):
            self._endings.put_nowait(event)
        elif isinstance(event, Try) and event.lookalikes:
            self._lookalike = compact(event.lookalikes[0][1])

    def _rows(self, name: str) -> list[Entry]:
        path = str(files("redraft_examples").joinpath(f"{name}.jsonl"))
        found = read(path, RowFormat(), self._worker.settings.max_document_bytes)
        return [each for each in found if isinstance(each, Entry)]

    async def _publish(self, name: str, rows: list[Entry]) -> int:
        async def source() -> AsyncIterator[Entry]:
            for row in rows:
                yield row

        return await publish(self._worker.settings, name, source(), Tally())

    async def _next(self) -> Ending:
        """The next ending. Unlike a worker, the demo does not wait for a bad key to be fixed."""
        worker = self._worker
        while True:
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(self._endings.get(), 0.2)
            is_paused = any(each.fault for each in worker.runtime.provider.breakers)
            for condition, detail in map(worker.conditions.of, worker.plans):
                if condition in ("held", "provider") and is_paused:
                    raise ProviderError(detail)


def _tell(ending: Ending, lookalike: str = "") -> None:
    click.secho(one_line(ending.document.id, 80), bold=True)
    say(textwrap.indent(textwrap.fill(one_line(ending.document, 280), 96), "  | "))
    if ending.model == LEARNT:
        click.secho(
            "  read with no call: the reviews have taught where the values stand", fg="green"
        )
    elif lookalike:
        say(f"  shown the most alike labelled document: {one_line(lookalike, 200)}")
    for number, attempt in enumerate(ending.history, 1):
        say(f"  attempt {number}: {one_line(attempt.answer or '', 200)}")
        for line in map(describe, attempt.violations):
            click.secho(f"    feedback: {one_line(line, 240)}", fg="yellow")
    if ending.confidence is not None:
        fields = (f"{path} {each['confidence']:.0%}" for path, each in ending.evidence.items())
        say(f"  confidence {ending.confidence:.0%}: {', '.join(fields)}")
    _tell_end(ending)


def _tell_if_wrong(ending: Ending, label: object) -> None:
    """An example has no label if its document lacks a value."""
    if not (label and agrees(ending.data, label)):
        right = f"The right one is {compact(label)}" if label else "The document lacks a value"
        click.secho(f"  That record passed every check, and is wrong. {right}.\n", fg="red")


def _tell_end(ending: Ending) -> None:
    why = ending.reason or (ending.reviewed_by and f"reviewed by {ending.reviewed_by}")
    record = "" if ending.data is None else f" {one_line(compact(ending.data), 240)}"
    where = f"{ending.agent}.{ending.status}{f' ({why})' if why else ''}"
    gap = "" if ending.status == "review" else "\n"
    click.secho(f"  -> {where}{record}{gap}", fg=_COLOURS.get(ending.status, "red"))
