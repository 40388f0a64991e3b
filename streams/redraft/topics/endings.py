"""Reads back how a document ended, from its final message."""

import json
import re
from typing import TYPE_CHECKING, cast

from pydantic_core import to_jsonable_python

from redraft.broker.values import Message
from redraft.correction.events import Ending, Status
from redraft.correction.source import NoText
from redraft.formats import messages
from redraft.registry import framing
from redraft.topics import dead_letters

if TYPE_CHECKING:
    from redraft.registry.client import Registry


async def read_ending(message: Message, registry: "Registry | None") -> Ending:
    """The ending, less what only its worker knew: the document's text and the history."""
    agent, _, status = message.topic.rpartition(".")
    data = error = None
    if status == "dead-letter":
        error = dead_letters.read(message).error
    elif message.value and framing.is_framed(message.value, message.headers):
        try:
            value = await framing.unframe(registry, message.topic, message.value, message.headers)
            data = to_jsonable_python(value, bytes_mode="base64")
        except NoText as why:
            error = str(why)
    elif message.value is not None:
        try:
            data = json.loads(message.value or b"")
        except (ValueError, RecursionError):
            error = "the message is not JSON, so no worker wrote it"
    dollars = re.fullmatch(r"\d{1,9}\.\d{1,9}", message.header("redraft-dollars") or "")
    confidence = re.fullmatch(r"[01]\.\d{1,9}", message.header("redraft-confidence") or "")
    return Ending(
        agent=agent,
        origin=message.origin,
        document=messages.document_of("", message.id, message.key, message.headers),
        status=cast(Status, status),
        record=data,
        data=data,
        is_tombstone=message.value is None,
        attempts=message.count("redraft-attempts"),
        tokens=message.count("redraft-tokens"),
        dollars=float(dollars[0]) if dollars else None,
        retries=message.count("redraft-retries"),
        reason=message.header(messages.REASON),
        error=error,
        confidence=float(confidence[0]) if confidence else None,
        reviewed_by=message.header(messages.REVIEWED_BY),
        reused=message.header("redraft-reused"),
    )
