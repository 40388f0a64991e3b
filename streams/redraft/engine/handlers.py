"""Lets the user's handlers overrule a decision, asking them from the step outwards."""

from collections.abc import Sequence

from redraft import host
from redraft.correction import decide
from redraft.correction.events import Try
from redraft.correction.faults import Fault
from redraft.correction.handlers import Choice, Context, Fallback, GiveUp, Handler, Retry
from redraft.correction.job import Job
from redraft.correction.plan import Plan
from redraft.correction.steps import Function
from redraft.correction.task import Task
from redraft.engine import context, user_code
from redraft.model.lease import Lease
from redraft.settings import Settings


async def consult(tried: Try, plan: Plan, job: Job, settings: Settings, lease: Lease) -> Try:
    """The try, with its progress as the first handler to make an allowed choice leaves it.

    The order is the step's own handlers, its `retry_on` and `fallback`, then each block's.
    """
    own = tried.step.definition
    retry_on = [_declining(own.retry_on)] if isinstance(own, Task) and own.retry_on else []
    fallback = [_falling_back(own.fallback)] if isinstance(own, Task) and own.fallback else []
    outer = [handler for block in tried.step.around for handler in block.handlers]
    if not (handlers := (*own.handlers, *retry_on, *fallback, *outer)):
        return tried
    async with lease.running_code("handlers", own.name):
        return await _ask_each(handlers, fallback, tried, plan, job, settings)


async def _ask_each(
    handlers: Sequence[Handler],
    fallback: Sequence[Handler],
    tried: Try,
    plan: Plan,
    job: Job,
    settings: Settings,
) -> Try:
    try:
        for handler in handlers:
            choice = await _ask(handler, tried, plan, job, settings)
            if choice and (progress := decide.overrule(tried, choice, host.now())):
                tried = tried._replace(progress=progress)
                # An agent's fallback is asked even after a handler has given up.
                if isinstance(choice, GiveUp) and fallback:
                    choice = await _ask(fallback[0], tried, plan, job, settings)
                    progress = (choice and decide.overrule(tried, choice, host.now())) or progress
                return tried._replace(progress=progress)
    except Exception as crash:
        both = f"{user_code.trace(crash)}\nwhile handling: {tried.progress.error}"
        fault = Fault("handler_crashed", settings.redact(both))
        return tried._replace(progress=decide.give_up(tried.progress, fault))
    return tried


async def _ask(
    handler: Handler, tried: Try, plan: Plan, job: Job, settings: Settings
) -> Choice | None:
    assert tried.fault
    said = await context.ask(
        handler,
        plan,
        job,
        tried.step,
        settings.check_timeout_seconds,
        reason=tried.progress.reason,
        error=tried.fault.error,
        violations=tried.fault.violations,
    )
    if isinstance(said, Fallback):
        # In a backfill, a fallback must not replace a validated record.
        return None if job.replaces else Fallback(user_code.as_json(said.value, "a fallback"))
    if isinstance(said, Retry | GiveUp | None):
        return said
    raise TypeError(
        f"{user_code.name_of(handler)} must return Retry(), Fallback(value), GiveUp() or None, "
        f"not {type(said).__name__}"
    )


def _declining(retry_on: Function) -> Handler:
    async def handler(context: Context) -> GiveUp | None:
        declined = context.reason is None and not await user_code.call(retry_on, context)
        return GiveUp() if declined else None

    return handler


def _falling_back(fallback: Function) -> Handler:
    async def handler(context: Context) -> Fallback | None:
        value = await user_code.call(fallback, context) if context.reason else None
        return None if value is None else Fallback(value)

    return handler
