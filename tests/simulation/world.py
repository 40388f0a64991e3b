"""Everything in one run. Its methods are plain calls, and time passes only inside them."""

import asyncio
import itertools
import logging

from prometheus_client import generate_latest
from pydantic import BaseModel, Field

from cluster import ENDS, Seen, sum_of
from redraft import Agent, App, Workflow
from redraft.app import plans
from redraft.broker.errors import BrokerError
from redraft.broker.values import Message, TopicPartition, partitions_of
from redraft.budget.budget import limits
from redraft.engine.runtime import Services
from redraft.ops import page
from redraft.ops.watch import Watch
from redraft.settings import Settings
from redraft.worker.worker import Worker
from redraft_validators import SetupError
from simulation.broker import SimulatedBroker
from simulation.cluster import Cluster
from simulation.loop import PROCESS, VirtualLoop
from simulation.outside import ArchiveServer, MemoryStore, Model, Places, SharedBucket, SharedVault

_SHOWN = ("trace_id", "step", "attempt", "result", "status", "error_type", "partitions", "topic")


class Item(BaseModel):
    text: str
    count: int = Field(ge=1)


class Node:
    """One worker's process."""

    def __init__(self, world, app, settings, has_redis):
        self.process = world.loop.process(f"worker-{len(world.workers) + 1}")
        self.name = self.process.name
        self.process.log = []
        # When it was killed, paused or cut off. Only then may it lose what it has paid for.
        self.struck_at = []
        self.stopped_at = float("inf")
        self.failure = self.watch = None
        self.places = Places()
        self._world = world
        self._stop = asyncio.Event()
        self._running = self.process.spawn(self._serve(app, settings, has_redis))

    async def _serve(self, app, settings, has_redis):
        world = self._world
        if has_redis and not world.bucket:
            world.bucket = SharedBucket(limits(settings))
        store = world.store if settings.document_store else None
        bucket = world.bucket if has_redis else None
        database = world.archive.connect() if settings.archive else None
        services = Services(lambda *_, **__: world.model, store, bucket, world.vault, database)
        broker = SimulatedBroker(world.cluster, settings, self.name)
        try:
            self.worker = Worker(app.name, plans(app).values(), settings, broker, None, services)
            self.worker.name, self.worker.runtime.tracing = self.name, self.places
            self.watch = Watch(self.worker)
            await self.worker.prepare(is_named=app._is_named)
            watching = asyncio.create_task(self.watch.run())
            await self.worker.run(self._stop)
            self.failure = self.worker.failure or (watching.done() and repr(watching.exception()))
        except (SetupError, BrokerError) as error:
            self.failure = str(error)
        except Exception as error:
            world.loop.errors.append({"message": f"{self.name} raised", "exception": error})
        world.note(f"exits: {self.failure}" if self.failure else "exits")
        self.process.kill()

    @property
    def is_alive(self):
        return self.process.state != "dead"

    @property
    def log(self):
        return "\n".join(self.process.log)

    @property
    def unready(self):
        return self._world.inside(lambda: self.watch.unready) if self.watch else "starting"

    def verdict(self, agent=None):
        """What its page says."""
        plan = next(each for each in self.worker.plans if each.name == (agent or self._world.name))
        context = self._world.loop.context.copy()
        return context.run(page.verdict, self.watch, plan)

    @property
    def unfinished(self):
        return self.worker.unfinished if self.watch else 0

    @property
    def partitions(self):
        return len(self.worker.membership.partitions)

    def ready(self):
        self._world.until(lambda: not self.is_alive or not self.unready)
        assert self.is_alive, self.failure
        return self

    def metric(self, name, **labels):
        text = self._world.inside(lambda: generate_latest(self.watch.metrics.registry))
        return sum_of(text.decode(), name, labels)

    @property
    def is_stopping(self):
        return self.stopped_at < float("inf")

    def terminate(self):
        self._world.note(f"{self.name} gets SIGTERM")
        self.stopped_at = min(self.stopped_at, self._world.now())
        self._stop.set()

    def stop(self):
        """Its failure, if it had one."""
        self.terminate()
        self._world.until(lambda: not self.is_alive, 1000)
        return self.failure or None

    def kill(self):
        self._strike("is killed", self.process.kill)

    def pause(self):
        self._strike("is paused", self.process.pause)

    def resume(self):
        self._strike("goes on", self.process.resume)

    def _strike(self, said, how):
        self._world.note(f"{self.name} {said}")
        self.struck_at.append(self._world.loop.now())
        how()


class World(logging.Handler):
    """Use it in a `with` block. It is also the handler of the workers' logs."""

    def __init__(self, seed=0, name="app"):
        super().__init__()
        self.name = name
        self.loop = VirtualLoop(seed)
        self.trace = []
        self.cluster = Cluster(self.loop, self.note)
        self.model, self.store, self.bucket = Model(self.loop), MemoryStore(), None
        self.vault, self.archive = SharedVault(), ArchiveServer(seed)
        self.workers = []
        self.settings = {"partitions": 2, "session_timeout_seconds": 6}
        self._settings_made = {}
        self._began_at = self.loop.time()
        self._clients = itertools.count(1)

    def __enter__(self):
        self._logger = logger = logging.getLogger("redraft")
        self._before = logger.level, logger.propagate
        logger.setLevel(logging.INFO)
        logger.propagate = False
        logger.addHandler(self)
        return self

    def __exit__(self, *_):
        trace, errors = list(self.trace), list(self.loop.errors)
        self.loop.close()
        self.archive.close()
        self.trace, self.loop.errors = trace, errors
        self._logger.removeHandler(self)
        self._logger.setLevel(self._before[0])
        self._logger.propagate = self._before[1]

    def note(self, text):
        who = getattr(PROCESS.get(), "name", "")
        self.trace.append(f"{self.loop.time() - self._began_at:9.3f}  {who:10} {text}")

    def emit(self, record):
        facts = [f"{key}={value}" for key in _SHOWN if (value := getattr(record, key, None))]
        error = f"({record.exc_info[1]!r})" if record.exc_info else ""
        self.note(line := " ".join([record.getMessage(), *facts, error]).strip())
        getattr(PROCESS.get(), "log", []).append(line)

    # Time.

    def sleep(self, seconds):
        self.loop.run(seconds)

    def now(self):
        return self.loop.now()

    def until(self, holds, seconds=120):
        """What `holds` returns, once that is true. It is asked ten times in a second."""
        for _ in range(int(seconds * 10)):
            if found := holds():
                return found
            self.sleep(0.1)
        raise AssertionError(f"it did not hold within {seconds} s")

    def run(self, work, seconds=600):
        """The result of a coroutine that runs as a command would."""
        task = self.loop.process("command").spawn(work)
        self.loop.run(seconds, until=task.done)
        return task.result()

    def inside(self, function):
        """The result of a function that reads the clock."""
        return self.loop.context.run(function)

    # Workers.

    def settings_with(self, **settings):
        usual = {"OPENAI_BASE_URL": Model.base_url, "OPENAI_API_KEY": "scripted-key"}
        given = usual | self.settings | settings
        # Making them would be a seventh of a seed's time.
        if (key := repr(given)) not in self._settings_made:
            self._settings_made[key] = Settings(_env_file=None, model="scripted", **given)
        return self._settings_made[key]

    def broker(self):
        return SimulatedBroker(self.cluster, self.settings_with(), f"client-{next(self._clients)}")

    def use_archive(self):
        self.settings["archive"] = self.archive.url

    def agent(self, **options):
        return lambda: App(Agent(self.name, Item, **options))

    def workflow(self, *steps, **options):
        return lambda: App(Workflow(self.name, *steps, **options))

    def start(self, app=None, *, redis=False, **settings):
        """`app` makes the app, since no two processes share one."""
        made = (app or self.agent())()
        self.workers.append(node := Node(self, made, self.settings_with(**settings), redis))
        self.note(f"{node.name} starts")
        return node

    def worker(self, app=None, **settings):
        return self.start(app, **settings).ready()

    def supervise(self, app, until, **settings):
        """Start a worker, and another each time that it dies. Returns how many died."""
        first = len(self.workers)
        while not until():
            assert len(self.workers) < first + 20
            node = self.start(app, **settings)
            self.until(lambda node=node: not node.is_alive or until())
        return sum(not node.is_alive for node in self.workers[first:])

    async def crash(self):
        """For user code: the process that runs it dies there and then."""
        next(each for each in self.workers if each.process is PROCESS.get()).kill()
        await asyncio.Event().wait()

    # Topics. A `kind` is a suffix of the agent's name, or else a whole name with a dot in it.

    def topic(self, kind):
        return kind if "." in kind else f"{self.name}.{kind}"

    def key(self, kind, partition=0):
        return TopicPartition(self.topic(kind), partition)

    def create(self, kind, partitions=2, config=()):
        self.cluster.create(self.topic(kind), partitions, config)

    def delete(self, kind):
        self.cluster.delete(self.topic(kind))

    def add_partitions(self, kind, total):
        self.cluster.add_partitions(self.topic(kind), total)

    def expire(self, below):
        """Delete the first messages of the input's first partition, as retention does."""
        self.cluster.expire(self.key("input"), below)

    def send(self, *values, kind="input", key=None, headers=(), partition=None):
        self.create(kind, self.settings["partitions"])
        headers = [(name, _bytes(value)) for name, value in dict(headers).items()]
        for value in values:
            message = Message(self.topic(kind), _bytes(key), _bytes(value), headers)
            self.cluster.append(message, partition=partition)

    def read(self, *kinds):
        """All that was ever written to these topics, in the order of writing."""
        topics = {self.topic(kind) for kind in kinds}
        return [
            Seen(each.topic.rpartition(".")[2], each.key, each.value, dict(each.headers))
            for each in (write.message for write in self.cluster.history)
            if each.topic in topics
        ]

    def ends(self, count, seconds=120):
        """The final messages, once there are at least `count`."""
        topics, history = {self.topic(kind) for kind in ENDS}, self.cluster.history
        self.until(lambda: sum(each.message.topic in topics for each in history) >= count, seconds)
        return self.read(*ENDS)

    def commits(self, *kinds):
        """For each partition: the committed offset and the end offset."""
        commits = self.cluster.group(self.name).commits
        return [
            (commits.get((topic, at), (0,))[0], log.end)
            for topic in map(self.topic, kinds)
            if topic in self.cluster.topics
            for at, log in enumerate(self.cluster.topics[topic].logs)
        ]

    def pass_a_week(self):
        """With no worker running: outputs and the group's offsets expire."""
        self.sleep(7 * 86400)
        self.cluster.group(self.name).commits.clear()
        self.expire_all("validated", "fallback")

    def expire_all(self, *kinds):
        for key in partitions_of(self.cluster.counts(), list(map(self.topic, kinds))):
            self.cluster.expire(key, self.cluster.log(key).end)

    def held(self, kind):
        """How many messages the topic holds now."""
        return sum(len(log.messages) for log in self.cluster.topics[self.topic(kind)].logs)

    def freeze_commits(self, is_frozen=True):
        """Commits are confirmed and not kept, so a kill falls after outputs that none counts."""
        self.cluster.group(self.name).is_frozen = is_frozen

    def drained(self, seconds=120):
        """Wait until every message that workers read is committed."""
        kinds = "input", "raw", "retry", "backoff"
        self.until(lambda: all(offset == end for offset, end in self.commits(*kinds)), seconds)


def _bytes(value):
    return value.encode() if isinstance(value, str) else value
