"""The note that stands in a file's text for something that was not read.

The text is the only record of it. So it lasts exactly as long as the text does, in any release.
"""

import re

NOTE = re.compile(r"\[not read: ((?:[^\[\]\n]|\[\w+\])*+)\]")
_MOST_CHARS = 300


def not_read(what: str) -> str:
    # A file's name may have brackets, and so does the name of an extra.
    what = re.sub(r"(\[\w+\])|[\[\]]", r"\1", " ".join(what.split())[:_MOST_CHARS])
    return f"[not read: {what}]"
