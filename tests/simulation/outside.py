"""The model, the store, the archive and the shared budget. Each can be down."""

import asyncio
import contextlib
import contextvars
import copy
import json
import sqlite3
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from random import Random
from types import SimpleNamespace

import sqlalchemy

from redraft import host
from redraft.archive.database import Database
from redraft.archive.values import ArchiveDown
from redraft.budget.bucket import BucketDown
from redraft.budget.memory import MemoryBucket
from redraft.budget.vault import MemoryVault
from redraft.correction.events import Call
from redraft.correction.faults import Fault
from redraft.engine.tracing.interface import Tracing
from redraft.model.reply import read_reply
from redraft.readers.kinds import Unreadable
from redraft.store import Store, StoreDown
from redraft.testing import ScriptedModel
from simulation.loop import PROCESS

_PLACE = contextvars.ContextVar("place", default="")


class Places(Tracing):
    """Lets the model note which message each call is made for. Copies share their id and text."""

    def __init__(self):
        # By message, when each hop began on it.
        self.begun = defaultdict(list)

    def working_on(self, name, headers, kafka=None):
        partition, offset = (
            kafka["messaging.destination.partition.id"],
            kafka["messaging.kafka.offset"],
        )
        _PLACE.set(place := f"{name}:{partition}:{offset}")
        self.begun[place].append(host.now())
        return contextlib.nullcontext()


@dataclass
class Asked:
    request: dict
    by: object
    began_at: float
    # Set once the model has answered, whether or not anyone is left to hear it.
    answered_at: float | None = None
    tokens: int = 0
    is_over: bool = False
    # Whether its worker was still waiting for the reply.
    is_heard: bool = False
    place: str = field(default_factory=_PLACE.get)


class Model:
    """It answers as a `ScriptedModel` does, and serves as every worker's client."""

    base_url, host, hostname = "http://model.test/v1", "model.test", "model.test"

    def __init__(self, loop):
        self.asked = []
        self._loop = loop
        self._scripted = None

    def answers(self, *answers):
        self._scripted = ScriptedModel(*answers)

    @property
    def requests(self):
        return [each.request for each in self.asked]

    @property
    def tokens(self):
        return sum(each.tokens for each in self.asked)

    async def send(self, body, timeout_seconds):
        self.asked.append(asked := Asked(json.loads(body), PROCESS.get(), self._loop.now()))
        answering = self._loop.create_task(self._answer(asked), context=self._loop.context.copy())
        done, _ = await asyncio.wait([answering], timeout=timeout_seconds)
        if not done:
            return Call(fault=Fault("timeout", label="no reply in time"), billed=None)
        reply, asked.is_heard = answering.result(), True
        return read_reply(reply.status, reply.body, reply.headers)

    async def _answer(self, asked):
        await asyncio.sleep(0.005)
        request = SimpleNamespace(json=lambda: asyncio.sleep(0, asked.request))
        reply = await self._scripted._complete(request)
        asked.is_over = True
        if reply.status == 200:
            usage = json.loads(reply.body).get("usage", {})
            asked.tokens = usage.get("prompt_tokens", 0) + usage.get("completion_tokens", 0)
            asked.answered_at = self._loop.now()
        return reply

    async def close(self):
        pass


class MemoryStore(Store):
    def __init__(self):
        super().__init__("s3://simulated/store")
        self.files = {}
        self.is_up = True

    async def get(self, name, max_bytes):
        await self._reach()
        if name not in self.files:
            raise Unreadable("the document store has no such file")
        return self.files[name]

    async def put(self, name, data):
        """Once it is sent, it arrives whatever becomes of its sender."""

        def arrive():
            self.files.update({name: data} if self.is_up else {})

        asyncio.get_running_loop().outside(0.005, arrive)
        await self._reach()

    async def names_under(self, folder):
        await self._reach()
        return [name for name in self.files if name.startswith(f"{folder}/")]

    async def delete(self, name):
        await self._reach()
        return self.files.pop(name, None) is not None

    async def delete_under(self, folder):
        for name in await self.names_under(folder):
            del self.files[name]

    async def _reach(self):
        await asyncio.sleep(0.005)
        if not self.is_up:
            raise StoreDown("the document store does not answer")


class ArchiveServer:
    """The real tables, in an SQLite file. A transaction may fail, even once it is committed."""

    def __init__(self, seed):
        self.is_up = True
        self.failure_chance = 0
        self._random = Random(f"archive {seed}")
        self._folder = tempfile.TemporaryDirectory()
        self._databases = []
        self.url = f"sqlite:///{self._folder.name}/archive.db"

    def connect(self):
        self._databases.append(database := _Database(self))
        return database

    def reach(self):
        if not self.is_up or self._random.random() < self.failure_chance / 2:
            raise ArchiveDown("the archive at REDRAFT_ARCHIVE fails")

    def rows(self, query, *values):
        with contextlib.closing(sqlite3.connect(f"{self._folder.name}/archive.db")) as connection:
            return connection.execute(query, values).fetchall()

    @property
    def dump(self):
        tables = self.rows("select name from sqlite_master where type = 'table'")
        return str([self.rows(f"select * from {name}") for (name,) in tables])

    def close(self):
        for each in self._databases:
            each.close()
        self._folder.cleanup()


class _Database(Database):
    def __init__(self, server):
        super().__init__(server.url)
        self._server = server
        sqlalchemy.event.listen(
            self._engine, "connect", lambda own, _: own.execute("pragma synchronous = off")
        )

    @contextlib.contextmanager
    def transaction(self, lock=None):
        self._server.reach()
        with super().transaction(lock) as connection:
            yield connection
        self._server.reach()


class SharedVault(MemoryVault):
    """In place of Redis. `tests/library/test_accounts.py` holds the two to the same answers."""

    is_up = True

    def __init__(self):
        super().__init__()
        # Each case that was ever drawn to go out. A flush leaves this, for the audit.
        self.outs = set()

    async def swap(self, account, case, old, new):
        await asyncio.sleep(0.001)
        if not self.is_up:
            raise BucketDown("Redis does not answer")
        held = await super().swap(account, case, old, new)
        if held is new and b"true" in new.draw:
            self.outs.add(case)
        await asyncio.sleep(0.001)
        return held

    def flush(self):
        super().__init__()

    def copy(self):
        """What a replica has. Calling the result fails over to it."""
        kept = copy.deepcopy((self._states, self._draws))
        return lambda: self.__dict__.update(_states=kept[0], _draws=kept[1])


class SharedBucket(MemoryBucket):
    """In place of Redis. `tests/library/test_bucket.py` holds the two to the same answers."""

    is_up = True

    def __init__(self, limits):
        super().__init__(limits)
        # Moments at which no call was waiting or in flight.
        self.quiet_at = []

    async def take(self, *arguments, **options):
        await self._reach()
        if not (self._open or self._group.waiters):
            self.quiet_at.append(host.now())
        return await super().take(*arguments, **options)

    async def settle(self, *arguments):
        await self._reach()
        return await super().settle(*arguments)

    async def ask_tenants(self, reservations):
        await self._reach()
        return await super().ask_tenants(reservations)

    async def _reach(self):
        await asyncio.sleep(0.001)
        if not self.is_up:
            raise BucketDown("Redis does not answer")
