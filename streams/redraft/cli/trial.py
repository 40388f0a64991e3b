"""One app's run over labelled rows, for `redraft eval`."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from redraft.app import App
from redraft.cli.batch import run_all
from redraft.cli.tally import Tally
from redraft.correction.events import Ending, Event, Try
from redraft.correction.job import StepProgress
from redraft.correction.learn import LEARNT
from redraft.correction.money import Bill
from redraft.correction.plan import Plan
from redraft.correction.policy import Review
from redraft.correction.task import Task
from redraft.datasets.documents import BadEntry, Entry
from redraft.engine import figures
from redraft.engine.runtime import Runtime
from redraft.evaluation.labelled import EXPECTED, labels_of
from redraft.evaluation.scorecard import WHOLE, Scorecard
from redraft.evaluation.stream import Stream
from redraft.model.kept import KeptAnswers
from redraft_validators import SetupError
from redraft_validators.labels import DateOrder

if TYPE_CHECKING:
    from redraft.cli.shadow import Shadow

# With --review, rows run in rounds, and are reviewed between them. So calls can overlap, and yet
# every run sends the same requests. A round's size is this share of the rows so far.
_ROUND = 0.05
_LONGEST_ROUND = 32


class Trial:
    def __init__(
        self,
        app: App,
        plan: Plan,
        dates: DateOrder | None,
        tally: Tally,
        *,
        is_stream: bool = False,
        shadow: "Shadow | None" = None,
    ) -> None:
        step = plan.steps[plan.name] if plan.is_lone else None
        self._task = task = step if isinstance(step, Task) else None
        self.card = Scorecard(task.output if task else None, dates)
        self._app, self._plan, self._tally, self._bill = app, plan, tally, Bill()
        self._stream, self._shadow = None, shadow
        self._has_effects = bool(plan.effects) and not shadow
        if self._has_effects:
            agents = [name for name, each in plan.steps.items() if isinstance(each, Task)]
            alone = f" To run none, measure an agent alone: --agent {agents[0]}." if agents else ""
            tally.note(f"These steps of {plan.name} will be run: {', '.join(plan.effects)}.{alone}")
        if is_stream:
            if not task:
                raise SetupError("--review plays one agent, and this is a workflow")
            if not task.review:
                tally.note("The agent has no review=, so it is played with Review(max_error=0.05).")
                task.review = Review(max_error=0.05)
            self._stream = Stream(task, dates)
        # By origin: what each attempt of a lone agent gave, and how its last try left it.
        self._answers: defaultdict[str, list[Any]] = defaultdict(list)
        self._progress: dict[str, StepProgress] = {}
        self._correct: set[int] = set()
        self._uncalled = 0
        # The rows of the current round, by their origins.
        self._round: dict[str, tuple[Entry, asyncio.Future[Ending]]] = {}
        self._origins: dict[int, str] = {}

    def is_correct(self, entry: Entry) -> bool:
        return id(entry) in self._correct

    async def run(self, rows: AsyncIterator[Entry | BadEntry], kept: KeptAnswers) -> dict[str, Any]:
        await run_all(
            self._app,
            self._plan,
            self._in_rounds(rows, self._stream) if self._stream else rows,
            self._tally,
            self._ended,
            kept,
            prepare=self._prepare,
            origin_of=lambda entry: self._origins.pop(id(entry), None),
            is_trial=True,
            shadow=self._shadow,
        )
        report = (
            self.card.report("reviewed") | self._stream.report()
            if self._stream
            else self.card.report(*["reviewed"] * (self._has_effects and self._plan.has_review))
        )
        if any(isinstance(each, Task) and each.learn for each in self._plan.steps.values()):
            report["no_call"] = self._uncalled
        dollars, correct = self._bill.dollars, report["correct"]
        if self._shadow:
            report["unreviewed"] = self._shadow.differences.report()
        return report | {
            "dollars": dollars,
            "correction_dollars": self._bill.correction_dollars,
            "dollars_per_correct": dollars / correct if dollars is not None and correct else None,
        }

    def _prepare(self, runtime: Runtime) -> None:
        self._runtime = runtime
        runtime.wants_evidence = False
        # A draft that a person would have to see first must reach no step with an effect.
        runtime.has_people = self._stream is not None or self._has_effects
        runtime.subscribe(self._observe)

    async def _in_rounds(
        self, rows: AsyncIterator[Entry | BadEntry], stream: Stream
    ) -> AsyncIterator[Entry | BadEntry]:
        count = 0
        async for each in rows:
            if isinstance(each, Entry):
                if len(self._round) >= max(min(int(count * _ROUND), _LONGEST_ROUND), 1):
                    await self._review(stream)
                count += 1
                self._origins[id(each)] = origin = f"{count}:{each.id}"
                self._round[origin] = each, asyncio.Future()
            yield each
        await self._review(stream)

    async def _review(self, stream: Stream) -> None:
        assert self._task
        experience = self._runtime.experience(self._plan.name, self._task)
        for entry, ending in [(entry, await ended) for entry, ended in self._round.values()]:
            labels = self.card.usable(labels_of(entry.fields))
            stream.add(
                ending,
                self._progress.pop(ending.origin, None),
                labels.get(WHOLE, labels),
                experience,
            )
        self._round = {}
        await figures.refresh(self._plan.name, self._task, self._runtime)
        stream.figures = figures.figures_of(self._plan.name, self._task, self._runtime)

    def _observe(self, event: Event) -> None:
        if isinstance(event, Try) and event.step.definition is self._task:
            if event.attempt and event.result != "postponed":
                self._answers[event.origin].append(event.data)
            if self._stream:
                self._progress[event.origin] = event.progress

    def _ended(self, entry: Entry, ending: Ending) -> None:
        self._tally.add(ending)
        answers = self._answers.pop(ending.origin, ())
        if self._shadow and EXPECTED not in entry.fields:
            return
        is_correct = self.card.add(
            entry.id,
            self.card.usable(labels_of(entry.fields)),
            is_validated=ending.status == "validated",
            record=ending.data,
            tokens=ending.tokens,
            answers=answers,
            is_reviewed=ending.status == "review",
        )
        if is_correct:
            self._correct.add(id(entry))
        self._uncalled += ending.model == LEARNT and not ending.tokens
        self._bill.add(ending)
        if ending.origin in self._round:
            self._round[ending.origin][1].set_result(ending)
