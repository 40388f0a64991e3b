"""An agent's definition, checked when it is made."""

import copy
import hashlib
import json
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType
from typing import Any, Literal, get_args

from pydantic import BaseModel

from redraft.correction.document import Document
from redraft.correction.faults import Fault
from redraft.correction.handlers import Context, Handled, Handler
from redraft.correction.learn import Learn, slots_of
from redraft.correction.mask import masked_example
from redraft.correction.policy import Review, require_unordered
from redraft.correction.published import Framing, Published
from redraft.correction.redact import Given, Redact
from redraft.correction.require import require_count, require_function, require_name
from redraft.correction.source import Source, checked
from redraft.correction.split import Part, Split, parts_of
from redraft_validators import Grounded, Output, SetupError, Violation

Mode = Literal["json_schema", "tool", "json_object", "text"]
Check = Callable[[Any, Document], Any]

DEFAULT_OUTPUT_TOKENS = 1024
# A part of the usual size can hold hundreds of a list's items.
_PART_OUTPUT_TOKENS = 8192
_OF_A_PART = (
    "You are shown one part of a long document. Give only what this part holds, with null and "
    "empty lists for the rest. List every item in its order, repeats too."
)
FEEDBACK_TEMPLATE = "That is not valid:\n{error}"

# Options that would get round the budget or the reading of the answer, and what to use instead.
_OWN_OPTIONS = {
    "max_tokens": "use max_output_tokens",
    "max_completion_tokens": "use max_output_tokens",
    "model": "use model",
    "messages": "use instructions and examples",
    "response_format": "use mode",
    "tools": "use mode",
    "tool_choice": "use mode",
    "n": "one answer is read and budgeted for each call",
    "stream": "answers are read whole",
}


class Reviewer(ABC):
    """A check that asks a model about a record that has passed the free checks."""

    @abstractmethod
    def task_for(self, task: "Task") -> "Task":
        """What the model is asked to make, in reviewing a record of `task`."""

    @abstractmethod
    def text(self, document: str, data: Any) -> str:
        """What it is shown. `data` is the record as JSON holds it."""

    @abstractmethod
    def verdict(self, task: "Task", data: Any, reply: Any, *, is_valid: bool) -> Fault | None:
        """The fault that it finds. `reply` is JSON data, and `is_valid` if it met its schema."""


class Task(Handled):
    # Whether a correction that passes with fewer rows is asked about.
    guards_rows = True

    def __init__(
        self,
        name: str,
        output: type[BaseModel] | dict[str, Any],
        *,
        instructions: str = "",
        examples: Iterable[tuple[str, Any]] = (),
        checks: Iterable[Check | Reviewer] = (),
        max_retries: int = 3,
        max_output_tokens: int = DEFAULT_OUTPUT_TOKENS,
        max_tokens_per_record: int | None = None,
        feedback_template: str = FEEDBACK_TEMPLATE,
        retry_on: Callable[[Context], Any] | None = None,
        fallback: Callable[[Context], Any] | None = None,
        on_error: Handler | None = None,
        mode: Mode | Literal["auto"] = "auto",
        model: str | Sequence[str] | None = None,
        request_options: Mapping[str, Any] | None = None,
        prompt: Callable[[Context], Any] | None = None,
        source: str | Source | None = None,
        publish_as: Framing | None = None,
        count_tokens: Callable[[str], Any] | None = None,
        load: Callable[[bytes], Any] | None = None,
        images: bool = False,
        split: Split | None = None,
        evidence: bool = False,
        nearest_examples: int = 0,
        review: Review | None = None,
        learn: Learn | None = None,
        reuse: bool = False,
        redact: Given | None = None,
    ) -> None:
        super().__init__(on_error)
        self.name = require_name(name)
        self.output = Output(output)
        self.instructions = instructions
        self.examples = [self._example(example) for example in examples]
        self.nearest_examples = require_count("nearest_examples", nearest_examples or 0, least=0)
        prompt_parts: list[Any] = [instructions, self.output.json_schema, self.examples]
        prompt_parts += [nearest_examples] if nearest_examples else []
        self.prompt_fingerprint = hashlib.sha256(
            json.dumps(prompt_parts, default=str).encode()
        ).hexdigest()[:16]
        self.redact = Redact.of(redact)
        if self.redact and images:
            raise SetupError("redact cannot go with images=True: a picture shows what is masked")
        # Every request shows this text, so its words are never masked as parts of a private value.
        self.public_text = f"{instructions} {self.output.description} {feedback_template}"
        self.fixed_examples = [
            masked_example(self.redact, *each, self.public_text) if self.redact else each
            for each in ([] if nearest_examples else self.examples)
        ]
        self.max_retries = require_count("max_retries", max_retries, least=0)
        if split is not None and not isinstance(split, Split):
            raise SetupError("split takes a Split: write split=Split()")
        if split and max_output_tokens == DEFAULT_OUTPUT_TOKENS:
            max_output_tokens = _PART_OUTPUT_TOKENS
        self.max_output_tokens = require_count("max_output_tokens", max_output_tokens, least=1)
        self.max_tokens_per_record = max_tokens_per_record
        if max_tokens_per_record is not None:
            require_count("max_tokens_per_record", max_tokens_per_record, least=1)

        if callable(checks) or isinstance(checks, Reviewer):
            raise SetupError("checks takes a list: write checks=[your_check]")
        given = list(checks)
        self.checks = [check for check in given if not isinstance(check, Reviewer)]
        for check in self.checks:
            require_function("each check", check, ("record", "document"))
            # The checks that ship compare their fields with the schema here.
            if bind := getattr(check, "_redraft_bind", None):
                bind(self.output)

        if "{error}" not in feedback_template:
            raise SetupError("feedback_template must hold {error}, where the violations go")
        self.feedback_template = feedback_template
        functions = {"retry_on": retry_on, "fallback": fallback, "prompt": prompt}
        for label, function in functions.items():
            if function is not None:
                require_function(label, function)
        if count_tokens is not None:
            require_function("count_tokens", count_tokens, ("text",))
        self.count_tokens = count_tokens
        if load is not None:
            require_function("load", load, ("data",))
        self.load, self.images, self.evidence = load, bool(images), bool(evidence)
        if review is not None and not isinstance(review, Review):
            raise SetupError("review takes a Review: write review=Review(max_error=0.05)")
        self.review = review
        self.learn = learn
        self.reuse = bool(reuse)
        # None unless its reader can read every field.
        self.answer_above = None if learn is None else self._answer_above(learn)
        # The agent itself, even in its copy for the parts of a long document.
        self.whole = self
        # `Runtime.experience` caches here, so that examples are indexed only once.
        self.learnt: dict[object, Any] = {}
        self.retry_on = retry_on
        self.fallback = fallback
        self.prompt = prompt
        self.source = checked(source)
        require_unordered(review, source)
        self.publish_as = publish_as
        self.published = Published(self.output, publish_as)

        if mode not in ("auto", *get_args(Mode)):
            raise SetupError(f"mode must be auto, {', '.join(get_args(Mode))}, not {mode!r}")
        self.mode = mode
        self.models = [model] if isinstance(model, str) else list(model or ())
        if model is not None and not (
            self.models and all(isinstance(each, str) and each for each in self.models)
        ):
            raise SetupError("model must be a name, or a list of names with the cheapest first")
        self.request_options = _request_options(request_options or {})
        asked: list[Any] = [self.prompt_fingerprint, self.request_options, _words_of(prompt)]
        asked += [self.answer_above] if learn else []
        asked += [each.pattern for each in self.redact.patterns]
        asked += map(_words_of, self.redact.functions)
        # A review's bound and a reused answer each hold for one version.
        self.version = hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:16]
        # Tasks with the same `line` send requests of one form, so they share a `model.line.Line`.
        options: list[Any] = [
            mode,
            self.request_options,
            max_output_tokens,
            self.output.json_schema,
        ]
        options += ["logprobs"] * self.wants_logprobs
        self.line = (
            f"{name} {hashlib.sha256(json.dumps(options, default=str).encode()).hexdigest()}"
        )
        self._variants: dict[tuple[str, ...] | None, Task] = {}
        self.critics = [(each, each.task_for(self)) for each in given if isinstance(each, Reviewer)]
        self.split = split
        self.for_parts = self._for_parts() if split else None

    @property
    def is_scored(self) -> bool:
        return bool(self.review or self.nearest_examples or self.evidence or self.learn)

    @property
    def locale(self) -> str | None:
        """How its documents write numbers and dates, if a check says."""
        locales = (each._locale for each in self.checks if isinstance(each, Grounded))
        return next(filter(None, locales), None)

    @property
    def is_flex(self) -> bool:
        return self.request_options.get("service_tier") == "flex"

    @property
    def wants_logprobs(self) -> bool:
        """Only `max_error` is worth the larger replies. No server gives logprobs in tool mode."""
        is_chosen = "logprobs" in self.request_options or self.mode == "tool"
        return bool(self.review and self.review.max_error) and not is_chosen

    def is_long(self, document: Document, characters: int) -> bool:
        return len(document) > characters

    def parts_of(self, document: Document, characters: int) -> list[Part]:
        return parts_of(document, characters)

    def text_of(self, document: Document, part: Part, cut: Callable[[int, int], str]) -> str:
        """What the model is shown of a part. `cut` gives a stretch of the document."""
        return cut(part.start, part.end)

    def violations(self, data: Any, document: Document) -> list[Violation]:
        """The violations of rules beyond the schema that no person may overrule."""
        return self.published.violations(data)

    def only(self, keys: tuple[str, ...]) -> "Task":
        """A variant of the task that asks for only these fields."""
        if keys not in self._variants:
            self._variants[keys] = own = self._variant(json.dumps(keys))
            own.output = self.output.only(keys)
            own.examples, own.fixed_examples = (
                [(text, only(record, keys)) for text, record in each]
                for each in (self.examples, self.fixed_examples)
            )
        return self._variants[keys]

    def at_flex(self) -> "Task":
        if None not in self._variants:
            self._variants[None] = own = self._variant("flex")
            own.request_options = self.request_options | {"service_tier": "flex"}
        return self._variants[None]

    def __copy__(self) -> "Task":
        own = object.__new__(type(self))
        vars(own).update(vars(self), _variants={})
        return own

    def _variant(self, name: str) -> "Task":
        own = copy.copy(self)
        own.line = f"{self.line} {name}"
        return own

    def _for_parts(self) -> "Task":
        if self.critics or self.prompt:
            raise SetupError(
                "split cannot go with prompt=, Critic or SecondOpinion, which take a whole document"
            )
        part = self._variant("parts")
        part.output, part.checks, part.split = self.output.partial(), [], None
        part.published = Published(part.output, None)
        part.review, part.learn, part.answer_above, part.evidence = None, None, None, False
        part.reuse = False
        part.instructions = f"{self.instructions}\n{_OF_A_PART}".strip()
        return part

    def _answer_above(self, learn: Learn) -> float | None:
        if not isinstance(learn, Learn):
            raise SetupError("learn takes a Learn: write learn=Learn()")
        slots, reads = list(slots_of(self.output.shape)), "it reads texts, numbers and dates"
        paths = [each.path for each in slots if not each.kind]
        if len(paths) == len(slots):
            raise SetupError(f"Learn can read no field of {self.name}: {reads}, outside lists")
        if paths and learn.answer_above is not None:
            warnings.warn(
                f"Learn cannot answer for {self.name}, so every document needs a call: {reads}, "
                f"and cannot read {', '.join(paths)}. Leave answer_above out",
                stacklevel=3,
            )
        return None if paths else learn.answer_above

    def _example(self, example: tuple[str, Any]) -> tuple[str, Any]:
        match example:
            case (str(document), record):
                return document, self.output.dump(record)
        raise SetupError("examples must be a list of (document, record) pairs")


def only(record: Any, keys: Sequence[str]) -> Any:
    return {k: v for k, v in record.items() if k in keys} if isinstance(record, dict) else record


def _words_of(function: object) -> list[Any]:
    """The texts and names in a function's code. Its bytecode would change with Python's version."""
    code = getattr(function, "__code__", function)
    if not isinstance(code, CodeType):
        return []
    texts = (_words_of(each) or each for each in code.co_consts)
    return [*code.co_names, *(each for each in texts if isinstance(each, str | list))]


def _request_options(options: Mapping[str, Any]) -> dict[str, Any]:
    for option in options:
        if option in _OWN_OPTIONS:
            raise SetupError(f"request_options cannot set {option}: {_OWN_OPTIONS[option]}")
    try:
        json.dumps(dict(options), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise SetupError(f"request_options must hold JSON values: {error}") from None
    return dict(options)
