"""What must hold after any run that has had a backfill."""

import json
from collections import Counter

from simulation import operators
from simulation.apps import HARMLESS, INBOX, asked_for, id_in
from simulation.audit import Finding, kind_of

PRICES = {"scripted": {"input": 1, "output": 1}}
# In billionths of a dollar. It holds a few reservations, and is reached in many runs.
CAP = 3_000_000


def _done_once(run, topics):
    replaced = Counter()
    for origin, id in topics.backfilled.items():
        if len(ends := topics.endings(origin)) > 1:
            yield Finding("ends once", id, f"was backfilled to {' and '.join(map(kind_of, ends))}")
        for end in ends[:1]:
            document, value = run.code.documents[id], json.loads(end.value)
            if kind_of(end) == "validated":
                replaced[id, end.header("redraft-replaces")] += 1
                if not document.is_right(value):
                    yield Finding("the right record", id, f"was backfilled as {str(value)[:200]}")
            elif kind_of(end) == "fallback":
                yield Finding("the right record", id, "was replaced by a stand-in")
            elif document.trouble in HARMLESS and value["reason"] not in _BLAMELESS:
                yield Finding("no sound document is blamed", id, f"failed as {value['error']}")
    for (id, _), count in replaced.items():
        if count > 1:
            yield Finding("backfilled once", id, f"had one record replaced {count} times")


_BLAMELESS = ("rejected", "erased", "worker_crashed", "outdated")


def _never_over_a_newer_version(run, topics):
    """As a consumer sees it: a backfilled record follows the very one that it replaces."""
    last, seen = {}, set()
    for end in (each.message for each in run.world.cluster.history):
        if kind_of(end) != "validated" or end.origin in seen or end.topic.startswith(INBOX):
            continue
        seen.add(end.origin)
        pipeline = next(each for each in run.code.pipelines if end.topic.startswith(each.name))
        is_ordered = pipeline.source == "ordered"
        own = end.topic, end.key if is_ordered else end.id
        if end.value is None and not is_ordered:
            gone = (k for k, v in last.items() if k[0] == end.topic and v.key == end.key)
            last |= dict.fromkeys(gone, end)
        elif own in last and _is_older(run, end.header("redraft-replaces"), last[own].origin):
            said = f"was backfilled over {last[own].origin}"
            yield Finding("the newest version stands", end.id, said)
        last[own] = end


def _is_older(run, replaced, published):
    """By the archive, since two unordered versions may reach their topic in the other order."""
    if replaced in (None, published):
        return False
    query = "select origin from redraft_endings where origin in (?, ?) order by number"
    found = [each for (each,) in run.world.archive.rows(query, replaced, published)]
    # Of an erased document the archive has nothing.
    return found == [replaced, published] or (len(found) < 2 and not run.erasures)


def _reviewed_values_stand(run, topics):
    ends = {
        x.origin: x
        for x in (w.message for w in run.world.cluster.history)
        if kind_of(x) == "validated"
    }
    for origin, id in topics.backfilled.items():
        for end in (each for each in topics.endings(origin) if kind_of(each) == "validated"):
            before = ends.get(end.header("redraft-replaces"))
            if not (before and before.header("redraft-reviewed-by")):
                continue
            if not end.header("redraft-reviewed-by"):
                yield Finding("a reviewed value stands", id, "was asked for again")


def _within_its_cap(run, topics):
    """Of the calls that can only be a backfill's. No live call may be of that kind either."""
    spent = Counter()
    for each in run.world.model.asked:
        if (id := id_in(each.request)) and each.answered_at:
            name, is_flex = run.code.documents[id].pipeline.name, "service_tier" in each.request
            if is_flex and not run.backfills.get(name, {}).get("is_flex"):
                yield Finding("only a backfill is flex", id, "was asked at that tier")
            if (
                is_flex or asked_for(each.request) == ["version"]
            ) and each.began_at < run.lifted_at:
                spent[name] += 1000 * each.tokens
    for name, terms in run.backfills.items():
        if terms["cap"] and spent[name] > terms["cap"]:
            yield Finding("no limit is passed", None, f"spent {spent[name]} of a backfill's cap")


def _all_is_backfilled(run, topics):
    for name, terms in run.backfills.items():
        uncapped = terms | {"cap": None, "most": 0}
        _, left = run.world.run(operators.backfill(run.world, run.code.app(), name, **uncapped))
        query = "select count(*) from redraft_records where agent = ?"
        if due := run.world.archive.rows(query, name)[0][0] - sum(left.values()):
            yield Finding("all work ends", None, f"has {due} of {name} still to backfill")


RULES = (
    _done_once,
    _never_over_a_newer_version,
    _reviewed_values_stand,
    _within_its_cap,
    _all_is_backfilled,
)
