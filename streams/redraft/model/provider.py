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
from redraft.model.slots import Slots, ceiling
from redraft.settings import Settings
from redraft_validators import SetupError

# The limit on calls in flight grows once a round, and a flex round may take a quarter of an hour.
_LEAST_FLEX_CALLS = 64

# By the endpoint's name and the task's `line`.
LearntHabits = dict[tuple[str, str], Habits]


class Provider:
    def __init__(
        self,
        settings: Settings,
        budget: Budget,
        learnt: LearntHabits,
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
        self._clients: list[Client] = []
        # By the server's index, and whether they are for flex calls.
        self._slots: dict[tuple[int, bool], Slots] = {}
        self._endpoints: dict[tuple[int, str, bool], Endpoint] = {}
        self._lines: dict[tuple[str, str | None], list[Line]] = {}
        self._reopened = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return sum(slots.in_flight for slots in self._slots.values())

    @property
    def non_flex_in_flight(self) -> int:
        """The calls in flight that are not flex."""
        return sum(slots.in_flight for (_, is_flex), slots in self._slots.items() if not is_flex)

    @property
    def limit(self) -> int:
        """The calls that may be in flight now."""
        limits = (int(slots.limit) for slots in self._slots.values())
        return max(limits, default=self._settings.max_in_flight or 0)

    @property
    def has_queue(self) -> bool:
        """Whether calls may have to wait for a slot."""
        return any(slots.in_flight >= int(slots.limit) for slots in self._slots.values())

    @property
    def is_slow(self) -> bool:
        return any(slots.is_slow for slots in self._slots.values())

    @property
    def breakers(self) -> list[Breaker]:
        endpoints = [each.breaker for each in self._endpoints.values()]
        return endpoints + [each.breaker for each in self._every_line()]

    def lines(self, task: Task, model: str | None, agent: str) -> list[Line]:
        """A task's lines to a model, in order. Raises `SetupError` for what could never work."""
        if known := self._lines.get((task.line, model)):
            return known
        self._clients = self._clients or self._connect()
        lines = []
        for index, name in enumerate(self._settings.models_for(model)):
            endpoint = self._endpoint(index, name, task)
            key = endpoint.name, task.line
            habits = self._learnt.setdefault(key, Habits(task.name, endpoint.name))
            lines.append(Line(endpoint, task, agent, habits))
        self._lines[task.line, model] = lines
        return lines

    def expect(self, calls: int) -> None:
        """Make room for `calls` more, which another worker had in flight for work that is here."""
        for (index, _), slots in self._slots.items():
            if calls and not index:
                slots.make_room(calls)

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
        for client in self._clients:
            await client.close()

    def _every_line(self) -> list[Line]:
        return [line for lines in self._lines.values() for line in lines]

    def _announce(self) -> None:
        self._reopened.set()
        self._reopened = asyncio.Event()

    def _connect(self) -> list[Client]:
        clients = []
        for index, server in enumerate(self._settings.keyed_servers(has_function=bool(self._key))):
            key = None if server.api_key else self._key
            clients.append(self._new_client(server, 2 * self.ceiling + 50, key, is_first=not index))
        return clients

    def _endpoint(self, index: int, model: str, task: Task) -> Endpoint:
        settings = self._settings
        is_flex = task.is_flex and settings.servers[index].api == settings.api
        if (index, is_flex) not in self._slots:
            least = _LEAST_FLEX_CALLS if is_flex else 1
            self._slots[index, is_flex] = Slots(settings.max_in_flight, self.ceiling, least)
        if (key := (index, model, is_flex)) not in self._endpoints:
            endpoint = Endpoint(
                self._clients[index],
                self._slots[index, is_flex],
                index,
                model,
                self._budget,
                settings,
                self._announce,
                self._emit,
                is_flex=is_flex,
            )
            if not endpoint.price and settings.limits_dollars:
                raise SetupError(
                    f"a limit in dollars is set, and the price of {model} is not known: "
                    + price_advice(model)
                )
            self._endpoints[key] = endpoint
        return self._endpoints[key]


def price_advice(model: str) -> str:
    example = f'{{"{model}": {{"input": 0.15, "output": 0.6}}}}'
    return f"set REDRAFT_PRICES={example} with its dollars for a million tokens"
