"""A file's document as a message holds it."""

import hashlib

from redraft.correction.document import Headers
from redraft.correction.intake import too_large
from redraft.datasets.documents import BadEntry, Entry
from redraft.readers import kinds
from redraft.settings import Settings
from redraft.store import Store, file_too_large

# With a store, a larger file goes by reference. Its dead letter then has room for its bytes.
_INLINE_BYTES = 250_000


def max_bytes(settings: Settings) -> int:
    """With a store, a long text goes by reference, and the agent judges its length."""
    return settings.max_file_bytes if settings.document_store else settings.max_document_bytes


def too_large_for(topic: str, entry: Entry, store: Store | None) -> BadEntry:
    advice = "" if store else ": set REDRAFT_DOCUMENT_STORE to send it by reference"
    return BadEntry(entry.where, f"too large for the topic {topic}{advice}")


async def value_of(
    entry: Entry, settings: Settings, store: Store | None
) -> tuple[bytes, Headers] | BadEntry:
    """The value and the headers. A large document is put in the store first."""
    try:
        if entry.path and entry.path.stat().st_size > settings.max_file_bytes:
            return BadEntry(entry.where, str(file_too_large(settings.max_file_bytes)))
        value = entry.path.read_bytes() if entry.path else entry.text.encode()
    except OSError as error:
        return BadEntry(entry.where, error.strerror or str(error))
    is_email = entry.path and kinds.kind_of(value, name=entry.path.name) == "email"
    if len(value) > settings.max_file_bytes:
        return BadEntry(entry.where, str(file_too_large(settings.max_file_bytes)))
    if store and len(value) > _INLINE_BYTES:
        name = f"published/{hashlib.sha256(value).hexdigest()}{'.eml' if is_email else ''}"
        await store.put(name, value)
        return store.uri(name).encode(), [("content-type", kinds.REFERENCE.encode())]
    if not entry.path and len(value) > settings.max_document_bytes:
        said = too_large(settings.max_document_bytes).message
        return BadEntry(entry.where, f"{said}, and set REDRAFT_DOCUMENT_STORE")
    return value, [("content-type", kinds.EMAIL.encode())] if is_email else []
