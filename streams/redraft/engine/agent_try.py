"""One try of an agent: ask the model, check the answer, then ask its reviewers."""

import contextlib
from dataclasses import replace

from redraft.correction.events import Event, Failed, Passed
from redraft.correction.job import Attempt, Job
from redraft.correction.prompt import Question, compact, question
from redraft.correction.route import Move, Route
from redraft.correction.task import Task
from redraft.engine import checks, context, user_code
from redraft.engine.runtime import Runtime
from redraft.engine.tried import Tried
from redraft.model.admission import Bill
from redraft.model.reply import Answer
from redraft.model.ticket import Ticket
from redraft_validators import Parsed, Rejected


async def try_agent(
    task: Task, move: Move, route: Route, job: Job, runtime: Runtime, ticket: Ticket, *, alone: bool
) -> Tried:
    mark = job.marks[move.key]
    seconds = runtime.settings.check_timeout_seconds
    text = job.document
    if task.prompt:
        try:
            built = await context.ask(task.prompt, route, job, move, seconds)
            plain = user_code.as_json(built, "the prompt")
            text = plain if isinstance(plain, str) else compact(plain)
        except Exception as error:
            return Tried(Failed("step_failed", error))

    # In a loop, the cap is on all of the agent's rounds together.
    before = sum(each.charged for each in job.marks.values() if each.step == task.name)
    bill = Bill(task.max_tokens_per_record, before, holds_paid_work=not alone)
    asked = question(task, text, mark)
    attempt = mark.unchecked
    event: Event | None = None
    if attempt is None:
        reply = await runtime.provider.ask(asked, mark, bill, ticket)
        if isinstance(reply, Answer):
            attempt = Attempt(step=task.name, answer=reply.text, model=bill.model)
            event = checks.unusable(reply)
        else:
            event = reply
    if event is None:
        assert attempt is not None
        event = await checks.judge(task, attempt.answer or "", job.document, runtime)

    approvals = mark.approvals
    bill.holds_paid_work = bill.holds_answer = True
    while isinstance(event, Passed) and approvals < len(task.reviews):
        reviewer, review = task.reviews[approvals]
        asking = Question(
            review,
            reviewer.text(text, event),
            model=review.models[0] if review.models else asked.model,
            max_output_tokens=review.max_output_tokens,
        )
        reply = await runtime.provider.ask(asking, mark, bill, ticket)
        if isinstance(reply, Answer):
            event = reviewer.verdict(task, event, await _read(review, reply, job.document, seconds))
        else:
            event = reply
        approvals += isinstance(event, Passed)

    job.marks[move.key] = replace(
        mark, charged=mark.charged + bill.charged - before, approvals=approvals
    )
    if attempt:
        attempt = replace(attempt, tokens=attempt.tokens + bill.tokens)
    return Tried(event, attempt, bill.tokens, bill.model)


async def _read(
    review: Task, reply: Answer, document: str, seconds: float
) -> Parsed | Rejected | None:
    # A reply that crashes one of the user's validators is no better than one that is unreadable.
    with contextlib.suppress(Exception):
        if not checks.unusable(reply):
            read = await checks.read_answer(review, reply.text, document, seconds)
            return read if isinstance(read, Parsed | Rejected) else None
    return None
