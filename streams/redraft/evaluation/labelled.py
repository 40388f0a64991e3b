"""Finds a row's labels."""

import json
from typing import Any

from redraft.datasets.documents import is_under, value_of

EXPECTED = "expected"


def labels_of(fields: dict[str, Any]) -> dict[str, Any] | list[Any]:
    """`expected`, as a value or as JSON text, or the columns `expected.NAME`.

    Raises `LookupError` for a row without labels. A blank cell is no label.
    """
    labels = value_of(fields, EXPECTED)
    if isinstance(labels, str) and labels.strip():
        try:
            labels = json.loads(labels)
        except (ValueError, RecursionError):
            raise LookupError(f"{EXPECTED!r} is not JSON") from None
    if labels in (None, ""):
        columns = (key for key in fields if is_under(key, EXPECTED))
        labels = {key.partition(".")[2].strip(): fields[key] for key in columns if "." in key}
    if isinstance(labels, dict):
        labels = {k: v for k, v in labels.items() if not isinstance(v, str) or v.strip()}
    if not isinstance(labels, dict | list) or labels == {}:
        raise LookupError(f"has no labels: give {EXPECTED!r} the right values, as an object")
    return labels
