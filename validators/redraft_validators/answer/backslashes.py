"""Finding a backslash that was copied from the document and then read as JSON's escape."""

import bisect
import json
import re
from collections.abc import Iterator

from redraft_validators.once import lazy

_LETTERS = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_WORD = r"(?=([^\W\d_]{0,20}))"
_CONTROL = re.compile(rf"([\b\f\n\r\t]){_WORD}")
_QUOTED = re.compile(r""""[^"\n]*+"|(?<!\w)'[^'\n]*+'""")
# The start of a formula's command, or a part of a Windows path.
_NO_ESCAPE_FOLLOWS = re.compile(r"(?:[ $({]|\b[A-Za-z]:(?:\\[^\\\s]*+)*+)\Z")


class Backslashes:
    r"""The places where a document has `\t`, `\n` and the like, as in `\times` and `C:\new`."""

    def __init__(self, document: str) -> None:
        self._document = document

    def misread_in(self, text: str) -> str | None:
        """The document's characters for which `text` has a control character, if any."""
        for found in _CONTROL.finditer(text) if "\\" in self._document else ():
            word = _LETTERS[found[1]] + found[2]
            if (_before(text, found.start(), word), word) in self._written:
                return "\\" + word
        return None

    @lazy
    def _written(self) -> set[tuple[str, str]]:
        document = self._document
        written = set()
        for found in _backslashes(document):
            word = found[1] + found[2]
            before = _before(document, found.start(), word)
            # A value may begin in the middle of what stands before.
            written |= {(before[start:], word) for start in range(3)}
        for found in _CONTROL.finditer(document):
            word = _LETTERS[found[1]] + found[2]
            written.discard((_before(document, found.start(), word), word))
        return written


def _backslashes(document: str) -> Iterator[re.Match[str]]:
    """Each backslash that stands for itself. Where it is an escape, the model may read it so."""
    if _is_json(document) or document.lstrip().startswith("BEGIN:V"):
        yield from re.finditer(rf"\\\\([bfnrt]){_WORD}", document)
        return
    quoted = [edge for found in _QUOTED.finditer(document) for edge in found.span()]
    for found in re.finditer(rf"\\([bfnrt]){_WORD}", document):
        in_quotes = bisect.bisect(quoted, found.start()) % 2
        ends_a_line = found[1] in "rn" and not found[2][:1].islower()
        before = document[max(found.start() - 200, 0) : found.start()]
        if not (in_quotes or ends_a_line) or _NO_ESCAPE_FOLLOWS.search(before):
            yield found


def _before(text: str, position: int, word: str) -> str:
    """What must match besides the word. Any text has line breaks, and a lone letter says little."""
    return text[max(position - 2, 0) : position] if word[0] == "n" or len(word) == 1 else ""


def _is_json(document: str) -> bool:
    try:
        json.loads(document)
    except (ValueError, RecursionError):
        return False
    return True
