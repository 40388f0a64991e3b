"""One try of a plain function: a step, an undo, a predicate or a workflow's result."""

from redraft.correction.events import Event, Failed, Passed, Postponed, Refused
from redraft.correction.job import Attempt, Job
from redraft.correction.route import Move, Route
from redraft.correction.steps import Decision, Predicate, Step
from redraft.engine import context, user_code
from redraft.engine.runtime import Runtime
from redraft.engine.tried import Tried, raised
from redraft.model.ticket import LetGo, Ticket


async def try_step(
    step: Step, move: Move, route: Route, job: Job, runtime: Runtime, ticket: Ticket
) -> Tried:
    limit = runtime.settings.check_timeout_seconds
    if not isinstance(step, Decision):
        try:
            await ticket.wait(ticket.pace)
            await ticket.wait(ticket.permit)
        except LetGo:
            return Tried(Postponed())
        ticket.started = True

    event: Event
    try:
        seconds = limit if isinstance(step, Decision) else step.timeout_seconds
        result = await context.ask(step.run, route, job, move, seconds)
        if isinstance(step, Predicate):
            result = bool(result)
        data = None if move.is_undo else user_code.as_json(result, f"the result of {step.name}")
        event = Passed(data, data)
        if move.must_hold and not data:
            event = Failed("loop_exhausted", Refused("until was still false after the last round"))
    except Exception as error:
        event = raised(error, "step_failed", patient=runtime.provider.patient)
    finally:
        note = await _clean_up(step, move, route, job, limit)
    attempt = None if isinstance(event, Postponed) else Attempt(step=step.name, error=note)
    return Tried(event, attempt)


async def _clean_up(step: Step, move: Move, route: Route, job: Job, seconds: float) -> str | None:
    if step.cleanup:
        try:
            await context.ask(step.cleanup, route, job, move, seconds)
        except Exception as error:
            # The step's own end stands: failing a step that did its work would skip its undo.
            return f"cleanup failed: {user_code.trace(error)}"
    return None
