"""The heading of the table in which a part of a long document begins."""

import re
from collections.abc import Iterator, Sequence

from redraft.correction.split import Part

# A line with cells: parted by tabs, or by bars as in Markdown.
_ROW = re.compile(r"^(?:[^\t\n]*+\t|\|)[^\n]*+", re.MULTILINE)
# A table continues across this many characters of other text, such as a page's footer and header.
_INTERRUPTION = 1500
_FIRST_ROWS = 8
_LONGEST = 2000
_YEAR = re.compile(r"(19|20)\d\d")


def is_number(cell: str) -> bool:
    """A row with such a cell is no heading. A year may be the name of a column."""
    digits = sum(map(str.isdigit, cell))
    return digits > 0 and digits > sum(map(str.isalpha, cell)) and not _YEAR.fullmatch(cell.strip())


def with_headings(document: str, parts: Sequence[Part]) -> list[Part]:
    """The parts, each with its table's heading. It scans the whole document, so it can be slow."""
    if len(parts) == 1 or ("\t" not in document and "\n|" not in document):
        return list(parts)
    headed, rows = [], _headings(document)
    end, known = 0, dict[int, str]()
    row = next(rows, None)
    for part in parts:
        while row and row[0] < part.start:
            _, end, known = row
            row = next(rows, None)
        ahead = _ROW.findall(document, part.start, min(part.start + _INTERRUPTION, part.end))
        width = max((len(_cells(line)) for line in ahead[:_FIRST_ROWS]), default=0)
        fitting = [each for each in known if each >= width > 0 and part.start - end < _INTERRUPTION]
        heading = known[min(fitting)] if fitting else ""
        is_needed = heading and heading not in ahead[:1]
        headed.append(part._replace(heading=heading + "\n") if is_needed else part)
    return headed


def _headings(document: str) -> Iterator[tuple[int, int, dict[int, str]]]:
    """Each row's start and end, and the headings that hold after it, by their counts of cells."""
    known: dict[int, str] = {}
    end, had_number = 0, False
    for row in _ROW.finditer(document):
        cells, gap = _cells(row[0]), row.start() - end
        known = {} if gap > _INTERRUPTION else known
        filled = [cell for cell in cells if cell.strip(" :-")]
        has_number = any(map(is_number, filled))
        # In a table of words alone, only a break shows that another table begins.
        may_begin = len(cells) not in known or had_number or document[end : row.start()].strip()
        is_full = len(filled) >= max(len(cells) - (len(cells) not in known), 2)
        if may_begin and is_full and not has_number and len(row[0]) < _LONGEST:
            known = known | {len(cells): row[0]}
        end, had_number = row.end(), has_number if filled else had_number
        yield row.start(), end, known


def _cells(line: str) -> list[str]:
    return line.split("\t") if "\t" in line else line.strip().strip("|").split("|")
