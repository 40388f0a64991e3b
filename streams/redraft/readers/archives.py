"""ZIP files. A DOCX and an XLSX are ZIP files too."""

import io
import re
import zipfile
from collections.abc import Iterator

from redraft.correction.layout import Page
from redraft.readers import kinds
from redraft.readers.attached import Attached
from redraft.readers.request import Request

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


def read(data: bytes, request: Request) -> Iterator[Page | Attached]:
    # Listing a million members would take a long time, and much memory.
    if data.count(b"PK\1\2") > _MAX_MEMBERS:
        raise kinds.TooLarge(f"the ZIP has over {_MAX_MEMBERS:,} files")
    archive = zipfile.ZipFile(io.BytesIO(data))
    request.count_unpacked(sum(each.file_size for each in archive.infolist()))
    if any(each.flag_bits & 1 for each in archive.infolist()):
        raise kinds.Unreadable("the ZIP is encrypted: send it without its password")
    names = set(archive.namelist())
    if any(re.fullmatch(r"word/document\d*\.xml", name) for name in names):
        from redraft.readers.office import word

        yield from word.read(archive, request)
    elif "xl/workbook.xml" in names:
        from redraft.readers.office import sheets

        yield from sheets.read(archive, data, request)
    elif other := next((kind for name, kind in _OTHER_KINDS.items() if name in names), None):
        raise kinds.Unreadable(f"it is {other}: save it as PDF, DOCX or XLSX")
    else:
        yield from _members(archive, request)


def _members(archive: zipfile.ZipFile, request: Request) -> Iterator[Page | Attached]:
    members = [
        m for m in archive.infolist() if not (m.is_dir() or _SYSTEM_FILES.search(m.filename))
    ]
    if request.pages + len(members) > request.max_pages:
        request.count_pages(len(members))
    for member in members:
        with archive.open(member) as file:
            start = Attached(member.filename, file.read(1024))
        # What is not a document is not unpacked, and neither is a text that is too long.
        if start.form_of_text == "plain" and not start.kind:
            request.check_length(member.file_size // 4)
        yield (
            start._replace(data=archive.read(member)) if start.kind or start.form_of_text else start
        )
