"""The text of a document that is a file. It fetches the file, and calls `readers` or `load=`."""

import asyncio
import contextlib
import hashlib
import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pydantic

from redraft.correction import intake
from redraft.correction.document import Document
from redraft.correction.faults import Fault
from redraft.correction.layout import Layout, Page, joined
from redraft.correction.plan import Plan
from redraft.correction.split import MAX_DOCUMENT_BYTES
from redraft.engine import user_code
from redraft.model.kept import KeptAnswers
from redraft.model.lease import Lease
from redraft.readers import kinds, processes
from redraft.readers.capacity import capacity
from redraft.readers.request import Request
from redraft.settings import Settings
from redraft.store import Store, StoreDown, file_too_large, store_for
from redraft_validators import Unavailable
from redraft_validators.once import made_once

log = logging.getLogger(__name__)

_LAYOUT = pydantic.TypeAdapter(Layout)
_MAX_SHOWN_PAGES = 20
_WITH_PICTURES = ("pdf", "image", "email", "outlook", "zip")
_SPLIT_ADVICE = ": with images=True, give the agent a split="
_LEAST_AT_ONCE = 4


class Reading(NamedTuple):
    text: str
    # None for plain text.
    layout: Layout | None = None
    # The digest of the file's bytes.
    sha256: str | None = None
    fault: Fault | None = None


class FileReader:
    def __init__(
        self, settings: Settings, kept: KeptAnswers | None, store: Store | None = None
    ) -> None:
        self._settings = settings
        self._kept = kept
        self.store = store or store_for(settings)
        # Limits how many of an agent's files are in memory at once.
        self.at_once = max(capacity(settings.readers).readers, _LEAST_AT_ONCE)
        self._turns: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(self.at_once)
        )

    def is_file(self, plan: Plan, data: bytes, headers: Mapping[str, bytes]) -> bool:
        """Whether a message needs `read`. Others are plain text, or nothing at all."""
        media = _media_type(headers)
        if media == kinds.REFERENCE and not self.store:
            _warn_once("a URI is taken as text: to read its file, set REDRAFT_DOCUMENT_STORE")
        return bool(data and (plan.load or self.is_reference(headers) or _kind_of(data, media, "")))

    def is_reference(self, headers: Mapping[str, bytes]) -> bool:
        return self.store is not None and _media_type(headers) == kinds.REFERENCE

    def named_in(self, value: bytes, headers: Mapping[str, bytes]) -> str | None:
        """The file in the store that a message refers to, if it is a sound reference."""
        with contextlib.suppress(kinds.Unreadable):
            return self.store.name_in(value) if self.store and self.is_reference(headers) else None
        return None

    async def read(
        self, plan: Plan, file: bytes | Path, headers: Mapping[str, bytes], lease: Lease
    ) -> Reading:
        """Raises `StoreDown`, or `Unavailable` from a `load`. Other failures are the `fault`."""
        most, name, sha256 = self._settings.max_file_bytes, "", None
        try:
            async with self._turns[plan.name]:
                if isinstance(file, Path):
                    name, data = file.name, await asyncio.to_thread(_bytes_of, file, most)
                elif self.store and self.is_reference(headers):
                    async with lease.running_code("store"):
                        data = await self.store.get(name := self.store.name_in(file), most)
                elif len(data := file) > most:
                    raise file_too_large(most)
                sha256 = await asyncio.to_thread(lambda: hashlib.sha256(data).hexdigest())
                read = await self._read(
                    plan, data, _kind_of(data, _media_type(headers), name), lease
                )
        except kinds.Unreadable as error:
            is_large = isinstance(error, kinds.TooLarge)
            return Reading(
                "", None, sha256, Fault("too_large" if is_large else "unreadable", str(error))
            )
        text, layout = read.text.encode(errors="replace").decode(), read.layout
        fault = read.fault or intake.fault_in(
            text, len(text.encode()), plan.max_bytes(self._settings.max_document_bytes)
        )
        if layout and not text.strip() and not read.fault:
            # A model that sees the pages needs no text.
            fault = None if layout.images else Fault("unreadable", "no text was found in the file")
        return Reading(text, layout, sha256, fault or _too_many_shown(plan, text, layout))

    async def pictures(
        self, value: bytes, headers: Mapping[str, bytes], sha256: str | None
    ) -> dict[int, str]:
        """By index, the images of the pages of a message's file. Empty if the file has changed."""
        settings, name = self._settings, ""
        with contextlib.suppress(kinds.Unreadable, StoreDown):
            if self.store and self.is_reference(headers):
                value = await self.store.get(
                    name := self.store.name_in(value), settings.max_file_bytes
                )
            kind = _kind_of(value, _media_type(headers), name)
            if kind and kind in _WITH_PICTURES and hashlib.sha256(value).hexdigest() == sha256:
                limits = (
                    settings.max_file_pages,
                    MAX_DOCUMENT_BYTES,
                    settings.read_timeout_seconds,
                )
                request = Request(kind, len(value), *limits, False, True)
                answer = await processes.read(request, value, settings.readers)
                return dict(_LAYOUT.validate_python(answer.get("layout", {})).images)
        return {}

    async def _read(
        self, plan: Plan, data: bytes, kind: kinds.Kind | None, lease: Lease
    ) -> Reading:
        if plan.load:
            read = await self._load(plan, data, lease)
            if not (plan.shows_images and kind in ("pdf", "image") and not read.fault):
                return read
            shown = (await self._by_reader(plan, data, kind, wants_text=False)).layout or Layout()
            own = read.layout or Layout(((0, len(read.text)),))
            images = tuple((min(at, len(own.pages) - 1), image) for at, image in shown.images)
            return read._replace(layout=replace(own, images=images))
        if kind is None:
            if not kinds.is_utf8(data):
                raise kinds.Unreadable(
                    "the file is not UTF-8 text, nor a PDF, image, DOCX, XLSX, ZIP or e-mail"
                )
            return Reading(data.decode("utf-8-sig"))
        # Counted as the document's code, so that running out of memory is blamed on the file.
        async with lease.running_code("file"):
            return await self._by_reader(plan, data, kind)

    async def _load(self, plan: Plan, data: bytes, lease: Lease) -> Reading:
        assert plan.load
        sha256 = hashlib.sha256(data).hexdigest()
        if self._kept and (given := self._kept.loaded(sha256)):
            return _loaded(given)
        try:
            async with lease.running_code("load"):
                seconds = self._settings.read_timeout_seconds
                try:
                    given = await user_code.call(plan.load, data, seconds=seconds)
                except Unavailable:
                    raise
                except Exception as error:
                    said = self._settings.redact(f"load failed: {user_code.trace(error)}")
                    raise kinds.Unreadable(said) from None
        finally:
            # `load` may have called a paid service.
            lease.has_unsaved_work = True
        read = _loaded(given)
        if self._kept:
            self._kept.put_loaded(sha256, given)
        return read

    async def _by_reader(
        self, plan: Plan, data: bytes, kind: kinds.Kind, *, wants_text: bool = True
    ) -> Reading:
        if kind == "office":
            raise kinds.Unreadable(kinds.OLD_OFFICE)
        kinds.require(
            "ocr" if kind == "image" and wants_text else "files",
            f"this {kinds.NAMES[kind]}",
        )
        settings, most = self._settings, plan.max_bytes(self._settings.max_document_bytes)
        is_all_shown = plan.shows_images and not plan.splits
        pages = (
            min(settings.max_file_pages, _MAX_SHOWN_PAGES)
            if is_all_shown
            else settings.max_file_pages
        )
        request = Request(
            kind,
            len(data),
            pages,
            most,
            settings.read_timeout_seconds,
            wants_text,
            plan.shows_images,
            _SPLIT_ADVICE if pages < settings.max_file_pages else " (REDRAFT_MAX_FILE_PAGES)",
        )
        answer = await processes.read(request, data, settings.readers)
        if answer.get("is_too_long"):
            return Reading("", fault=intake.too_large(most))
        if said := answer.get("error"):
            raise (kinds.TooLarge if answer["is_too_large"] else kinds.Unreadable)(said)
        return Reading(answer["text"], _LAYOUT.validate_python(answer["layout"]))


def _too_many_shown(plan: Plan, text: str, layout: Layout | None) -> Fault | None:
    """Parts are cut by their text, and pages with little of it would all go in one call."""
    if not layout or len(layout.images) <= _MAX_SHOWN_PAGES:
        return None
    for task in plan.tasks:
        if task.images:
            document = Document(text)._with(text, layout=layout)
            parts = task.parts_of(document, task.split.characters if task.split else len(text))
            if any(len(layout.images_of(p.start, p.end)) > _MAX_SHOWN_PAGES for p in parts):
                said = f"one call would show over {_MAX_SHOWN_PAGES} pages: use a smaller Split"
                return Fault("too_large", said)
    return None


def _loaded(given: object) -> Reading:
    if isinstance(given, str):
        return Reading(given)
    if not isinstance(given, list | tuple) or not all(isinstance(each, str) for each in given):
        kind = type(given).__name__
        raise kinds.Unreadable(f"load must return text or a list of pages, not {kind}")
    return Reading(*joined(map(Page, given)))


def _media_type(headers: Mapping[str, bytes]) -> str:
    return kinds.media_type(
        next((v for k, v in headers.items() if k.lower() == "content-type"), None)
    )


def _kind_of(data: bytes, media: str, name: str) -> kinds.Kind | None:
    kind = kinds.kind_of(data, media, name)
    if kind == "email" and not kinds.has("files") and kinds.is_utf8(data):
        _warn_once("an e-mail is taken as plain text: pip install 'redraft[files]' to read it")
        return None
    return kind


def _bytes_of(path: Path, most: int) -> bytes:
    try:
        if path.stat().st_size > most:
            raise file_too_large(most)
        return path.read_bytes()
    except OSError as error:
        raise kinds.Unreadable(f"the file cannot be opened: {error.strerror}") from None


@made_once
def _warn_once(text: str) -> None:
    log.warning(text)
