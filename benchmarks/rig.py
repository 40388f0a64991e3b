"""What the benchmarks share: a broker, Redis, the scripted server and workers, all on loopback."""

import contextlib
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parent.parent
RELEASES = ("c5c957b", "5fe1741")
# Give each a port of its own to run two benchmarks at once.
KAFKA_PORT = int(os.environ.get("BENCH_KAFKA_PORT", 19292))
BROKER = f"127.0.0.1:{KAFKA_PORT}"
CLIENT = {"bootstrap.servers": BROKER, "log_level": 0}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition: Callable[[], Any], seconds: float = 120) -> Any:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s")
        time.sleep(0.2)
    return value


def get(url: str, trust: ssl.SSLContext | None = None) -> str:
    """The reply's text, or "" if there is none or it is an error."""
    try:
        with urllib.request.urlopen(url, timeout=60, context=trust) as reply:
            return reply.read().decode()
    except OSError:
        return ""


def kafka(action: str) -> None:
    environment = os.environ | {"KAFKA_PORT": str(KAFKA_PORT)}
    subprocess.run([ROOT / "scripts/kafka.sh", action], env=environment, check=True)


@contextlib.contextmanager
def own_kafka() -> Iterator[None]:
    kafka("start")
    try:
        yield
    finally:
        kafka("stop")
        shutil.rmtree(ROOT / f".services/kafka-{KAFKA_PORT}")


def publish(topic: str, documents: Iterable[tuple[str, str]], partition: int = -1) -> None:
    admin = AdminClient(CLIENT)
    if topic not in admin.list_topics(timeout=30).topics:
        admin.create_topics([NewTopic(topic, 12)])[topic].result()
    until(lambda: topic in admin.list_topics(timeout=30).topics)
    producer = Producer(CLIENT | {"linger.ms": 20, "enable.idempotence": True})
    for id, text in documents:
        headers = {"redraft-id": id}
        if tenant := re.match(r"Tenant (\w+)", text):
            headers["tenant"] = tenant[1]
        producer.produce(topic, text, id, partition, headers=headers)
        while len(producer) > 50_000:
            producer.poll(0.05)
    if producer.flush(120):
        raise TimeoutError("the broker did not take every document")


def _partitions(consumer: Consumer, topics: Iterable[str]) -> list[TopicPartition]:
    known = consumer.list_topics(timeout=60).topics
    return [TopicPartition(t, index, -2) for t in topics for index in known[t].partitions]


def read(*topics: str) -> Iterator[Message]:
    """What the topics hold, by a client that shares no code with the worker."""
    with Consumer(CLIENT | {"group.id": "audit", "enable.partition.eof": True}) as consumer:
        consumer.assign(wanted := _partitions(consumer, topics))
        left = {(each.topic, each.partition) for each in wanted}
        while left:
            if (message := consumer.poll(60)) is None:
                raise TimeoutError("the broker went quiet")
            if message.error():
                left.discard((message.topic(), message.partition()))
            else:
                yield message


def is_drained(name: str, *others: str, more: Iterable[str] = ()) -> bool:
    """Whether the group `name` has finished the topics of that agent and the others."""
    topics = [
        f"{each}.{kind}" for each in (name, *others) for kind in ("input", "retry", "backoff")
    ] + list(more)
    with Consumer(CLIENT | {"group.id": name}) as consumer:
        try:
            commits = consumer.committed(_partitions(consumer, topics), 60)
            ends = [consumer.get_watermark_offsets(commit, 60)[1] for commit in commits]
        except KafkaException:
            return False  # A broker that has just started is not yet the group's coordinator.
        return [max(commit.offset, 0) for commit in commits] == ends


class Worker:
    def __init__(self, process: subprocess.Popen[bytes], port: int, key: str) -> None:
        self.process = process
        self.url = f"http://127.0.0.1:{port}"
        # Its API key, by which the scripted server's bill tells the workers apart.
        self.key = key

    def ready(self) -> "Worker":
        try:
            until(lambda: get(f"{self.url}/readyz"))
        except TimeoutError as error:
            error.add_note(f"{self.key} is not ready. Its exit status is {self.process.poll()}.")
            raise
        return self

    def metric(self, name: str) -> float:
        families = text_string_to_metric_families(get(f"{self.url}/metrics"))
        return sum(s.value for family in families for s in family.samples if s.name == name)


class Rig(contextlib.ExitStack):
    """Starts processes, and ends them all."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.model_url = ""
        self._trust: ssl.SSLContext | None = None
        self.redis_url = f"redis://127.0.0.1:{free_port()}"
        self._redis: subprocess.Popen[bytes] | None = None

    def spawn(self, *command: Any, **options: Any) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(list(map(str, command)), cwd=ROOT, **options)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def start_model(self, *arguments: Any, scheme: str = "http") -> None:
        port = free_port()
        if scheme == "https":
            arguments += ("--tls", self._certify())
        self.spawn(sys.executable, "-m", "benchmarks.scripted", "--port", port, *arguments)
        self.model_url = f"{scheme}://127.0.0.1:{port}"
        until(lambda: get(f"{self.model_url}/stats", self._trust))

    def _certify(self) -> Path:
        """Make the model's key and certificate, which this rig and its workers then trust."""
        pem = self.folder / "model.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=model"
        options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
        subprocess.run(["openssl", *request.split(), *options], check=True, capture_output=True)
        self._trust = ssl.create_default_context(cafile=pem)
        return pem

    def ask_model(self, path: str) -> Any:
        return json.loads(get(f"{self.model_url}/{path}", self._trust))

    def stop_redis(self) -> None:
        if self._redis:
            self._redis.kill()
            self._redis.wait()

    def start_redis(self) -> None:
        port = self.redis_url.rpartition(":")[2]
        options = ["--dir", self.folder, "--appendonly", "yes", "--save", ""]
        self._redis = self.spawn(
            "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            port,
            *options,
            stdout=subprocess.DEVNULL,
        )

    def logged_at(self, worker: Worker, event: str) -> float:
        lines = map(json.loads, (self.folder / f"{worker.key}.log").read_text().splitlines())
        first = next(line for line in lines if line["event"] == event)
        return datetime.fromisoformat(first["time"]).timestamp()

    def checkout(self, commit: str) -> str:
        """The `PYTHONPATH` under which a worker runs that commit's code."""
        folders = ("streams", "validators")
        archive = subprocess.check_output(["git", "archive", commit, *folders], cwd=ROOT)
        (own := self.folder / commit).mkdir(exist_ok=True)
        subprocess.run(["tar", "x", "-C", own], input=archive, check=True)
        return os.pathsep.join(str(own / each) for each in folders)

    def contenders(self) -> list[tuple[str, str]]:
        """Today's code and each release's, as a title and what `worker` takes for `code`."""
        return [("today", ""), *((commit, self.checkout(commit)) for commit in RELEASES)]

    def worker(
        self,
        name: str,
        *,
        app: str = "benchmarks.app",
        broken: str = "",
        code: str = "",
        **settings: Any,
    ) -> Worker:
        port = free_port()
        key = f"worker-{port}"
        own = {
            "broker": BROKER,
            "http_port": port,
            "model": "scripted",
            "failover": "[]",
        } | settings
        environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith("REDRAFT_")},
            **{f"REDRAFT_{k.upper()}": str(v) for k, v in own.items()},
            "OPENAI_BASE_URL": f"{self.model_url}/v1",
            "OPENAI_API_KEY": key,
            "AGENT_NAME": name,
            "EFFECTS": str(self.folder),
            "BROKEN": broken,
            "PYTHONPATH": code,
        }
        if self._trust:
            environment["SSL_CERT_FILE"] = str(self.folder / "model.pem")
        log = self.enter_context((self.folder / f"{key}.log").open("w"))
        command = [
            sys.executable,
            "-m",
            "benchmarks.broken" if broken else "redraft",
            "worker",
            app,
        ]
        return Worker(self.spawn(*command, env=environment, stderr=log), port, key)
