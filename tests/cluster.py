"""Drives real workers as processes, and reads their topics with a client that is not theirs."""

import asyncio
import concurrent.futures
import json
import os
import subprocess
import sys
import textwrap
import urllib.error
import urllib.request
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from aiokafka.admin import AIOKafkaAdminClient
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic
from prometheus_client.parser import text_string_to_metric_families

import launcher
from redraft.broker.kafka.connection import started
from services import free_port, until

ROOT = Path(__file__).parent.parent
ENDS = ("validated", "fallback", "dead-letter")

_PRELUDE = """
import asyncio, os, time
from pydantic import BaseModel, Field
from redraft import *

class Item(BaseModel):
    text: str
    count: int = Field(ge=1)

"""


def document_of(request):
    """The document in a request to the model, for agents without examples. None for a probe."""
    if not is_probe(request):
        return request["messages"][1]["content"].partition("\n\n---\n")[0]
    return None


def is_probe(request):
    return request["messages"][-1]["content"].rpartition("\n")[2] in ("OK", "Reply with OK.")


def is_correction(request):
    return "not valid" in request["messages"][-1]["content"]


def good(request):
    return {"text": (document_of(request) or "")[:100], "count": 1}


def wrong_at_first(request):
    return good(request) | {"count": int(is_correction(request))}


def calls(model):
    return Counter(filter(None, map(document_of, model.requests)))


def texts(ends):
    return sorted(end.json["text"] for end in ends)


def redraft(*arguments, input=None, **settings):
    """Run a command to its end. `settings` are REDRAFT_ variables, named in lower case."""
    return launcher.run(arguments, environment(settings), input, seconds=120)


def environment(settings):
    return os.environ | {f"REDRAFT_{key.upper()}": str(value) for key, value in settings.items()}


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def sum_of(metrics, name, labels):
    """The sum of the samples that have these labels. With none, the test fails."""
    families = text_string_to_metric_families(metrics)
    samples = [each for family in families for each in family.samples if each.name == name]
    values = [each.value for each in samples if labels.items() <= each.labels.items()]
    assert values, f"the worker has no {name} with {labels}"
    return sum(values)


def write_app(folder, name, source="app = App(Agent(NAME, Item))"):
    """An app file in which `NAME`, `Item` and redraft's names are defined."""
    path = folder / f"app_{len(list(folder.glob('app_*')))}.py"
    path.write_text(f"{_PRELUDE}NAME = {name!r}\n{textwrap.dedent(source)}")
    return path


@dataclass
class Seen:
    kind: str
    key: bytes
    value: bytes
    headers: dict

    @property
    def json(self):
        return json.loads(self.value)

    @property
    def id(self):
        return self.headers["redraft-id"].decode()


class Worker:
    def __init__(
        self, app, folder, settings, arguments=(), command=("worker",), release=None, is_cold=False
    ):
        self.port = settings.get("http_port") or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = folder / f"worker-{self.port}.log"
        variables = environment({"http_port": self.port} | settings)
        variables |= release.variables if release else {}
        with self._log.open("w") as log, open(os.devnull) as nothing:
            words, streams = [*command, app, *arguments], (nothing.fileno(), 1, log.fileno())
            if is_cold:
                cold = [sys.executable, "-m", "redraft", *words]
                self.process = subprocess.Popen(cold, env=variables, stderr=log)
            else:
                self.process = launcher.Process(words, variables, *streams)

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        try:
            with urllib.request.urlopen(self.url + path, timeout=5) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as reply:
            return reply.code, reply.read().decode()
        except OSError:
            return None, ""

    def ready(self):
        until(lambda: self.process.poll() is not None or self.get("/readyz")[0] == 200)
        assert self.process.poll() is None, self.log
        return self

    def metric(self, name, **labels):
        return sum_of(self.get("/metrics")[1], name, labels)

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    """One agent's topics on a broker, and its workers."""

    def __init__(self, address, name, folder):
        self.address, self.name, self.folder = address, name, folder
        self.settings = {"broker": address, "partitions": 2, "session_timeout_seconds": 4}
        self.config = {"bootstrap.servers": address, "log_level": 0}
        self.workers = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
            print(*[n for n in worker.log.splitlines() if '"passed"' not in n][-20:], sep="\n")

    def delete_topics(self):
        """Every client's look at the broker takes longer with each topic that it has."""
        admin = AdminClient(self.config)
        if own := [each for each in admin.list_topics(timeout=20).topics if self.name in each]:
            concurrent.futures.wait(admin.delete_topics(own).values(), timeout=20)

    def app(self, *source):
        return write_app(self.folder, self.name, *source)

    def start(self, app=None, release=None, is_cold=False, **settings):
        """A worker of today's code, or of that `release`. A cold one has imported nothing."""
        settings = self.settings | settings
        self.workers.append(
            Worker(app or self.app(), self.folder, settings, release=release, is_cold=is_cold)
        )
        return self.workers[-1]

    def worker(self, app=None, **settings):
        return self.start(app, **settings).ready()

    def screen(self, app, **settings):
        settings = self.settings | settings
        self.workers.append(
            own := Worker(app, self.folder, settings, ("--by", "ana"), ("review", "serve"))
        )
        until(lambda: own.process.poll() is not None or own.get("/healthz")[0] == 200)
        return own

    def waiting(self, count):
        """The messages on `.review`, once there are at least `count`."""
        return until(lambda: len(seen := self.read("review")) >= count and seen)

    def resolve(self, app, *decisions, by="ana"):
        text = "".join(json.dumps(each) + "\n" for each in decisions)
        return self.run("review", "resolve", app, "-", "--by", by, input=text)

    def run(self, *arguments, input=None, **settings):
        return redraft(*arguments, input=input, **self.settings | settings)

    def topic(self, kind):
        return kind if "." in kind else f"{self.name}.{kind}"

    def create(self, kind, partitions=2, config=None):
        admin, topic = AdminClient(self.config), self.topic(kind)
        if topic not in admin.list_topics(timeout=20).topics:
            request = NewTopic(topic, partitions, config=config or {})
            admin.create_topics([request])[topic].result()
            until(lambda: topic in admin.list_topics(timeout=20).topics)

    def delete(self, kind):
        admin, topic = AdminClient(self.config), self.topic(kind)
        admin.delete_topics([topic])[topic].result()
        until(lambda: topic not in admin.list_topics(timeout=20).topics)

    def add_partitions(self, kind, total):
        admin, topic = AdminClient(self.config), self.topic(kind)
        admin.create_partitions([NewPartitions(topic, total)])[topic].result()
        until(lambda: len(admin.list_topics(timeout=20).topics[topic].partitions) == total)

    def expire(self, below):
        """Delete the first messages of the input's first partition, as retention does."""
        admin, cut = AdminClient(self.config), TopicPartition(self.topic("input"), 0, below)
        for done in admin.delete_records([cut]).values():
            done.result()

    def send(self, *values, kind="input", config=None, **fields):
        self.create(kind)
        producer = Producer(self.config | {"message.max.bytes": 2**24} | (config or {}))
        errors = []
        for value in values:
            producer.produce(
                self.topic(kind), value, on_delivery=lambda e, _: errors.append(e), **fields
            )
            while len(producer) > 50_000:
                producer.poll(0.05)
        assert producer.flush(60) == 0
        assert not any(errors)

    def _consumer(self):
        extra = {"group.id": self.name, "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        return Consumer(self.config | extra | {"enable.partition.eof": True})

    def _partitions(self, consumer, kinds):
        known = consumer.list_topics(timeout=20).topics
        topics = [topic for topic in map(self.topic, kinds) if topic in known]
        return [TopicPartition(t, index, -2) for t in topics for index in known[t].partitions]

    def read(self, *kinds):
        """Everything that these topics hold now."""
        consumer = self._consumer()
        wanted = self._partitions(consumer, kinds)
        consumer.assign(wanted)
        left, seen = {(each.topic, each.partition) for each in wanted}, []
        while left:
            message = consumer.poll(30)
            assert message is not None
            if message.error():
                left.discard((message.topic(), message.partition()))
            else:
                kind, headers = message.topic().rpartition(".")[2], dict(message.headers() or ())
                seen.append(Seen(kind, message.key(), message.value(), headers))
        consumer.close()
        return seen

    def ends(self, count, seconds=60):
        """The final messages, once there are at least `count`."""
        return until(lambda: len(seen := self.read(*ENDS)) >= count and seen, seconds)

    def commits(self, *kinds):
        """For each partition: the committed offset and the end offset."""
        consumer = self._consumer()
        found = [
            (max(each.offset, 0), consumer.get_watermark_offsets(each, 20)[1])
            for each in consumer.committed(self._partitions(consumer, kinds), 20)
        ]
        consumer.close()
        return found

    def metadata(self, kind, partition):
        """A commit's metadata. confluent-kafka would read past its end."""

        async def fetch():
            async with started(AIOKafkaAdminClient(bootstrap_servers=self.address)) as admin:
                commits = await admin.list_consumer_group_offsets(self.name)
            return commits.get((self.topic(kind), partition), (0, ""))[1]

        return asyncio.run(fetch())

    def drained(self, seconds=60):
        """Wait until every message that workers read is committed."""

        def is_drained():
            try:
                commits = self.commits("input", "retry", "backoff", "retry")
            except KafkaException:
                return False  # A broker that has just started is not yet the group's coordinator.
            return all(offset == end for offset, end in commits)

        until(lambda: is_drained() and is_drained(), seconds)
