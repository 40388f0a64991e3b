"""The driver without Kafka, where a hop is a turn of a loop."""

import asyncio
import contextlib
import itertools
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import replace
from pathlib import Path
from typing import Any

from redraft import host
from redraft.archive.values import Known, Write
from redraft.budget.budget import limits
from redraft.budget.memory import MemoryBucket
from redraft.correction import intake
from redraft.correction.document import Document
from redraft.correction.events import Ending
from redraft.correction.faults import Fault, ProviderError
from redraft.correction.job import Job
from redraft.correction.pieces import parent_in, pieces_of
from redraft.correction.plan import Plan
from redraft.correction.waits import jittered
from redraft.engine import archiving
from redraft.engine.file_text import Reading
from redraft.engine.journal import Journal
from redraft.engine.life import to_the_end
from redraft.engine.runtime import Runtime
from redraft.model.kept import KeptAnswers
from redraft.model.lease import Lease
from redraft.model.provider import LearntHabits
from redraft.settings import Settings
from redraft.store import StoreDown
from redraft_validators import Unavailable
from redraft_validators.once import made_once

log = logging.getLogger(__name__)

_READ_TRIES = 7

# What was spent and learnt lasts as long as the process. Connections last while a session is open
# or runs overlap, because a library has no other moment at which to close them.
_bucket = made_once(MemoryBucket)
_learnt: LearntHabits = {}
_runtimes: dict[tuple[asyncio.AbstractEventLoop, str], Runtime] = {}
_users: Counter[Runtime] = Counter()


@contextlib.asynccontextmanager
async def shared_runtime(
    group: str,
    api_key: Callable[[], object] | None = None,
    kept: KeptAnswers | None = None,
    *,
    is_trial: bool = False,
) -> AsyncIterator[Runtime]:
    """The runtime that all of this loop's overlapping users share. The first one makes it."""
    key = (asyncio.get_running_loop(), group)
    if key not in _runtimes:
        settings = Settings.load()
        bucket = _bucket(limits(settings))
        _runtimes[key] = Runtime(
            settings,
            settings.group or group,
            bucket,
            _learnt,
            is_worker=False,
            api_key=api_key,
            kept=kept,
            is_trial=is_trial,
        )
    runtime = _runtimes[key]
    _users[runtime] += 1
    try:
        yield runtime
    finally:
        _users[runtime] -= 1
        if not _users[runtime]:
            del _users[runtime], _runtimes[key]
            await runtime.close()


class SharedLease(Lease):
    """A lease for many runs. Once it is stopped, none of them starts more work."""

    is_stopped = False
    # How many calls had their slot and were then stopped.
    unstarted = 0

    async def may_start(self, *, is_call: bool) -> None:
        if self.is_stopped:
            self.unstarted += is_call
            await asyncio.Event().wait()


async def run(
    plan: Plan,
    document: Document,
    runtime: Runtime,
    lease: Lease | None = None,
    file: bytes | Path | None = None,
    origin: str | None = None,
) -> Ending:
    """Take a document to its end. Its text is that of `file`, if there is one.

    The caller must have called `runtime.lines(plan)`, which checks the set-up.
    """
    with runtime.tracing.working_on(plan.name, list(document.headers.items())):
        return await _run(plan, document, runtime, lease or Lease(), file, origin or host.token())


async def read(
    plan: Plan, document: Document, runtime: Runtime, file: bytes | Path | None
) -> Reading:
    most = plan.max_bytes(runtime.settings.max_document_bytes)
    if file is None:
        try:
            return Reading(document, fault=intake.fault_in(document, len(document.encode()), most))
        except UnicodeEncodeError:
            said = "the document is not UTF-8 text: it holds a lone surrogate"
            return Reading(document, fault=Fault("unreadable", said))
    for tries in itertools.count(1):
        try:
            return await runtime.files.read(plan, file, document.headers, Lease())
        except (StoreDown, Unavailable) as error:
            if tries == _READ_TRIES:
                said = str(error) if isinstance(error, StoreDown) else "load is unavailable"
                raise ProviderError(said) from None
            await asyncio.sleep(jittered(tries, 0.25, 10))
    raise AssertionError


async def _run(
    plan: Plan,
    document: Document,
    runtime: Runtime,
    lease: Lease,
    file: bytes | Path | None,
    origin: str,
) -> Ending:
    kinds = [] if runtime.is_trial else plan.destinations
    for kind in kinds:
        runtime.lines(kind)
    if archive := runtime.archive:
        for each in (plan, *kinds):
            await archive.expire(each.name)
            archive.introduce(each.name, Known.of(each))
        await archive.until_fresh()
    began_at = int(host.now() * 1000)
    text, layout, sha256, fault = await read(plan, document, runtime, file)
    document = document if file is None else document._with(text, layout=layout)
    job = Job(id=document.id, document=document, attempts=0, origin=origin, layout=layout)
    job.read_epoch, job.sha256 = began_at, sha256
    job.is_file = file is not None and bool(layout or plan.load)
    ending = await _to_the_end(plan, job, runtime, lease, fault)
    if not (kinds and ending.status == "validated"):
        return ending

    def run_piece(kind: Plan, piece: Job) -> Coroutine[Any, Any, Ending]:
        most = kind.max_bytes(runtime.settings.max_document_bytes)
        return _to_the_end(kind, piece, runtime, lease, intake.fault_in_piece(piece.document, most))

    ended = await _all([run_piece(*each) for each in pieces_of(plan, job, ending.data)])
    return replace(ending, pieces={each.document.id: each for each in ended})


async def _all(runs: list[Coroutine[Any, Any, Ending]]) -> list[Ending]:
    """Unlike `together`, it waits for the cancelled runs to undo their steps before it raises."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in runs]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [each.result() for each in tasks]


async def _to_the_end(
    plan: Plan, fresh: Job, runtime: Runtime, lease: Lease, fault: Fault | None
) -> Ending:
    job, journal = fresh, runtime.journal
    if journal and not fault:
        job = await _resumed(plan, fresh, runtime, journal)
        # A resumed run has the same origin, and a new read epoch.
        job.read_epoch, job.sha256, job.is_file = fresh.read_epoch, fresh.sha256, fresh.is_file
    try:
        ending = await to_the_end(plan, job, runtime, lease, fault)
    except (ProviderError, asyncio.CancelledError):
        # The run may never go on, so what the job has done is undone now.
        await _stop(plan, job, runtime)
        raise
    runtime.emit(ending := await _archived(plan, job, ending, runtime))
    if journal and not fault and parent_in(job.document.headers):
        journal.save(job)  # A piece's result is written only once all its siblings have ended.
    return ending


async def _archived(plan: Plan, job: Job, ending: Ending, runtime: Runtime) -> Ending:
    if not runtime.archive:
        return ending
    ended = archiving.ended_of(plan, job, ending)
    try:
        written = await runtime.archive.keep(
            Write(archiving.original_of(plan, job), job.unarchived, ended)
        )
    except ProviderError:
        await _stop(plan, job, runtime)
        raise
    return plan.erased(job) if written == "erased" else ending


async def _resumed(plan: Plan, fresh: Job, runtime: Runtime, journal: Journal) -> Job:
    if not (job := journal.recall(fresh)):
        journal.save(fresh)
        return fresh
    if any(each.reason == "interrupted" for each in job.progress.values()):
        job = await _stop(plan, job, runtime)
    plan.mark_may_have_run(job)
    return job


async def _stop(plan: Plan, job: Job, runtime: Runtime) -> Job:
    """Undo a job. Returns the job with which a later run starts again."""
    stopped = Fault("interrupted", "the run was stopped")
    ending = await to_the_end(plan, job, runtime, Lease(), stopped)
    if left := [key for key, error in ending.undo.items() if error]:
        log.critical("%r was stopped, and these are not undone: %s", job.id, ", ".join(left))
    again = plan.started_again(job, ending)
    if runtime.journal:
        runtime.journal.save(again)
    return again
