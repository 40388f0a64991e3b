"""The reading process. A file is untrusted, so it may crash this process and no other.

It reads an order as a line of JSON and then the file's bytes, and answers with a line of JSON.
"""

import json
import os
import resource
import signal
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from redraft.correction.layout import Page, joined
from redraft.readers import kinds
from redraft.readers.order import MAX_MEMORY_BYTES, Order

_NAMES = {"pdf": "PDF", "image": "image", "docx": "DOCX", "email": "e-mail"}


def read(kind: kinds.Kind, data: bytes, order: Order) -> Iterator[Page]:
    from redraft.readers import images, mail, pdf, word

    try:
        match kind:
            case "pdf":
                yield from pdf.read(data, order)
            case "image":
                yield from images.read(data, order)
            case "docx":
                order.count_pages(1)
                yield from word.read(data)
            case "email":
                yield from mail.read(data, order, read)
    except kinds.Unreadable:
        raise
    except MemoryError:
        raise kinds.TooLarge(
            f"reading it takes over {MAX_MEMORY_BYTES // 2**30} GB of memory"
        ) from None
    except Exception as error:
        raise kinds.Unreadable(f"the {_NAMES[kind]} is broken ({type(error).__name__})") from None


def _answer(order: Order, data: bytes) -> dict[str, Any]:
    def within_limit() -> Iterator[Page]:
        characters = 0
        for page in read(order.kind, data, order):
            if (characters := characters + len(page.text)) > order.max_characters:
                raise OverflowError
            yield page

    try:
        text, layout = joined(within_limit())
    except OverflowError:
        return {"is_too_long": True}
    except kinds.Unreadable as error:
        return {"error": str(error), "is_too_large": isinstance(error, kinds.TooLarge)}
    return {"text": text, "layout": asdict(layout)}


def main() -> None:
    # Nothing that a library prints may get into an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(10)
    # systemd sends it to every process of a service. This one ends when its pipe closes.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while line := sys.stdin.buffer.readline():
        order = Order(**json.loads(line))
        data = sys.stdin.buffer.read(order.size)
        # The signal ends the process, even inside a library's own loop.
        signal.setitimer(signal.ITIMER_REAL, order.seconds)
        answer = _answer(order, data)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
