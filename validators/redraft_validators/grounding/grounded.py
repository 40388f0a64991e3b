"""The check that a record's values are in its document."""

from typing import Any

from redraft_validators.fields import require_field, values_at
from redraft_validators.output import Output
from redraft_validators.schema.paths import write_path
from redraft_validators.violation import SetupError, Violation

# Each search for candidates reads the whole document.
_MAX_SEARCHES = 10


class Grounded:
    """The named fields must hold values that the document holds, judged by their type.

    A field is a path: `total`, `vendor.name`, `lines[].sku`. A list or object stands for every
    value inside it. Null passes.
    """

    def __init__(self, *fields: str) -> None:
        if not fields or not all(isinstance(field, str) for field in fields):
            raise SetupError('Grounded needs field names: write Grounded("vendor", "total")')
        self.fields = fields

    def _redraft_bind(self, output: Output) -> None:
        for field in self.fields:
            shape = require_field(output, "Grounded", field)
            if all(form.kind in ("boolean", "null") or form.format == "duration" for form in shape):
                raise SetupError(
                    f"Grounded cannot look for {field!r} in a document: "
                    "name text, numbers, dates or times"
                )

    def __call__(self, record: Any, document: str) -> list[Violation]:
        # Imported here: its patterns and locale data take a while to load.
        from redraft_validators.grounding.evidence import Evidence

        evidence = Evidence(document)
        values = dict(found for field in self.fields for found in values_at(record, field))
        absent = [(steps, value) for steps, value in values.items() if not evidence.holds(value)]
        return [
            Violation(
                write_path(steps),
                evidence.feedback(value) if number < _MAX_SEARCHES else "is not in the document",
                "grounded",
            )
            for number, (steps, value) in enumerate(absent)
        ]
