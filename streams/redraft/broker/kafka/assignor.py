"""Our assignor, as aiokafka calls one.

It goes by the name of the only assignor that earlier releases offer, so that they can share a
group. Their members say nothing of themselves, and their leader says nothing of the group.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import pydantic
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)

from redraft.broker.assignor import Peers, Subscription, assign
from redraft.broker.member import Member

M = TypeVar("M", bound=pydantic.BaseModel)


class Assignor:
    name = "roundrobin"

    def __init__(self, member: Member) -> None:
        self._member = member

    def metadata(self, topics: Iterable[str]) -> Any:
        said = self._member.listener.subscription().model_dump_json().encode()
        return ConsumerProtocolMemberMetadata(0, sorted(topics), said)

    def on_assignment(self, assignment: Any) -> None:
        self._member.peers = _read(Peers, assignment.user_data) or Peers()

    def assign(self, cluster: Any, joined: Mapping[str, Any]) -> dict[str, Any]:
        reads = {id: each.subscription for id, each in joined.items()}
        partitions = {
            topic: cluster.partitions_for_topic(topic) or ()
            for topics in reads.values()
            for topic in topics
        }
        said = {id: _read(Subscription, each.user_data) for id, each in joined.items()}
        shares, peers = assign(partitions, said, reads)
        return {
            id: ConsumerProtocolMemberAssignment(
                0, sorted(shares.get(id, {}).items()), peers.model_dump_json().encode()
            )
            for id in joined
        }


def _read(kind: type[M], data: bytes | None) -> M | None:
    try:
        return kind.model_validate_json(data or b"")
    except pydantic.ValidationError:
        return None
