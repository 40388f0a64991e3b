"""Reads a server's reply into an answer or a fault."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import orjson

from redraft.model.faults import Fault, classify, error_of

# No context window is smaller, so a shorter prompt was not cut.
_SMALLEST_CONTEXT_TOKENS = 500


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    # Tokens billed; None if the server did not say.
    billed: int | None = None
    prompt_tokens: int = 0
    cut_off: bool = False
    refused: bool = False
    # The server sent reasoning and no answer.
    only_reasoning: bool = False


def read_reply(status: int, content: bytes, headers: Mapping[str, str]) -> Answer | Fault:
    try:
        body = orjson.loads(content)
    except orjson.JSONDecodeError:
        body = content[:2000].decode(errors="replace")
    billed, prompt_tokens = _usage(body)
    match body:
        case {"choices": [{"error": dict(error)}, *_]} if status == 200:
            return replace(classify(status, error, headers), billed=billed or 0)
        case {"choices": [{"finish_reason": "content_filter"}, *_]} if status == 200:
            return Fault("filtered", "finish_reason content_filter", billed=billed)
        case {"choices": [{"message": dict(message)} as choice, *_]} if status == 200:
            if answer := _answer(message, choice.get("finish_reason")):
                return replace(answer, billed=billed, prompt_tokens=prompt_tokens)
    error = error_of(body)
    if "failed_generation" in error or error.get("code") == "json_validate_failed":
        # Groq checks the answer itself, and sends a wrong one inside a 400.
        return Answer(str(error.get("failed_generation") or ""), billed)
    is_error = "code" in error or (isinstance(body, dict | list) and error is not body)
    if status == 200 and not is_error:
        return Fault("server", "a reply with no answer in it", billed=billed)
    return replace(classify(status, error, headers), billed=billed or 0)


def _answer(message: dict[str, Any], finish_reason: object) -> Answer | None:
    cut_off = finish_reason == "length"
    text = message.get("content")
    match message:
        case _ if finish_reason == "error":
            return None
        case {"refusal": str(refusal)} if refusal:
            return Answer(refusal, refused=True)
        case {"tool_calls": [{"function": {"arguments": arguments}}, *_]} if arguments:
            text = arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
        case {"content": list(parts)}:
            texts = (part.get("text") for part in parts if isinstance(part, dict))
            text = "".join(text for text in texts if isinstance(text, str))
    if isinstance(text, str) and text.strip():
        return Answer(text, cut_off=cut_off and not _is_whole(text))
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    if isinstance(reasoning, str) and not cut_off:
        # A server whose reasoning parser is set wrongly files the whole answer as reasoning.
        return Answer(reasoning) if _is_whole(reasoning) else Answer("", only_reasoning=True)
    return Answer(text if isinstance(text, str) else "", cut_off=True) if cut_off else None


def _is_whole(text: str) -> bool:
    try:
        return isinstance(orjson.loads(text), dict | list)
    except orjson.JSONDecodeError:
        return False


def _usage(body: Any) -> tuple[int | None, int]:
    usage = body.get("usage") if isinstance(body, dict) else None
    if not isinstance(usage, dict):
        return None, 0
    prompt, completion, total = (
        int(count) if isinstance(count := usage.get(name), int | float) and count > 0 else 0
        for name in ("prompt_tokens", "completion_tokens", "total_tokens")
    )
    if not total and not (prompt and completion):
        return None, prompt  # Half a bill is no bill.
    # Some servers count reasoning in the total alone.
    return max(prompt + completion, total), prompt


def was_cut(document: str, prompt_tokens: int) -> bool:
    """Whether the server read too few tokens to have seen the whole document, as Ollama may."""
    if prompt_tokens < _SMALLEST_CONTEXT_TOKENS or len(document) < 6 * prompt_tokens:
        return False
    # Each word is at least a token, and few tokens have over twelve letters.
    return len(re.findall(r"[^\W_]{1,12}", document)) > prompt_tokens
