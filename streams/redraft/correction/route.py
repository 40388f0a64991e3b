"""Reads a job's routing slip: which steps are due, or how the job ends.

A job holds one mark for each step that it has reached, under a key made of the step's name and
the rounds of the loops around it. Walking the steps against the marks gives the position, so no
position is stored that could disagree with them. A lone agent is a route of one step.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from redraft.correction.handlers import Handled, backoff
from redraft.correction.job import End, Job, Mark, Outcome, Status
from redraft.correction.steps import Block, Decision, Function, Loop, Node, Parallel, Step, When
from redraft.correction.task import Task
from redraft_validators import SetupError

_RESULT = "(result)"
_ABORTED = "(aborted)"
_UNDO = "undo "


@dataclass(frozen=True, slots=True)
class Move:
    """A step that is due, with the blocks around it from the inside out."""

    key: str
    step: Task | Step
    around: tuple[Handled, ...] = ()
    # A loop's last `until`, which fails by being false.
    must_hold: bool = False

    @property
    def is_undo(self) -> bool:
        return self.key.startswith(_UNDO)

    @property
    def name(self) -> str:
        return _UNDO + self.step.name if self.is_undo else self.step.name

    @property
    def subject(self) -> str:
        """The key of the step that this move runs or undoes."""
        return self.key.removeprefix(_UNDO)


# The moves due in a part of the route. No moves: it has passed. None: it has failed.
Due = list[Move] | None


class Route:
    def __init__(
        self, name: str, root: Node, result: Function | None = None, source: str | None = None
    ) -> None:
        self.name = name
        self.root = root
        self.source = source
        self.steps: dict[str, Task | Step] = {}
        for step in _leaves(root):
            if step.name in self.steps:
                raise SetupError(f"{name} has two steps called {step.name}: rename one")
            self.steps[step.name] = step
        self._result = result and Decision("result", result)
        self.is_lone = isinstance(root, Task)
        shape = hashlib.blake2b(_shape(root).encode(), digest_size=8).hexdigest()
        self.fingerprint = "" if self.is_lone else shape

    def adopt(self, job: Job) -> None:
        """Fit an arriving job to this route, which may have changed since its last hop."""
        if job.route != self.fingerprint and job.marks:
            error = "the steps changed while this document was in flight; replay it"
            self.abort(job, "workflow_changed", error)
        job.route = self.fingerprint
        if self.is_lone and not job.marks:
            job.marks[self.name] = Mark(
                step=self.name,
                attempts=job.attempts,
                failures=job.attempts,
                feedback=job.feedback,
                not_before=job.not_before,
            )

    def abort(self, job: Job, reason: str, error: str) -> None:
        """Give the job up for a cause outside its steps. Its finished steps are then undone."""
        mark = Mark(step=self.name, state="failed", reason=reason, error=error)
        job.marks.setdefault(_ABORTED, mark)

    def due(self, marks: Mapping[str, Mark]) -> list[Move]:
        """What is left to do, forwards or undoing. Nothing, once the job has ended."""
        due = None if _ABORTED in marks else _walk(self.root, marks, "", "", ())
        if due == [] and self._result:
            around = (self.root,) if isinstance(self.root, Block) else ()
            due = _leaf(Move(_RESULT, self._result, around), marks)
        return self._undoing(marks) if due is None else due

    def _undoing(self, marks: Mapping[str, Mark]) -> list[Move]:
        for key, mark in reversed(self.finished(marks)):
            step = self.steps.get(mark.step)
            if mark.state == "passed" and isinstance(step, Step) and step.undo:
                undo = Step(
                    step.name,
                    step.undo,
                    on_error=backoff(Exception, first_seconds=0.5),
                    timeout_seconds=step.timeout_seconds,
                    max_retries=step.max_retries,
                )
                if due := _leaf(Move(_UNDO + key, undo), marks):
                    return due
        return []

    @staticmethod
    def finished(marks: Mapping[str, Mark]) -> list[tuple[str, Mark]]:
        """The user's steps that have a result, in the order in which they got it."""
        return [
            (key, mark)
            for key, mark in marks.items()
            if mark.state in ("passed", "stood_in") and not key.startswith(("(", _UNDO))
        ]

    def end(self, job: Job) -> End:
        """How a job with nothing due has ended. The outcome's record is JSON data."""
        own = [mark for key, mark in job.marks.items() if not key.startswith(_UNDO)]
        failed = [mark for mark in own if mark.state == "failed"]
        causes = failed or [mark for mark in own if mark.state == "stood_in"]
        status: Status = "dead-letter" if failed else "fallback" if causes else "validated"
        data = None if failed else self._data(job.marks)
        errors = [m.error if self.is_lone else f"{m.step}: {m.error}" for m in causes]
        outcome = Outcome(
            status=status,
            record=data,
            attempts=job.attempts,
            tokens=job.tokens,
            history=tuple(job.history),
        )
        undone = self._undone(job.marks) if failed else {}
        if causes:
            # First, since it is what someone must now mend by hand.
            left = [key for key, error in undone.items() if error]
            warning = f"not undone: {', '.join(left)}" if left else None
            error = "\n".join(filter(None, [warning, *errors]))
            outcome = replace(outcome, reason=causes[0].reason, step=causes[0].step, error=error)
        return End(outcome, data, undone, job.retries)

    def _data(self, marks: Mapping[str, Mark]) -> Any:
        if self.is_lone or self._result:
            return marks[self.name if self.is_lone else _RESULT].result
        return {mark.step: mark.result for _, mark in self.finished(marks)}

    def _undone(self, marks: Mapping[str, Mark]) -> dict[str, str | None]:
        report = {}
        for key, mark in reversed(self.finished(marks)):
            if undo := marks.get(_UNDO + key):
                report[key] = undo.error
            elif mark.step not in self.steps:
                report[key] = "the workflow no longer has this step"
        return report


def _walk(
    node: Node, marks: Mapping[str, Mark], path: str, rounds: str, around: tuple[Handled, ...]
) -> Due:
    if not isinstance(node, Block):
        return _leaf(Move(node.name + rounds, node, around), marks)
    inside = (node, *around)

    def child(index: int, rounds: str = rounds) -> Due:
        return _walk(node.steps[index], marks, f"{path}.{index}", rounds, inside)

    def in_turn(rounds: str) -> Due:
        each = (child(index, rounds) for index in range(len(node.steps)))
        return next((due for due in each if due != []), [])

    match node:
        case Parallel():
            branches = [child(index) for index in range(len(node.steps))]
            moves = [move for due in branches for move in due or ()]
            return moves or (None if None in branches else [])
        case When():
            key = f"(when{path}){rounds}"
            if (due := _leaf(Move(key, node.predicate, inside), marks)) != []:
                return due
            chosen = 0 if marks[key].result else 1
            return child(chosen) if chosen < len(node.steps) else []
        case Loop():
            for number in range(1, node.max_iterations + 1):
                if (due := in_turn(f"{rounds}#{number}")) != []:
                    return due
                if node.until:
                    key = f"(until{path}){rounds}#{number}"
                    until = Move(key, node.until, inside, number == node.max_iterations)
                    if (due := _leaf(until, marks)) != [] or marks[key].result:
                        return due
            return []
    return in_turn(rounds)


def _leaf(move: Move, marks: Mapping[str, Mark]) -> Due:
    mark = marks.get(move.key)
    if mark is None or mark.state == "open":
        return [move]
    return None if mark.state == "failed" else []


def _leaves(node: Node) -> Iterator[Task | Step]:
    if isinstance(node, Block):
        for step in node.steps:
            yield from _leaves(step)
    else:
        yield node


def _shape(node: Node) -> str:
    if not isinstance(node, Block):
        return f"{'agent' if isinstance(node, Task) else 'step'} {node.name}"
    kinds = ((Parallel, "parallel"), (When, "when"), (Loop, "loop"))
    kind = next((name for block, name in kinds if isinstance(node, block)), "chain")
    if isinstance(node, Loop):
        kind += f" {node.max_iterations} {node.until is not None}"
    return f"{kind}({','.join(map(_shape, node.steps))})"
