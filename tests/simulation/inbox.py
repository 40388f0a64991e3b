"""The inbox that some seeds have, the bundles that it gets, and what must hold of them."""

import json
import re
from collections import Counter
from dataclasses import dataclass, replace

from simulation import operators
from simulation.apps import INBOX, Document
from simulation.audit import Finding, is_named_by, kind_of

# These are troubles of a message, and a piece comes in its parent's.
_NOT_OF_A_PIECE = ("is not text", "makes decode raise on a later hop")


@dataclass
class Bundle:
    id: str
    tenant: str
    # By each piece's id, the numbers of its pages. The last page is junk.
    pieces: dict


def send(run):
    """A piece is a document like any other, whose id is that of its parent and its number."""
    random, documents = run.sorting, run.code.documents
    bundle = Bundle(f"d{len(documents)}", random.choice(["north", "south", "capped"]), {})
    key, pages = f"key-{random.randrange(6)}", []
    for number in range(1, random.choice([1, 2, 3, 3, 12]) + 1):
        id, pipeline = f"{bundle.id}#{number}", random.choice(run.code.kinds)
        own = Document.draw(id, pipeline, random, has_store=False)
        trouble = None if own.trouble in _NOT_OF_A_PIECE else own.trouble
        documents[id] = replace(own, key=key, tenant=bundle.tenant, trouble=trouble)
        texts = random.choice([[own.rows], [own.rows[:1], own.rows[1:]]])
        bundle.pieces[id] = [len(pages) + n + 1 for n in range(len(texts))]
        pages += map("\n".join, texts)
    run.bundles.append(bundle)
    run.world.note(f"{bundle.id} is a bundle of {', '.join(bundle.pieces)}")
    headers = {"redraft-id": bundle.id, "tenant": bundle.tenant}
    run.world.send("\f".join([*pages, "junk"]), kind=f"{INBOX}.input", key=key, headers=headers)


def a_kill_between_pieces(run):
    """It strikes the worker that next writes a piece."""
    cluster, append = run.world.cluster, run.world.cluster.append

    def striking(message, *arguments, **options):
        written = append(message, *arguments, **options)
        if message.header("redraft-piece") and (by := cluster.history[-1].by):
            del cluster.append
            node = next(each for each in run.world.workers if each.process is by)
            run.world.loop.outside(0, node.kill)
        return written

    if "append" not in vars(cluster):
        cluster.append = striking
        run.after(30, lambda: vars(cluster).pop("append", None))


def a_bundle_is_erased(run):
    bundle = run.sorting.choice(run.bundles)
    pipelines = {id(x := run.code.documents[each].pipeline): x for each in bundle.pieces}
    covered = [(each, {"ids": list(bundle.pieces)}) for each in pipelines.values()]
    run.command(operators.erase_until_done(run, covered, name=INBOX, ids=[bundle.id]))


def _ends(run):
    ends = {bundle.id: [] for bundle in run.bundles}
    for write in run.world.cluster.history:
        if write.message.topic in (f"{INBOX}.validated", f"{INBOX}.dead-letter"):
            own = ends[write.message.id]
            is_resent = own and not own[-1].is_acknowledged and own[-1].by is write.by
            own[len(own) - bool(is_resent) :] = [write]
    return {id: [each.message for each in own] for id, own in ends.items()}


def are_sorted(run, but_for):
    ends = _ends(run)
    return all(ends[each.id] or each.tenant == but_for for each in run.bundles)


def _each_page_once(run, topics):
    ends = _ends(run)
    sent = Counter(x.id for x in topics.inputs.values() if x.header("redraft-piece"))
    for bundle in run.bundles:
        own = [run.code.documents[each] for each in bundle.pieces]
        is_erasable = any(is_named_by(x, each) for x in run.erasures for each in own)
        if len(ends[bundle.id]) != 1:
            yield Finding("ends once", bundle.id, f"has {len(ends[bundle.id])} endings")
        elif kind_of(end := ends[bundle.id][0]) == "validated":
            found = {x["id"]: x["pages"] for x in json.loads(end.value)["documents"][:-1]}
            if found != bundle.pieces or any(sent[each] != 1 for each in found):
                yield Finding("each page is in one piece", bundle.id, f"was cut into {found}")
        elif not (is_erasable and end.header("redraft-reason") == "erased"):
            yield Finding("no sound document is blamed", bundle.id, f"ended as {end.value[:200]}")
    for origin, message in topics.inputs.items():
        for end in topics.endings(origin):
            is_same = end.header("redraft-parent") == message.header("redraft-parent")
            if not (is_same or end.header("redraft-reason") == "erased"):
                yield Finding("each page is in one piece", message.id, "has lost its parent")


def _masked(run, topics):
    for asked in run.world.model.asked:
        for id in re.findall(r"(d[\d#]+) row 001", json.dumps(asked.request)):
            if run.code.documents[id].pipeline.masks:
                yield Finding("no private value is sent", id, "is in a request unmasked")


RULES = (_each_page_once, _masked)
