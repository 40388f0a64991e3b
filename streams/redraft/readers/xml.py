"""XML, such as an electronic invoice, as an outline. Its tags would take twice the tokens."""

import io
import re
from collections.abc import Iterator
from typing import Any

from lxml import etree

from redraft.correction.unread import not_read
from redraft.readers.request import Request

# An untrusted file may not name other files, or have its entities grow without end.
SAFE: dict[str, Any] = {
    "resolve_entities": False,
    "no_network": True,
    "remove_comments": True,
    "remove_pis": True,
    "huge_tree": True,
}
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/=]{60,}+\s*+)++[A-Za-z0-9+/=]*+")
_ENCODED_FILE = 500


def name_of(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def text_of(data: bytes, request: Request) -> str:
    """Empty, if it is not XML after all."""
    try:
        events = etree.iterparse(io.BytesIO(data.lstrip()), **SAFE)
        count = 0
        for _, element in events:
            request.check_length(count := count + bool(element.text and element.text.strip()) * 4)
    except etree.XMLSyntaxError:
        return ""
    return "\n".join(_lines(events.root, ""))


def _lines(element: Any, indent: str) -> Iterator[str]:
    names = [name_of(element)]
    while len(element) == 1 and not (_attributes(element) or _own_text(element)):
        names.append(name_of(element := element[0]))
    text = _own_text(element)
    if len(text) > _ENCODED_FILE and _BASE64.fullmatch(text):
        text = not_read(f"a file that is encoded in the element {names[-1]}")
    if text or len(element) or _attributes(element):
        yield f"{indent}{'/'.join(names)}{_attributes(element)}{': ' * bool(text)}{text}"
    for child in element.iterchildren(etree.Element):
        yield from _lines(child, indent + " ")


def _own_text(element: Any) -> str:
    texts = (element.text, *(child.tail for child in element))
    return " ".join(" ".join(filter(None, texts)).split())


def _attributes(element: Any) -> str:
    named = ((key.rpartition("}")[2], value) for key, value in element.items())
    said = ", ".join(f"{key} {value}" for key, value in named if key != "schemaLocation")
    return f" ({said})" if said else ""
