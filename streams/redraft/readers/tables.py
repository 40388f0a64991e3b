"""Finds the tables among a page's rows. A page marks none: it has only placed words."""

import bisect
from collections.abc import Sequence

from redraft.readers.columns import Cell, Row, Rule, give_columns, overlaps

# In heights of a row: how far apart a table's rows may be.
_NEAR = 3
_FAR = 8
# A table may go on after a few others, or on the next page.
_OPEN_TABLES = 4
_CARRIED_ROWS = 40


class _Table:
    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows: list[Row] = []
        self.widest = rows[0]
        self.has_number = False
        self._cells: set[Cell] = set()
        # Its cells' left edges, right edges and middles, in order.
        self._edges: tuple[list[float], ...] = ([], [], [])
        for row in rows:
            self.add(row)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self.widest = max(self.widest, row, key=lambda each: len(each.cells))
        self.has_number |= row.has_number
        for cell in row.cells:
            if cell not in self._cells:
                self._cells.add(cell)
                edges = cell.left, cell.right, (cell.left + cell.right) / 2
                for known, edge in zip(self._edges, edges, strict=True):
                    bisect.insort(known, edge)

    def aligned(self, row: Row) -> float:
        """The share of the row's cells that line up with one here."""
        (lefts, rights, middles), slack = self._edges, row.slack
        lined = (
            _has_near(lefts, left, slack)
            or _has_near(rights, right, slack)
            or _has_near(middles, (left + right) / 2, slack)
            for left, right, _ in row.cells
        )
        return sum(lined) / len(row.cells)

    def goes_on_with(self, row: Row) -> bool:
        """Whether the row, which is the next on the page, is this table's."""
        gap = (row.top - self.rows[-1].bottom) / (row.bottom - row.top)
        under = overlaps(row.cells, self.widest.cells)
        if len(self.widest.cells) == 1 or gap < -1:
            return False
        if row.is_sentence and len(self.widest.cells) < 3:
            # Prose is no table, however it is indented. A cell's own text may wrap, though.
            return gap < _NEAR and self.aligned(row) == 1 and under[-1] == range(1, 2)
        if len(row.cells) == 1:
            return gap < _NEAR or (gap < _FAR and (len(under[0]) == 1 or self.aligned(row) == 1))
        if row.may_be_heading and len(row.cells) > len(self.widest.cells):
            # A heading starts a table, unless it stands under a heading of groups.
            is_under = all(overlaps(self.widest.cells, row.cells)) or self.aligned(row) >= 0.5
            return gap < _NEAR and len(self.rows) <= 2 and not self.has_number and is_under
        before = self.rows[-2:]
        is_set_off = gap > (before[-1].top - before[0].bottom) / (row.bottom - row.top) + 0.5
        is_heading = row.may_be_heading and is_set_off and len(self.rows) > 1
        if gap < _FAR and self.aligned(row) >= (1 if is_heading else 0.5):
            return True
        if gap > _NEAR or is_heading:
            return False
        taken = [at for each in under for at in each]
        return len(set(taken)) == len(taken) or (len(self.rows) == 1 and not self.has_number)


class Tables:
    """One file's tables. Give it each page's rows in turn."""

    def __init__(self) -> None:
        # The latest is last.
        self._open: list[_Table] = []

    def place(self, rows: Sequence[Row], rules: Sequence[Rule]) -> None:
        met: dict[_Table, None] = {}
        table: _Table | None = None
        for row in rows:
            own = table if table and table.goes_on_with(row) else None
            # Two cells line up with another table too easily.
            is_sure = own and (len(row.cells) < 3 or own.aligned(row) == 1)
            if found := own if is_sure else self._resumed_by(row) or own:
                # A cell's first line may stand above the rest of its row, at the top of a page.
                if table and table is not found and len(table.widest.cells) == 1:
                    above = table.rows[0]
                    if row.top < 2 * above.bottom - above.top and found.aligned(above) == 1:
                        found.add(above)
                (table := found).add(row)
            else:
                table = _Table([row])
            if len(table.widest.cells) > 1:
                met[table] = None
                others = (each for each in self._open if each is not table)
                self._open = [*others, table][-_OPEN_TABLES:]
        for table in met:
            give_columns(table.rows, rules)
        # The largest are the likeliest to go on, and a footer would push them out.
        wide = (each for each in dict.fromkeys([*self._open, *met]) if len(each.widest.cells) > 2)
        largest = sorted(wide, key=lambda each: len(each.rows))
        self._open = [_Table(_shortened(each.rows)) for each in largest[1 - _OPEN_TABLES :]]

    def _resumed_by(self, row: Row) -> _Table | None:
        """The open table with which the row lines up best, if it does so well."""
        wide = [each for each in reversed(self._open) if len(each.widest.cells) >= len(row.cells)]
        best = max(wide, key=lambda each: each.aligned(row), default=None)
        return best if best and len(row.cells) > 1 and best.aligned(row) > 0.7 else None


def _has_near(edges: list[float], edge: float, slack: float) -> bool:
    at = bisect.bisect_left(edges, edge - slack)
    return at < len(edges) and edges[at] <= edge + slack


def _shortened(rows: list[Row]) -> list[Row]:
    rows, half = [row for row in rows if len(row.cells) > 1], _CARRIED_ROWS // 2
    return rows if len(rows) <= _CARRIED_ROWS else rows[:half] + rows[-half:]
