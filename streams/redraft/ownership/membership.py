"""A worker's standing in its consumer group, and the partitions that it is assigned.

    joining   It waits for an assignment. The broker would refuse its commits.
    settled   It has its assignment.
    revoking  A rebalance has begun. The broker still takes its last commit.

A worker may be stopping in any of them. It then takes no new partition.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from redraft import host
from redraft.broker.assignor import Subscription
from redraft.broker.values import DELETED, Commit, TopicPartition
from redraft.ownership.partition import Partition

State = Literal["joining", "settled", "revoking"]
NewPartition = Callable[[TopicPartition, Commit | None, str], Partition]

_SILENCE_SECONDS = 1.5


@dataclass(frozen=True, slots=True)
class Reassignment:
    taken: list[Partition] = field(default_factory=list)
    # Those that are now lost or orphaned.
    gone: list[Partition] = field(default_factory=list)


class Membership:
    def __init__(self, session_seconds: float) -> None:
        self.state: State = "joining"
        self.partitions: dict[TopicPartition, Partition] = {}
        # When the drain is over, once the worker is stopping. Times are by `host.monotonic`.
        self.stop_at: float | None = None
        # When the latest confirmed commit was sent. The group cannot drop the worker any sooner.
        self.contact_at = host.monotonic()
        self.session_seconds = session_seconds
        self._heard_at = self.contact_at
        # Whether a rebalance has begun, and the broker has not confirmed the last commit.
        self.is_unsaved = False

    @property
    def is_settled(self) -> bool:
        return self.state == "settled"

    @property
    def may_commit(self) -> bool:
        return self.state != "joining"

    @property
    def is_stopping(self) -> bool:
        return self.stop_at is not None

    @property
    def is_in_contact(self) -> bool:
        """False once the partitions may soon be another worker's, as after a long pause."""
        return host.monotonic() - self.contact_at < self.session_seconds * 0.75

    @property
    def is_in_group(self) -> bool:
        return self.is_settled and self.is_in_contact

    @property
    def broker_answers(self) -> bool:
        return host.monotonic() - self._heard_at < _SILENCE_SECONDS

    def subscription(self) -> Subscription:
        """The group's own thread calls this, so it works on a copy."""
        partitions, owns = list(self.partitions.values()), defaultdict(list)
        for each in partitions:
            owns[each.key.topic].append(each.key.partition)
        has_promised = any(each.promised.offsets for each in partitions)
        return Subscription(
            owns=owns,
            is_leaving=self.is_stopping,
            has_promised=has_promised,
            is_unsaved=self.is_unsaved,
        )

    # The events.

    def heard(self) -> None:
        """The broker has answered something."""
        self._heard_at = host.monotonic()

    def confirmed(self, sent_at: float) -> None:
        """The broker has taken a commit."""
        self.contact_at = max(self.contact_at, sent_at)
        self.heard()

    def stop(self, drain_seconds: float) -> None:
        self.stop_at = host.monotonic() + drain_seconds

    def revoke(self) -> None:
        if self.state == "settled":
            self.state, self.is_unsaved = "revoking", True

    def leave(self) -> None:
        """The last commit of this generation is being sent."""
        self.state = "joining"

    def assign(
        self,
        keys: Sequence[TopicPartition],
        commits: Mapping[TopicPartition, Commit],
        topic_ids: Mapping[str, str],
        new_partition: NewPartition,
    ) -> Reassignment:
        before, self.partitions, change = dict(self.partitions), {}, Reassignment()
        may_have_been_dropped = host.monotonic() - self.contact_at > self.session_seconds
        for key in keys:
            commit, topic_id = commits.get(key), topic_ids.get(key.topic, "")
            if key in before and before[key].is_last_owner_in(commit, topic_id):
                self.partitions[key] = before.pop(key)
                self.partitions[key].keep(was_dropped=may_have_been_dropped)
            elif topic_id != DELETED and not self.is_stopping:
                self.partitions[key] = new_partition(key, commit, topic_id)
                change.taken.append(self.partitions[key])
        # These were deleted after the group had shared their partitions out.
        shared_out = {key.topic for key in keys if topic_ids.get(key.topic) == DELETED}
        for each in before.values():
            is_there = each.topic_id in ("", topic_ids.get(each.key.topic, each.topic_id))
            has_moved = each.key.topic in shared_out and each.key not in keys
            # If the group dropped this worker, another may have finished its messages. So they are
            # lost and not orphaned, even if their topic is gone.
            if is_there or has_moved or may_have_been_dropped:
                each.lose()
            else:
                each.orphan()
            change.gone.append(each)
        self.state, self.contact_at, self.is_unsaved = "settled", host.monotonic(), False
        return change

    def start_again(self, partition: Partition, new_partition: NewPartition) -> Reassignment:
        """Its log is shorter than it was: the broker lost messages, or has no ids for topics."""
        partition.orphan()
        self.partitions[partition.key] = new = new_partition(
            partition.key, None, partition.topic_id
        )
        return Reassignment([new], [partition])
