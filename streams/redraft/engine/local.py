"""The driver without Kafka, where a hop is a turn of a loop."""

import asyncio
import contextlib
import functools
import logging
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator

from redraft.budget.budget import limits
from redraft.budget.memory import MemoryBucket
from redraft.correction import intake
from redraft.correction.events import ProviderError
from redraft.correction.job import End, Job
from redraft.correction.route import Route
from redraft.engine.hop import advance
from redraft.engine.runtime import Runtime
from redraft.model.provider import Dialects
from redraft.model.ticket import Ticket
from redraft.settings import Settings

log = logging.getLogger(__name__)

# What was spent and learnt lasts as long as the process. Connections last only while runs
# overlap, because a library has no other moment at which to close them.
_bucket = functools.cache(MemoryBucket)
_dialects: dict[str, Dialects] = {}
_runtimes: dict[tuple[asyncio.AbstractEventLoop, str], Runtime] = {}
_users: Counter[Runtime] = Counter()


@contextlib.asynccontextmanager
async def shared_runtime(group: str) -> AsyncIterator[Runtime]:
    """The runtime that all of this loop's overlapping runs share."""
    key = (asyncio.get_running_loop(), group)
    if key not in _runtimes:
        settings = Settings.load()
        bucket = _bucket(limits(settings))
        dialects = _dialects.setdefault(settings.base_url, {})
        _runtimes[key] = Runtime(settings, settings.group or group, bucket, dialects, patient=False)
    runtime = _runtimes[key]
    _users[runtime] += 1
    try:
        yield runtime
    finally:
        _users[runtime] -= 1
        if not _users[runtime]:
            del _users[runtime], _runtimes[key]
            await runtime.close()


class Stop(Ticket):
    """A ticket for many runs. Once it is set, none of them starts more work."""

    is_set = False

    async def permit(self) -> None:
        if self.is_set:
            await asyncio.Event().wait()


async def run(
    route: Route, document: str, runtime: Runtime, id: str | None, ticket: Ticket | None = None
) -> End:
    """Take a document to its end."""
    if not isinstance(document, str):
        raise TypeError(f"a document is a str, not {type(document).__name__}")
    runtime.endpoints(route)
    try:
        size = len(document.encode())
    except UnicodeEncodeError:
        return intake.unreadable("the document is not UTF-8 text: it holds a lone surrogate")
    if refusal := intake.refusal(document, size, runtime.settings.max_document_bytes):
        return refusal
    origin = uuid.uuid4().hex
    job = Job(id=id or origin, document=document, attempts=0, origin=origin)
    try:
        return await to_the_end(route, job, runtime, ticket or Ticket())
    except (ProviderError, asyncio.CancelledError):
        # No message keeps this job, so what it has done is undone now or never.
        route.abort(job, "interrupted", "the run was stopped")
        end = await to_the_end(route, job, runtime, Ticket())
        if left := [key for key, error in end.undo.items() if error]:
            log.critical("%r was stopped, and these are not undone: %s", job.id, ", ".join(left))
        raise


async def to_the_end(route: Route, job: Job, runtime: Runtime, ticket: Ticket) -> End:
    while not isinstance(hop := await advance(route, job, runtime, ticket), End):
        await asyncio.sleep(job.not_before - time.time())
    return hop
