"""A bad day at the provider, Redis or the broker costs no document."""

import os
import subprocess
import time

import pytest

from cluster import ROOT, Cluster, good
from redraft.testing import Reply, ScriptedModel
from services import until


def test_a_daily_cap_holds_across_restarts_of_the_worker_and_of_redis(kafka, redis):
    def is_at_rest(worker):
        """A kill between two calls could leave the next one's reservation standing."""
        billed = model.tokens
        time.sleep(2)
        return worker.metric("redraft_budget_day_spent_tokens") == model.tokens == billed > 3000

    kafka.send(*map(str, range(300)))
    with ScriptedModel(good) as model:
        for _ in range(2):
            worker = kafka.worker(redis_url=redis.url, tokens_per_day=5000)
            until(lambda w=worker: "are spent" in w.get("/page/data")[1])
            # The cap is full of reservations at first, and refunds go on making room.
            until(lambda w=worker: is_at_rest(w))
            worker.kill()
            redis.stop()
            redis.start()
    assert 2500 < model.tokens <= 5000


@pytest.mark.usefixtures("kafka")
def test_with_the_broker_down_no_call_starts_and_a_worker_stops_or_says_it_is_stuck(name, tmp_path):
    """It kills a broker of its own."""
    port = 19192

    def kafka_sh(action):
        script, env = ROOT / "scripts/kafka.sh", os.environ | {"KAFKA_PORT": str(port)}
        subprocess.run([script, action], env=env, check=True)

    kafka_sh("start")
    try:
        with (
            Cluster(f"127.0.0.1:{port}", name, tmp_path) as kafka,
            ScriptedModel(lambda request: Reply(good(request), delay_seconds=0.2)) as model,
        ):
            settings = {"drain_seconds": 1, "max_in_flight": 2, "session_timeout_seconds": 30}
            stopped = kafka.worker(**settings)
            stuck = kafka.worker(**settings, stuck_seconds=15)
            stopped.ready()
            kafka.send(*map(str, range(500)))
            until(lambda: len(model.requests) > 10)
            kafka_sh("kill")
            time.sleep(2)
            started = len(model.requests)
            stopped.process.terminate()
            assert stopped.process.wait(16) == 0
            until(lambda: "out of its group" in stuck.get("/healthz")[1])
            assert stuck.process.wait(30) == 1
            assert len(model.requests) == started
    finally:
        kafka_sh("stop")
