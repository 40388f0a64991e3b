"""Decodes a message's value to its document, and encodes a record as a message's value."""

import asyncio
import base64
import contextlib
import itertools
import json
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from redraft import host
from redraft.broker.values import Message
from redraft.budget.budget import spare_name
from redraft.correction import intake
from redraft.correction.faults import Fault
from redraft.correction.job import Job
from redraft.correction.layout import Layout
from redraft.correction.plan import Plan
from redraft.correction.source import NoText, Source, as_text, field_of
from redraft.correction.waits import jittered
from redraft.engine import user_code
from redraft.engine.file_text import FileReader, Reading
from redraft.formats.messages import Arrival
from redraft.model.lease import Lease, Revoked
from redraft.readers.kinds import Unreadable
from redraft.registry import framing
from redraft.registry.errors import RegistryDown
from redraft.settings import Settings
from redraft.store import StoreDown
from redraft.topics.stash import Stash, drop_stored_progress
from redraft_validators import SetupError, Unavailable

log = logging.getLogger(__name__)
T = TypeVar("T")

_OUTAGE_SECONDS = 10
# If a file took longer to read, its text is stored at once, in case the worker dies.
_SLOW_SECONDS = 2
# Transient errors, each with the health condition that it shows as.
_OUTAGES = {RegistryDown: "registry", StoreDown: "store", Unavailable: "check"}


class Values:
    def __init__(self, settings: Settings, plans: Sequence[Plan], files: FileReader) -> None:
        self._settings = settings
        self._files = files
        # By agent, the size of the text and images that running hops hold. The scheduler cannot
        # count that, since a message may hold only a URI.
        self._held: Counter[str] = Counter()
        self._opening = {plan.name: asyncio.Semaphore(2 * files.at_once) for plan in plans}
        # A backfill reads one file at a time, so that a live one waits for no more than that.
        self._backfill_lock = asyncio.Lock()
        self._registry = framing.registry_for(settings)
        self._framed = {plan.name: plan.framed for plan in plans if plan.framed}
        for agent in () if self._registry else self._framed:
            raise SetupError(f"{agent} has publish_as: set REDRAFT_SCHEMA_REGISTRY_URL")
        self._registered = {agent: asyncio.Event() for agent in self._framed}
        # By agent: what its values last waited for, and when.
        self._outages: dict[str, tuple[tuple[str, str], float]] = {}
        # During an outage, one message at a time asks whether the service is back.
        self._asking: dict[str, asyncio.Lock] = {plan.name: asyncio.Lock() for plan in plans}

    def outage(self, agent: str) -> tuple[str, str] | None:
        """The condition that the agent's values wait for, and the same in words."""
        said, at = self._outages.get(agent, (None, 0))
        return said if host.monotonic() - at < _OUTAGE_SECONDS + 5 else None

    def frames(self, agent: str) -> bool:
        return agent in self._registered

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self._registry.open() if self._registry else contextlib.nullcontext():
            yield

    async def register(self) -> None:
        """Raises `SetupError` if the registry refuses a schema, and waits while it is down."""
        for agent, published in self._framed.items():
            assert self._registry
            await self.patiently(agent, self._registry.register, f"{agent}.validated", published)
            self._registered[agent].set()

    async def read(
        self, plan: Plan, message: Message, arrival: Arrival, lease: Lease, *, is_input: bool
    ) -> Arrival:
        """As `decode`, but first wait until the schema of the agent's records is registered."""
        if (registered := self._registered.get(plan.name)) and not registered.is_set():
            await lease.wait(registered.wait)
        return await self.decode(plan, message.value, arrival, lease, is_input=is_input)

    async def decode(
        self, plan: Plan, given: bytes | None, arrival: Arrival, lease: Lease, *, is_input: bool
    ) -> Arrival:
        """The arrival with its document decoded: from `given` for an input, else from `job.raw`."""
        job, headers = arrival.job, arrival.headers
        source = plan.source_options if job.is_from_source else None
        data = given if is_input else job.raw and base64.b64decode(job.raw)
        if job.is_file:
            return arrival
        if job.layout:  # It is a piece, and its parent has been read.
            most = plan.max_bytes(self._settings.max_document_bytes)
            fault = arrival.fault or (
                intake.fault_in_piece(job.document, most) if is_input else None
            )
            return replace(arrival, fault=fault)
        has_own_decoder = source and (source.decode or source.text)
        if (
            data
            and is_input
            and not has_own_decoder
            and self._files.is_file(plan, data, job.document.headers)
        ):
            return await self._read_file(plan, data, arrival, lease)
        if not data or (arrival.fault and arrival.fault.cause == "too_large"):
            return arrival
        is_framed = framing.is_framed(data, headers)
        if not (has_own_decoder or (is_framed and (source or self._registry))):
            is_known = is_framed and arrival.fault
            return _unread(arrival, data, framing.NO_REGISTRY) if is_known else arrival

        try:
            value = await self._value(plan, source, data, arrival, lease, is_framed=is_framed)
            if not is_input:
                job.document = job.document._with(job.document, decoded=(value,))
                return arrival
            text = await self._text(source, value, lease)
            size = len(text.encode())
        except (Revoked, SetupError):
            raise
        except NoText as error:
            return _unread(arrival, data, str(error))
        except Exception as error:
            return _unread(arrival, data, self._settings.redact(user_code.trace(error)))
        job.document = job.document._with(text, decoded=(value,))
        job.raw = base64.b64encode(data).decode()
        fault = intake.fault_in(text, size, plan.max_bytes(self._settings.max_document_bytes))
        return replace(arrival, fault=fault, raw={"document_base64": job.raw})

    async def write(self, agent: str, output: Message, data: Any) -> Message:
        """The message, with its value framed by the registry if the agent has `publish_as`."""
        published = self._framed.get(agent)
        if not published or output.topic != f"{agent}.validated" or output.value is None:
            return output
        assert self._registry
        value = await self.patiently(agent, self._registry.encode, output.topic, published, data)
        return replace(output, value=value)

    async def _read_file(self, plan: Plan, data: bytes, arrival: Arrival, lease: Lease) -> Arrival:
        job, stash = arrival.job, lease.saves
        assert stash is None or isinstance(stash, Stash)
        raw, headers = base64.b64encode(data).decode(), job.document.headers
        job.is_file, job.raw = True, raw if self._files.is_reference(headers) else None
        arrival = replace(arrival, fault=None, raw={"document_base64": raw})
        if stash and lease.is_rerun and await stash.recall_reading(job):
            return arrival

        holder = spare_name(plan.name) if lease.purse else plan.name

        async def read() -> Reading:
            turn = self._backfill_lock if lease.purse else contextlib.nullcontext()
            async with turn:
                if lease.purse:
                    await self._until_room(holder)  # While it holds no reader.
                async with self._opening[plan.name]:
                    await self._until_room(holder)
                    given = plan, data, headers, lease
                    return await self.patiently(plan.name, self._files.read, *given)

        began = host.monotonic()
        text, layout, sha256, fault = await lease.wait(read)
        if layout and not plan.keeps_words:
            layout = replace(layout, words="")
        job.document, job.layout = job.document._with(text, layout=layout), layout
        job.sha256 = sha256 or job.sha256
        self._hold(holder, job)
        if stash and not fault and (plan.load or host.monotonic() - began > _SLOW_SECONDS):
            await self.patiently(plan.name, stash.keep_reading, job)
        return replace(arrival, fault=fault)

    async def fill(
        self, plan: Plan, arrival: Arrival, stash: Stash | None, lease: Lease
    ) -> Arrival:
        """The arrival with what the store holds of its job."""
        if not arrival.job.stored:
            return arrival
        try:
            if not stash:
                raise Unreadable("the job is in a document store: set REDRAFT_DOCUMENT_STORE")
            await lease.wait(lambda: self._until_room(plan.name))
            await lease.wait(lambda: self.patiently(plan.name, stash.fill, arrival.job))
        except Unreadable as error:
            drop_stored_progress(arrival.job)
            return replace(arrival, fault=Fault("unreadable", str(error)))
        self._hold(plan.name, arrival.job)
        return arrival

    def _hold(self, agent: str, job: Job) -> None:
        """Count the job's text and images until the hop at hand ends."""
        size = len(job.document) + sum(len(image) for _, image in (job.layout or Layout()).images)
        self._held[agent] += size

        def release(_: object) -> None:
            self._held[agent] -= size

        if hop := asyncio.current_task():
            hop.add_done_callback(release)

    async def _until_room(self, agent: str) -> None:
        # Each agent has some room of its own, so that one that is stalled stops no other.
        most = 2 * intake.MAX_HELD_BYTES
        while self._held.total() > most and self._held[agent] > most / 4 / len(self._opening):
            await asyncio.sleep(0.1)

    async def _value(
        self,
        plan: Plan,
        source: Source | None,
        data: bytes,
        arrival: Arrival,
        lease: Lease,
        *,
        is_framed: bool,
    ) -> Any:
        if source and (decode := source.decode):
            return await lease.wait(
                lambda: self.patiently(plan.name, self._run, decode, data, lease)
            )
        if is_framed:
            given = (self._registry, plan.source or f"{plan.name}.input", data, arrival.headers)
            return await lease.wait(lambda: self.patiently(plan.name, framing.unframe, *given))
        try:
            return json.loads(data)
        except (ValueError, RecursionError):
            raise NoText("the value is not JSON: give the Source a decode=") from None

    async def _text(self, source: Source | None, value: Any, lease: Lease) -> str:
        if source and isinstance(source.text, str):
            return as_text(field_of(value, source.text))
        if source and callable(source.text):
            return as_text(await self._run(source.text, value, lease))
        return as_text(value)

    async def _run(self, function: Callable[[Any], Any], argument: Any, lease: Lease) -> Any:
        async with lease.running_code("decode"):
            seconds = self._settings.check_timeout_seconds
            return await user_code.call(function, argument, seconds=seconds)

    async def patiently(self, agent: str, work: Callable[..., Awaitable[T]], *given: Any) -> T:
        """Retry `work(*given)` while the registry, the store or the user's service is down."""
        for tries in itertools.count():
            # Each gets a turn, since one message may fail for a reason of its own.
            if tries:
                async with self._asking[agent]:
                    await asyncio.sleep(jittered(tries, 0.25, 2) if self.outage(agent) else 0)
            try:
                done = await work(*given)
            except tuple(_OUTAGES) as error:
                is_user_code = isinstance(error, Unavailable)
                said = "decode or load is unavailable" if is_user_code else str(error)
                condition = next(v for kind, v in _OUTAGES.items() if isinstance(error, kind))
                if (condition, said) != self.outage(agent):
                    log.warning("%s; documents wait", said, extra={"agent": agent})
                self._outages[agent] = (condition, said), host.monotonic()
            else:
                break
        if tries:
            self._outages.pop(agent, None)
        return done


def _unread(arrival: Arrival, data: bytes, why: str) -> Arrival:
    raw = {"document_base64": base64.b64encode(data).decode()}
    return replace(arrival, fault=Fault("unreadable", why), raw=raw)
