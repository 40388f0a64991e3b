"""All that one agent has learnt from its examples and its reviews."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import pydantic

from redraft.correction.document import Document
from redraft.correction.job import Case, Decision, Job, StepProgress
from redraft.correction.task import Task
from redraft.learning import fields
from redraft.learning.bound import Bound, Sample
from redraft.learning.lookalikes import Lookalike, Lookalikes
from redraft.learning.scorer import Scorer
from redraft.learning.signals import Signals
from redraft_validators import SetupError
from redraft_validators.schema.respell import as_answer
from redraft_validators.schema.shape import Shape

log = logging.getLogger(__name__)


class Lesson(pydantic.BaseModel):
    """A person's decision on one draft. It is the value of a message on `.reviewed`."""

    id: str
    origin: str
    step: str
    by: str
    # Why it was asked.
    reason: str
    document: str | None = None
    draft: Any = None
    record: Any = None
    # The record as the person gave it, if the schema then changed it.
    answer: Any = None
    reject: str | None = None
    overruled: bool = False
    # Whether the draft was wrong, and at which paths.
    is_wrong: bool = True
    wrong: list[str] = []
    # What was known of the draft before.
    confidence: float | None = None
    weight: float | None = None
    signals: dict[str, Signals] = {}
    version: str = ""
    asked_at: float = 0
    # Where on `.retry` the decision stands.
    decision: str = ""
    is_erased: bool = False
    # What was proved for its version when it was decided. A worker that starts goes by the latest.
    threshold: float | None = None

    @property
    def sample(self) -> Sample | None:
        """As it was before the decision."""
        if self.weight is None:
            return None
        return Sample(self.weight, self.asked_at, self.reason == "audit")

    def erased(self) -> "Lesson":
        """The bound keeps whether it was wrong. Forgetting that could only flatter it."""
        gone: dict[str, Any] = dict.fromkeys(("document", "draft", "record", "answer", "reject"))
        return self.model_copy(update=gone | {"signals": {}, "wrong": [], "is_erased": True})


def lesson_of(
    shape: Shape, job: Job, progress: StepProgress, case: Case, decision: Decision, data: Any
) -> Lesson:
    draft = case.draft if case.published is None else case.published
    is_rejected = decision.reject is not None
    wrong = list(decision.wrong) if is_rejected else fields.changed(draft, data, shape)
    return Lesson(
        id=job.id,
        origin=job.origin,
        step=progress.step,
        by=decision.by,
        reason=case.reason,
        document=job.document if case.shown is None else case.shown,
        draft=draft,
        answer=None if decision.record == data else decision.record,
        record=data,
        reject=decision.reject,
        overruled=decision.overrule,
        is_wrong=is_rejected or bool(wrong),
        wrong=wrong[:1000],
        confidence=progress.confidence,
        weight=case.weight,
        signals=case.signals,
        version=case.version,
        asked_at=case.asked_at,
    )


class Experience:
    """Any thread may use it. Its methods can take some milliseconds."""

    def __init__(self, task: Task, tenant_header: str | None) -> None:
        self._task = task
        self._tenant_header = tenant_header or ""
        self._lock = threading.Lock()
        self._scorer = Scorer(task.output)
        self._lookalikes: Lookalikes | None = None
        # By version. The one that was last used is last.
        self._bounds: dict[str, Bound] = {}
        # By version, what the latest lesson said was proved.
        self._said_proved: dict[str, float | None] = {}
        self._has_warned = False
        # While a long history is read, one that knows its latest lessons answers for this.
        self.stand_in: Experience | None = None

    def blank(self) -> "Experience":
        return Experience(self._task, self._tenant_header)

    @property
    def can_score(self) -> bool:
        """Lessons of release 5fe1741 name no threshold, so their whole history must be read."""
        has_bound = self._task.review and self._task.review.max_error
        return not (has_bound and self.stand_in and not self.stand_in._said_proved)

    def lookalikes(self, text: str, document: Document) -> list[Lookalike]:
        """`text` is what the model is shown of the document."""
        if stand_in := self.stand_in:
            return stand_in.lookalikes(text, document)
        with self._lock:
            tenant = document.headers.get(self._tenant_header, b"")
            return self._index().nearest(text, tenant, self._task.nearest_examples, document)

    def score(self, signals: Mapping[str, Signals]) -> tuple[float, dict[str, float]]:
        if stand_in := self.stand_in:
            return stand_in.score(signals)
        with self._lock:
            return self._scorer.score(signals)

    def threshold(self, version: str) -> float | None:
        if stand_in := self.stand_in:
            return stand_in._said_proved.get(version)
        with self._lock:
            return bound.threshold if (bound := self._bound(version)) else None

    @property
    def bound(self) -> Bound | None:
        """That of the latest record."""
        return next(reversed(list(self._bounds.values())), None)

    def asked(self, case: str, version: str, sample: Sample) -> None:
        """Tell it of each scored record that goes to a person, in their order."""
        with self._lock:
            if bound := self._bound(version):
                bound.ask(case, sample)

    def learn(self, case: str, lesson: Lesson, headers: Mapping[str, bytes]) -> None:
        with self._lock:
            if "threshold" in lesson.model_fields_set:
                self._said_proved[lesson.version] = lesson.threshold
            if (sample := lesson.sample) and (bound := self._bound(lesson.version)):
                # A threshold is for the scores of now, and a backlog's were made before any review.
                # So the draft is scored again, while its own label is still unknown.
                sure = self._scorer.score(lesson.signals)[0] if lesson.signals else lesson.is_wrong
                bound.label(case, sample._replace(confidence=sure, is_wrong=lesson.is_wrong))
            # A rejection that names no field says nothing of any.
            if lesson.wrong or not lesson.is_wrong:
                self._scorer.learn(lesson.signals, set(lesson.wrong))
            if self._task.nearest_examples and lesson.document and lesson.reject is None:
                tenant = headers.get(self._tenant_header, b"") if self._tenant_header else None
                if records := list(islice(self._as_answers(lesson), 1)):
                    self._index().add(case, lesson.document, records[0], tenant)
                elif not self._has_warned:
                    self._has_warned = True
                    log.warning(
                        "reviewed records that no longer fit the schema of %s are not shown as "
                        "look-alikes: give a new field a default to keep them",
                        self._task.name,
                    )

    def _as_answers(self, lesson: Lesson) -> Iterator[Any]:
        """None may fit, if the schema has changed since."""
        output = self._task.output
        for given, is_published in ((lesson.answer, False), (lesson.record, True)):
            with contextlib.suppress(SetupError):
                if given is not None:
                    yield output.dump(as_answer(output.shape, given, published=is_published))

    def forget(self, case: str) -> None:
        with self._lock:
            if self._lookalikes:
                self._lookalikes.remove(case)

    def _bound(self, version: str) -> Bound | None:
        if not (self._task.review and (max_error := self._task.review.max_error)):
            return None
        self._bounds[version] = bound = self._bounds.pop(version, None) or Bound(max_error)
        return bound

    def _index(self) -> Lookalikes:
        if self._lookalikes is None:
            self._lookalikes = Lookalikes()
            for number, (text, record) in enumerate(self._task.examples):
                tenant = (
                    text.headers.get(self._tenant_header) if isinstance(text, Document) else None
                )
                self._lookalikes.add(str(number), text, record, tenant)
        return self._lookalikes
