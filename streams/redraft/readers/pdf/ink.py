"""Where some of a page's texts leave ink. The page is drawn with them, and without."""

import math

from PIL import ImageChops

from redraft.readers import rects
from redraft.readers.pdf.objects import Drawn
from redraft.readers.rects import Rect

_MOST_PIXELS = 4_000_000
_LONGEST_SIDE = 30_000
# The least change in a pixel that counts as ink, out of 255.
_QUICK_CONTRAST = 24
_CLOSE_CONTRAST = 12
_CLOSE_ROWS = 64


class Ink:
    """A quick look is in grey, at a pixel for each point.

    A close look is in colour and twice as fine, and draws only the bands that are asked about.
    """

    def __init__(self, drawn: Drawn, texts: set[int], *, is_close: bool) -> None:
        most = math.sqrt(_MOST_PIXELS / math.prod(drawn.size)), _LONGEST_SIDE / max(drawn.size)
        self.scale = min(1, *most) * (2 if is_close else 1)
        self._drawn, self._texts, self._is_close = drawn, texts, is_close
        whole = rects.grown(rects.around(drawn.texts[each].rect for each in texts), 2)
        on_page = rects.common(whole, drawn.rect) or (0, 0, 1, 1)
        self._left, self._top, right, bottom = (round(edge * self.scale) for edge in on_page)
        self._width, self._height = max(right - self._left, 1), max(bottom - self._top, 1)
        self._rows = _CLOSE_ROWS if is_close else self._height
        # A byte for each pixel, which is 1 for ink.
        self._bands: dict[int, bytes] = {}

    def extent(self, rect: Rect) -> Rect | None:
        """The bounds of the ink inside the rectangle."""
        scale, width = self.scale, self._width
        left, right = int(rect[0] * scale) - self._left, int(rect[2] * scale) + 1 - self._left
        top, bottom = int(rect[1] * scale) - self._top, int(rect[3] * scale) + 1 - self._top
        left, right = 0 if left < 0 else left, width if right > width else right
        if left >= right:
            return None
        first, last, rows = width, 0, []
        for row in range(0 if top < 0 else top, self._height if bottom > self._height else bottom):
            number, start = row // self._rows, row % self._rows * width
            band = self._bands.get(number) or self._bands.setdefault(number, self._band(number))
            if (at := band.find(1, start + left, start + right) - start) >= 0:
                end = band.rfind(1, start + at, start + right) - start
                first, last = at if at < first else first, end if end > last else last
                rows.append(row)
        if not rows:
            return None
        across, down = self._left, self._top
        return (
            (across + first) / scale,
            (down + rows[0]) / scale,
            (across + last + 1) / scale,
            (down + rows[-1] + 1) / scale,
        )

    def _band(self, number: int) -> bytes:
        top, pictures = self._top + number * self._rows, []
        for texts in (self._texts, set()):
            self._drawn.show_only(texts)
            part = self._left, top, self._width, self._rows
            pictures.append(self._drawn.pixels(self.scale, part, grey=not self._is_close))
        change, *others = ImageChops.difference(*pictures).split()
        for other in others:
            change = ImageChops.lighter(change, other)
        least = _CLOSE_CONTRAST if self._is_close else _QUICK_CONTRAST
        return change.tobytes().translate(bytes(least).ljust(256, b"\1"))
