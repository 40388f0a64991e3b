"""The values in a record, be it a pydantic model or JSON data."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import AliasChoices, BaseModel, RootModel, Secret, SecretBytes, SecretStr

from redraft_validators.schema.paths import Steps, read_path

SECRETS = (Secret, SecretStr, SecretBytes)


def values_at(record: Any, path: str, *, defaults: bool) -> Iterator[tuple[Steps, Any]]:
    """Every single value at or under `path`, nulls aside, with its own full path.

    `defaults` says whether to include the values that the answer left to the schema.
    """
    return _walk(record, read_path(path), (), defaults)


def _walk(value: Any, steps: Steps, here: Steps, defaults: bool) -> Iterator[tuple[Steps, Any]]:
    while isinstance(value, (RootModel, *SECRETS)):
        value = value.root if isinstance(value, RootModel) else value.get_secret_value()
    step = steps[0] if steps else None
    if (members := _members(value, defaults)) is not None:
        for names, item in members:
            if step is None or str(step) in names:
                yield from _walk(item, steps[1:], (*here, names[0]), defaults)
    elif isinstance(value, Collection) and not isinstance(value, str | bytes):
        # `lines.sku` means the same as `lines[].sku`.
        rest = steps if isinstance(step, str) else steps[1:]
        for index, item in enumerate(value):
            if not isinstance(step, int) or step in (index, index - len(value)):
                yield from _walk(item, rest, (*here, index), defaults)
    elif value is not None and not steps:
        yield here, value


def _members(value: Any, defaults: bool) -> list[tuple[list[str], Any]] | None:
    """An object's values, each with its names; first the one that the model knows it by."""
    if isinstance(value, Mapping):
        return [([str(getattr(key, "value", key))], item) for key, item in value.items()]
    if isinstance(value, BaseModel):
        infos = type(value).model_fields
        items = [pair for pair in value if defaults or pair[0] in value.model_fields_set]
    elif dataclasses.is_dataclass(value):
        infos = getattr(value, "__pydantic_fields__", {})
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    else:
        return None
    members = []
    for name, item in items:
        names: list[Any] = [name]
        if info := infos.get(name):
            alias = info.validation_alias
            aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
            names = [*aliases, name, info.serialization_alias]
        members.append(([name for name in names if isinstance(name, str)], item))
    return members
