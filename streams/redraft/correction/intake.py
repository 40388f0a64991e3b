"""Decides whether a document can become a job."""

from redraft.correction.job import End, Outcome

# What one source may have in memory: documents beyond those whose calls are in flight, and bytes.
SPARE_DOCUMENTS = 256
MAX_HELD_BYTES = 32 * 2**20


def refusal(document: str, size: int, max_bytes: int) -> End | None:
    """The dead letter for a document of `size` bytes that no model should be paid to read."""
    if error := oversize(size, max_bytes):
        return too_large(error)
    if not document.strip():
        return unreadable("the document is empty")
    if "\0" in document:
        return unreadable("the document is not UTF-8 text: it holds a zero byte")
    return None


def oversize(size: int, max_bytes: int) -> str | None:
    if size > max_bytes:
        return f"the document is over REDRAFT_MAX_DOCUMENT_BYTES ({max_bytes})"
    return None


def unreadable(error: str) -> End:
    return _dead("unreadable", error)


def too_large(error: str) -> End:
    return _dead("too_large", error)


def _dead(reason: str, error: str) -> End:
    return End(
        Outcome(status="dead-letter", record=None, attempts=0, tokens=0, reason=reason, error=error)
    )
