"""One model on one server. Every call to it, a probe too, is settled with the budget."""

import logging
import zlib
from collections.abc import Callable
from dataclasses import replace

from redraft import host
from redraft.budget.bucket import Cost, Reservation
from redraft.budget.budget import Budget
from redraft.correction import decide
from redraft.correction.events import Call, Observer
from redraft.correction.faults import Fault
from redraft.model import dialect
from redraft.model.breaker import Breaker
from redraft.model.client import Client
from redraft.model.dialect import Request
from redraft.model.manner import manner_of
from redraft.model.prices import price_of
from redraft.model.slots import Slots
from redraft.settings import Settings

log = logging.getLogger(__name__)


# OpenAI's own samples wait a quarter of an hour for a flex call.
FLEX_SECONDS = 1200
# How flex says that it has no capacity, where that is not a 429.
_NO_CAPACITY = ("HTTP 408", "HTTP 498", "HTTP 503")


class Endpoint:
    """Flex calls have their own endpoint, so that their waits and refusals hold no others up."""

    def __init__(
        self,
        client: Client,
        slots: Slots,
        index: int,
        model: str,
        budget: Budget,
        settings: Settings,
        on_reopen: Callable[[], None],
        emit: Observer,
        *,
        is_flex: bool,
    ) -> None:
        """`index` is the server's place in `settings.servers`."""
        server = settings.servers[index]
        self.name = f"{model} at {client.host}"
        self.model = model
        self.slots = slots
        self.setting_names = settings.names_for(index)
        self.manner = manner_of(settings, server, model)
        self.price = price_of(settings, server.base_url, model)
        self.is_flex = is_flex
        self.timeout_seconds = max(settings.model_timeout_seconds, FLEX_SECONDS * is_flex)
        self.image_tokens = settings.image_tokens
        # It opens when the server fails for everyone. Each agent's `Line` has its own as well.
        self.breaker = Breaker(self.name, self.setting_names, self._probe, self.reopened)
        self._client = client
        self._budget = budget
        self._on_reopen = on_reopen
        self._emit = emit
        self._has_overbilled = False

    def most(self, request: Request) -> Cost:
        """The most that the request could cost."""
        sizes = (request.most_input_tokens, request.output_limit, request.terms)
        return Cost(request.most_tokens, self.price.at_most(*sizes) if self.price else 0)

    def priced(self, call: Call, request: Request) -> Call:
        """The call with its request's facts and its price. Unknown usage gets the highest rate."""
        price, usage = self.price, call.usage
        terms = tuple(dict(request.terms + call.terms).items())
        call = call._replace(
            model=self.model,
            reserved=request.most_tokens,
            output_limit=request.output_limit,
            is_wrapped=request.is_wrapped,
            host=self._client.hostname,
            request=request.body,
            way=f"{zlib.crc32(f'{self.name} {request.mode} {sorted(request.dialect)}'.encode()):x}",
        )
        if not price or not call.charged:
            return call._replace(price=0) if price else call
        if call.billed == usage.input_tokens + usage.output_tokens:
            return call._replace(price=price.of(usage, terms))
        output = min(call.charged, request.output_limit)
        return call._replace(price=price.at_most(call.charged - output, output, terms))

    async def send(
        self, request: Request, reservation: Reservation, seconds: float, *, is_probe: bool = False
    ) -> Call:
        started = host.monotonic()
        try:
            call = await self._client.send(request.body, seconds)
        except BaseException:
            self._budget.settle(reservation, reservation.cost)
            raise
        if self.is_flex and call.fault and call.fault.label.startswith(_NO_CAPACITY):
            call = call._replace(fault=replace(call.fault, cause="rate_limit"))
        if call.usage.cache_write_tokens and not self.manner.mark:
            # The server bills for cache writes, which no price table said. Cache only the prefix.
            self.manner = replace(self.manner, mark="breakpoint")
        call = self.priced(call, request)._replace(
            started=started, seconds=host.monotonic() - started, is_probe=is_probe
        )
        self._budget.settle(reservation, Cost(call.charged, call.price or 0))
        if call.charged > call.reserved and self._budget.is_limited and not self._has_overbilled:
            self._has_overbilled = True
            said = "%s billed %d tokens for a call that should take at most %d: a cap can be passed"
            log.warning(said, self.name, call.charged, call.reserved)
        self._emit(call)
        return call

    async def try_out(self, request: Request, agent: str, seconds: float) -> Call:
        """Send a probe. It skips the gate, which may be waiting for it, but not the budget."""
        reservation = Reservation(host.token(), self.most(request), True, agent)
        with self._budget.wanted_by(agent):
            await self._budget.reserve(reservation)
        return await self.send(request, reservation, seconds, is_probe=True)

    def reopened(self) -> None:
        self.slots.restart()
        self._on_reopen()

    async def _probe(self) -> Fault | None:
        call = await self.try_out(dialect.smallest(self.model), "", self.timeout_seconds)
        # A server that finds fault with the probe itself is up.
        return call.fault if call.fault and decide.is_outage(call.fault) else None
