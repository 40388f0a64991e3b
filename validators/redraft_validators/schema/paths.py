"""Paths such as `lines[1].qty`, `lines[].qty` and `tags["a.b"]`."""

import copy
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from redraft_validators.schema.shape import ANY, Shape, allows, form_for

# A key, an index, or None for every item.
Steps = tuple[str | int | None, ...]

_PLAIN = re.compile(r'[^.\[\]"]+')
_STEP = re.compile(
    r'\[(-?\d{1,9}|\*?)\]|\[("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-f]{4})*+")\]|([^.\[\]]+)'
)
_MAX_LABEL_STEPS = 8


def write_path(steps: Iterable[str | int | None]) -> str:
    path = ""
    for step in steps:
        if not isinstance(step, str):
            path += "[]" if step is None else f"[{step}]"
        elif _PLAIN.fullmatch(step) and step == step.strip():
            path += f".{step}" if path else step
        else:
            path += f"[{json.dumps(step, ensure_ascii=False)}]"
    return path


def read_path(path: str) -> Steps:
    steps: list[str | int | None] = []
    for index, quoted, key in _STEP.findall(path):
        if quoted or key:
            steps.append(key or json.loads(quoted, strict=False))
        else:
            steps.append(None if index in ("", "*") else int(index))
    return tuple(steps)


def without_indexes(steps: Steps) -> Steps:
    """`lines[1].qty` becomes `lines[].qty`."""
    return tuple(None if isinstance(step, int) else step for step in steps)


def below(shape: Shape, step: str | int | None) -> Shape:
    """The shape one step down; empty if the schema has nothing there."""
    forms = []
    for form in shape:
        if form.kind == "any":
            forms.append(form)
        elif isinstance(step, str):
            forms += form.spellings[step].shape if step in form.spellings else form.extra
        elif form.kind == "array":
            forms += [item for items in (*form.prefix, form.items) for item in items]
        elif step is None:
            forms += form.extra
    return tuple(dict.fromkeys(forms))


def label(shape: Shape, path: str) -> str:
    labels: list[str | None] = []
    seen = set(shape)
    for step in read_path(path)[:_MAX_LABEL_STEPS]:
        fields = [
            form.spellings[step]
            for form in shape
            if isinstance(step, str) and step in form.spellings
        ]
        if fields:
            labels.append(fields[0].key)
        elif any(form.kind == "array" for form in shape) and _is_index(step):
            labels.append(step := None)
        else:
            labels.append("*")
        shape = tuple(form for form in below(shape, step) if form.kind != "any")
        # Stopping where the schema recurs keeps the set of labels finite.
        if not shape or any(form.fields and form in seen for form in shape):
            break
        seen.update(shape)
    return write_path(labels)


def value_at(shape: Shape, value: Any, path: str) -> Any:
    for step in read_path(path):
        form = form_for(shape, value)
        if isinstance(value, list) and step is not None and _is_index(step):
            if not -len(value) <= (index := int(step)) < len(value):
                return None
            value, shape = value[index], form.item(index % len(value))
        elif isinstance(value, dict):
            field = form.spellings.get(key := str(step))
            names = (key, field.key, *field.names) if field else (key,)
            value = next((value[name] for name in names if name in value), None)
            shape = field.shape if field else form.extra or ANY
        else:
            return None
    return value


def without(value: Any, paths: Iterable[Steps]) -> Any:
    """A copy of `value` that lacks the keys at `paths`."""
    value = copy.deepcopy(value)
    for *steps, key in paths:
        holder = value
        for step in steps:
            holder = holder[step]
        del holder[key]
    return value


def lists_in(shape: Shape, value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, list[Any]]]:
    """Every list in a JSON value that stands where the schema has one, with its path."""
    if isinstance(value, list) and allows(shape, "array"):
        yield steps, value
    if shape and isinstance(value, list | dict):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, list | dict):
                yield from lists_in(below(shape, step), item, (*steps, step))


def _is_index(step: str | int | None) -> bool:
    return not isinstance(step, str) or (step.isdecimal() and len(step) < 10)
