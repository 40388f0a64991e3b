"""An e-mail: its headers and body are the first page, and its attachments' pages follow."""

import email
import email.policy
from collections.abc import Callable, Iterator
from email.message import EmailMessage

import inscriptis

from redraft.correction.layout import Page
from redraft.readers import kinds
from redraft.readers.order import Order

Read = Callable[[kinds.Kind, bytes, Order], Iterator[Page]]

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
# A picture this small in a message's body is a logo or a signature.
_ORNAMENT_BYTES = 30_000


def read(data: bytes, order: Order, read_file: Read) -> Iterator[Page]:
    message = email.message_from_bytes(
        data.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default
    )
    yield from _pages(message, order, read_file)


def _pages(message: EmailMessage, order: Order, read_file: Read) -> Iterator[Page]:
    order.count_pages(1)
    bodies: list[str] = []
    attached: list[tuple[str, kinds.Kind | EmailMessage | str, bytes]] = []
    lines = [f"{name}: {message[name]}" for name in _HEADERS if message[name]]
    for part in _leaves(message):
        name, media = part.get_filename() or "", part.get_content_type()
        if media == kinds.EMAIL:
            attached.append((name, part.get_content(), b""))
            continue
        data = part.get_payload(decode=True)
        assert isinstance(data, bytes)
        kind = kinds.kind_of(data, media, name)
        is_inline = part["content-id"] and not part.is_attachment()
        if kind == "image" and is_inline and len(data) < _ORNAMENT_BYTES:
            continue
        if kind and kind != "office":
            attached.append((name, kind, data))
        elif media.startswith("text/"):
            # With no charset named, the standard says ASCII, and UTF-8 is what is meant.
            charset = part.get_content_charset("utf-8")
            try:
                text = data.decode(charset, errors="replace")
            except LookupError:
                raise kinds.Unreadable(
                    f"Python does not know its charset, {charset[:40]!r}"
                ) from None
            text = inscriptis.get_text(text) if media == "text/html" else text
            bodies.append(
                (f"Attachment: {name}\n" if name else "") + text.replace("\r\n", "\n").strip()
            )
        else:
            lines.append(f"Attachment that was not read: {name} ({media})")
    lines += [f"Attachment: {name}" for name, *_ in attached if name]
    yield Page("\n\n".join(["\n".join(lines), *bodies]).strip().encode(errors="replace").decode())

    for number, (_, content, data) in enumerate(attached, 1):
        if isinstance(content, EmailMessage):
            yield from _pages(content, order, read_file)
            continue
        try:
            yield from read_file(content, data, order)  # type: ignore[arg-type]
        except kinds.Unreadable as error:
            raise type(error)(f"attachment {number}: {error}") from None


def _leaves(part: EmailMessage) -> Iterator[EmailMessage]:
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    inner = [each for each in part.iter_parts() if isinstance(each, EmailMessage)]
    if part.get_content_subtype() == "alternative":
        # The last body is the fullest, and the plain one often only points to it.
        bodies = [each for each in inner if each.get_content_type() != "text/calendar"]
        inner = (bodies or inner)[-1:]
    for each in inner:
        yield from _leaves(each)
