"""A file inside another: a mail's attachment, a ZIP's member, or what a PDF carries."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import webencodings

from redraft.correction.layout import Page
from redraft.correction.unread import not_read
from redraft.readers import kinds
from redraft.readers.request import Request

_TEXT_ENDINGS = (".txt", ".csv", ".tsv", ".md", ".json", ".ics", ".vcf", ".log", ".edi")
_DECLARED = re.compile(rb"<meta[^>]{0,200}?charset\s*=\s*[\"']?([\w:.-]+)", re.IGNORECASE)


class Attached(NamedTuple):
    name: str
    data: bytes
    media: str = ""
    charset: str | None = None
    # A file that a PDF merely carries. If it is broken, the outer file is still read.
    is_aside: bool = False

    @property
    def kind(self) -> kinds.Kind | None:
        return kinds.kind_of(self.data, self.media, self.name)

    @property
    def form_of_text(self) -> str | None:
        """One of `html`, `xml` and `plain`, if it is text."""
        ending = PurePosixPath(self.name).suffix.lower()
        if self.media == "text/html" or ending in (".html", ".htm"):
            return "html"
        if ending == ".svg" or self.media.startswith("image/"):
            return None
        if self.media.endswith(("/xml", "+xml")) or ending == ".xml":
            return "xml"
        return "plain" if self.media.startswith("text/") or ending in _TEXT_ENDINGS else None

    @property
    def title(self) -> str:
        return f"the attachment {self.name}".strip()

    def text(self) -> str:
        declared = self.form_of_text == "html" and _DECLARED.search(self.data[:2000])
        label = self.charset or (declared[1].decode() if declared else None)
        return decoded(self.data, label).replace("\r\n", "\n")


def decoded(data: bytes, label: str | None) -> str:
    """As a browser does it. With no label that it knows, that is as UTF-8 or as Windows-1252."""
    encoding = webencodings.lookup(label or "")
    if not encoding or encoding.name == "replacement":
        encoding = webencodings.lookup("utf-8" if kinds.is_utf8(data) else "windows-1252")
    # Browsers read all of GB 18030 under that name.
    return str(webencodings.decode(data, "gb18030" if encoding.name == "gbk" else encoding)[0])


def message_pages(
    headers: Sequence[tuple[str, str]],
    bodies: Sequence[str],
    files: Sequence[Attached],
    request: Request,
) -> Iterator[Page | Attached]:
    """A message's headers and body are its first page, and its attachments follow."""
    request.count_pages(1)
    lines, readable = [f"{name}: {value}" for name, value in headers if value], []
    for file in files:
        if file.kind or file.form_of_text:
            readable.append(file)
            lines += [f"Attachment: {file.name}"] * bool(file.name)
        else:
            lines.append(not_read(f"{file.title} ({file.media or 'of an unknown kind'})"))
    texts = (text.strip(" \n") for text in ("\n".join(lines), *bodies) if text.strip())
    yield Page("\n\n".join(texts))
    yield from readable
