"""A document that kills or hangs the worker ends as a dead letter, and no other does."""

import pytest

from cluster import calls, good, texts
from redraft.testing import Reply, ScriptedModel
from services import until

LIMIT = 8
QUICK = {"max_in_flight": LIMIT, "session_timeout_seconds": 2, "stuck_seconds": 3}


def restart_until_drained(kafka, app, model, count):
    """For each death, the calls made until then and the documents validated by then."""
    worker, deaths = kafka.start(app, **QUICK), []

    def is_done():
        nonlocal worker
        if worker.process.poll() is not None:
            deaths.append((calls(model), texts(kafka.read("validated"))))
            assert len(deaths) < 8
            worker = kafka.start(app, **QUICK)
        return len(kafka.read("validated", "dead-letter")) >= count

    until(is_done, 150)
    kafka.drained()
    return deaths


def test_a_check_that_segfaults(kafka):
    app = kafka.app("""
        import ctypes, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

        def check(item, document):
            time.sleep(0.02)
            if document == "poison":
                ctypes.string_at(0)
        app = App(Agent(NAME, Item, checks=[check]))
    """)
    documents = [str(n) for n in range(100)]
    kafka.send(*documents[:30], "poison", *documents[30:], partition=0)
    with ScriptedModel(lambda request: Reply(good(request), delay_seconds=0.1)) as model:
        deaths = restart_until_drained(kafka, app, model, 101)
    assert len(deaths) == 3
    ends = kafka.ends(101)
    [letter] = [end.json for end in ends if end.kind != "validated"]
    assert (len(ends), letter["document"], letter["reason"]) == (101, "poison", "worker_crashed")
    # How many outputs are unwritten at a crash depends on the load, so the scenarios count those.
    paid = calls(model)
    assert max(paid.values()) <= len(deaths) + 1
    assert deaths[-1][1]
    for paid_then, validated in deaths:
        assert [each for each in validated if paid[each] != paid_then[each]] == []


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ("async def block(item, document): time.sleep(600)", "event loop is blocked"),
        ("def block(item, document): re.match('(a+)+$', 'a' * 99 + 'b')", "in block"),
    ],
    ids=["the loop", "the whole interpreter"],
)
def test_a_worker_that_is_blocked_exits_non_zero(kafka, check, said):
    app = kafka.app(f"import re\n{check}\napp = App(Agent(NAME, Item, checks=[block]))")
    with ScriptedModel(good):
        worker = kafka.worker(app, stuck_seconds=5)
        kafka.send("a")
        assert worker.process.wait(60) == 1
    assert said in worker.log


def test_with_every_thread_hung_it_stops_paying_saves_its_answers_and_exits(kafka):
    app = kafka.app("""
        def check(item, document):
            time.sleep(0 if os.path.exists("mended") else 600)
        app = App(Agent(NAME, Item, checks=[check]))
    """)
    kafka.send(*map(str, range(600)))
    with ScriptedModel(good) as model:
        worker = kafka.worker(app, max_in_flight=LIMIT, check_timeout_seconds=8, drain_seconds=1)
        assert worker.process.wait(90) == 1
        assert "threads are held" in worker.log
        assert len(model.requests) <= 256 + 2 * LIMIT
        (kafka.folder / "mended").touch()
        kafka.worker(app)
        kafka.drained()
    assert (len(kafka.ends(600)), len(model.requests)) == (600, 600)
