"""RapidOCR: it finds the lines of a picture, and reads each. It is given a strip at a time."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy
from PIL import Image

from redraft.readers import rects
from redraft_validators.once import made_once

# The engine's memory grows with the pixels that it is given at once.
_STRIP_PIXELS = 1_300_000
# Neighbouring strips share this many rows, so that each line is whole in one of them.
_SHARED_ROWS = 160
_LINES_AT_ONCE = 6
_WORD_GAP = 25
_MOST_OVERLOOKED = 20


class Found(NamedTuple):
    # Clockwise from the top left, in the picture's pixels.
    corners: list[tuple[float, float]]
    # The line cut out and made level, as an array.
    pixels: Any

    @property
    def rect(self) -> rects.Rect:
        return rects.around((x, y, x, y) for x, y in self.corners)

    @property
    def size(self) -> tuple[float, float]:
        (left, top), (right, _), _, (_, bottom) = self.corners
        return right - left, bottom - top


class Recognised(NamedTuple):
    text: str
    # From 0 to 1. The engine is just as sure of a line from which it dropped unknown letters.
    confidence: float
    # The middle of each character but the spaces, as a share of the line's length.
    places: list[float]


def lines_in(picture: Image.Image) -> list[Found]:
    found: list[Found] = []
    rows = max(_STRIP_PIXELS // picture.width, 3 * _SHARED_ROWS)
    for top in range(0, max(picture.height - _SHARED_ROWS, 1), rows - _SHARED_ROWS):
        bottom = min(top + rows, picture.height)
        strip = numpy.asarray(picture.crop((0, top, picture.width, bottom)))[:, :, ::-1].copy()
        own = _detected(strip, 0, top)
        # On a page that is nearly empty, the engine overlooks lines. It finds them when it is
        # shown nothing else.
        for left, upper, right, lower in _overlooked(strip, top, own):
            own += _detected(strip[upper:lower, left:right], left, top + upper)
        # A line near the middle of the shared rows is taken from whichever strip has it first.
        first = top + _SHARED_ROWS / 3 if top else 0
        last = bottom - _SHARED_ROWS / 3 if bottom < picture.height else bottom
        known = [line.rect for line in found if line.rect[3] > top]
        found += [
            line
            for line in own
            if first <= (line.rect[1] + line.rect[3]) / 2 < last
            and not any(rects.holds_middle(each, line.rect) for each in known)
        ]
    return found


def _detected(pixels: Any, left: int, top: int) -> list[Found]:
    from rapidocr.main import RapidOCRError

    try:
        cuts, detected = _engine().detect_and_crop(pixels, {})
    except RapidOCRError:
        return []
    return [
        Found([(float(x) + left, float(y) + top) for x, y in corners], cut)
        for corners, cut in zip(detected.boxes, cuts, strict=True)
    ]


def _overlooked(strip: Any, top: int, found: list[Found]) -> Iterator[tuple[int, int, int, int]]:
    """Where ink in the shape of a line of text is left. The found lines are wiped off the strip."""
    paper = numpy.median(strip[::8, ::8], axis=(0, 1)).tolist()
    for line in found:
        cv2.fillConvexPoly(strip, numpy.array(line.corners, numpy.int32) - (0, top), paper)
    ink = (cv2.cvtColor(strip, cv2.COLOR_BGR2GRAY) < sum(paper) / 6).astype(numpy.uint8)
    smeared = cv2.dilate(ink, numpy.ones((1, _WORD_GAP), numpy.uint8))
    blots: Any = cv2.connectedComponentsWithStats(smeared)[2][1:]
    lines = (
        (max(x - height, 0), max(y - height // 2, 0), x + width + height, y + height * 3 // 2)
        for x, y, width, height, area in blots.tolist()
        if 10 < height < 80 and width > height + _WORD_GAP and area > width * height / 2
    )
    return itertools.islice(lines, _MOST_OVERLOOKED)


def read(lines: Sequence[Any]) -> list[Recognised]:
    """What the `pixels` of each line say."""
    if not lines:
        return []
    read = _engine().recognize_txt(list(lines))
    return [
        Recognised(
            text, float(score), [(at + 0.5) / w.line_txt_len for own in w.word_cols for at in own]
        )
        for text, score, w in zip(read.txts, read.scores, read.word_results, strict=True)
    ]


@made_once
def _engine() -> Any:
    from rapidocr import RapidOCR

    options = {
        "Global.log_level": "critical",
        "Global.return_word_box": True,
        # The pictures come at the size at which they are to be read.
        "Global.use_vertical_padding": False,
        "Det.limit_side_len": 32,
        "Rec.rec_batch_num": _LINES_AT_ONCE,
        # Several files are read at once, each on one core.
        "EngineConfig.onnxruntime.intra_op_num_threads": 1,
    }
    return RapidOCR(params=options)
