"""What can be seen, before any review, of whether each of a record's values is right."""

import json
import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from redraft.correction.document import Document
from redraft.correction.events import Doubts
from redraft.correction.opinion import Compared, Opinion
from redraft.correction.prompt import Lookalike
from redraft.learning.fields import Leaf, is_same, leaves
from redraft_validators import Violation
from redraft_validators.grounding.evidence import Evidence
from redraft_validators.grounding.view import Span
from redraft_validators.once import lazy
from redraft_validators.schema.shape import Shape

# By name, from 0 to 1. A name with a colon is a word's hash, and counts for one field only.
Signals = dict[str, float]

_PLACES = 6
_LABEL_CHARS = 40
_WORDS = re.compile(r"[^\W\d_]{2,}")
_SCALAR = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[-\w.+]+')
_COPIED = "is from the example, and is not in this document. Take the value from this document"


class _Reading:
    """A document and a record of it."""

    def __init__(self, document: str, data: Any, shape: Shape) -> None:
        self.document = document
        self.leaves = list(leaves(data, shape))
        self._known: dict[str, list[Span]] = {}

    @lazy
    def _evidence(self) -> Evidence:
        return Evidence(self.document)

    @lazy
    def columns(self) -> dict[str, list[Leaf]]:
        """By column, its first few leaves."""
        found = defaultdict(list)
        for leaf in self.leaves:
            found[leaf.column].append(leaf)
        return {column: own[:20] for column, own in found.items()}

    def places(self, leaf: Leaf) -> list[Span]:
        if (key := repr(leaf.value)) not in self._known and leaf.is_quoted:
            self._known[key] = list(islice(self._evidence.places(leaf.value), _PLACES))
        return self._known[key] if leaf.is_quoted else []

    def labels(self, leaf: Leaf) -> set[str]:
        """The two words before each of its places."""
        before = (self.document[max(at - _LABEL_CHARS, 0) : at] for at, _ in self.places(leaf))
        return {" ".join(_WORDS.findall(text.casefold())[-2:]) for text in before}


def copied(data: Any, shape: Shape, document: str, shown: Sequence[Lookalike]) -> list[Violation]:
    """The values that an example has in its record and its text, and that this document lacks."""
    own, found = _Reading(document, data, shape), {}
    for example in shown:
        theirs = _Reading(example.document, example.record, shape)
        for leaf in own.leaves:
            # A document often leaves a count of 0 or 1 unsaid.
            if not leaf.is_quoted or str(leaf.value).removesuffix(".0") in ("", "0", "1"):
                continue
            is_theirs = any(is_same(leaf, each) for each in theirs.columns.get(leaf.column, ()))
            if is_theirs and theirs.places(leaf) and not own.places(leaf):
                found[leaf.path] = Violation(leaf.path, _COPIED, "copied", value=leaf.value)
    return list(found.values())


def signals_of(
    data: Any,
    shape: Shape,
    document: Document,
    lookalike: Lookalike | None,
    *,
    corrected: Sequence[str],
    answer: str,
    doubts: Doubts | None,
    opinion: Opinion | None = None,
    is_learnt: bool = False,
) -> dict[str, Signals]:
    """By path. `corrected` has the fields of earlier answers' violations."""
    own, found = _Reading(document, data, shape), {}
    theirs = lookalike and _Reading(lookalike.document, lookalike.record, shape)
    logprobs = dict(_logprobs(answer, doubts)) if doubts is not None else {}
    seen: Counter[str] = Counter()
    of_record = {"corrected": bool(corrected), "unread": bool(document.unread), "learnt": is_learnt}
    compared = {each.path: each for each in opinion.compared()} if opinion else {}
    for leaf in own.leaves:
        signals = {**of_record, "was_wrong": leaf.path in corrected}
        found[leaf.path] = more = {**signals, **_in_document(leaf, own)}
        if lookalike and theirs:
            more |= _against_lookalike(leaf, own, theirs, lookalike.likeness)
        if leaf.path in compared:
            more |= _by_the_reader(compared[leaf.path])
        if not isinstance(leaf.value, list | dict):
            key = next((step for step in reversed(leaf.steps) if isinstance(step, str)), "record")
            if (logprob := logprobs.get((key, seen[key]))) is not None:
                chance = 1 - math.exp(logprob)
                more |= {"doubt": chance, "sure": _rarity(chance)}
            seen[key] += 1
    return {
        path: {name: round(float(value), 3) for name, value in each.items() if value}
        for path, each in found.items()
    }


def _in_document(leaf: Leaf, own: _Reading) -> Signals:
    text, places = own.document, own.places(leaf)
    signals: Signals = {
        "empty": leaf.value in (None, "", []),
        "absent": leaf.is_quoted and not places,
    }
    if not isinstance(leaf.value, list | dict):
        signals[f"is:{_hashed(str(leaf.value).casefold())}"] = 1
    for label in (labels := own.labels(leaf)):
        signals[f"after:{_hashed(label.rpartition(' ')[2])}"] = 1 / len(labels)
    signals["repeated"] = len(places) > 1
    signals["ends_line"] = any(text[end : end + 1] in "\r\n\t" for _, end in places)
    return signals


def _against_lookalike(leaf: Leaf, own: _Reading, theirs: _Reading, likeness: float) -> Signals:
    others = theirs.columns.get(leaf.column, [])
    is_equal = any(is_same(leaf, each) for each in others)
    labels, their_labels = own.labels(leaf), {x for each in others for x in theirs.labels(each)}
    shared = len(labels & their_labels) / len(labels | their_labels) if their_labels else 0
    # Such as a supplier's name, which this document has too, where the record gives another.
    is_passed_over = not is_equal and len(others) == 1 and bool(own.places(others[0]))
    return {
        "alike": likeness,
        "same_value": likeness * is_equal,
        "passed_over": likeness * is_passed_over,
        "same_label": likeness * shared,
        "other_label": likeness * bool(labels and their_labels and not shared),
    }


def _by_the_reader(field: Compared) -> Signals:
    return {
        "read": field.chance,
        "read_surely": _rarity(1 - field.chance),
        "read_hardly": _rarity(field.chance),
        "read_other": field.other.chance if field.other else 0,
    }


def _rarity(chance: float) -> float:
    """1 for one in a thousand, or less."""
    return -math.log10(max(chance, 1e-3)) / 3


def _logprobs(answer: str, doubts: Doubts) -> Iterator[tuple[tuple[str, int], float]]:
    """Each value's log probability, by its key and its number among that key's values."""
    key, seen, at = "record", Counter[str](), 0
    for match in _SCALAR.finditer(answer, max(answer.rfind("</think>"), 0)):
        if match[2]:
            try:
                key = json.loads(match[1])
            except ValueError:
                return
            continue
        while at < len(doubts) and doubts[at][1] <= match.start():
            at += 1
        # The token after a number is the choice to end it.
        start, end, total = match.start(), match.end() + (not match[1]), 0.0
        for first, last, logprob in islice(doubts, at, None):
            if first >= end:
                break
            total += logprob * (last > start)
        yield (key, seen[key]), total
        seen[key] += 1


def _hashed(text: str) -> str:
    # Few buckets, so that the weights take little memory and reveal no text.
    return f"{zlib.crc32(text.encode(errors='replace')) % 4096:x}"
