"""Runs a stream of documents with no broker, many at a time."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

import click

from redraft.app import App
from redraft.cli import running
from redraft.cli.loading import opened
from redraft.cli.tally import Tally
from redraft.correction.document import Document
from redraft.correction.events import Ending
from redraft.correction.intake import MAX_HELD_BYTES, SPARE_DOCUMENTS
from redraft.correction.phrases import plural
from redraft.correction.plan import Plan
from redraft.datasets.documents import BadEntry, Entry
from redraft.engine import local
from redraft.engine.runtime import Runtime
from redraft.model.kept import KeptAnswers
from redraft.model.lease import Lease

if TYPE_CHECKING:
    from redraft.cli.shadow import Shadow

# After a fatal error or Ctrl-C, answers that are already paid for get this long to arrive.
_GRACE_SECONDS = 2


async def run_all(
    app: App,
    plan: Plan,
    source: AsyncIterator[Entry | BadEntry],
    tally: Tally,
    on_end: Callable[[Entry, Ending], None],
    kept: KeptAnswers | None = None,
    *,
    prepare: Callable[[Runtime], None],
    origin_of: Callable[[Entry], str | None] | None = None,
    is_trial: bool = False,
    shadow: "Shadow | None" = None,
) -> None:
    """`prepare` is given the runtime before the first document."""
    stop = running.stop_signal()
    tasks: set[asyncio.Task[None]] = set()
    errors: list[Exception] = []
    room = asyncio.Event()
    held_chars = 0

    shared = local.shared_runtime(app.name, app._api_key, kept, is_trial=is_trial)
    async with (
        shared as runtime,
        opened(app, runtime.settings, stop),
        shadow.open(runtime) if shadow else contextlib.nullcontext(),
    ):
        runtime.lines(plan)
        prepare(runtime)
        lease = local.SharedLease()

        async def run(entry: Entry, runtime: Runtime, lease: Lease) -> Ending:
            document, origin = (
                Document(entry.text, id=entry.id),
                origin_of(entry) if origin_of else None,
            )
            return await local.run(plan, document, runtime, lease, entry.path, origin)

        async def work(entry: Entry) -> None:
            nonlocal held_chars
            try:
                on_end(entry, await (shadow.run if shadow else run)(entry, runtime, lease))
            except Exception as error:
                errors.append(error)
                stop.set()
            finally:
                held_chars -= _size(entry)

        def finished(task: asyncio.Task[None]) -> None:
            tasks.discard(task)
            room.set()

        async def feed() -> None:
            nonlocal held_chars
            count = 0
            async for each in source:
                if isinstance(each, BadEntry):
                    tally.refuse(each)
                    continue
                count += 1
                held_chars += _size(each)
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
        with tally.showing(), tally.noting("redraft.model.habits", "redraft.engine.file_text"):
            said = None
            while not (feeding.done() or stopping.done()):
                await asyncio.wait([feeding, stopping], timeout=5, return_when="FIRST_COMPLETED")
                if (why := _waiting(runtime, plan)) not in (said, None) and not stop.is_set():
                    tally.note(f"Waiting: {why}")
                    said = why
            lease.is_stopped = True
            stopping.cancel()
            feeding.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await feeding
            await _let_answers_arrive(runtime, lease, tally, are_kept=bool(kept and not errors))
            if tasks:
                await asyncio.wait(tasks, timeout=0.1)
            for task in tasks:
                task.cancel()
            if tasks:
                # A workflow undoes its finished steps first.
                await asyncio.wait(tasks)
        was_stopped = stop.is_set()
    if errors:
        raise errors[0]
    if was_stopped:
        raise click.Abort


async def _let_answers_arrive(
    runtime: Runtime, lease: local.SharedLease, tally: Tally, *, are_kept: bool
) -> None:
    """Wait for all calls in flight if their answers will be kept, and else only briefly."""

    def in_flight() -> int:
        return runtime.provider.in_flight - lease.unstarted

    if are_kept and in_flight():
        tally.note(f"Waiting for {plural(in_flight(), 'call')}. Ctrl-C again leaves them.")
    with contextlib.suppress(TimeoutError):
        # A call ends by its own time-out.
        async with asyncio.timeout(None if are_kept else _GRACE_SECONDS):
            while in_flight() > 0:
                await asyncio.sleep(0.05)


def _size(entry: Entry) -> int:
    """A file's text is not known yet, so it counts as a long one."""
    return 2**17 if entry.path else len(entry.text)


def _waiting(runtime: Runtime, plan: Plan) -> str | None:
    if cap := runtime.budget.cap_reached(plan.name):
        return cap
    if runtime.budget.tenants.is_waiting(plan.name, b"", correction=False):
        return 'rows have no tenant, so they share the limits of "*" in REDRAFT_TENANT_LIMITS'
    reasons = (breaker.reason for breaker in runtime.provider.breakers)
    reason = next(filter(None, reasons), runtime.budget.outage)
    reason = reason or (runtime.archive and runtime.archive.outage) or None
    return reason and runtime.settings.redact(reason)
