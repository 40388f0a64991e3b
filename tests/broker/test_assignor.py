from hypothesis import given
from hypothesis import strategies as st

from redraft.broker.assignor import Subscription, assign, share


def shared(sizes, members):
    partitions = {f"t{at}": range(size) for at, size in enumerate(sizes)}
    return share(partitions, members, dict.fromkeys(members, partitions))


@given(st.lists(st.integers(1, 13), min_size=1, max_size=4), st.integers(1, 6))
def test_a_join_leaves_each_partition_one_owner_and_the_load_even(sizes, count):
    before = shared(sizes, {str(n): Subscription() for n in range(count)})
    after = shared(
        sizes,
        {id: Subscription(owns=owns) for id, owns in before.items()} | {"new": Subscription()},
    )
    for at, size in enumerate(sizes):
        held = [owns[f"t{at}"] for owns in after.values()]
        assert sorted(index for each in held for index in each) == list(range(size))
        assert max(map(len, held)) - min(map(len, held)) <= 1
    loads = [sum(map(len, owns.values())) for owns in after.values()]
    assert max(loads) - min(loads) <= 1


def test_only_what_must_move_moves():
    members = {"a": Subscription(owns={"t0": [0, 2, 4]}), "b": Subscription(owns={"t0": [1, 3, 5]})}
    after = shared([6], members | {"c": Subscription()})
    assert after == {"a": {"t0": [0, 2]}, "b": {"t0": [1, 3]}, "c": {"t0": [4, 5]}}


def test_a_worker_that_is_leaving_keeps_its_partitions_only_if_it_is_the_last():
    leaving = {"a": Subscription(owns={"t0": [0, 1]}, is_leaving=True)}
    assert shared([2], leaving) == {"a": {"t0": [0, 1]}}
    assert shared([2], leaving | {"b": Subscription()}) == {"b": {"t0": [0, 1]}}


def test_an_unsaved_worker_keeps_what_no_other_claims():
    members = {
        "a": Subscription(owns={"t": [0, 1, 2, 3, 4]}, is_unsaved=True),
        "b": Subscription(owns={"t": [4, 5]}),
        "c": Subscription(),
    }
    shares, peers = assign({"t": range(6)}, members, dict.fromkeys(members, ("t",)))
    assert shares == {"a": {"t": [0, 1, 2, 3]}, "b": {"t": [4, 5]}, "c": {"t": []}}
    assert peers.is_uneven
