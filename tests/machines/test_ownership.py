"""The state machines of `redraft.ownership`, as tables. The architecture shows the same."""

import pytest

from redraft import host
from redraft.broker.values import DELETED, Commit, TopicPartition
from redraft.formats.checkpoint import Checkpoint, Handover, Note
from redraft.formats.output_offsets import OutputOffsets
from redraft.ownership.membership import Membership
from redraft.ownership.partition import Partition, Running
from redraft.ownership.poison import Poison

KEY = TopicPartition("app.input", 0)
EVENTS = {
    "recover": lambda partition: partition.recover(0, 100, 10, 0),
    "commit": lambda partition: partition.committed(partition.version),
    "release": Partition.release,
    "keep": Partition.keep,
    "lose": Partition.lose,
    "orphan": Partition.orphan,
}


def new(key=KEY, commit=None, topic_id="id"):
    return Partition(key, "app", "as they come", commit, topic_id)


def after(events, partition=None):
    partition = partition or new()
    for event in events.split():
        EVENTS[event](partition)
    return partition


def outputs(end):
    return OutputOffsets("app", {TopicPartition("app.validated", 0): end})


def commit_of(partition, promise_seconds=0):
    return partition.checkpoint(Note(), outputs(50), promise_seconds).as_commit()


@pytest.mark.parametrize(
    ("events", "state", "may_start", "may_write"),
    [
        ("", "recovering", False, False),
        ("commit", "recovering", False, False),
        ("recover", "claiming", False, False),
        ("recover commit", "owned", True, True),
        ("recover release commit", "released", False, False),
        ("recover commit release", "released", False, False),
        ("recover commit release keep", "claiming", False, False),
        ("recover commit release keep commit", "owned", True, True),
        ("recover commit release lose commit", "lost", False, False),
        ("recover commit orphan", "orphaned", True, True),
    ],
)
def test_a_partition(events, state, may_start, may_write):
    partition = after(events)
    assert (partition.state, partition.may_start()) == (state, may_start)
    assert partition.may_write(0, is_in_contact=True) == may_write
    assert partition.may_write(0, is_in_contact=False) == (state == "orphaned")


@pytest.mark.parametrize("events", ["release", "keep", "lose keep", "orphan recover"])
def test_an_event_that_cannot_happen_is_a_bug(events):
    with pytest.raises(KeyError):
        after(events)


def test_a_commit_that_was_sent_before_a_claim_does_not_confirm_it():
    partition = after("recover commit")
    sent = partition.needs_commit()
    after("keep", partition).committed(sent)
    assert partition.state == "claiming"


def test_only_hops_that_have_begun_are_promised_and_only_for_a_time():
    old = after("recover commit")
    old.running |= {0: Running(0, has_started=True), 1: Running(0)}
    last = commit_of(after("release", old), promise_seconds=60)
    old.promise(last, until=host.monotonic() + 60)
    old.lose()
    assert [old.may_write(at, is_in_contact=False) for at in (0, 1)] == [True, False]
    old.promise(last, until=host.monotonic())
    assert not old.may_write(0, is_in_contact=True)

    successor = after("recover", new(commit=last))
    assert (successor.awaited.offsets, successor.poison.standing(0)) == (((0, 1),), "new")
    successor.stop_awaiting()
    assert [successor.poison.standing(at) for at in (0, 1)] == ["rerun", "new"]


def test_a_commit_points_at_the_outputs_from_before_its_oldest_unconfirmed_write():
    partition = after("recover commit")
    partition.running[0] = Running(0, is_writing=True, output_offsets=outputs(7))
    assert new(commit=commit_of(partition)).unread.text == outputs(7).text
    partition.running.clear()
    assert new(commit=commit_of(partition)).unread.text == outputs(50).text
    assert new(commit=commit_of(after("release", partition))).unread is None


@pytest.mark.parametrize(
    ("last", "standing"),
    [
        (Handover(has_left=True), "new"),
        (Handover(rerun_below=6), "rerun"),
        (Handover(rerun_below=6, in_code=((5, 6),)), "suspect"),
        (Handover(rerun_below=6, in_code=((5, 6),), has_left=True), "rerun"),
        (Handover(rerun_below=6, suspects=((5, 6),), alone=4), "suspect"),
        (Handover(rerun_below=6, suspects=((5, 6),), alone=5), "guilty"),
        (Handover(rerun_below=6, suspects=((5, 6),), alone=5, has_left=True), "suspect"),
        (Handover(guilty=(5,), has_left=True), "guilty"),
    ],
)
def test_poison(last, standing):
    assert Poison.inherited(last).standing(5) == standing


def test_after_a_crash_all_that_its_owner_could_have_held_is_a_rerun():
    dead = after("recover commit")
    dead.finish(20)
    successor = after("recover", new(commit=commit_of(dead)))
    assert [successor.poison.standing(at) for at in (0, 30, 31)] == ["rerun", "rerun", "new"]
    assert Checkpoint.read(commit_of(successor)).handover.rerun_below == 31


@pytest.mark.parametrize(
    ("events", "state", "may_commit"),
    [
        ("", "joining", False),
        ("revoke", "joining", False),
        ("assign", "settled", True),
        ("assign revoke", "revoking", True),
        ("assign revoke leave", "joining", False),
        ("assign revoke leave assign", "settled", True),
    ],
)
def test_membership(events, state, may_commit):
    membership = Membership(session_seconds=10)
    for event in events.split():
        getattr(membership, event)(*([], {}, {}, new) if event == "assign" else ())
    assert (membership.state, membership.may_commit) == (state, may_commit)


@pytest.mark.parametrize(
    ("keys", "committer", "topic_id", "is_stopping", "old_state", "is_taken"),
    [
        ([KEY], "this worker", "id", False, "claiming", False),
        ([KEY], "this worker", "id", True, "claiming", False),
        ([KEY], "another", "id", False, "lost", True),
        ([KEY], "another", "id", True, "lost", False),
        ([], "this worker", "id", False, "lost", False),
        ([KEY], "this worker", "made anew", False, "orphaned", True),
        ([KEY], "this worker", DELETED, False, "orphaned", False),
    ],
)
def test_an_assignment(keys, committer, topic_id, is_stopping, old_state, is_taken):
    membership = Membership(session_seconds=10)
    [old] = membership.assign([KEY], {}, {KEY.topic: "id"}, new).taken
    after("recover commit release", old)
    commit = commit_of(old) if committer == "this worker" else Commit(0)
    if is_stopping:
        membership.stop(5)
    change = membership.assign(keys, {KEY: commit}, {KEY.topic: topic_id}, new)
    assert (old.state, bool(change.taken)) == (old_state, is_taken)
    assert (old in change.gone) == (old not in membership.partitions.values())


def test_a_partition_that_moved_before_its_topic_was_deleted_is_no_orphan():
    membership, keys = Membership(10), [KEY, TopicPartition(KEY.topic, 1)]
    taken = membership.assign(keys, {}, {KEY.topic: "id"}, new).taken
    membership.assign([KEY], {}, {KEY.topic: DELETED}, new)
    assert [each.state for each in taken] == ["orphaned", "lost"]
