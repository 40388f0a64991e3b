"""An agent's topics: their names, and making those that are missing."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from redraft import host
from redraft.kafka import connection
from redraft.settings import Settings
from redraft_validators import SetupError

WORK = ("input", "retry", "backoff")
ENDS = ("validated", "fallback", "dead-letter")
# Only an app with tenants has it.
PARKED = "parked"
# Only an agent whose source has a `start` has it.
STARTS = "starts"
# Only an agent that has `review`, or whose dead letters a person has resolved, has them.
REVIEWS = ("review", "reviewed")
KINDS = (*WORK, PARKED, *ENDS, *REVIEWS)

_COMPACTED = {"cleanup.policy": "compact"}
# Compaction is for erasing. A day bounds how long it may put that off.
_KEPT = _COMPACTED | {"retention.ms": "-1", "max.compaction.lag.ms": "86400000"}
_CONFIGS = {
    **dict.fromkeys(REVIEWS, _KEPT),
    "dead-letter": {"retention.ms": "-1"},
    PARKED: {"retention.ms": "-1", "retention.bytes": "-1"},
    "replayed": _COMPACTED,
    STARTS: {"retention.ms": "-1"},
}
_BROKERS_DEFAULT = -1
_CREATING_SECONDS = 30
# A command may be started together with the worker that makes its topics.
_STARTING_SECONDS = 6


def names(agent: str, kinds: Iterable[str] = (*WORK, *ENDS, "replayed")) -> list[str]:
    return [f"{agent}.{kind}" for kind in kinds]


def kind_of(agent: str, topic: str) -> str:
    """The suffix of one of the agent's topics. Its `source` goes by its own name."""
    return next((kind for kind in KINDS if topic == f"{agent}.{kind}"), topic)


async def partition_counts(admin: AIOKafkaAdminClient) -> dict[str, int]:
    # Asking about topics by name would have some brokers create them, with the wrong settings.
    described = await admin.describe_topics()
    return {each["topic"]: len(each["partitions"]) for each in described if each["partitions"]}


async def ensure(
    settings: Settings,
    wanted: Sequence[str],
    *,
    existing: Sequence[str] = (),
    compacted_like: Mapping[str, str] = {},
    on_create: Callable[[], None] = lambda: None,
) -> dict[str, int]:
    """Create those of `wanted` that are missing, and return every topic's number of partitions.

    The `existing` topics are someone else's to create, so a missing one is an error. A topic
    that is `compacted_like` another is created compacted if that one is.
    """
    await connection.require_broker(settings)
    async with connection.started(AIOKafkaAdminClient(**connection.options(settings))) as admin:
        counts = await _await_topics(admin, existing, _STARTING_SECONDS)
        if absent := [topic for topic in existing if topic not in counts]:
            raise SetupError(
                f"the broker has no topic {absent[0]}: check the name, or start what makes it"
            )
        if missing := [topic for topic in wanted if topic not in counts]:
            compacted = [
                topic
                for topic in missing
                if topic in compacted_like and await _is_compacted(admin, compacted_like[topic])
            ]
            await _create(admin, missing, settings.partitions, compacted)
            on_create()
            counts = await _await_topics(admin, missing, _CREATING_SECONDS)
    if hidden := [topic for topic in missing if topic not in counts]:
        raise SetupError(f"the broker does not show {', '.join(hidden)}: check this login's rights")
    return counts


async def _await_topics(
    admin: AIOKafkaAdminClient, wanted: Sequence[str], seconds: float
) -> dict[str, int]:
    deadline = host.monotonic() + seconds
    while True:
        counts = await partition_counts(admin)
        if all(topic in counts for topic in wanted) or host.monotonic() > deadline:
            return counts
        await asyncio.sleep(0.1)


async def _is_compacted(admin: AIOKafkaAdminClient, topic: str) -> bool:
    asked = ConfigResource(ConfigResourceType.TOPIC, topic, {"cleanup.policy": None})
    # A login may not be allowed to ask.
    with contextlib.suppress(errors.KafkaError, NotImplementedError):
        for response in await admin.describe_configs([asked]):
            for *_, entries in response.resources:
                return any("compact" in (value or "") for _, value, *_ in entries)
    return False


async def _create(
    admin: AIOKafkaAdminClient, missing: list[str], partitions: int, compacted: Sequence[str]
) -> None:
    cluster = await admin.describe_cluster()
    if cluster["controller_id"] not in [broker["node_id"] for broker in cluster["brokers"]]:
        # The embedded broker has no controller, and creates a topic that is asked about.
        await admin.describe_topics(missing)
        return
    requests = []
    for topic in missing:
        kind = topic.rpartition(".")[2]
        configs = _COMPACTED if topic in compacted else _CONFIGS.get(kind)
        count = 1 if kind in ("replayed", STARTS, *REVIEWS) else partitions
        request = NewTopic(topic, count, 1, topic_configs=configs)
        # The constructor refuses this value, which the protocol allows.
        request.replication_factor = _BROKERS_DEFAULT
        requests.append(request)
    response = await admin.create_topics(requests)
    for topic, code, *said in response.topic_errors:
        if code not in (0, errors.TopicAlreadyExistsError.errno):
            why = ": ".join(filter(None, [errors.for_code(code).__name__, *said[:1]]))
            raise SetupError(
                f"the broker would not create {topic} ({why}): "
                f"have an administrator create {', '.join(missing)}"
            )
