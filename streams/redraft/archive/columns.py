"""Ids and keys, as the archive's columns and indexes hold them."""

import hashlib

from redraft.correction.erasure import marks_of

# An index takes no long value.
_MOST_CHARS = 500


def as_column(text: str) -> str:
    """Two texts that differ stay different."""
    if len(text) <= _MOST_CHARS and "\0" not in text:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    return f"{text[:_MOST_CHARS].replace(chr(0), chr(0xFFFD))}…{digest}"


def key_mark_of(agent: str, key: bytes | None) -> str | None:
    return None if key is None else marks_of(agent, None, key)[0]
