"""The reading process. A file is untrusted, so it may crash this process and no other.

It reads an order as a line of JSON and then the file's bytes, and answers with a line of JSON.
Its one argument is the most memory that it may take, in bytes.
"""

import gc
import json
import os
import resource
import signal
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from redraft.correction.layout import Page, joined
from redraft.correction.unread import NOTE
from redraft.readers import kinds
from redraft.readers.files import pages_of
from redraft.readers.request import Request, TooLong

# A page makes many small objects, and collecting as often as usual takes a tenth of its time.
COLLECT_AFTER = 50_000


def _pages(request: Request, data: bytes) -> Iterator[Page]:
    # A first pass reads no text. So a limit that only the last attachment breaks is met at once.
    list(pages_of(request.kind, data, replace(request, wants_text=False, wants_images=False)))
    characters = 0
    for page in pages_of(request.kind, data, request):
        request.check_length(characters := characters + len(page.text))
        yield page


def _answer(request: Request, data: bytes) -> dict[str, Any]:
    try:
        text, layout = joined(_pages(request, data))
    except TooLong:
        return {"is_too_long": True}
    except MemoryError:
        most = resource.getrlimit(resource.RLIMIT_DATA)[0] // 2**20
        return {"error": f"reading it takes over {most:,} MB of memory", "is_too_large": True}
    except kinds.Unreadable as error:
        return {"error": str(error), "is_too_large": isinstance(error, kinds.TooLarge)}
    # A model that sees the pages needs no text.
    if request.wants_text and not (layout.images or NOTE.sub("", text).strip()):
        # A file's name is the file's own text, which an error does not quote.
        notes = (each for each in NOTE.findall(text) if not each.startswith("the attachment"))
        why = next((f" (not read: {each})" for each in notes), "")
        return {"error": f"no text was found in the file{why}", "is_too_large": False}
    return {"text": text, "layout": asdict(layout)}


def main() -> None:
    # Nothing that a library prints may get into an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    limits = (int(sys.argv[1]), *resource.getrlimit(resource.RLIMIT_DATA))
    most = min(each for each in limits if each != resource.RLIM_INFINITY)
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(10)
    gc.set_threshold(COLLECT_AFTER)
    # systemd sends it to every process of a service. This one ends when its pipe closes.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while line := sys.stdin.buffer.readline():
        request = Request(**json.loads(line))
        data = sys.stdin.buffer.read(request.size)
        # The signal ends the process, even inside a library's own loop.
        signal.setitimer(signal.ITIMER_REAL, request.seconds)
        answer = _answer(request, data)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
