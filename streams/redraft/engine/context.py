"""Makes the context that user functions see, and takes back the state that they change."""

import copy
import hashlib
from dataclasses import replace
from typing import Any

from redraft.correction.handlers import Context
from redraft.correction.job import Job
from redraft.correction.plan import Plan
from redraft.correction.steps import DueStep, Function
from redraft.correction.task import Task
from redraft.engine import user_code


async def ask(
    function: Function,
    plan: Plan,
    job: Job,
    step: DueStep,
    seconds: float | None,
    **failure: Any,
) -> Any:
    """Call `function` with the context of this step. `failure` fills a handler's fields."""
    finished = plan.finished(job)
    # An undo in a loop sees the result of its own round.
    finished += [each for each in finished if each[0] == step.subject]

    def results() -> dict[str, Any]:
        loaded = {}
        for _, done in finished:
            definition = plan.steps.get(done.step)
            loaded[done.step] = copy.deepcopy(done.result)
            if isinstance(definition, Task) and done.state == "passed":
                try:
                    loaded[done.step] = definition.output.load(loaded[done.step], job.document)
                except Exception:
                    # An undo must run even if a deploy has changed some other step's schema.
                    if not step.is_undo:
                        raise
        return loaded

    key = f"{plan.name}\n{job.origin}\n{step.subject}"
    key += f"\n{job.undone[step.subject]}" if step.subject in job.undone else ""
    context = Context(
        id=job.id,
        document=job.document,
        agent=step.definition.name,
        attempts=job.progress[step.key].attempts,
        history=tuple(job.history),
        # Loading runs the models' own validators, which may block.
        results=await user_code.call(results) if finished else {},
        state=job.state,
        idempotency_key=hashlib.blake2b(key.encode(), digest_size=16).hexdigest(),
    )
    try:
        return await user_code.call(function, replace(context, **failure), seconds=seconds)
    finally:
        _check_state(job.state)


def _check_state(state: dict[Any, Any]) -> None:
    # Values that are not JSON are removed, so that the job can still be written as a dead letter.
    refusal = None
    for key, value in list(state.items()):
        try:
            user_code.as_json({key: value}, f"state[{key!r}]")
        except TypeError as error:
            state.pop(key, None)
            refusal = error
    if refusal:
        raise refusal
