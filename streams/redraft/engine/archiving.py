"""Where a hop meets the archive: erasures before a call, reuse in its place, an entry after it."""

import functools
from collections.abc import Sequence

from redraft import host
from redraft.archive.values import Ended, Original, Write
from redraft.correction import reuse, trail
from redraft.correction.events import Ending, Try
from redraft.correction.job import Decision, Job, Reused, StepProgress, json_of, without_document
from redraft.correction.plan import Plan
from redraft.correction.prompt import Clearance, Lookalike, compact
from redraft.correction.reuse import Earlier, Sameness
from redraft.correction.steps import DueStep
from redraft.correction.task import Task
from redraft.engine import user_code
from redraft.engine.runtime import Runtime
from redraft.model.lease import Lease, Revoked
from redraft_validators import Violation


def clearance(
    agent: str, job: Job, runtime: Runtime, lookalikes: Sequence[Lookalike] = ()
) -> Clearance | None:
    """The check for erasures. It runs just before a call, which may have queued for hours."""
    if not (archive := runtime.archive):
        return None

    async def is_clear() -> bool:
        was_fresh = await archive.until_fresh()
        shown = without_erased(agent, lookalikes, runtime)
        if archive.is_erased(agent, job) or len(shown) < len(lookalikes):
            raise Revoked
        return was_fresh

    return is_clear


def without_erased(
    agent: str, lookalikes: Sequence[Lookalike], runtime: Runtime
) -> list[Lookalike]:
    """The look-alikes that are not erased. The worker may not have forgotten their reviews yet."""
    erasures = runtime.archive.erasures if runtime.archive else None
    return [x for x in lookalikes if not (erasures and erasures.cover_origin(agent, x.origin))]


async def with_reused_draft(
    task: Task, step: DueStep, shown: str, plan: Plan, job: Job, runtime: Runtime, lease: Lease
) -> StepProgress:
    """The step's progress, with an earlier copy's record for its draft if there is one."""
    progress, archive = job.progress[step.key], runtime.archive
    if not (archive and reuse.is_wanted(task, step.key, job)):
        runtime.flights.resume(job, step.key)
        return progress
    same, refused = _sameness(task, step.key, shown, plan, job, runtime), progress.not_reusable

    async def look() -> Earlier | None:
        found = await archive.earlier(same)
        return next((each for each in found if each.source.origin not in refused), None)

    # No live document may wait for a backfill's call.
    flight = same, refused, job.backfill is None
    join = functools.partial(runtime.flights.join, flight, job, step.key, look, lease.free_room)
    async with lease.spending(("copy", task.name)):
        earlier = await lease.wait(join)
    return reuse.with_draft(task, earlier, progress) if earlier else progress


def share_with_copies(step: DueStep, tried: Try | None, job: Job, runtime: Runtime) -> None:
    """Do it before the hop ends, or two jobs with parallel steps could deadlock on each other."""
    if not (tried and tried.result == "passed" and reuse.is_of_this_prompt(tried, job)):
        runtime.flights.leave(job, step.key)
    elif offered := reuse.offered_by(tried, job):
        runtime.flights.land(job, step.key, offered)


def with_entry(tried: Try, plan: Plan, job: Job, runtime: Runtime) -> Try:
    """The try with its entry, which the job keeps until its driver has archived it."""
    if not (runtime.archive and trail.is_worth_keeping(tried)):
        return tried
    task, key = tried.step.definition, tried.step.key
    offered = same = None
    is_whole = isinstance(task, Task) and task.whole is task and tried.progress.state == "passed"
    if isinstance(task, Task) and is_whole and (offered := reuse.offered_by(tried, job)):
        same = _sameness(task, key, tried.text or job.document, plan, job, runtime)
    # A backfill's record has values from another prompt, so no copy may reuse it.
    same = None if tried.progress.kept or not reuse.is_of_this_prompt(tried, job) else same
    facts, pieces = trail.of_try(tried, offered)
    job.unarchived.append(entry := trail.entry_of(facts, _name(job), host.now(), same, pieces))
    return tried._replace(entry=entry)


def archive_hop(plan: Plan, job: Job, runtime: Runtime, lease: Lease) -> None:
    """Archive a hop that writes no message. This does not wait, but later requests queue behind."""
    if runtime.archive and job.unarchived:
        original = lease.original() if lease.original else original_of(plan, job)
        runtime.archive.keep(Write(original, job.unarchived)).cancel()
        job.unarchived = []


def note_decision(
    key: str,
    decision: Decision,
    plan: Plan,
    job: Job,
    runtime: Runtime,
    refusal: tuple[Violation, ...] = (),
) -> None:
    """Call it while the step still waits. A rejection is noted for copies too."""
    progress = job.progress[key]
    task, offered, same = plan.steps.get(progress.step), None, None
    if not runtime.archive or job.is_erased:
        return
    # A worker also rejects what it cannot apply. A rejected correction leaves its record standing.
    is_from_person = progress.case and decision == progress.case.decision
    holds = is_from_person and not refusal and not (job.corrects and decision.reject is not None)
    if isinstance(task, Task) and progress.case and holds:
        shown = job.document if progress.case.shown is None else progress.case.shown
        same = _sameness(task, key, shown, plan, job, runtime)._replace(version=reuse.BY_PEOPLE)
        if decision.reject is None:
            overruled = tuple(map(user_code.name_of, task.checks)) if decision.overrule else ()
            source = Reused(job.origin, job.id[:200], decision.by, overruled)
            answer = compact({"record": decision.record})
            offered = Earlier(answer, True, progress.model, progress.prompt, source)
    facts = trail.of_decision(key, decision, offered, refusal)
    # A hop that is run again notes the same decision again.
    name = f"{facts.kind} {decision.id or host.token(8)}"[:200].replace("\0", "")
    job.unarchived.append(trail.entry_of(facts, name, host.now(), same))


def original_of(plan: Plan, job: Job) -> Original:
    """What the archive keeps of a document that came with no message."""
    return Original.of(plan.name, job, list(job.document.headers.items()))


def ended_of(plan: Plan, job: Job, ending: Ending, source: str = "") -> Ended:
    """The ending for the archive. It holds the job if a later correction or backfill needs that."""
    kept, is_plain = None, plan.is_lone and not any(each.kept for each in job.progress.values())
    if not is_plain and ending.status == "validated" and not ending.is_tombstone:
        (bare := without_document(job)).history = []
        kept = json_of(bare).decode()
    return Ended(ending, host.now(), source, plan.is_ordered, kept)


def _sameness(task: Task, key: str, shown: str, plan: Plan, job: Job, runtime: Runtime) -> Sameness:
    settings, document = runtime.settings, job.document
    tenant = document.headers.get(settings.tenant_header or "", b"")
    file, built = job.sha256 if job.is_file else None, shown if task.prompt else ""
    input = reuse.digest_of(
        plan.name, key, tenant.hex(), file or "", "" if file else document, built
    )
    # A person has seen the file itself. A model sees only its text, which a new reader may change.
    version = reuse.digest_of(reuse.version_of(task, settings.model), document if file else "")
    return Sameness(input, version)


def _name(job: Job) -> str:
    """An entry's name. The counts keep entries in order, and the time tells a rerun's apart."""
    return f"{job.hop:04} {job.waits:04} {len(job.unarchived):06} {host.now():.6f}"
