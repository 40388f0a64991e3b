"""ZIP files. A DOCX and an XLSX are ZIP files too."""

import io
import re
import zipfile
from collections.abc import Iterator

from redraft.correction.layout import Page
from redraft.readers import kinds
from redraft.readers.attached import Attached
from redraft.readers.order import Order

# What an operating system leaves in a folder.
_SYSTEM_FILES = re.compile(r"(^|/)(__MACOSX/|\.DS_Store$|Thumbs\.db$|desktop\.ini$)")
_OTHER_KINDS = {
    "ppt/presentation.xml": "a PowerPoint file",
    "xl/workbook.bin": "a binary Excel file",
    "META-INF/manifest.xml": "an OpenDocument file",
    "Index/Document.iwa": "a Pages, Numbers or Keynote file",
    "[Content_Types].xml": "an Office file of another kind",
}
_MAX_MEMBERS = 50_000


def read(data: bytes, order: Order) -> Iterator[Page | Attached]:
    # Listing a million members would take a long time, and much memory.
    if data.count(b"PK\1\2") > _MAX_MEMBERS:
        raise kinds.TooLarge(f"the ZIP has over {_MAX_MEMBERS:,} files")
    archive = zipfile.ZipFile(io.BytesIO(data))
    order.count_unpacked(sum(each.file_size for each in archive.infolist()))
    if any(each.flag_bits & 1 for each in archive.infolist()):
        raise kinds.Unreadable("the ZIP is encrypted: send it without its password")
    names = set(archive.namelist())
    if any(re.fullmatch(r"word/document\d*\.xml", name) for name in names):
        from redraft.readers.office import word

        yield from word.read(archive, order)
    elif "xl/workbook.xml" in names:
        from redraft.readers.office import sheets

        yield from sheets.read(archive, data, order)
    elif other := next((kind for name, kind in _OTHER_KINDS.items() if name in names), None):
        raise kinds.Unreadable(f"it is {other}: save it as PDF, DOCX or XLSX")
    else:
        yield from _members(archive, order)


def _members(archive: zipfile.ZipFile, order: Order) -> Iterator[Page | Attached]:
    members = [
        m for m in archive.infolist() if not (m.is_dir() or _SYSTEM_FILES.search(m.filename))
    ]
    if order.pages + len(members) > order.max_pages:
        order.count_pages(len(members))
    for member in members:
        with archive.open(member) as file:
            start = Attached(member.filename, file.read(1024))
        # What is not a document is not unpacked, and neither is a text that is too long.
        if start.form_of_text == "plain" and not start.kind:
            order.check_length(member.file_size // 4)
        yield (
            start._replace(data=archive.read(member)) if start.kind or start.form_of_text else start
        )
