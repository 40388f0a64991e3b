"""A page's characters, in runs: those that follow each other with no space, in one size."""

import ctypes
import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pypdfium2 import raw

from redraft.readers import rects
from redraft.readers.pdf.objects import ASLANT, Drawn, address_of, mapped
from redraft.readers.rects import Rect


def _quick(function: Any, result: Any, *more: Any) -> Any:
    """One of PDFium's functions of a character. It takes bare addresses, which is quicker."""
    kind = ctypes.PYFUNCTYPE(result, ctypes.c_void_p, ctypes.c_int, *more)
    return ctypes.cast(function, kind)


_CODE = _quick(raw.FPDFText_GetUnicode, ctypes.c_uint)
_IS_GENERATED = _quick(raw.FPDFText_IsGenerated, ctypes.c_int)
_SOURCE = _quick(raw.FPDFText_GetTextObject, ctypes.c_void_p)
_LOOSE_BOX = _quick(raw.FPDFText_GetLooseCharBox, ctypes.c_int, ctypes.c_void_p)


@dataclass(slots=True)
class Run:
    # One for each glyph, from the index `first` of its text page on.
    letters: list[str]
    first: int
    # The address of the text that draws its first glyph.
    source: int
    turn: int
    # As high as its font, whatever its letters.
    rect: Rect
    # Each glyph's left, bottom, right and top, in the file's own coordinates.
    boxes: list[Rect]
    # The file has a space after it, and not only a gap.
    is_spaced: bool = False
    # The next run is drawn by another text.
    is_last: bool = False

    def part(self, start: int, end: int, drawn: Drawn) -> "Run":
        boxes = self.boxes[start:end]
        ending = (self.is_spaced, self.is_last) if end == len(self.letters) else ()
        rect = mapped(drawn.matrix, *rects.around(boxes))
        letters = self.letters[start:end]
        return Run(letters, self.first + start, self.source, self.turn, rect, boxes, *ending)

    def parts(self, kinds: Sequence[bool], drawn: Drawn) -> Iterator[tuple[bool, "Run"]]:
        """Cut wherever `kinds`, which has one for each glyph, changes."""
        start = 0
        for end in range(1, len(kinds) + 1):
            if end == len(kinds) or kinds[end] != kinds[start]:
                yield kinds[start], self.part(start, end, drawn)
                start = end


def runs_of(text: Any, drawn: Drawn) -> list[Run]:
    """This is the one loop over every character, so it is written for speed."""
    runs: list[Run] = []
    handle, run, is_level = address_of(text.raw), None, True
    last: Rect = (0, 0, 0, 0)
    for index, (code, (left, top, right, bottom)) in enumerate(
        _characters(handle, text.count_chars())
    ):
        # PDFium marks a hyphen at a line's end with 2.
        letter = "-" if code == 2 else chr(code) if code < 0x110000 else "\ufffd"
        if letter.isspace():
            is_generated = _IS_GENERATED(handle, index)
            # A font that does not name its letters may use the other codes below 32 for some.
            if code >= 32 or is_generated or letter in "\t\r\n":
                if runs and not is_generated:
                    runs[-1].is_spaced = True
                run = None
                continue
        box = left, bottom, right, top
        is_usual = (
            is_level and bottom == last[1] and top == last[3] and last[0] <= left < last[2] + 0.5
        )
        if not (
            run and (is_usual or _goes_on(last, box, run.turn, is_level, run.letters[-1] + letter))
        ):
            source = _SOURCE(handle, index) or 0
            turn = drawn.texts[source].turn if source in drawn.texts else 0
            is_level = (turn % 2 == 0) == (drawn.matrix[1] == 0)
            if runs:
                runs[-1].is_last = runs[-1].source != source
            runs.append(run := Run([], index, source, turn, box, []))
        run.letters.append(letter)
        run.boxes.append(last := box)
    for run in runs:
        run.rect = mapped(drawn.matrix, *rects.around(run.boxes))
    return runs


def _characters(handle: int, count: int) -> Iterator[tuple[int, tuple[float, ...]]]:
    """Each one's code, and its left, top, right and bottom."""
    boxes, handles = (raw.FS_RECTF * count)(), itertools.repeat(handle)
    places = itertools.count(ctypes.addressof(boxes), ctypes.sizeof(raw.FS_RECTF))
    list(map(_LOOSE_BOX, handles, range(count), places))
    return zip(map(_CODE, handles, range(count)), struct.iter_unpack("4f", boxes), strict=True)


def _goes_on(last: Rect, box: Rect, turn: int, is_level: bool, letters: str) -> bool:
    if not is_level:
        last, box = rects.turned(last, 1), rects.turned(box, 1)
    size = max(rects.size_of(last))
    if max(box[0] - last[2], last[0] - box[2], box[1] - last[3], last[1] - box[3]) > size / 2:
        return False
    # Chinese and Japanese may run down the page.
    if turn == ASLANT or (letters[1] >= "\u3000" and abs(box[0] - last[0]) < size / 4):
        return True
    # Glyphs of joined scripts have boxes of their own heights, and may come in any order.
    if letters.isalpha() and not letters.isascii():
        return box[1] < last[3] and last[1] < box[3]
    slack = (last[3] - last[1]) / 8
    is_back = box[2] < last[0] - slack and turn == 0 and letters.isascii()
    return abs(box[1] - last[1]) <= slack and abs(box[3] - last[3]) <= slack and not is_back


def sources_of(text: Any, indexes: Iterable[int]) -> set[int]:
    """The addresses of the texts that draw those characters."""
    return set(map(_SOURCE, itertools.repeat(address_of(text.raw)), indexes)) - {None}


def ink_of(text: Any, index: int, drawn: Drawn) -> Rect:
    """The rectangle around what one glyph draws."""
    return mapped(drawn.matrix, *text.get_charbox(index))
