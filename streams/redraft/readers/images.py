"""Scans and photographs, by OCR. It runs in the reading process."""

import base64
import io
from collections.abc import Iterator
from typing import Any

from PIL import Image, ImageOps, ImageSequence

from redraft.correction.layout import Page
from redraft.readers import kinds
from redraft.readers.lines import Word, page_of
from redraft.readers.order import MAX_PIXELS, Order
from redraft_validators.once import made_once

# The longer side, in pixels.
OCR_SIDE = 2400
SHOWN_SIDE = 1536
# A page that is read less surely than this may be upside down.
_LEGIBLE = 0.9


def read(data: bytes, order: Order) -> Iterator[Page]:
    Image.MAX_IMAGE_PIXELS = None
    with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "TIFF")) as file:
        # Only a TIFF's further frames are pages. A phone's JPEG may hold a depth map.
        is_tiff = file.format == "TIFF"
        order.count_pages(getattr(file, "n_frames", 1) if is_tiff else 1)
        for frame in ImageSequence.Iterator(file) if is_tiff else [file]:
            if frame.width * frame.height > MAX_PIXELS:
                raise kinds.TooLarge(f"an image has over {MAX_PIXELS // 10**6} million pixels")
            frame.draft("RGB", (OCR_SIDE, OCR_SIDE))
            picture = _plain(ImageOps.exif_transpose(frame))
            picture.thumbnail((OCR_SIDE, OCR_SIDE))
            words = recognised(picture) if order.wants_text else []
            yield page_of(words, shown(picture) if order.wants_images else None)


def recognised(picture: Image.Image) -> list[Word]:
    kinds.require("ocr", "a scan, or a page with no text,")
    words, is_tall, sureness = _as_turned(picture, 0)
    if not is_tall and sureness > _LEGIBLE:
        return words
    # Tall lines show a page that lies on its side, and it may have fallen either way.
    others = [_as_turned(picture, turns) for turns in ((1, 3) if is_tall else (2,))]
    return max([(words, is_tall, sureness), *others], key=lambda each: (not each[1], each[2]))[0]


def _as_turned(picture: Image.Image, quarter_turns: int) -> tuple[list[Word], bool, float]:
    """The words, whether most lines are tall, and how sure the engine is of them, from 0 to 1."""
    found = _engine()(picture.rotate(90 * quarter_turns, expand=True), return_word_box=True)
    if not found.txts:
        return [], False, 0
    lines = list(zip(found.boxes, found.txts, found.word_results, found.scores, strict=False))
    length = sum(len(text) for _, text, *_ in lines) or 1
    tall = sum(len(text) for corners, text, *_ in lines if _is_tall(corners))
    sureness = sum(score for *_, score in lines) / len(lines)
    legible = (line[:3] for line in lines if line[3] >= 0.5)
    words = [word for line in legible for word in _words(*line, picture.size, quarter_turns)]
    return words, 2 * tall > length, float(sureness)


def shown(picture: Image.Image) -> str:
    """The page as a model sees it: a JPEG in base64."""
    small, file = picture.convert("RGB"), io.BytesIO()
    small.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
    small.save(file, "JPEG", quality=75)
    return base64.b64encode(file.getvalue()).decode()


@made_once
def _engine() -> Any:
    from rapidocr import RapidOCR

    # Several files are read at once, each on one core.
    threads = {"EngineConfig.onnxruntime.intra_op_num_threads": 1}
    # It would turn single lines over, and hide that the whole page is upside down.
    options = {"Global.log_level": "critical", "Global.use_cls": False, "Global.text_score": 0}
    return RapidOCR(params=options | threads)


def _plain(picture: Image.Image) -> Image.Image:
    """As it would look on white paper."""
    if picture.mode.startswith("I"):
        picture = picture.convert("I").point(lambda level: level / 256).convert("L")
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    paper = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(paper, picture.convert("RGBA")).convert("RGB")


def _is_tall(corners: Any) -> bool:
    left, top, right, bottom = _bounds(corners)
    return bottom - top > 1.5 * (right - left)


def _bounds(corners: Any) -> tuple[float, float, float, float]:
    across, down = ([float(corner[axis]) for corner in corners] for axis in (0, 1))
    return min(across), min(down), max(across), max(down)


def _words(
    corners: Any, text: str, pieces: Any, size: tuple[int, int], turns: int
) -> Iterator[Word]:
    """A line's words. Where the engine's pieces are not its words, the line is one word."""
    own = [(piece[0], piece[2]) for piece in pieces or () if piece[2] is not None]
    width, height = size[::-1] if turns % 2 else size
    for word, where in (
        own if [word for word, _ in own] == text.split() else [(text.strip(), corners)]
    ):
        left, top, right, bottom = _bounds(where)
        x0, y0, x1, y1 = left / width, top / height, right / width, bottom / height
        box = [
            (x0, y0, x1, y1),
            (1 - y1, x0, 1 - y0, x1),
            (1 - x1, 1 - y1, 1 - x0, 1 - y0),
            (y0, 1 - x1, y1, 1 - x0),
        ][turns]
        if word:
            yield Word(word, left, top, right, bottom, box)
