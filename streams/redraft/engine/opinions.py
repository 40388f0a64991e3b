"""Asks the reader that learns, off the event loop."""

import asyncio

from redraft.correction.document import Document
from redraft.correction.opinion import Opinion
from redraft.correction.task import Task
from redraft.engine.runtime import Runtime


async def opinion_of(
    agent: str, task: Task, text: str, document: Document, runtime: Runtime
) -> Opinion | None:
    """The reader first studies any new lessons, since they may save a call."""
    experience = runtime.experience(agent, task)
    window = (experience.stand_in or experience).window
    assert window
    noted = window.noted
    # Documents wait here, and not in threads that other agents need.
    async with runtime.reader_turns[agent, task.name]:
        while window.studied < noted:
            await asyncio.to_thread(window.study)
        return await asyncio.to_thread(window.read, text, experience.owner_of(document.headers))
