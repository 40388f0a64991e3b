"""Which of a page's characters a person can see.

Text can be hidden in many ways: under a box, in white, by a clip or on a layer that is off. So the
page is drawn with its text and without, and a character is seen if it made a difference.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from PIL import Image, ImageChops
from pypdfium2 import raw

from redraft.readers import rects
from redraft.readers.pdf import fonts
from redraft.readers.pdf.objects import Drawn, clips_of
from redraft.readers.pdf.runs import Run, ink_of, runs_of
from redraft.readers.rects import Rect

_MOST_LAYERS = 6
_MOST_PIXELS = 4_000_000
# Of 255. The quick look is in grey, at a pixel for each point. What it misses gets a close look.
_QUICK_CONTRAST = 24
_CLOSE_CONTRAST = 12
# Text that is lower than so many points is a smudge, and than so many pixels cannot be judged.
_SMUDGE = 1.2
_JUDGED_PIXELS = 3
_BANDS = 400


class Sight(NamedTuple):
    seen: list[Run]
    hidden: list[Run]
    # In fonts whose letters are not what the file says.
    garbled: list[Run]
    has_smudge: bool


class _Look:
    """Where some texts leave ink on the page."""

    def __init__(self, drawn: Drawn, scale: float, contrast: int, *, grey: bool) -> None:
        self.scale, self._drawn, self._grey = scale, drawn, grey
        self._steps = [0] * contrast + [255] * (256 - contrast)
        self._bare: Image.Image | None = None
        self._ink: tuple[set[int], Image.Image] | None = None

    def extent(self, texts: set[int], rect: Rect) -> Rect | None:
        """Of their ink inside the rectangle."""
        if not self._ink or self._ink[0] is not texts:
            self._bare = self._bare or self._with(set())
            change = ImageChops.difference(self._with(texts), self._bare)
            self._ink = texts, change.point(self._steps * len(change.getbands()))
        scale, (width, height) = self.scale, self._ink[1].size
        left, top = max(int(rect[0] * scale), 0), max(int(rect[1] * scale), 0)
        right, bottom = min(int(rect[2] * scale) + 1, width), min(int(rect[3] * scale) + 1, height)
        if left >= right or top >= bottom:
            return None
        if not (ink := self._ink[1].crop((left, top, right, bottom)).getbbox()):
            return None
        x0, y0, x1, y1 = ink
        return (left + x0) / scale, (top + y0) / scale, (left + x1) / scale, (top + y1) / scale

    def _with(self, texts: set[int]) -> Image.Image:
        self._drawn.show_only(texts)
        return self._drawn.picture(self.scale, grey=self._grey)


def sight_of(drawn: Drawn) -> Sight:
    scale = min(1, math.sqrt(_MOST_PIXELS / math.prod(drawn.size)), 30_000 / max(drawn.size))
    quick = _Look(drawn, scale, _QUICK_CONTRAST, grey=True)
    close = _Look(drawn, 2 * scale, _CLOSE_CONTRAST, grey=False)
    seen: list[Run] = []
    hidden: list[Run] = []
    garbled: list[Run] = []
    has_smudge = False
    for layer in _layers(drawn):
        drawn.show_only(layer)
        text, own = drawn.page.get_textpage(), []
        for run in runs_of(text, drawn):
            mode = drawn.texts[run.source].mode if run.source in drawn.texts else 0
            if not rects.common(rects.grown(run.rect, 0.01), drawn.rect):
                continue
            if mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE:
                hidden.append(run)
            elif 0 < _height(run) < _SMUDGE:
                has_smudge = True
            # Text that only clips what is painted next draws nothing itself.
            elif mode == raw.FPDF_TEXTRENDERMODE_CLIP or _is_plainly_seen(run, layer, quick):
                own.append(run)
            else:
                glyphs = [
                    _is_seen(text, run, at, layer, drawn, (quick, close))
                    for at in range(len(run.letters))
                ]
                parts = list(run.parts(glyphs, drawn))
                if _is_cut_by_its_cell(parts, drawn):
                    run.rect = next(part.rect for is_seen, part in parts if is_seen)
                    parts = [(True, run)]
                for is_seen, part in parts:
                    (own if is_seen else hidden).append(part)
        good, bad = fonts.sorted_out(own, text, drawn)
        seen += _without_doubles(good, seen, drawn) if seen else good
        garbled += bad
        text.close()
    return Sight(seen, hidden, garbled, has_smudge)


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
        for each in range(first + trim, last - trim + 1):
            reaches[at][each] = max(reaches[at][each], right)
    return layers


def _height(run: Run) -> float:
    return rects.size_of(run.rect)[1 - run.turn % 2]


def _is_plainly_seen(run: Run, layer: set[int], look: _Look) -> bool:
    """Whether there is ink from end to end of its middle, where no other line reaches."""
    left, top, right, bottom = rects.turned(run.rect, run.turn)
    height, slack = bottom - top, 0.7 * (right - left) / len(run.letters)
    if height * look.scale < _JUDGED_PIXELS and look.scale < 1:
        return True
    middle = left + 1, top + 0.4 * height, right - 1, bottom - 0.25 * height
    if not (ink := look.extent(layer, rects.turned(middle, -run.turn))):
        return False
    first, _, last, _ = rects.turned(ink, run.turn)
    return first < left + max(slack, 1.5) and last > right - max(slack, 1.5)


def _is_seen(
    text: Any, run: Run, at: int, layer: set[int], drawn: Drawn, looks: tuple[_Look, _Look]
) -> bool:
    rect = ink_of(text, run.first + at, drawn)
    width, height = rects.size_of(rect)
    # Its edges may have the ink of its neighbours.
    inner = rect[0] + width / 4, rect[1] + height / 8, rect[2] - width / 4, rect[3] - height / 8
    if any(look.extent(layer, inner) for look in looks):
        return True
    is_on_page = rects.holds_middle(drawn.rect, rect)
    return is_on_page and fonts.cannot_draw(run.letters[at], drawn.texts.get(run.source))


def _is_cut_by_its_cell(parts: list[tuple[bool, Run]], drawn: Drawn) -> bool:
    """Such a word is read whole. Half a name or half a number would be a wrong one."""
    if len(parts) != 2:
        return False
    rest = next(part for is_seen, part in parts if not is_seen)
    clips = clips_of(drawn.texts[rest.source]) if rest.source in drawn.texts else ()
    return any(not rects.holds_middle(clip, rest.rect) for clip in clips)


def _without_doubles(runs: list[Run], known: list[Run], drawn: Drawn) -> Iterator[Run]:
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
        yield from (part for is_double, part in run.parts(doubles, drawn) if not is_double)
