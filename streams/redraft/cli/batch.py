"""Takes a stream of documents to their ends with no broker, many at a time."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

import click

from redraft.cli import running
from redraft.cli.tally import Tally
from redraft.correction.intake import MAX_HELD_BYTES, SPARE_DOCUMENTS
from redraft.correction.job import End
from redraft.correction.route import Route
from redraft.engine import local
from redraft.engine.runtime import Runtime
from redraft.files.documents import Document, Problem
from redraft.model.kept import KeptAnswers

# After a fatal error or Ctrl-C, answers that are already paid for get this long to arrive.
_GRACE_SECONDS = 2


async def run_all(
    route: Route,
    group: str,
    source: AsyncIterator[Document | Problem],
    tally: Tally,
    on_end: Callable[[Document, End], None],
    kept: KeptAnswers | None = None,
) -> None:
    stop = running.stop_signal()
    tasks: set[asyncio.Task[None]] = set()
    errors: list[Exception] = []
    room = asyncio.Event()
    held_chars = 0

    async with local.shared_runtime(group) as runtime:
        runtime.endpoints(route)
        runtime.provider.kept = kept
        ticket = local.Stop()

        async def work(document: Document) -> None:
            nonlocal held_chars
            try:
                on_end(
                    document, await local.run(route, document.text, runtime, document.id, ticket)
                )
            except Exception as error:
                errors.append(error)
                stop.set()
            finally:
                held_chars -= len(document.text)

        def finished(task: asyncio.Task[None]) -> None:
            tasks.discard(task)
            room.set()

        async def feed() -> None:
            nonlocal held_chars
            count = 0
            async for each in source:
                if isinstance(each, Problem):
                    tally.refuse(each)
                    continue
                count += 1
                held_chars += len(each.text)
                task = asyncio.create_task(work(each))
                tasks.add(task)
                task.add_done_callback(finished)
                while (
                    len(tasks) >= runtime.provider.limit + SPARE_DOCUMENTS
                    or held_chars > MAX_HELD_BYTES
                ):
                    room.clear()
                    await room.wait()
            tally.expect(count)
            if tasks:
                await asyncio.wait(tasks)

        feeding, stopping = asyncio.create_task(feed()), asyncio.create_task(stop.wait())
        with tally.showing():
            said = None
            while not (feeding.done() or stopping.done()):
                await asyncio.wait([feeding, stopping], timeout=5, return_when="FIRST_COMPLETED")
                if (why := _waiting(runtime)) not in (said, None) and not stop.is_set():
                    tally.note(f"Waiting: {why}")
                    said = why
            ticket.is_set = True
            stopping.cancel()
            feeding.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await feeding
            deadline = asyncio.get_running_loop().time() + _GRACE_SECONDS
            while runtime.provider.in_flight and asyncio.get_running_loop().time() < deadline:
                await asyncio.sleep(0.05)
            if tasks:
                await asyncio.wait(tasks, timeout=0.1)
            for task in tasks:
                task.cancel()
            if tasks:
                # A workflow undoes its finished steps first.
                await asyncio.wait(tasks)
    if errors:
        raise errors[0]
    if stop.is_set():
        raise click.Abort


def _waiting(runtime: Runtime) -> str | None:
    if runtime.budget.is_empty and runtime.budget.is_day_spent:
        return "today's REDRAFT_TOKENS_PER_DAY is spent; work resumes at 00:00 UTC"
    reasons = (breaker.reason for breaker in runtime.provider.breakers)
    reason = next(filter(None, reasons), runtime.budget.outage)
    return reason and runtime.settings.redact(reason)
