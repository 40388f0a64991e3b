"""One agent's calls to one endpoint: how they are asked, and whether they are served.

A refusal may be about one document, about this agent's requests, or about nothing at all. Only
other requests can tell. So the line keeps what they showed, and sends a *probe* when there are
none: the agent's own request, with no document in it.
"""

import asyncio
from dataclasses import replace

from redraft import host
from redraft.budget.bucket import Reservation
from redraft.correction import decide
from redraft.correction.events import Call
from redraft.correction.faults import Fault
from redraft.correction.job import StepProgress
from redraft.correction.prompt import Question
from redraft.correction.task import Task
from redraft.model import dialect as dialects
from redraft.model.breaker import Breaker
from redraft.model.dialect import Concession, Dialect, Request
from redraft.model.endpoint import Endpoint
from redraft.model.habits import Habits
from redraft.model.manner import Manner
from redraft.model.warming import Warming

# Several in a row, so that a server that refuses at random seldom looks healthy, or down.
_SERVED_TO_TRUST = 2
_REFUSED_TO_HOLD = 3
_TOO_LONG_IN_A_ROW = 10
# A dialect that once worked is seldom at fault, so others are tried only after this many probes.
_PROBES_BEFORE_SEARCH = 6
# No provider caches fewer than 512 tokens.
_CACHED_CHARACTERS = 2000
# The order in which a search takes concessions back. The one most worth avoiding is first.
_WORST_FIRST: tuple[Concession, ...] = (
    "max_completion_tokens", "no_system_message", "no_temperature", "text", "json_object",
    "no_cache_mark", "no_logprobs",
)  # fmt: skip


class Line:
    def __init__(self, endpoint: Endpoint, task: Task, agent: str, habits: Habits) -> None:
        self.endpoint = endpoint
        self.habits = habits
        self.breaker = Breaker(
            endpoint.name, endpoint.setting_names, self._probe_to_reopen, endpoint.reopened
        )
        shared = len(Question(task, "", 1).fixed_text)
        is_cached = shared > _CACHED_CHARACTERS and (endpoint.price or endpoint.manner.mark)
        self.warming = Warming() if is_cached else None
        self._task = task
        self._agent = agent
        # These count only probes and documents with no earlier fault, which are a fair sample.
        # By `host.now`: when the latest served request was sent, and when a probe was last refused.
        self._served_sent_at = self._probe_refused_at = 0.0
        self._served_in_a_row = self._refused_in_a_row = 0
        self._examining: asyncio.Task[None] | None = None

    @property
    def paused_by(self) -> Breaker | None:
        return next((each for each in (self.breaker, self.endpoint.breaker) if each.fault), None)

    @property
    def timeout_seconds(self) -> float:
        return self.habits.timeout_seconds or self.endpoint.timeout_seconds

    def request(
        self, question: Question, dialect: Dialect, manner: Manner | None = None
    ) -> Request:
        endpoint = self.endpoint
        limit = question.output_cap or max(question.max_output_tokens, self.habits.output_limit)
        manner = manner or endpoint.manner
        return dialects.write(
            endpoint.model, manner, question, dialect, limit, endpoint.image_tokens
        )

    async def call(
        self, request: Request, question: Question, reservation: Reservation, progress: StepProgress
    ) -> Call:
        """Make a call that has passed the gate, and give its slot back."""
        endpoint, slots = self.endpoint, self.endpoint.slots
        # Each earlier time-out doubles the limit, to eight times the setting at most.
        doubled = self.timeout_seconds * 2 ** min(progress.timeouts, 3)
        seconds = min(doubled, 8 * endpoint.timeout_seconds)
        try:
            call = await endpoint.send(request, reservation, seconds)
            # A call refused for its dialect has not filled the cache. It is sent again at once.
            if self.warming and not (call.fault and self.next_dialect(request, call.fault)):
                self.warming.call_ended()
            if call.answer is not None:
                dialect = None if question.plain_text else request.dialect
                self._note_served(call, dialect, is_fresh=not progress.faults)
                self._learn(call, seconds)
                slots.succeeded(call.started, seconds)
            elif call.fault:
                self._note_failed(call.fault, is_fresh=not progress.faults)
                if call.fault.cause in ("rate_limit", "timeout", "crowded"):
                    slots.overloaded(call.started)
            return call
        finally:
            slots.release()

    def next_dialect(self, refused: Request, fault: Fault) -> Dialect | None:
        """Another way to ask the same question, if the refusal leaves one."""
        if not decide.is_unclear(fault):
            return None
        conceded = dialects.conceding(
            refused.dialect, fault.cause, self._task, self.endpoint.manner
        )
        return None if (both := conceded | self.habits.dialect) == refused.dialect else both

    def may_refuse_all(self, fault: Fault) -> bool:
        """Whether every request of this agent may be refused, as this one was."""
        if fault.cause == "too_long":
            # The instructions or the output limit may be what is too long.
            return self._refused_in_a_row > _TOO_LONG_IN_A_ROW
        is_sign = not self._served_sent_at or self._refused_in_a_row >= _REFUSED_TO_HOLD
        return decide.is_unclear(fault) and is_sign

    def works(self, since: float) -> bool:
        """Whether a request that was sent after that time has been served, and not by luck."""
        return self._has_served(since) and self._probe_refused_at < since

    def _has_served(self, since: float) -> bool:
        return self._served_sent_at > since and self._served_in_a_row >= _SERVED_TO_TRUST

    async def examine(self) -> None:
        """Probe until the line either works or is paused. Callers share one run of probes."""
        if not self._examining or self._examining.done():
            self._examining = asyncio.create_task(self._examine())
        await asyncio.shield(self._examining)

    def stop(self) -> None:
        self.breaker.stop()
        if self._examining:
            self._examining.cancel()

    async def _examine(self) -> None:
        began, refused = host.now(), 0
        while not (self.paused_by or self._has_served(began)) and refused < _REFUSED_TO_HOLD:
            fault = await self._probe(self.habits.dialect)
            refused += fault is not None
            if fault and decide.is_misconfigured(fault) and fault.cause != "request":
                self.breaker.open(fault)
            elif fault and refused == _REFUSED_TO_HOLD and self._served_sent_at < began:
                is_new = fault.cause == "request" and not self._served_sent_at
                if not (is_new and await self._search()):
                    self.breaker.open(fault)

    async def _probe_to_reopen(self) -> Fault | None:
        fault = await self._probe(self.habits.dialect)
        is_due = self.breaker.probes % _PROBES_BEFORE_SEARCH == _PROBES_BEFORE_SEARCH - 1
        is_found = fault and fault.cause == "request" and is_due and await self._search()
        return None if is_found else fault

    async def _search(self) -> bool:
        """Find a dialect that is served, when the refusals name nothing. Concede the least."""
        most = dialects.allowed(self._task, self.endpoint.manner) - {"top_p"}
        for best in (most - {"max_completion_tokens"}, most):
            if await self._serves(best):
                break
        else:
            return False
        for concession in _WORST_FIRST:
            # Twice, so that a chance refusal costs nothing.
            better = best - {concession}
            if better != best and (await self._serves(better) or await self._serves(better)):
                best = better
        self.habits.served(best)
        return True

    async def _serves(self, dialect: Dialect) -> bool:
        return (await self._send_blank(dialect))[1].answer is not None

    async def try_out(self, dialect: Dialect) -> tuple[Request, Call]:
        """The agent's own request with no document, adapted to whatever the server names."""
        request, call = await self._send_blank(dialect)
        if call.answer is None and call.fault:
            if call.fault.cause == "key_expired":
                return await self.try_out(dialect)
            if simpler := self.next_dialect(request, call.fault):
                return await self.try_out(simpler)
        return request, call

    async def _probe(self, dialect: Dialect) -> Fault | None:
        request, call = await self.try_out(dialect)
        if call.answer is not None or not call.fault:
            self._note_served(call, request.dialect, is_fresh=True)
            return None
        self._served_in_a_row, self._probe_refused_at = 0, host.now()
        if decide.is_outage(call.fault) or decide.is_misconfigured(call.fault):
            return call.fault
        # The request held no document, so the server's words are safe to show.
        return replace(
            call.fault, cause="request", label=f"{call.fault.label}: {call.fault.message[:200]}"
        )

    async def _send_blank(self, dialect: Dialect) -> tuple[Request, Call]:
        request = self.request(Question(self._task, "OK", self._task.max_output_tokens), dialect)
        return request, await self.endpoint.try_out(request, self._agent, self.timeout_seconds)

    def _note_served(self, call: Call, dialect: Dialect | None, *, is_fresh: bool) -> None:
        if is_fresh:
            self._served_sent_at = max(self._served_sent_at, host.now() - call.seconds)
            self._served_in_a_row += 1
        self._refused_in_a_row = 0
        self.breaker.succeeded()
        self.endpoint.breaker.succeeded()
        if dialect is not None:
            self.habits.served(dialect)

    def _note_failed(self, fault: Fault, *, is_fresh: bool) -> None:
        if decide.is_misconfigured(fault):
            self.breaker.open(fault)
        elif decide.is_outage(fault):
            self.endpoint.breaker.failed(fault)
        if is_fresh and fault.cause != "rate_limit":
            self._served_in_a_row, self._refused_in_a_row = 0, self._refused_in_a_row + 1

    def _learn(self, call: Call, allowed_seconds: float) -> None:
        """Keep the limits that worked, so that the next document is not cut off or timed out."""
        if call.seconds > self.timeout_seconds:
            self.habits.needed_time(allowed_seconds)
        own = self._task.max_output_tokens
        # With no counts, a whole answer under a raised limit is all the evidence there is.
        if not call.fault and call.output_limit > own:
            self.habits.needed_output(call.output_limit)
