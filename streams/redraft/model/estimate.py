"""What documents would cost, worked out from their requests with no call."""

import functools
import heapq
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from redraft.budget.bucket import Cost
from redraft.correction.document import Document
from redraft.correction.events import Terms
from redraft.correction.faults import Fault
from redraft.correction.feedback import MAX_ERROR_CHARS, MAX_SHOWN_ANSWER_CHARS
from redraft.correction.headings import with_headings
from redraft.correction.job import Usage
from redraft.correction.layout import Layout
from redraft.correction.output_limit import doublings
from redraft.correction.plan import Plan
from redraft.correction.prompt import Lookalike, Question, compact
from redraft.correction.task import Task
from redraft.model import dialect
from redraft.model.manner import WIRES, Manner
from redraft.model.prices import Price, price_of, terms_in
from redraft.model.truncation import fewest_tokens
from redraft.settings import Settings

_BYTES_A_TOKEN = 4
_USUAL_IMAGE_TOKENS = 1105
_CUT_OFF = Fault("still_thinking")


class Estimate:
    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.totals = dict.fromkeys(("at_least", "typical", "at_most"), Cost())
        self.unpriced: set[str] = set()
        self._settings = settings
        self._runs = [(plan.steps[name], runs) for name, runs in plan.runs().items()]
        self.builds_prompts = any(getattr(step, "prompt", None) for step, _ in self._runs)

    async def add(
        self,
        read: str,
        layout: Layout | None,
        call: Callable[..., Awaitable[Any]],
        asking: Callable[[Task], Task | None] = lambda task: task,
    ) -> None:
        """`call` runs a function of the user's. `asking` says what, if anything, is asked."""
        document = Document(read)._with(read, layout=layout)
        for whole, (fewest, most) in self._runs:
            if not isinstance(whole, Task):
                continue
            parts = whole.parts_of(
                document, whole.split.characters if whole.split else len(document)
            )
            is_whole = not whole.for_parts or len(parts) == 1
            if not (task := asking(whole if is_whole else whole.for_parts or whole)):
                continue
            for part in with_headings(document, parts):
                images = layout.images_of(part.start, part.end) if layout and task.images else ()
                text = part.heading + whole.text_of(document, part, document._cut)
                question = Question(task, text, task.max_output_tokens, images=images)
                question = replace(question, lookalikes=_longest_examples(task))
                if task.count_tokens:
                    question = question.counted(await call(task.count_tokens, question.fixed_text))
                least, typical = self._first_try(question)
                # A part may be sent back for each try of the whole, or settle a dispute.
                runs = most * (1 if is_whole else task.max_retries + 2)
                costs = ([least] * fewest, [typical] * max(fewest, 1), [self._most(question, runs)])
                for name, more in zip(self.totals, costs, strict=True):
                    self.totals[name] = _sum([self.totals[name], *more])

    def _first_try(self, question: Question) -> tuple[Cost, Cost]:
        """The least that a first try costs, and what it usually does, with its reviews."""
        task, text = question.task, question.text
        least, typical = [], []
        for each in (task, *(review for _, review in task.critics)):
            price = self._prices(each.models[:1] or task.models[:1])[0]
            terms = terms_in(each.request_options)
            [system, *turns], _ = Question(each, text, 1).messages("json_schema")
            shared = "".join(message["content"] for message in (system, *turns[:-1]))
            if each is task and task.answer_above is None:
                # What every document's request begins with may come from the provider's cache.
                cached = fewest_tokens(shared)
                least.append(_priced(Usage(cached + fewest_tokens(text), 1, cached), price, terms))
            # An answer is taken to be as long as the description of its fields.
            images = _BYTES_A_TOKEN * _USUAL_IMAGE_TOKENS * len(question.images)
            # A look-alike is taken to be as long as the document.
            shown = shared + text * (1 + each.nearest_examples)
            sizes = (len(shown.encode()) + images, len(each.output.description))
            typical.append(_priced(Usage(*(n // _BYTES_A_TOKEN for n in sizes)), price, terms))
        return _sum(least), _sum(typical)

    def _most(self, question: Question, runs: int) -> Cost:
        task = question.task
        cost = _sum(list(self._dearest_calls(question)) * runs)
        if (cap := task.max_tokens_per_record) and cost.tokens > cap:
            models = [*task.models, *(model for _, each in task.critics for model in each.models)]
            prices = [*self._prices(task.models), *self._prices(models)]
            dearest = (
                each.at_most(*split) for each in prices if each for split in ((cap, 0), (0, cap))
            )
            return Cost(cap, min(max(dearest, default=0), cost.nanodollars))
        return cost

    def _dearest_calls(self, question: Question) -> Iterator[Cost]:
        task = question.task
        # Another document may have taught the agent its highest limit.
        limit = _limits(task)[-1] if task.max_retries else task.max_output_tokens
        answer = "x" * min(limit * _BYTES_A_TOKEN, MAX_SHOWN_ANSWER_CHARS)
        correction = replace(question, answer=answer, feedback="x" * MAX_ERROR_CHARS)
        # One more attempt may ask about a deleted row.
        corrections = task.max_retries + bool(
            task.max_retries and "list" in task.output.description
        )
        # And one about the reader's dissent. That also covers the critics of the reader's draft.
        corrections += bool(task.learn)
        yield self._dearest(question, limit, task.models)
        yield from [self._dearest(correction, limit, task.models)] * corrections
        for reviewer, review in task.critics:
            asked = Question(
                review, reviewer.text(question.text, answer), 1, images=question.images
            )
            for each in _limits(review):
                cost = self._dearest(asked, each, review.models or task.models)
                yield from [cost] * (1 + corrections)

    def _dearest(self, question: Question, limit: int, models: list[str]) -> Cost:
        settings, name = self._settings, max(models, default="", key=len)
        # Any server may be asked, and with marks for its cache a request is at its longest.
        manners = (Manner(WIRES[each.api], "breakpoint") for each in settings.servers)
        requests = (
            dialect.write(name, each, question, frozenset(), limit, settings.image_tokens)
            for each in manners
        )
        request = max(requests, key=lambda each: each.most_input_tokens)
        # The model's name is not in that request yet.
        sizes = (request.most_input_tokens + 100, limit)
        prices = filter(None, self._prices(models))
        dearest = max((each.at_most(*sizes, request.terms) for each in prices), default=0)
        return Cost(sum(sizes), dearest)

    def _prices(self, models: list[str]) -> list[Price | None]:
        """The price of each model at each server. The first model at the first server leads."""
        settings, prices = self._settings, []
        for model in models or [""]:
            for server, name in zip(settings.servers, settings.models_for(model), strict=True):
                prices.append(price := price_of(settings, server.base_url, name))
                self.unpriced.update(() if price else [name])
        return prices


@functools.lru_cache(maxsize=64)
def _longest_examples(task: Task) -> list[Lookalike]:
    longest = heapq.nlargest(
        task.nearest_examples, task.examples, key=lambda each: len(compact(each).encode())
    )
    return [Lookalike(text, record) for text, record in longest]


def _limits(task: Task) -> list[int]:
    """The output limits that cut-off answers can lead through."""
    limits = [own := task.max_output_tokens]
    while (higher := own << doublings(task, _CUT_OFF, limits[-1])) > limits[-1]:
        limits.append(higher)
    return limits


def _priced(usage: Usage, price: Price | None, terms: Terms) -> Cost:
    return Cost(usage.input_tokens + usage.output_tokens, price.of(usage, terms) if price else 0)


def _sum(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(Cost(), *costs, strict=True)))
