"""`redraft eval --archive`: an app's run over past documents, with no effect.

A workflow's functions are not run. Each has the result that the archive has for it.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from redraft.archive import history, reading, story
from redraft.archive.archive import Archive
from redraft.archive.values import Ended
from redraft.correction import backfill
from redraft.correction.events import Ending
from redraft.correction.job import Job
from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft.datasets.documents import Entry
from redraft.engine.life import to_the_end
from redraft.engine.runtime import Runtime
from redraft.evaluation.differences import Differences
from redraft.evaluation.labelled import EXPECTED
from redraft.formats.messages import Arrival
from redraft.model.lease import Lease
from redraft.topics.values import Values
from redraft_validators import SetupError

_AT_ONCE = 20
# The key in an entry's fields that holds its archived original and ending.
_PAST = "past"


class _ReachedAStep(Exception):
    """The workflow would now run a function, or an undo."""


async def choose(
    archive: Archive, agent: str, since: float | None, sample: int | None
) -> list[str]:
    """The archive's names for the documents to run."""
    if agent not in (agents := await archive.read(reading.agents)):
        raise SetupError(reading.no_agent(agent, agents))
    if not (names := await archive.read(history.names, agent, max(since or 0, 0), sample)):
        raise SetupError(f"the archive has no document of {agent}{' since then' * bool(since)}")
    return names


class Shadow:
    def __init__(self, archive: Archive, agent: str, names: Sequence[str], plan: Plan) -> None:
        """`agent` is the name in the archive. An old app's `plan` may have another."""
        self._archive, self._agent, self._names, self._plan = archive, agent, names, plan
        self._tasks = {k: each for k, each in plan.steps.items() if isinstance(each, Task)}
        shapes = {name: each.output.shape for name, each in self._tasks.items()}
        self.differences = Differences(shapes, is_lone=plan.is_lone)
        self._values: Values | None = None
        self._copies: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def entries(self) -> AsyncIterator[Entry]:
        """A document that a person decided comes with labels."""
        for first in range(0, len(self._names), _AT_ONCE):
            names = self._names[first : first + _AT_ONCE]
            originals = await self._archive.read(reading.originals, names)
            endings = await self._archive.read(reading.endings, names)
            for original, ended in zip(originals, endings, strict=True):
                if original and ended and not self._archive.erasures.cover(original.subject):
                    labels = self._labels(ended)
                    fields = {_PAST: (original, ended)} | ({EXPECTED: labels} if labels else {})
                    yield Entry(original.id, original.text, original.name, fields)

    @contextlib.asynccontextmanager
    async def open(self, runtime: Runtime) -> AsyncIterator[None]:
        if self._plan.learns:
            await self._teach(runtime, set(self._names))
        # Checks may look at the message as it was decoded.
        if self._plan.source_options or runtime.settings.schema_registry_url:
            self._values = Values(runtime.settings, [self._plan], runtime.files)
        async with self._values.open() if self._values else contextlib.nullcontext():
            yield

    async def run(self, entry: Entry, runtime: Runtime, shared: Lease) -> Ending:
        """For a workflow, the ending's `data` has each agent's result, by its name."""
        plan, (original, ended) = self._plan, entry.fields[_PAST]
        job, past = original.job(), backfill.ended_job(plan, ended.ending, ended.job)
        job.plan, job.state = plan.fingerprint, past.state
        job.progress = {key: each for key, each in plan.finished(past) if each.step in plan.effects}
        arrival, is_cut_short = Arrival(job, original.given_headers), False
        if self._values:
            arrival = await self._values.decode(plan, None, arrival, Lease(), is_input=False)
        # Copies of a document run in turn, so that the later ones reuse the kept answers.
        digest = hashlib.sha256(job.document.encode(errors="replace")).digest()
        async with self._copies.setdefault(digest, asyncio.Lock()):
            try:
                ending = await to_the_end(plan, job, runtime, _NoSteps(shared), arrival.fault)
            except _ReachedAStep:
                ending = plan.so_far(job)
                needed = {
                    k for k, (fewest, _) in plan.runs().items() if fewest and k in self._tasks
                }
                is_cut_short = not ending.reason and not needed <= self._results(job).keys()
        new = self._results(job) if ending.status == "validated" else None
        if is_cut_short:
            self.differences.cut_short += 1
        elif EXPECTED not in entry.fields:
            old = self._results(past) if ended.ending.status == "validated" else None
            self.differences.add(entry.id, old, new, ending.reason)
        return ending if plan.is_lone else replace(ending, data=new)

    def _results(self, job: Job) -> dict[str, Any]:
        passed = (each for _, each in self._plan.finished(job) if each.state == "passed")
        return {each.step: each.result for each in passed if each.step in self._tasks}

    def _labels(self, ended: Ended) -> Any:
        """The values that a person decided."""
        if ended.ending.status != "validated":
            return None
        labels, past = {}, backfill.ended_job(self._plan, ended.ending, ended.job)
        for _, done in self._plan.finished(past):
            if (task := self._tasks.get(done.step)) and (own := backfill.decided_in(task, done)).by:
                labels[done.step] = done.result
                if own.asked:
                    names = {
                        task.output.fields[key].names[0]
                        for key in own.decided
                        if key in task.output.fields
                    }
                    labels[done.step] = {k: v for k, v in done.result.items() if k in names}
        return labels.get(self._plan.name) if self._plan.is_lone else labels

    async def _teach(self, runtime: Runtime, measured: Collection[str]) -> None:
        """Learn from the archived reviews. The reader is not taught the `measured` documents."""
        for name in await self._archive.read(history.decided, self._agent):
            told = await self._archive.read(story.story, name)
            if not told or self._archive.erasures.cover((own := told.original).subject):
                continue
            for facts in told.decisions:
                step = self._plan.name if self._plan.is_lone else facts.step.partition("#")[0]
                task = self._tasks.get(step)
                if task and facts.record is not None:
                    # A later decision on the same id takes the place of an earlier one.
                    runtime.experience(self._plan.name, task).keep(
                        f"id {own.id} {step}",
                        told.shown.get(facts.step, own.text),
                        [(facts.record, False)],
                        own.subject.headers,
                        for_reader=name not in measured,
                    )


class _NoSteps(Lease):
    def __init__(self, shared: Lease) -> None:
        super().__init__()
        self._shared = shared

    async def may_start(self, *, is_call: bool) -> None:
        if not is_call:
            raise _ReachedAStep
        await self._shared.may_start(is_call=is_call)
