"""Scans and photographs, and the pictures inside other files."""

import base64
import io
import math
from collections.abc import Iterator

from PIL import Image, ImageOps, ImageSequence

from redraft.correction.layout import Page
from redraft.correction.unread import not_read
from redraft.readers import kinds
from redraft.readers.lines import Writer
from redraft.readers.request import Request, check_pixels

# The longer side, in pixels.
SHOWN_SIDE = 1536
ILLEGIBLE = (
    "OCR cannot read it: it is too faint or blurred, or in a script other than Latin, Chinese "
    "or Japanese"
)
# The shorter side, in pixels. So a till roll keeps its width, however long it is.
_OCR_SIDES = (736, 1450)
_OCR_PIXELS = 30_000_000
_OCR_LENGTH = 30_000
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "HEIF", "GIF", "BMP")
# A picture whose shorter side has fewer pixels is a rule, a bullet or a spacer.
_LEAST_PICTURE_SIDE = 12
_PAGE_SIDE = 400
_BROKEN = (OSError, SyntaxError, ValueError, EOFError, RuntimeError)


def read(data: bytes, request: Request) -> Iterator[Page]:
    writer = Writer()
    with _opened(data) as file:
        # Only a TIFF's further frames are pages. A phone's JPEG may hold a depth map.
        is_tiff = file.format == "TIFF"
        request.count_pages(getattr(file, "n_frames", 1) if is_tiff else 1)
        for number, frame in enumerate(ImageSequence.Iterator(file) if is_tiff else [file], 1):
            check_pixels(*frame.size)
            if request.only_counts:
                continue
            picture = _plain(frame, ocr_scale(*frame.size, least=_OCR_SIDES[0]))
            page = _page_of(picture, writer) if request.wants_text else Page("")
            if page is None:
                page = Page(illegible_page(number, request))
            yield page._replace(image=shown(picture) if request.wants_images else None)


def text_in(data: bytes, request: Request) -> str:
    """For a picture inside a text. One that cannot be read does not fail its file."""
    try:
        with _opened(data) as file:
            check_pixels(*file.size)
            if min(file.size) < _LEAST_PICTURE_SIDE or not request.wants_text:
                return ""
            if not kinds.has("ocr"):
                return not_read(f"a picture, which {kinds.needs('ocr')}")
            picture = _plain(file, ocr_scale(*file.size))
    except _BROKEN:
        return not_read("a picture, which is broken or of an unknown kind")
    if (page := _page_of(picture, Writer())) is None:
        return not_read("a picture, which OCR cannot read")
    return page.text or not_read("a picture, in which no text was found")


def is_a_page(data: bytes) -> bool:
    """Whether a picture is as large as a photograph or a scan."""
    try:
        with _opened(data) as file:
            return min(file.size) >= _PAGE_SIDE
    except _BROKEN:
        return False


def illegible_page(number: int, request: Request) -> str:
    """Refuses the file, unless the model is shown the page itself."""
    if not request.wants_images:
        raise kinds.Unreadable(f"page {number} is refused, since {ILLEGIBLE}")
    return not_read(f"the text of page {number}, which only its image shows")


def ocr_scale(width: float, height: float, *, least: int = 0, times: float = 1) -> float:
    """The scale at which OCR reads a picture: `times`, if that gives it a fit size."""
    side = min(max(min(width, height) * times, least), _OCR_SIDES[1])
    most = min(math.sqrt(_OCR_PIXELS / width / height), _OCR_LENGTH / max(width, height))
    return min(side / min(width, height), most)


def shown(picture: Image.Image) -> str:
    """The page as a model sees it: a JPEG in base64."""
    small, file = picture.convert("RGB"), io.BytesIO()
    small.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
    small.save(file, "JPEG", quality=75)
    return base64.b64encode(file.getvalue()).decode()


def _page_of(picture: Image.Image, writer: Writer) -> Page | None:
    kinds.require("ocr", "a scan")
    from redraft.readers.ocr.words import seen_in

    seen = seen_in(picture, (0, 0, *picture.size), picture.size)
    return None if seen.is_illegible else writer.page(seen.words)


def _opened(data: bytes) -> Image.Image:
    import pi_heif

    pi_heif.register_heif_opener()
    Image.MAX_IMAGE_PIXELS = None
    return Image.open(io.BytesIO(data), formats=_FORMATS)


def _plain(picture: Image.Image, scale: float) -> Image.Image:
    """At that scale and the right way up, as it would look on white paper."""
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    picture.draft("RGB", size)
    small = picture
    if small.mode.startswith("I"):
        small = small.convert("I").point(lambda level: level / 256)
    # Each copy of a large picture is hundreds of megabytes, so it is made small first.
    if small.mode not in ("L", "RGB", "RGBA") or "transparency" in small.info:
        is_grey = small.mode in ("1", "I") and not small.has_transparency_data
        small = small.convert("L" if is_grey else "RGBA")
    small = small.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    small.getexif().update(picture.getexif())
    ImageOps.exif_transpose(small, in_place=True)
    # White writing on nothing is made for a dark page.
    levels = small.convert("L").histogram(small.getchannel("A")) if small.mode == "RGBA" else [1]
    paper = Image.new("RGB", small.size, "white" if any(levels[:200]) else "black")
    paper.paste(small, mask=small if small.mode == "RGBA" else None)
    return paper
