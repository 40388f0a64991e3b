"""All that one agent has learnt from its examples and its reviews."""

import contextlib
import hashlib
import importlib.util
import logging
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import pydantic

from redraft.correction.document import Document
from redraft.correction.job import Case, Decision, Job, Routed, StepProgress
from redraft.correction.learn import slots_of
from redraft.correction.prompt import Lookalike
from redraft.correction.task import Task
from redraft.learning import fields
from redraft.learning.account import Totals
from redraft.learning.bound import Proof
from redraft.learning.ledger import AccountName, Ledger, account_of
from redraft.learning.lookalikes import Lookalikes
from redraft.learning.router import Asked, BoundState, Label, Router
from redraft.learning.scorer import Scorer
from redraft.learning.signals import Signals
from redraft_validators import SetupError
from redraft_validators.schema.respell import as_answer
from redraft_validators.schema.shape import Shape

if TYPE_CHECKING:
    from redraft.learning.reader.window import Window

log = logging.getLogger(__name__)

_LESSONS_FOR_A_SCORE = 200
# Forms of one record, the best first, each with whether it is as published.
Forms = Sequence[tuple[Any, bool]]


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
    is_sure: bool = False
    withdrawals: int | None = None
    tenant: str = ""
    # Where on `.retry` the decision stands.
    decision: str = ""
    decision_id: str = ""
    is_erased: bool = False
    # For a correction: the earlier case whose lesson this one replaces.
    corrects: str | None = None
    # The owner of its bound, and what that bound had proved just before.
    proof: tuple[str, Proof] | None = None

    def erased(self) -> "Lesson":
        """The lesson without its content. `is_wrong` stays, or the error would look lower."""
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
        is_sure=bool(case.routed and case.routed.is_sure),
        withdrawals=case.routed.withdrawals if case.routed else None,
        tenant=case.routed.tenant if case.routed else "",
    )


class Experience:
    """Any thread may use it. Its methods can take some milliseconds."""

    def __init__(self, task: Task, tenant_header: str | None) -> None:
        self._task = task
        self._tenant_header = tenant_header or ""
        self._lock = threading.Lock()
        self._scorer = Scorer(task.output)
        self._lookalikes: Lookalikes | None = None
        has_bound = task.review and task.review.max_error
        self._router = Router(task.review) if task.review and has_bound else None
        self._ledger = Ledger()
        # The reader's lessons. The window has its own lock, since it holds that for longer.
        self.window = self._new_window() if task.learn else None
        self._has_proof = False
        self._lessons = 0
        self._has_warned = False
        # While a long history is read, an `Experience` of only the latest lessons answers instead.
        self.stand_in: Experience | None = None
        # The id of the topic that holds its lessons. An account's totals belong to one such topic.
        self.history = ""

    def blank(self) -> "Experience":
        return Experience(self._task, self._tenant_header)

    @property
    def can_score(self) -> bool:
        """Lessons of release 0.2 name no threshold, so their whole history must be read."""
        return not (self._router and self.stand_in and not self.stand_in._has_proof)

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

    def tenant_of(self, headers: Mapping[str, bytes]) -> str:
        """The tenant's name, or a hash of it if the header is long or not plain text."""
        name = headers.get(self._tenant_header, b"")
        is_plain = re.fullmatch(rb"[\w .:@/-]{0,100}", name)
        return name.decode() if is_plain else hashlib.sha256(name).hexdigest()[:32]

    def owner_of(self, headers: Mapping[str, bytes]) -> bytes | None:
        """The only tenant that may be shown or taught a document. None stands for all."""
        return headers.get(self._tenant_header, b"") if self._tenant_header else None

    def aim(
        self, version: str, document: Document, confidence: float, spare: float
    ) -> tuple[Routed, float]:
        """How the router sees the record, and the chance that a sure one goes to a person."""
        if stand_in := self.stand_in:
            return stand_in.aim(version, document, confidence, spare)
        assert self._router
        with self._lock:
            tenant = self.tenant_of(document.headers)
            aim = self._router.aim(version, tenant, confidence, spare)
        routed = Routed(
            is_sure=aim.is_sure,
            withdrawals=aim.withdrawals,
            tenant=tenant,
            document=hashlib.sha256(document.encode(errors="replace")).hexdigest()[:16],
            # An early score says little of the one that the record would get now.
            confidence=confidence if self._lessons >= _LESSONS_FOR_A_SCORE else 1,
            favourite=aim.favourite,
        )
        return routed, aim.chance

    def account_name(self, tenant: str) -> AccountName | None:
        """None if there is no allowance."""
        review = self._task.review
        if not (self._router and review and review.max_error and review.allowance):
            return None
        return self._router.owner(tenant), float(review.max_error), float(review.allowance)

    def logged(self, name: AccountName) -> Totals | None:
        """The account as the reviews show it. None until they have all been read."""
        return None if self.stand_in else self._ledger.totals.get(name, account_of(*name[1:]).empty)

    def bounds(self, count: int) -> dict[str, BoundState]:
        """As `Router.latest` gives them."""
        with self._lock:
            return self._router.latest(count) if self._router else {}

    def settle(self) -> None:
        with self._lock:
            if self._router:
                self._router.settle()

    def proof(self, version: str, headers: Mapping[str, bytes]) -> tuple[str, Proof] | None:
        with self._lock:
            return self._router.proof(version, self.tenant_of(headers)) if self._router else None

    def asked(self, case: str, asked: Asked, headers: Mapping[str, bytes]) -> None:
        """Call it for each scored record that goes to a person, in their order."""
        if not (self._router and self._task.review):
            return
        routed = asked.routed
        # Release 0.2 did not store these.
        routed = replace(routed, tenant=routed.tenant or self.tenant_of(headers))
        if routed.is_sure and not routed.chance:
            routed = replace(routed, chance=self._task.review.audit or 1)
        with self._lock:
            self._ledger.ask(case, routed.charge, routed.chance)
            self._router.ask(case, asked._replace(routed=routed))

    def learn(
        self, case: str, lesson: Lesson, headers: Mapping[str, bytes], *, was_asked: bool
    ) -> None:
        with self._lock:
            self._lessons += 1
            if self._router and lesson.proof:
                self._has_proof = True
                self._router.adopt(lesson.version, *lesson.proof)
            if self._router and lesson.weight is not None:
                # A threshold applies to current scores, but this draft's score may be old.
                # So the draft is scored again, while its own label is still unknown.
                sure = self._scorer.score(lesson.signals)[0] if lesson.signals else lesson.is_wrong
                label = Label(
                    lesson.version,
                    lesson.tenant or self.tenant_of(headers),
                    lesson.asked_at,
                    lesson.is_sure or lesson.reason == "audit",
                    sure,
                    lesson.is_wrong,
                    lesson.withdrawals,
                )
                self._router.label(case, label)
                self._ledger.label(case, lesson.is_wrong, was_asked=was_asked)
            # A rejection that names no field says nothing of any.
            if lesson.wrong or not lesson.is_wrong:
                self._scorer.learn(lesson.signals, set(lesson.wrong))
        if lesson.corrects and lesson.reject is None:
            self.forget(lesson.corrects)
        is_wanted = self._task.nearest_examples or self.window
        if is_wanted and lesson.document and lesson.reject is None:
            forms = [(lesson.answer, False), (lesson.record, True)]
            self.keep(case, lesson.document, forms, headers)

    def keep(
        self,
        case: str,
        document: str,
        forms: Forms,
        headers: Mapping[str, bytes],
        *,
        for_reader: bool = True,
    ) -> None:
        """Keep a reviewed document for look-alikes and the reader."""
        tenant = self.owner_of(headers)
        for record in islice(self._as_answers(forms), 1):
            if self.window and for_reader:
                self.window.add(case, document, record, tenant)
            if self._task.nearest_examples:
                with self._lock:
                    self._index().add(case, document, record, tenant)
            return
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "reviewed records that no longer fit the schema of %s are not shown as "
                "look-alikes, or learnt from: give a new field a default to keep them",
                self._task.name,
            )

    def _as_answers(self, forms: Forms) -> Iterator[Any]:
        """The forms that fit the schema, as answers. If it has changed, there may be none."""
        output = self._task.output
        for given, is_published in forms:
            with contextlib.suppress(SetupError):
                if given is not None:
                    yield output.dump(as_answer(output.shape, given, published=is_published))

    def forget(self, case: str) -> None:
        with self._lock:
            if self._lookalikes:
                self._lookalikes.remove(case)
        if self.window:
            self.window.remove(case)
        if self.stand_in:
            self.stand_in.forget(case)

    def _index(self) -> Lookalikes:
        if self._lookalikes is None:
            self._lookalikes = Lookalikes()
            for example in self._examples():
                self._lookalikes.add(*example)
        return self._lookalikes

    def _new_window(self) -> "Window":
        if not importlib.util.find_spec("numpy"):
            raise SetupError("learn= needs an extra: run pip install 'redraft[learn]'")
        from redraft.learning.reader.window import Window

        window = Window(list(slots_of(self._task.output.shape)), self._task.locale)
        for example in self._examples():
            window.add(*example)
        return window

    def _examples(self) -> Iterator[tuple[str, str, Any, bytes | None]]:
        """The agent's own examples: the name, text, record and tenant of each."""
        for number, (text, record) in enumerate(self._task.examples):
            tenant = text.headers.get(self._tenant_header) if isinstance(text, Document) else None
            yield str(number), text, record, tenant
