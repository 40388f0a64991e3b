"""A cell's value, as its number format shows it."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal

_TOKEN = re.compile(r'"[^"]*"|\\.|[_*].|\[[^\]]*\]|[0#?][0#?,.]*|\.[0#?]+|General|.', re.I | re.S)
_WIDE = Context(prec=400, rounding=ROUND_HALF_UP)


def shown(value: object, format: str) -> str:
    """A date is written as in ISO 8601, since its format may follow the reader's own country."""
    match value:
        case _ if value is None or format == ";;;":
            return ""
        case bool():
            return str(value).upper()
        case date() if not re.search("[dh]", _codes(format)) and "y" in _codes(format):
            return value.isoformat()[: 7 if "m" in _codes(format) else 4]
        case datetime():
            return str(value.replace(microsecond=0)).removesuffix(" 00:00:00")
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, seconds = divmod(round(value.total_seconds()), 60)
            return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case int() | float():
            # Excel keeps fifteen digits.
            return _number(Decimal(f"{value:.15g}"), format)
    return str(value)


def _codes(format: str) -> str:
    return "".join(token for token in _TOKEN.findall(format) if len(token) == 1).lower()


def _number(value: Decimal, format: str) -> str:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    at = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    tokens, plain = sections[at], f"{value:f}"
    patterns = [token for token in tokens if token[0] in "0#?." and token != "."]
    # Conditions, exponents and fractions are rare, and the plain number is still the true one.
    if any(token in "Ee/@" or token[:2] in ("[<", "[>", "[=") for token in tokens):
        return plain
    size, pieces = abs(value) * 100 ** tokens.count("%"), []
    digits = iter(_digits(size, patterns))
    for token in tokens:
        if token in patterns:
            pieces.append(next(digits))
        elif token.lower() == "general":
            pieces.append(f"{size:f}")
        elif token[0] == "[":
            pieces.append(token[2:-1].partition("-")[0] if token[1] == "$" else "")
        else:
            pieces.append(
                {'"': token[1:-1], "\\": token[1:], "_": "", "*": " "}.get(token[0], token)
            )
    text = " ".join("".join(pieces).split())
    # A format may show that a number is negative by its colour alone.
    return f"-{text}" if value < 0 and not re.search(r"(?i)[-−(]|CR|DR", text) else text


def _digits(size: Decimal, patterns: list[str]) -> list[str]:
    """What stands for each pattern. There are several in a format such as 000-0000."""
    if len(patterns) != 1:
        left, found = f"{round(size)}", []
        for pattern in patterns[:0:-1]:
            found.append(left[-len(pattern) :].zfill(pattern.count("0")))
            left = left[: -len(pattern)]
        return [left.zfill(patterns[0].count("0")), *reversed(found)] if patterns else []
    pattern = patterns[0].rstrip(",")
    size /= 1000 ** (len(patterns[0]) - len(pattern))
    before, _, after = pattern.partition(".")
    rounded = size.quantize(Decimal(1).scaleb(-len(after)), context=_WIDE)
    whole, _, part = f"{rounded:{',' * (',' in before)}f}".partition(".")
    part = part.rstrip("0").ljust(after.count("0"), "0")
    whole = "" if not size and "0" not in pattern else whole.zfill(before.count("0"))
    return [f"{whole}.{part}" if part else whole]
