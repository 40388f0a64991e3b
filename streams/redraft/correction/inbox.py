"""An inbox's agent and plan: which pages make each document, and of what kind that is."""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from redraft.correction.document import Document
from redraft.correction.events import Ending, Try
from redraft.correction.faults import Fault
from redraft.correction.feedback import clip
from redraft.correction.hops import GoOn, HopResult
from redraft.correction.job import Job
from redraft.correction.pieces import page_spans, piece_id
from redraft.correction.plan import Plan
from redraft.correction.redact import Redact
from redraft.correction.split import Part, Split
from redraft.correction.task import Task
from redraft_validators import SetupError, Violation

_INSTRUCTIONS = (
    "The numbered pages hold one or more documents. List each document with its kind and its "
    "pages. Every page belongs to exactly one document. Two documents may be of the same kind."
)
_OF_SOME_PAGES = (
    "You are shown only some of the pages. List only these. The first may be the end of a document."
)
# Of a longer page, the model is shown the top and the bottom.
_PAGE_CHARS = 3000
# The pages in one call. A call may show no more than this as images.
_MOST_PAGES = 20
_MOST_TEXT_PAGES = 10_000
_REFUSED_OPTIONS = ("prompt", "learn", "nearest_examples", "publish_as")


class Sorter(Task):
    """An inbox's task: it asks the model for each document's kind and pages."""

    # A correction may rightly join two documents, and so have fewer rows.
    guards_rows = False

    def __init__(self, name: str, kinds: Mapping[str, Plan | None], **options: Any) -> None:
        if refused := [each for each in _REFUSED_OPTIONS if options.get(each)]:
            raise SetupError(f"an inbox takes no {refused[0]}=: give that to a kind's agent")
        split = options.pop("split", None) or Split()
        if not isinstance(split, Split) or split.merge:
            raise SetupError("an inbox's split sets only the size of a call: Split(characters=N)")
        self.kinds = kinds
        # The inbox's model sees every page, so it must mask whatever any kind's agent masks.
        theirs = (step.redact for plan in kinds.values() if plan for step in plan.tasks)
        options["redact"] = functools.reduce(operator.or_, theirs, Redact.of(options.get("redact")))
        options["instructions"] = f"{_INSTRUCTIONS}\n{options.get('instructions', '')}".strip()
        super().__init__(name, _schema(list(kinds)), **options)
        if self.critics:
            raise SetupError("an inbox takes no Critic or SecondOpinion: use review= instead")
        self.split, self.for_parts = split, self._for_parts()
        self.for_parts.output = self.output
        self.for_parts.instructions = f"{self.instructions}\n{_OF_SOME_PAGES}"

    def parts_of(self, document: Document, characters: int) -> list[Part]:
        """Each part begins with the last page of the one before, so that every boundary is seen."""
        pages, parts, first, size = page_spans(document), [], 0, 0
        sizes = [min(end - start, _PAGE_CHARS) for start, end in pages]
        for at, own in enumerate(sizes):
            if at - first >= _MOST_PAGES or (size + own > characters and at - first > 1):
                parts.append(_part(pages[first][0], pages[at - 1][1]))
                first, size = at - 1, sizes[at - 1]
            size += own
        return [*parts, _part(pages[first][0], pages[-1][1])]

    def is_long(self, document: Document, characters: int) -> bool:
        return len(self.parts_of(document, characters)) > 1

    def text_of(self, document: Document, part: Part, cut: Callable[[int, int], str]) -> str:
        spans = page_spans(document)
        return "\n\n".join(
            f"=== Page {n} ===\n{clip(cut(*spans[n - 1]).strip(), _PAGE_CHARS) or '(no text)'}"
            for n in pages_in(document, part)
        )

    def violations(self, data: Any, document: Document) -> list[Violation]:
        """Only for the whole document. `engine/bundles.py` checks the answer for a part."""
        pages = range(1, len(page_spans(document)) + 1)
        return misplaced(data, pages) if self.whole is self else []

    def _example(self, example: tuple[str, Any]) -> tuple[str, Any]:
        text, record = super()._example(example)
        document = Document(text)
        return self.text_of(document, _part(0, len(text)), document._cut), record


class InboxPlan(Plan):
    def __init__(self, task: Sorter) -> None:
        super().__init__(task.name, [task], task.source, task.load)
        if self.is_ordered:
            raise SetupError(f"{task.name} cannot keep a source's order: its pieces end apart")
        self.kinds = task.kinds
        # Pieces share their parent's key, so a compacted `.validated` would keep only one of them.
        if ordered := [each.name for each in self.destinations if each.is_ordered]:
            raise SetupError(f"{ordered[0]} has an ordered source, so it cannot be an inbox's kind")
        self.shows_images |= any(each.shows_images for each in self.destinations)
        self.keeps_words |= any(each.keeps_words for each in self.destinations)

    def take(self, job: Job) -> None:
        super().take(job)
        if not job.layout and job.document.count("\f") > _MOST_TEXT_PAGES:
            self._abort(job, Fault("too_large", f"the text has over {_MOST_TEXT_PAGES:,} pages"))
        own = job.progress.get(self.name)
        found = (own.result or {}).get("documents", ()) if own and own.state == "passed" else ()
        if gone := [each["kind"] for each in found if each["kind"] not in self.kinds]:
            self._abort(job, Fault("workflow_changed", f"{gone[0]!r} is no kind now; replay it"))

    def leave(self, job: Job, done: Sequence[Try] = ()) -> HopResult:
        """Another try could choose other boundaries, so a hop saves them before a piece is sent."""
        result = super().leave(job, done)
        if not (done and isinstance(result, Ending) and result.status == "validated"):
            return result
        job.hop, job.waits, job.not_before = job.hop + 1, 0, 0
        return GoOn()

    def _data(self, job: Job) -> Any:
        own = job.progress[self.name]
        if own.state != "passed":
            return own.result
        found = sorted((sorted(each["pages"]), each["kind"]) for each in own.result["documents"])
        return {
            "documents": [
                {"id": piece_id(job.id, number), "kind": kind, "pages": pages}
                for number, (pages, kind) in enumerate(found, 1)
            ]
        }


def pages_in(document: Document, part: Part) -> range:
    """The numbers of the part's pages, counted from 1."""
    starts = [start for start, _ in page_spans(document)]
    return range(
        sum(at < part.start for at in starts) + 1, sum(at <= part.end for at in starts) + 1
    )


def misplaced(data: Any, pages: range) -> list[Violation]:
    """Each of these pages must be in exactly one document."""
    counts = Counter(page for each in data["documents"] for page in each["pages"])
    problems = {
        f"there are only pages {pages[0]} to {pages[-1]}, so leave out": [
            page for page in counts if page not in pages
        ],
        "each page must be in a document, and these are in none:": [
            page for page in pages if page not in counts
        ],
        "each page must be listed once, and these are listed more often:": [
            page for page in pages if counts[page] > 1
        ],
    }
    return [
        Violation("", f"{said} {', '.join(f'page {page}' for page in found[:50])}", "pages")
        for said, found in problems.items()
        if found
    ]


def joined(records: Sequence[Any]) -> Any:
    """The answers of the parts as one. A document goes on through the page that two parts share."""
    documents: list[dict[str, Any]] = []
    of_page: dict[int, dict[str, Any]] = {}
    for each in (document for record in records for document in record["documents"]):
        if not (whole := next((of_page[n] for n in each["pages"] if n in of_page), None)):
            documents.append(whole := {"kind": each["kind"], "pages": []})
        new = [page for page in each["pages"] if page not in of_page]
        whole["pages"] += new
        of_page |= dict.fromkeys(new, whole)
    return {"documents": documents}


def _part(start: int, end: int) -> Part:
    return Part(start, start, end, end)


def _schema(kinds: list[str]) -> dict[str, Any]:
    def object_of(**fields: Any) -> dict[str, Any]:
        closed = {"required": list(fields), "additionalProperties": False}
        return {"type": "object", "properties": fields, **closed}

    pages = {"type": "array", "items": {"type": "integer"}, "minItems": 1}
    document = object_of(kind={"type": "string", "enum": kinds}, pages=pages)
    return {"title": "Documents", **object_of(documents={"type": "array", "items": document})}
