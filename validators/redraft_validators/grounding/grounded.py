"""The check that a record's values are in its document."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from redraft_validators.fields import require_field
from redraft_validators.output import Output
from redraft_validators.schema.paths import Steps, write_path
from redraft_validators.schema.records import values_at
from redraft_validators.violation import SetupError, Violation

if TYPE_CHECKING:
    from redraft_validators.grounding.evidence import Evidence

# Each search for candidates reads the whole document.
_MAX_SEARCHES = 10

# For a value's path: the stretches of the document from which it is known to come, if any.
Within = Callable[[Steps], Sequence[tuple[int, int]]]


class Grounded:
    """The named fields must hold values that the document holds, judged by their type.

    A field is a path: `total`, `vendor.name`, `lines[].sku`. A list or object stands for every
    value inside it. Null passes.

    `locale`, such as "de_DE", settles what `1.280` and `05/04/24` mean. Without it, both readings
    pass. `exact` asks for the document's very characters.
    """

    def __init__(self, *fields: str, locale: str | None = None, exact: bool = False) -> None:
        if not fields or not all(isinstance(field, str) for field in fields):
            raise SetupError('Grounded needs field names: write Grounded("vendor", "total")')
        if locale is not None:
            from redraft_validators.grounding.locales import parse_locale

            locale = str(parse_locale(str(locale)))
        self.fields = fields
        self._locale = locale
        self._exact = exact

    def _redraft_bind(self, output: Output) -> None:
        for field in self.fields:
            shape = require_field(output, "Grounded", field)
            if all(form.kind in ("boolean", "null") or form.format == "duration" for form in shape):
                raise SetupError(
                    f"Grounded cannot look for {field!r} in a document: "
                    "name text, numbers, dates or times"
                )

    def __call__(self, record: Any, document: str) -> list[Violation]:
        evidence, values = self._evidence(document), self._values(record)
        absent = [(steps, value) for steps, value in values.items() if not evidence.holds(value)]
        if not absent:
            return []
        # Feedback goes to the model, so it quotes only what the model was shown.
        if (shown := getattr(document, "_shown", None)) is not None:
            evidence = self._evidence(shown)
        taken = evidence.taken_by(values.values())
        return [
            Violation(
                write_path(steps),
                evidence.feedback(value, taken)
                if number < _MAX_SEARCHES
                else "is not in the document",
                "grounded",
            )
            for number, (steps, value) in enumerate(absent)
        ]

    def locate(self, record: Any, document: str) -> dict[str, tuple[int, int]]:
        """Where each value stands, by its path: `document[start:end]` is how it is written.

        A value that is not there is left out. The values of a list's item are found together.
        """
        return self._locate(record, document, None)

    def _locate(
        self, record: Any, document: str, within: Within | None
    ) -> dict[str, tuple[int, int]]:
        from redraft_validators.grounding.places import Places

        places = Places(self._evidence(document), document, values := self._values(record), within)
        return {write_path(at): places.of_values[at] for at in values if at in places.of_values}

    def _values(self, record: Any) -> dict[Steps, Any]:
        # A default is the user's own value: no correction could change it.
        found = (values_at(record, field, defaults=False) for field in self.fields)
        return dict(chain.from_iterable(found))

    def _evidence(self, document: str) -> "Evidence":
        # Imported here: its patterns and locale data take a while to load.
        from redraft_validators.grounding.evidence import Evidence

        return Evidence(document, self._locale, exact=self._exact)
