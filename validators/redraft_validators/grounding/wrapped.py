"""Text that wraps inside a table's cell. The other cells then stand between its lines."""

from collections.abc import Iterator
from itertools import islice

from redraft_validators.grounding.text import Words
from redraft_validators.grounding.view import Span

_MOST_WORDS = 40
_MOST_PLACES = 50
_LONGEST_LINE = 5000


class Wrapped:
    def __init__(self, folded: str, words: Words) -> None:
        self._text, self._words = folded, words

    def find(self, value: str) -> Iterator[Span]:
        """Each span runs from the first line's piece to the end of the last one's."""
        words = value.split()
        if len(words) > _MOST_WORDS or not any(map(str.isalpha, value)):
            return
        for count in range(len(words) - 1, 0, -1):
            for start, end in islice(self._words.find(" ".join(words[:count])), _MOST_PLACES):
                if last := self._goes_on(end, words[count:], None):
                    yield start, last

    def _goes_on(self, end: int, rest: list[str], row: list[bool] | None) -> int | None:
        """Where `rest` ends, if it follows below `end`. `row` has which cells its row fills."""
        text = self._text
        first = text.rfind("\n", max(end - _LONGEST_LINE, 0), end) + 1
        last = text.find("\n", end, end + _LONGEST_LINE)
        if last < 0 or any(map(str.isalnum, text[end:last].partition("\t")[0])):
            return None
        column, row = text.count("\t", first, end), row or _filled(text[first:last])
        at = last + 1
        # Other cells of the row may be set halfway between this cell's lines.
        for line in text[at : at + 2 * _LONGEST_LINE].split("\n", 2)[:2]:
            cells, filled = line.split("\t"), _filled(line)
            if not line or (
                sum(row) > 1
                and len(filled) >= len(row)
                and all(filled[n] for n, x in enumerate(row) if x)
            ):
                # It is another row: Alice above Smith is not Alice Smith.
                return None
            if column < len(cells) and filled[column]:
                start, cell = at + sum(len(each) + 1 for each in cells[:column]), cells[column]
                return self._starts(cell, start, rest, row)
            at += len(line) + 1
        return None

    def _starts(self, cell: str, start: int, rest: list[str], row: list[bool]) -> int | None:
        words = Words(cell)
        for count in range(len(rest), 0, -1):
            for first, last in islice(words.find(" ".join(rest[:count])), 1):
                if not any(map(str.isalnum, cell[:first])):
                    is_all = count == len(rest)
                    return (
                        start + last if is_all else self._goes_on(start + last, rest[count:], row)
                    )
        return None


def _filled(line: str) -> list[bool]:
    return [bool(cell.strip()) for cell in line.rstrip("\t\r").split("\t")]
