"""Gives each cell of a table its column.

A column is a stretch across the page that some cells share, and inside which no cell begins or
ends. A cell that reaches over several stands in the first.
"""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

# If a larger share of the cells spans several columns, the rows are split into two tables.
_MOST_SPANNING = 0.25
_LEFT, _RIGHT = attrgetter("left"), attrgetter("right")


class Cell(NamedTuple):
    left: float
    right: float
    is_number: bool


class Rule(NamedTuple):
    """An upright line that is drawn on the page."""

    across: float
    top: float
    bottom: float


@dataclass(slots=True, eq=False)
class Row:
    cells: list[Cell]
    top: float
    bottom: float
    # By how much two edges may differ and still line up.
    slack: float
    # It may be a line of prose, perhaps after a clause's number.
    is_sentence: bool
    has_number: bool = field(init=False)
    # `give_columns` sets these: each cell's column, and the table's count of columns.
    columns: list[int] = field(init=False)
    width: int = field(init=False)
    # Whether empty cells at the row's end are written. In a form they would say nothing.
    shows_end: bool = False

    def __post_init__(self) -> None:
        self.has_number = any(cell.is_number for cell in self.cells)
        self.columns, self.width = list(range(len(self.cells))), len(self.cells)

    @property
    def may_be_heading(self) -> bool:
        return len(self.cells) > 1 and not self.has_number


@dataclass(slots=True)
class _Column:
    left: float
    right: float
    cells: dict[Row, Cell] = field(default_factory=dict)


def give_columns(rows: Sequence[Row], rules: Sequence[Rule]) -> None:
    widest = max(len(row.cells) for row in rows)
    columns = _Columns(rows, rules).joined()
    spans = {row: overlaps(row.cells, columns) for row in rows}
    reaches = [len(span) > 1 for row in rows if len(row.cells) > 1 for span in spans[row]]
    if len(columns) > widest + 1 and sum(reaches) > _MOST_SPANNING * len(reaches):
        at = max(range(1, len(rows)), key=lambda at: _split_score(rows, at))
        give_columns(rows[:at], rules)
        give_columns(rows[at:], rules)
        return
    placed = [each for row in rows for each in zip(row.cells, spans[row], strict=True)]
    ends = {round(cell.right): span.start for cell, span in placed if len(span) == 1}
    for row in rows:
        row.columns = []
        for cell, span in zip(row.cells, spans[row], strict=True):
            # A long number belongs with those that end where it ends.
            at = ends.get(round(cell.right), -1) if len(span) > 1 and cell.is_number else -1
            least = row.columns[-1] + 1 if row.columns else 0
            row.columns.append(max(at if at in span else span.start, least))
        row.width = max(len(columns), row.columns[-1] + 1)
        row.shows_end = len(columns) == widest and len(row.cells) > 1


def _split_score(rows: Sequence[Row], at: int) -> tuple[float, int]:
    """How likely it is that another table starts at that row. Of equals, the middle one wins."""
    row = rows[at]
    gap = abs(row.top - rows[at - 1].bottom) / (row.bottom - row.top)
    return round(gap + row.may_be_heading * len(row.cells) / 4, 1), -abs(2 * at - len(rows))


class _Columns:
    def __init__(self, rows: Sequence[Row], rules: Sequence[Rule]) -> None:
        found = _shared([cell for row in rows if len(row.cells) > 1 for cell in row.cells])
        # A line by itself may be a remark, so it adds a column only where there is none.
        lone = [row.cells[0] for row in rows if len(row.cells) == 1]
        found += _shared([cell for cell in lone if not overlaps([cell], found)[0]])
        self._columns = sorted(found, key=lambda column: column.left)
        for row in rows:
            for cell, span in zip(row.cells, overlaps(row.cells, self._columns), strict=True):
                for at in span:
                    self._columns[at].cells[row] = cell
        leading = list(itertools.takewhile(lambda row: not row.has_number, rows))
        self._heading = max(leading, key=lambda row: len(row.cells), default=None)
        self._headings = set(leading if len(leading) < len(rows) else [self._heading])
        middle = (rows[0].top + rows[0].bottom) / 2
        self._borders = sorted(rule.across for rule in rules if rule.top < middle < rule.bottom)

    def joined(self) -> list[_Column]:
        """Cells of one column need not all overlap, so some neighbouring columns are merged."""
        columns, at = self._columns, 0
        while at < len(columns) - 1:
            if self._are_linked(at) and self._may_join(at):
                self._join(at)
            else:
                at += 1
        at = 0
        while self._heading and at < len(columns):
            # A heading on the left of a wide column may not reach the amounts on its right.
            if self._heading not in columns[at].cells:
                sides = (
                    (at - 1, at + 1) if _is_right_aligned(self._values(at)) else (at + 1, at - 1)
                )
                pairs = (min(at, other) for other in sides if self._is_headed(other))
                if (first := next(filter(self._may_join, pairs), None)) is not None:
                    self._join(at := first)
            at += 1
        return columns

    def _are_linked(self, at: int) -> bool:
        """Whether a heading or a number stands in this column and the next, and in no other."""
        one, other = self._columns[at : at + 2]
        return any(
            other.cells.get(row) is cell
            and (row in self._headings or (cell.is_number and self._is_within(row, at, at + 1)))
            for row, cell in one.cells.items()
        )

    def _may_join(self, at: int) -> bool:
        """Debits beside credits never share a row either, but they are values of one kind."""
        one, other = self._columns[at : at + 2]
        return (
            all(other.cells.get(row, cell) is cell for row, cell in one.cells.items())
            and not self._kinds_of_value(at) & self._kinds_of_value(at + 1)
            and bisect.bisect(self._borders, one.right) == bisect.bisect(self._borders, other.left)
        )

    def _is_headed(self, at: int) -> bool:
        return 0 <= at < len(self._columns) and self._heading in self._columns[at].cells

    def _kinds_of_value(self, at: int) -> set[bool]:
        return {cell.is_number for cell in self._values(at)}

    def _values(self, at: int) -> list[Cell]:
        """The cells below the heading that stand in this column alone."""
        cells = self._columns[at].cells.items()
        own = (
            cell
            for row, cell in cells
            if row not in self._headings and self._is_within(row, at, at)
        )
        return list(own)

    def _is_within(self, row: Row, first: int, last: int) -> bool:
        cell, columns = self._columns[first].cells[row], self._columns
        beside = (columns[at] for at in (first - 1, last + 1) if 0 <= at < len(columns))
        return all(column.cells.get(row) is not cell for column in beside)

    def _join(self, at: int) -> None:
        one, other = self._columns[at : at + 2]
        self._columns[at : at + 2] = [_Column(one.left, other.right, one.cells | other.cells)]


def _shared(cells: Sequence[Cell]) -> list[_Column]:
    edges = sorted(edge for cell in cells for edge in ((cell.left, 1), (cell.right, 0)))
    pairs = itertools.pairwise(edges)
    return [_Column(left, right) for (left, opens), (right, more) in pairs if opens and not more]


def _is_right_aligned(cells: Sequence[Cell]) -> bool:
    lefts, rights = {round(cell.left) for cell in cells}, {round(cell.right) for cell in cells}
    if len(lefts) == len(rights):
        return any(cell.is_number for cell in cells)
    return len(rights) < len(lefts)


def overlaps(cells: Sequence[Cell], others: Sequence[Cell] | Sequence[_Column]) -> list[range]:
    """For each cell, those of the others that it overlaps. They are in order across the page."""
    return [
        range(
            bisect.bisect_right(others, cell.left, key=_RIGHT),
            bisect.bisect_left(others, cell.right, key=_LEFT),
        )
        for cell in cells
    ]
