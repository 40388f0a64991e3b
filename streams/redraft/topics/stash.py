"""Keeps in the document store what a job's messages cannot carry, until its document ends."""

import contextlib
import hashlib
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import pydantic

from redraft.correction import history, trail
from redraft.correction.events import Try
from redraft.correction.job import (
    JOB,
    Attempt,
    Entry,
    Job,
    Spend,
    StepProgress,
    Usage,
    json_of,
    name_of,
)
from redraft.correction.layout import Layout
from redraft.correction.split import MAX_DOCUMENT_BYTES, is_part_key
from redraft.readers.kinds import Unreadable
from redraft.store import WORK, Store, StoreDown, StoreRefused

log = logging.getLogger(__name__)

_LARGE_BYTES = 200_000
_BRIEF_BYTES = 10_000
_MOST_BYTES = 32 * MAX_DOCUMENT_BYTES
# The name under which format 2 stores a job's progress.
_PROGRESS_KIND = "marks"
_READ = pydantic.TypeAdapter(tuple[str, Layout | None, str | None])
_PROGRESS = pydantic.TypeAdapter(dict[str, StepProgress])


@dataclass(frozen=True, slots=True)
class _Saved:
    """One try of a part, with the counts that it adds to its job."""

    key: str
    progress: StepProgress
    attempts: int
    tokens: int
    usage: Usage
    spend: Spend
    history: list[Attempt]
    # The hash of the part's text. Release 0.2 kept none.
    digest: str = ""
    unarchived: Sequence[Entry] = ()


_SAVED = pydantic.TypeAdapter(_Saved)


class Stash:
    """One job's folder. Its methods raise `StoreDown`, and `Unreadable` for what is deleted."""

    def __init__(
        self, store: Store, agent: str, job: Job, is_ours: Callable[[], bool] = lambda: True
    ) -> None:
        """Once `is_ours` is false, readings and tries are not kept: the folder may be cleared."""
        self._store = store
        self._is_ours = is_ours
        self._name = name_of(agent, job.origin, job.read_epoch)
        self._folder = f"{WORK}/{self._name}"
        self._is_used = bool(job.stored or job.part_sizes)

    async def fill(self, job: Job) -> None:
        """Put back into an arriving job what `lighten` took out."""
        if _PROGRESS_KIND in job.stored:
            stored = _PROGRESS.validate_json(await self._get(job.stored[_PROGRESS_KIND]))
            # A decision is added to the message alone.
            job.progress = stored | {k: v for k, v in job.progress.items() if v.case}
        if "read" in job.stored:
            text, job.layout, job.sha256 = _READ.validate_json(await self._get(job.stored["read"]))
            job.document = job.document._with(text, layout=job.layout)

    async def keep_reading(self, job: Job) -> None:
        if self._is_ours():
            await self._put("read", _READ.dump_json((str(job.document), job.layout, job.sha256)))

    async def recall_reading(self, job: Job) -> bool:
        """Put into the job the text that an earlier worker read of its file. False if none."""
        with contextlib.suppress(StoreDown, Unreadable):
            for name in await self._store.names_under(self._folder):
                if (name := name.rpartition("/")[2]).startswith("read"):
                    job.stored, self._is_used = {"read": name}, True
                    await self.fill(job)
                    return True
        job.stored = {}
        return False

    async def lighten(self, job: Job) -> Job:
        """The job as its next message holds it."""
        light = replace(job, stored={k: v for k, v in job.stored.items() if k == "read"})
        if "read" not in job.stored:
            read = _READ.dump_json((str(job.document), job.layout, job.sha256))
            if len(read) > _LARGE_BYTES and (job.layout or len(read) > 2 * _LARGE_BYTES):
                light.stored["read"] = await self._put("read", read)
        if "read" in light.stored:
            light.document, light.layout = job.document._with(""), None
        if len(progress := _PROGRESS.dump_json(job.progress, by_alias=True)) > _LARGE_BYTES:
            light.stored[_PROGRESS_KIND] = await self._put(_PROGRESS_KIND, progress)
            # What says where the job goes next stays, and so does what an undo would need.
            kept = ((k, v) for k, v in job.progress.items() if v.is_parked or not is_part_key(k))
            light.progress = {key: _brief(each) for key, each in kept}
        return light

    async def has_job(self, line: str) -> bool:
        """Whether an ordered job was put down here by an owner of that `Handover.line`."""
        names = await self._store.names_under(self._folder)
        self._is_used = self._is_used or bool(names)
        return self._job_file(line) in names

    async def put_job(self, line: str, job: Job) -> None:
        self._is_used = True
        await self._store.put(self._job_file(line), json_of(await self.lighten(job)))

    async def get_job(self, line: str) -> Job:
        """Its document is bare text."""
        return JOB.validate_json(await self._get(self._job_file(line)))

    async def delete_job(self, line: str) -> None:
        await self._store.delete(self._job_file(line))

    async def put(self, key: str, tried: Try) -> None:
        """Keep a part's paid try, in case the worker dies before its hop is written."""
        blank = Job(id="", document=tried.document, attempts=0)
        history.record(blank, tried)
        saved = _Saved(
            key,
            tried.progress,
            blank.attempts,
            blank.tokens,
            blank.usage,
            blank.spend,
            blank.history,
            _digest(tried.text or ""),
            trail.for_a_topic([tried.entry] if tried.entry else []),
        )
        # Best effort: the hop's message will hold this try too.
        with contextlib.suppress(StoreDown):
            if self._is_ours():
                await self._put("part", _SAVED.dump_json(saved, by_alias=True))

    async def recall(self, job: Job, texts: Mapping[str, Sequence[str]]) -> None:
        """Count in the job the tries that an earlier worker kept. `texts` has each part's texts."""
        names: list[str] = []
        with contextlib.suppress(StoreDown):
            names = [
                name.rpartition("/")[2] for name in await self._store.names_under(self._folder)
            ]
            found = [
                _SAVED.validate_json(await self._get(name))
                for name in names
                if name.startswith("part")
            ]
            for saved in sorted(found, key=lambda each: each.progress.attempts):
                known = job.progress.get(saved.key)
                is_same = saved.key in texts and saved.digest in (
                    "",
                    *map(_digest, texts[saved.key]),
                )
                if is_same and saved.progress.attempts > (known.attempts if known else 0):
                    job.progress[saved.key] = saved.progress
                    job.attempts += saved.attempts
                    job.tokens += saved.tokens
                    job.usage, job.spend = job.usage + saved.usage, job.spend + saved.spend
                    job.history += saved.history
                    job.unarchived += saved.unarchived
        self._is_used = self._is_used or bool(names)

    def name_if_used(self, job: Job, *, is_unread: bool) -> str | None:
        """The name to give `clear` once the job has ended. An unread job may have used it too."""
        is_used = is_unread or self._is_used or job.is_file or any(map(is_part_key, job.progress))
        return self._name if is_used else None

    def _job_file(self, line: str) -> str:
        # A digest, since the line came from a commit.
        return f"{self._folder}/job-{_digest(line)}.json"

    async def _get(self, name: str) -> bytes:
        # Only a plain name, since the job came from a topic.
        return await self._store.get(f"{self._folder}/{name.rpartition('/')[2]}", _MOST_BYTES)

    async def _put(self, kind: str, data: bytes) -> str:
        name = f"{kind}-{hashlib.sha256(data).hexdigest()[:32]}.json"
        self._is_used = True
        await self._store.put(f"{self._folder}/{name}", data)
        return name


async def clear(store: Store, name: str) -> None:
    # The name may have come from a topic.
    if re.fullmatch("[0-9a-f]{32}", name):
        try:
            await store.delete_under(f"{WORK}/{name}")
        except StoreRefused:
            log.warning("the store's login may not list or delete %s/%s", WORK, name)


def drop_stored_progress(job: Job) -> None:
    """The job goes on with its message's progress. No later hop may load the store's over that."""
    job.stored.pop(_PROGRESS_KIND, None)


def _brief(progress: StepProgress) -> StepProgress:
    if progress.case or len(_PROGRESS.dump_json({"": progress})) < _BRIEF_BYTES:
        return progress
    return replace(progress, result=None, evidence=None, answer=None, unchecked=None, is_brief=True)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
