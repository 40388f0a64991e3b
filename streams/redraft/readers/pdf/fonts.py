"""Whether a font's glyphs are the letters that the file says they are."""

import ctypes
import re
from collections import defaultdict
from typing import Any

from pypdfium2 import raw

from redraft.readers import rects, symbols
from redraft.readers.pdf.objects import ASLANT, Drawn, Text, address_of, mapped
from redraft.readers.pdf.runs import Run, ink_of

# Codes that are no character. One among letters is a ligature, and one alone is an icon.
_ODD = r"[\x00-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd-\uffff]"
_SPOILT = re.compile(rf"{_ODD}{{2}}|{_ODD}[.,]?\d|\d[.,]?{_ODD}")
_TALL = set("ABCDEFGHIKLMNOPRSTUVWXYZbdhkl")
_ON_THE_LINE = set("abcdehiklmnorstuvwx")
_JUDGED = _TALL | _ON_THE_LINE | set("gpqy")


def split_garbled(runs: list[Run], text: Any, drawn: Drawn) -> tuple[list[Run], list[Run]]:
    """The runs whose letters can be trusted, and the others."""
    by_source = defaultdict(list)
    for run in runs:
        by_source[run.source].append(run)
    by_font: defaultdict[int, list[Run]] = defaultdict(list)
    for source, own in by_source.items():
        font = raw.FPDFTextObj_GetFont(drawn.texts[source].handle) if source else None
        by_font[address_of(font)] += own
    good: list[Run] = []
    bad: list[Run] = []
    for address, own in by_font.items():
        name = _name(drawn.texts[own[0].source]) if address else ""
        if symbols.table_of(name):
            for run in own:
                run.letters = [_symbol(letter, name) for letter in run.letters]
            good += own
            continue
        spoilt = [bool(_SPOILT.search("".join(run.letters))) for run in own]
        is_bad = 4 * sum(spoilt) > len(own) or _has_wrong_shapes(own, text, drawn)
        for run, is_spoilt in zip(own, spoilt, strict=True):
            (bad if is_bad or is_spoilt else good).append(run)
    return good, bad


def cannot_draw(letter: str, text: Text | None) -> bool:
    """Whether its font is not in the file, so that this machine may have no glyph for it."""
    return (
        text is not None
        and letter > "\xff"
        and raw.FPDFFont_GetIsEmbedded(raw.FPDFTextObj_GetFont(text.handle)) == 0
    )


def _name(text: Text) -> str:
    name = ctypes.create_string_buffer(200)
    raw.FPDFFont_GetBaseFontName(raw.FPDFTextObj_GetFont(text.handle), name, len(name))
    return name.value.decode(errors="replace")


def _symbol(letter: str, font: str) -> str:
    # PDFium has already translated what it could, and ° or ± must not be translated again.
    is_known = font.lower().find("symbol") >= 0 and not "\uf000" <= letter <= "\uf0ff"
    return letter if is_known else symbols.as_drawn(letter, font)


def _has_wrong_shapes(runs: list[Run], text: Any, drawn: Drawn) -> bool:
    """A wrong character map may call an `o` an `R`. Letters then have the wrong heights."""
    firsts = {
        letter: (run, at)
        for run in runs[:100]
        if run.turn != ASLANT
        for at, letter in enumerate(run.letters)
        if letter in _JUDGED
    }
    # How far each letter rises above its line and falls below, as shares of its font's size.
    shapes = {}
    x, y = ctypes.c_double(), ctypes.c_double()
    for letter, (run, at) in firsts.items():
        raw.FPDFText_GetCharOrigin(text, run.first + at, x, y)
        origin = mapped(drawn.matrix, x.value, y.value, x.value, y.value)
        line = rects.turned(origin, run.turn)[1]
        _, top, _, bottom = rects.turned(ink_of(text, run.first + at, drawn), run.turn)
        size = rects.size_of(mapped(drawn.matrix, *run.boxes[at]))[1 - run.turn % 2]
        # A letter that the file names beside its glyph has no box but that of its ink.
        if size > bottom - top + 0.01:
            shapes[letter] = (line - top) / size, (bottom - line) / size
    rises = [rise for letter, (rise, _) in shapes.items() if letter.islower()]
    tallest = max((rise for rise, _ in shapes.values()), default=0)
    has_small_capitals = len(rises) > 2 and min(rises) > 0.9 * max(rises)
    wrong = sum(
        (letter in _TALL and rise < 0.8 * tallest and not (has_small_capitals and letter.islower()))
        or (letter in _ON_THE_LINE and fall > 0.2 * tallest)
        for letter, (rise, fall) in shapes.items()
    )
    return wrong >= 2 and wrong > len(shapes) / 8
