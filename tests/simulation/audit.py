"""What must hold after any run. It reads what was written and paid for, and asks no worker."""

import gc
import itertools
import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from redraft.broker.values import Message
from redraft.correction.job import BACKFILLED, Job
from redraft.store import WORK
from simulation import operators
from simulation.apps import HARMLESS, INBOX, STEPS, asked_for, first_in, id_in

_ENDS = ("validated", "fallback", "dead-letter")
# The headers of every tombstone.
GONE = {"redraft-id": "gone"}


@dataclass(frozen=True)
class Finding:
    rule: str
    document: str | None
    detail: str

    def __str__(self):
        return f"{self.rule}: {self.document or 'the app'} {self.detail}"


def kind_of(message):
    return message.topic.rpartition(".")[2]


class _Topics:
    """All that was ever written, by the place at which its document entered."""

    def __init__(self, run):
        self.inputs, self.writes = {}, defaultdict(list)
        for write in run.world.cluster.history:
            if write.message.id == "gone" or kind_of(write.message) == "backfill":
                continue
            if write.message.topic.startswith(f"{INBOX}."):
                continue
            if kind_of(write.message) in ("input", "raw"):
                # A piece's copies share its origin.
                self.inputs.setdefault(write.message.origin, write.message)
            elif kind_of(write.message) not in ("replayed", "checkpoints", "claims"):
                self.writes[write.message.origin].append(write)

    def endings(self, origin):
        """A write that is sent again for want of an acknowledgement counts once."""
        found = []
        for write in self.writes[origin]:
            if kind_of(write.message) in _ENDS:
                last = found[-1] if found else None
                is_resent = last and not last.is_acknowledged and last.by is write.by
                found[len(found) - bool(is_resent) :] = [write]
        return [each.message for each in found]

    @property
    def backfilled(self):
        """By origin, the id of each document of a backfill that has written anything."""
        own = (each for each in self.writes.items() if each[0].startswith(BACKFILLED) and each[1])
        return {origin: writes[0].message.id for origin, writes in own}

    def is_with_people(self, origin):
        """By its last message. One that is sent again for want of an acknowledgement is not new."""
        sent = dict.fromkeys(
            (kind_of(each.message), each.message.value, each.message.header("redraft-from"))
            for each in self.writes[origin]
        )
        return any(kind == "review" for kind, *_ in list(sent)[-1:])


def is_named_by(erasure, document):
    wanted = erasure.wanted
    return (
        erasure.pipeline is document.pipeline
        and document.id in wanted.get("ids", [document.id])
        and wanted.get("key") in (None, document.key.encode())
        and wanted.get("headers") in (None, {"tenant": document.tenant.encode()})
    )


def may_be_erased(run, message):
    """Of an input: whether it was published before an erasure of it had ended."""
    document = run.code.documents[message.id]
    # A piece is as old as its parent.
    at = int(message.origin.rpartition(":")[2]) / 1000
    at = at if message.header("redraft-piece") else message.timestamp
    return any(is_named_by(x, document) and at <= x.ended_at for x in run.erasures)


def _unended(run, topics):
    """Those that have not ended, and were not last seen waiting for a person."""
    return [
        message
        for origin, message in topics.inputs.items()
        if not (topics.endings(origin) or topics.is_with_people(origin) or origin in run.deleted)
    ]


def _held_up(run, but_for):
    documents = run.code.documents
    unended = [documents[each.id] for each in _unended(run, _Topics(run))]
    # In an ordered source, a document rightly waits for the earlier ones of its key.
    blocked = {(each.pipeline.name, each.key) for each in unended if each.tenant == but_for}
    return [
        each
        for each in unended
        if each.tenant != but_for
        and not (each.pipeline.source == "ordered" and (each.pipeline.name, each.key) in blocked)
    ]


def is_at_rest(run, but_for):
    world = run.world
    kinds = ("input", "retry", "backoff", "parked")
    read = {f"{each.name}.{kind}" for each in run.code.pipelines for kind in kinds}
    read |= {each.topic for each in run.code.pipelines}
    is_committed = all(offset == end for offset, end in world.commits(*read))
    is_quiet = world.loop.now() - world.cluster.history[-1].message.timestamp > 20
    queued = world.commits(*(f"{each}.backfill" for each in run.backfills))
    is_backfilled = but_for or all(offset == end for offset, end in queued)
    return (is_committed or is_quiet) and is_backfilled and not _held_up(run, but_for)


def nobody_is_held_up(run):
    but_for = "capped" if "tenant_limits" in run.settings else None
    said = "had not ended five minutes after the faults stopped"
    return [Finding("all work ends", each.id, said) for each in _held_up(run, but_for)]


def everything(run, *others):
    topics = _Topics(run)
    rules = (
        _ends_once,
        _right_records,
        _in_order,
        _steps,
        _paid_once,
        _limits,
        _growth,
        _errors,
        _drawn,
        _told,
    )
    return [finding for rule in (*rules, *others) for finding in rule(run, topics)]


def _ends_once(run, topics):
    waiting = set()
    for pipeline in run.code.pipelines:
        if pipeline.review:
            waiting |= run.world.run(operators.waiting_for_people(run.world, pipeline))
    for origin, message in topics.inputs.items():
        kinds = [kind_of(each) for each in topics.endings(origin)] + ["review"] * (
            origin in waiting
        )
        if len(kinds) > 1:
            yield Finding("ends once", message.id, f"is on {' and '.join(kinds)}")
        elif not kinds and origin not in run.deleted:
            yield Finding("none is lost", message.id, "has not ended, and no command shows it")


def _right_records(run, topics):
    for origin in topics.inputs:
        for end in topics.endings(origin):
            document, value = run.code.documents[end.id], json.loads(end.value)
            reason = end.header("redraft-reason")
            if kind_of(end) == "validated":
                if not document.is_right(value):
                    yield Finding("the right record", end.id, f"went out as {str(value)[:200]}")
            elif reason == "erased":
                if not may_be_erased(run, topics.inputs[origin]):
                    yield Finding("none is lost", end.id, "was erased, and nobody had asked")
            elif document.trouble in HARMLESS and not (
                reason == "rejected" and end.id in run.rejected
            ):
                kills = sum(bool(node.struck_at) for node in run.world.workers)
                if reason != "worker_crashed" or kills < 3:
                    said = f"was given up as {reason}: {str(value.get('error'))[:200]}"
                    yield Finding("no sound document is blamed", end.id, said)


def _drawn(run, topics):
    """With an allowance, no record goes out unreviewed unless the account has let it."""
    unreviewed = {
        origin
        for origin in topics.inputs
        for end in topics.endings(origin)
        if run.code.documents[end.id].pipeline.review == "some"
        and kind_of(end) == "validated"
        and not end.header("redraft-reviewed-by")
    }
    if len(unreviewed) > (drawn := len(run.world.vault.outs)):
        yield Finding("on the account", None, f"let {len(unreviewed)} out, and drew for {drawn}")


def _told(run, topics):
    winners = {}
    for message in (each.message for each in run.world.cluster.history):
        if kind_of(message) == "reviewed":
            winners.setdefault(message.key.decode(), json.loads(message.value))
    for id, (decision, _, state) in run.told.items():
        won = winners.get(decision.name[1], {})
        holds = won.get("decision_id") == id and won["reject"] is None
        if holds != (state == "saved"):
            yield Finding("the screen tells", won.get("id"), f"was called {state}, and has {won}")
    for id in run.offered_again:
        yield Finding("the screen tells", id, "was offered again after its decision was sent")


def _in_order(run, topics):
    last = {}
    for write in run.world.cluster.history:
        source = topics.inputs.get(write.message.origin)
        if kind_of(write.message) in _ENDS and source and kind_of(source) == "raw":
            pipeline = run.code.documents[source.id].pipeline
            # A topic that is made anew keeps no order with its namesake.
            key = pipeline.name, source.key, id(run.deleted.get(source.place))
            if pipeline.source == "ordered" and source.timestamp < last.get(key, 0):
                yield Finding("a key keeps its order", source.id, "ended after a later version")
            last[key] = max(source.timestamp, last.get(key, 0))


def _steps(run, topics):
    standing = Counter((id, step) for (id, step, _), stands in run.code.effects.items() if stands)
    needed, allowed = Counter(), Counter()
    ids = {origin: each.id for origin, each in topics.inputs.items()} | topics.backfilled
    for origin, id in ids.items():
        ends = topics.endings(origin)
        for step in STEPS if run.code.documents[id].pipeline.is_workflow else ():
            if ends and kind_of(ends[0]) == "validated":
                needed[id, step] += 1
            elif not ends or json.loads(ends[0].value)["undo"].get(step):
                allowed[id, step] += 1
    for id in unsent_backfills(run, topics):
        allowed.update((id, step) for step in STEPS)
    for key in sorted({*standing, *needed}):
        if not needed[key] <= standing[key] <= needed[key] + allowed[key]:
            said = f"has {key[1]} standing {standing[key]} times, for {needed[key]} records"
            yield Finding("a step stands once, or is undone or named", key[0], said)


def unsent_backfills(run, topics):
    """Those that were overtaken once their record was archived, or erased as they waited.

    docs/reference/backfill.md gives both as limits.
    """
    if not run.backfills:
        return []
    query = (
        "select id, origin from redraft_endings where backfill is not null and status = 'validated'"
    )
    stored = run.world.archive.rows(query)
    own = (each for each in run.code.documents.values() if each.pipeline.name in run.backfills)
    erased = [each.id for each in own if any(is_named_by(x, each) for x in run.erasures)]
    return [id for id, origin in stored if not topics.endings(origin)] + erased


def _paid_once(run, topics):
    """An answer is bought again only for a replay, or if its worker was struck before it wrote."""
    runs = Counter(message.id for message in topics.inputs.values())
    backfilled = Counter()
    if run.backfills:
        # One that a newer version outdated has written nothing.
        query = "select id, origin from redraft_endings where backfill is not null"
        again = {origin: id for id, origin in run.world.archive.rows(query)} | topics.backfilled
        backfilled.update(again.values())
    written, same = defaultdict(list), defaultdict(list)
    for write in run.world.cluster.history:
        source = (write.message.header("redraft-from") or "").rpartition(":")[0]
        written[source, write.by].append(write.message.timestamp)
    for asked in run.world.model.asked:
        if asked.answered_at and (id := id_in(asked.request)):
            is_newer = "version" in asked_for(asked.request)
            same[id, is_newer, json.dumps(asked.request["messages"][1:])].append(asked)
    history = (each.message for each in reversed(run.world.cluster.history))
    queued = {each.id: each.timestamp for each in history if kind_of(each) == "backfill"}
    nodes = {node.process: node for node in run.world.workers}
    sources = {message.id: message for message in reversed(topics.inputs.values())}

    def may_be_lost(id, asked, again):
        node, outputs = nodes[asked.by], written[asked.place, asked.by]
        # The output of a hop that began after the call cannot hold its answer.
        later = (at for at in node.places.begun[asked.place] if at > asked.began_at)
        until = min([again.began_at, *later])
        is_saved = any(asked.answered_at - 0.001 <= at <= until for at in outputs)
        is_struck = any(at >= asked.began_at for at in node.struck_at)
        # Only the archive saves a backfill's answer, and a handover waits only so long for that.
        is_unsaved = asked.began_at >= queued.get(id, math.inf) and run.archive_was_down(
            asked.answered_at
        )
        if is_unsaved and again.began_at - asked.answered_at > run.settings["drain_seconds"]:
            return True
        if run.code.documents[id].pipeline.source != "ordered":
            return is_struck and not is_saved
        # No message saves an ordered document before its end. Only the store can, at a handover.
        had_outage = {"the store is down", "the broker is down"}.intersection(run.happened)
        is_put_down = run.has_store and asked.is_heard and not (had_outage or run.archive_outages)
        # A worker that picks it up holds the only copy.
        holders = (x for x in run.world.workers if x.places.begun[asked.place])
        strikes = (at for each in holders for at in each.struck_at)
        if is_put_down and not any(asked.began_at <= at <= again.began_at for at in strikes):
            return is_struck
        # From the stop or rebalance that moves it, the new owner waits only so long for its end.
        since = min(_moved_at(run, sources[id], asked.by, again.began_at), node.stopped_at)
        return is_struck or again.began_at - since > run.settings["drain_seconds"]

    for (id, is_newer, _), calls in same.items():
        kept = 1 + sum(not may_be_lost(id, *two) for two in itertools.pairwise(calls))
        if kept > runs[id] + backfilled[id] * is_newer:
            when = ", ".join(f"{each.by.name} at {each.began_at % 3600:.3f}" for each in calls)
            yield Finding("no call is paid twice", id, f"had the same call made by {when}")


def _moved_at(run, message, worker, before):
    """When the latest rebalance began that took the message's partition from that worker."""
    moved_at, had = math.inf, False
    for at, shares in run.world.cluster.group(run.world.name).history:
        has = message.partition in shares.get(worker.name, {}).get(message.topic, ())
        moved_at, had = at if had and not has and at <= before else moved_at, has
    return moved_at


def _limits(run, topics):
    answered = [each for each in run.world.model.asked if each.answered_at]
    if rate := run.limits.get("tokens_per_minute"):
        burst, quiet = rate / 60 * run.limits["burst_seconds"], run.world.bucket.quiet_at
        starts = [each.began_at for each in answered]
        if (most := _over(answered, starts, rate, burst)) > 1:
            promised = _over(answered, quiet, rate, burst)
            said = f"is {most:.0f} tokens over its rate, and {promised:.0f} over what is promised"
            yield Finding("no limit is passed", None, said)
    if limits := run.limits.get("tenant_limits"):
        capped = {id for id, each in run.code.documents.items() if each.tenant == "capped"}
        early = [each for each in answered if each.began_at < run.lifted_at]
        days = Counter()
        for each in early:
            days[each.began_at // 86400] += each.tokens * (first_in(each.request) in capped)
        if (spent := max(days.values(), default=0)) > limits["capped"]["tokens_per_day"]:
            yield Finding("no limit is passed", None, f"spent {spent} tokens of a tenant's cap")


def _over(calls, starts, rate, burst):
    """The most that was billed beyond burst + rate × time, counted from any of the `starts`."""
    level, last, most = burst, 0, 0
    moments = [(at, 0) for at in starts] + [(each.began_at, each.tokens) for each in calls]
    for at, tokens in sorted(moments):
        level += (at - last) * rate / 60
        level, last = level - tokens if tokens else min(level, burst), at
        most = max(most, -level)
    return most


def _growth(run, topics):
    for node in run.living():
        if held := [each for each in reachable(node.worker) if isinstance(each, Job | Message)]:
            yield Finding("nothing grows", held[0].id, f"is one of {len(held)} that a worker holds")
    for name, topic in run.world.cluster.topics.items():
        if name.endswith(".parked") and (count := sum(len(log.messages) for log in topic.logs)):
            yield Finding("nothing grows", None, f"keeps {count} finished jobs on {name}")
    waits = any(not topics.endings(origin) for origin in topics.inputs)
    if not waits and (left := [name for name in run.world.store.files if name.startswith(WORK)]):
        yield Finding(
            "nothing grows", None, f"keeps {len(left)} files of finished jobs in the store"
        )


def reachable(root, but_reviews=False):
    """Through redraft's own objects and plain containers."""
    seen, left = {id(root): root}, [root]
    while left:
        for each in gc.get_referents(left.pop()):
            is_ours = (module := type(each).__module__).startswith(("redraft.", "collections"))
            is_ours &= not (but_reviews and module.startswith(("redraft.review", "redraft.learn")))
            if (is_ours or type(each) in (dict, list, set, tuple)) and id(each) not in seen:
                seen[id(each)] = each
                left.append(each)
    return seen.values()


def _errors(run, topics):
    for error in run.world.loop.errors:
        yield Finding("no bug shows", None, f"{error['message']}: {error.get('exception')!r}")
    for node in run.world.workers:
        if "the worker failed" in node.log or "a hop failed" in node.log:
            said = next(line for line in node.process.log if " failed (" in line or "hop f" in line)
            yield Finding("no bug shows", None, f"in {node.name}: {said}")
