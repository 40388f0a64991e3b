"""Writes violations as feedback for the model, and clips them to fit in a job."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from redraft.correction.faults import Fault
from redraft.correction.prompt import compact
from redraft_validators import Violation

_MAX_VIOLATIONS = 100
_MAX_VALUE_CHARS = 200
_MAX_MESSAGE_CHARS = 2000
_MAX_ALL_MESSAGES_CHARS = 16_000
MAX_ERROR_CHARS = 6000
MAX_SHOWN_ANSWER_CHARS = 32_000


def listed(violations: Iterable[Violation], with_values: bool = True) -> str:
    return "\n".join(f"- {describe(each, with_values)}" for each in violations)


def describe(violation: Violation, with_value: bool = True) -> str:
    if not violation.field:
        return violation.message
    if not with_value or violation.rule in ("missing", "required"):
        return f"{violation.field}: {violation.message}"
    return f"{violation.field} = {compact(violation.value)}: {violation.message}"


def safe(fault: Fault, redact: Callable[[str], str]) -> Fault:
    """The fault with no secret in it, and few enough violations for a prompt and a message."""
    violations = fault.violations
    kept: list[Violation] = []
    room = _MAX_ALL_MESSAGES_CHARS
    for each in violations[:_MAX_VIOLATIONS]:
        if room <= 0:
            break
        value = each.value
        if len(text := compact(value)) > _MAX_VALUE_CHARS:
            value = clip(value if isinstance(value, str) else text, _MAX_VALUE_CHARS)
        message = clip(redact(each.message), _MAX_MESSAGE_CHARS)
        room -= len(message)
        kept.append(Violation(clip(each.field, _MAX_VALUE_CHARS), message, each.rule, value=value))
    if left := len(violations) - len(kept):
        kept.append(Violation("", f"and {left} more", "more"))
    message, label = redact(fault.message), redact(fault.label)
    return replace(fault, message=message, label=label, violations=tuple(kept))


def clip(text: str, limit: int) -> str:
    """`text` as valid Unicode, with its middle left out if it has over `limit` characters."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-(limit // 2) :]}"
    return text.encode(errors="replace").decode()
