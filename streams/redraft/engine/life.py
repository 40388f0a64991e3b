"""A document's life. Start reading at `try_agent`.

A driver hands a job to `take_hops`. For a lone agent, a hop is one `try_agent`. A workflow's plan
may have several steps due, but each of its agents takes this path.

There is no retry loop here. A job that needs another try takes another hop. The driver's lease says
whether that is taken in place, or after a trip through a topic.
"""

import asyncio
import contextlib
import functools
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from redraft import host
from redraft.correction import decide, history, rows, second_look
from redraft.correction.document import Document
from redraft.correction.events import Call, Checked, Ending, Try
from redraft.correction.faults import Fault, ProviderError
from redraft.correction.feedback import safe
from redraft.correction.hops import HopResult
from redraft.correction.inbox import Sorter
from redraft.correction.job import Attempt, Job, StepProgress
from redraft.correction.opinion import Opinion
from redraft.correction.plan import Plan
from redraft.correction.prompt import Lookalike, Question, question_for
from redraft.correction.split import whole_of
from redraft.correction.steps import DueStep
from redraft.correction.task import Task
from redraft.engine import (
    archiving,
    checks,
    functions,
    handlers,
    keeping,
    masking,
    parts,
    people,
    user_code,
)
from redraft.engine.bundles import Bundle
from redraft.engine.opinions import opinion_of
from redraft.engine.parts import Parts, Shown
from redraft.engine.runtime import Runtime
from redraft.engine.together import together
from redraft.model.dialect import Dialect
from redraft.model.lease import Lease, Revoked
from redraft.model.line import Line
from redraft.model.truncation import drop_if_truncated

_MOST_RENEWALS = 2
_FIRST_ANSWER_STANDS = "it failed ({}), so the answer before it stands"


async def try_agent(
    task: Task,
    step: DueStep,
    plan: Plan,
    job: Job,
    runtime: Runtime,
    lease: Lease,
    *,
    only_branch: bool,
    part: Shown | None = None,
) -> Try:
    """Take an agent one attempt further. It changes nothing in the job, and returns what it did.

    The model is shown the whole document, or else that `part` of a long one.
    """
    started, seconds = host.monotonic(), runtime.settings.check_timeout_seconds

    # 1. Take the job where it stands. After a wrong answer, the question holds the feedback.
    progress = job.progress[step.key]
    shown, fault = (
        (part, None) if part else await _what_is_shown(task, step, plan, job, seconds, lease)
    )
    text, images, mask, masked = shown
    lookalikes: list[Lookalike] = []
    if task.nearest_examples:
        find = runtime.experience(plan.name, task).lookalikes
        found = await asyncio.to_thread(find, text, job.document)
        lookalikes = archiving.without_erased(plan.name, found, runtime)
    if kept := progress.kept:
        lookalikes = keeping.with_asked_fields(lookalikes, kept)
    question = question_for(
        keeping.task_to_ask(task, kept, lease),
        text,
        progress,
        plan.name,
        job,
        only_branch=only_branch,
        images=images,
        lookalikes=lookalikes,
        clearance=archiving.clearance(plan.name, job, runtime, lookalikes),
    )
    if mask and not fault:
        sent = await masking.masked(question, mask, masked, seconds, lease)
        question, fault = (question, sent) if isinstance(sent, Fault) else (sent, None)

    # A draft may save the call. It comes from an earlier copy, or else from the reader that learns.
    opinion: Opinion | None = None
    try:
        if task.reuse and not fault:
            progress = await archiving.with_reused_draft(
                task, step, text, plan, job, runtime, lease
            )
        if task.learn and not (fault or kept):
            ask = functools.partial(opinion_of, plan.name, task, text, job.document, runtime)
            if opinion := await lease.wait(ask):
                progress = second_look.with_draft(task, opinion, progress, job)
    except Revoked:
        fault = Fault("put_back")

    # 2. Reserve, and 3. call, unless there is an answer already, which only waits for its checks.
    attempt = progress.unchecked
    calls: list[Call] = []
    if not fault and not attempt:
        answered, fault, calls = await _reserve_and_call(question, progress, runtime, lease)
        model, is_wrapped, first_read = progress.model, progress.is_wrapped, progress.first_read
        if answered:
            restored = question.restored(answered.answer)
            attempt = Attempt(step=task.name, answer=restored, model=answered.model)
            model = runtime.settings.redact(answered.served_by or answered.model)
            is_wrapped = answered.is_wrapped
            # A prompt that is built afresh may be shorter the next time.
            if not (question.feedback or task.prompt or lookalikes):
                first_read = answered.usage.input_tokens, answered.way
        if calls:
            progress = replace(
                progress,
                model=model,
                prompt=task.prompt_fingerprint,
                is_wrapped=is_wrapped,
                first_read=first_read,
            )

    # 4. Read the answer into a record, by the schema, and 5. check it: by the user's checks, which
    # are free, and then by paid reviewers.
    record = data = None
    checked: list[Checked] = []
    answer = (attempt.answer or "", progress.is_wrapped) if attempt else None
    if (standing := progress.standing) and answer and not fault:
        answer = second_look.amended(task, standing, *answer, job.document)
    if answer and not fault:
        answer = keeping.whole_answer(task, kept, answer) if kept else answer
        is_shown_other_text = (task.prompt or mask) and not part
        document = job.document._shown_as(question.text) if is_shown_other_text else job.document
        source = part.text if part else job.document
        overruled = progress.reused.overruled if progress.reused else ()
        record, data, fault, checked = await _judge(
            task, answer, source, document, seconds, lease, overruled
        )
        fault = keeping.final_fault(task, kept, record, data, fault) if kept else fault
        fault = masking.with_stray_placeholders(mask, data, fault) if mask else fault
    if lookalikes and record is not None and text.strip() and not progress.reused:
        fault = await checks.with_copies(fault, task, data, text, lookalikes)
    if answer and not fault and task.guards_rows:
        fault = rows.deleted(progress.rows, task.output, data)
    while answer and not fault and progress.approvals < len(task.critics):
        fault, reviews = await _review(question, answer, data, job, progress, calls, runtime, lease)
        calls += reviews
        fault = keeping.final_fault(task, kept, record, data, fault) if kept else fault
        progress = replace(progress, approvals=progress.approvals + (fault is None))

    if standing and (second_look.is_dropped(fault) if fault else not answer):
        # Go back to the first answer. It passed the checks, and a second run of them might differ.
        if attempt and fault:
            attempt = replace(attempt, error=_FIRST_ANSWER_STANDS.format(fault.cause))
        answer, progress = (standing.answer, True), replace(progress, model=standing.model)
        record, data, fault, _ = await _judge(task, answer, job.document, None, seconds, lease)
        if fault and second_look.is_dropped(fault):
            # The schema has changed since.
            attempt = Attempt(step=task.name, answer=standing.answer, model=standing.model)
            progress = replace(progress, standing=None, is_wrapped=True)
    if opinion and answer:
        draft = data if record is None else task.output.as_given(answer[0], job.document, answer[1])
        opinion = opinion._replace(draft=draft)
    if opinion and attempt and not fault:
        fault = second_look.dissent(opinion, attempt, progress)
    if not fault:
        try:
            progress = await people.with_evidence(
                task, record, progress, plan.name, job, runtime, lease
            )
        except Revoked:
            fault = Fault("put_back")

    # 6. Decide: pass, correct, wait or give up. `_try_steps` lets handlers overrule that.
    tokens = sum(call.tokens for call in calls)
    tried = Try(
        agent=plan.name,
        origin=job.origin,
        document=job.document,
        step=step,
        calls=tuple(calls),
        checks=tuple(checked),
        started=started,
        seconds=host.monotonic() - started,
        is_correction=bool(progress.feedback),
        text=text,
        lookalikes=lookalikes,
        opinion=opinion,
        answer=answer,
        attempt=attempt and replace(attempt, tokens=attempt.tokens + tokens),
        record=record,
        data=data,
        fault=fault and safe(fault, runtime.settings.redact),
        progress=progress,
    )
    return decide.after(tried, host.now(), is_worker=runtime.is_worker)


async def _what_is_shown(
    task: Task, step: DueStep, plan: Plan, job: Job, seconds: float, lease: Lease
) -> tuple[Shown, Fault | None]:
    """What the model is shown: the document, or what `prompt=` makes."""
    if isinstance(mask := await masking.mask_of(task, job, seconds, lease), Fault):
        return Shown(""), mask
    shown = parts.shown(task, job, whole_of(job.document), mask)
    if not task.prompt:
        return shown, None
    async with lease.running_code("prompt", task.name):
        text, fault = await functions.build_prompt(task.prompt, step, plan, job, seconds)
    return shown._replace(text=text, masked=None), fault


async def _judge(
    task: Task,
    answer: tuple[str, bool],
    source: str,
    document: Document | None,
    seconds: float,
    lease: Lease,
    overruled: Collection[str] = (),
) -> tuple[Any, Any, Fault | None, list[Checked]]:
    """Read the answer by the schema, which sees `source`. Given a `document`, run the checks."""
    record = data = None
    checked: list[Checked] = []
    try:
        async with lease.running_code("checks", task.name):
            at, (text, is_wrapped) = host.monotonic(), answer
            record, data, fault = await checks.read(
                task, text, source, seconds, is_wrapped=is_wrapped
            )
            checked.append(Checked("schema", at, host.monotonic() - at, not fault))
            if not fault and document is not None:
                fault, ran = await checks.run(task, record, data, document, seconds, overruled)
                checked += ran
    except Revoked:
        fault = Fault("put_back")  # The answer is saved, and checked on a later hop.
    return record, data, fault, checked


async def _reserve_and_call(
    question: Question, progress: StepProgress, runtime: Runtime, lease: Lease
) -> tuple[Call | None, Fault | None, list[Call]]:
    """Ask each endpoint in turn. The call that was answered, any fault, and every call made."""
    calls: list[Call] = []
    failed: dict[Line, Fault] = {}
    trials: dict[Line, Dialect] = {}
    if count := question.task.count_tokens:
        try:
            async with lease.running_code("prompt", question.task.name):
                seconds = runtime.settings.check_timeout_seconds
                counted = await user_code.call(count, question.fixed_text, seconds=seconds)
                question = question.counted(counted)
        except Revoked:
            return None, Fault("put_back"), calls
        except Exception as error:
            return None, user_code.fault_of(error, "step_failed"), calls
    while True:
        try:
            admitted = await runtime.gate.enter(question, progress, failed, trials, lease)
        except ProviderError:
            if not progress.standing:
                raise
            # This document has its record. The next one will stop the run.
            admitted = Fault("connection")
        if isinstance(admitted, Fault):
            return None, admitted, calls
        line, request, reservation = admitted

        if isinstance(reservation, Call):
            call = reservation  # `redraft eval` has kept it from an earlier run.
        else:
            try:
                async with lease.spending(("call", progress.step)):
                    call = await line.call(request, question, reservation, progress)
            except Revoked:
                return None, Fault("put_back"), calls
            if runtime.gate.kept and call.answer is not None:
                runtime.gate.kept.put(line, question, progress, request, call)
        tokens, way = progress.first_read
        read_before = tokens if question.feedback and way == call.way else 0
        call = drop_if_truncated(call, question.text, read_before)
        calls.append(call := call._replace(question=question))
        if call.fault is None or call.answer is not None:
            lease.has_unsaved_work = True
            return call, call.fault, calls

        # Ask the same endpoint in another way if there is one, and else the next endpoint.
        question = replace(question, charged=question.charged + call.charged)
        if smaller := question.smaller(call.fault.cause, request.output_limit):
            question = smaller
        elif dialect := line.next_dialect(request, call.fault):
            trials[line] = dialect
        elif call.fault.cause != "key_expired" or len(calls) > _MOST_RENEWALS:
            failed[line] = call.fault


async def _review(
    asked: Question,
    answer: tuple[str, bool],
    data: object,
    job: Job,
    progress: StepProgress,
    earlier: list[Call],
    runtime: Runtime,
    lease: Lease,
) -> tuple[Fault | None, list[Call]]:
    """Ask the next reviewer about a record. The fault that it finds, and the calls made."""
    reviewer, task = asked.task.critics[progress.approvals]
    shown = data
    if asked.mask:
        # A validator may have rewritten a private value so that the mask no longer finds it.
        given = asked.task.whole.output.as_given(answer[0], job.document, answer[1])
        shown = await asyncio.to_thread(asked.mask.hide_in, given)
    question = Question(
        keeping.task_to_ask(task, None, lease),
        reviewer.text(asked.text, shown),
        max(task.max_output_tokens, asked.max_output_tokens, *(c.output_limit for c in earlier)),
        model=task.models[0] if task.models else asked.model,
        agent=asked.agent,
        headers=asked.headers,
        images=asked.images,
        max_charge=asked.max_charge,
        charged=asked.charged + sum(call.charged for call in earlier),
        is_review=True,
        clearance=asked.clearance,
    )
    answered, fault, calls = await _reserve_and_call(question, progress, runtime, lease)
    while answered and (roomier := question.with_more_room(fault, answered.output_limit)):
        # A cut-off review is asked again at once, as it cannot take a correction's hop.
        question = replace(roomier, charged=question.charged + answered.charged)
        answered, fault, more = await _reserve_and_call(question, progress, runtime, lease)
        calls += more
    if not answered:
        return fault, calls
    reply = None
    if not fault:
        seconds = runtime.settings.check_timeout_seconds
        _, reply, fault = await checks.read(
            task,
            asked.restored(answered.answer),
            job.document,
            seconds,
            is_wrapped=answered.is_wrapped,
        )
    return reviewer.verdict(asked.task.whole, data, reply, is_valid=fault is None), calls


async def take_hops(
    plan: Plan, job: Job, runtime: Runtime, lease: Lease, fault: Fault | None = None
) -> HopResult:
    """The hop loop. It updates `job` until that ends, or the lease keeps it no longer.

    With a `fault`, the first hop gives the job up. It raises `ProviderError`, or `Revoked` if it
    was interrupted where nothing can be saved.
    """
    if fault and lease.is_rerun and plan.effects:
        plan.mark_may_have_run(job)
    result = plan.give_up(job, fault) if fault else await _one_hop(plan, job, runtime, lease)
    while not isinstance(result, Ending):
        if lease.is_in_place:
            archiving.archive_hop(plan, job, runtime, lease)
        if runtime.journal:
            runtime.journal.save(job)
        if not await lease.keeps(job, result):
            break
        result = await _one_hop(plan, job, runtime, lease)
    return result


async def to_the_end(
    plan: Plan, job: Job, runtime: Runtime, lease: Lease, fault: Fault | None = None
) -> Ending:
    """`take_hops`, under a lease that keeps its job."""
    ending = await take_hops(plan, job, runtime, lease, fault)
    assert isinstance(ending, Ending)
    return ending


async def _one_hop(plan: Plan, job: Job, runtime: Runtime, lease: Lease) -> HopResult:
    if runtime.archive and runtime.archive.is_erased(plan.name, job):
        return plan.erased(job)
    try:
        return await _try_steps(plan, job, runtime, lease)
    finally:
        runtime.flights.hop_ended(job)


async def _try_steps(plan: Plan, job: Job, runtime: Runtime, lease: Lease) -> HopResult:
    done: list[Try] = []
    run = functools.partial(_try_step, plan, job, runtime, lease, done)
    plan.take(job)
    while steps := plan.ready(job, host.now(), done):
        tries = await together([run(step, only_branch=len(steps) == 1) for step in steps])
        # Every branch is recorded before any handler runs, so each handler sees all the errors.
        for tried in filter(None, tries):
            # The reader's dissent is no error, so handlers are not asked about it.
            if tried.result in ("wrong", "failed") and not tried.progress.standing:
                tried = await handlers.consult(tried, plan, job, runtime.settings, lease)
            if tried.result != "postponed":
                tried = await people.score_and_route(tried, job, runtime)
                job.progress[tried.step.key] = tried.progress
            parts.close(job, tried)
            runtime.emit(archiving.with_entry(tried, plan, job, runtime))
            done.append(tried)
    # As it will be after a trip through a topic, so that both drivers see the same.
    job.state = job.state and user_code.as_json(job.state, "state")
    return plan.leave(job, done)


async def _try_step(
    plan: Plan,
    job: Job,
    runtime: Runtime,
    lease: Lease,
    done: list[Try],
    step: DueStep,
    part: Shown | None = None,
    *,
    only_branch: bool = False,
) -> Try | None:
    """Try a step of any kind, and record it. None while a long document's parts are unfinished."""
    tried: Try | None
    if not isinstance(task := step.definition, Task):
        tried = await functions.try_function(task, step, plan, job, runtime, lease)
    elif parts.is_long(task, step, job) and not await _is_copy(
        task, step, plan, job, runtime, lease
    ):

        async def try_part(due: DueStep, shown: Shown) -> Try:
            one = await _try_step(plan, job, runtime, lease, done, due, shown)
            assert one
            runtime.emit(one := archiving.with_entry(one, plan, job, runtime))
            done.append(one)
            return one

        long = (Bundle if isinstance(task, Sorter) else Parts)(
            task, step, plan, job, runtime, lease
        )
        tried = await long.advance(try_part)
    else:
        tried = await try_agent(
            task, step, plan, job, runtime, lease, only_branch=only_branch, part=part
        )
    if tried:
        history.record(job, tried)
        is_new = bool(tried.calls or (tried.attempt and tried.result != "postponed"))
        lease.has_unsaved_work = lease.has_unsaved_work or is_new
    if isinstance(task, Task) and task.reuse:
        archiving.share_with_copies(step, tried, job, runtime)
    return tried


async def _is_copy(
    task: Task, step: DueStep, plan: Plan, job: Job, runtime: Runtime, lease: Lease
) -> bool:
    """Whether a long document has an earlier record for its draft, and so needs no parts."""
    with contextlib.suppress(Revoked):
        progress = await archiving.with_reused_draft(
            task, step, job.document, plan, job, runtime, lease
        )
        job.progress[step.key] = progress
        return progress.reused is not None
    return True  # `try_agent` puts it back.
