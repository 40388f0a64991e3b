"""Hides from commands the copies of erased documents that topics still hold."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from redraft.broker.values import Message
from redraft.formats import messages

if TYPE_CHECKING:
    from redraft.archive.archive import Archive


async def hiding(archive: "Archive | None", agent: str) -> Callable[[Message], bool]:
    """A test of whether a worker's message is such a copy. Raises `ArchiveDown`."""
    erasures = await archive.fresh_erasures() if archive else None

    def is_hidden(message: Message) -> bool:
        # That dead letter has no content, and says what became of the document.
        if not erasures or message.header(messages.REASON) == "erased":
            return False
        return erasures.cover(messages.subject_of(agent, message))

    return is_hidden
