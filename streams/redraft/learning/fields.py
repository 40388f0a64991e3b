"""A record as its single values, and which of them a person changed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from redraft_validators.labels import agrees
from redraft_validators.schema.paths import Steps, without_indexes, write_path
from redraft_validators.schema.shape import ANY, Shape, form_for


class Leaf(NamedTuple):
    """A value that is no object. A list is a leaf as well as its items, since it may lack some."""

    # By the keys that answers use, as violations and evidence are.
    steps: Steps
    value: Any
    shape: Shape

    @property
    def path(self) -> str:
        return write_path(self.steps)

    @property
    def column(self) -> str:
        """The path that it shares with the same field of other items."""
        return write_path(without_indexes(self.steps))

    @property
    def is_quoted(self) -> bool:
        """Whether a document would spell it out. A choice from a list need not be."""
        is_choice = any(form.enum is not None for form in self.shape)
        return not (is_choice or isinstance(self.value, bool | list | dict) or self.value is None)


def leaves(data: Any, shape: Shape, steps: Steps = ()) -> Iterator[Leaf]:
    form = form_for(shape, data)
    if not isinstance(data, dict) or not data:
        yield Leaf(steps, data, shape)
    if isinstance(data, list):
        for at, item in enumerate(data):
            yield from leaves(item, form.item(at), (*steps, at))
    elif isinstance(data, dict):
        for key, item in data.items():
            if field := form.spellings.get(key):
                yield from leaves(item, field.shape, (*steps, field.key))
            else:
                yield from leaves(item, form.extra or ANY, (*steps, key))


def is_same(one: Leaf, other: Leaf) -> bool:
    """As `redraft eval` compares them: case, spacing and the stops that end a word do not count."""
    if isinstance(one.value, list) and isinstance(other.value, list):
        return len(one.value) == len(other.value)
    return bool(one.value == other.value) or agrees(one.value, other.value, one.shape)


def changed(draft: Any, record: Any, shape: Shape) -> list[str]:
    """The paths at which the two differ."""
    old, new = ({leaf.path: leaf for leaf in leaves(each, shape)} for each in (draft, record))

    def differs(path: str) -> bool:
        if path in old and path in new:
            one, other = old[path], new[path]
            # A person who changes a code's case or spacing has found it wrong.
            is_text = isinstance(one.value, str) and not any(form.format for form in one.shape)
            return one.value != other.value if is_text else not is_same(one, other)
        return (old.get(path) or new[path]).value is not None

    return [path for path in old | new if differs(path)]
