"""Looks at every worker's page all through a run. None may look well while a document is held.

What is held is judged from the topics, the model and the user's code, and never by asking a worker.
"""

import json
import math

from simulation.apps import INBOX, id_in
from simulation.audit import Finding, kind_of

HELD_SECONDS = 15
_LOOK_SECONDS = 0.5


class Onlooker:
    def __init__(self, run):
        self.findings = []
        # How often a page was looked at while a document was held.
        self.looks = 0
        self._run = run
        self._writes = self._calls = 0
        # By origin: the input's message, while it waits for a worker.
        self._open, self._inputs = {}, {}
        self._moved_at = {}
        self._in_flight = []
        self._queued_at = -math.inf

    def look(self):
        run = self._run
        run.world.loop.outside(_LOOK_SECONDS, self.look)
        self._read_topics()
        self._read_calls()
        for document in self._held():
            for node in run.living():
                if node.watch and node.process.state == "up":
                    self.looks += 1
                    verdict = node.verdict(document.pipeline.name)
                    if verdict.cause in ("flowing", "idle") and not self.findings:
                        said = f"is held, and the page of {node.name} says {verdict}"
                        run.world.note(f"{document.id} {said}")
                        self.findings.append(Finding("the page tells", document.id, said))

    def _held(self):
        """One for each agent. In an ordered source, only the first of a key can move."""
        run, firsts, held = self._run, {}, {}
        for origin, message in self._open.items():
            pipeline = run.code.documents[message.id].pipeline
            if origin not in run.deleted:
                key = (pipeline.name, message.key) if pipeline.source == "ordered" else origin
                firsts.setdefault(key, message)
        for message in firsts.values():
            document = run.code.documents[message.id]
            moved_at = max(self._moved_at[message.id], document.served_at, self._queued_at)
            if run.world.now() - moved_at >= HELD_SECONDS:
                held.setdefault(document.pipeline.name, document)
        return held.values()

    def _read_topics(self):
        history, documents = self._run.world.cluster.history, self._run.code.documents
        for message in (each.message for each in history[self._writes :]):
            kind, origin = kind_of(message), message.origin
            if message.value is None or message.topic.startswith(f"{INBOX}."):
                continue
            if kind in ("input", "raw"):
                if origin in self._inputs:
                    continue  # It is a piece's copy.
                self._open[origin] = self._inputs[origin] = message
            elif origin not in self._inputs or kind in ("backoff", "parked", "replayed"):
                continue
            elif kind == "reviewed":
                # An erasure blanks the lesson of a document that ended long ago.
                if json.loads(message.value)["is_erased"]:
                    continue
                self._open[origin] = self._inputs[origin]
            elif kind != "retry":
                source = self._open.pop(origin, None)
                if source and documents[source.id].pipeline.source == "ordered":
                    behind = (each for each in self._open.values() if each.key == source.key)
                    self._moved_at |= {each.id: message.timestamp for each in behind}
            self._moved_at[message.id] = message.timestamp
        self._writes = len(history)

    def _read_calls(self):
        """A call moves its document, unless it fails. So does a wait for one of the slots."""
        run, now = self._run, self._run.world.now()
        calls = self._in_flight + run.world.model.asked[self._calls :]
        self._calls, self._in_flight = len(run.world.model.asked), []
        for call in calls:
            is_running = not call.is_over and call.by.state == "up"
            if (id := id_in(call.request)) and (call.answered_at or is_running):
                self._moved_at[id] = now
            if not call.is_over:
                self._in_flight.append(call)
        for node in run.living():
            own = [each for each in self._in_flight if each.by is node.process]
            if own and len(own) >= node.worker.settings.max_in_flight:
                self._queued_at = now
