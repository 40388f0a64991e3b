"""Values that a schema registry frames: how to know one, and how to reach the registry."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from redraft.correction.document import Headers
from redraft.correction.source import NoText
from redraft.settings import Settings
from redraft_validators import SetupError

if TYPE_CHECKING:
    from redraft.registry.client import Registry

NO_REGISTRY = "the value is framed by a schema registry: set REDRAFT_SCHEMA_REGISTRY_URL"


def is_framed(data: bytes, headers: Headers) -> bool:
    """By a zero byte and a schema's id in front, or by that id in a header."""
    # Ids are far below sixteen million, and UTF-16 text has no two zero bytes at its start.
    has_prefix = len(data) > 5 and data.startswith(b"\0\0")
    return has_prefix or any(name == "__value_schema_id" for name, _ in headers)


def registry_for(settings: Settings) -> "Registry | None":
    if not settings.schema_registry_url:
        return None
    try:
        from redraft.registry.client import Registry
    except ImportError:
        raise SetupError(
            "REDRAFT_SCHEMA_REGISTRY_URL needs an extra: pip install 'redraft[registry]'"
        ) from None
    return Registry(settings)


@contextlib.asynccontextmanager
async def opened(settings: Settings) -> AsyncIterator["Registry | None"]:
    registry = registry_for(settings)
    async with registry.open() if registry else contextlib.nullcontext():
        yield registry


async def unframe(registry: "Registry | None", topic: str, data: bytes, headers: Headers) -> Any:
    """Raises `NoText` or `RegistryDown`."""
    if registry is None:
        raise NoText(NO_REGISTRY)
    return await registry.decode(topic, data, headers)
