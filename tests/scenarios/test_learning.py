"""The reader that learns, in workers: with the error budget, a long history and crashes."""

from dataclasses import replace

from redraft import Agent, App, Learn, Review
from redraft.correction.job import Decision
from redraft.learning.reader import window
from redraft.learning.reader.reader import Reader
from redraft.review import log
from redraft.testing import Reply
from simulation.operators import desk_for
from slips import EXAMPLES, Slip, slip

NO = {"escalate": "I cannot read"}


def slips(world, **options):
    return lambda: App(Agent(world.name, Slip, **options))


def send(world, numbers):
    for number in numbers:
        world.send(slip(number)[0], headers={"redraft-id": str(number)})
    world.drained()


def review(world, app, **changes):
    async def decide():
        async with desk_for(world, app()) as desk:
            for case, waiting in list(desk.log.waiting.items()):
                record = slip(int(waiting.id))[1] | changes
                await desk.send(*await desk.fetch(case), Decision(by="ana", record=record))

    world.run(decide())
    world.ends(len(world.read("input")))
    world.sleep(3)


def test_learnt_records_are_proved_audited_charged_and_withdrawn_like_any_other(world):
    def automatic(start, stop, **changes):
        send(world, range(start, stop))
        review(world, app, **changes)
        return [
            x
            for x in world.ends(0)
            if int(x.id) >= start and "redraft-reviewed-by" not in x.headers
        ]

    app = slips(world, review=Review(0.3, audit=0.3, allowance=200), learn=Learn(0.9))
    world.model.answers(lambda request: slip(0)[1])
    worker = world.worker(app, redis=True)
    assert automatic(0, 12) == automatic(12, 60) == []
    asked = len(world.model.asked)
    out = automatic(60, 100)
    assert (15 < len(out) < 40, len(world.model.asked)) == (True, asked)
    assert all(
        x.json == slip(int(x.id))[1] and x.headers["redraft-model"] == b"learnt" for x in out
    )
    assert len(world.vault.outs) == len(out)
    assert worker.metric("redraft_learnt_total") > 80

    # The model's own bound is not proved, and does not hide the reader's.
    world.send("a letter", headers={"redraft-id": "0"})
    world.drained()
    assert worker.metric("redraft_review_threshold") < 1
    automatic(100, 160, sender="Somebody else")
    assert worker.metric("redraft_review_withdrawals") >= 1
    assert automatic(160, 170) == []


def test_a_start_studies_only_the_latest_of_a_long_history(world, monkeypatch):
    monkeypatch.setattr(window, "LESSONS", 15)
    monkeypatch.setattr(log, "_LATEST_LESSONS", 30)
    world.model.answers(NO)
    first = world.worker(app := slips(world, review=Review(0), learn=Learn(0.9)))
    send(world, range(15))
    review(world, app)
    first.stop()
    lessons = [x.message for x in world.cluster.history if x.message.topic.endswith(".reviewed")]
    for number in range(600):
        world.cluster.append(replace(lessons[number % 15], key=b"old %d" % number), partition=0)
    learnt, learn = [], Reader.learn
    monkeypatch.setattr(Reader, "learn", lambda *given: learnt.append(1) or learn(*given))
    world.worker(app)
    send(world, range(100, 110))
    assert (len(world.model.asked), len(world.read("review"))) == (15, 25)
    assert 15 <= len(learnt) <= 30


def test_the_answer_that_stands_outlasts_a_crash_during_the_correction(world):
    wrong = slip(99)[1] | {"total": "9999.00"}
    world.model.answers(lambda x: Reply("no", delay_seconds=5) if "suggest" in str(x) else wrong)
    app = slips(world, examples=EXAMPLES, nearest_examples=1, learn=Learn(), max_retries=0)
    worker = world.worker(app)
    world.send(slip(99)[0])
    world.until(lambda: len(world.model.asked) == 2)
    worker.kill()
    world.worker(app)
    [end] = world.ends(1)
    assert (end.kind, end.json) == ("validated", wrong)
    assert ["suggest" in str(each) for each in world.model.requests] == [False, True, True]
