"""Writes a request in the form that a server takes.

A *concession* drops or changes a part of the request that the server has refused. A *dialect* is a
set of concessions. The empty one is the best.
"""

from dataclasses import dataclass
from typing import Literal

from pydantic_core import to_json

from redraft.correction.events import Terms
from redraft.correction.faults import Cause
from redraft.correction.prompt import Question
from redraft.correction.task import Mode, Task
from redraft.model.manner import Manner
from redraft.model.prices import terms_in
from redraft.model.wires.wire import Asking

# Ollama ignores `max_completion_tokens` in silence, so that name is sent only when asked for.
Concession = Literal[
    "json_object", "text", "max_completion_tokens", "top_p", "no_temperature", "no_system_message",
    "no_logprobs", "no_cache_mark",
]  # fmt: skip
Dialect = frozenset[Concession]

MODES: Dialect = frozenset({"json_object", "text"})
# What to concede, in turn, when a refusal names a part of the request.
_CONCESSIONS: dict[Cause, tuple[Concession, ...]] = {
    "format": ("json_object", "text"),
    "max_tokens": ("max_completion_tokens",),
    "temperature": ("no_temperature",),
    "top_p": ("top_p", "no_temperature"),
    "logprobs": ("no_logprobs",),
    "system": ("no_system_message",),
    "cache": ("no_cache_mark",),
}
_PROBE_TOKENS = 16


@dataclass(frozen=True, slots=True)
class Request:
    body: bytes
    # No token is shorter than a byte, and the JSON around the text outweighs a chat template.
    most_input_tokens: int
    output_limit: int
    dialect: Dialect = frozenset()
    mode: Mode = "text"
    is_wrapped: bool = False
    terms: Terms = ()

    @property
    def most_tokens(self) -> int:
        return self.most_input_tokens + self.output_limit


def write(
    model: str,
    manner: Manner,
    question: Question,
    dialect: Dialect,
    output_limit: int,
    image_tokens: int,
) -> Request:
    task = question.task
    mode = task.mode if task.mode != "auto" else "text" if question.plain_text else _mode(dialect)
    messages, temperature = question.messages(mode)
    options = task.request_options if manner.takes_options else {}
    asking = Asking(
        model,
        task,
        mode,
        messages,
        shared=1 + 2 * len(task.fixed_examples),
        mark=None if "no_cache_mark" in dialect else manner.mark,
        output_limit=output_limit,
        temperature=temperature
        if manner.takes_temperature and "no_temperature" not in dialect
        else None,
        conceded=dialect,
        options=options,
    )
    # Not orjson, whose bytes keep a buffer several times their size for as long as the call.
    body = to_json(manner.wire.write(asking))
    most = len(body) - question.overcounted_bytes + manner.wire.added_tokens
    # An image is billed by its size on the screen, not by its bytes.
    most += sum(image_tokens - len(each) for each in question.images)
    wrapped = question.is_wrapped(mode)
    return Request(body, most, output_limit, dialect, mode, wrapped, terms_in(options))


def smallest(model: str) -> Request:
    """A request that holds neither a document nor anything of an agent's. Each wire takes it."""
    messages = [{"role": "user", "content": "Reply with OK."}]
    body = to_json({"model": model, "messages": messages, "max_tokens": _PROBE_TOKENS})
    return Request(body, len(body), _PROBE_TOKENS)


def conceding(dialect: Dialect, cause: Cause, task: Task, manner: Manner) -> Dialect:
    """The dialect with the next concession for what a refusal names, if one is left."""
    left = [each for each in _CONCESSIONS.get(cause, ()) if each in allowed(task, manner) - dialect]
    return dialect.union(left[:1])


def allowed(task: Task, manner: Manner) -> Dialect:
    """The concessions that may be made. What the user has chosen is never conceded."""
    chosen: set[Concession] = set() if task.mode == "auto" else set(MODES)
    chosen |= {"no_temperature"} if "temperature" in task.request_options else set()
    chosen |= {"top_p"} if "top_p" in task.request_options else set()
    chosen |= set() if task.wants_logprobs else {"no_logprobs"}
    chosen |= set() if manner.mark else {"no_cache_mark"}
    every, own = (
        (each for named in _CONCESSIONS.values() for each in named),
        manner.wire.concessions,
    )
    return frozenset(each for each in every if own is None or each in own) - chosen


def in_words(dialect: Dialect) -> str:
    return (
        ", ".join([f"mode {_mode(dialect)}", *sorted(dialect - MODES)])
        .replace("no_", "no ")
        .replace("cache_", "cache ")
    )


def _mode(dialect: Dialect) -> Mode:
    return "text" if "text" in dialect else "json_object" if dialect & MODES else "json_schema"
