"""Gives each file to its reader, and then each file that is inside it."""

from collections.abc import Iterator

from redraft.correction.layout import Page
from redraft.correction.unread import not_read
from redraft.readers import kinds
from redraft.readers.attached import Attached
from redraft.readers.request import MAX_DEPTH, Request

# An attachment of these kinds is what its mail is about, so the mail is of no use without it.
_DOCUMENTS = ("pdf", "docx", "email")


def pages_of(kind: kinds.Kind, data: bytes, request: Request, depth: int = 0) -> Iterator[Page]:
    if depth > MAX_DEPTH:
        raise kinds.TooLarge(f"files are nested over {MAX_DEPTH} deep")
    number = 0
    try:
        for each in _read(kind, data, request):
            if isinstance(each, Attached):
                number += 1
                yield from _attached(each, number, request, depth + 1)
            else:
                yield each._replace(text=each.text.encode(errors="replace").decode())
    except (kinds.Unreadable, MemoryError):
        raise
    except Exception as error:
        said = f"the {kinds.NAMES[kind]} is broken ({type(error).__name__})"
        raise kinds.Unreadable(said) from error


def _read(kind: kinds.Kind, data: bytes, request: Request) -> Iterator[Page | Attached]:
    # Each reader's libraries take a while to load.
    match kind:
        case "pdf":
            from redraft.readers.pdf.document import read
        case "image":
            from redraft.readers.images import read
        case "docx" | "xlsx" | "zip":
            from redraft.readers.archives import read
        case "email":
            from redraft.readers.mail import read
        case "outlook":
            from redraft.readers.outlook import read
        case "office":
            raise kinds.Unreadable(kinds.OLD_OFFICE)
    return read(data, request)


def _attached(file: Attached, number: int, request: Request, depth: int) -> Iterator[Page]:
    if not (kind := file.kind):
        request.count_pages(1)
        yield Page(_text_of(file, request) if request.wants_text else "")
        return
    try:
        yield from pages_of(kind, file.data, request, depth)
    except kinds.Unreadable as error:
        is_fatal = isinstance(error, kinds.TooLarge | kinds.NeedsExtra)
        if is_fatal or (kind in _DOCUMENTS and not file.is_aside):
            raise type(error)(f"attachment {number}: {error}") from None
        yield Page(not_read(f"{file.title}: {error}"))


def _text_of(file: Attached, request: Request) -> str:
    from redraft.readers import html, xml

    match file.form_of_text:
        case "html":
            text = html.text_of(file.text(), request)
        case "xml":
            text = xml.text_of(file.data, request) or file.text()
        case "plain":
            text = file.text()
        case _:
            return not_read(f"{file.title}, which is of an unknown kind")
    return f"Attachment: {file.name}\n" * bool(file.name) + text.strip(" \n")
