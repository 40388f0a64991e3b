"""What differs between two APIs: how a request is written, and what shape its reply has.

The gate, the budget, blame and corrections know nothing of it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from redraft.correction.prompt import ChatMessage
from redraft.correction.task import Mode, Task

# How the end of the prompt's shared prefix is marked for the provider's cache.
Mark = Literal["breakpoint", "cache_control"]
CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}


@dataclass(frozen=True, slots=True)
class Asking:
    """One request, in no API's terms."""

    model: str
    task: Task
    mode: Mode
    # In OpenAI's form. Every document has the same first `shared` of them.
    messages: list[ChatMessage]
    shared: int
    mark: Mark | None
    output_limit: int
    temperature: float | None
    # The names in `dialect.py` of what the server has refused.
    conceded: frozenset[str]
    options: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Wire:
    # After the server's base URL.
    path: Callable[[str], str]
    write: Callable[[Asking], dict[str, Any]]
    # A reply's JSON as a chat completion has it. An error is left as it is.
    as_completion: Callable[[Any], Any]
    # The most tokens that the provider itself adds to a prompt.
    added_tokens: int = 0
    # The concessions that apply to this API. None means all of them.
    concessions: frozenset[str] | None = None


def parts_of(message: ChatMessage) -> list[dict[str, Any]]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def marked(message: ChatMessage, mark: Mapping[str, Any]) -> ChatMessage:
    *before, last = parts_of(message)
    return message | {"content": [*before, {**last, **mark}]}
