"""What is made on first use is made once, however many checks start together."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from redraft import Grounded
from redraft_validators.grounding import evidence

SCRIPT = """
import datetime, pickle, threading
from concurrent.futures import ThreadPoolExecutor

import regex
from redraft import Grounded
from redraft_validators.grounding import locales

made = []

def counting(module, name, is_costly):
    real = getattr(module, name)
    def counted(*args, **kwargs):
        made.extend([name] * is_costly(args, kwargs))
        return real(*args, **kwargs)
    setattr(module, name, counted)

counting(locales, "resolve_locale_filename", lambda args, _: args == ("en",))
counting(regex, "compile", lambda _, kwargs: "odd" in kwargs)
together = threading.Barrier(8)

def check(_):
    together.wait()
    record = {"total": 1200000, "day": datetime.date(2027, 5, 4)}
    return Grounded("total", "day")(record, "1.2 million, due 4 May 2027")

with ThreadPoolExecutor(8) as threads:
    print(list(threads.map(check, range(8))) == [[]] * 8, sorted(made))
"""


def test_checks_that_start_together_load_the_locales_once():
    said = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert said == "True ['compile', 'resolve_locale_filename']\n"


def test_a_short_document_does_not_wait_while_a_long_ones_index_is_made(monkeypatch):
    began, goes_on, index = threading.Event(), threading.Event(), evidence.Words

    def slowly(text):
        if text.startswith("long"):
            began.set()
            assert goes_on.wait(20)
        return index(text)

    monkeypatch.setattr(evidence, "Words", slowly)
    with ThreadPoolExecutor() as threads:
        long = threads.submit(Grounded("a"), {"a": "long"}, "long text")
        began.wait()
        assert Grounded("a")({"a": "short"}, "short text") == []
        goes_on.set()
        assert long.result() == []
