"""The check that generated Python passes the user's tests."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from redraft_validators.fields import require_field
from redraft_validators.output import Output
from redraft_validators.schema.paths import write_path
from redraft_validators.schema.records import values_at
from redraft_validators.violation import Escalate, SetupError, Violation

Tests = str | Sequence[str]


class PassesTests:
    """`field` must be Python that passes `tests`, run in a bubblewrap sandbox.

    `tests` is Python source, a list of sources, or a function from the document to either.
    They see the names that the code defines.
    """

    def __init__(
        self,
        field: str,
        *,
        tests: Tests | Callable[[str], Tests],
        timeout_seconds: float = 5,
        memory_mb: int = 256,
    ) -> None:
        from redraft_validators.sandbox.bubblewrap import Sandbox

        if not (timeout_seconds > 0 and memory_mb > 0):
            raise SetupError("PassesTests needs timeout_seconds and memory_mb above 0")
        self.field = field
        self._tests = tests if callable(tests) else _sources(tests, SetupError)
        self._sandbox = Sandbox(timeout_seconds, memory_mb)

    def _redraft_bind(self, output: Output) -> None:
        require_field(output, "PassesTests", self.field, text=True)

    def __call__(self, record: Any, document: str) -> list[Violation]:
        tests = _sources(self._tests(document), Escalate) if callable(self._tests) else self._tests
        return [
            Violation(write_path(steps), fault, "passes_tests")
            for steps, code in values_at(record, self.field, defaults=True)
            if (fault := self._fault(str(code), tests))
        ]

    def _fault(self, code: str, tests: list[str]) -> str | None:
        if code.lstrip().startswith("```"):
            return "must be plain Python, with no code fence"
        return self._sandbox.run(code, tests)


def _sources(tests: Tests, failure: type[Exception]) -> list[str]:
    """Raises `failure` for broken or empty tests, since no correction can mend those."""
    try:
        sources = [tests] if isinstance(tests, str) else list(tests)
        statements = [each for source in sources for each in ast.parse(source, "tests").body]
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise failure(f"PassesTests cannot read its tests ({error}): give Python source") from None
    if not statements:
        raise failure("PassesTests has no tests: give at least one assertion")
    if not any(map(_runs, statements)):
        raise failure(
            "PassesTests would run nothing: call the function that its tests define, "
            "or start its name with test"
        )
    return sources


def _runs(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        return statement.name.startswith("test")
    return not isinstance(statement, ast.Import | ast.ImportFrom)
