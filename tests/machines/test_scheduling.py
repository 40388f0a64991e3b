"""Whose turn it is, as tables."""

from types import SimpleNamespace

import pytest

from redraft import host
from redraft.broker.values import Batch, Message, TopicPartition
from redraft.correction.faults import Fault
from redraft.ownership.membership import Membership
from redraft.scheduling.check_outage import CheckOutage
from redraft.scheduling.scheduler import Finished, Lane, Scheduler, Unfinished

KEY = TopicPartition("app.input", 0)


class Rig:
    """One owned partition. Each letter of `keys` is a message's key, and also its tenant."""

    def __init__(self, order, keys, capacity=100):
        self.at_limit, self.running = set(), {}
        tenants = SimpleNamespace(
            name_in=lambda headers: headers["team"],
            is_waiting=lambda agent, name, correction: name.decode() in self.at_limit,
        )
        self.membership = Membership(session_seconds=10)
        self.scheduler = Scheduler(self.membership, tenants, lambda key, count: None)
        self.scheduler.add(KEY.topic, Lane("app", lambda: capacity, order))
        [self.partition] = self.membership.assign([KEY], {}, {}, self.scheduler.new_partition).taken
        self.scheduler.recovered(self.partition, 0, len(keys))
        self.messages = [
            Message(KEY.topic, key.encode(), b"text", [("team", key.encode())], 0, offset)
            for offset, key in enumerate(keys)
        ]
        self._start(
            self.scheduler.fetched(self.partition, Batch(0, self.messages, len(keys)), None)
        )

    def do(self, step):
        verb, _, what = step.partition(" ")
        if verb == "wake":
            waiting = self.scheduler.waiting[self.partition]
            turns, to_fetch = self.scheduler.due(waiting)
            for offset, queue in to_fetch.items():
                turns += self.scheduler.wake(waiting, queue, self.messages[offset])
            self._start(turns)
        elif verb == "refill":
            self.at_limit.clear()
        elif verb == "rebalance":
            self.membership.revoke()
        else:
            turn = self.running.pop(int(what))
            self.at_limit |= {turn.message.key.decode()} if verb == "block" else set()
            results = {"finish": Finished(), "release": Unfinished()}
            result = results.get(verb) or Unfinished((turn.message.key, False))
            self._start(self.scheduler.ended(turn, result))

    def _start(self, turns):
        self.running |= {turn.message.offset: turn for turn in turns}


@pytest.mark.parametrize(
    ("order", "keys", "steps", "running"),
    [
        ("as they come", "aab", "", [0, 1, 2]),
        ("by key", "aab", "", [0, 2]),
        ("by key", "aab", "finish 2", [0]),
        ("by key", "aab", "finish 0", [1, 2]),
        ("by key", "aab", "release 0, wake", [0, 2]),
        ("by key", "aab", "block 0, wake", [2]),
        ("by key", "aab", "block 0, refill, wake", [0, 2]),
        ("by key", "aab", "rebalance, finish 0, wake", [2]),
        ("by tenant", "aaab", "", []),
        ("by tenant", "aaab", "wake", [0, 1, 3]),
        ("by tenant", "aaab", "wake, block 0, block 1, wake", [3]),
        ("by tenant", "aaab", "wake, block 0, finish 1, refill, wake", [0, 2, 3]),
    ],
)
def test_turns(order, keys, steps, running):
    rig = Rig(order, keys)
    for step in filter(None, steps.split(", ")):
        rig.do(step)
    assert sorted(rig.running) == sorted(rig.partition.running) == running


def test_a_full_topic_is_not_fetched_and_a_released_message_is_fetched_again():
    rig = Rig("as they come", "abc", capacity=3)
    assert rig.scheduler.wanted() == {}
    rig.do("finish 0")
    assert rig.scheduler.wanted() == {KEY: 3}
    rig.do("release 1")
    assert (rig.scheduler.wanted(), rig.partition.finished.first_unfinished) == ({KEY: 1}, 1)


def test_an_outage_that_a_worker_hears_no_more_of_is_forgotten(monkeypatch):
    outage, now = CheckOutage(), 1000
    monkeypatch.setattr(host, "monotonic", lambda: now)
    step = SimpleNamespace(name="check")
    for origin in "abc":
        outage.note(SimpleNamespace(fault=Fault("check"), step=step, origin=origin))
    now += 100
    assert [outage.admits(), outage.admits()] == [True, False]
    now += 100
    assert [outage.admits(), outage.admits()] == [True, True]
