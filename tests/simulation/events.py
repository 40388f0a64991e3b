"""What can happen in a run: faults, the passing of time, and what operators do.

Each is a function of the run. It may let time pass, and may leave its end to `run.after`.
"""

import contextlib

from redraft.broker.values import TopicPartition
from redraft.store import StoreDown
from simulation import audit, operators
from simulation.audit import GONE
from simulation.backfill_audit import CAP, PRICES

# By name: the function, and how often it is drawn.
EVENTS = {}


def event(weight):
    def register(function):
        EVENTS[function.__name__.replace("_", " ")] = function, weight
        return function

    return register


@event(6)
def a_kill(run):
    if node := run.some_worker():
        node.kill()


@event(4)
def a_pause(run):
    if node := run.some_worker():
        node.pause()
        run.after(run.random.choice([2, 5, 9, 20]), node.resume)


@event(3)
def a_stop(run):
    if node := run.some_worker():
        node.terminate()


@event(3)
def a_join(run):
    run.worker_count = min(run.worker_count + 1, 4)


@event(2)
def a_deploy(run):
    run.settings["max_in_flight"] = run.random.choice([2, 8, 30])
    run.replace_workers()


@event(0.7)
def a_deploy_with_a_new_split(run):
    for pipeline in run.code.pipelines:
        pipeline.split = pipeline.split and run.random.choice([360, 380, 420, 440])
    run.replace_workers()


@event(2)
def a_lost_acknowledgement(run):
    run.world.cluster.acknowledgements_to_lose += run.random.randint(1, 3)


@event(2)
def the_broker_is_down(run):
    seconds = run.random.choice([1, 4, 20])
    run.world.cluster.go_down()
    run.after(seconds, run.world.cluster.come_up)
    # A worker that loses its partitions while it is cut off cannot write what it holds.
    for node in run.world.workers if seconds > 1 else ():
        run.after(seconds, lambda node=node: node.struck_at.append(run.world.loop.now()))


@event(2)
def the_provider_is_down(run):
    _for_a_while(run, run.code, "is_provider_down", True)


@event(1)
def the_store_is_down(run):
    _for_a_while(run, run.world.store, "is_up", False)


@event(1)
def redis_is_down(run):
    if run.world.bucket:
        _for_a_while(run, run.world.bucket, "is_up", False)
    if any(each.review == "some" for each in run.code.pipelines):
        _for_a_while(run, run.world.vault, "is_up", False)
        if run.random.random() < 0.5:
            run.world.vault.flush()


@event(1)
def the_users_service_is_down(run):
    _for_a_while(run, run.code, "is_service_down", True)


@event(1.5)
def a_step_hangs(run):
    """For a few documents, so that the others go on ending."""
    first = len(run.code.documents)
    run.code.hanging = frozenset(f"d{n}" for n in range(max(first - 4, 0), first + 4, 2))
    run.after(25, lambda: setattr(run.code, "hanging", frozenset()))


@event(2)
def documents_keep_coming(run):
    """Whatever is wrong has time to show, while other documents end."""
    for _ in range(10):
        run.send(1)
        run.pass_time(2)


@event(1.5)
def retention_and_compaction(run):
    """Retention takes what is finished, and outputs that are over half a minute old."""
    cluster, now = run.world.cluster, run.world.loop.now()
    commits = cluster.group(run.world.name).commits
    cluster.compact()
    for name, topic in cluster.topics.items():
        for at, log in enumerate(topic.logs if "retention.ms" not in topic.configs else ()):
            key = TopicPartition(name, at)
            old = next((each.offset for each in log.messages if now - each.timestamp < 30), log.end)
            if name.endswith((".validated", ".fallback")) or key in commits:
                cluster.expire(key, min(old, commits[key].offset) if key in commits else old)


@event(1.5)
def partitions_are_added(run):
    pipeline, cluster = run.random.choice(run.code.pipelines), run.world.cluster
    for name, topic in list(cluster.topics.items()):
        if name.startswith(f"{pipeline.name}."):
            cluster.add_partitions(name, len(topic.logs) + 1)


@event(1)
def an_input_is_made_anew(run):
    pipeline, cluster = run.random.choice(run.code.pipelines), run.world.cluster
    if topic := cluster.topics.get(pipeline.topic):
        run.deleted |= {each.origin: topic for log in topic.logs for each in log.messages}
        cluster.delete(pipeline.topic)
        run.world.sleep(1)
        cluster.create(pipeline.topic, len(topic.logs))
        run.world.sleep(1)


@event(0.5)
def a_week_with_no_workers(run):
    """The group's offsets expire."""
    run.heal()
    for node in run.living():
        node.stop()
    run.world.sleep(30)
    run.world.cluster.group(run.world.name).commits.clear()


@event(2)
def a_replay(run):
    run.command(operators.replay(run, run.random.choice(run.code.pipelines)))


@event(3)
def reviewers_come(run):
    for pipeline in run.code.pipelines:
        for by in run.random.choice([["ana"], ["ana", "ben"]]) if pipeline.review else ():
            run.command(operators.review(run, pipeline, by))


@event(3)
def reviewers_open_the_screen(run):
    for pipeline in run.code.pipelines:
        for by in ("cy", "di") if pipeline.review else ():
            run.command(operators.review_on_screen(run, pipeline, by))


# One of these goes with each of the others, in a run that has an archive.
OF_THE_ARCHIVE = {}


def of_the_archive(function):
    OF_THE_ARCHIVE[function.__name__.replace("_", " ")] = function
    return function


@of_the_archive
def the_archive_is_down(run):
    run.world.archive.is_up = False
    run.after(
        seconds := run.aside.choice([2, 8, 25]), lambda: setattr(run.world.archive, "is_up", True)
    )
    run.archive_outages.append((run.world.now(), run.world.now() + seconds))


@of_the_archive
def copies_arrive(run):
    """None of an erased document, whose text may then be sought in every later request."""
    for document in _some(run, 3):
        if not any(audit.is_named_by(each, document) for each in run.erasures):
            for _ in range(run.aside.randint(1, 3)):
                run.publish(document)


@of_the_archive
def an_erasure(run):
    first, *others = _some(run, 4)
    wanted = run.aside.choice(
        [
            {"ids": [each.id for each in (first, *others)]},
            {"key": first.key.encode()},
            {"headers": {"tenant": first.tenant.encode()}},
        ]
    )
    covered = [(first.pipeline, wanted)]
    run.command(operators.erase_until_done(run, covered, name=first.pipeline.name, **wanted))


@of_the_archive
def records_are_corrected(run):
    async def correct(document):
        texts, app = document.record | {"count": "1"}, run.code.app()
        with contextlib.suppress(LookupError, StoreDown):
            await operators.correct(
                run.world, app, document.id, texts, document.pipeline.name, **run.settings
            )

    for document in _some(run, 3):
        run.command(correct(document))


def a_backfill(run):
    """A deploy adds a field. The command is cut short and run again, among updates and deletes."""
    pipeline, draw = run.later.choice(run.code.pipelines), run.later.choice
    if pipeline.name not in run.backfills:
        pipeline.is_newer = True
        terms = {"fields": draw([(), ("version",)]), "is_flex": draw([False, True])}
        run.backfills[pipeline.name] = terms | {"cap": draw([None, None, CAP])}
        run.settings["prices"] = PRICES
        run.replace_workers()
    for most in (2, None):
        run.backfill(pipeline, most=most)
        run.world.sleep(draw([0.1, 0.5, 2]))
        own = [each for each in run.code.documents.values() if each.pipeline is pipeline]
        for document in run.later.choices(own, k=2) if own else ():
            if pipeline.source in ("decoded", "ordered") and run.later.random() < 0.4:
                run.world.send(None, kind=pipeline.topic, key=document.key, headers=GONE)
            elif not any(audit.is_named_by(each, document) for each in run.erasures):
                run.publish(document)


def _some(run, count):
    return run.aside.choices(list(run.code.documents.values()), k=count)


def _for_a_while(run, owner, name, value):
    setattr(owner, name, value)
    run.after(run.random.choice([2, 8, 25]), lambda: setattr(owner, name, not value))
