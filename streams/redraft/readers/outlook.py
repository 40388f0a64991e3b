"""Outlook's `.msg`: a small file system, with a stream for each property of the message."""

import io
import struct
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from typing import Any

import olefile

from redraft.correction.layout import Page
from redraft.correction.unread import not_read
from redraft.readers import kinds, mail
from redraft.readers.attached import Attached, decoded
from redraft.readers.request import MAX_DEPTH, Request

# The numbers of the properties, as in Microsoft's MS-OXPROPS.
_SUBJECT, _SENT_AT, _SENDER, _SENDER_ADDRESS, _SENDER_SMTP = 0x37, 0x39, 0xC1A, 0xC1F, 0x5D01
_PLAIN, _RICH, _HTML, _HTML_CODE_PAGE, _CODE_PAGE = 0x1000, 0x1009, 0x1013, 0x3FDE, 0x3FFD
_ROLE, _NAME, _ADDRESS, _SMTP, _TO, _CC = 0xC15, 0x3001, 0x3003, 0x39FE, 0xE04, 0xE03
_DATA, _SHORT_NAME, _LONG_NAME, _MEDIA, _CONTENT_ID = 0x3701, 0x3704, 0x3707, 0x370E, 0x3712
_INNER_MESSAGE = "__substg1.0_3701000D"
_LABELS = {
    932: "shift_jis",
    936: "gbk",
    949: "euc-kr",
    950: "big5",
    20866: "koi8-r",
    65001: "utf-8",
}


class _Folder:
    """A message, a recipient or an attachment."""

    def __init__(
        self, file: Any, entry: Any, path: list[str], charset: str | None, skip: int
    ) -> None:
        """`skip` is the size of the header in its stream of fixed-size properties."""
        self._file, self._path = file, path
        self.entries = {each.name: each for each in entry.kids}
        table = self._stream("__properties_version1.0")[skip:]
        rows = struct.iter_unpack("<HHIQ", table[: len(table) // 16 * 16])
        self.numbers = {
            key: value & 0xFFFFFFFF if kind == 3 else value for kind, key, _, value in rows
        }
        self.charset = _label(self.numbers.get(_CODE_PAGE)) or charset

    def folders(self, prefix: str, skip: int = 8) -> list["_Folder"]:
        return [
            _Folder(self._file, entry, [*self._path, name], self.charset, skip)
            for name, entry in sorted(self.entries.items())
            if name.startswith(prefix)
        ]

    def data(self, key: int, kind: str = "0102") -> bytes:
        return self._stream(f"__substg1.0_{key:04X}{kind}")

    def text(self, *keys: int) -> str:
        """The first of those properties that is not empty."""
        texts = (
            self.data(key, "001F").decode("utf-16-le", "replace")
            or decoded(self.data(key, "001E"), self.charset)
            for key in keys
        )
        return next(filter(None, (text.rstrip("\0") for text in texts)), "")

    def _stream(self, name: str) -> bytes:
        return (
            bytes(self._file.openstream([*self._path, name]).read())
            if name in self.entries
            else b""
        )


def read(data: bytes, request: Request) -> Iterator[Page | Attached]:
    with olefile.OleFileIO(io.BytesIO(data)) as file:
        message = _Folder(file, file.root, [], None, 32)
        if not any(name.startswith("__substg1.0_") for name in message.entries):
            raise kinds.Unreadable(kinds.OLD_OFFICE)
        yield from _message(message, request, 0)


def _message(message: _Folder, request: Request, depth: int) -> Iterator[Page | Attached]:
    if depth > MAX_DEPTH:
        raise kinds.TooLarge(f"files are nested over {MAX_DEPTH} deep")
    body, files, pictures, forwarded = _body(message), [], {}, []
    for each in message.folders("__attach_version1.0_"):
        if inner := each.folders(_INNER_MESSAGE, 24):
            forwarded += inner
            continue
        name = each.text(_LONG_NAME, _SHORT_NAME, _NAME)
        file = Attached(name, each.data(_DATA), each.text(_MEDIA).lower())
        if (id := each.text(_CONTENT_ID)) and mail.is_picture(file) and id.encode() in body.data:
            pictures[id] = file
        else:
            files.append(file)
    yield from mail.written(_headers(message), [body], pictures, files, request)
    for each in forwarded:
        yield from _message(each, request, depth + 1)


def _body(message: _Folder) -> Attached:
    if html := message.data(_HTML):
        return Attached("", html, "text/html", _label(message.numbers.get(_HTML_CODE_PAGE)))
    if text := message.text(_HTML):
        return Attached("", text.encode(), "text/html", "utf-8")
    text = message.text(_PLAIN)
    if not text and message.data(_RICH):
        text = not_read("the message's body, which is rich text")
    return Attached("", text.encode(), "text/plain", "utf-8")


def _headers(message: _Folder) -> list[tuple[str, str]]:
    people = message.folders("__recip_version1.0_")

    def recipients(role: int) -> str:
        own = (each for each in people if each.numbers.get(_ROLE) == role)
        return ", ".join(_person(each.text(_NAME), each.text(_SMTP, _ADDRESS)) for each in own)

    # It counts tenths of a microsecond.
    ticks, first_day = message.numbers.get(_SENT_AT, 0), datetime(1601, 1, 1, tzinfo=UTC)
    sent = first_day + timedelta(seconds=ticks // 10**7) if 0 < ticks < 2**61 else None
    return [
        ("From", _person(message.text(_SENDER), message.text(_SENDER_SMTP, _SENDER_ADDRESS))),
        ("To", recipients(1) or message.text(_TO)),
        ("Cc", recipients(2) or message.text(_CC)),
        ("Date", format_datetime(sent) if sent else ""),
        ("Subject", message.text(_SUBJECT)),
    ]


def _person(name: str, address: str) -> str:
    # Exchange has addresses of its own, which no person is shown.
    if "@" not in address or name == address:
        return name
    return f"{name} <{address}>" if name else address


def _label(code_page: int | None) -> str | None:
    if not code_page:
        return None
    is_iso = 28591 <= code_page <= 28606
    return (
        f"iso-8859-{code_page - 28590}"
        if is_iso
        else _LABELS.get(code_page, f"windows-{code_page}")
    )
