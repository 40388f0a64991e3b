"""PDFs: their own text where they have it, and OCR elsewhere. It runs in the reading process."""

import ctypes
import math
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pypdfium2
from pypdfium2 import raw

from redraft.correction.layout import Page
from redraft.readers import images, kinds
from redraft.readers.lines import Word, page_of
from redraft.readers.order import Order

# A scan may have some real text: a caption above a receipt, or a stamp across a whole page.
_CAPTION_CHARS = 200
_STAMP_CHARS = 1000
_MANY_SHAPES = 200
_DEVICE = 100_000


def read(data: bytes, order: Order) -> Iterator[Page]:
    try:
        pdf = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise kinds.Unreadable("the PDF is encrypted: send it without its password") from None
        raise kinds.Unreadable("the PDF is broken or cut short") from None
    with pdf:
        order.count_pages(len(pdf))
        pdf.init_forms()
        for index in range(len(pdf)):
            page = pdf[index]
            if raw.FPDFPage_GetAnnotCount(page):
                # What was typed into a form is no part of the page until then.
                raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
                page.close()
                page = pdf[index]
            words = list(_words(page)) if order.wants_text else []
            if order.wants_text and _is_scan(page, words):
                seen = images.recognised(_rendered(page, images.OCR_SIDE))
                words = _with_pictured(words, seen)
            image = images.shown(_rendered(page, images.SHOWN_SIDE)) if order.wants_images else None
            yield page_of(words, image)
            page.close()


def _with_pictured(words: list[Word], seen: list[Word]) -> list[Word]:
    """What OCR has seen, unless the picture was only a background to the page's own exact text."""
    own, found = (sum(len(word.text) for word in each) for each in (words, seen))
    return seen if found > 1.2 * own or _is_garbled(words) else words


def _is_garbled(words: list[Word]) -> bool:
    """A font with no table of its letters gives signs that mean nothing."""
    text = "".join(word.text for word in words)
    odd = sum(unicodedata.category(c) in ("Cc", "Co", "Cn") or c == "\ufffd" for c in text)
    return 2 * odd > len(text)


def _rendered(page: Any, side: int) -> Any:
    return page.render(scale=side / max(page.get_size())).to_pil().convert("RGB")


def _is_scan(page: Any, words: list[Word]) -> bool:
    text = "".join(word.text for word in words)
    if _is_garbled(words):
        return True
    if len(text) >= _STAMP_CHARS:
        return False
    objects = list(page.get_objects(max_depth=3))
    bounds = [each.get_bounds() for each in objects if each.type == raw.FPDF_PAGEOBJ_IMAGE]
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    covered: float = area / math.prod(page.get_size())
    if not text:
        # A smaller picture is a logo. Text may also be drawn as outlines.
        return covered > 0.05 or len(objects) > _MANY_SHAPES
    # Beside real text a picture may be mere ornament, so the extra is not insisted on.
    is_large = covered > (0.2 if len(text) < _CAPTION_CHARS else 0.5)
    is_needed = covered > 0.5 and len(text) < _CAPTION_CHARS
    return is_needed or (is_large and kinds.has("ocr"))


def _words(page: Any) -> Iterator[Word]:
    text = page.get_textpage()
    runs = list(_runs(text))
    turns = Counter[int]()
    for letters, first, _ in runs:
        turns[round(raw.FPDFText_GetCharAngle(text, first) / (math.pi / 2)) % 4] += len(letters)
    turn = max(turns, key=turns.__getitem__, default=0)
    for letters, _, (left, bottom, right, top) in runs:
        (x0, y0), (x1, y1) = _shown(page, left, top), _shown(page, right, bottom)
        upright = [
            (left, -top, right, -bottom),
            (-top, -right, -bottom, -left),
            (-right, bottom, -left, top),
            (bottom, left, top, right),
        ][turn]
        yield Word(letters, *upright, (min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)))


def _runs(text: Any) -> Iterator[tuple[str, int, tuple[float, float, float, float]]]:
    """Each word's letters, the index of its first, and its left, bottom, right and top."""
    letters, first, whole, last = "", 0, (0.0, 0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0)
    for index in range(text.count_chars()):
        code = raw.FPDFText_GetUnicode(text, index)
        # PDFium marks a hyphen at a line's end with 2.
        letter = "-" if code == 2 else chr(code) if code < 0x110000 else "\ufffd"
        box = last if letter.isspace() else text.get_charbox(index, loose=True)
        size = max(last[2] - last[0], last[3] - last[1])
        apart = max(box[0] - last[2], last[0] - box[2], box[1] - last[3], last[1] - box[3])
        if letters and (letter.isspace() or apart > size / 2):
            yield _whole(letters), first, whole
            letters = ""
        if not letter.isspace():
            first, whole = (first, whole) if letters else (index, box)
            whole = (*map(min, whole[:2], box[:2]), *map(max, whole[2:], box[2:]))  # type: ignore[assignment]
            letters, last = letters + letter, box
    if letters:
        yield _whole(letters), first, whole


def _whole(letters: str) -> str:
    """PDFium gives a rare letter as two halves."""
    return letters.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _shown(page: Any, x: float, y: float) -> tuple[float, float]:
    across, down = ctypes.c_int(), ctypes.c_int()
    raw.FPDF_PageToDevice(page, 0, 0, _DEVICE, _DEVICE, 0, x, y, across, down)
    return across.value / _DEVICE, down.value / _DEVICE
