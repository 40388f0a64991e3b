"""Turns a step's progress into what the model is asked."""

import functools
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from redraft.correction.faults import Cause, Fault
from redraft.correction.job import Job, StepProgress
from redraft.correction.mask import ADVICE, Mask
from redraft.correction.output_limit import MAX_THINKING_DOUBLINGS, doublings
from redraft.correction.task import Mode, Task
from redraft_validators.schema.shape import allows

ChatMessage = dict[str, Any]

_IF_LACKING = "Never invent a value: if the document lacks one, reply "
_IF_LACKING_OPTIONAL = (
    "Never invent a value: if the document lacks one, use null where the field is optional or "
    "allows null. Only if it lacks a required value, reply "
)
_JPEG = "data:image/jpeg;base64,"
_ON_ERRORS = "On errors, fix only what is named, with no apology."


# The last check before a call or a step. It waits until the list of erasures is fresh, and raises
# `Revoked` if the document or a look-alike is on it. It returns False if it had to wait.
Clearance = Callable[[], Awaitable[bool]]


class Lookalike(NamedTuple):
    """A labelled document that is shown as an example, since it is like the current one."""

    document: str
    # As the model should write it.
    record: Any
    # From 0 to 1.
    likeness: float = 0
    # Empty for one of the app's own examples.
    origin: str = ""


@dataclass(frozen=True, slots=True)
class Question:
    """One request, less what depends on the server: the mode and the parameters' names."""

    task: Task
    text: str
    max_output_tokens: int
    model: str | None = None
    answer: str | None = None
    feedback: str = ""
    plain_text: bool = False
    # JPEGs in base64, which go with the text.
    images: tuple[str, ...] = ()
    # Examples that were chosen for this document, the most alike first.
    lookalikes: Sequence[Lookalike] = ()
    # With `redact=`: the mask that was applied, which also restores the answer.
    mask: Mask | None = None
    # Set once a higher output limit has been refused. It overrides any learnt limit.
    output_cap: int | None = None
    # The budget takes each byte for a token. With `count_tokens`, this many bytes are left out.
    overcounted_bytes: int = 0

    # Who pays: the lone agent or the workflow, and the tenant that these headers name.
    agent: str = ""
    headers: Mapping[str, bytes] = field(default_factory=dict)
    # What the document may be charged for this agent, and what it has been.
    max_charge: int | None = None
    charged: int = 0
    # Whether it asks a critic about a paid answer, and whether other steps run beside it.
    is_review: bool = False
    has_branches: bool = False
    clearance: Clearance | None = None

    @property
    def turn_count(self) -> int:
        """How many of its messages come after the examples."""
        return 3 if self.feedback and self.answer is not None else 1

    def restored(self, answer: str | None) -> str | None:
        return self.mask.restore(answer) if self.mask and answer else answer

    @property
    def is_paid_in_part(self) -> bool:
        return bool(self.feedback) or self.is_review

    @property
    def fixed_text(self) -> str:
        """What every request for this question holds, in any mode."""
        examples = [each[0] for each in self.task.fixed_examples] + [a[0] for a in self.lookalikes]
        return "\n".join([self.task.instructions, *examples, self.text])

    def counted(self, tokens: object) -> "Question":
        """With the user's count of the tokens in `fixed_text`."""
        if type(tokens) is not int or tokens < 0:
            raise TypeError(f"count_tokens must return a whole number, not {type(tokens).__name__}")
        return replace(self, overcounted_bytes=len(compact(self.fixed_text).encode()) - tokens)

    def with_more_room(self, fault: Fault | None, output_limit: int) -> "Question | None":
        """The question with a higher output limit, if `fault` is a cut-off and that is allowed."""
        own = self.task.max_output_tokens
        limit = own << doublings(self.task, fault, output_limit)
        is_higher = limit > max(output_limit, self.max_output_tokens)
        return replace(self, max_output_tokens=limit) if is_higher else None

    def smaller(self, cause: Cause, output_limit: int) -> "Question | None":
        """A question that may be served, after one with this limit was refused for its size."""
        if cause in ("too_long", "crowded") and self.answer is not None:
            return replace(self, answer=None)
        if cause == "too_long" and self.lookalikes:
            return replace(self, lookalikes=self.lookalikes[:-1], overcounted_bytes=0)
        if cause == "too_long" and output_limit > self.max_output_tokens:
            return replace(self, output_cap=self.max_output_tokens)
        if cause == "output_limit" and output_limit > self.task.max_output_tokens:
            return replace(self, output_cap=max(output_limit // 2, self.task.max_output_tokens))
        return None

    def is_wrapped(self, mode: Mode) -> bool:
        """Whether the record is asked for as `{"record": ...}`.

        The wire schema has that wrapper, and JSON mode needs it for any record that is no object.
        """
        if mode == "json_object":
            return not allows(self.task.output.shape, "object")
        return mode != "text"

    def messages(self, mode: Mode) -> tuple[list[ChatMessage], float]:
        """The messages, and the temperature to send them at.

        The same prefix for every document comes first, then this one, then at most one old answer.
        """
        prefix = _prefix(self.task, wrapped=self.is_wrapped(mode))
        for document, record, *_ in reversed(self.lookalikes):
            prefix += _example(document, record, wrapped=self.is_wrapped(mode))
        temperature: float
        if not self.feedback:
            turns, temperature = [("user", self.text)], 0
        elif self.answer is None:
            afresh = f"{self.text}\n\n---\nAbout an earlier answer: {self.feedback}"
            turns, temperature = [("user", afresh)], 0.3
        else:
            turns = [("user", self.text), ("assistant", self.answer), ("user", self.feedback)]
            temperature = 0.1
        messages: list[ChatMessage] = [
            {"role": role, "content": content} for role, content in (*prefix, *turns)
        ]
        if self.images:
            pages = [
                {"type": "image_url", "image_url": {"url": f"{_JPEG}{image}", "detail": "high"}}
                for image in self.images
            ]
            text = {
                "type": "text",
                "text": turns[0][1] if turns[0][1].strip() else "(see the pages)",
            }
            messages[len(prefix)]["content"] = [text, *pages]
        return messages, temperature


def question_for(
    task: Task,
    text: str,
    progress: StepProgress,
    agent: str,
    job: Job,
    *,
    only_branch: bool,
    images: tuple[str, ...],
    lookalikes: Sequence[Lookalike],
    clearance: Clearance | None,
) -> Question:
    return Question(
        task,
        text,
        task.max_output_tokens << min(progress.cut_offs, MAX_THINKING_DOUBLINGS),
        model=task.models[min(progress.model_index, len(task.models) - 1)] if task.models else None,
        answer=progress.answer,
        feedback=progress.feedback,
        plain_text=progress.plain_text,
        agent=agent,
        headers=job.document.headers,
        max_charge=task.max_tokens_per_record,
        charged=sum(each.charged for each in job.progress.values() if each.step == task.name),
        has_branches=not only_branch,
        images=images,
        lookalikes=lookalikes,
        clearance=clearance,
    )


@functools.lru_cache(maxsize=1024)
def _prefix(task: Task, *, wrapped: bool) -> tuple[tuple[str, str], ...]:
    form = ' as {"record":...}' if wrapped else ""
    output = task.output
    if_lacking = _IF_LACKING_OPTIONAL if output.has_optional_fields else _IF_LACKING
    lines = [
        task.instructions or "Turn the document into a record.",
        f"Reply in JSON only{form}:",
        output.description,
        output.legend,
        ADVICE if task.redact else "",
        if_lacking + _as_answer({output.escalation_key: "why"}, wrapped=wrapped),
        _ON_ERRORS,
    ]
    messages = [("system", "\n".join(filter(None, lines)))]
    for document, record in task.fixed_examples:
        messages += _example(document, record, wrapped=wrapped)
    return tuple(messages)


def _example(document: str, record: Any, *, wrapped: bool) -> tuple[tuple[str, str], ...]:
    return ("user", document), ("assistant", _as_answer(record, wrapped=wrapped))


def _as_answer(value: Any, *, wrapped: bool) -> str:
    return compact({"record": value} if wrapped else value)


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
