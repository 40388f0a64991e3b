"""Checks what the engine read in a line against the line's own ink.

The engine drops letters that it does not know, and reads a raised digit as any other.
"""

import bisect
import re
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2

from redraft.readers import marks
from redraft.readers.ocr.engine import Recognised

_GUESSED = 0.5
_DOUBTED = 0.8


class Glyph(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def height(self) -> int:
        return self.bottom - self.top


class Checked(NamedTuple):
    # Each with its left and right, as shares of the line's length.
    words: list[tuple[str, float, float]]
    glyphs: int
    # The glyphs that no character stands for, and those that were read with doubt.
    lost: int
    doubted: int


def checked(pixels: Any, said: Recognised) -> Checked:
    height, width = pixels.shape[:2]
    glyphs, places = _glyphs(pixels), [place * width for place in said.places]
    is_ruling = bool(said.text.strip()) and not any(map(str.isalnum, said.text))
    if said.confidence < _GUESSED:
        count = 0 if is_ruling else len(glyphs)
        return Checked([], count, count, 0)
    size = statistics.median(glyph.height for glyph in glyphs) if glyphs else height / 2
    lost = sum(
        bisect.bisect(places, glyph.left - size / 2)
        == bisect.bisect(places, glyph.right + size / 2)
        for glyph in glyphs
    )
    words = []
    for text, first, last in _words(said.text, places, height):
        left, right = max(first - size / 2, 0), min(last + size / 2, width)
        own = [glyph for glyph in glyphs if glyph.right > left and glyph.left < right]
        words.append((_with_raised(text, own), left / width, right / width))
    if is_ruling:
        return Checked(words, 0, 0, 0)
    return Checked(words, len(glyphs), lost, (len(glyphs) - lost) * (said.confidence < _DOUBTED))


def _glyphs(pixels: Any) -> list[Glyph]:
    """The blots that are as large as letters, from the left."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    _, ink = cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)
    edge = (ink[0].mean() + ink[-1].mean()) / 2
    stats: Any = cv2.connectedComponentsWithStats(1 - ink if edge > 0.5 else ink)[2]
    rows = len(grey)
    return sorted(
        Glyph(left, top, left + width, top + height)
        for left, top, width, height, _ in stats[1:].tolist()
        # What touches the edge is of a neighbouring line, or is a table's border.
        if height > rows / 5 and top > 0 and top + height < rows and width < 2 * rows
    )


def _words(text: str, places: list[float], height: int) -> Iterator[tuple[str, float, float]]:
    """Each word, and the middles of its first and its last character."""
    at = 0
    for word in text.split():
        own, start = places[at : (at := at + len(word))], 0
        for end in range(1, len(word) + 1):
            # The engine may leave out the space between two cells.
            if end == len(word) or own[end] - own[end - 1] > 1.5 * height:
                yield word[start:end], own[start], own[end - 1]
                start = end


def _with_raised(text: str, glyphs: list[Glyph]) -> str:
    """The word, with those of its last digits raised that stand above the digit before."""
    found = re.search(r"\d[\d.,]*\d$", text)
    if not found or not 0 <= len(glyphs) - sum(map(str.isalnum, text)) <= len(text) - len(found[0]):
        return text
    for count in range(1, min(len(re.split("[.,]", found[0])[-1]), len(glyphs) - 1, 3) + 1):
        base, own = glyphs[-count - 1], glyphs[-count:]
        if text[:-count].rstrip(".,")[-1:].isdigit() and all(
            base.bottom - glyph.bottom > 0.25 * base.height
            and glyph.top < base.top + 0.15 * base.height
            and glyph.height > 0.3 * base.height
            for glyph in own
        ):
            return text[:-count] + marks.raised(text[-count:])
    return text
