"""Tries the user's functions of the context: a step, an undo, a predicate or a prompt."""

import asyncio
from dataclasses import replace
from typing import Any

from redraft import host
from redraft.correction import decide
from redraft.correction.events import Try
from redraft.correction.faults import Fault
from redraft.correction.feedback import listed, safe
from redraft.correction.job import Attempt, Job
from redraft.correction.plan import Plan
from redraft.correction.prompt import compact
from redraft.correction.published import Published
from redraft.correction.steps import DueStep, Function, Predicate, PureStep, Step
from redraft.correction.workflow import RESULT
from redraft.engine import archiving, context, user_code
from redraft.engine.runtime import Runtime
from redraft.model.lease import Lease, Revoked
from redraft_validators import Parsed, Rejected, Violation
from redraft_validators.schema.respell import as_answer


async def try_function(
    function: Step, step: DueStep, plan: Plan, job: Job, runtime: Runtime, lease: Lease
) -> Try:
    started, settings = host.monotonic(), runtime.settings
    progress, has_effect = job.progress[step.key], not isinstance(function, PureStep)
    data = attempt = fault = note = None
    may_have_run = progress.may_have_run or (has_effect and lease.is_rerun)
    try:
        if has_effect:
            await lease.wait(lease.pace)
            # A run that stops for want of the archive must still undo its steps.
            skips_clearance = step.is_undo and not runtime.is_worker
            clearance = None if skips_clearance else archiving.clearance(plan.name, job, runtime)
            await lease.wait(lambda: lease.cleared(clearance, is_call=False))
            lease.start()
        async with lease.running_code("step", step.name):
            was, may_have_run = may_have_run, has_effect  # Until it is known to have ended.
            data, fault, note = await _run(
                function, step, plan, job, settings.check_timeout_seconds
            )
            may_have_run = was
    except Revoked:
        fault = Fault("put_back")
    except asyncio.CancelledError:
        # A plain function goes on running, so whoever undoes the job must hear of it.
        job.progress[step.key] = replace(progress, may_have_run=may_have_run)
        raise
    # A run that found its service down uses no attempt.
    if not (fault and (fault.cause == "put_back" or decide.is_outage(fault))):
        name = step.key if step.is_undo else function.name
        attempt = Attempt(step=name, error=note and settings.redact(note))
    tried = Try(
        agent=plan.name,
        origin=job.origin,
        document=job.document,
        step=step,
        started=started,
        seconds=host.monotonic() - started,
        attempt=attempt,
        record=data,
        data=data,
        fault=fault and safe(fault, settings.redact),
        progress=replace(progress, may_have_run=may_have_run),
    )
    return decide.after(tried, host.now(), is_worker=runtime.is_worker)


async def _run(
    function: Step, step: DueStep, plan: Plan, job: Job, limit: float
) -> tuple[Any, Fault | None, str | None]:
    """The result as JSON data, the fault, and what the clean-up has to say."""
    data = fault = None
    try:
        seconds = limit if isinstance(function, PureStep) else function.timeout_seconds
        result = await context.ask(function.run, plan, job, step, seconds)
        result = bool(result) if isinstance(function, Predicate) else result
        if not step.is_undo:
            data = user_code.as_json(result, f"the result of {function.name}")
        if step.key == RESULT and plan.published:
            given = plan.published, result, data, job.document
            data, fault = await user_code.call(_validated, *given, seconds=limit)
        if step.must_hold and not data:
            fault = Fault("loop_exhausted", "until was still false after the last round")
    except Exception as error:
        fault = user_code.fault_of(error, "step_failed")
    finally:
        note = await _clean_up(function, step, plan, job, limit)
    return data, fault, note


def _validated(
    published: Published, result: Any, data: Any, document: str
) -> tuple[Any, Fault | None]:
    """A workflow's record, by its `output=`."""
    output, is_made = published.output, published.output.has_made(result)
    given = as_answer(output.shape, data, published=is_made)
    match output.read(compact({"record": given}), document, is_wrapped=True):
        case Parsed() as parsed:
            # If it is a model instance, its validators have run. A second run could change a value.
            data = data if is_made else parsed.data
            violations = published.violations(data)
        case Rejected() as rejected:
            violations = list(rejected.violations)
        case _:
            violations = [Violation("", "it has none of the fields")]
    if not violations:
        return data, None
    said = f"the workflow's record is no valid {output.name}:\n{listed(violations)}"
    return None, Fault("step_failed", said, violations=tuple(violations))


async def _clean_up(
    function: Step, step: DueStep, plan: Plan, job: Job, seconds: float
) -> str | None:
    if function.cleanup:
        try:
            await context.ask(function.cleanup, plan, job, step, seconds)
        except Exception as error:
            # The step's own end stands: failing a step that did its work would skip its undo.
            return f"cleanup failed: {user_code.trace(error)}"
    return None


async def build_prompt(
    prompt: Function, step: DueStep, plan: Plan, job: Job, seconds: float
) -> tuple[str, Fault | None]:
    """The text that an agent's `prompt=` shows the model in place of the document."""
    try:
        built = user_code.as_json(await context.ask(prompt, plan, job, step, seconds), "the prompt")
    except Exception as error:
        return "", Fault("step_failed", user_code.trace(error), error=error)
    return built if isinstance(built, str) else compact(built), None
