"""Shares partitions between workers. It moves few, and gives none to a worker that is leaving."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

import pydantic

# By member, its partitions of each topic.
Shares = dict[str, dict[str, list[int]]]


class Subscription(pydantic.BaseModel):
    """What a worker tells the leader."""

    owns: dict[str, list[int]] = {}
    is_leaving: bool = False
    # It has not waited for its calls, so its partitions must go to workers that will.
    has_promised: bool = False
    # The broker did not take its last commit, as after an outage. Another owner would not wait for
    # its calls.
    is_unsaved: bool = False


class Peers(pydantic.BaseModel):
    """What the leader tells every worker. The defaults stand for a leader of an earlier release."""

    count: int = 0
    keep_promises: bool = False
    # Workers of an earlier release were given nothing. The others are to drain and join again.
    must_rejoin: bool = False
    # Unsaved workers kept more than their share. They are to join again, and hand it over properly.
    is_uneven: bool = False


def assign(
    partitions: Mapping[str, Collection[int]],
    subscriptions: Mapping[str, Subscription | None],
    reads: Mapping[str, Collection[str]],
) -> tuple[Shares, Peers]:
    """What the leader decides. A member of an earlier release sends no subscription."""
    members = {id: member for id, member in subscriptions.items() if member}
    is_mixed = len(members) < len(subscriptions)
    must_rejoin = is_mixed and any(member.has_promised for member in members.values())
    if not must_rejoin:
        members = {id: member or Subscription() for id, member in subscriptions.items()}
    read = {topic: partitions[topic] for id in members for topic in reads[id]}
    peers = Peers(count=len(subscriptions), keep_promises=not is_mixed, must_rejoin=must_rejoin)
    shares = share(read, members, reads)
    peers.is_uneven = _give_back(shares, members)
    return shares, peers


def share(
    partitions: Mapping[str, Collection[int]],
    members: Mapping[str, Subscription],
    reads: Mapping[str, Collection[str]],
) -> Shares:
    """Each member's partitions. Those of one topic are spread as evenly as they can be."""
    shares: Shares = defaultdict(dict)
    load: Counter[str] = Counter()
    for topic in sorted(partitions):
        able = [id for id in sorted(members) if topic in reads[id]]
        able = [id for id in able if not members[id].is_leaving] or able
        owns = {id: members[id].owns.get(topic, []) for id in able}
        each, extra = divmod(len(partitions[topic]), len(able))
        able.sort(key=lambda id: (load[id], -len(owns[id])))
        quotas = {id: each + (rank < extra) for rank, id in enumerate(able)}
        free = sorted(partitions[topic])
        for id in able:
            shares[id][topic] = kept = [index for index in free if index in owns[id]][: quotas[id]]
            free = [index for index in free if index not in kept]
        for id in able:
            lacking = quotas[id] - len(shares[id][topic])
            shares[id][topic], free = sorted(shares[id][topic] + free[:lacking]), free[lacking:]
            load[id] += quotas[id]
    return shares


def _give_back(shares: Shares, members: Mapping[str, Subscription]) -> bool:
    """Return to each unsaved member what it alone claims. Whether anything moved."""
    claims: dict[tuple[str, int], list[str]] = defaultdict(list)
    for id, member in members.items():
        for topic, indexes in member.owns.items():
            for index in indexes:
                claims[topic, index].append(id)
    given = [(id, t, at) for id, own in shares.items() for t, each in own.items() for at in each]
    has_moved = False
    for id, topic, index in given:
        match claims[topic, index]:
            case [owner] if owner != id and members[owner].is_unsaved:
                shares[id][topic].remove(index)
                shares[owner][topic] = sorted([*shares[owner].get(topic, []), index])
                has_moved = True
    return has_moved
