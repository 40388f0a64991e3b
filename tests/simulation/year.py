"""A year of one app: a spell of work in each week, with what operators and time do between them."""

import random
from dataclasses import dataclass

from simulation import audit, events
from simulation.apps import Code, Pipeline
from simulation.run import Run
from simulation.world import World

_WEEK = 7 * 86400
_MONTH = 4
# The last month may take this many times as much as the first.
_ALLOWED = 1.25
_FAULTS = (events.a_kill, events.a_pause, events.a_lost_acknowledgement, events.the_broker_is_down)


@dataclass
class Week:
    # Objects that a worker holds at the spell's end, those of reviews aside.
    objects: int
    # Of a worker's start: the seconds until it owns its partitions, and the messages that it read.
    seconds: float
    messages: int


def simulate_year(seed, weeks=52, spell_seconds=600):
    """The findings, each week's figures, and how many documents were sent."""
    findings, figures, count, partitions = _weeks(seed, weeks, spell_seconds)
    first = figures[:_MONTH]
    if weeks > _MONTH:
        # Each partition takes memory, so the first month is run again with those of the last.
        _, first, _, _ = _weeks(seed, _MONTH, spell_seconds, partitions)
    return findings + _growth(first, figures[-_MONTH:]), first + figures[_MONTH:], count


def _weeks(seed, weeks, spell_seconds, partitions=()):
    with World(seed) as world:
        run = Run(world, random.Random(f"year {seed}"))
        pipelines = [
            Pipeline("orders", True, "ordered", False, 400, None, False),
            Pipeline("tickets", False, None, True, 400, "failures", True),
        ]
        run.code, run.worker_count, run.has_store = Code(world, pipelines), 2, True
        # The cap is met in some weeks. A lower one would pile up work that is not finished.
        limits = {"capped": {"tokens_per_day": 20_000}, "south": {"requests_per_minute": 60}}
        run.settings |= {"tenant_header": "tenant", "tenant_limits": limits}
        run.settings |= {"document_store": "s3://simulated/store", "max_in_flight": 8}
        run.limits = dict(run.settings)
        run.prepare()
        run.pass_time(5)
        for name, count in dict(partitions).items():
            if count > world.cluster.counts()[name]:
                world.cluster.add_partitions(name, count)
        figures = [_week(run, number, spell_seconds) for number in range(weeks)]
        counts = world.cluster.counts()
        return run.finish(), figures, len(run.code.documents), counts


def _week(run, number, seconds):
    world, began = run.world, run.world.now()
    world.note(f"=== week {number}")
    run.pass_time(20)
    for event in (run.random.choice(_FAULTS), events.reviewers_come, events.a_replay):
        run.send(8)
        run.pass_time(1)
        event(run)
        run.pass_time(seconds / 10)
    if number % 13 == 6:
        events.partitions_are_added(run)
    if number % 3 == 1:
        events.a_deploy_with_a_new_split(run)
    run.heal()
    run.pass_time(max(began + seconds - world.now(), 60))
    objects = max(len(audit.reachable(each.worker, but_reviews=True)) for each in run.living())

    # Every fourth week the workers are off, and their offsets expire.
    if is_off := number % _MONTH == 2:
        for node in run.living():
            node.stop()
        world.cluster.group(world.name).commits.clear()
    world.loop.skip(_WEEK)
    events.retention_and_compaction(run)
    if not is_off:
        return Week(objects, 0, 0)
    began, before = world.now(), world.cluster.messages_read
    run.pass_time(0.1)
    [partitions] = (lambda n=n: n.worker.membership.partitions.values() for n in run.living())
    world.until(lambda: partitions() and all(each.may_start() for each in partitions()))
    return Week(objects, world.now() - began, world.cluster.messages_read - before)


def _growth(*months):
    findings = []
    for name in ("objects", "seconds", "messages"):
        first, last = (max(getattr(w, name) for w in m) for m in months)
        if last > first * _ALLOWED:
            said = f"took {first:g} {name} in its first month, and {last:g} in its last"
            findings.append(audit.Finding("nothing grows", None, said))
    return findings
