"""An e-mail in the Internet's own format."""

import base64
import email
import email.errors
import email.header
import email.policy
import re
from collections.abc import Iterator
from email.message import EmailMessage

from redraft.correction.layout import Page
from redraft.readers import html, images, kinds
from redraft.readers.attached import Attached, decoded, message_pages
from redraft.readers.request import Request

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_NO_TEXT = re.compile(rb"(?i)<(?!img)[^<>]*>|\s|&nbsp;")
# A forwarded mail is written out again to be read, and must come out as it was.
_POLICY = email.policy.default.clone(refold_source="none")


def read(data: bytes, request: Request) -> Iterator[Page | Attached]:
    message = email.message_from_bytes(data.removeprefix(b"\xef\xbb\xbf"), policy=_POLICY)
    assert isinstance(message, EmailMessage)
    bodies: list[Attached] = []
    files: list[Attached] = []
    pictures: dict[str, Attached] = {}
    for part in _leaves(message):
        file = _file(part)
        if file.media.startswith("text/") and not (file.name or file.kind):
            bodies.append(file)
        elif (id := part["content-id"]) and is_picture(file) and not part.is_attachment():
            pictures[str(id).strip("<> ")] = file
        else:
            files.append(file)
    raw = {name.lower(): value for name, value in reversed(list(message.raw_items()))}
    charset = bodies[0].charset if bodies else None
    headers = [(name, _header(raw.get(name.lower(), ""), charset)) for name in _HEADERS]
    yield from written(headers, bodies, pictures, files, request)


def written(
    headers: list[tuple[str, str]],
    bodies: list[Attached],
    pictures: dict[str, Attached],
    files: list[Attached],
    request: Request,
) -> Iterator[Page | Attached]:
    """`pictures` are those that the body may show, by their ids."""
    # A photograph is a page, even if it is shown in the body.
    photographs = {id: each for id, each in pictures.items() if images.is_a_page(each.data)}
    left = {id: each.data for id, each in pictures.items() if id not in photographs}
    named = left | dict.fromkeys(photographs, b"")
    texts = [
        html.text_of(body.text(), request, named) if body.media == "text/html" else body.text()
        for body in bodies
        if request.wants_text
    ]
    unshown = (id for id in left if not any(id.encode() in body.data for body in bodies))
    texts += [images.text_in(left[id], request) for id in unshown]
    return message_pages(headers, texts, [*photographs.values(), *files], request)


def is_picture(file: Attached) -> bool:
    return file.kind == "image" or (not file.kind and file.media.startswith("image/"))


def _file(part: EmailMessage) -> Attached:
    media = part.get_content_type()
    if part.is_multipart():
        inner = part.get_payload()
        data = b"".join(each.as_bytes() for each in inner if isinstance(each, EmailMessage))
        media = media if media == kinds.EMAIL else "text/plain"
        # The standard does not allow that for a forwarded mail, so Python leaves it as it is.
        if part.get("content-transfer-encoding", "").lower() == "base64":
            data = base64.b64decode(data + b"==")
    else:
        data = part.get_payload(decode=True)  # type: ignore[assignment]
    if str(part.get_param("format")).lower() == "flowed":
        is_added = str(part.get_param("delsp")).lower() == "yes"
        data = re.sub(rb"(?<!\n--) \r?\n(?!>)", b"" if is_added else b" ", data)
    return Attached(part.get_filename() or "", data, media, part.get_content_charset())


def _header(raw: str, charset: str | None) -> str:
    """Bytes that are not encoded as the standard asks are in the body's charset, or in UTF-8."""
    line = "".join(raw.splitlines()).encode("ascii", "surrogateescape")
    if b"=?" not in line:
        return decoded(line, None if kinds.is_utf8(line) else charset)
    try:
        pieces = email.header.decode_header(line.decode("latin-1"))
    except email.errors.HeaderParseError:
        return decoded(line, None)
    texts = (
        decoded(each if isinstance(each, bytes) else each.encode("latin-1"), label)
        for each, label in pieces
    )
    return " ".join("".join(texts).split())


def _is_a_body(part: EmailMessage) -> bool:
    is_text = part.get_content_type() in ("text/plain", "text/html")
    return part.is_multipart() or (is_text and bool(_NO_TEXT.sub(b"", _file(part).data)))


def _leaves(part: EmailMessage) -> Iterator[EmailMessage]:
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    inner = [each for each in part.iter_parts() if isinstance(each, EmailMessage)]
    if part.get_content_subtype() == "alternative":
        # The last body is the fullest, and the plain one often only points to it.
        inner = ([each for each in inner if _is_a_body(each)] or inner)[-1:]
    elif part.get_content_subtype() == "signed":
        # The second part is the signature.
        inner = inner[:1]
    for each in inner:
        yield from _leaves(each)
