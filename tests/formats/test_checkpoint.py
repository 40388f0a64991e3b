import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft.broker.values import Commit, TopicPartition
from redraft.formats import output_offsets
from redraft.formats.checkpoint import Checkpoint, Handover, Note
from redraft.formats.offsets import FinishedOffsets, spans_of
from redraft.formats.output_offsets import KINDS, OutputOffsets


def finished_of(offsets, start=0):
    finished = FinishedOffsets(start)
    for offset in offsets:
        finished.add(offset, offset + 1)
    return finished


@given(st.integers(0, 5), st.lists(st.tuples(st.integers(0, 60), st.integers(0, 4))))
def test_finished_offsets_are_a_set_and_survive_a_commit(start, runs):
    finished, expected = FinishedOffsets(start), set(range(start))
    for first, length in runs:
        finished.add(first, first + length)
        expected.update(range(first, first + length))
    commit = Checkpoint(finished, note=Note("a", "ok")).as_commit()
    read = Checkpoint.read(commit)
    assert commit.offset == min(set(range(99)) - expected)
    assert {offset for offset in range(99) if offset in read.finished} == expected
    assert read.finished.lag(40) == len(set(range(40)) - expected)
    assert read.note == Note("a", "ok")


@pytest.mark.parametrize("limit", [4096, 200, 40, 0])
def test_a_list_too_long_for_the_broker_forgets_but_never_invents(limit):
    chance = random.Random(1)
    offsets = [offset for offset in range(1, 100_000) if chance.random() < 0.5]
    commit = Checkpoint(finished_of(offsets), note=Note()).as_commit(limit)
    read = Checkpoint.read(commit).finished
    kept = {offset for offset in range(100_000) if offset in read}
    assert len(commit.metadata) <= limit
    assert kept < set(offsets)
    assert len(kept) > 3000 or limit < 4096


@pytest.mark.parametrize(
    "text", ["", "other tool", '{"format":2,"offset":0}', '{"format":1,"offset":0,"finished":"!"}']
)
def test_foreign_metadata_skips_nothing(text):
    assert Checkpoint.read(Commit(0, text)).finished.lengths() == []


def test_metadata_for_another_offset_skips_nothing():
    commit = Checkpoint(finished_of([7, 8], 5)).as_commit()
    assert Checkpoint.read(commit._replace(offset=0)).finished.lengths() == []


def test_a_note_that_cannot_be_read_costs_no_finished_run():
    _, text = Checkpoint(finished_of([7, 8], 5), 42, Note(age=3)).as_commit()
    read = Checkpoint.read(Commit(5, text.replace('"age":3', '"age":[]')))
    assert (read.finished.lengths(), read.read_epoch, read.note) == ([2, 2], 42, None)


@given(st.sets(st.integers(0, 40)), st.integers(0, 45), st.integers(0, 45))
def test_gaps_are_the_unfinished_offsets(offsets, start, stop):
    gaps = finished_of(offsets).gaps(start, stop)
    assert [at for gap in gaps for at in range(*gap)] == sorted(set(range(start, stop)) - offsets)
    assert all(first < last for first, last in gaps)


@given(st.sets(st.integers(0, 500)))
def test_spans_are_few_and_cover_every_offset(offsets):
    spans = spans_of(offsets)
    covered = {offset for span in spans for offset in range(*span)}
    assert covered >= offsets
    assert len(spans) == 24 or covered == offsets


@pytest.mark.parametrize("count", [20, 20_000])
def test_runs_that_do_not_fit_move_the_output_offsets_back(count):
    finished = finished_of(random.Random(1).sample(range(1, 100_000), count))
    earlier = OutputOffsets("a", {TopicPartition("a.validated", 0): 3})
    commit = Checkpoint(finished, 1, Note(), Handover(output_offsets="recent"), earlier).as_commit()
    assert f'"marks":"{"recent" if count == 20 else earlier.text}"' in commit.metadata


def test_the_rows_of_output_offsets_keep_their_released_order():
    released = "retry backoff validated fallback dead-letter parked review"
    assert " ".join(KINDS) == released


def test_an_output_topic_that_an_older_commit_lacks_is_read_from_its_beginning(monkeypatch):
    known, added = TopicPartition("a.retry", 0), TopicPartition("a.added", 0)
    older = OutputOffsets("a", {known: 3}).text
    monkeypatch.setattr(output_offsets, "KINDS", (*KINDS, "added"))
    start = OutputOffsets("a", {known: 9, added: 9}).earliest([OutputOffsets.read("a", older)])
    assert start.offsets == {known: 3, added: 0}
