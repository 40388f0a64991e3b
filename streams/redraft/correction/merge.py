"""Makes one record of the records of a document's parts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from redraft.correction.prompt import compact
from redraft.correction.split import Part
from redraft_validators.grounding.evidence import Evidence
from redraft_validators.grounding.places import Places
from redraft_validators.schema.paths import Steps

# A part's index, and a path in its record.
Origin = tuple[int, Steps]
_EXCERPT = 200


@dataclass(slots=True)
class _Node:
    """A value, or a dict or list of nodes, with where it came from."""

    value: Any
    origins: list[Origin]
    # For a list's item: whether it begins in its part's core. None if it could not be located.
    is_own: bool | None = None
    # Other values that parts gave for it.
    rivals: list["_Node"] = field(default_factory=list)

    def data(self) -> Any:
        if isinstance(self.value, dict):
            return {key: each.data() for key, each in self.value.items()}
        return [each.data() for each in self.value] if isinstance(self.value, list) else self.value


class Merged:
    def __init__(self, document: str, parts: Sequence[Part], records: Sequence[Any]) -> None:
        self._document = document
        self._parts = parts
        self._spans: dict[Origin, tuple[int, int]] = {}
        self._root = _Node(None, [])
        # By path: the parts that gave the value on which a dispute was settled.
        self._settled: dict[Steps, list[Origin]] = {}
        # Each part's record, less the items that belong to its neighbours.
        self.cores: list[Any] = []
        before: Counter[str] = Counter()
        for index, (part, record) in enumerate(zip(parts, records, strict=True)):
            text, unlocated = part.text(document), Counter[str]()
            places = Places(Evidence(text), text, dict(_leaves(record, ())))
            self._spans |= {
                (index, steps): span
                for steps, span in places.of_values.items()
                if not _is_in_list(steps)
            }
            node = _core(record, (index, ()), part, places, before, unlocated)
            self.cores.append(node.data())
            self._root, before = _join(self._root, node), unlocated

    def disputes(self) -> dict[Steps, list[tuple[Any, str]]]:
        """By path: each value that a part gave, with the text around it where it was found."""
        return {
            steps: [(each.data(), self._excerpt(each.origins[0])) for each in (node, *node.rivals)]
            for steps, node in _walk(self._root, ())
            if node.rivals
        }

    def settle(self, steps: Steps, value: Any, origin: Origin) -> None:
        node = dict(_walk(self._root, ()))[steps]
        same = (each for each in (node, *node.rivals) if _agree(each.data(), value))
        self._settled[steps] = [origin for each in same for origin in each.origins]
        node.value, node.origins, node.rivals = _plain(value, origin).value, [origin], []

    def data(self) -> Any:
        return self._root.data()

    def origins(self, steps: Steps) -> list[Origin]:
        """Which parts gave the value at this path. Empty if no part has it."""
        node = self._root
        for depth, step in enumerate(steps):
            keys = range(len(node.value)) if isinstance(node.value, list) else node.value
            if isinstance(keys, dict | range) and step in keys:
                node = node.value[step]
            elif _is_in_list(steps[:depth]):
                return [(index, (*path, *steps[depth:])) for index, path in node.origins]
            else:
                return []
        return node.origins if _is_in_list(steps) or (steps and node.value is not None) else []

    def stretches(self, steps: Steps) -> list[tuple[int, int]]:
        """The start and end in the document of each part that gave the value at this path."""
        origins = self._settled.get(steps) or self.origins(steps)
        parts = (self._parts[index] for index, _ in origins if index < len(self._parts))
        # A list item in the overlap belongs to the neighbouring part.
        is_item = _is_in_list(steps)
        return [(part.core_start if is_item else part.start, part.end) for part in parts]

    def _excerpt(self, origin: Origin) -> str:
        if origin not in self._spans:
            return ""
        start, end = (self._parts[origin[0]].offset + at for at in self._spans[origin])
        return self._document[max(start - _EXCERPT, 0) : end + _EXCERPT]


def _leaves(value: Any, steps: Steps) -> Iterator[tuple[Steps, Any]]:
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*steps, step))
    elif value not in (None, ""):
        yield steps, value


def _is_in_list(steps: Steps) -> bool:
    return any(isinstance(step, int) for step in steps)


def _item_of(steps: Steps) -> Steps:
    """The nearest list item around that path."""
    return steps[: max(at + 1 for at, step in enumerate(steps) if isinstance(step, int))]


def _plain(value: Any, origin: Origin) -> _Node:
    index, steps = origin
    if isinstance(value, dict):
        value = {key: _plain(inner, (index, (*steps, key))) for key, inner in value.items()}
    elif isinstance(value, list):
        value = [_plain(inner, (index, (*steps, at))) for at, inner in enumerate(value)]
    return _Node(value, [origin])


def _core(
    value: Any, origin: Origin, part: Part, places: Places, before: Counter[str], own: Counter[str]
) -> _Node:
    """The part's value, less the list items that belong to its neighbours.

    `before` and `own` count the items that the last part and this one could not locate.
    """
    index, steps = origin

    def inner(step: str | int, item: Any) -> _Node:
        return _core(item, (index, (*steps, step)), part, places, before, own)

    if isinstance(value, dict):
        return _Node({key: inner(key, item) for key, item in value.items()}, [origin])
    if not isinstance(value, list):
        return _Node(value, [origin])
    kept = []
    for at, item in enumerate(value):
        node, start = inner(at, item), places.of_items.get((*steps, at))
        if start is not None:
            node.is_own = part.core_start <= part.offset + start < part.core_end
        rows = [
            path for path, _ in _leaves(item, (*steps, at)) if _is_in_list(path[len(steps) + 1 :])
        ]
        if any(_item_of(path) in places.of_items for path in rows):
            # A group, such as a table's section. It is also kept if any of its rows are.
            is_kept = node.is_own or any(_is_in_list(path) for path, _ in _leaves(node.data(), ()))
            kept += [node] * is_kept
            continue
        # Any list inside it holds labels, not rows, so the item is kept or dropped whole.
        node = replace(_plain(item, (index, (*steps, at))), is_own=node.is_own)
        if start is None:
            # The overlap may have shown it to the last part too.
            own[said := compact([[s for s in steps if isinstance(s, str)], item])] += 1
            is_kept = own[said] > before[said]
        else:
            is_kept = bool(node.is_own)
        kept += [node] * is_kept
    return _Node(kept, [origin])


def _join(whole: _Node, more: _Node) -> _Node:
    if more.value in (None, ""):
        return more if whole.value is None and more.value == "" else whole
    if whole.value in (None, ""):
        return more
    if isinstance(whole.value, dict) and isinstance(more.value, dict):
        for key, inner in more.value.items():
            whole.value[key] = _join(whole.value.get(key, _Node(None, [])), inner)
    elif isinstance(whole.value, list) and isinstance(more.value, list):
        items = list(more.value)
        if whole.value and items and _continues(whole.value[-1], items[0]):
            _join(whole.value[-1], items.pop(0))
        whole.value += items
    elif not (
        same := [each for each in (whole, *whole.rivals) if _agree(each.data(), more.data())]
    ):
        whole.rivals.append(more)
        return whole
    else:
        same[0].origins += more.origins
        return whole
    whole.origins += more.origins
    return whole


def _continues(last: _Node, first: _Node) -> bool:
    """Whether a part's first item is the rest of a group that an earlier part began."""
    old, new = last.data(), first.data()
    if first.is_own or not (isinstance(old, dict) and isinstance(new, dict)):
        return False
    own = {path: value for path, value in _leaves(new, ()) if not _is_in_list(path)}
    known = dict(_leaves(old, ()))
    has_rows = any(_is_in_list(path) for path, _ in _leaves(new, ()))
    return has_rows and all(_agree(known.get(path, value), value) for path, value in own.items())


def _agree(one: Any, other: Any) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return one.casefold().split() == other.casefold().split()
    return bool(one == other)


def _walk(node: _Node, steps: Steps) -> Iterator[tuple[Steps, _Node]]:
    """Every node that is in no list."""
    yield steps, node
    if isinstance(node.value, dict):
        for key, inner in node.value.items():
            yield from _walk(inner, (*steps, key))
