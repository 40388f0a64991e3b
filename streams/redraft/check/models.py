"""Each agent's own request to each of its models, and the models' prices."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from redraft.budget.budget import limits
from redraft.budget.memory import MemoryBucket
from redraft.check.finding import SECONDS, Finding
from redraft.correction import decide
from redraft.correction.events import Call
from redraft.correction.job import Usage
from redraft.correction.money import NANO, in_words
from redraft.correction.plan import Plan
from redraft.correction.prompt import Question
from redraft.correction.task import DEFAULT_OUTPUT_TOKENS, Task
from redraft.engine.runtime import Runtime
from redraft.model import prices
from redraft.model.breaker import advice_for
from redraft.model.dialect import MODES, Request
from redraft.model.line import Line
from redraft.model.provider import price_advice
from redraft.model.wires.messages import MESSAGES, enforced_schema
from redraft.settings import Settings

_OF_THE_SCHEMA = "so only the prompt and corrections keep to it"


def price_findings(plans: Sequence[Plan], settings: Settings) -> list[Finding]:
    return [_price(settings, url, model) for url, model in _asked(plans, settings)]


def _asked(plans: Sequence[Plan], settings: Settings) -> list[tuple[str, str]]:
    """Each server's address, with each model that it may be asked for."""
    models = (model for plan in plans for _, model in plan.models() if model or settings.model)
    return list(
        dict.fromkeys(
            (server.base_url, name)
            for model in models
            for server, name in zip(settings.servers, settings.models_for(model), strict=True)
        )
    )


def _price(settings: Settings, url: str, model: str) -> Finding:
    name, price = f"price of {model}", prices.price_of(settings, url, model)
    if not price:
        why = "it is not known, so dollars are not counted"
    elif model not in settings.prices and prices.may_be_regional(url):
        why = "an endpoint for one region costs 10 to 20% above the global price"
    else:
        each = (price.of(usage) * 1000 / NANO for usage in (Usage(1000), Usage(0, 1000)))
        said = "{} in and {} out, for a million tokens".format(*map(in_words, each))
        return Finding(name, "ok", said)
    said = f"{why}: {price_advice(model)}"
    return Finding(name, "failed" if settings.limits_dollars else "warning", said)


async def model_findings(
    plans: Sequence[Plan],
    settings: Settings,
    group: str,
    api_key: Callable[[], object] | None,
    *,
    has_redis: bool,
) -> list[Finding]:
    """The calls draw on the budget. None is made if they could not be counted."""
    lacks_redis = bool(settings.redis_url) and not has_redis
    is_priced = all(prices.price_of(settings, *each) for each in _asked(plans, settings))
    redis_url = settings.redis_url if has_redis else None
    settings = settings.model_copy(update={"document_store": None, "redis_url": redis_url})
    bucket = MemoryBucket(limits(settings))
    runtime = Runtime(settings, group, bucket, {}, is_worker=False, api_key=api_key, is_trial=True)
    try:
        if lacks_redis and runtime.budget.is_limited:
            return [Finding("model", "skipped", "a call needs the budget, which is in Redis")]
        if settings.limits_dollars and not is_priced:
            said = "a limit in dollars needs each model's price first"
            return [Finding("model", "skipped", said)]
        lines = {
            line: (plan, task)
            for plan in plans
            for (task, _), own in zip(plan.models(), runtime.lines(plan), strict=True)
            for line in own
        }
        calls = (_call(runtime, line, *of, bool(api_key)) for line, of in lines.items())
        return await asyncio.gather(*calls)
    finally:
        await runtime.close()


async def _call(runtime: Runtime, line: Line, plan: Plan, task: Task, has_key: bool) -> Finding:
    endpoint = line.endpoint
    name = f"{task.name}{' in parts' * (task is not task.whole)} on {endpoint.name}"
    if why := _never_fits(runtime, line, task):
        return Finding(name, "failed", f"even with no document, {why}: raise that limit")
    trying = asyncio.create_task(line.try_out(frozenset()))
    await asyncio.wait([trying], timeout=SECONDS)
    if trying.done():
        return _judged(name, line, task, *trying.result())
    budget = runtime.budget
    is_waiting, cap = budget.is_empty_for(plan.name), budget.cap_reached(plan.name)
    trying.cancel()
    await asyncio.wait([trying])
    if is_waiting:
        said = f"not tried, as {cap or 'the budget has no room now'}"
        return Finding(name, "failed" if cap else "warning", said)
    if endpoint.is_flex:
        return Finding(name, "warning", "not refused, but flex may take minutes to answer")
    where = endpoint.setting_names["base_url"] + " and the app's api_key function" * has_key
    said = f"no answer within {SECONDS} s: check {where}, or try again once the model has loaded"
    return Finding(name, "failed", said)


def _never_fits(runtime: Runtime, line: Line, task: Task) -> str | None:
    request = line.request(Question(task, "", task.max_output_tokens), frozenset())
    if (cap := task.max_tokens_per_record) and request.most_tokens > cap:
        return f"one call could take {request.most_tokens} tokens, over max_tokens_per_record"
    budget, cost = runtime.budget, line.endpoint.most(request)
    tenants = (None, *budget.tenants.listed)
    return next(filter(None, (budget.never_allows(cost, each) for each in tenants)), None)


def _judged(name: str, line: Line, task: Task, request: Request, call: Call) -> Finding:
    endpoint, fault = line.endpoint, call.fault
    if fault and call.answer is None:
        # The request held no document, so the server's words are safe to show.
        words = f". It says: {fault.message[:300]}" if fault.message else ""
        if fault.cause == "rate_limit":
            return Finding(name, "warning", f"it is busy ({fault.label}): try again later{words}")
        if not (decide.is_outage(fault) or decide.is_misconfigured(fault)):
            fault = replace(fault, cause="request")
        if fault.cause == "model":
            words = f". REDRAFT_API must name the server's API{words}"
        return Finding(name, "failed", advice_for(fault, endpoint.setting_names) + words)
    if fault and fault.cause == "still_thinking":
        said = f"it was still reasoning at {request.output_limit:,} tokens: raise max_output_tokens"
        # The default limit grows by itself.
        is_fixed = task.max_output_tokens != DEFAULT_OUTPUT_TOKENS
        return Finding(name, "failed" if is_fixed else "warning", said)
    if fault and fault.cause == "escalated":
        return Finding(name, "warning", "the model declines to answer: read the instructions")
    if not fault and not {"{", "["} & set(call.answer or ""):
        return Finding(name, "warning", "its answer is no JSON: the server may drop the schema")
    if request.dialect & MODES:
        return Finding(name, "warning", f"it refuses the schema, {_OF_THE_SCHEMA}")
    if endpoint.manner.wire is MESSAGES and not enforced_schema(task.output):
        said = f"the schema is too open, or has too many unions, for Anthropic, {_OF_THE_SCHEMA}"
        return Finding(name, "warning", said)
    return Finding(name, "ok", f"answered in {call.seconds:.1f} s, in mode {request.mode}")
