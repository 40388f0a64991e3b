"""The screen's routes. They are the page's own, and may change: scripts use `redraft review`."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

import pydantic
from aiohttp import web
from pydantic_core import to_json

from redraft.archive.values import ArchiveDown
from redraft.broker.errors import BrokerError
from redraft.broker.kafka.broker import KafkaBroker
from redraft.correction.plan import Plan
from redraft.ops import listening
from redraft.review.desk import Desk
from redraft.screen import decisions, views
from redraft.screen.asked import About, Decided, Search, Sync
from redraft.screen.login import Login
from redraft.screen.overview import Overview
from redraft.screen.tabs import Tabs
from redraft.settings import Settings
from redraft.store import StoreDown

log = logging.getLogger(__name__)

_SCRIPTS = ("screen", "dom", "form", "paper", "keys", "server", "outbox", "draft")
_FILES = ("index.html", "screen.css", *(f"{name}.js" for name in _SCRIPTS))
_MAX_REQUEST_BYTES = 8 * 2**20
_SYNC_SECONDS = 30

A = TypeVar("A", bound=pydantic.BaseModel)


class _Screen:
    def __init__(self, desks: Sequence[Desk], overview: Overview) -> None:
        self._tabs = Tabs(desks)
        self._overview = overview
        self._has_archive = any(desk.archive for desk in desks)

    async def sync(self, asked: Sync, by: str) -> object:
        async with asyncio.timeout(_SYNC_SECONDS):
            own = {"by": by, "figures": self._overview.now(), "has_archive": self._has_archive}
            return await self._tabs.sync(asked, by) | own

    async def pages(self, asked: About, by: str) -> object:
        desk = self._tabs.desk(asked.name)
        return {"pages": await views.pages(desk, (await desk.take(asked.name[1])).job)}

    async def check(self, asked: About, by: str) -> object:
        desk = self._tabs.desk(asked.name)
        return (await views.judged(desk, await desk.take(asked.name[1]), asked.record))[1]

    async def decide(self, asked: Decided, by: str) -> object:
        return await decisions.send(self._tabs.desk(asked.name), asked, by)


@contextlib.asynccontextmanager
async def serving(
    settings: Settings, plans: Sequence[Plan], port: int, local_user: Callable[[], str]
) -> AsyncIterator[str]:
    """Yields the screen's address."""
    login, server = Login(settings, local_user), web.Application(client_max_size=_MAX_REQUEST_BYTES)

    def add_file(name: str) -> None:
        respond = listening.static("redraft.screen", name)

        async def handle(request: web.Request) -> web.Response:
            login.reviewer(request)
            return respond()

        server.router.add_get(f"/{name.removesuffix('index.html')}", handle)

    def add_action(work: Callable[[A, str], Awaitable[Any]], kind: type[A]) -> None:
        async def handle(request: web.Request) -> web.Response:
            by = login.reviewer(request)
            try:
                status, said = 200, await work(kind.model_validate_json(await request.read()), by)
            except pydantic.ValidationError:
                status, said = 400, {"error": "the screen has changed: reload the page"}
            except LookupError as error:
                status, said = 409, {"error": str(error)}
            except (ArchiveDown, StoreDown) as error:
                log.warning("%s", error)
                what = "archive" if isinstance(error, ArchiveDown) else "document store"
                status, said = 503, {"error": f"the {what} does not answer"}
            except BrokerError:
                status, said = 503, {"error": "the broker does not answer"}
            except TimeoutError:
                status, said = 503, {"error": "the broker or the document store does not answer"}
            return web.Response(status=status, body=to_json(said), content_type="application/json")

        server.router.add_post(f"/api/{work.__name__}", handle)

    async def health(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async with contextlib.AsyncExitStack() as stack:
        desks = [Desk(KafkaBroker(settings), settings, plan) for plan in plans]
        for desk in desks:
            await stack.enter_async_context(desk.open(is_screen=True))
        overview = Overview(desks, settings.group)
        stack.callback(asyncio.create_task(overview.run()).cancel)
        screen = _Screen(desks, overview)
        server.router.add_get("/healthz", health)
        for name in _FILES:
            add_file(name)
        add_action(screen.sync, Sync)
        add_action(screen.pages, About)
        add_action(screen.check, About)
        add_action(screen.decide, Decided)
        if settings.archive:
            from redraft.screen.lookup import Lookup

            lookup = Lookup(desks)
            for name in ("lookup.html", "lookup.js"):
                add_file(name)
            add_action(lookup.find, Search)
            for about in (lookup.explain, lookup.archived_pages, lookup.check_correction):
                add_action(about, About)
            add_action(lookup.correct, Decided)
            add_action(lookup.follow_correction, Decided)
        yield await stack.enter_async_context(listening.serving(server, settings.http_host, port))
