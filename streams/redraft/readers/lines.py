"""Puts a page's words in reading order: line by line, and column by column where it is prose."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from redraft.correction.layout import Box, Page

# A gap of so many heights parts two cells. They are joined by a tab, so that no number spans it.
_CELL_GAP = 1.0
_PROSE_LINES = 6
_PROSE_WORDS = 5


class Word(NamedTuple):
    text: str
    # Where it stands with the text upright, in any one unit.
    left: float
    top: float
    right: float
    bottom: float
    # Where it stands on the page as that is shown.
    box: Box

    @property
    def height(self) -> float:
        return self.bottom - self.top


Line = list[Word]


def page_of(words: Sequence[Word], image: str | None = None) -> Page:
    pieces, placed, at = [], [], 0
    for line in _in_columns(_lines(words)):
        for before, word in itertools.pairwise([None, *line]):
            assert word
            gap = "\n" * bool(at) if before is None else "\t" if _is_gap(before, word) else " "
            at += len(gap)
            pieces += [gap, word.text]
            placed.append((at, at := at + len(word.text), word.box))
    return Page("".join(pieces), placed, image)


def _is_gap(before: Word, word: Word) -> bool:
    return word.left - before.right > _CELL_GAP * min(before.height, word.height)


def _lines(words: Sequence[Word]) -> list[Line]:
    lines: list[Line] = []
    for word in sorted(words, key=lambda each: each.top + each.bottom):
        # Its middle is compared with that of the line's nearest word, since a scan may be askew.
        near = min(lines[-1], key=lambda each: abs(each.left - word.left)) if lines else None
        apart = abs(word.top + word.bottom - near.top - near.bottom) / 2 if near else 0
        if near and apart < min(word.height, near.height) / 2:
            lines[-1].append(word)
        else:
            lines.append([word])
    return [sorted(line, key=lambda each: each.left) for line in lines]


def _in_columns(lines: list[Line]) -> Iterator[Line]:
    gutter = _gutter(lines)
    if gutter is None:
        yield from lines
        return
    for spans, group in itertools.groupby(lines, lambda line: _crosses(line, gutter)):
        block = list(group)
        sides = [
            [[w for w in line if (w.left < gutter) == is_left] for line in block]
            for is_left in (True, False)
        ]
        if spans or not all(map(_is_prose, sides)):
            yield from block
        else:
            yield from (line for side in sides for line in side if line)


def _gutter(lines: list[Line]) -> float | None:
    """Where a second column of prose may begin."""
    if len(lines) < _PROSE_LINES:
        return None
    left, right = min(line[0].left for line in lines), max(line[-1].right for line in lines)
    places = [left + (right - left) * share / 100 for share in range(40, 61)]
    return min(
        places,
        key=lambda at: (sum(_crosses(line, at) for line in lines), abs(2 * at - left - right)),
    )


def _crosses(line: Line, at: float) -> bool:
    if any(word.left <= at <= word.right for word in line):
        return True
    return any(a.right < at < b.left and not _is_gap(a, b) for a, b in itertools.pairwise(line))


def _is_prose(side: list[Line]) -> bool:
    """Whether its lines are sentences, and not the cells of a table or an address."""
    lines = [line for line in side if line]
    if len(lines) < _PROSE_LINES:
        return False
    unbroken = sum(not any(itertools.starmap(_is_gap, itertools.pairwise(line))) for line in lines)
    return statistics.median(map(len, lines)) >= _PROSE_WORDS and unbroken >= 0.9 * len(lines)
