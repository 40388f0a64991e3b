"""Where each of a record's values stands. The values of one list item are looked for together."""

import bisect
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from redraft_validators.grounding.evidence import Evidence
from redraft_validators.grounding.labels import best_headed, best_labelled, column_of, row_of
from redraft_validators.grounding.view import Span
from redraft_validators.schema.paths import Steps, without_indexes

# An item's values stand within this many characters of its rarest one.
_NEAR = 300
_SAMPLE = 200
_ANCHORS = 3
_CANDIDATES = 4
_MAX_PLACES = 50_000


Leaves = Mapping[Steps, list[Span]]


class Places:
    """Items are taken in order, and each place is used once. So true repeats get their own."""

    def __init__(
        self,
        evidence: Evidence,
        document: str,
        values: Mapping[Steps, Any],
        within: Callable[[Steps], Sequence[Span]] | None = None,
    ) -> None:
        # A value that is not in the document is left out of both.
        self.of_values: dict[Steps, Span] = {}
        self.of_items: dict[Steps, int] = {}
        self._document = document
        known: dict[str, list[Span]] = {}
        items: defaultdict[Steps, dict[Steps, list[Span]]] = defaultdict(dict)
        reworded: set[Steps] = set()
        uses = Counter(map(repr, values.values()))
        for steps, value in values.items():
            if (key := repr(value)) not in known:
                known[key] = sorted(islice(evidence.places(value), _MAX_PLACES))
            depths = [at + 1 for at, step in enumerate(steps) if isinstance(step, int)]
            item = steps[: max(depths, default=0)]
            if known[key]:
                items[item][steps] = _inside(known[key], within(steps) if within else ())
            elif isinstance(value, str):
                reworded.add(item)
        single = items.pop((), {})

        self._ranks = _ranks(items.values())
        cursors: dict[Steps, int] = {}
        used: defaultdict[Steps, set[Span]] = defaultdict(set)
        uses_in = Counter((without_indexes(steps), repr(value)) for steps, value in values.items())
        # By field: the values that stand more than once in their row.
        equal: defaultdict[Steps, dict[Steps, list[Span]]] = defaultdict(dict)
        for item, leaves in items.items():
            column = without_indexes(item)
            anchor, near = self._best(leaves, cursors.get(column, 0), used[column])
            cursors[column] = anchor
            used[column].update(near.values())
            for steps, span in near.items():
                # A row that has a price and an equal amount is still one item.
                if len(twins := self._in_row(span, leaves[steps])) > 1:
                    if (
                        len(leaves[steps])
                        >= len(twins) * uses_in[without_indexes(steps), repr(values[steps])]
                    ):
                        used[column].update(twins)
                    equal[without_indexes(steps)][steps] = twins
            # A summary beside a word that is everywhere, such as "Tenant", could stand anywhere.
            is_vague = item in reworded and all(
                len(spans) > uses[repr(values[steps])] for steps, spans in leaves.items()
            )
            if near and not is_vague:
                self.of_items[item] = min(near.values())[0]
            for steps, spans in leaves.items():
                # A value that is not near, such as a heading, gets its last place before the item.
                before = max(bisect.bisect_right(spans, (anchor, len(document))) - 1, 0)
                self.of_values[steps] = near.get(steps, spans[before])
        for field, own in equal.items():
            self._keep_to_column(field, own)
        taken = set(self.of_values.values())
        for steps, spans in single.items():
            self.of_values[steps] = (
                best_labelled(_name(steps), spans, document, taken) if spans[1:] else spans[0]
            )

    def _in_row(self, span: Span, spans: list[Span]) -> list[Span]:
        """The `spans` that stand in the same table row as `span`."""
        start, end = row_of(span, self._document)
        if self._document.find("\t", start, end) < 0:
            return []
        return spans[bisect.bisect_left(spans, (start, 0)) : bisect.bisect_left(spans, (end, 0))]

    def _keep_to_column(self, field: Steps, equal: Leaves) -> None:
        """Move each value to its field's usual column, or else to the column named for it."""
        document, own = self._document, self.of_values.items()
        others = (
            span for steps, span in own if without_indexes(steps) == field and steps not in equal
        )
        usual = Counter(column_of(span, document) for span in islice(others, _SAMPLE))
        first = next(iter(equal.values()))
        column = usual.most_common()[0][0] if usual else best_headed(_name(field), first, document)
        for steps, spans in equal.items():
            fitting = (span for span in spans if column_of(span, document) == column)
            self.of_values[steps] = next(fitting, self.of_values[steps])

    def _best(self, leaves: Leaves, cursor: int, used: set[Span]) -> tuple[int, dict[Steps, Span]]:
        """The first place with most of the item's values around it, and their places."""
        best: tuple[tuple[bool, int, bool, int], int, dict[Steps, Span]] | None = None
        order = sorted(leaves, key=lambda steps: self._ranks.get(without_indexes(steps), 0))
        for own in sorted(leaves, key=lambda steps: len(leaves[steps]))[:_ANCHORS]:
            spans = leaves[own]
            ahead = list(islice(_unused(spans, cursor, len(self._document), used), _CANDIDATES))
            # A model may give items out of their order.
            for span in ahead or islice(_unused(spans, 0, cursor, used), _CANDIDATES):
                low, high = max(span[0] - _NEAR, cursor if ahead else 0), span[0] + _NEAR
                free = {at: list(_unused(leaves[at], low, high, used)) for at in order}
                line = self._in_line(own, span, free)
                near = line if len(line) == len(leaves) else _in_order(own, span, free)
                near = max(near, line, key=len) if len(line) < 2 else line
                score = len(line) == len(leaves), len(near), bool(ahead), -span[0]
                if best is None or score > best[0]:
                    best = score, span[0], near
                if len(near) == len(leaves):
                    break
        return best[1:] if best else (cursor, {})

    def _in_line(self, own: Steps, anchor: Span, free: Leaves) -> dict[Steps, Span]:
        """The values that stand on the anchor's line, each in a place of its own."""
        start = self._document.rfind("\n", max(anchor[0] - _NEAR, 0), anchor[0])
        end = self._document.find("\n", anchor[0], anchor[0] + _NEAR) % (len(self._document) + 1)
        lined = {
            at: [span for span in spans if start < span[0] < end] for at, spans in free.items()
        }
        found = _in_order(own, anchor, lined)
        for steps, spans in lined.items():
            if steps not in found and (left := [s for s in spans if s not in found.values()]):
                found[steps] = left[0]
        return found


def _inside(spans: list[Span], stretches: Sequence[Span]) -> list[Span]:
    """The spans that begin in one of the stretches, or all if none does."""
    edges = ((bisect.bisect_left(spans, (at, 0)) for at in each) for each in stretches)
    inside = [spans[first:last] for first, last in edges]
    return (inside[0] if len(inside) == 1 else sorted(set().union(*inside))) or spans


def _in_order(own: Steps, anchor: Span, free: Leaves) -> dict[Steps, Span]:
    """From the anchor outwards, the nearest place of each value on the side where it belongs."""
    order, found = list(free), {own: anchor}
    edge = anchor[0]
    for steps in reversed(order[: order.index(own)]):
        if before := [span for span in free[steps] if span[0] < edge]:
            found[steps], edge = before[-1], before[-1][0]
    edge = anchor[0]
    for steps in order[order.index(own) + 1 :]:
        if after := [span for span in free[steps] if span[0] > edge]:
            found[steps], edge = after[0], after[0][0]
    return found


def _ranks(items: Iterable[Leaves]) -> dict[Steps, float]:
    """By field, where in its item the document has it. Items with a unique value show that."""
    ranks = defaultdict(list)
    unique = (leaves for leaves in items if any(len(spans) == 1 for spans in leaves.values()))
    for leaves in islice(unique, _SAMPLE):
        [(anchor, _)] = min(leaves.values(), key=len)
        nearest = {}
        for steps, spans in leaves.items():
            at = bisect.bisect_left(spans, (anchor, 0))
            starts = [start for start, _ in spans[max(at - 1, 0) : at + 1]]
            # Where a neighbour may have the same value, this item shows nothing.
            if len(close := [start for start in starts if abs(start - anchor) < _NEAR]) == 1:
                nearest[steps] = close[0]
        if len(nearest) == len(leaves):
            for rank, steps in enumerate(sorted(nearest, key=nearest.__getitem__)):
                ranks[without_indexes(steps)].append(rank)
    return {field: statistics.median(each) for field, each in ranks.items()}


def _name(steps: Steps) -> str:
    """The words of a field's name. A list's own name says nothing of its items' columns."""
    names = [step for step in steps if isinstance(step, str)]
    return " ".join(names[-1:] if None in steps else names)


def _unused(spans: list[Span], start: int, stop: int, used: set[Span]) -> Iterator[Span]:
    for at in range(bisect.bisect_left(spans, (start, 0)), len(spans)):
        if spans[at][0] >= stop:
            return
        if spans[at] not in used:
            yield spans[at]
