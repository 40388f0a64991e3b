"""The plan of a workflow: which of many steps are due, forwards or undoing.

A job holds the progress of each step that it has reached, under a key made of the step's name and
the rounds of the loops around it. Walking the steps against that progress gives the position, so
no position is stored that could disagree with it.
"""

import hashlib
import operator
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from redraft.correction.events import Try
from redraft.correction.handlers import Handled
from redraft.correction.inbox import Sorter
from redraft.correction.job import Job, StepProgress
from redraft.correction.plan import Load, Plan
from redraft.correction.published import Published
from redraft.correction.source import Source
from redraft.correction.steps import (
    UNDO,
    Block,
    DueStep,
    Function,
    Loop,
    Node,
    Parallel,
    PureStep,
    Step,
    When,
)
from redraft.correction.task import Task
from redraft_validators import SetupError

RESULT = "(result)"

Progress = Mapping[str, StepProgress]
# The steps due in a part of the workflow. No steps: it has passed. None: it has failed.
Due = list[DueStep] | None


class WorkflowPlan(Plan):
    is_lone = False

    def __init__(
        self,
        name: str,
        root: Block,
        result: Function | None,
        source: str | Source | None,
        load: Load,
        published: Published | None,
    ) -> None:
        super().__init__(name, _leaves(root), source, load)
        self.published = published
        if inbox := next((each for each in self.tasks if isinstance(each, Sorter)), None):
            raise SetupError(
                f"the inbox {inbox.name} cannot be a step: make {name} one of its kinds"
            )
        [(commonest, uses)] = Counter(step.name for step in _leaves(root)).most_common(1)
        if uses > 1:
            raise SetupError(f"{name} has two steps called {commonest}: rename one")
        if loader := next((each for each in _leaves(root) if getattr(each, "load", None)), None):
            raise SetupError(f"a file is read once, so move load= from {loader.name} to {name}")
        for framed in (each for each in _leaves(root) if getattr(each, "publish_as", None)):
            said = f"{framed.name} is a step of {name}, so its publish_as has no effect"
            warnings.warn(f"{said}: give the workflow output= and publish_as=", stacklevel=3)
        if published and not result:
            result = operator.attrgetter("results")
        self._root = root
        self._result = result and PureStep("result", result)
        self.fingerprint = hashlib.blake2b(_shape(root).encode(), digest_size=8).hexdigest()

    def due(self, job: Job) -> list[DueStep]:
        due = None if self.is_aborted(job) else _walk(self._root, job.progress, "", "", ())
        if due == [] and self._result:
            due = _leaf(DueStep(RESULT, self._result, (self._root,)), job.progress)
        due = self._undoing(job) if due is None else due
        for step in due:
            job.progress.setdefault(step.key, StepProgress(step=step.definition.name))
        return due

    def runs(self) -> dict[str, tuple[int, int]]:
        return dict(_runs(self._root, 1, 1))

    def ready(self, job: Job, now: float, done: Sequence[Try]) -> list[DueStep]:
        # Predicates and the result cost nothing, so they need no hop of their own.
        # One that was put back would be put back again at once, without end.
        postponed = {each.step.key for each in done if each.result == "postponed"}
        ready = [step for step in super().ready(job, now, done=()) if step.key not in postponed]
        pure = [step for step in ready if isinstance(step.definition, PureStep)]
        has_worked = any(not isinstance(each.step.definition, PureStep) for each in done)
        return pure or ([] if has_worked else ready)

    def _undoing(self, job: Job) -> list[DueStep]:
        # A job that corrects a published record ran no step itself, so it undoes none.
        for key, finished in reversed([] if job.corrects else self.finished(job)):
            undo = None if finished.is_brief else self.undo_of(finished)
            if undo and (due := _leaf(DueStep(UNDO + key, undo), job.progress)):
                return due
        return []

    def _data(self, job: Job) -> Any:
        if self._result:
            return job.progress[RESULT].result
        return {each.step: each.result for _, each in self.finished(job)}


def _walk(
    node: Node, progress: Progress, path: str, rounds: str, around: tuple[Handled, ...]
) -> Due:
    if not isinstance(node, Block):
        return _leaf(DueStep(node.name + rounds, node, around), progress)
    inside = (node, *around)

    def child(index: int, rounds: str = rounds) -> Due:
        return _walk(node.steps[index], progress, f"{path}.{index}", rounds, inside)

    def in_turn(rounds: str) -> Due:
        each = (child(index, rounds) for index in range(len(node.steps)))
        return next((due for due in each if due != []), [])

    match node:
        case Parallel():
            branches = [child(index) for index in range(len(node.steps))]
            steps = [step for due in branches for step in due or ()]
            return steps or (None if None in branches else [])
        case When():
            key = f"(when{path}){rounds}"
            if (due := _leaf(DueStep(key, node.predicate, inside), progress)) != []:
                return due
            chosen = 0 if progress[key].result else 1
            return child(chosen) if chosen < len(node.steps) else []
        case Loop():
            for number in range(1, node.max_iterations + 1):
                if (due := in_turn(f"{rounds}#{number}")) != []:
                    return due
                if node.until:
                    key = f"(until{path}){rounds}#{number}"
                    until = DueStep(key, node.until, inside, number == node.max_iterations)
                    if (due := _leaf(until, progress)) != [] or progress[key].result:
                        return due
            return []
    return in_turn(rounds)


def _leaf(step: DueStep, progress: Progress) -> Due:
    reached = progress.get(step.key)
    if reached is None or reached.state == "open":
        return [step]
    return None if reached.state == "failed" else []


def _leaves(node: Node) -> Iterator[Task | Step]:
    if isinstance(node, Block):
        for step in node.steps:
            yield from _leaves(step)
    else:
        yield node


def _runs(node: Node, fewest: int, most: int) -> Iterator[tuple[str, tuple[int, int]]]:
    if not isinstance(node, Block):
        yield node.name, (fewest, most)
        return
    if isinstance(node, Loop):
        fewest, most = (
            fewest * (1 if node.until else node.max_iterations),
            most * node.max_iterations,
        )
    for step in node.steps:
        yield from _runs(step, 0 if isinstance(node, When) else fewest, most)


def _shape(node: Node) -> str:
    if not isinstance(node, Block):
        return f"{'agent' if isinstance(node, Task) else 'step'} {node.name}"
    kinds = ((Parallel, "parallel"), (When, "when"), (Loop, "loop"))
    kind = next((name for block, name in kinds if isinstance(node, block)), "chain")
    if isinstance(node, Loop):
        kind += f" {node.max_iterations} {node.until is not None}"
    return f"{kind}({','.join(map(_shape, node.steps))})"
