"""Cuts the documents that an inbox has found out of their parent. Each is a *piece*."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from redraft.correction.document import Document
from redraft.correction.job import Job
from redraft.correction.layout import Layout
from redraft.correction.plan import Plan

# The headers that hold a piece's parent's id, and the name of the inbox.
PARENT = "redraft-parent"
INBOX = "redraft-inbox"
_FORM_FEED = re.compile("\f")


class Parent(NamedTuple):
    agent: str
    id: str


def parent_in(headers: Mapping[str, bytes]) -> Parent | None:
    if INBOX in headers and PARENT in headers:
        return Parent(*(headers[name].decode(errors="replace") for name in (INBOX, PARENT)))
    return None


def piece_id(parent: str, number: int) -> str:
    return f"{parent}#{number}"


def piece_origin(parent: str, number: int) -> str:
    """It keeps the parent's offset and time, by which erasures tell what came before them."""
    topic, colon, rest = parent.partition(":")
    return f"{topic}#{number}{colon}{rest}"


def parent_origin(origin: str) -> str:
    """The origin of a piece's parent. Any other origin is returned unchanged."""
    return re.sub(r"^([^:#]*)#\d+", r"\1", origin)


def page_spans(document: Document) -> tuple[tuple[int, int], ...]:
    """A file's pages. In plain text, a form feed ends one."""
    layout = document._layout
    return layout.pages if layout and layout.pages else _between_form_feeds(document)


def pieces_of(inbox: Plan, job: Job, record: Any) -> Iterator[tuple[Plan, Job]]:
    """The first job of each piece that goes on, with its kind's plan."""
    parent = job.document
    whole = replace(parent._layout or Layout(), pages=page_spans(parent))
    named = {PARENT: job.id.encode(errors="replace"), INBOX: inbox.name.encode()}
    for number, each in enumerate(record["documents"], 1):
        if plan := inbox.kinds[each["kind"]]:
            text, layout = whole.of_pages(parent, each["pages"])
            layout = layout if plan.shows_images else replace(layout, images=())
            headers = {**parent.headers, **named}
            document = Document(text, id=each["id"], key=parent.key, headers=headers)
            piece = Job(
                id=each["id"],
                document=document._with(text, layout=layout),
                attempts=0,
                layout=layout,
                sha256=job.sha256,
                origin=piece_origin(job.origin, number),
                read_epoch=job.read_epoch,
            )
            yield plan, piece


def _between_form_feeds(text: str) -> tuple[tuple[int, int], ...]:
    # Many programs write one after the last page too.
    end = len(text.rstrip())
    breaks = [each.start() for each in _FORM_FEED.finditer(text, 0, end)]
    return tuple(zip([0, *(at + 1 for at in breaks)], [*breaks, end], strict=True))
