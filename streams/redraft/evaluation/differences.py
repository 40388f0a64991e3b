"""Counts what a new app would change in records that nobody has checked."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from redraft.learning import fields
from redraft_validators.schema.paths import read_path, without_indexes, write_path
from redraft_validators.schema.shape import Shape

_EXAMPLES = 3


class Differences:
    def __init__(self, shapes: Mapping[str, Shape], *, is_lone: bool) -> None:
        """`shapes` is by agent. In a workflow, a field's name begins with its agent's name."""
        self._shapes, self._is_lone = shapes, is_lone
        # Documents that stopped before an agent, at a function with no archived result.
        self.cut_short = 0
        self._ends: Counter[str] = Counter()
        self._fields: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._examples: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._given_up: list[dict[str, str | None]] = []

    def add(
        self, id: str, old: Mapping[str, Any] | None, new: Mapping[str, Any] | None, why: str | None
    ) -> None:
        """Each record has its agents' results, and is None if the document was given up."""
        if old is None or new is None:
            end = "now_passed" if new is not None else "still_given_up"
            self._ends[end if old is None else "now_given_up"] += 1
            if old is not None and len(self._given_up) < _EXAMPLES:
                self._given_up.append({"id": id, "reason": why})
            return
        found = {name: (kind, *both) for name, kind, *both in self._changes(old, new)}
        kinds = {kind for kind, _, _ in found.values()}
        self._ends["same" if not kinds else "added_to" if kinds == {"added"} else "changed"] += 1
        for name, (kind, was, now) in found.items():
            self._fields[name][kind] += 1
            self._examples[name].append({"id": id, "published": was, "new": now})
            self._examples[name] = sorted(self._examples[name], key=lambda x: x["id"])[:_EXAMPLES]

    def report(self) -> dict[str, Any]:
        ends = ("same", "added_to", "changed", "now_given_up", "now_passed", "still_given_up")
        commonest = sorted(self._fields.items(), key=lambda each: (-each[1].total(), each[0]))
        return {
            "documents": self._ends.total(),
            **{end: self._ends[end] for end in ends},
            "cut_short": self.cut_short,
            "fields": {
                name: {kind: counts[kind] for kind in ("changed", "added", "emptied")}
                | {"examples": self._examples[name]}
                for name, counts in commonest
            },
            "given_up_examples": self._given_up,
        }

    def _changes(
        self, old: Mapping[str, Any], new: Mapping[str, Any]
    ) -> Iterator[tuple[str, str, Any, Any]]:
        for step, shape in self._shapes.items():
            pair = old.get(step), new.get(step)
            was, now = ({x.path: x.value for x in fields.leaves(each, shape)} for each in pair)
            for path in fields.changed(*pair, shape) if step in new else ():
                # The items of a list count together.
                steps = without_indexes(read_path(path))
                name = write_path(steps if self._is_lone else [step, *steps]) or "(record)"
                before, after = was.get(path), now.get(path)
                kind = "added" if before is None else "emptied" if after is None else "changed"
                yield name, kind, before, after
