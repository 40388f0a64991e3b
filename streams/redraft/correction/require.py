"""Checks on the arguments of agents and steps, made when they are defined."""

import inspect
import re

from redraft_validators import SetupError


def require_name(name: str) -> str:
    # Kafka's rule for topics, less room for the longest suffix.
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9._-]{1,230}", name):
        raise SetupError(f"the name {name!r} may hold only letters, digits, '.', '_' and '-'")
    return name


def require_count(name: str, value: int, *, least: int) -> int:
    if type(value) is not int or value < least:
        raise SetupError(f"{name} must be a whole number of {least} or more, not {value!r}")
    return value


def require_function(name: str, value: object, takes: tuple[str, ...] = ("context",)) -> None:
    if not callable(value):
        raise SetupError(f"{name} must be a function, not {type(value).__name__}")
    try:
        signature = inspect.signature(value, follow_wrapped=False)
    except ValueError:
        return  # Some built-in functions have none.
    try:
        signature.bind(*takes)
    except TypeError:
        raise SetupError(f"{name} must take ({', '.join(takes)}), not {signature}") from None
