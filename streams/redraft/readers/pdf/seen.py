"""Which of a page's characters a person can see.

Text can be hidden in many ways: under a box, in white, by a clip or on a layer that is off. So the
page is drawn with its text and without, and a character is seen if it made a difference.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from pypdfium2 import raw

from redraft.readers import rects
from redraft.readers.pdf import fonts
from redraft.readers.pdf.ink import Ink
from redraft.readers.pdf.objects import Drawn, clips_of
from redraft.readers.pdf.runs import Run, ink_of, runs_of, sources_of
from redraft.readers.rects import Rect

_MOST_LAYERS = 6
# Text under this many points high cannot be read. Under this many pixels, its ink cannot be judged.
_LEAST_HEIGHT = 1.2
_JUDGED_PIXELS = 3
_BANDS = 400


class Sight(NamedTuple):
    seen: list[Run]
    hidden: list[Run]
    # In fonts whose letters are not what the file says.
    garbled: list[Run]
    # The addresses of the texts that draw them.
    garbled_texts: set[int]
    has_tiny_text: bool


def sight_of(drawn: Drawn) -> Sight:
    seen: list[Run] = []
    hidden: list[Run] = []
    garbled: list[Run] = []
    garbled_texts: set[int] = set()
    has_tiny_text, layers = False, _layers(drawn)
    texts = [_text_page(drawn, layer) for layer in layers]
    for layer, text, copies in zip(layers, texts, _copies(layers, texts, drawn), strict=True):
        quick, close = (Ink(drawn, layer | copies, is_close=each) for each in (False, True))
        own = []
        for run in runs_of(text, drawn):
            mode = drawn.texts[run.source].mode if run.source in drawn.texts else 0
            left, top, right, bottom = run.rect
            if right < 0 or bottom < 0 or left > drawn.size[0] or top > drawn.size[1]:
                continue
            if mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE:
                hidden.append(run)
            elif 0 < _height(run) < _LEAST_HEIGHT:
                has_tiny_text = True
            # Text that only clips what is painted next draws nothing itself.
            elif mode == raw.FPDF_TEXTRENDERMODE_CLIP or _is_plainly_seen(run, quick):
                own.append(run)
            # A copy stands a little aside, so its glyphs are not where these are.
            elif copies and any(rects.common(run.rect, drawn.texts[each].rect) for each in copies):
                (own if quick.extent(run.rect) else hidden).append(run)
            else:
                glyphs = [
                    _is_seen(text, run, at, drawn, (quick, close)) for at in range(len(run.letters))
                ]
                parts = list(run.parts(glyphs, drawn))
                if _is_cut_by_its_cell(parts, text, drawn):
                    run.rect = next(part.rect for is_seen, part in parts if is_seen)
                    parts = [(True, run)]
                for is_seen, part in parts:
                    (own if is_seen else hidden).append(part)
        good, bad = fonts.split_garbled(own, text, drawn)
        seen += _without_overprints(good, seen, drawn) if seen else good
        garbled += bad
        indexes = (at for run in bad for at in range(run.first, run.first + len(run.letters)))
        garbled_texts |= sources_of(text, indexes)
        text.close()
    return Sight(seen, hidden, garbled, garbled_texts, has_tiny_text)


def _text_page(drawn: Drawn, layer: set[int]) -> Any:
    drawn.show_only(layer)
    return drawn.page.get_textpage()


def _copies(layers: list[set[int]], texts: list[Any], drawn: Drawn) -> list[set[int]]:
    """For each layer, the other layers' copies of its texts.

    PDFium gives no characters for a text that repeats the one before it. So the shadow of a
    heading has to stand in for the heading.
    """
    if len(layers) == 1:
        return [set()]

    def size(address: int) -> tuple[float, ...]:
        return tuple(round(side, 1) for side in rects.size_of(drawn.texts[address].rect))

    said = [sources_of(text, range(text.count_chars())) for text in texts]
    silent = [each for each in set(drawn.texts).difference(*said) if all(size(each))]
    sizes = [set(map(size, own)) if silent else set() for own in said]
    return [{each for each in silent if size(each) in own} for own in sizes]


def _layers(drawn: Drawn) -> list[set[int]]:
    """The texts, in groups in which none lies over another. Most pages have one group.

    Each is read by itself. Else a new total would lend its ink to the old one beneath it, and
    PDFium would drop those of its digits that the old one has in the same place.
    """
    layers: list[set[int]] = []
    # For each layer, and each band across the page: how far right its texts reach so far.
    reaches: list[list[float]] = []
    band = drawn.size[1] / _BANDS
    for address, text in sorted(drawn.texts.items(), key=lambda each: each[1].rect[0]):
        left, top, right, bottom = text.rect
        first, last = (min(max(int(edge / band), 0), _BANDS) for edge in (top, bottom))
        inner = left + min(right - left, bottom - top) / 2
        free = (at for at, reach in enumerate(reaches) if reach[(first + last) // 2] <= inner)
        if (at := next(free, min(len(layers), _MOST_LAYERS - 1))) == len(layers):
            layers.append(set())
            reaches.append([-math.inf] * (_BANDS + 1))
        layers[at].add(address)
        trim = (last - first) // 4
        own = slice(first + trim, last - trim + 1)
        reaches[at][own] = [each if each > right else right for each in reaches[at][own]]
    return layers


def _height(run: Run) -> float:
    left, top, right, bottom = run.rect
    return right - left if run.turn % 2 else bottom - top


def _is_plainly_seen(run: Run, ink: Ink) -> bool:
    """Whether there is ink from end to end of its middle, where no other line reaches."""
    left, top, right, bottom = rects.turned(run.rect, run.turn)
    height = bottom - top
    if height * ink.scale < _JUDGED_PIXELS and ink.scale < 1:
        return True
    middle = left + 1, top + 0.45 * height, right - 1, bottom - 0.3 * height
    if not (found := ink.extent(rects.turned(middle, -run.turn))):
        return False
    first, _, last, _ = rects.turned(found, run.turn)
    slack = 0.7 * (right - left) / len(run.letters) + 0.5
    return first < left + slack and last > right - slack


def _is_seen(text: Any, run: Run, at: int, drawn: Drawn, inks: tuple[Ink, Ink]) -> bool:
    rect = ink_of(text, run.first + at, drawn)
    # Text that runs out of its cell is cut off there, and the ink beyond is the next cell's.
    if any(_is_clipped(rect, each, drawn) for each in sources_of(text, [run.first + at])):
        return False
    width, height = rects.size_of(rect)
    # Its edges may have the ink of its neighbours.
    inner = rect[0] + width / 4, rect[1] + height / 8, rect[2] - width / 4, rect[3] - height / 8
    if any(ink.extent(inner) for ink in inks):
        return True
    is_on_page = rects.holds_middle(drawn.rect, rect)
    return is_on_page and fonts.cannot_draw(run.letters[at], drawn.texts.get(run.source))


def _is_cut_by_its_cell(parts: list[tuple[bool, Run]], text: Any, drawn: Drawn) -> bool:
    """Such a word is read whole. Half a name or half a number would be a wrong one."""
    # Cut off at its start, it may be another cell's word that only touches this one.
    if len(parts) != 2 or not (
        parts[0][0] or len(sources_of(text, (p.first for _, p in parts))) == 1
    ):
        return False
    rest = next(part for is_seen, part in parts if not is_seen)
    return _is_clipped(rest.rect, rest.source, drawn)


def _is_clipped(rect: Rect, source: int, drawn: Drawn) -> bool:
    clips = clips_of(drawn.texts[source]) if source in drawn.texts else ()
    return any(not rects.holds_middle(clip, rect) for clip in clips)


def _without_overprints(runs: list[Run], known: list[Run], drawn: Drawn) -> Iterator[Run]:
    """Bold may be made by printing twice, and a shadow by printing in grey first."""
    lines = defaultdict(list)
    for run in known:
        lines[run.turn, round(rects.turned(run.rect, run.turn)[1] / 4)].append(run)
    glyphs: dict[tuple[int, int], dict[tuple[str, int], list[Rect]]] = {}

    def line(key: tuple[int, int]) -> dict[tuple[str, int], list[Rect]]:
        if key not in glyphs:
            glyphs[key] = defaultdict(list)
            for run in lines.get(key, ()):
                for letter, box in zip(run.letters, run.boxes, strict=True):
                    glyphs[key][letter, round((box[0] + box[1]) / 8)].append(box)
        return glyphs[key]

    for run in runs:
        place = round(rects.turned(run.rect, run.turn)[1] / 4)
        near, slack = [line((run.turn, place + step)) for step in (-1, 0, 1)], _height(run) / 8
        doubles = [
            any(
                abs(other[0] - box[0]) < slack and abs(other[1] - box[1]) < slack
                for each in near
                for step in (-1, 0, 1)
                for other in each.get((letter, round((box[0] + box[1]) / 8) + step), ())
            )
            for letter, box in zip(run.letters, run.boxes, strict=True)
        ]
        # A number's point may fall on a dot of the line that it is typed on.
        if 2 * sum(doubles) <= len(doubles):
            doubles = [False] * len(doubles)
        yield from (part for is_double, part in run.parts(doubles, drawn) if not is_double)
