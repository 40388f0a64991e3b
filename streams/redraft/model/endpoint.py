"""One model on one server. Every call to it, a probe too, goes through the budget."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from redraft.budget.bucket import Reservation
from redraft.budget.budget import Budget
from redraft.correction.prompt import Question
from redraft.model.breaker import Breaker
from redraft.model.client import Client
from redraft.model.dialect import Dialect, Request
from redraft.model.faults import ADAPTABLE, REFUSALS, Fault, Kind
from redraft.model.reply import Answer
from redraft.model.slots import Slots
from redraft.model.ticket import Ticket

_TOO_LONG_IN_A_ROW = 10
# For this long after an agent's request was served, an unknown refusal is the document's.
_TRUST_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Call:
    """What every endpoint of a provider tells it of each call. `agent` is "" for a probe."""

    agent: str
    fault: str | None
    billed: int
    seconds: float


class Endpoint:
    def __init__(
        self,
        client: Client,
        slots: Slots,
        dialect: Dialect,
        budget: Budget,
        timeout_seconds: float,
        on_close: Callable[[], None],
        on_call: Callable[[Call], None],
    ) -> None:
        self.dialect = dialect
        self.breaker = Breaker(f"{dialect.model} at {client.host}", self._probe, self._reopened)
        self._client = client
        self._slots = slots
        self._budget = budget
        self._timeout_seconds = timeout_seconds
        self._on_close = on_close
        self._on_call = on_call
        self._queues: defaultdict[tuple[str, bool], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._too_long: Counter[str] = Counter()
        self._served_at: dict[str, float] = {}

    async def admit(
        self, request: Request, agent: str, ticket: Ticket, *, correction: bool
    ) -> Reservation | None:
        """Wait for the budget and a slot, or return None if the breaker opened meanwhile.

        Only the head of each queue does either, so the rest hold no tokens and no slots.
        """
        async with self._queues[agent, correction]:
            if self.breaker.fault:
                return None
            await ticket.pace()
            reservation = await self._budget.reserve(request.most_tokens, correction=correction)
            admitted = False
            try:
                await self._slots.acquire(correction=correction)
                try:
                    await ticket.permit()
                    admitted = not self.breaker.fault
                finally:
                    if not admitted:
                        self._slots.release()
            finally:
                if not admitted:
                    self._budget.settle(reservation, 0)
            return reservation if admitted else None

    async def call(
        self, request: Request, agent: str, reservation: Reservation, timeouts: int
    ) -> Answer | Fault:
        """Make an admitted call. Each earlier time-out doubles its limit, three times at most."""
        started = time.monotonic()
        seconds = self._timeout_seconds * 2 ** min(timeouts, 3)
        try:
            reply = await self._send(request, agent, reservation, seconds)
            if isinstance(reply, Answer):
                self._served_at[agent] = time.monotonic()
                self._too_long[agent] = 0
                self._slots.succeeded(started, seconds)
                self.breaker.succeeded()
            elif reply.kind in ("rate_limit", "timeout"):
                self._slots.overloaded(started)
            if isinstance(reply, Fault) and reply.kind not in REFUSALS:
                self.breaker.failed(reply)
            return reply
        finally:
            self._slots.release()

    async def diagnose(self, request: Request, question: Question, fault: Fault) -> Fault | None:
        """Find out whose fault a refusal is. None means: ask again, as the dialect now differs."""
        task, now = question.task, time.monotonic()
        if fault.kind == "too_long":
            self._too_long[task.name] += 1
        # When every request is too long, the fault may be the instructions or the output limit.
        always_too_long = (
            fault.kind == "too_long" and self._too_long[task.name] > _TOO_LONG_IN_A_ROW
        )
        if fault.kind not in ADAPTABLE and not always_too_long:
            return fault
        if self.breaker.fault or self.dialect.request(question) != request:
            return None
        served_at = self._served_at.get(task.name)
        # Once this dialect has been served, a refusal that seems to name a parameter may only be
        # quoting its document.
        if served_at is None and self.dialect.adapt(request, fault.kind, question):
            return None
        if served_at is not None and now - served_at < _TRUST_SECONDS:
            return replace(fault, kind="unknown")
        # The same request without the document shows whether every document would fail.
        blank = Question(task, "OK", max_output_tokens=task.max_output_tokens)

        async def probe() -> Fault | None:
            found = await self._try(self.dialect.request(blank))
            return replace(found, kind="request") if found and found.kind in REFUSALS else found

        if (refusal := await probe()) is None:
            self._too_long[task.name] = 0
            return replace(fault, kind="unknown")
        suspect: Kind = "format" if fault.kind == "unknown" else fault.kind
        if refusal.kind == "request" and self.dialect.adapt(request, suspect, question):
            return None
        # The blank request held no document, so the server's words are safe to show.
        refusal = replace(refusal, label=f"{refusal.label}: {refusal.message[:200]}")
        self.breaker.failed(refusal, probe)
        return refusal

    async def _probe(self) -> Fault | None:
        request = self.dialect.probe()
        fault = await self._try(request)
        if fault and self.dialect.adapt(request, fault.kind):
            fault = await self._try(self.dialect.probe())
        # A server that finds fault with the probe itself is up.
        return None if fault and fault.kind in REFUSALS else fault

    async def _try(self, request: Request) -> Fault | None:
        reservation = await self._budget.reserve(request.most_tokens, correction=True)
        reply = await self._send(request, "", reservation, self._timeout_seconds)
        return reply if isinstance(reply, Fault) else None

    async def _send(
        self, request: Request, agent: str, reservation: Reservation, seconds: float
    ) -> Answer | Fault:
        started = time.monotonic()
        billed = reservation.tokens
        try:
            reply = await self._client.send(request.body, seconds)
            if reply.billed is not None:
                billed = reply.billed
        finally:
            self._budget.settle(reservation, billed)
        fault = reply.kind if isinstance(reply, Fault) else None
        known = billed if fault is None else reply.billed or 0
        self._on_call(Call(agent, fault, known, time.monotonic() - started))
        return reply

    def _reopened(self) -> None:
        self._slots.restart()
        self._on_close()
