"""What is drawn on a page, and where: in points from the top left of the page as it is shown."""

import ctypes
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from PIL import Image
from pypdfium2 import PdfBitmap, raw

from redraft.readers import rects
from redraft.readers.rects import Rect
from redraft.readers.request import check_pixels

Matrix = tuple[float, float, float, float, float, float]
# The turn of a text that runs along no edge of the page, such as a stamp's.
ASLANT = 4


class Text(NamedTuple):
    handle: Any
    rect: Rect
    # The quarters by which the page must turn anticlockwise for this to stand upright.
    turn: int
    mode: int
    outer: Matrix


class Path(NamedTuple):
    handle: Any
    rect: Rect
    # Maps the coordinates of the form that holds it to the page's.
    outer: Matrix


class Drawn:
    def __init__(self, page: Any) -> None:
        self.page = page
        self.size: tuple[float, float] = page.get_size()
        self.rect: Rect = (0, 0, self.size[0], self.size[1])
        left, bottom, right, top = page.get_bbox()
        # Maps the file's own coordinates to the page's.
        self.matrix: Matrix = {
            0: (1, 0, 0, -1, -left, top),
            90: (0, 1, 1, 0, -bottom, -left),
            180: (-1, 0, 0, 1, right, -bottom),
            270: (0, -1, -1, 0, top, right),
        }[page.get_rotation()]
        # By their addresses.
        self.texts: dict[int, Text] = {}
        self.paths: list[Path] = []
        self.pictures: list[Rect] = []
        self._edges = [ctypes.c_float() for _ in range(4)]
        count = raw.FPDFPage_CountObjects(page)
        self._add([raw.FPDFPage_GetObject(page.raw, at) for at in range(count)], self.matrix)
        self._shown = set(self.texts)

    def show_only(self, texts: set[int]) -> None:
        """The other texts are then neither drawn nor read."""
        for address in self._shown ^ texts:
            raw.FPDFPageObj_SetIsActive(self.texts[address].handle, address in texts)
        self._shown = set(texts)

    def picture(self, scale: float, part: Rect, *, grey: bool = False) -> Image.Image:
        width, height = (math.ceil(side * scale) for side in rects.size_of(part))
        place = round(part[0] * scale), round(part[1] * scale), width, height
        return self.pixels(scale, place, grey=grey)

    def pixels(self, scale: float, part: tuple[int, int, int, int], *, grey: bool) -> Image.Image:
        """`part` is a left, a top, a width and a height, in pixels of the whole page."""
        left, top, width, height = part
        form = raw.FPDFBitmap_Gray if grey else raw.FPDFBitmap_BGRx
        bitmap = PdfBitmap.new_native(width, height, form)
        bitmap.fill_rect((255, 255, 255, 255), 0, 0, width, height)
        size = (round(side * scale) for side in self.size)
        raw.FPDF_RenderPageBitmap(bitmap, self.page, -left, -top, *size, 0, 0)
        picture: Image.Image = bitmap.to_pil()
        return picture.convert("L" if grey else "RGB")

    def _add(self, handles: list[Any], outer: Matrix) -> None:
        left, bottom, right, top = self._edges
        for handle in handles:
            kind = raw.FPDFPageObj_GetType(handle)
            raw.FPDFPageObj_GetBounds(handle, left, bottom, right, top)
            rect = mapped(outer, left.value, bottom.value, right.value, top.value)
            if kind == raw.FPDF_PAGEOBJ_TEXT:
                mode = raw.FPDFTextObj_GetTextRenderMode(handle)
                self.texts[address_of(handle)] = Text(
                    handle, rect, _turn(handle, outer), mode, outer
                )
            elif kind == raw.FPDF_PAGEOBJ_FORM:
                count = raw.FPDFFormObj_CountObjects(handle)
                inner = [raw.FPDFFormObj_GetObject(handle, at) for at in range(count)]
                self._add(inner, matrix_of(handle, outer))
            elif not (on_page := rects.common(rects.grown(rect, 0.01), self.rect)):
                continue
            elif kind == raw.FPDF_PAGEOBJ_PATH:
                self.paths.append(Path(handle, rect, outer))
            elif kind == raw.FPDF_PAGEOBJ_IMAGE:
                width, height = ctypes.c_uint(), ctypes.c_uint()
                raw.FPDFImageObj_GetImagePixelSize(handle, width, height)
                check_pixels(width.value, height.value)
                self.pictures.append(on_page)


def clips_of(text: Text) -> Iterator[Rect]:
    """The rectangles outside which it is not drawn."""
    clip, x, y = raw.FPDFPageObj_GetClipPath(text.handle), ctypes.c_float(), ctypes.c_float()
    for path in range(raw.FPDFClipPath_CountPaths(clip)):
        points = []
        for at in range(raw.FPDFClipPath_CountPathSegments(clip, path)):
            raw.FPDFPathSegment_GetPoint(raw.FPDFClipPath_GetPathSegment(clip, path, at), x, y)
            points.append((x.value, y.value, x.value, y.value))
        if points:
            yield mapped(text.outer, *rects.around(points))


def address_of(handle: Any) -> int:
    return ctypes.addressof(handle.contents) if handle else 0


def mapped(matrix: Matrix, left: float, bottom: float, right: float, top: float) -> Rect:
    a, b, c, d, e, f = matrix
    if not (b or c) and a > 0 > d:
        return a * left + e, d * top + f, a * right + e, d * bottom + f
    corners = (left, bottom), (left, top), (right, bottom), (right, top)
    across, down = [a * x + c * y for x, y in corners], [b * x + d * y for x, y in corners]
    return min(across) + e, min(down) + f, max(across) + e, max(down) + f


def matrix_of(handle: Any, outer: Matrix) -> Matrix:
    """Maps an object's own coordinates to the page's."""
    own = raw.FS_MATRIX()
    raw.FPDFPageObj_GetMatrix(handle, own)
    a, b, c, d, e, f = outer
    return (
        own.a * a + own.b * c,
        own.a * b + own.b * d,
        own.c * a + own.d * c,
        own.c * b + own.d * d,
        own.e * a + own.f * c + e,
        own.e * b + own.f * d + f,
    )


def _turn(handle: Any, outer: Matrix) -> int:
    size = ctypes.c_float()
    raw.FPDFTextObj_GetFontSize(handle, size)
    across, down, *_ = matrix_of(handle, outer)
    quarters = math.atan2(down, across) / (math.pi / 2) + 2 * (size.value < 0)
    return round(quarters) % 4 if abs(quarters - round(quarters)) < 0.06 else ASLANT
