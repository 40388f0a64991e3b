"""An inbox's record as a form with one choice for each page: it begins a document, or joins one."""

from typing import Any

from redraft.correction.document import Document
from redraft.correction.pieces import page_spans
from redraft.correction.prompt import compact
from redraft_validators import Violation

_GOES_ON = compact(0)


class Boundaries:
    """A choice is JSON: a kind, 0 for the page before, or the number of some earlier page."""

    def __init__(self, document: Document, kinds: list[str], draft: Any) -> None:
        self._document, self._kinds = document, kinds
        self._pages = dict(enumerate(page_spans(document), 1))
        self._drafted = self.as_text(draft)

    def describe(self) -> dict[str, Any]:
        def field(page: int) -> dict[str, Any]:
            choices = [[compact(kind), f"Begins: {kind}"] for kind in self._kinds]
            choices += [[_GOES_ON, f"Goes on from page {page - 1}"]] * (page > 1)
            # A join to a page further back is offered only if the draft has it.
            if (drafted := self._drafted[_key(page)] or "").isdigit() and drafted != _GOES_ON:
                choices.append([drafted, f"Goes on from page {drafted}"])
            return {"key": _key(page), "kind": "choice", "nullable": False, "choices": choices}

        return {"kind": "object", "nullable": False, "fields": list(map(field, self._pages))}

    def as_text(self, record: Any) -> dict[str, str | None]:
        """A draft may be any JSON. A page that it does not place has no choice."""
        texts: dict[str, str | None] = dict.fromkeys(map(_key, self._pages))
        documents = record.get("documents") if isinstance(record, dict) else None
        for each in documents if isinstance(documents, list) else ():
            match each:
                case {"kind": kind, "pages": list(given)}:
                    pages = sorted({n for n in given if type(n) is int and n in self._pages})
                    begins = compact(kind) if kind in self._kinds else None
                    for before, page in zip([0, *pages], pages, strict=False):
                        goes_on = _GOES_ON if before == page - 1 else compact(before)
                        texts[_key(page)] = goes_on if before else begins
        return texts

    def record(self, texts: Any) -> tuple[Any, list[Violation]]:
        """The record that the choices make, and the pages that lack one."""
        kinds = {compact(kind): kind for kind in self._kinds}
        documents: list[dict[str, Any]] = []
        unclear = []
        of_page: dict[str, dict[str, Any]] = {}
        for page in self._pages:
            choice = str(texts.get(_key(page)) if isinstance(texts, dict) else None)
            own = of_page.get(compact(page - 1) if choice == _GOES_ON else choice)
            if not own:
                documents.append(own := {"kind": kinds.get(choice), "pages": []})
                if choice not in kinds:
                    unclear.append(Violation(_key(page), "choose what this page is", "unclear"))
            own["pages"].append(page)
            of_page[compact(page)] = own
        return {"documents": documents}, unclear

    def spans(self) -> dict[str, tuple[int, int]]:
        """Each page's first line, so that the page comes into view with its choice."""
        spans = {}
        for page, (start, end) in self._pages.items():
            text = self._document[start:end]
            first = start + len(text) - len(text.lstrip())
            spans[_key(page)] = first, first + len(text.lstrip().partition("\n")[0][:200])
        return spans


def _key(page: int) -> str:
    return f"page_{page}"
