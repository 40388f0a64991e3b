"""Makes `ScriptedModel` speak either API, and checks requests against the SDKs' own types.

A test's answers are written in OpenAI's shapes. On Anthropic's wire they are put into the shapes of
its recorded replies, and the test is shown each request as OpenAI would have had it.
"""

import json
import os
from types import SimpleNamespace

import jsonschema_rs
import pydantic
from aiohttp import web

from redraft.testing import ScriptedModel
from redraft_validators.once import made_once

APIS = ["openai", "anthropic"]
# What a reservation adds, for words of the provider's own.
ADDED_TOKENS = {"openai": 0, "anthropic": 1000}
_STOPS = {"length": "max_tokens", "stop": "end_turn"}


@made_once
def _validator(api):
    if api == "openai":
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsNonStreaming as Params,
        )
    else:
        from anthropic.types.message_create_params import MessageCreateParamsNonStreaming as Params
    return jsonschema_rs.validator_for(_closed(pydantic.TypeAdapter(Params).json_schema()))


def _closed(schema):
    for each in (schema, *schema["$defs"].values()):
        each["additionalProperties"] = False
    return schema


def faults_in(api, request):
    """What the maker's types refuse, and what its docs forbid besides."""
    if api == "openai" and "claude" in request["model"]:
        # OpenRouter and LiteLLM take Anthropic's mark, which OpenAI's types do not have.
        request = json.loads(
            json.dumps(request).replace(', "cache_control": {"type": "ephemeral"}', "")
        )
    faults = [error.message[:300] for error in _validator(api).iter_errors(request)]
    for message in request["messages"]:
        for part in parts_of(message["content"]):
            if message["role"] == "assistant" and "prompt_cache_breakpoint" in part:
                faults.append("a breakpoint on an answer")
            if api == "anthropic" and not part.get("text", "x").strip():
                faults.append("a blank text")
    if api == "anthropic":
        schema = json.dumps(request.get("output_config", {}).get("format", ""))
        faults += ["too many unions"] * (schema.count('"anyOf"') > 16)
        faults += ["an open object"] * ('"additionalProperties": true' in schema)
    return faults


def parts_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def as_chat(request):
    def plain(content):
        parts = parts_of(content)
        return parts[0]["text"] if len(parts) == 1 else parts

    system = [{"role": "system", "content": request["system"]}] if "system" in request else []
    chat = {k: v for k, v in request.items() if k not in ("system", "output_config", "tools")}
    chat["messages"] = [m | {"content": plain(m["content"])} for m in system + request["messages"]]
    if form := request.get("output_config", {}).get("format"):
        chat["response_format"] = {"type": "json_schema", "json_schema": form}
    if tools := request.get("tools"):
        chat["tools"] = [{"function": each} for each in tools]
    return chat


def as_message(body):
    """An error, or a reply of a shape that Anthropic has no form for, is left as it is."""
    match body:
        case {"choices": [{"message": said, "finish_reason": "stop" | "length" as finish}]}:
            content = []
        case _:
            return body
    if thought := said.get("reasoning_content"):
        content.append({"type": "thinking", "thinking": thought, "signature": "c2ln"})
    content += parts_of(said["content"]) if said.get("content") else []
    for call in said.get("tool_calls", ()):
        given = json.loads(call["function"]["arguments"])
        content.append({"type": "tool_use", "id": "toolu_1", "name": "n", "input": given})
    used = body.get("usage") or {}
    if used.keys() == {"total_tokens"}:
        used = {"prompt_tokens": used["total_tokens"] - 1, "completion_tokens": 1}
    details = used.get("prompt_tokens_details", {})
    read, written = details.get("cached_tokens", 0), details.get("cache_write_tokens", 0)
    usage = {
        "input_tokens": max(used.get("prompt_tokens", 0) - read - written, 0),
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        "output_tokens": used.get("completion_tokens"),
        "service_tier": "standard",
    }
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": body.get("model"),
        "content": content,
        "stop_reason": "refusal" if said.get("refusal") else _STOPS[finish],
        "stop_sequence": None,
        "usage": usage,
    }


def speak(api, monkeypatch):
    """Returns a list that gains each fault in a request."""
    faults, complete, enter = [], ScriptedModel._complete, ScriptedModel.__enter__

    async def handle(self, http):
        request = await http.json()
        asked = "anthropic" if http.path == "/v1/messages" else "openai"
        faults.extend(faults_in(asked, request))
        self.raw_requests.append(request)
        if asked == "openai":
            return await complete(self, http)

        async def translated():
            return as_chat(request)

        reply = await complete(self, SimpleNamespace(json=translated))
        reply.text = json.dumps(as_message(json.loads(reply.text)))
        return reply

    def entered(self):
        self.raw_requests = []
        enter(self)
        os.environ["REDRAFT_API"] = api
        monkeypatch.setenv("ANTHROPIC_BASE_URL", self.base_url.removesuffix("/v1"))
        monkeypatch.setenv("ANTHROPIC_API_KEY", "scripted-key")
        return self

    def add_post(router, path, handler, add=web.UrlDispatcher.add_post):
        if isinstance(getattr(handler, "__self__", None), ScriptedModel):
            add(router, "/v1/messages", handler)
        return add(router, path, handler)

    monkeypatch.setattr(ScriptedModel, "_complete", handle)
    monkeypatch.setattr(ScriptedModel, "__enter__", entered)
    monkeypatch.setattr(web.UrlDispatcher, "add_post", add_post)
    return faults
