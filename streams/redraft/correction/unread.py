"""The note that stands in a file's text for something that was not read.

Nothing but the note records the gap. So it travels with the text, through a worker of any release.
"""

import re

NOTE = re.compile(r"\[not read: ((?:[^\[\]\n]|\[\w+\])*+)\]")
_MOST_CHARS = 300


def not_read(what: str) -> str:
    # A file's name may have brackets, and so does the name of an extra.
    what = re.sub(r"(\[\w+\])|[\[\]]", r"\1", " ".join(what.split())[:_MOST_CHARS])
    return f"[not read: {what}]"
