"""Sorts a server's error replies by whose fault they are.

The table goes by what the server says, never by the model's name. docs/providers.md gives the
source of each row.
"""

import contextlib
import email.utils
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC
from typing import Any, Literal

Kind = Literal[
    # Transient: wait, and try again.
    "rate_limit", "server", "timeout", "connection",
    # Every document would fail alike: hold, and probe.
    "key", "forbidden", "quota", "model", "request",
    # This document only.
    "too_long", "filtered",
    # The server wants to be asked in another way.
    "max_tokens", "temperature", "format",
    # Either this document or every one: a probe tells.
    "unknown",
]  # fmt: skip

TRANSIENT: tuple[Kind, ...] = ("rate_limit", "server", "timeout", "connection")
# These look like the server's, but one document can cause them.
SUSPECT: tuple[Kind, ...] = ("server", "timeout", "forbidden")
ADAPTABLE: tuple[Kind, ...] = ("max_tokens", "temperature", "format", "unknown")
# The server is up, and found fault with the request.
REFUSALS: tuple[Kind, ...] = (*ADAPTABLE, "too_long", "filtered")
# Once a probe has had its say, asking this server again for this document is of no use.
FINAL: tuple[Kind, ...] = ("too_long", "filtered", "unknown")
HOLDING: Mapping[Kind, str] = {
    "key": "the key was refused: check OPENAI_API_KEY",
    "forbidden": "access was refused: check what OPENAI_API_KEY may use",
    "quota": "the quota or credit is spent: check the account's billing",
    "model": "the model or path was not found: check REDRAFT_MODEL and OPENAI_BASE_URL",
    "request": "every request is refused: check the agent's mode, limits and request_options",
}
_LONGEST_RETRY_AFTER_SECONDS = 86_400


@dataclass(frozen=True, slots=True)
class Fault:
    kind: Kind
    # The status and code. Unlike `message`, which may quote the document, it is safe to log.
    label: str
    message: str = ""
    retry_after: float = 0
    # Tokens billed; None if the server may have done the work but never said.
    billed: int | None = 0


@dataclass(frozen=True, slots=True)
class _Rule:
    """Matches a reply with one of `codes`, or with one of `statuses` and the `prose`."""

    kind: Kind
    codes: tuple[str, ...] = ()
    statuses: tuple[int, ...] = ()
    prose: str = ""


_BAD_REQUEST = (400, 422)
# The first match wins. Codes come before prose: Gemini's rate limit speaks of a quota.
_RULES = (
    _Rule("quota", codes=("insufficient_quota", "billing_hard_limit_reached", "budget_exceeded")),
    _Rule("key", codes=("invalid_api_key", "authentication_error")),
    _Rule("model", codes=("model_not_found", "model_decommissioned", "deploymentnotfound")),
    _Rule("too_long", codes=("context_length_exceeded", "exceed_context_size_error")),
    _Rule("filtered", codes=("content_filter", "content_policy_violation", "invalid_prompt")),
    _Rule("too_long", statuses=(429,), prose="^request too large"),
    _Rule("too_long", statuses=(413,)),
    _Rule("rate_limit", codes=("rate_limit_exceeded",), statuses=(429,)),
    _Rule("key", statuses=(401,)),
    _Rule("quota", statuses=(402,)),
    _Rule("filtered", statuses=(403,), prose="moderation|flagged"),
    _Rule("forbidden", statuses=(403,)),
    _Rule("model", statuses=(404, 405)),
    _Rule("key", statuses=_BAD_REQUEST, prose="api key (not valid|expired)|valid api key"),
    _Rule("quota", statuses=_BAD_REQUEST, prose="credit balance is too low"),
    _Rule(
        "too_long",
        statuses=(*_BAD_REQUEST, 500),
        prose="maximum context length|exceeds the available context|prompt is too long"
        "|input token count .{0,20}exceeds",
    ),
    _Rule(
        "max_tokens",
        statuses=_BAD_REQUEST,
        prose="use .?max_completion_tokens|(unsupported|unknown|unrecognized).{0,40}max_tokens"
        "|max_tokens.{0,20}(not supported|unsupported)",
    ),
    _Rule("temperature", statuses=_BAD_REQUEST, prose="temperature"),
    _Rule(
        "format",
        statuses=(*_BAD_REQUEST, 501),
        prose="response.format|schema|json.object|json mode|structured output|grammar",
    ),
    _Rule("server", statuses=(408, 409, 425, *range(500, 600))),
)


def error_of(body: Any) -> dict[str, Any]:
    """The error object, whether it came nested, flat, in an array or as a string."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    return body if isinstance(body, dict) else {"message": str(body or "")}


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
        rule.kind
        for rule in _RULES
        if any(word in rule.codes for word in words)
        or (status in rule.statuses and re.search(rule.prose, prose))
    )
    label = " ".join([f"HTTP {status}", *words[:1]])
    return Fault(next(matching, "unknown"), label, message, _retry_after(headers))


def _retry_after(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return min(float(value) * unit, _LONGEST_RETRY_AFTER_SECONDS)
        with contextlib.suppress(ValueError, OverflowError):
            date = email.utils.parsedate_to_datetime(value)
            wait = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
            return min(max(wait, 0), _LONGEST_RETRY_AFTER_SECONDS)
    return 0
