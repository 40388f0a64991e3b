"""Rows of a CSV or TSV file, whatever its delimiter and whatever stands above its header."""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import TextIO

from redraft.datasets.lines import numbered
from redraft.datasets.rows import MAX_ROW_CHARS, TOO_LONG, BadRow, Remark, Row, same_name

Line = tuple[int, str | None]

_DELIMITERS = ",;\t|"
# With one column there is no delimiter, and a comma is part of the text.
_NO_DELIMITER = "\x1f"
_HEAD_LINES = 50
_MAY_BE_ROWS = (
    "lines {first} to {last} may be rows of their own, or one cell in quotation marks: "
    "save the file as CSV"
)


def table(file: TextIO, text_field: str | None, *, is_tsv: bool) -> Iterator[Row | BadRow | Remark]:
    """The header is the row that names `text_field` or, without one, the first full row."""
    csv.field_size_limit(MAX_ROW_CHARS)
    lines = numbered(file)
    head = list(itertools.islice((each for each in lines if each[1] != "\n"), 1))
    head += itertools.islice(lines, _HEAD_LINES)
    readings = {
        delimiter: [each for each in _records(head, delimiter) if not isinstance(each, BadRow)]
        for delimiter in _DELIMITERS
    }
    if not any(readings.values()):
        return
    found = _named_header(readings, text_field) if text_field else _first_full_row(readings)
    if found is None:
        _, line, cells = _first_full_row(readings)
        yield BadRow(
            line,
            f"no column is called {text_field!r} (the header seems to be "
            f"{', '.join(map(repr, cells))[:200]}): use --text-field or --whole-row",
        )
        return

    delimiter, header_line, header = found
    names = [name.strip() for name in header]
    for name, count in Counter(filter(None, names)).items():
        if count > 1 and (text_field is None or same_name(name, text_field)):
            yield BadRow(header_line, f"two columns are called {name!r}: rename one")
            return
    for number, text in head:
        if number < header_line and (title := (text or "").strip()).strip(_DELIMITERS):
            yield Remark(number, f"skipped {title[:80]!r}, above the header on line {header_line}")
    body = (each for each in itertools.chain(head, lines) if each[0] >= header_line)
    for record in _records(body, delimiter if len(header) > 1 else _NO_DELIMITER):
        if isinstance(record, BadRow):
            yield record
            continue
        line, cells = record
        if (delimiter == "\t" or (is_tsv and len(header) == 1)) and _may_be_rows(
            cells, len(header)
        ):
            last = line + "".join(cells).count("\n")
            yield BadRow(line, _MAY_BE_ROWS.format(first=line, last=last))
        elif any(cell.strip() for cell in cells[len(names) :]):
            fix = f"quote text that holds {delimiter!r}"
            yield BadRow(line, f"{len(cells)} cells under {len(names)} columns: {fix}")
        elif line != header_line and (len(header) == 1 or cells != header):
            yield Row(line, {name: cell for name, cell in zip(names, cells, strict=False) if name})


def _may_be_rows(cells: list[str], width: int) -> bool:
    """Many programs write TSV with no quoting, so two stray marks can join rows into one cell."""
    lines = [line for line in "\t".join(cells).split("\n") if line]
    if len(lines) < 2 or any('"' in cell for cell in cells if "\n" in cell):
        return False
    if width == 1:
        # With no tabs to go by, only a closing mark that may stand for inches leaves a doubt.
        return bool(re.search(r"\d\Z", lines[-1]))
    return all(line.count("\t") == width - 1 and line[0] != "\t" for line in lines)


Readings = dict[str, list[tuple[int, list[str]]]]


def _named_header(readings: Readings, name: str) -> tuple[str, int, list[str]] | None:
    found = [
        (delimiter, line, cells)
        for delimiter, records in readings.items()
        for at, (line, cells) in enumerate(records)
        if any(same_name(cell, name) for cell in cells) and _can_be_header(records, at, name)
    ]
    # A title may be that very word, but it stands alone in its row.
    return min(found, key=lambda f: (_filled(f[2]) == 1, f[1], -len(f[2])), default=None)


def _can_be_header(records: list[tuple[int, list[str]]], at: int, name: str) -> bool:
    """The rows above a header are dropped, so a row of data that holds the name must not pass."""
    if at == 0:
        return True
    line, cells = records[at]
    above, below = records[:at], records[at + 1 :]
    if any(_filled(row) == 1 and same_name(row[0], name) for _, row in above):
        # That is the header of one column, unless a wider table really starts here.
        return sum(len(row) == len(cells) > 1 for _, row in below) > len(below) / 2
    start, last = above[-1]
    touches = start + "".join(last).count("\n") + 1 == line
    if not (touches and len(last) == len(cells) > 1 and _filled(last) >= _filled(cells)):
        return True
    # The row above has the same shape. It is taken for a title only if it is first, and short.
    return at == 1 and len(cells) <= 2 and not any(cell.strip().isdigit() for cell in cells)


def _first_full_row(readings: Readings) -> tuple[str, int, list[str]]:
    def usual(delimiter: str) -> tuple[bool, int, int]:
        widths = Counter(len(cells) for _, cells in readings[delimiter])
        count, width = max(((n, width) for width, n in widths.items()), default=(0, 0))
        return width > 1, count, width

    delimiter = max(readings, key=usual)
    records, width = readings[delimiter], usual(delimiter)[2]
    full = (each for each in records if len(each[1]) >= width and _filled(each[1]) > width / 2)
    return (delimiter, *next(full, records[0]))


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _records(lines: Iterable[Line], delimiter: str) -> Iterator[tuple[int, list[str]] | BadRow]:
    source = iter(lines)
    again: deque[Line] = deque()
    used: list[Line] = []

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(source, None)):
            used.append(line)
            if line[1] is None:
                raise csv.Error(TOO_LONG)
            yield line[1]

    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=delimiter, strict=True, skipinitialspace=True
            ):
                if _filled(cells):
                    yield used[0][0], cells
                used.clear()
            return
        except csv.Error as error:
            problem = "a quotation mark is not closed, or not doubled inside quoted text"
            yield BadRow(used[0][0], TOO_LONG if str(error) == TOO_LONG else problem)
            # The open quotation swallowed the rows after it, so they are read again.
            again.extendleft(reversed(used[1:]))
            used.clear()
