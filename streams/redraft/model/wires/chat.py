"""OpenAI's `/chat/completions`, which most servers speak."""

from typing import Any

from redraft.correction.prompt import ChatMessage
from redraft.model.wires.wire import CACHE_CONTROL, Asking, Wire, marked, parts_of

_BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def _write(asking: Asking) -> dict[str, Any]:
    output, conceded, messages = asking.task.output, asking.conceded, _with_mark(asking)
    if "no_system_message" in conceded:
        system, first, *rest = messages
        content: Any = [*parts_of(system), *parts_of(first)]
        if isinstance(first["content"], str) and isinstance(system["content"], str):
            content = f"{system['content']}\n\n{first['content']}"
        messages = [first | {"content": content}, *rest]
    limit = "max_completion_tokens" if "max_completion_tokens" in conceded else "max_tokens"
    fields = {"model": asking.model, "messages": messages, limit: asking.output_limit}
    if asking.temperature is not None:
        fields["temperature"] = asking.temperature
        fields |= {"top_p": 1} if "top_p" in conceded else {}
    if asking.task.wants_logprobs and "no_logprobs" not in conceded:
        fields["logprobs"] = True
    named = {"name": output.name, "strict": output.strict}
    match asking.mode:
        case "json_schema":
            schema = named | {"schema": output.wire_schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        case "json_object":
            fields["response_format"] = {"type": "json_object"}
        case "tool":
            function = named | {"parameters": output.wire_schema}
            fields["tools"] = [{"type": "function", "function": function}]
            fields["tool_choice"] = {"type": "function", "function": {"name": output.name}}
    if asking.mark == "breakpoint":
        # Otherwise the whole prompt is written to the cache, the document too.
        fields["prompt_cache_options"] = {"mode": "explicit"}
        fields["prompt_cache_key"] = asking.task.prompt_fingerprint
    return fields | dict(asking.options)


def _with_mark(asking: Asking) -> list[ChatMessage]:
    messages, last = list(asking.messages), asking.shared - 1
    if asking.mark == "breakpoint" and messages[last]["role"] == "assistant":
        # An answer may not take it, so it goes on a blank line before the next document.
        lead, following = {"type": "text", "text": "\n", **_BREAKPOINT}, messages[last + 1]
        messages[last + 1] = following | {"content": [lead, *parts_of(following)]}
    elif asking.mark:
        mark = _BREAKPOINT if asking.mark == "breakpoint" else CACHE_CONTROL
        messages[last] = marked(messages[last], mark)
    return messages


CHAT = Wire(lambda base: f"{base}/chat/completions", _write, lambda body: body)
