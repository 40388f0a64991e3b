"""Topics and groups that change under a worker."""

import json
import warnings

import pytest

from cluster import calls, good, texts
from redraft import Agent, App, SetupError
from redraft.testing import ScriptedModel
from services import until


def test_an_input_that_is_made_anew_is_read_from_its_beginning(kafka):
    old, new = [f"old {n}" for n in range(20)], [f"new {n}" for n in range(30)]
    with ScriptedModel(good) as model:
        kafka.worker()
        kafka.send(*old, partition=0)
        kafka.drained()
        kafka.delete("input")
        kafka.send(*new, partition=0)
        kafka.ends(50)
        kafka.drained()
    assert texts(kafka.ends(50)) == sorted(old + new) == sorted(calls(model).elements())


def test_what_retention_takes_unread_is_counted_and_said(kafka):
    kafka.send(*"ab", "c", partition=0)
    kafka.expire(2)
    with ScriptedModel(good):
        first = kafka.worker()
        kafka.drained()
        assert first.metric("redraft_expired_total") == 0
        first.stop()
        kafka.send(*map(str, range(400)), "last", partition=0)
        kafka.expire(403)
        assert "retention has deleted 400 unread" in kafka.run("status", kafka.name).stdout
        second = kafka.worker()
        kafka.drained()
        assert second.metric("redraft_expired_total", topic=kafka.topic("input")) == 400
        assert "400 messages expired" in second.log
        assert "lost to retention: 400" in kafka.run("status", kafka.name).stdout
    assert texts(kafka.ends(2)) == ["c", "last"]


def test_a_group_that_an_edit_has_renamed_stops_and_names_both_ways_out(kafka):
    edited = "app = App(Agent(NAME + '2', Item), Agent(NAME, Item))"
    with ScriptedModel(good) as model:
        first = kafka.worker()
        kafka.send("a")
        kafka.drained()
        first.stop()
        refused = kafka.run("worker", kafka.app(edited), http_port=0)
        assert refused.returncode == 1
        assert f'To carry on, write App(..., name="{kafka.name}")' in refused.stderr
        assert f"REDRAFT_GROUP={kafka.name}2" in refused.stderr
        kafka.worker(kafka.app(edited), group=kafka.name)
        kafka.send("b")
        kafka.drained()
    assert sorted(calls(model).elements()) == ["a", "b"]


def test_a_source_may_share_the_agent_s_name_and_is_counted_by_itself(kafka):
    kafka.send("a", "b", kind="raw")
    with ScriptedModel(good):
        kafka.worker(kafka.app("app = App(Agent(NAME, Item, source=NAME + '.raw'))"))
        kafka.ends(2)
        until(lambda: kafka.metadata("raw", 0))
        counts = json.loads(kafka.run("status", kafka.name, "--json").stdout)["counts"]
    assert (counts["input"], counts[kafka.topic("raw")]) == (0, 2)


def test_agents_that_feed_each_other_are_warned_of():
    def agent(name, source):
        return Agent(name, {}, source=source)

    with pytest.warns(UserWarning, match="each other's outputs"):
        App(agent("a", "b.validated"), agent("b", "a.validated"))
    with warnings.catch_warnings(action="error"):
        App(agent("a", "a.raw"), agent("b", "a.validated"))
    with pytest.raises(SetupError, match="its own topic"):
        App(agent("a", "a.validated"))


def test_a_refusal_to_create_a_topic_is_in_the_broker_s_words(kafka):
    kafka.create(f"{kafka.name}_x.input")
    with ScriptedModel(good):
        refused = kafka.run("worker", kafka.app("app = App(Agent(NAME + '.x', Item))"), http_port=0)
    assert "collides with" in refused.stderr
