"""What kind of file some bytes are, and which extra reads it."""

import importlib.util
import re
from typing import Literal

from redraft_validators.once import made_once

Kind = Literal["pdf", "image", "docx", "xlsx", "zip", "email", "outlook", "office"]

NAMES: dict[Kind, str] = {
    "pdf": "PDF",
    "image": "image",
    "docx": "DOCX",
    "xlsx": "XLSX",
    "zip": "ZIP",
    "email": "e-mail",
    "outlook": "Outlook message",
    "office": "Office file",
}
OLD_OFFICE = "it is an old or an encrypted Office file: save it as DOCX or XLSX, without a password"
EMAIL = "message/rfc822"
REFERENCE = "text/uri-list"
_MODULES = {
    "files": (
        "pypdfium2",
        "PIL",
        "pi_heif",
        "lxml",
        "openpyxl",
        "olefile",
        "selectolax",
        "tinycss2",
    ),
    "ocr": ("rapidocr", "onnxruntime"),
}
_IMAGE = re.compile(
    rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|II[*+]\0|MM\0[*+]|RIFF....WEBPVP8|GIF8[79]a(?=.{0,800}\0)"
    rb"|\0\0\0.ftyp(?:hei[cxms]|hev[cx]|mif1)",
    re.DOTALL,
)


class Unreadable(Exception):
    """The file cannot become a document. The text names the cause, and quotes none of the file."""


class TooLarge(Unreadable):
    """It is past a stated limit."""


class NeedsExtra(Unreadable):
    """Its reader is not installed."""


def media_type(header: bytes | None) -> str:
    return (header or b"").decode(errors="replace").partition(";")[0].strip().lower()


def kind_of(data: bytes, media: str = "", name: str = "") -> Kind | None:
    """None for text, or for what no reader knows. Only an e-mail has no mark of its own."""
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        return "outlook" if "__substg1.0_".encode("utf-16-le") in data else "office"
    if media == EMAIL or name.lower().endswith(".eml"):
        return "email"
    if _IMAGE.match(data):
        return "image"
    if data.startswith(b"PK\3\4"):
        # The reader looks at the list of its files. Here a guess is enough, to name it.
        return "docx" if b"word/document" in data else "xlsx" if b"xl/workbook" in data else "zip"
    before, mark, _ = data[:1024].partition(b"%PDF-")
    # Text may speak of that mark, but only a PDF starts with it or has binary data after it.
    is_pdf = mark and (not before.strip(b"\xef\xbb\xbf\0\t\r\n ") or b"\0" in data)
    return "pdf" if is_pdf else None


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


@made_once
def has(extra: str) -> bool:
    return all(map(importlib.util.find_spec, _MODULES[extra]))


def needs(extra: str) -> str:
    return f"needs an extra: pip install 'redraft[{extra}]'"


def require(extra: str, what: str) -> None:
    if not has(extra):
        raise NeedsExtra(f"{what} {needs(extra)}")
