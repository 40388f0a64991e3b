"""Cuts a long document into overlapping parts."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from redraft.correction.require import require_count, require_function

MAX_DOCUMENT_BYTES = 16 * 2**20
_MAX_OVERLAP = 2000
# The best first.
_BREAKS = ("\n\n", "\n", ". ", "; ", " ")


class Split:
    """Reads a long document in parts of at most `characters`, and merges their records.

    `merge(records)` replaces the merging. It gets each part's record as JSON data, in order.
    """

    def __init__(
        self, characters: int = 24_000, merge: Callable[[list[Any]], Any] | None = None
    ) -> None:
        self.characters = require_count("characters", characters, least=100)
        if merge is not None:
            require_function("merge", merge, ("records",))
        self.merge = merge


class Part(NamedTuple):
    """Offsets in the document. The cores do not overlap, and together they are all of it."""

    start: int
    core_start: int
    core_end: int
    end: int
    # The heading of the table in which it begins, as a line. `with_headings` finds it.
    heading: str = ""

    def text(self, document: str) -> str:
        return self.heading + document[self.start : self.end]

    @property
    def offset(self) -> int:
        """Add this to an index in its `text` to get the index in the document."""
        return self.start - len(self.heading)


def whole_of(document: str) -> Part:
    return Part(0, 0, len(document), len(document))


def parts_of(document: str, characters: int) -> list[Part]:
    if len(document) <= characters:
        return [whole_of(document)]
    overlap = min(characters // 8, _MAX_OVERLAP)
    core, parts, at = characters - 2 * overlap, [], 0
    cut = functools.partial(_cut, document)
    while at < len(document):
        end = cut(at + core * 3 // 4, at + core, is_late=True)
        before = cut(at - overlap, at - overlap // 2, is_late=False)
        parts.append(Part(before, at, end, cut(end + overlap // 2, end + overlap, is_late=True)))
        at = end
    return parts


def is_part_key(key: str) -> bool:
    """Whether it is the key of a part's progress, or of the call that settles the parts."""
    return key.startswith(("(part ", "(settling) "))


def _cut(document: str, low: int, high: int, *, is_late: bool) -> int:
    """The best break between the two, as late or as early as may be."""
    if low <= 0 or high >= len(document):
        return len(document) if is_late else 0 if low <= 0 else low
    for mark in _BREAKS:
        if (found := (document.rfind if is_late else document.find)(mark, low, high)) >= 0:
            return found + len(mark)
    return high if is_late else low
