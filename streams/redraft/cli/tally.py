"""Counts outcomes, for the progress bar and the closing summary."""

import contextlib
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from redraft.cli.terminal import printable, say_json
from redraft.correction.events import Ending
from redraft.correction.money import Bill
from redraft.correction.phrases import plural
from redraft.correction.pieces import parent_in
from redraft.datasets.documents import BadEntry


class Tally:
    def __init__(self) -> None:
        self.bad_rows = 0
        self._kinds: Counter[str] = Counter()
        self._tokens = 0
        self._money = Bill()
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._progress = Progress(
            BarColumn(bar_width=24),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._bar = self._progress.add_task("", total=None)

    @property
    def total(self) -> int:
        return self._kinds.total()

    @property
    def summary(self) -> str:
        kinds: tuple[str, ...] = ("first-try", "corrected", "fallback", "dead")
        kinds += tuple(kind for kind in ("for review", "reviewed", "reused") if self._kinds[kind])
        counts = ", ".join(f"{self._kinds[kind]:,} {kind}" for kind in kinds)
        cost = ", ".join(filter(None, (f"{self._tokens:,} tokens", self._money.in_words())))
        return f"{plural(self.total, 'document')}: {counts}; {cost}"

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        """Shows the bar, if stderr is a terminal."""
        if self._progress.disable:
            yield
        else:
            with self._progress:
                yield

    @contextlib.contextmanager
    def noting(self, *loggers: str) -> Iterator[None]:
        """Shows those loggers' warnings, which a command otherwise keeps quiet."""
        handler = logging.Handler(logging.WARNING)
        handler.emit = lambda record: self.note(record.getMessage())  # type: ignore[method-assign]
        with contextlib.ExitStack() as stack:
            for logger in map(logging.getLogger, loggers):
                logger.addHandler(handler)
                logger.setLevel(logging.WARNING)
                stack.callback(logger.removeHandler, handler)
            yield

    def expect(self, total: int | None) -> None:
        self._progress.update(self._bar, total=total)

    def step(self, description: str) -> None:
        self._progress.update(self._bar, advance=1, description=description)

    def add(self, ending: Ending) -> None:
        validated = "corrected" if ending.retries else "first-try"
        validated = "reused" if ending.reused else "reviewed" if ending.reviewed_by else validated
        words = {"validated": validated, "dead-letter": "dead", "review": "for review"}
        kind = words.get(ending.status, ending.status)
        self._kinds[kind] += 1
        self._tokens += ending.tokens
        self._money.add(ending)
        self.step(self.summary)

    def print(self, ending: Ending, *, evidence: bool = False) -> None:
        """Count the ending, and write its line to stdout."""
        shares_screen = not self._progress.disable and sys.stdout.isatty()
        if shares_screen:
            self._progress.stop()
        say_json(line_of(ending, evidence=evidence))
        if shares_screen:
            self._progress.start()
        self.add(ending)

    def refuse(self, problem: BadEntry) -> None:
        self.bad_rows += 1
        self.note(f"{problem.where}: {problem.what}")

    def note(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    def close(self, summary: str) -> None:
        self.note(
            summary + (f"; {plural(self.bad_rows, 'bad row')} left out" if self.bad_rows else "")
        )


def line_of(ending: Ending, *, evidence: bool) -> dict[str, Any]:
    line: dict[str, Any] = {
        "id": ending.document.id,
        "status": ending.status,
        "record": ending.data,
    }
    line |= {name: getattr(ending, name) for name in ("attempts", "tokens", "reason")}
    line |= {} if ending.dollars is None else {"dollars": ending.dollars}
    line |= {} if ending.confidence is None else {"confidence": ending.confidence}
    line |= {"reviewed_by": ending.reviewed_by} if ending.reviewed_by else {}
    line |= {"reused": ending.reused} if ending.reused else {}
    if parent := parent_in(ending.document.headers):
        line |= {"agent": ending.agent, "parent": parent.id}
    line |= {"tombstone": True} if ending.is_tombstone else {}
    line |= {"error": ending.error} if ending.error else {}
    return line | ({"evidence": ending.evidence} if evidence else {})


def quotes_of(ending: Ending, text: str) -> dict[str, str]:
    """By path, how each grounded value is written in the document."""
    return {k: text[at["start"] : at["end"]] for k, at in ending.evidence.items() if "start" in at}
