"""One seed's run: draw an app, send it documents among faults, let it heal, and audit it."""

import contextlib
from dataclasses import dataclass, replace
from random import Random

from redraft.archive.values import ArchiveDown
from redraft.broker.errors import BrokerError
from redraft.readers.kinds import REFERENCE
from redraft_validators import SetupError
from simulation import archive_audit, audit, backfill_audit, events, inbox, operators
from simulation.apps import READERS, Code, Document, Pipeline
from simulation.onlooker import Onlooker
from simulation.world import World

_HEALING_SECONDS = 300
_FLEX_SECONDS = 1200


@dataclass
class Report:
    seed: int
    drawn: str
    findings: list
    trace: list

    def story(self):
        """The findings, and the lines of the trace that bear on the first."""
        about = self.findings[0].document if self.findings else None
        lines = [line for line in self.trace if _bears_on(line, about)]
        said = [f"  {each}" for each in self.findings[:10]]
        again = f'make simulate ARGS="--seed {self.seed}" shows the whole trace'
        return "\n".join([f"seed {self.seed} FAILED", *said, self.drawn, *lines[-120:], again])


def _bears_on(line, document):
    words = line.replace("=", " ").replace(":", " ").split()
    is_about_one = any(word[0] == "d" and word[1:].replace("#", "").isdigit() for word in words)
    return document in words or not is_about_one


def simulate(seed):
    with World(seed) as world:
        run = Run(world, Random(f"run {seed}"))
        drawn = "\n".join(map(str, [*run.code.pipelines, run.settings]))
        try:
            findings = run.play()
        except AssertionError as error:
            findings = [audit.Finding("all work ends", None, f"could not be run on: {error}")]
    return Report(seed, drawn, findings, world.trace)


class Run:
    def __init__(self, world, random):
        self.world, self.random = world, random
        names = ["orders", "tickets", "claims"][: random.choice([1, 1, 2, 2, 3])]
        pipelines = [Pipeline.draw(name, random) for name in names]
        # A stream of its own, so that the rest of a seed's run is drawn the same with any reader.
        readers = Random(str(random.getstate()))
        self.code = Code(world, [replace(x, reader=readers.choice(READERS)) for x in pipelines])
        # The same for the archive, and for what happens to it.
        self.aside = Random(f"archive {random.getstate()}")
        self.has_archive = self.aside.random() < 0.5
        if self.has_archive:
            world.use_archive()
            world.archive.failure_chance = self.aside.choice([0, 0.05, 0.2])
            for pipeline in self.code.pipelines:
                pipeline.reuses = self.aside.random() < 0.6
        self.erasures, self.archive_outages = [], []
        # The same for backfills. By agent, the terms of its backfill.
        self.later, self.backfills = Random(f"backfill {random.getstate()}"), {}
        # The same for the inbox and for masking. A masked part is not shown its wrong answer, by
        # which this model counts.
        self.sorting, self.bundles = Random(f"inbox {random.getstate()}"), []
        if self.sorting.random() < 0.3:
            self.code.kinds = [x for x in self.code.pipelines if x.source != "ordered"]
        for pipeline in self.code.pipelines:
            pipeline.masks = self.sorting.random() < 0.15 and not pipeline.split
        self.worker_count = random.choice([1, 2, 2, 3])
        self.has_store = random.random() < 0.5
        self.settings = {
            "drain_seconds": 10,
            "model_timeout_seconds": 10,
            "check_timeout_seconds": 3,
            "max_in_flight": random.choice([4, 8, 30]),
            "max_give_up_share": 1,
        }
        if self.has_store:
            self.settings["document_store"] = "s3://simulated/store"
        if random.random() < 0.4:
            self.settings |= {"tokens_per_minute": 100_000, "burst_seconds": 5}
        if random.random() < 0.4:
            limits = {"capped": {"tokens_per_day": 4000}, "south": {"requests_per_minute": 60}}
            self.settings |= {"tenant_header": "tenant", "tenant_limits": limits}
        # The limits as they were drawn, and when they were lifted.
        self.limits, self.lifted_at = dict(self.settings), None
        self.happened = []
        # The ids that a reviewer rejected. By place, the deleted topic that a message was on.
        self.rejected, self.deleted = set(), {}
        # By decision, what its tab was told. The ids that a tab got again after deciding.
        self.told, self.offered_again = {}, []
        self._endings = {}
        self.onlooker = Onlooker(self)

    def prepare(self):
        self.world.model.answers(self.code.answer)
        for pipeline in self.code.pipelines:
            self.world.create(pipeline.topic)

    def play(self):
        world, random = self.world, self.random
        self.prepare()
        self.onlooker.look()
        self.pass_time(random.choice([0, 1]))
        names, weights = list(events.EVENTS), [weight for _, weight in events.EVENTS.values()]
        for name in random.choices(names, weights, k=random.randint(4, 8)):
            self.send(random.randint(3, 16))
            if self.code.kinds:
                self._send_bundles()
            self.pass_time(random.choice([0.1, 0.4, 0.7, 1.3, 2.5, 5]))
            if self.has_archive:
                world.note(f"=== {(aside := self.aside.choice(list(events.OF_THE_ARCHIVE)))}")
                events.OF_THE_ARCHIVE[aside](self)
            if self.has_archive and self.happened and self.later.random() < 0.35:
                world.note("=== a backfill")
                events.a_backfill(self)
            world.note(f"=== {name}")
            self.happened.append(name)
            events.EVENTS[name][0](self)
            self.pass_time(random.choice([0, 1, 3, 8]))
        return self.finish()

    def finish(self):
        world = self.world
        world.note("=== faults stop")
        self.heal()
        self._settle(but_for="capped" if "tenant_limits" in self.settings else None)
        findings = audit.nobody_is_held_up(self)
        world.note("=== limits are lifted, and the last reviews are made")
        self.lifted_at = world.loop.now()
        if self.settings.pop("tenant_limits", None):
            self.replace_workers()
            self._settle()
        events.reviewers_come(self)
        self.pass_time(2)
        self._settle()
        self._backfill_the_rest()
        if self.limits.get("tenant_limits"):
            # Time for finished jobs to be deleted.
            self.pass_time(55)
        return (
            findings
            + self.onlooker.findings
            + audit.everything(self, *archive_audit.RULES, *backfill_audit.RULES, *inbox.RULES)
        )

    def pass_time(self, seconds):
        """Meanwhile, workers are started as a supervisor would."""
        while seconds > 0:
            if len([each for each in self.living() if not each.is_stopping]) < self.worker_count:
                is_shared = {"tokens_per_minute", "tenant_header"} & self.settings.keys()
                self.world.start(self.code.app, redis=bool(is_shared), **self.settings)
            self.world.sleep(min(seconds, 1))
            seconds -= 1

    def after(self, seconds, ending):
        """End a fault then, or when all faults stop."""
        timer = self.world.loop.outside(seconds, lambda: self._endings.pop(timer_key)[1]())
        self._endings[timer_key := object()] = timer, ending

    def heal(self):
        while self._endings:
            timer, ending = self._endings.pop(next(iter(self._endings)))
            timer.cancel()
            ending()
        self.world.cluster.acknowledgements_to_lose = self.world.archive.failure_chance = 0

    def archive_was_down(self, at):
        return any(start - 1 <= at <= stop for start, stop in self.archive_outages)

    def living(self):
        return [each for each in self.world.workers if each.is_alive]

    def some_worker(self):
        return self.random.choice(self.living() or [None])

    def replace_workers(self):
        for node in self.living():
            node.terminate()
            self.pass_time(self.random.choice([0.5, 3]))

    def command(self, work):
        """It runs beside all else, and may fail as commands do."""

        async def run():
            with contextlib.suppress(ArchiveDown, BrokerError, SetupError):
                await work

        self.world.loop.process("operator").spawn(run())

    def backfill(self, pipeline, **changes):
        terms = self.backfills[pipeline.name] | changes
        self.command(operators.backfill(self.world, self.code.app(), pipeline.name, **terms))

    def send(self, count):
        for _ in range(count):
            id, pipeline = f"d{len(self.code.documents)}", self.random.choice(self.code.pipelines)
            document = Document.draw(id, pipeline, self.random, has_store=self.has_store)
            self.code.documents[id] = document
            self.publish(document)

    def publish(self, document):
        id = document.id
        value, headers = document.value, {"redraft-id": id, "tenant": document.tenant}
        if document.is_by_reference:
            self.world.store.files[id] = value
            value, headers["content-type"] = self.world.store.uri(id), REFERENCE
        self.world.note(f"{id} {document.trouble or 'is sound'}")
        self.world.send(value, kind=document.pipeline.topic, key=document.key, headers=headers)

    def _send_bundles(self):
        for _ in range(2):
            inbox.send(self)
        if self.sorting.random() < 0.4:
            inbox.a_kill_between_pieces(self)
        if self.has_archive and self.sorting.random() < 0.25:
            inbox.a_bundle_is_erased(self)

    def _backfill_the_rest(self):
        for pipeline in (each for each in self.code.pipelines if each.name in self.backfills):
            self.backfill(pipeline, cap=None)
        if self.backfills:
            # A worker that died in a handover may have promised to finish flex calls.
            is_flex = any(each["is_flex"] for each in self.backfills.values())
            self._settle(seconds=_HEALING_SECONDS + _FLEX_SECONDS * is_flex)

    def _settle(self, but_for=None, seconds=_HEALING_SECONDS):
        """Until nothing is left to do, but for one tenant's documents."""
        for _ in range(seconds // 3):
            self.pass_time(3)
            is_done = inbox.are_sorted(self, but_for) and all(x.receipt for x in self.erasures)
            # A document of a deleted topic need not end, but a worker that has it goes on.
            is_done &= bool(but_for) or not any(each.unfinished for each in self.living())
            if is_done and audit.is_at_rest(self, but_for):
                break
        # So that a second ending has time to show.
        self.pass_time(3)
