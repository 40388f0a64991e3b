"""A page's characters, in runs: those that follow each other with no space, in one size."""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pypdfium2 import raw

from redraft.readers import rects
from redraft.readers.pdf.objects import ASLANT, Drawn, address_of, mapped
from redraft.readers.rects import Rect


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
    code_at, box_at, handle, edges = (
        raw.FPDFText_GetUnicode,
        raw.FPDFText_GetLooseCharBox,
        text.raw,
        raw.FS_RECTF(),
    )
    pointer, run, is_level = ctypes.byref(edges), None, True
    last: Rect = (0, 0, 0, 0)
    for index in range(text.count_chars()):
        code = code_at(handle, index)
        # PDFium marks a hyphen at a line's end with 2.
        letter = "-" if code == 2 else chr(code) if code < 0x110000 else "\ufffd"
        if letter.isspace() and (code > 31 or raw.FPDFText_IsGenerated(handle, index) or code == 9):
            if runs and not raw.FPDFText_IsGenerated(handle, index):
                runs[-1].is_spaced = True
            run = None
            continue
        box_at(handle, index, pointer)
        box = left, bottom, _, top = edges.left, edges.bottom, edges.right, edges.top
        if run and not (
            # The usual case: on the same line, and just after the last.
            (
                is_level
                and bottom == last[1]
                and top == last[3]
                and left >= last[0]
                and left - last[2] < 0.5
            )
            or _goes_on(last, box, run.turn, is_level, run.letters[-1] + letter)
        ):
            run = None
        if not run:
            source = address_of(raw.FPDFText_GetTextObject(handle, index))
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


def ink_of(text: Any, index: int, drawn: Drawn) -> Rect:
    """The rectangle around what one glyph draws."""
    return mapped(drawn.matrix, *text.get_charbox(index))
