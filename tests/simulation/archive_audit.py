"""What must hold of the archive after any run that has one."""

import json
import re
from collections import Counter

from simulation import operators
from simulation.apps import id_in
from simulation.audit import Finding, is_named_by, kind_of, may_be_erased

_ENDS = ("validated", "fallback", "dead-letter")


def _published_is_archived(run, topics):
    if not run.has_archive:
        return
    query = "select origin, status, record, reason from redraft_endings"
    archived = {origin: rest for origin, *rest in run.world.archive.rows(query)}
    for end in (each.message for each in run.world.cluster.history):
        if kind_of(end) in _ENDS and end.value and not _is_erasable(run, topics, end):
            record = None if kind_of(end) == "dead-letter" else end.value.decode()
            if archived.get(end.origin) != [kind_of(end), record, end.header("redraft-reason")]:
                said = f"is on {end.topic}, and the archive has {archived.get(end.origin)}"
                yield Finding("every record is archived", end.id, said[:300])


def _is_erasable(run, topics, end):
    if source := topics.inputs.get(end.origin):
        return may_be_erased(run, source)
    # A bundle goes with any of its pieces.
    ids = next((each.pieces for each in run.bundles if each.id == end.id), [end.id])
    return any(is_named_by(each, run.code.documents[id]) for each in run.erasures for id in ids)


def _requests_are_exact(run, topics):
    """Each archived request was made. Each answer that came is archived, unless its worker died."""
    nodes = {node.process: node for node in run.world.workers}
    asked = {id: [] for id in run.code.documents}
    for each in run.world.model.asked:
        if each.answered_at and (id := id_in(each.request)):
            asked[id].append(each)
    ended = {x.id for origin, x in topics.inputs.items() if topics.endings(origin)}
    ended -= {x.id for origin, x in topics.inputs.items() if not topics.endings(origin)}
    ended -= {id for origin, id in topics.backfilled.items() if topics.is_with_people(origin)}
    for id, document in run.code.documents.items() if run.has_archive else ():
        if id not in ended or any(is_named_by(each, document) for each in run.erasures):
            continue
        lines = run.world.run(operators.explained(run.world, id, document.pipeline.name))
        requests = [
            a["request"] | {"messages": a["messages"]} for x in lines for a in x["attempts"]
        ]
        kept = Counter(_text(each) for each in requests if id_in(each))
        is_whole = all(not (nodes[x.by].struck_at or nodes[x.by].is_stopping) for x in asked[id])
        made = Counter(_text(each.request) for each in asked[id])
        heard = Counter(_text(each.request) for each in asked[id] if each.is_heard)
        if kept - made or (is_whole and heard - kept):
            said = (
                f"was asked about {made.total()} times, and explain shows {kept.total()} or others"
            )
            yield Finding("explain is exact", id, said)


def _text(request):
    return json.dumps(request, sort_keys=True)


def _erased_is_gone(run, topics):
    history = [each.message for each in run.world.cluster.history]
    places = {
        "the archive": run.world.archive.dump if run.erasures else "",
        "the store": str(list(run.world.store.files.values())),
    }
    for erasure in run.erasures:
        if not erasure.receipt:
            yield Finding("erased is gone", None, "has an erasure that never ended")
            continue
        inputs = [
            (at, x) for at, x in enumerate(history) if kind_of(x) in ("input", "raw") and x.value
        ]
        inputs = [(at, x) for at, x in inputs if x.id in run.code.documents]
        named = [(at, x) for at, x in inputs if is_named_by(erasure, run.code.documents[x.id])]
        ids = {x.id for at, x in named if at < erasure.written}
        ids -= {
            x.id
            for at, x in named
            if at >= erasure.written
            and not (x.header("redraft-replays") or x.header("redraft-piece"))
        }
        if erasure.is_of_a_bundle:
            # A piece's text that was also published by itself is another document.
            ids -= {x.id for _, x in named if not x.header("redraft-parent")}
        else:
            # Nothing shows that a bundle holds the document until its piece is sent.
            sent = {x.id for at, x in named if x.header("redraft-piece") and at < erasure.written}
            ids -= {x.id for _, x in named if x.header("redraft-piece")} - sent
        later = [each.request for each in run.world.model.asked if each.began_at > erasure.ended_at]
        latest = {
            (x.topic, x.key): x.value for x in history if kind_of(x) in ("review", "reviewed")
        }
        own = places | {"a later request": str(later), "a review": str(list(latest.values()))}
        # The file of a document that was deleted unread is not redraft's to find.
        unread = {x.id for _, x in named if x.origin in run.deleted}
        for place, text in own.items():
            left = ids & set(re.findall(r"(d[\d#]+) row", text))
            for id in sorted(left - unread if place == "the store" else left):
                yield Finding("erased is gone", id, f"is in {place}")


def _reused_is_its_own(run, topics):
    for origin in topics.inputs:
        for end in topics.endings(origin):
            earlier = topics.inputs.get(end.header("redraft-reused"))
            if earlier and earlier.id != end.id:
                yield Finding("the right record", end.id, f"was taken from {earlier.id}")


RULES = (_published_is_archived, _requests_are_exact, _erased_is_gone, _reused_is_its_own)
