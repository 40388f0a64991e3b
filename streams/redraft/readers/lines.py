"""Puts a page's words in reading order: line by line, and column by column where it is prose."""

import bisect
import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from redraft.correction.headings import is_number
from redraft.correction.layout import Box, Page
from redraft.readers import directions
from redraft.readers.columns import Cell, Row, Rule
from redraft.readers.tables import Tables

# A gap of this many text heights parts two cells. It becomes a tab, so that no number spans it.
_CELL_GAP = 1.0
# This narrower gap does too, if a line nearby has a cell's edge there.
_NARROW_GAP = 0.55
_NEARBY_LINES = 8
_PROSE_LINES = 6
_PROSE_WORDS = 5
_SENTENCE_WORDS = 7


class Word(NamedTuple):
    text: str
    # Where it stands with the text upright, in any one unit.
    left: float
    top: float
    right: float
    bottom: float
    # Where it stands on the page as that is shown.
    box: Box
    # No space follows it, in a file that has spaces. So a gap after it may end a cell.
    lacks_space: bool = False
    # How exactly its edges are known, in its heights.
    slack: float = 0.1

    @property
    def height(self) -> float:
        return self.bottom - self.top


# From left to right.
Words = list[Word]
Line = list[Words]
# Each word, and what stands before it.
_Written = Iterator[tuple[str, Word]]


class Writer:
    """Makes one file's pages in turn, since a table may go on from one to the next."""

    def __init__(self) -> None:
        self._tables = Tables()

    def page(
        self,
        words: Sequence[Word],
        *,
        turned: Sequence[Sequence[Word]] = (),
        rules: Sequence[Rule] = (),
        notes: Sequence[str] = (),
    ) -> Page:
        """`turned` has the words of each other direction. They follow, and then the `notes`."""
        lines = [*_written(words, self._tables, rules)]
        lines += [line for each in turned for line in _written(each, Tables(), ())]
        pieces, placed, at = [], [], 0
        for line, end in lines:
            for gap, word in line:
                at += len(gap)
                pieces += [gap, word.text]
                placed.append((at, at := at + len(word.text), word.box))
            pieces.append(end + "\n")
            at += len(end) + 1
        return Page("".join([*pieces, *(note + "\n" for note in notes)]).removesuffix("\n"), placed)


def _written(
    words: Sequence[Word], tables: Tables, rules: Sequence[Rule]
) -> Iterator[tuple[_Written, str]]:
    """Each line's words, and the tabs after them."""
    leftward = directions.is_leftward(word.text for word in words)
    lines = list(_in_columns(_with_cells(_lines(words), rules), leftward))
    rows = [_row(line) for line, _ in lines]
    tables.place([row for row, line in zip(rows, lines, strict=True) if not line[1]], rules)
    for row, (line, _) in zip(rows, lines, strict=True):
        columns = row.columns
        if leftward:
            line, columns = line[::-1], [row.width - 1 - column for column in columns[::-1]]
        yield _spaced(line, columns), "\t" * (row.width - 1 - columns[-1]) * row.shows_end


def _spaced(line: Line, columns: Sequence[int]) -> _Written:
    for cell, (before, column) in zip(line, itertools.pairwise([0, *columns]), strict=True):
        if len(cell) > 1 and directions.has_leftward("".join([word.text for word in cell])):
            cell = directions.words_in_order(cell, lambda word: word.text)
        for at, word in enumerate(cell):
            yield " " if at else "\t" * (column - before), word


def _row(line: Line) -> Row:
    cells = [
        Cell(cell[0].left, cell[-1].right, is_number("".join([w.text for w in cell])))
        for cell in line
    ]
    first = line[0][0]
    bottom, is_sentence = max(first.bottom, first.top + 0.01), len(line[-1]) >= _SENTENCE_WORDS
    return Row(cells, first.top, bottom, first.slack * first.height, is_sentence and len(line) < 3)


def _lines(words: Sequence[Word]) -> list[Words]:
    lines: list[Words] = []
    lefts: list[float] = []
    for word in sorted(words, key=lambda each: each.top + each.bottom):
        # Its middle is compared with that of the line's nearest word, since a line may slope.
        at = bisect.bisect(lefts, word.left)
        if lefts:
            is_next = at == 0 or (at < len(lefts) and lefts[at] + lefts[at - 1] < 2 * word.left)
            near = lines[-1][at if is_next else at - 1]
            apart = abs(word.top + word.bottom - near.top - near.bottom)
            if apart < min(word.height, near.height):
                lefts.insert(at, word.left)
                lines[-1].insert(at, word)
                continue
        lines.append([word])
        lefts = [word.left]
    return lines


def _with_cells(lines: list[Words], rules: Sequence[Rule]) -> list[Line]:
    rules = sorted(rules)
    gaps = [list(_gaps(line, rules)) for line in lines]
    # For each line: where its cells may begin, and where they may end.
    edges = [
        ([line[at].left for at, _ in own], [line[at - 1].right for at, _ in own] + [line[-1].right])
        for line, own in zip(lines, gaps, strict=True)
    ]

    def lines_up(number: int, at: int) -> bool:
        before, word = lines[number][at - 1 : at + 1]
        return any(
            bisect.bisect(known, edge - word.height / 8)
            < bisect.bisect(known, edge + word.height / 8)
            for other in range(max(number - _NEARBY_LINES, 0), number + _NEARBY_LINES + 1)
            if other != number and other < len(lines)
            for known, edge in zip(edges[other], (word.left, before.right), strict=True)
        )

    parted = []
    for number, line in enumerate(lines):
        cuts = [at for at, is_sure in gaps[number] if is_sure or lines_up(number, at)]
        parted.append([line[start:end] for start, end in itertools.pairwise([0, *cuts, len(line)])])
    return parted


def _gaps(line: Words, rules: Sequence[Rule]) -> Iterator[tuple[int, bool]]:
    """The index of each word that may begin a cell, and whether it surely does."""
    for at, (before, word) in enumerate(itertools.pairwise(line), 1):
        gap, height = word.left - before.right, min(before.height, word.height)
        # A heading may be spaced out, a form has a box for each digit, and a sign is no cell.
        may_end = len(before.text) > 1 or (before.text.isalnum() and not _is_spelt_out(line, at))
        if gap > _CELL_GAP * height or (may_end and _is_ruled(before, word, rules)):
            yield at, True
        elif may_end and gap > 0 and before.lacks_space:
            yield at, gap > _NARROW_GAP * height
        elif gap > _NARROW_GAP * height:
            # In a typewriter's font, one space is as wide as a letter.
            widths = before.right - before.left + word.right - word.left
            if gap > 1.3 * widths / (len(before.text) + len(word.text)):
                yield at, False


def _is_spelt_out(line: Words, at: int) -> bool:
    """Whether the gap before that word is one between three or more single characters."""
    singles = [len(word.text) == 1 for word in line[max(at - 2, 0) : at + 2]]
    return len(line[at].text) == 1 and sum(singles) > 2


def _is_ruled(before: Word, word: Word, rules: Sequence[Rule]) -> bool:
    first, last = bisect.bisect(rules, (before.right,)), bisect.bisect(rules, (word.left,))
    slack = word.height / 4
    return first < last and any(
        rule.top < word.top + slack and rule.bottom > word.bottom - slack
        for rule in rules[first:last]
    )


def _in_columns(lines: list[Line], leftward: bool) -> Iterator[tuple[Line, bool]]:
    """Each line, and whether it is one of a column of prose."""
    gutter = _gutter(lines)
    for spans, group in itertools.groupby(lines, lambda line: _crosses(line, gutter)):
        block = list(group)
        sides = [
            [[cell for cell in line if (cell[0].left < gutter) == is_left] for line in block]
            for is_left in (not leftward, leftward)
        ]
        if spans or not all(map(_is_prose, sides)):
            yield from ((line, False) for line in block)
        else:
            yield from ((line, True) for side in sides for line in side if line)


def _gutter(lines: list[Line]) -> float:
    """Where a second column of prose may begin."""
    left = min((line[0][0].left for line in lines), default=0)
    right = max((line[-1][-1].right for line in lines), default=0)
    starts = sorted(cell[0].left for line in lines for cell in line)
    ends = sorted(cell[-1].right for line in lines for cell in line)

    def crossings(at: float) -> tuple[int, float]:
        return bisect.bisect(starts, at) - bisect.bisect_left(ends, at), abs(2 * at - left - right)

    return min((left + (right - left) * share / 100 for share in range(40, 61)), key=crossings)


def _crosses(line: Line, at: float) -> bool:
    return any(cell[0].left <= at <= cell[-1].right for cell in line)


def _is_prose(side: list[Line]) -> bool:
    """Whether its lines are sentences, and not the cells of a table or an address."""
    lines = [line for line in side if line]
    if len(lines) < _PROSE_LINES:
        return False
    words = statistics.median(sum(map(len, line)) for line in lines)
    # A justified line has wide spaces, which may line up with those of the next by chance.
    unbroken = sum(
        all(b[0].left - a[-1].right <= _CELL_GAP * b[0].height for a, b in itertools.pairwise(line))
        for line in lines
    )
    return words >= _PROSE_WORDS and unbroken >= 0.9 * len(lines)
