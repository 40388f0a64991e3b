"""The schema of what goes to `.validated`, and how that is framed."""

from typing import Any, Literal

from redraft_validators import Output, SetupError, Violation
from redraft_validators.schema.avro import Avro

Framing = Literal["avro", "json_schema"]


class Published:
    def __init__(self, output: Output, framing: Framing | None) -> None:
        if framing not in (None, "avro", "json_schema"):
            raise SetupError(f'publish_as must be "avro" or "json_schema", not {framing!r}')
        self.output, self.framing = output, framing
        self.avro = Avro(output.published(), output.name) if framing == "avro" else None

    def violations(self, data: Any) -> list[Violation]:
        """Why a record that meets the schema could not be framed."""
        return list(self.avro.violations(data)) if self.avro else []
