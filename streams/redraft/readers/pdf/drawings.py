"""What a page's lines and shapes mean: borders, strokes through words, boxes, ticks and logos."""

import ctypes
from collections.abc import Iterator

from pypdfium2 import raw

from redraft.readers import marks, rects
from redraft.readers.pdf.objects import Drawn, Path, mapped, matrix_of
from redraft.readers.rects import Rect

# All in points.
_THIN = 3
_BOX_SIDES = (5, 24)
_LARGEST_LETTER = 120
_LETTER_GAP = 5
# A rectangle with round corners has fewer segments than most letters.
_LETTER_SEGMENTS = 10
_WORD_SEGMENTS = 45
_MOST_BOXES = 400


class Drawings:
    def __init__(self, drawn: Drawn) -> None:
        self._drawn = drawn
        self.lines: list[Rect] = []
        # Where text may be drawn as shapes, as in a logo.
        self.lettering: list[Rect] = []
        self._small: list[Path] = []
        shapes: dict[Rect, int] = {}
        for path in drawn.paths:
            least, most = sorted(rects.size_of(path.rect))
            if least <= _THIN:
                self.lines += [path.rect] * (most > least)
                continue
            if most <= _BOX_SIDES[1]:
                self._small.append(path)
            count = raw.FPDFPath_CountSegments(path.handle)
            if count >= _LETTER_SEGMENTS and least < _LARGEST_LETTER and _is_filled(path):
                shapes[path.rect] = count
        for whole, members in rects.clusters(shapes, _LETTER_GAP):
            is_word = sum(shapes[each] for each in members) >= _WORD_SEGMENTS
            if is_word and max(rects.size_of(whole)) > _BOX_SIDES[1]:
                self.lettering.append(whole)

    def signs(self, words: list[Rect]) -> Iterator[tuple[str, Rect]]:
        """The boxes and ticks. `words` are the places of the page's text."""
        paths = [
            path
            for path in self._small[:_MOST_BOXES]
            if not any(rects.holds_middle(each, path.rect) for each in self.lettering)
        ]
        pictures = [each for each in self._drawn.pictures if is_box_sized(each)][:_MOST_BOXES]
        ticks = [path.rect for path in paths if _is_tick(path)]
        squares = [path.rect for path in paths if is_box_sized(path.rect)] + pictures
        for whole, _ in rects.clusters([each for each in squares if each not in ticks], 0.5):
            # Squares that touch are a grid, and one with text in it is a cell.
            if not is_box_sized(whole) or any(rects.holds_middle(whole, each) for each in words):
                continue
            own = [each for each in ticks if rects.common(each, whole)]
            ticks = [each for each in ticks if each not in own]
            if sign := self._box(whole):
                yield sign, whole
        yield from ((marks.TICK, each) for each in ticks if self._levels(rects.grown(each, 1))[0])

    def _box(self, rect: Rect) -> str:
        if not self._levels(rects.grown(rect, 2))[0]:
            return ""
        is_marked, level = self._levels(rects.grown(rect, -min(rects.size_of(rect)) / 4))
        return marks.box(is_marked) if is_marked or level > 160 else "■"

    def _levels(self, rect: Rect) -> tuple[bool, int]:
        """Whether anything is drawn there, and the darkest level."""
        self._drawn.show_only(set())
        histogram = self._drawn.picture(3, rect, grey=True).histogram()
        levels = [level for level, count in enumerate(histogram) if count]
        return levels[-1] - levels[0] > 60, levels[0]


def is_box_sized(rect: Rect) -> bool:
    least, most = sorted(rects.size_of(rect))
    return _BOX_SIDES[0] <= least and most <= min(_BOX_SIDES[1], 1.25 * least)


def _is_filled(path: Path) -> bool:
    fill, stroke = ctypes.c_int(), ctypes.c_int()
    raw.FPDFPath_GetDrawMode(path.handle, fill, stroke)
    return bool(fill.value != raw.FPDF_FILLMODE_NONE)


def _is_tick(path: Path) -> bool:
    """A short stroke down and a long one up, or two strokes that cross."""
    count = raw.FPDFPath_CountSegments(path.handle)
    if not 3 <= count <= 40:
        return False
    matrix = matrix_of(path.handle, path.outer)
    x, y, points, starts = ctypes.c_float(), ctypes.c_float(), [], 0
    for at in range(count):
        segment = raw.FPDFPath_GetPathSegment(path.handle, at)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        points.append(mapped(matrix, x.value, y.value, x.value, y.value)[:2])
        starts += raw.FPDFPathSegment_GetType(segment) == raw.FPDF_SEGMENT_MOVETO
    width, height = rects.size_of(rects.around((*each, *each) for each in points))
    if count == 4 and starts == 2:
        strokes = (points[:2], points[2:])
        return all(
            abs(p[0] - q[0]) > width / 2 and abs(p[1] - q[1]) > height / 2 for p, q in strokes
        )
    first, last, lowest = min(points), max(points), max(points, key=lambda point: point[1])
    is_bent = first[0] + width / 8 < lowest[0] < first[0] + width / 2
    has_high_end = lowest[1] - last[1] > 0.7 * height > lowest[1] - first[1] > height / 8
    return starts == 1 and is_bent and has_high_end
