"""Asks the reader that learns, off the event loop."""

import asyncio

from redraft.correction.document import Document
from redraft.correction.opinion import Opinion
from redraft.learning.experience import Experience
from redraft.model.lease import Lease

_POLL_SECONDS = 0.05


async def opinion_of(
    experience: Experience, text: str, document: Document, lease: Lease
) -> Opinion | None:
    """It first studies the lessons that have come, since they may save a call."""
    if not (window := (experience.stand_in or experience).window):
        return None
    noted = window.noted
    while window.studied < noted:
        # One document's thread studies. The others take none while they wait.
        if window.is_busy:
            await lease.wait(lambda: asyncio.sleep(_POLL_SECONDS))
        else:
            await lease.wait(lambda: asyncio.to_thread(window.study))
    return await asyncio.to_thread(window.read, text, experience.owner_of(document.headers))
