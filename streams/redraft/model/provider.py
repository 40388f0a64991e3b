"""Gets one answer, from the first endpoint that will give it."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

from redraft.budget.bucket import Reservation
from redraft.budget.budget import Budget
from redraft.correction.decide import MAX_STRIKES
from redraft.correction.events import Failed, Postponed, ProviderError, Refused
from redraft.correction.job import Mark
from redraft.correction.prompt import Question
from redraft.model.admission import HOLDING_SECONDS, Admission, Bill
from redraft.model.breaker import Breaker
from redraft.model.client import Client
from redraft.model.dialect import Dialect, Request
from redraft.model.endpoint import Call, Endpoint
from redraft.model.faults import FINAL, SUSPECT, Fault
from redraft.model.kept import KeptAnswers
from redraft.model.reply import Answer, was_cut
from redraft.model.slots import Slots, ceiling
from redraft.model.ticket import LetGo, Ticket
from redraft.settings import Settings
from redraft_validators import SetupError

Dialects = dict[tuple[str, str], Dialect]

# A document's first few faults are put down to chance.
_FREE_FAULTS = 3
# How long a run without Kafka waits: for a server that never answered, and for one that did.
_NEVER_UP_SECONDS = 20
_OUTAGE_SECONDS = 120


class Provider:
    """A `patient` one waits out any outage, as a worker must. Others raise `ProviderError`."""

    def __init__(
        self, settings: Settings, budget: Budget, dialects: Dialects, *, patient: bool
    ) -> None:
        self.on_call: Callable[[Call], None] = lambda call: None
        self.patient = patient
        self.kept: KeptAnswers | None = None
        self._admission = Admission(settings, budget, patient)
        self._settings = settings
        self._budget = budget
        self._dialects = dialects
        self.ceiling = ceiling(settings.max_in_flight)
        self._servers: list[tuple[Client, Slots]] = []
        self._endpoints: dict[tuple[int, str], Endpoint] = {}
        self._by_model: dict[str | None, list[Endpoint]] = {}
        self._changed = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return sum(slots.in_flight for _, slots in self._servers)

    @property
    def limit(self) -> int:
        """The calls that may be in flight now."""
        limits = (int(slots.limit) for _, slots in self._servers)
        return max(limits, default=self._settings.max_in_flight or 0)

    @property
    def is_slow(self) -> bool:
        return any(slots.is_slow for _, slots in self._servers)

    @property
    def breakers(self) -> list[Breaker]:
        return [endpoint.breaker for endpoint in self._endpoints.values()]

    def endpoints(self, model: str | None) -> list[Endpoint]:
        """The endpoints for a model, in order. Raises `SetupError` for want of a key or name."""
        if known := self._by_model.get(model):
            return known
        if not self._servers:
            self._servers = [
                (
                    Client(server, self.ceiling + 50),
                    Slots(self._settings.max_in_flight, self.ceiling),
                )
                for server in self._settings.servers()
            ]
        if not (first := model or self._settings.model):
            raise SetupError("no model is named: set REDRAFT_MODEL, or give the agent model=")
        names = [first, *(server.model or first for server in self._settings.failover)]
        self._by_model[model] = [self._endpoint(index, name) for index, name in enumerate(names)]
        return self._by_model[model]

    async def ask(
        self, question: Question, mark: Mark, bill: Bill, ticket: Ticket
    ) -> Answer | Failed | Postponed:
        """Try each endpoint once. While none can be tried, wait here, using no attempt."""
        endpoints = self.endpoints(question.model)
        left = list(endpoints)
        faults: list[tuple[Endpoint, Fault, float]] = []
        while True:
            endpoint = next((each for each in left if not each.breaker.fault), None)
            try:
                if endpoint is None:
                    self._stop_if_hopeless(endpoints)
                    # A standby's refusal is not the last word while the first choice is down.
                    if faults and (left[:1] != endpoints[:1] or _passing(faults)):
                        return await self._conclude(faults, mark)
                    await ticket.wait(self._change)
                    if bill.holds_paid_work and all(each.breaker.fault for each in left):
                        return Postponed(at_least_seconds=HOLDING_SECONDS)
                    continue
                request = endpoint.dialect.request(question)
                started = time.monotonic()
                reply = await self._call(endpoint, request, question, mark, bill, ticket)
            except LetGo:
                return Postponed()
            if reply is None:
                continue
            if isinstance(reply, Failed | Postponed):
                return reply

            charged = request.most_tokens if reply.billed is None else reply.billed
            bill.charged += charged
            bill.tokens += charged if isinstance(reply, Answer) else reply.billed or 0
            bill.model = endpoint.dialect.model
            if isinstance(reply, Answer):
                if not was_cut(question.text, reply.prompt_tokens):
                    return reply
                label = f"the server read only {reply.prompt_tokens} tokens; raise its context size"
                reply = Fault("too_long", label)
            if reply.kind == "too_long" and question.answer is not None:
                question = replace(question, answer=None)
            elif fault := await endpoint.diagnose(request, question, reply):
                faults.append((endpoint, fault, started))
                left.remove(endpoint)

    async def close(self) -> None:
        for endpoint in self._endpoints.values():
            endpoint.breaker.stop()
        for client, _ in self._servers:
            await client.close()

    async def _call(
        self,
        endpoint: Endpoint,
        request: Request,
        question: Question,
        mark: Mark,
        bill: Bill,
        ticket: Ticket,
    ) -> Answer | Fault | Failed | Postponed | None:
        if refusal := self._admission.refusal(request, bill):
            return refusal
        key = self.kept.key(endpoint.breaker.name, mark, request.body) if self.kept else b""
        if self.kept and (answer := self.kept.get(key)):
            return answer
        admitted = await self._admission.wait(endpoint, request, question, bill, ticket)
        if not isinstance(admitted, Reservation):
            return admitted
        ticket.started = True
        reply = await endpoint.call(request, question.task.name, admitted, mark.timeouts)
        if self.kept and isinstance(reply, Answer):
            self.kept.put(key, reply)
        return reply

    async def _conclude(
        self, faults: list[tuple[Endpoint, Fault, float]], mark: Mark
    ) -> Failed | Postponed:
        passing = _passing(faults)
        endpoint, fault, started = (passing or faults)[0]
        detail = self._settings.redact(": ".join(filter(None, (fault.label, fault.message))))
        if not passing:
            return Failed("provider_rejected", Refused(detail))
        # Time-outs may be billed, so fewer of them are allowed.
        strikes = MAX_STRIKES // 3 if fault.kind == "timeout" else int(mark.faults >= _FREE_FAULTS)
        proven = False
        if strikes and fault.kind in SUSPECT:
            # The probe may wait for the budget; the job need not wait with it.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HOLDING_SECONDS):
                    proven = await endpoint.breaker.works(started)
        wait = min(each.retry_after for _, each, _ in passing)
        if wait > _OUTAGE_SECONDS and not self.patient:
            raise ProviderError(
                f"{endpoint.breaker.name} asks for a wait of {wait:.0f} s: try then"
            )
        return Postponed(fault.kind, detail, wait, strikes if proven else 0)

    def _stop_if_hopeless(self, endpoints: list[Endpoint]) -> None:
        if not self.patient and all(map(_hopeless, endpoints)):
            reasons = "; ".join(endpoint.breaker.reason or "" for endpoint in endpoints)
            raise ProviderError(self._settings.redact(reasons))

    async def _change(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._changed.wait()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _endpoint(self, index: int, model: str) -> Endpoint:
        if (index, model) not in self._endpoints:
            client, slots = self._servers[index]
            self._endpoints[index, model] = Endpoint(
                client,
                slots,
                self._dialects.setdefault((client.host, model), Dialect(model)),
                self._budget,
                self._settings.model_timeout_seconds,
                self._announce,
                lambda call: self.on_call(call),
            )
        return self._endpoints[index, model]


def _passing(faults: list[tuple[Endpoint, Fault, float]]) -> list[tuple[Endpoint, Fault, float]]:
    return [each for each in faults if each[1].kind not in FINAL]


def _hopeless(endpoint: Endpoint) -> bool:
    breaker = endpoint.breaker
    if breaker.fault is None:
        return False
    failing = time.monotonic() - (breaker.failing_since or time.monotonic())
    if breaker.is_held:
        # A 403 may be a firewall's verdict on one document, which the first probe shows.
        return breaker.fault.kind != "forbidden" or failing > 2
    if breaker.succeeded_at is None and breaker.fault.kind != "rate_limit":
        return breaker.fault.kind == "connection" or failing > _NEVER_UP_SECONDS
    return failing > _OUTAGE_SECONDS
