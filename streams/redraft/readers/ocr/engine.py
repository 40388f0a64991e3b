"""RapidOCR: it finds the lines of a picture, and reads each. It is given a strip at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from PIL import Image

from redraft_validators.once import made_once

# The engine's memory grows with the pixels that it is given at once.
_STRIP_PIXELS = 3_300_000
# Neighbouring strips share so many rows, so that each line is whole in one of them.
_SHARED_ROWS = 160
_LINES_AT_ONCE = 6


class Found(NamedTuple):
    # Clockwise from the top left, in the picture's pixels.
    corners: list[tuple[float, float]]
    # The line cut out and made level, as an array.
    pixels: Any

    @property
    def size(self) -> tuple[float, float]:
        (left, top), (right, _), _, (_, bottom) = self.corners
        return right - left, bottom - top


class Said(NamedTuple):
    text: str
    # From 0 to 1. The engine is just as sure of a line from which it dropped unknown letters.
    sureness: float
    # The middle of each character but the spaces, as a share of the line's length.
    places: list[float]


def lines_in(picture: Image.Image) -> list[Found]:
    from rapidocr.main import RapidOCRError

    found = []
    rows = max(_STRIP_PIXELS // picture.width, 3 * _SHARED_ROWS)
    for top in range(0, max(picture.height - _SHARED_ROWS, 1), rows - _SHARED_ROWS):
        bottom = min(top + rows, picture.height)
        strip = numpy.asarray(picture.crop((0, top, picture.width, bottom)))[:, :, ::-1].copy()
        try:
            cuts, detected = _engine().detect_and_crop(strip, {})
        except RapidOCRError:
            continue
        first = _SHARED_ROWS / 2 if top else 0
        last = rows - _SHARED_ROWS / 2 if bottom < picture.height else rows
        found += [
            Found([(float(x), float(y) + top) for x, y in corners], cut)
            for corners, cut in zip(detected.boxes, cuts, strict=True)
            if first <= corners[:, 1].mean() < last
        ]
    return found


def read(lines: Sequence[Any]) -> list[Said]:
    """What the `pixels` of each line say."""
    if not lines:
        return []
    read = _engine().recognize_txt(list(lines))
    return [
        Said(text, float(score), [(at + 0.5) / w.line_txt_len for own in w.word_cols for at in own])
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
