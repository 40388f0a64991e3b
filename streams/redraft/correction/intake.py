"""Finds the documents that no model should be paid to read."""

import re

from redraft.correction import split
from redraft.correction.document import Document
from redraft.correction.faults import Fault

# What one source may have in memory: documents beyond those whose calls are in flight, and bytes.
SPARE_DOCUMENTS = 256
MAX_HELD_BYTES = 32 * 2**20

_CONTROL = re.compile("[\0-\x08\x0e-\x1f]")


def fault_in(text: str, size: int, max_bytes: int) -> Fault | None:
    if size > max_bytes:
        return too_large(max_bytes)
    if not text.replace("\0", "").strip():
        return Fault("unreadable", "the document is empty")
    if is_binary(text):
        return Fault("unreadable", "the document is not UTF-8 text: it is full of zero bytes")
    return None


def fault_in_piece(piece: Document, max_bytes: int) -> Fault | None:
    """A model that sees the pages needs no text."""
    is_shown = piece._layout and piece._layout.images and not piece.strip()
    return None if is_shown else fault_in(piece, len(piece.encode()), max_bytes)


def is_binary(text: str) -> bool:
    """UTF-16 and binary data have many zero bytes. Text from a PDF has a few, for its ligatures."""
    return "\0" in text and 4 * len(_CONTROL.findall(text)) >= max(len(text), 8)


def too_large(max_bytes: int) -> Fault:
    if max_bytes == split.MAX_DOCUMENT_BYTES:
        return Fault("too_large", f"the document is over the {max_bytes} bytes that Split takes")
    said = f"the document is over REDRAFT_MAX_DOCUMENT_BYTES ({max_bytes})"
    return Fault("too_large", f"{said}: for long documents, give the agent split=Split()")
