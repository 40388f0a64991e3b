"""The screen's routes. They are the page's own, and may change: scripts use `redraft review`."""

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import pydantic
from aiohttp import web
from pydantic_core import to_json

from redraft.broker.errors import BrokerError
from redraft.broker.kafka.broker import KafkaBroker
from redraft.correction.job import Decision
from redraft.correction.plan import Plan
from redraft.ops import listening
from redraft.review.desk import Desk, Opened
from redraft.screen import views
from redraft.screen.holds import Holds, Name
from redraft.screen.login import Login
from redraft.settings import Settings

log = logging.getLogger(__name__)

_FILES = ("index.html", "screen.css", "screen.js", "dom.js", "form.js", "paper.js", "outbox.js")
_MAX_REQUEST_BYTES = 8 * 2**20


class _Asked(pydantic.BaseModel):
    """What any of the page's requests may hold."""

    tab: str = pydantic.Field("", max_length=100)
    name: Name = ("", "")
    names: list[Name] = []
    record: Any = None
    reject: str | None = pydantic.Field(None, min_length=1, max_length=4000)
    wrong: tuple[str, ...] = ()
    overrule: bool = False


class _Screen:
    def __init__(self, desks: Sequence[Desk]) -> None:
        self._desks = {desk.plan.name: desk for desk in desks}
        self._holds = Holds({name: desk.log for name, desk in self._desks.items()})

    async def next(self, asked: _Asked, by: str) -> dict[str, Any]:
        skipped = set(asked.names)
        while name := self._holds.next(asked.tab, skipped):
            try:
                document = await views.document((await self._take(name))[1])
            except LookupError as error:
                # It stays held for a while, so that the rest of the queue goes on.
                log.warning("a document cannot be opened: %s", error, extra={"agent": name[0]})
                continue
            return {"document": {"name": name, **document}}
        return {"document": None}

    async def keep(self, asked: _Asked, by: str) -> dict[str, Any]:
        return {"lost": self._holds.keep(asked.tab, asked.names)}

    async def pages(self, asked: _Asked, by: str) -> dict[str, Any]:
        return {"pages": await views.pages(*await self._take(asked.name))}

    async def check(self, asked: _Asked, by: str) -> dict[str, Any]:
        desk, opened = await self._take(asked.name)
        return (await views.judged(desk, opened, asked.record, by, overrule=False))[1]

    async def decide(self, asked: _Asked, by: str) -> dict[str, Any]:
        desk, opened = await self._take(asked.name)
        if asked.reject:
            decision = Decision(by=by, reject=asked.reject, wrong=asked.wrong[:1000])
        else:
            decision, found = await views.judged(
                desk, opened, asked.record, by, overrule=asked.overrule
            )
            if found["violations"]:
                raise LookupError("its record no longer passes the checks, so it waits on")
        if self._holds.is_sent(asked.name):
            raise LookupError("it has been decided already")
        self._holds.send(asked.name)
        try:
            await desk.send(opened.arrival, opened.key, decision)
        except BaseException:
            self._holds.unsend(asked.name)
            raise
        return {}

    @property
    def waiting(self) -> int:
        return self._holds.count

    async def _take(self, name: Name) -> tuple[Desk, Opened]:
        if not (desk := self._desks.get(name[0])):
            raise LookupError("this screen does not serve its agent")
        return desk, await desk.take(name[1])


@contextlib.asynccontextmanager
async def serving(
    settings: Settings, plans: Sequence[Plan], port: int, local_user: Callable[[], str]
) -> AsyncIterator[str]:
    """Yields the screen's address."""
    login = Login(settings, local_user)

    def file(name: str) -> listening.Handler:
        respond = listening.static("redraft.screen", name)

        async def handle(request: web.Request) -> web.Response:
            login.reviewer(request)
            return respond()

        return handle

    def action(work: Callable[[_Asked, str], Awaitable[dict[str, Any]]]) -> listening.Handler:
        async def handle(request: web.Request) -> web.Response:
            by = login.reviewer(request)
            try:
                status, said = 200, await work(_Asked.model_validate_json(await request.read()), by)
            except pydantic.ValidationError:
                status, said = 400, {"error": "the request is not one of the page's"}
            except LookupError as error:
                status, said = 409, {"error": str(error)}
            except BrokerError:
                status, said = 503, {"error": "the broker does not answer"}
            body = to_json(said | {"by": by, "waiting": screen.waiting})
            return web.Response(status=status, body=body, content_type="application/json")

        return handle

    async def health(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async with contextlib.AsyncExitStack() as stack:
        desks = [Desk(KafkaBroker(settings), settings, plan) for plan in plans]
        screen = _Screen([await stack.enter_async_context(desk.open()) for desk in desks])
        server = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        server.router.add_get("/healthz", health)
        for name in _FILES:
            server.router.add_get(f"/{name.removesuffix('index.html')}", file(name))
        for work in (screen.next, screen.keep, screen.pages, screen.check, screen.decide):
            server.router.add_post(f"/api/{work.__name__}", action(work))
        yield await stack.enter_async_context(listening.serving(server, settings.http_host, port))
