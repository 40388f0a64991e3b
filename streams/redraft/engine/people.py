"""After an agent's try: its score, whether a person must see it, and that person's decision."""

import asyncio
from dataclasses import replace
from typing import Any

from redraft import host
from redraft.correction import reuse, review
from redraft.correction.document import Document
from redraft.correction.events import Try
from redraft.correction.faults import Fault
from redraft.correction.job import Case, Decision, Job, StepProgress
from redraft.correction.learn import LEARNT
from redraft.correction.prompt import compact
from redraft.correction.task import Task
from redraft.engine import checks
from redraft.engine.accounts import place_of
from redraft.engine.runtime import Runtime
from redraft.learning.experience import Experience
from redraft.learning.signals import Signals, signals_of
from redraft.model.lease import Lease
from redraft_validators import Violation
from redraft_validators.grounding.grounded import Within

# So that a long list's case fits in a message. The least sure are kept.
_MOST_FIELDS = 200
# A person is offered the reader's value if the reader gives it at least this chance.
_WORTH_OFFERING = 0.2


async def with_evidence(
    task: Task,
    record: Any,
    progress: StepProgress,
    agent: str,
    job: Job,
    runtime: Runtime,
    lease: Lease,
    within: Within | None = None,
) -> StepProgress:
    """A passed record's progress, with its evidence. With `review=`, it waits for `can_score`."""
    if task.review:
        while not runtime.experience(agent, task).can_score:
            await lease.wait(lambda: asyncio.sleep(0.1))
    if task.evidence or task.review or runtime.wants_evidence:
        async with lease.running_code("checks", task.name):
            evidence = await checks.evidence(task, record, job.document, within)
            return replace(progress, evidence=evidence)
    return progress


async def score_and_route(tried: Try, job: Job, runtime: Runtime) -> Try:
    """The try with its confidence, and waiting for a person if it must."""
    task, progress = tried.step.definition, tried.progress
    if not isinstance(task, Task) or not (task.is_scored or runtime.wants_scores):
        return tried
    if progress.reused and progress.reused.by:
        return tried  # A person has decided it.
    own = (each.model for each in job.progress.values() if each.step == task.name)
    # A long document's step has no call of its own.
    version = f"{task.version} {progress.model or ','.join(sorted(set(filter(None, own))))}"
    policy = task.review if runtime.has_people else None
    if tried.result == "passed":
        experience = runtime.experience(tried.agent, task)

        def score() -> tuple[StepProgress, dict[str, Signals]]:
            signals = _signals(task, tried, job)
            confidence, fields = experience.score(signals)
            places = progress.evidence or {}
            evidence = places | {
                k: {"confidence": v, **places.get(k, {})} for k, v in fields.items()
            }
            kept = sorted(signals, key=fields.__getitem__)[:_MOST_FIELDS]
            scored = replace(progress, confidence=confidence, evidence=evidence)
            return scored, {path: signals[path] for path in kept}

        progress, signals = await asyncio.to_thread(score)
        case = None
        if policy and policy.max_error:
            case = await _routed(tried, job, experience, version, progress.confidence or 0, runtime)
        elif policy and policy.max_error is not None:
            case = Case(reason="always", weight=1)
        case = case and replace(case, signals=signals)
    else:
        case = review.case_for_failure(progress, tried.fault) if policy else None
    if case:
        shown = tried.text if task.prompt else None
        case = replace(case, draft=tried.data, shown=shown, asked_at=host.now(), version=version)
        if tried.opinion:
            others = tried.opinion.others(_WORTH_OFFERING)
            case = replace(case, offers={each.path: own.value for each, own in others})
        if (
            tried.record is not None
            and tried.answer
            and not await _reads_back(task, tried, runtime)
        ):
            given = task.output.as_given(tried.answer[0], job.document, tried.answer[1])
            case = replace(case, draft=given, published=tried.data)
        progress = review.waiting(progress, case)
    return tried._replace(progress=progress)


async def _routed(
    tried: Try, job: Job, experience: Experience, version: str, confidence: float, runtime: Runtime
) -> Case | None:
    """None if the record may go out. The router sets the audit chance. An account may raise it."""
    tenant = experience.tenant_of(job.document.headers)
    place = place_of(tried.agent, tried.progress.step, experience, tenant)
    spare = runtime.accounts.spare(place) if place else 1
    routed, chance = await asyncio.to_thread(
        experience.aim, version, job.document, confidence, spare
    )
    if not place:
        is_out = routed.is_sure and review.coin(f"{job.origin} {tried.step.key}") >= chance
        return None if is_out else review.case_for(routed, chance)
    case, logged = review.case_id(job, tried.step.key), experience.logged(place.name)
    draw = await runtime.accounts.draw(place, case, chance, routed.is_sure, logged)
    if draw.is_out and routed.is_sure:
        return None
    # An audit that was charged before a crash is still one, whatever the draft's score is now.
    is_sure = routed.is_sure or bool(draw.charge)
    return review.case_for(replace(routed, is_sure=is_sure, charge=draw.charge), draw.chance)


async def _reads_back(task: Task, tried: Try, runtime: Runtime) -> bool:
    """Whether the published record would come out the same if a person sent it back unchanged.

    It would not if a validator turns euros into cents, or a field is left out of what is published.
    """
    answer, seconds = compact({"record": tried.data}), runtime.settings.check_timeout_seconds
    _, again, fault = await checks.read(task, answer, tried.document, seconds, is_wrapped=True)
    return not fault and again == tried.data


def _signals(task: Task, tried: Try, job: Job) -> dict[str, Signals]:
    return signals_of(
        tried.data,
        task.output.shape,
        job.document,
        tried.lookalikes[0] if tried.lookalikes else None,
        corrected=reuse.corrected(tried, job),
        answer=(tried.attempt and tried.attempt.answer) or "",
        doubts=tried.doubts,
        opinion=tried.opinion,
        is_learnt=tried.progress.model == LEARNT,
    )


async def judge(
    task: Task, decision: Decision, document: Document, seconds: float
) -> tuple[Any, Fault | None]:
    """A person's record as it would be published, and its fault.

    A fault that comes with no record cannot be overruled.
    """
    if decision.reject is not None:
        return None, None
    answer = compact({"record": decision.record})
    record, data, fault = await checks.read(task, answer, document, seconds, is_wrapped=True)
    if not fault and (found := task.violations(data, document)):
        fault = Fault("invalid", violations=tuple(found))
    if fault:
        return None, fault
    if not decision.overrule:
        fault, _ = await checks.run(task, record, data, document, seconds)
    return data, fault


def violations_of(fault: Fault) -> tuple[Violation, ...]:
    """The fault as violations, to show to a person."""
    return fault.violations or (Violation("", fault.message, fault.cause),)
