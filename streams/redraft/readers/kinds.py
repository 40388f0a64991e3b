"""What kind of file some bytes are, and which extra reads it."""

import importlib.util
from typing import Literal

from redraft_validators.once import made_once

Kind = Literal["pdf", "image", "docx", "email", "office"]

EMAIL = "message/rfc822"
REFERENCE = "text/uri-list"
_MODULES = {"files": ("pypdfium2", "docx", "PIL", "inscriptis"), "ocr": ("rapidocr", "onnxruntime")}
_IMAGES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Unreadable(Exception):
    """The file cannot become a document. The text names the cause, and quotes none of the file."""


class TooLarge(Unreadable):
    """It is past a stated limit."""


def media_type(header: bytes | None) -> str:
    return (header or b"").decode(errors="replace").partition(";")[0].strip().lower()


def kind_of(data: bytes, media: str = "", name: str = "") -> Kind | None:
    """None for text, or for what no reader knows. Only an e-mail has no mark of its own."""
    if media == EMAIL or name.lower().endswith(".eml"):
        return "email"
    if data.startswith(_IMAGES):
        return "image"
    if data.startswith(b"PK\3\4"):
        return "docx" if b"word/document" in data else None
    before, mark, _ = data[:1024].partition(b"%PDF-")
    # Text may speak of that mark, but only a PDF starts with it or has binary data after it.
    if mark and (not before.strip(b"\xef\xbb\xbf\0\t\r\n ") or b"\0" in data):
        return "pdf"
    return "office" if data.startswith(b"\xd0\xcf\x11\xe0") else None


@made_once
def has(extra: str) -> bool:
    return all(map(importlib.util.find_spec, _MODULES[extra]))


def require(extra: str, what: str) -> None:
    if not has(extra):
        raise Unreadable(f"{what} needs an extra: pip install 'redraft[{extra}]'")
