"""Reads a server's reply: its answer or its fault, and its bill."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from redraft.correction.events import Call, Doubts
from redraft.correction.faults import Cause, Fault
from redraft.correction.job import Usage
from redraft.model.errors import classify, error_of
from redraft.model.prices import terms_in
from redraft.model.wires.chat import CHAT
from redraft.model.wires.wire import Wire
from redraft_validators import Escalate, Violation

_FILTERED = re.compile(
    "content.?filter|safety|recitation|prohibited|blocklist|guardrail|spii", re.I
)
_LENGTH = ("length", "max_tokens", "model_length")
# Some servers send an answer that met its limit as an error.
_LIMIT_REACHED = re.compile("output limit was reached|max completion tokens reached before")
# This many blanks at the end of a cut-off answer mean that the decoder was stuck.
_RUNAWAY_BLANKS = 200
_SURE_LOGPROB = -0.0001
_CUT_OFF = Violation(
    "", "the answer was cut off before its end; send the whole record, compactly", "cut_off"
)
_NO_ANSWER = Violation(
    "",
    "the reply held reasoning and no answer; put the record in the answer itself "
    "(if this persists, the server's reasoning parser is set wrongly)",
    "no_answer",
)


def read_reply(status: int, content: bytes, headers: Mapping[str, str], wire: Wire = CHAT) -> Call:
    try:
        body = wire.as_completion(orjson.loads(content))
    except orjson.JSONDecodeError:
        body = content[:2000].decode(errors="replace")
    billed, usage = _bill(body)
    answer = fault = doubts = None
    match body if status == 200 else None:
        case {"choices": [{"error": dict(error)}, *_]}:
            fault, billed = classify(status, error, headers), billed or 0
        case {"choices": [{"finish_reason": str(reason)}, *_]} if _FILTERED.search(reason):
            fault = Fault("filtered", label="finish_reason content_filter")
        case {"choices": [{"message": dict(message)} as choice, *_]}:
            answer, fault = _answer(message, choice.get("finish_reason"), usage)
            doubts = _doubts(choice.get("logprobs"), answer)
    if answer is None and fault is None:
        error = error_of(body)
        is_error = "code" in error or (isinstance(body, dict | list) and error is not body)
        said = f"{error.get('message')} {str(error.get('failed_generation'))[:100]}"
        if _LIMIT_REACHED.search(said):
            answer, fault = "", answer_fault("", cut_off=True, thinking=True)
        elif "failed_generation" in error or error.get("code") == "json_validate_failed":
            # Groq checks the answer itself, and sends a wrong one inside a 400.
            answer = str(error.get("failed_generation") or "")
        elif status == 200 and not is_error:
            fault = Fault("server", label="a reply with no answer in it")
        else:
            fault, billed = classify(status, error, headers), billed or 0

    # The name goes into a header, so it must be short and plain.
    name = body.get("model") if isinstance(body, dict) else None
    is_name = isinstance(name, str) and 0 < len(name) <= 256 and name.isprintable()
    return Call(
        answer=answer,
        fault=fault,
        billed=billed,
        usage=usage,
        served_by=name if is_name else None,
        doubts=doubts,
        terms=terms_in(body) if isinstance(body, dict) else (),
    )


def _doubts(logprobs: Any, answer: str | None) -> Doubts | None:
    tokens = logprobs.get("content") if isinstance(logprobs, dict) else None
    if not (answer and tokens and isinstance(tokens, list)):
        return None
    texts, found, at = [], [], 0
    for each in tokens:
        match each:
            case {"token": str(text), "logprob": int(logprob) | float(logprob)}:
                texts.append(text)
                if logprob < _SURE_LOGPROB:
                    found.append((at, at + len(text), max(round(logprob, 4), -50)))
                at += len(text)
            case _:
                return None
    # Thoughts may come before the answer. A token that is half a character moves the rest a little.
    shift = max("".join(texts).rfind(answer), 0)
    return [(start - shift, end - shift, logprob) for start, end, logprob in found]


def _answer(
    message: dict[str, Any], finish_reason: object, usage: Usage
) -> tuple[str | None, Fault | None]:
    """The answer, and what makes it not worth reading."""
    cut_off = str(finish_reason).lower() in _LENGTH
    text = message.get("content")
    match message:
        case _ if finish_reason == "error":
            return None, None
        case {"refusal": str(refusal)} if refusal:
            return refusal, answer_fault(refusal, refused=True)
        case {"tool_calls": list(calls)} if arguments := list(_arguments(calls)):
            # `Output.read` takes equal records for one, and refuses different ones.
            text = "\n".join(arguments)
        case {"content": list(parts)}:
            text = "".join(_texts(parts))
    text = text if isinstance(text, str) else ""
    if cut_off and not _is_whole(text):
        is_thought = not text or text.lstrip().startswith(("<think", "[THINK]"))
        thinking = is_thought or 2 * usage.reasoning_tokens > usage.output_tokens
        return text, answer_fault(text, cut_off=True, thinking=thinking)
    if text.strip():
        return text, None
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    if not isinstance(reasoning, str):
        return None, None
    # A server whose reasoning parser is set wrongly files the whole answer as reasoning.
    return (
        (reasoning, None) if _is_whole(reasoning) else ("", answer_fault("", only_reasoning=True))
    )


def _arguments(tool_calls: list[Any]) -> Iterator[str]:
    for call in tool_calls:
        match call:
            case {"function": {"arguments": given}} if given:
                yield given if isinstance(given, str) else orjson.dumps(given).decode()


def _texts(parts: list[Any]) -> Iterator[str]:
    """The parts of a message that are its answer. Others hold thoughts, and so drafts."""
    for part in parts:
        match part:
            case {"text": str(text)} if part.get("type", "text") in ("text", "output_text"):
                yield "" if part.get("thought") else text


def answer_fault(
    text: str,
    *,
    refused: bool = False,
    cut_off: bool = False,
    thinking: bool = False,
    only_reasoning: bool = False,
) -> Fault | None:
    if refused:
        return Fault.of("escalated", Escalate(f"the model refused: {text}"))
    if cut_off:
        ran_away = len(text) - len(text.rstrip()) > _RUNAWAY_BLANKS
        cause: Cause = "ran_away" if ran_away else "still_thinking" if thinking else "cut_off"
        return Fault(cause, violations=(_CUT_OFF,))
    return Fault("invalid", violations=(_NO_ANSWER,)) if only_reasoning else None


def _is_whole(text: str) -> bool:
    try:
        return isinstance(orjson.loads(text), dict | list)
    except orjson.JSONDecodeError:
        return False


def _bill(body: Any) -> tuple[int | None, Usage]:
    """The tokens billed, if the server said, and as much of their split as it gave."""
    said = body.get("usage") if isinstance(body, dict) else None
    if not isinstance(said, dict):
        return None, Usage()
    prompt, completion, total, cached, written, reasoning = (
        int(count)
        if isinstance(part, dict) and isinstance(count := part.get(name), int | float) and count > 0
        else 0
        for part, name in (
            (said, "prompt_tokens"),
            (said, "completion_tokens"),
            (said, "total_tokens"),
            (said.get("prompt_tokens_details"), "cached_tokens"),
            (said.get("prompt_tokens_details"), "cache_write_tokens"),
            (said.get("completion_tokens_details"), "reasoning_tokens"),
        )
    )
    if not total and not (prompt and completion):
        return None, Usage(prompt)  # Half a bill is no bill.
    total = max(prompt + completion, total)
    if not prompt:
        return total, Usage()
    # Some servers count reasoning in the total alone.
    hidden = total - prompt - completion if completion else 0
    output, cached = total - prompt, min(cached, prompt)
    # LiteLLM passes on Anthropic's own name.
    if isinstance(created := said.get("cache_creation_input_tokens"), int):
        written = max(written, created)
    reasoning, written = min(max(reasoning, hidden), output), min(written, prompt - cached)
    return total, Usage(prompt, output, cached, reasoning, written)
