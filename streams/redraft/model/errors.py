"""Names the cause of a server's error reply. `correction/decide.py` says what follows from it.

The table goes by what the server says, never by the model's name. docs/internals/choices.md gives
the source of each row.
"""

import contextlib
import email.utils
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC
from typing import Any

import orjson

from redraft import host
from redraft.correction.faults import Cause, Fault

_LONGEST_RETRY_AFTER_SECONDS = 86_400


@dataclass(frozen=True, slots=True)
class _Wording:
    """Matches a reply with one of `codes`, or with one of `statuses` and the `prose`."""

    cause: Cause
    codes: tuple[str, ...] = ()
    statuses: tuple[int, ...] = ()
    prose: str = ""


_BAD_REQUEST = (400, 422)
# The first match wins. Codes come before prose: Gemini's rate limit speaks of a quota.
_WORDINGS = (
    _Wording(
        "quota", codes=("insufficient_quota", "billing_hard_limit_reached", "budget_exceeded")
    ),
    _Wording("key", codes=("invalid_api_key", "authentication_error")),
    _Wording("model", codes=("model_not_found", "model_decommissioned", "deploymentnotfound")),
    _Wording(
        "too_long",
        codes=("context_length_exceeded", "exceed_context_size_error", "too_many_prompt_tokens"),
    ),
    _Wording("filtered", codes=("content_filter", "content_policy_violation", "invalid_prompt")),
    _Wording("too_long", statuses=(429,), prose="request too large"),
    _Wording("too_long", statuses=(413,)),
    _Wording("rate_limit", codes=("rate_limit_exceeded",), statuses=(429,)),
    _Wording("key", statuses=(401,)),
    _Wording("quota", statuses=(402,)),
    _Wording("proxy", statuses=(407,)),
    _Wording(
        "filtered", statuses=(403,), prose="requires moderation|(input|prompt|content) was flagged"
    ),
    _Wording("logprobs", statuses=(403,), prose="log.?prob"),
    _Wording("forbidden", statuses=(403,)),
    _Wording("model", statuses=(404, 405)),
    _Wording("key", statuses=_BAD_REQUEST, prose="api key (not valid|expired)|valid api key"),
    _Wording("quota", statuses=_BAD_REQUEST, prose="credit balance is too low|api usage limits"),
    _Wording("crowded", statuses=(*_BAD_REQUEST, 500), prose="context size has been exceeded"),
    _Wording(
        "too_long",
        statuses=(*_BAD_REQUEST, 500),
        prose="maximum context length|exceeds the available context|prompt (is )?too long"
        "|input is too long|all messages is too long|exceed context limit"
        "|input token count .{0,20}exceeds",
    ),
    _Wording(
        "max_tokens",
        statuses=_BAD_REQUEST,
        prose="use .?max_completion_tokens|(unsupported|unknown|unrecognized).{0,40}max_tokens"
        "|max_tokens.{0,20}(not supported|unsupported)",
    ),
    _Wording(
        "output_limit",
        statuses=_BAD_REQUEST,
        prose="max.?(completion.|output.)?tokens.{0,80}"
        "(too large|less than|at most|exceed|range|>)",
    ),
    _Wording("cache", statuses=_BAD_REQUEST, prose="prompt.cach|cache.control|cache.?point"),
    _Wording("logprobs", statuses=(*_BAD_REQUEST, 501), prose="log.?prob"),
    _Wording("top_p", statuses=_BAD_REQUEST, prose="top_p must be 1"),
    _Wording(
        "system",
        statuses=(*_BAD_REQUEST, 500),
        prose="system.{0,20}not supported|not support.{0,4}system|developer instruction is not",
    ),
    _Wording("temperature", statuses=_BAD_REQUEST, prose="temperature"),
    _Wording(
        "format",
        statuses=(*_BAD_REQUEST, 501),
        prose="response.format|schema|json.object|json mode|structured output|grammar"
        "|output_config.format|output format",
    ),
    _Wording("server", statuses=(408, 409, 425, 498, 499, *range(500, 600))),
)


def error_of(body: Any) -> dict[str, Any]:
    """The error object, whether it came nested, flat, in an array or as a string."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        return {"message": str(body or "")}
    match body:
        # OpenRouter says only "Provider returned error", and quotes the provider's own reply.
        case {"metadata": {"raw": raw}} if raw:
            with contextlib.suppress(orjson.JSONDecodeError):
                raw = orjson.loads(raw)
            inner = {name: value for name, value in error_of(raw).items() if value}
            return {**body, **inner}
    return body


def classify(status: int, error: Mapping[str, Any], headers: Mapping[str, str]) -> Fault:
    code = str(error.get("code") or "")
    if status == 200:
        # The call failed after its status line was sent.
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else 502
    words = [word for word in (code, error.get("type")) if isinstance(word, str)]
    words = [word.lower() for word in words if re.fullmatch(r"[A-Za-z_]{1,48}", word)]
    message = str(error.get("message") or error.get("detail") or "")[:2000]
    prose = f"{message} {error.get('param') or ''}".lower()
    matching = (
        wording.cause
        for wording in _WORDINGS
        if any(word in wording.codes for word in words)
        or (status in wording.statuses and re.search(wording.prose, prose))
    )
    label = " ".join([f"HTTP {status}", *words[:1]])
    return Fault(next(matching, "unknown"), message, label, retry_after=_retry_after(headers))


def _retry_after(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return min(float(value) * unit, _LONGEST_RETRY_AFTER_SECONDS)
        with contextlib.suppress(ValueError, OverflowError):
            date = email.utils.parsedate_to_datetime(value)
            wait = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - host.now()
            return min(max(wait, 0), _LONGEST_RETRY_AFTER_SECONDS)
    return 0
