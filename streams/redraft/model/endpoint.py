"""One model on one server. Every call to it, a probe too, is settled with the budget."""

import logging
import zlib
from collections.abc import Callable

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
from redraft.model.prices import Price
from redraft.model.slots import Slots
from redraft.settings import Settings

log = logging.getLogger(__name__)


class Endpoint:
    def __init__(
        self,
        client: Client,
        slots: Slots,
        model: str,
        price: Price | None,
        budget: Budget,
        settings: Settings,
        on_reopen: Callable[[], None],
        emit: Observer,
    ) -> None:
        self.name = f"{model} at {client.host}"
        self.model = model
        self.slots = slots
        self.timeout_seconds = settings.model_timeout_seconds
        self.image_tokens = settings.image_tokens
        # It opens when the server fails for everyone. Each agent's `Line` has its own as well.
        self.breaker = Breaker(self.name, self._probe, self.reopened)
        self._client = client
        self._price = price
        self._budget = budget
        self._on_reopen = on_reopen
        self._emit = emit
        self._has_overbilled = False

    def most(self, request: Request) -> Cost:
        """The most that the request could cost."""
        sizes = (request.most_input_tokens, request.output_limit, request.service_tier)
        return Cost(request.most_tokens, self._price.at_most(*sizes) if self._price else 0)

    def priced(self, call: Call, request: Request) -> Call:
        """The call with its request's facts and its price. What is not known is taken as dear."""
        price, usage, tier = self._price, call.usage, request.service_tier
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
            return call._replace(price=price.of(usage, tier))
        output = min(call.charged, request.output_limit)
        return call._replace(price=price.at_most(call.charged - output, output, tier))

    async def send(
        self, request: Request, reservation: Reservation, seconds: float, *, is_probe: bool = False
    ) -> Call:
        started = host.monotonic()
        try:
            call = await self._client.send(request.body, seconds)
        except BaseException:
            self._budget.settle(reservation, reservation.cost)
            raise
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
        """A probe passes no gate, since it is what opens one. It still needs the budget."""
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
