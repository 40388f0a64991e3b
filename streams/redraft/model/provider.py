"""The model servers, the endpoints on them for each model, and each agent's lines to those."""

import asyncio
import contextlib
from collections.abc import Callable

from redraft.budget.budget import Budget
from redraft.correction.events import Observer
from redraft.correction.task import Task
from redraft.model.breaker import Breaker
from redraft.model.client import Client
from redraft.model.endpoint import Endpoint
from redraft.model.habits import Habits
from redraft.model.key import KeyFunction, RenewedKey
from redraft.model.line import Line
from redraft.model.prices import price_of
from redraft.model.slots import Slots, ceiling
from redraft.settings import Settings
from redraft_validators import SetupError

# By the endpoint's name and the task's `line`.
Learnt = dict[tuple[str, str], Habits]


class Provider:
    def __init__(
        self,
        settings: Settings,
        budget: Budget,
        learnt: Learnt,
        api_key: KeyFunction | None,
        emit: Observer,
        connect: Callable[..., Client],
    ) -> None:
        self.ceiling = ceiling(settings.max_in_flight)
        self._settings = settings
        self._budget = budget
        self._learnt = learnt
        self._key = RenewedKey(api_key, settings.hide) if api_key else None
        self._emit = emit
        self._new_client = connect
        self._servers: list[tuple[Client, Slots]] = []
        self._endpoints: dict[tuple[int, str], Endpoint] = {}
        self._lines: dict[tuple[str, str | None], list[Line]] = {}
        self._reopened = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return sum(slots.in_flight for _, slots in self._servers)

    @property
    def limit(self) -> int:
        """The calls that may be in flight now."""
        limits = (int(slots.limit) for _, slots in self._servers)
        return max(limits, default=self._settings.max_in_flight or 0)

    @property
    def has_queue(self) -> bool:
        """Whether calls may have to wait for a slot."""
        return any(slots.in_flight >= int(slots.limit) for _, slots in self._servers)

    @property
    def is_slow(self) -> bool:
        return any(slots.is_slow for _, slots in self._servers)

    @property
    def timeout_seconds(self) -> float:
        """The longest that a document's first call may now take."""
        seconds = (line.timeout_seconds for line in self._every_line())
        return max(seconds, default=self._settings.model_timeout_seconds)

    @property
    def breakers(self) -> list[Breaker]:
        endpoints = [each.breaker for each in self._endpoints.values()]
        return endpoints + [each.breaker for each in self._every_line()]

    def lines(self, task: Task, model: str | None, agent: str) -> list[Line]:
        """A task's lines to a model, in order. Raises `SetupError` for what could never work."""
        if known := self._lines.get((task.line, model)):
            return known
        self._servers = self._servers or self._connect()
        lines = []
        for index, name in enumerate(self._settings.models_for(model)):
            endpoint = self._endpoint(index, name)
            key = endpoint.name, task.line
            habits = self._learnt.setdefault(key, Habits(task.name, endpoint.name))
            lines.append(Line(endpoint, task, agent, habits))
        self._lines[task.line, model] = lines
        return lines

    def expect(self, calls: int) -> None:
        """Another worker had so many calls in flight for the work that is now this one's."""
        if calls and self._servers:
            self._servers[0][1].make_room(calls)

    async def reopening(self) -> None:
        """Wait until a paused endpoint works again, or for a second."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._reopened.wait()

    async def close(self) -> None:
        for line in self._every_line():
            line.stop()
        for endpoint in self._endpoints.values():
            endpoint.breaker.stop()
        for client, _ in self._servers:
            await client.close()

    def _every_line(self) -> list[Line]:
        return [line for lines in self._lines.values() for line in lines]

    def _announce(self) -> None:
        self._reopened.set()
        self._reopened = asyncio.Event()

    def _connect(self) -> list[tuple[Client, Slots]]:
        servers = []
        for index, server in enumerate(self._settings.servers(has_function=bool(self._key))):
            key = None if server.api_key else self._key
            client = self._new_client(server, self.ceiling + 50, key, is_first=not index)
            servers.append((client, Slots(self._settings.max_in_flight, self.ceiling)))
        return servers

    def _endpoint(self, index: int, model: str) -> Endpoint:
        if (index, model) not in self._endpoints:
            client, slots = self._servers[index]
            price = price_of(self._settings, client.base_url, model)
            if not price and self._settings.limits_dollars:
                raise SetupError(
                    f"a limit in dollars is set, and the price of {model} is not known: set "
                    f'REDRAFT_PRICES={{"{model}": {{"input": 0.15, "output": 0.6}}}} '
                    "with its dollars for a million tokens"
                )
            self._endpoints[index, model] = Endpoint(
                client,
                slots,
                model,
                price,
                self._budget,
                self._settings,
                self._announce,
                self._emit,
            )
        return self._endpoints[index, model]
