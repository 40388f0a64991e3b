"""Which of a value's places stands beside the label that its field is named for."""

import re
from collections.abc import Sequence

from redraft_validators.grounding.view import Span

_REACH = 400
_HEADING_REACH = 3000
_MOST_PLACES = 100
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+|#")
# Words that documents use for each other.
_ALIKE = (
    {"number", "num", "no", "nr", "#", "id"},
    {"total", "amount", "sum", "due", "gross", "payable", "betrag", "summe", "totaal"},
    {"tax", "vat", "gst", "mwst", "tva", "btw", "iva"},
    {"quantity", "qty"},
    {"date", "dated", "datum"},
)


def best_labelled(field: str, spans: Sequence[Span], document: str, taken: set[Span]) -> Span:
    """Of equals, the first. A place that a list's item has `taken` comes last."""
    wanted = _words(field)

    def fit(span: Span) -> tuple[bool, float]:
        beside, above = _labels(document, span[0])
        return span not in taken, max(_likeness(wanted, beside), 0.9 * _likeness(wanted, above))

    # A total stands near the end.
    return max([*spans[:_MOST_PLACES], *spans[_MOST_PLACES:][-_MOST_PLACES:]], key=fit)


def best_headed(field: str, spans: Sequence[Span], document: str) -> int | None:
    """The places are in one row. Returns the column whose heading names the field."""
    wanted, start = _words(field), spans[0][0]
    lines = document[max(start - _HEADING_REACH, 0) : start].split("\n")[:-1]
    for cells in (line.split("\t") for line in reversed(lines)):
        columns = (column for span in spans if (column := column_of(span, document)) < len(cells))
        likeness, column = max(
            ((_likeness(wanted, _words(cells[at])), at) for at in columns), default=(0, 0)
        )
        if likeness:
            return column
    return None


def column_of(span: Span, document: str) -> int:
    return document.count("\t", row_of(span, document)[0], span[0])


def row_of(span: Span, document: str) -> Span:
    """Its line, or as much of a very long line as is near."""
    low, high = max(span[0] - _REACH, 0), min(span[0] + _REACH, len(document))
    end = document.find("\n", span[0], high)
    return document.rfind("\n", low, span[0]) + 1 or low, high if end < 0 else end


def _labels(document: str, start: int) -> tuple[list[str], list[str]]:
    """The words just before a place on its line, and those above it if it starts a cell."""
    *lines, own = document[max(start - _REACH, 0) : start].split("\n")
    before = [words for cell in own.split("\t") if (words := _words(cell))]
    # A currency may stand between a label and its amount.
    count = 2 if before and len(before[-1]) == 1 and len(before[-1][0]) <= 3 else 1
    beside = [word for words in before[-count:] for word in words][-6:]
    column = own.count("\t")
    cells = lines[-1].split("\t")[column : column + 1] if lines else []
    is_first = not any(map(str.isalnum, own.rpartition("\t")[2]))
    is_label = is_first and cells and not any(map(str.isdigit, cells[0]))
    return beside, _words(cells[0])[-6:] if is_label else []


def _likeness(wanted: list[str], label: list[str]) -> float:
    def match(word: str) -> float:
        if word in label:
            return 1
        kin = next((each for each in _ALIKE if word in each), ())
        # German writes a label as one word, which ends in what it is.
        is_alike = any(
            each == own or (len(own) > 4 and each.endswith(own)) for each in label for own in kin
        )
        is_short = any(
            len(min(word, each, key=len)) > 2 and (word.startswith(each) or each.startswith(word))
            for each in label
        )
        return 0.5 * (is_alike or is_short)

    found = sum(map(match, wanted))
    # "Total" is a better label for `total` than "Total before tax".
    return found and found + 0.2 / len(label)


def _words(text: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(text)]
