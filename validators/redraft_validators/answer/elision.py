"""Signs that a model has left rows out of a list, which would pass as a short one."""

import re

from redraft_validators.answer.decode import TOKEN, Unreadable

_DOTS = r"(?:\.\.\.|…|⋯)"
_ANY_COMMENT = re.compile(rf"{_DOTS}|\d more\b|\b(?:omitted|truncated|brevity)\b", re.I)
# Beside a field these may describe it, as in "remaining balance".
_LIST_COMMENT = re.compile(
    r"(?<!no )\b(?:more|remaining|rest|others?|additional|further|etc|so on|repeat|continu\w*)\b",
    re.I,
)
_ROWS = "(?:lines|rows|items|entries|records|results)"
_PROSE = re.compile(
    rf"for brevity|\d more {_ROWS}|{_ROWS} (?:\w+ ){{0,2}}(?:omitted|truncated|not shown)", re.I
)
_ITEM = re.compile(
    rf"\W{{0,2}}(?:{_DOTS}|(?:and |{_DOTS} ?){{0,2}}\d+ more\b.{{0,40}})\W{{0,2}}", re.I
)
FEEDBACK = "the JSON is not complete; write out every item, with no comment"


def refuse_elision(span: str, prose: str) -> None:
    """Raise if a comment in the JSON, or the prose around it, stands in for items."""
    if ("[" in span and _PROSE.search(prose)) or _has_stand_in(span):
        raise Unreadable(FEEDBACK, "incomplete")


def _has_stand_in(span: str) -> bool:
    if "//" not in span and "/*" not in span:
        return False
    previous, replaces_item = "", False
    opened: list[str] = []
    for token in TOKEN.finditer(span):
        if token.lastgroup == "comment":
            is_in_list = opened[-1:] == ["["]
            if _ANY_COMMENT.search(token[0]) or (is_in_list and _LIST_COMMENT.search(token[0])):
                return True
            # In any language, a comment where a list's last item should be stands for items.
            on_own_line = (
                span[max(token.start() - 200, 0) : token.start()].rstrip(" \t").endswith("\n")
            )
            replaces_item = previous == "," or (on_own_line and previous != "[")
        elif replaces_item and token[0] == "]":
            return True
        else:
            previous, replaces_item = token[0], False
            if previous in ("[", "{"):
                opened.append(previous)
            elif previous in ("]", "}"):
                del opened[-1:]
    return False


def is_stand_in(item: object) -> bool:
    """Whether a list's last item is dots, or a count of the rest."""
    return isinstance(item, str) and bool(_ITEM.fullmatch(item))
