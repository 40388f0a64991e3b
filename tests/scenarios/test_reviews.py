"""The review queue, over many documents and through kills."""

from collections import Counter

from cluster import good
from redraft import Review
from redraft.correction.job import Decision
from simulation.operators import desk_for


async def decide_all(world, app, by="ana", count=1):
    """Each document that waits gets its own text, and this count."""
    async with desk_for(world, app()) as desk:
        for case in list(desk.log.waiting):
            arrival, key = await desk.fetch(case)
            record = {"text": str(arrival.job.document), "count": count}
            await desk.send(arrival, key, Decision(by=by, record=record))


def test_two_reviewers_and_kills_end_each_document_once(world):
    first = world.worker(app := world.agent(review=Review(0)))
    world.send(*map(str, range(300)))
    world.drained()
    first.stop()
    world.run(decide_all(world, app, "ana", 2))
    world.run(decide_all(world, app, "bo", 3))
    for _ in range(2):
        before, worker = len(world.read("reviewed")), world.start(app)
        while len(world.read("reviewed")) <= min(before, 299):
            world.sleep(0.005)
        worker.kill()
    assert len(world.ends(0)) < 300
    world.worker(app)
    world.drained()
    cases, ends, lessons = world.read("review"), world.ends(300), world.read("reviewed")
    for each in (ends, lessons):
        assert Counter(one.id for one in each) == Counter(case.id for case in cases)
    assert {end.id: end.json for end in ends} == {each.id: each.json["record"] for each in lessons}
    assert len(world.model.asked) == 300
    assert world.cluster.topics[world.topic("review")].configs["retention.ms"] == "-1"


def test_a_stream_turns_automatic_and_back_when_the_model_turns_bad(world):
    def automatic_share(count):
        sent, asked = len(world.read("input")), len(world.read("review"))
        world.send(*(f"note {n}" for n in range(sent, sent + count)))
        world.drained()
        world.run(decide_all(world, app))
        world.ends(sent + count)
        return 1 - (len(world.read("review")) - asked) / count

    worker = world.worker(app := world.agent(review=Review(max_error=0.2, audit=0.2)))
    assert automatic_share(80) == 0
    assert 0.6 < automatic_share(100) < 1
    worker.stop()
    worker = world.worker(app)
    world.model.answers(lambda request: good(request) | {"count": 2})
    assert automatic_share(150) > 0.6
    assert worker.metric("redraft_review_withdrawals") >= 1
    assert automatic_share(30) == 0
    unreviewed = [end for end in world.ends(0) if "redraft-reviewed-by" not in end.headers]
    assert all(float(end.headers["redraft-confidence"]) >= 0.5 for end in unreviewed)
    assert worker.metric("redraft_review_waiting") == 0
