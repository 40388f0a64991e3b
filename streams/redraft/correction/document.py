"""A document: its text, and what came with it."""

import copy
import json
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

from redraft.correction.layout import Layout
from redraft.correction.unread import NOTE

# As a message has them: a name may repeat, and a value may be null.
Headers = Sequence[tuple[str, bytes | None]]


class Document(str):
    """A document's text. It is a `str`, and also knows the message that brought it.

    Checks, validators and `context.document` all get one. To test a check by itself, make one:
    `Document("Total: 12", headers={"tenant": "emea"})`.
    """

    __slots__ = ("_decoded", "_headers", "_id", "_key", "_layout", "_shown")
    _id: str
    _key: bytes | None
    _headers: dict[str, bytes]
    # The message's decoded value, if the text was taken from one. In a tuple, as it may be None.
    _decoded: tuple[Any] | None
    _layout: Layout | None
    # What the model was shown instead, if anything. `Grounded` quotes only from that.
    _shown: str | None

    def __new__(
        cls,
        text: str,
        *,
        id: str = "",
        key: str | bytes | None = None,
        headers: Mapping[str, str | bytes] | None = None,
    ) -> Self:
        if not isinstance(text, str):
            raise TypeError(f"a document is a str, not {type(text).__name__}")
        if not isinstance(headers, Mapping | None):
            raise TypeError(f"headers must be a dict, not {type(headers).__name__}")
        document = super().__new__(cls, text)
        document._id, document._decoded, document._layout = id, None, None
        document._shown = None
        document._key = None if key is None else _as_bytes(key, "key")
        document._headers = {
            name: _as_bytes(value, f"the header {name!r}")
            for name, value in (headers or {}).items()
        }
        return document

    @property
    def id(self) -> str:
        return self._id

    @property
    def key(self) -> bytes | None:
        return self._key

    @property
    def headers(self) -> Mapping[str, bytes]:
        return MappingProxyType(self._headers)

    @property
    def value(self) -> Any:
        """The message as its `Source` decoded it, else as JSON, else None. Each use gets a copy."""
        if self._decoded:
            return copy.deepcopy(self._decoded[0])
        try:
            return json.loads(self)
        except (ValueError, RecursionError):
            return None

    @property
    def pages(self) -> tuple[str, ...]:
        """The text of each page. Plain text has none."""
        return tuple(self[start:end] for start, end in self._layout.pages) if self._layout else ()

    @property
    def unread(self) -> tuple[str, ...]:
        """What its file shows that was not read, such as a picture. The text says so too."""
        return tuple(NOTE.findall(self)) if self._layout else ()

    def _cut(self, start: int, end: int) -> str:
        return self if end - start == len(self) else self[start:end]

    def _shown_as(self, shown: str) -> "Document":
        document = self._with(self, decoded=self._decoded, layout=self._layout)
        document._shown = shown
        return document

    def _with(
        self, text: str, *, decoded: tuple[Any] | None = None, layout: Layout | None = None
    ) -> "Document":
        document = Document(text, id=self._id, key=self._key, headers=self._headers)
        document._decoded, document._layout = decoded, layout
        return document


def _as_bytes(value: str | bytes, what: str) -> bytes:
    if not isinstance(value, str | bytes):
        raise TypeError(f"{what} must be text or bytes, not {type(value).__name__}")
    return value.encode() if isinstance(value, str) else value
