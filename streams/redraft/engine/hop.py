"""The life of a document, one hop at a time.

A hop runs each step that is due once, notes what came of it, lets the handlers speak on each
failure, and says where the job goes next. It ends after one round of paid work, so that the
message which it writes saves that work before more begins.
"""

import asyncio
import time
from dataclasses import replace

from redraft.correction import decide, history
from redraft.correction.events import Failed, Passed, Wrong
from redraft.correction.job import Hop, Job, Mark, Onward
from redraft.correction.route import Move, Route
from redraft.correction.steps import Decision
from redraft.correction.task import Task
from redraft.engine import user_code, verdicts
from redraft.engine.agent_try import try_agent
from redraft.engine.runtime import Report, Runtime
from redraft.engine.step_try import try_step
from redraft.engine.tried import Tried
from redraft.model.ticket import Ticket


async def advance(route: Route, job: Job, runtime: Runtime, ticket: Ticket) -> Hop:
    """Take `job` one hop, updating it in place. Only `ProviderError` is raised on purpose."""
    route.adopt(job)
    worked = False
    last: Tried | None = None
    while moves := route.due(job.marks):
        now = time.time()
        marks = [job.marks.setdefault(move.key, Mark(step=move.step.name)) for move in moves]
        ready = [move for move, mark in zip(moves, marks, strict=True) if mark.not_before <= now]
        decisions = [move for move in ready if isinstance(move.step, Decision)]
        batch = decisions or ([] if worked else ready)
        if not batch:
            job.not_before = min(mark.not_before for mark in marks)
            job.state = job.state and user_code.as_json(job.state, "state")
            if job.not_before:
                job.waits += 1
                return Onward("backoff")
            job.hop, job.waits = job.hop + 1, 0
            return Onward("retry")
        worked = worked or not decisions
        last = await _round(batch, route, job, runtime, ticket)

    end = route.end(job)
    if route.is_lone and last and isinstance(last.event, Passed):
        return replace(end, outcome=replace(end.outcome, record=last.event.record))
    return end


async def _round(
    moves: list[Move], route: Route, job: Job, runtime: Runtime, ticket: Ticket
) -> Tried:
    async def run(move: Move) -> tuple[Tried, float, bool]:
        started = time.monotonic()
        is_correction = bool(job.marks[move.key].feedback)
        if isinstance(move.step, Task):
            alone = len(moves) == 1
            tried = await try_agent(move.step, move, route, job, runtime, ticket, alone=alone)
        else:
            tried = await try_step(move.step, move, route, job, runtime, ticket)
        return _note(tried, move, job, runtime), time.monotonic() - started, is_correction

    # Every branch is noted before any handler runs, so that each handler sees all the errors.
    if len(moves) == 1:
        results = [await run(moves[0])]
    else:
        tasks = [asyncio.create_task(run(move)) for move in moves]
        try:
            results = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
    for move, (tried, seconds, is_correction) in zip(moves, results, strict=True):
        if isinstance(tried.event, Wrong | Failed):
            job.marks[move.key] = await _handle(tried.event, move, route, job, runtime)
        mark = job.marks[move.key]
        runtime.on_report(Report(route, job, move, mark, tried, seconds, is_correction))
    return tried


def _note(tried: Tried, move: Move, job: Job, runtime: Runtime) -> Tried:
    redact = runtime.settings.redact
    mark = job.marks.pop(move.key)
    event = history.safe(decide.blame(mark, tried.event), redact)
    mark = decide.note(move.step, mark, event, tried.attempt, time.time())
    error = redact(user_code.trace(event.error)) if isinstance(event, Failed) else None
    job.marks[move.key] = history.remember(job, move, mark, event, tried.attempt, error, redact)
    job.tokens += tried.tokens
    return replace(tried, event=event)


async def _handle(
    event: Wrong | Failed, move: Move, route: Route, job: Job, runtime: Runtime
) -> Mark:
    mark = job.marks[move.key]
    seconds = runtime.settings.check_timeout_seconds
    try:
        reason, verdict = await verdicts.consult(route, job, move, event, seconds)
    except Exception as crash:
        both = f"{user_code.trace(crash)}\nwhile handling: {mark.error}"
        error = history.clip_error(runtime.settings.redact(both))
        return replace(mark, state="failed", reason="handler_crashed", error=error)
    return decide.resolve(mark, reason, verdict, time.time())
