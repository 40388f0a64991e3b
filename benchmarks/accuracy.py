"""redraft beside its peers, on one real model and the same instructions, examples and rows.

The model is OPENAI_BASE_URL's: see cached_model.py. Every system has four answers at most, an
output limit of 200 tokens and, but for resampling and redraft's corrections, temperature 0.
"""

import argparse
import asyncio
import contextvars
import json
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import instructor
import openai
import pydantic
import pydantic_ai
from instructor.core import InstructorRetryException
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    UserPromptPart,
)
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.tasks import TASKS, Task
from redraft import Agent, SecondOpinion
from redraft.correction.prompt import compact
from redraft.evaluation.scorecard import Scorecard
from redraft_validators import Output

RETRIES = 3
LIMIT = 200
# Takes a document to its record, or to None, and the tokens billed.
System = Callable[[str], Awaitable[tuple[pydantic.BaseModel | None, int]]]

_bill: contextvars.ContextVar[list[int]] = contextvars.ContextVar("bill")


def metered_client() -> openai.AsyncOpenAI:
    async def count(response: Any) -> None:
        _bill.get().append(json.loads(await response.aread())["usage"]["total_tokens"])

    http = openai.DefaultAsyncHttpxClient(event_hooks={"response": [count]})
    return openai.AsyncOpenAI(http_client=http, timeout=None, max_retries=0)


def metered(call: Callable[[str], Awaitable[Any]], gave_up: type[Exception]) -> System:
    async def system(document: str) -> tuple[pydantic.BaseModel | None, int]:
        _bill.set(bill := [])
        try:
            return await call(document), sum(bill)
        except gave_up as error:
            if isinstance(error.__cause__, openai.APIError):
                raise
            return None, sum(bill)

    return system


def complaints(task: Task, record: Any, document: str) -> str:
    found = (violation for check in task.checks for violation in check(record, document))
    return "\n".join(f"{v.field} = {getattr(record, v.field)}: {v.message}" for v in found)


def with_instructor(task: Task, *, checked: bool) -> System:
    def check(record: Any, info: pydantic.ValidationInfo) -> Any:
        if checked and (text := complaints(task, record, (info.context or {})["document"])):
            raise ValueError(text)
        return record

    validators = {"check": pydantic.model_validator(mode="after")(check)}
    output = pydantic.create_model(
        task.output.__name__, __base__=task.output, __validators__=validators
    )
    # Its default mode needs tool calls, which this model's server does not make.
    client = instructor.from_openai(metered_client(), mode=instructor.Mode.JSON_SCHEMA)

    async def call(document: str) -> Any:
        messages = [{"role": "system", "content": task.instructions}]
        for text, record in task.examples:
            messages += [{"role": "user", "content": text}]
            messages += [{"role": "assistant", "content": compact(record)}]
        return await client.chat.completions.create(
            model=os.environ["REDRAFT_MODEL"],
            response_model=output,
            messages=[*messages, {"role": "user", "content": document}],
            context={"document": document},
            max_retries=RETRIES,
            max_tokens=LIMIT,
            temperature=0,
        )

    return metered(call, InstructorRetryException)


def with_pydantic_ai(task: Task, *, checked: bool) -> System:
    model = OpenAIChatModel(
        os.environ["REDRAFT_MODEL"],
        provider=OpenAIProvider(openai_client=metered_client()),
        profile=OpenAIModelProfile(supports_json_schema_output=True),
    )
    agent = pydantic_ai.Agent(
        model,
        output_type=pydantic_ai.NativeOutput(task.output),
        deps_type=str,
        retries=RETRIES,
        model_settings={"temperature": 0, "max_tokens": LIMIT},
    )

    @agent.output_validator
    def check(context: pydantic_ai.RunContext[str], record: Any) -> Any:
        if checked and (text := complaints(task, record, context.deps)):
            raise pydantic_ai.ModelRetry(text)
        return record

    async def call(document: str) -> Any:
        history: list[Any] = [ModelRequest([SystemPromptPart(task.instructions)])]
        for text, record in task.examples:
            history += [ModelRequest([UserPromptPart(text)])]
            history += [ModelResponse([TextPart(compact(record))])]
        return (await agent.run(document, deps=document, message_history=history)).output

    return metered(call, pydantic_ai.UnexpectedModelBehavior)


def ours(task: Task, *tries: dict[str, Any]) -> System:
    """An agent for each of `tries` is asked in turn, until one's record is validated."""
    shared = {"instructions": task.instructions, "examples": task.examples, "checks": task.checks}
    agents = [Agent(task.name, task.output, max_output_tokens=LIMIT, **shared | t) for t in tries]

    async def system(document: str) -> tuple[pydantic.BaseModel | None, int]:
        tokens = 0
        for agent in agents:
            outcome = await agent.run(document)
            tokens += outcome.tokens
            if outcome.status == "validated":
                break
        return outcome.record, tokens

    return system


def systems(task: Task) -> dict[str, System]:
    once = {"max_retries": 0}
    again = [once | {"request_options": {"temperature": 0.7, "seed": n}} for n in (1, 2, 3)]
    second = SecondOpinion(*task.output.model_fields)
    return {
        "One try, with our checks": ours(task, once),
        "Blind resampling, with our checks": ours(task, once, *again),
        "redraft": ours(task, {"max_retries": RETRIES}),
        "redraft with SecondOpinion": ours(task, {"checks": [*task.checks, second]}),
        "instructor as it comes": with_instructor(task, checked=False),
        "instructor with our checks": with_instructor(task, checked=True),
        "pydantic-ai as it comes": with_pydantic_ai(task, checked=False),
        "pydantic-ai with our checks": with_pydantic_ai(task, checked=True),
    }


async def compare(task: Task, rows: list[dict[str, Any]], at_once: int) -> dict[str, Scorecard]:
    rivals = systems(task)
    cards = {name: Scorecard(Output(task.output), "day-first") for name in rivals}
    turn = asyncio.Semaphore(at_once)

    # A row goes through every system before the next, so the server has just read its text.
    async def score(row: dict[str, Any]) -> None:
        async with turn:
            for name, system in rivals.items():
                record, tokens = await system(row["text"])
                data = record and record.model_dump(mode="json")
                labels = cards[name].usable(row["expected"])
                cards[name].add(
                    row["id"], labels, is_validated=bool(record), record=data, tokens=tokens
                )
        print(row["id"], file=sys.stderr)

    await asyncio.gather(*map(score, rows))
    return cards


def cells(card: Scorecard) -> list[str]:
    report = card.report()
    low, high = (round(n * report["documents"]) for n in report["intervals"]["correct"])
    cost = "none"
    if span := report["intervals"]["tokens_per_correct"]:
        cost = f"{report['tokens_per_correct']:,.0f} ({span[0]:,.0f} to {span[1]:,.0f})"
    correct = f"{report['correct']} ({low} to {high})"
    return [correct, str(report["wrong"]), str(report["gave_up"]), cost]


async def main(options: argparse.Namespace) -> None:
    for task in (task for task in TASKS if options.task in (None, task.name)):
        rows = task.rows(options.data, options.half)[: options.rows]
        cards = await compare(task, rows, options.at_once)
        print(f"\n| {len(rows)} {task.name} | Correct | Wrong | Given up | Tokens a correct |")
        print("|---|---|---|---|---|")
        for name, card in cards.items():
            print(f"| {name} | {' | '.join(cells(card))} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of receipts.jsonl and flights.jsonl")
    parser.add_argument("--half", choices=("tune", "report"), default="report")
    parser.add_argument("--task", choices=[task.name for task in TASKS])
    parser.add_argument("--rows", type=int, help="at most this many of each task")
    parser.add_argument("--at-once", type=int, default=2, help="rows in progress")
    asyncio.run(main(parser.parse_args()))
