"""Plays labelled rows as a stream, with their labels as the reviewer."""

from dataclasses import asdict
from typing import Any

from redraft.correction.events import Ending
from redraft.correction.job import Decision, Job, StepProgress
from redraft.correction.prompt import compact
from redraft.correction.task import Task
from redraft.engine.figures import Figures
from redraft.evaluation import intervals
from redraft.learning.experience import Experience, lesson_of
from redraft.learning.router import Asked
from redraft_validators.labels import DateOrder, mended
from redraft_validators.output import Parsed

_POINTS = 20


class Stream:
    def __init__(self, task: Task, order: DateOrder | None) -> None:
        self._task = task
        self._order = order
        # Each scored draft's confidence, and whether it is wrong.
        self._drafts: list[tuple[float, bool]] = []
        self._was_automatic: list[bool] = []
        # As they stand after the latest review.
        self.figures: list[Figures] = []

    def add(
        self, ending: Ending, progress: StepProgress | None, labels: Any, experience: Experience
    ) -> None:
        """`progress` is the step's progress after the document's last try."""
        output = self._task.output
        case = progress.case if progress and ending.status == "review" else None
        draft = ending.data if not case or case.published is None else case.published
        is_wrong = mended(draft, labels, output.shape, self._order) != draft
        if ending.confidence is not None:
            self._drafts.append((ending.confidence, is_wrong))
        self._was_automatic.append(ending.status == "validated")
        if not (progress and case):
            return
        right = mended(case.draft, labels, output.shape, self._order) if is_wrong else case.draft
        read = output.read(compact({"record": right}), ending.document, is_wrapped=True)
        # Labels that make no whole record still say that the draft is wrong.
        data = read.data if isinstance(read, Parsed) else None
        decision = Decision(by="labels", record=right, reject="no record" if data is None else None)
        job = Job(id=ending.document.id, document=ending.document, attempts=0, origin=ending.origin)
        lesson = lesson_of(output.shape, job, progress, case, decision, data)
        # Its place in the stream, so that every run is the same.
        lesson.asked_at = len(self._was_automatic)
        headers = ending.document.headers
        if case.routed and case.weight is not None:
            asked = Asked(case.version, lesson.asked_at, case.weight, case.routed)
            experience.asked(ending.origin, asked, headers)
        experience.learn(ending.origin, lesson, headers, was_asked=True)

    def report(self) -> dict[str, Any]:
        total = len(self._was_automatic)
        last = self._was_automatic[-max(total // 4, 1) :]
        return {
            "max_error": self._task.review and self._task.review.max_error,
            "automatic": sum(self._was_automatic),
            "automatic_in_last_quarter": round(sum(last) / max(len(last), 1), 4),
            "threshold": min((x.threshold for x in self.figures if x.threshold < 1), default=None),
            "withdrawals": sum(each.withdrawals for each in self.figures),
            "bounds": [asdict(each) for each in self.figures],
            "curve": self._curve(total),
        }

    def _curve(self, total: int) -> list[dict[str, Any]]:
        """What each threshold would have let out. Records of equal confidence go together."""
        drafts, points, wrong, shown = sorted(self._drafts, reverse=True), [], 0, 0
        for count, (confidence, is_wrong) in enumerate(drafts, 1):
            wrong += is_wrong
            is_edge = count == len(drafts) or (
                drafts[count][0] < confidence and count * _POINTS // total > shown
            )
            if is_edge:
                shown = count * _POINTS // total
                points.append(
                    {
                        "threshold": confidence,
                        "automatic": round(count / total, 4),
                        "error": round(wrong / count, 4),
                        "interval": intervals.share(wrong, count),
                    }
                )
        return points
