"""What the page is told of a document, of a record as it stands, and of a file's pages."""

import asyncio
from typing import Any

from redraft.archive.values import Original
from redraft.correction.inbox import Sorter
from redraft.correction.job import Decision, Job
from redraft.correction.layout import Layout
from redraft.engine import people
from redraft.learning.fields import leaves
from redraft.review.desk import Desk, Opened, Unopenable
from redraft.screen import form
from redraft.screen.boundaries import Boundaries
from redraft_validators import Violation
from redraft_validators.grounding.evidence import Evidence
from redraft_validators.grounding.places import Places
from redraft_validators.schema.paths import Steps, read_path, write_path

_WHY = {
    # The same words for both: a reviewer who could tell an audit would expect it to be right.
    **dict.fromkeys(("unsure", "audit"), "The record passed its checks. Check every field."),
    "always": "Every record of this agent is checked by a person.",
    "escalated": "The model or a check asked for a person.",
    "correction": "It corrects a published record. If you reject it, that record stands.",
    "disputed": "Two answers disagreed.",
}
_WHY_FAILED = "The model could not make a record that passes the checks."
# By signal: a threshold and a text. The first signal over its threshold explains a low confidence.
_SIGNS = {
    "absent": (0, "Not found in the document."),
    "read_other": (0.5, "Reviewed documents suggest another value."),
    "passed_over": (
        0.2,
        "A similar document has another value, which this one has too.",
    ),
    "other_label": (0.2, "In a similar document, this field follows other words."),
    "was_wrong": (0, "The model got this wrong at first."),
    "doubt": (0.2, "The model hesitated here."),
    "empty": (0, "The model left this empty."),
}
_CRASHED = "A check could not judge this record. Tell whoever runs the app: {}"
_MOST_PAGES = 50


async def document(desk: Desk, case_id: str, by: str) -> dict[str, Any]:
    arrival, key = await desk.fetch(case_id)
    try:
        opened = await desk.opened(arrival, key)
    except Unopenable as error:
        await desk.note_seen(Original.of(desk.plan.name, error.job, arrival.headers), by)
        why = f"No record can be taken for this document: {error}."
        return {"id": error.job.id, "step": desk.plan.name, "text": error.job.document, "why": why}
    job, task, shape = opened.job, opened.task, opened.task.output.shape
    await desk.note_seen(Original.of(desk.plan.name, job, arrival.headers, arrival.raw), by)
    progress = job.progress[opened.key]
    assert progress.case
    case, fields = progress.case, {}
    for path, place in (progress.evidence or {}).items():
        signals = case.signals.get(path, {})
        signs = (words for name, (least, words) in _SIGNS.items() if signals.get(name, 0) > least)
        fields[path] = {"confidence": place.get("confidence"), "why": next(signs, None)}
    for path, value in case.offers.items():
        fields.setdefault(path, {})["offer"] = str(value)
    detail = progress.error if case.reason in ("escalated", "disputed") else None
    draft = form.as_text(shape, case.draft, is_valid=progress.confidence is not None)
    violations, refusal = _shown(opened, case.violations), None
    if case.refused:
        said = "; ".join(": ".join(filter(None, each.values())) for each in violations)
        refusal = f"A worker refused the decision of {case.refused.by}: {said}."
    described = form.describe(shape)
    record = form.as_text(shape, case.refused.record) if case.refused else draft
    if own := _boundaries(opened):
        described, draft, fields = own.describe(), own.as_text(case.draft), {}
        record = own.as_text(case.refused.record) if case.refused else draft
    return {
        "id": job.id,
        "step": task.name,
        "why": " ".join(filter(None, (_WHY.get(case.reason, _WHY_FAILED), detail))),
        "refusal": refusal,
        "text": str(job.document),
        "has_pages": has_pages(job),
        "form": described,
        "original": draft,
        "record": record,
        "fields": fields,
        "violations": violations,
        "places": await places(opened, case.draft),
    }


async def judged(
    desk: Desk, opened: Opened, texts: Any, *, overrule: bool = False
) -> tuple[Any, dict[str, Any]]:
    """The record that the form makes, and what the reviewer must know of it."""
    shape = opened.task.output.shape
    case = opened.job.progress[opened.key].case
    typed = form.Typed(shape, texts, opened.task.locale, case and case.draft)
    if own := _boundaries(opened):
        (typed.record, typed.unclear), typed.texts = own.record(texts), texts
    decision = Decision(by="", record=typed.record, overrule=overrule)
    data, fault = (None, None) if typed.unclear else await desk.judge(opened, decision)
    return typed.record, {
        "record": typed.texts,
        "violations": _shown(opened, people.violations_of(fault) if fault else typed.unclear),
        "readings": typed.readings,
        "changes": {} if data is None else form.changes(shape, typed.record, data),
        "can_overrule": bool(fault) and data is not None,
        "places": await places(opened, typed.record),
    }


def has_pages(job: Job) -> bool:
    return bool(job.layout and len(job.layout.pages) <= _MOST_PAGES)


async def pages(desk: Desk, job: Job) -> list[dict[str, Any]]:
    """Each page's picture and words. Empty, if the file is gone or has no pictures."""
    layout = job.layout or Layout()
    images = {layout.number_of(index): image for index, image in layout.images}
    if not images and (file := await desk.file_of(job)):
        images = {k + 1: v for k, v in (await desk.files.pictures(*file, job.sha256)).items()}
    shown: dict[int, dict[str, Any]] = {}
    for index, (start, end) in enumerate(layout.pages if images else ()):
        number = layout.number_of(index)
        shown[number] = {"image": images.get(number), "start": start, "end": end, "words": []}
    for start, end in layout.word_spans() if shown else ():
        if "box" in (place := layout.place(start, end)):
            shown[place["page"]]["words"].append([start, end, *place["box"]])
    return list(shown.values())


def _boundaries(opened: Opened) -> Boundaries | None:
    task, case = opened.task, opened.job.progress[opened.key].case
    if not isinstance(task, Sorter):
        return None
    return Boundaries(opened.job.document, list(task.kinds), case and case.draft)


async def places(opened: Opened, record: Any) -> dict[str, dict[str, Any]]:
    """By path, where each value stands."""
    return await asyncio.to_thread(_places, opened, record)


def _places(opened: Opened, record: Any) -> dict[str, dict[str, Any]]:
    text, layout = opened.job.document, opened.job.layout or Layout()
    if own := _boundaries(opened):
        spans = own.spans().items()
        return {k: {"start": a, "end": b, **layout.place(a, b)} for k, (a, b) in spans}
    values = {
        leaf.steps: leaf.value
        for leaf in leaves(record, opened.task.output.shape)
        if leaf.is_quoted and leaf.value != ""
    }
    known = opened.job.progress[opened.key].evidence or {}

    def within(steps: Steps) -> list[tuple[int, int]]:
        """The worker knew which part of a long document gave the value."""
        place = known.get(write_path(steps), {})
        return [(place["start"], place["end"])] if "start" in place else []

    return {
        write_path(steps): {"start": start, "end": end, **layout.place(start, end)}
        for steps, (start, end) in Places(Evidence(text), text, values, within).of_values.items()
    }


def _shown(opened: Opened, violations: Any) -> list[dict[str, str]]:
    def one(each: Violation) -> dict[str, str]:
        path = write_path(opened.task.output.keys_of(read_path(each.field)))
        if each.rule == "check_crashed":
            return {"path": path, "message": _CRASHED.format(each.message.partition("\n")[0])}
        # The rest is advice for a model.
        return {"path": path, "message": each.message.partition(". If the document")[0]}

    return list(map(one, violations))
