"""A picture's words in their places, or the finding that OCR cannot read it."""

import functools
import hashlib
import math
import re
import statistics
from typing import Any, NamedTuple

from PIL import Image

from redraft.correction.unread import not_read
from redraft.readers import rects
from redraft.readers.lines import Word
from redraft.readers.ocr import engine, ink
from redraft.readers.rects import Rect

# With a larger share of its glyphs lost or doubted, a picture is not read at all.
_ILLEGIBLE = 0.25
# A picture may be upside down if its `_SAMPLE` longest lines have a confidence below `_SURE`.
_SAMPLE = 4
_SURE = 0.95
# The engine knows only some Greek letters: enough for units, and too few for words.
_GREEK_WORD = re.compile(r"[α-ω]{2}")
# Results are cached, since a logo comes on every page, and in every file of its sender.
_REMEMBERED = 64


class _Line(NamedTuple):
    corners: list[tuple[float, float]]
    read: ink.Checked


class Seen(NamedTuple):
    words: list[Word]
    # How often the picture had to be turned anticlockwise, by a quarter, to stand upright.
    turn: int
    is_illegible: bool


_remembered: dict[bytes, tuple[list[_Line], int]] = {}


def seen_in(picture: Image.Image, frame: Rect, page: tuple[float, float]) -> Seen:
    """The picture fills `frame` on a page of that size."""
    key = hashlib.sha256(b"%d " % picture.width + picture.tobytes()).digest()
    known = _remembered.pop(key) if key in _remembered else _upright_lines(picture)
    lines, turn = _remembered[key] = known
    while len(_remembered) > _REMEMBERED:
        del _remembered[next(iter(_remembered))]
    if _is_illegible([line.read for line in lines]):
        return Seen([], turn, True)

    scale, upright = (frame[2] - frame[0]) / picture.width, rects.turned(frame, turn)
    slope, middle = _slope(lines), [side / scale / 2 for side in rects.size_of(upright)]
    placed = functools.partial(_placed, scale, upright)
    words = []
    for corners, read in lines:
        own = list(read.words)
        if read.lost >= 3 and read.lost > _ILLEGIBLE * read.glyphs:
            own.append((not_read("some letters"), own[-1][2] if own else 0, 1))
        for text, first, last in own:
            left, top, right, bottom = _stretch(corners, first, last)
            box = rects.as_shares(rects.turned(placed(left, top, right, bottom), -turn), page)
            # A scan lies a little askew, which would part its lines and its columns.
            across = slope * ((top + bottom) / 2 - middle[1])
            down = slope * (middle[0] - (left + right) / 2)
            level = placed(left + across, top + down, right + across, bottom + down)
            words.append(Word(text, *level, box, slack=0.4))
    return Seen(words, turn, False)


def _upright_lines(picture: Image.Image) -> tuple[list[_Line], int]:
    found, turn = engine.lines_in(picture), 0
    sizes = [line.size for line in found]
    if sum(h for w, h in sizes if h > 1.5 * w) > sum(w for w, h in sizes if h <= 1.5 * w):
        found, turn = engine.lines_in(picture.rotate(90, expand=True)), 1
    longest = [line.pixels for line in sorted(found, key=lambda line: line.size)[-_SAMPLE:]]
    said = engine.read(longest if len(found) > _SAMPLE else [line.pixels for line in found])
    if _is_upside_down(longest, said):
        turn += 2
        found = engine.lines_in(picture.rotate(90 * turn, expand=True))
    if turn > 1 or len(found) > _SAMPLE:
        said = engine.read([line.pixels for line in found])
    both = zip(found, said, strict=True)
    return [_Line(line.corners, ink.checked(line.pixels, each)) for line, each in both], turn


def _is_upside_down(lines: list[Any], said: list[engine.Recognised]) -> bool:
    if _confidence(said) >= _SURE:
        return False
    turned = engine.read([pixels[::-1, ::-1].copy() for pixels in lines])
    # A logo's few letters may read well either way up.
    is_enough = sum(len(each.text) for each in turned) >= 8
    return is_enough and _confidence(turned) > _confidence(said) + 0.05


def _confidence(said: list[engine.Recognised]) -> float:
    return statistics.fmean(each.confidence for each in said) if said else 1


def _is_illegible(lines: list[ink.Checked]) -> bool:
    words = [text for line in lines for text, _, _ in line.words if sum(map(str.isalpha, text)) > 1]
    greek = sum(bool(_GREEK_WORD.search(text)) for text in words)
    unread = sum(line.lost + line.doubted for line in lines)
    is_greek = greek >= 2 and greek > len(words) / 10
    return is_greek or (unread >= 3 and unread > _ILLEGIBLE * sum(line.glyphs for line in lines))


def _slope(lines: list[_Line]) -> float:
    """How far the long lines fall for each pixel that they run."""
    slopes = [
        (end[1] - start[1]) / (end[0] - start[0])
        for (start, end, _, below), _ in lines
        if end[0] - start[0] > 4 * math.dist(start, below)
    ]
    return statistics.median(slopes) if len(slopes) > 2 else 0


def _stretch(corners: list[tuple[float, float]], first: float, last: float) -> Rect:
    """Where that stretch of a line stands."""
    (x0, y0), (x1, y1), (x2, y2), (x3, y3) = corners
    start, length, middle = (x0 + x3) / 2, (x1 + x2 - x0 - x3) / 2, (first + last) / 2
    # The engine reads a lone narrow character as if it lay on its side.
    first, last = (0, 1) if y3 - y0 >= 1.5 * length else (first, last)
    top, bottom = y0 + (y1 - y0) * middle, y3 + (y2 - y3) * middle
    return start + first * length, top, start + last * length, bottom


def _placed(scale: float, frame: Rect, *edges: float) -> Rect:
    left, top, right, bottom = (edge * scale for edge in edges)
    return frame[0] + left, frame[1] + top, frame[0] + right, frame[1] + bottom
