"""Asks for topics' ids, which tell a topic from a later one of the same name.

Version 10 of Kafka's Metadata request has them, and this login's rights.
aiokafka stops at version 5.
"""

from collections.abc import Collection
from typing import Any

from aiokafka.errors import TopicAuthorizationFailedError, UnknownTopicOrPartitionError
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    TaggedFields,
)

from redraft.broker.values import DELETED

# Each right's bit in Kafka's `topic_authorized_operations`.
_RIGHTS = {"Read": 3, "Write": 4, "Delete": 6}
_TEXT = CompactString("utf-8")
_NODES = CompactArray(Int32)
_ID = (("id_high", Int64), ("id_low", Int64))
_TAGS = ("tags", TaggedFields)


class _Response(Response):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    SCHEMA = Schema(
        ("throttle_ms", Int32),
        ("brokers", CompactArray(
            ("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS,
        )),
        ("cluster", _TEXT),
        ("controller", Int32),
        ("topics", CompactArray(
            ("error", Int16), ("name", _TEXT), *_ID, ("is_internal", Boolean),
            ("partitions", CompactArray(
                ("error", Int16), ("index", Int32), ("leader", Int32), ("epoch", Int32),
                ("replicas", _NODES), ("in_sync", _NODES), ("offline", _NODES), _TAGS,
            )),
            ("rights", Int32), _TAGS,
        )),
    )  # fmt: skip


class _Struct(RequestStruct):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _Response
    SCHEMA = Schema(
        ("topics", CompactArray(*_ID, ("name", _TEXT), _TAGS)),
        ("creates", Boolean),
        ("cluster_rights", Boolean),
        ("topic_rights", Boolean),
        _TAGS,
    )


class TopicIdsRequest(Request[_Struct]):  # type: ignore[misc]
    """Sending it raises `NotImplementedError` if the broker is older than Kafka 2.8."""

    API_KEY = 3

    def __init__(self, topics: Collection[str], *, with_rights: bool = False) -> None:
        self._topics, self._with_rights = topics, with_rights

    def build(self, struct: type[_Struct]) -> _Struct:
        return struct(
            [(0, 0, topic, {}) for topic in self._topics], False, False, self._with_rights, {}
        )


def rights_in(response: Any) -> dict[str, set[str]]:
    """A topic that is missing, or whose rights the broker does not tell, is left out."""
    rights = {}
    for error, name, *_, bits, _ in response.topics:
        if error == TopicAuthorizationFailedError.errno:
            rights[name] = set[str]()
        elif not error and bits > 0:
            rights[name] = {right for right, bit in _RIGHTS.items() if bits >> bit & 1}
    return rights


def ids_in(response: Any) -> dict[str, str]:
    """Half of each id, which is enough. A topic that the broker cannot tell of is left out."""
    ids = {}
    for error, name, _, low, *_ in response.topics:
        if error == UnknownTopicOrPartitionError.errno:
            ids[name] = DELETED
        elif low:
            ids[name] = f"{low % 2**64:x}"
    return ids
