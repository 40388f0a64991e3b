"""Anthropic's own Messages API."""

import functools
from typing import Any

import orjson

from redraft.correction.prompt import ChatMessage
from redraft.model.wires.wire import CACHE_CONTROL, Asking, Wire, marked, parts_of
from redraft_validators import Output
from redraft_validators.schema.wire import within_limits

# What Anthropic compiles into a grammar.
_MOST_UNIONS = 16
_MOST_OPTIONAL = 24
# It explains a schema or a tool to the model in a few hundred tokens of its own.
_ADDED_TOKENS = 1000
_LEAVE_OUT = "\nWhere the schema takes no null for an optional field, leave the field out."
_FINISH_REASONS = {"max_tokens": "length", "model_context_window_exceeded": "length"}


@functools.lru_cache(maxsize=1024)
def enforced_schema(output: Output) -> dict[str, Any] | None:
    """None if Anthropic could not enforce it. The prompt and corrections then do."""
    limits = _MOST_UNIONS, _MOST_OPTIONAL
    return within_limits(output.shape, output.escalation_key, *limits) if output.strict else None


def _write(asking: Asking) -> dict[str, Any]:
    """It sends no temperature: today's models refuse one."""
    output, messages = asking.task.output, list(map(_with_images, asking.messages))
    schema = enforced_schema(output) if asking.mode in ("json_schema", "tool") else None
    if schema and schema != output.wire_schema:
        messages[0] = messages[0] | {"content": messages[0]["content"] + _LEAVE_OUT}
    if asking.mark:
        messages[asking.shared - 1] = marked(messages[asking.shared - 1], CACHE_CONTROL)
    system, *turns = messages
    fields = {"model": asking.model, "max_tokens": asking.output_limit}
    fields |= {"system": system["content"], "messages": turns, **asking.options}
    if asking.mode == "tool":
        tool = {"name": output.name, "input_schema": schema or output.wire_schema}
        fields["tools"] = [tool | {"strict": True} if schema else tool]
        fields["tool_choice"] = {"type": "tool", "name": output.name}
    elif schema:
        form = {"format": {"type": "json_schema", "schema": schema}}
        fields["output_config"] = dict(asking.options.get("output_config", ())) | form
    return fields


def _with_images(message: ChatMessage) -> ChatMessage:
    def block(part: dict[str, Any]) -> dict[str, Any]:
        if "image_url" not in part:
            return part
        data = part["image_url"]["url"].partition(",")[2]
        return {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/jpeg", "data": data},
        }

    if isinstance(message["content"], str):
        return message
    return message | {"content": list(map(block, parts_of(message)))}


def _as_completion(body: Any) -> Any:
    if not (isinstance(body, dict) and isinstance(body.get("content"), list)):
        return body
    message: dict[str, Any] = {"content": body["content"], "tool_calls": []}
    for block in body["content"]:
        match block:
            case {"type": "tool_use", "input": given}:
                arguments = orjson.dumps(given).decode()
                message["tool_calls"].append({"function": {"arguments": arguments}})
            case {"type": "thinking", "thinking": str(thought)}:
                message["reasoning"] = thought
    reason, said = str(body.get("stop_reason")), _object(body, "usage")
    if reason == "refusal":
        message["refusal"] = str(_object(body, "stop_details").get("explanation") or "no reason")
    # A tool's input that was cut off still comes as whole JSON.
    if reason in _FINISH_REASONS and message["tool_calls"]:
        message |= {"content": "{", "tool_calls": []}
    read, written = (
        _count(said, "cache_read_input_tokens"),
        _count(said, "cache_creation_input_tokens"),
    )
    usage = {
        # Its own count of the input leaves the cache out.
        "prompt_tokens": _count(said, "input_tokens") + read + written,
        "completion_tokens": _count(said, "output_tokens"),
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        "completion_tokens_details": {
            "reasoning_tokens": _count(_object(said, "output_tokens_details"), "thinking_tokens")
        },
    }
    if said.get("output_tokens") == 0:
        usage["total_tokens"] = usage["prompt_tokens"]
    choice = {"message": message, "finish_reason": _FINISH_REASONS.get(reason, "stop")}
    terms = {name: said.get(name) for name in ("speed", "inference_geo")}
    return {"model": body.get("model"), "choices": [choice], "usage": usage, **terms}


def _object(holder: dict[str, Any], name: str) -> dict[str, Any]:
    return found if isinstance(found := holder.get(name), dict) else {}


def _count(holder: dict[str, Any], name: str) -> int:
    return max(found, 0) if isinstance(found := holder.get(name), int) else 0


MESSAGES = Wire(
    lambda base: f"{base.removesuffix('/v1')}/v1/messages",
    _write,
    _as_completion,
    _ADDED_TOKENS,
    frozenset({"text", "no_cache_mark"}),
)
