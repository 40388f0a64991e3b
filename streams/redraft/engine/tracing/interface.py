"""What the engine asks of tracing. This one does nothing, and `otel.py` has the real thing."""

import contextlib
from collections.abc import Mapping
from contextlib import AbstractContextManager

from redraft.correction.document import Headers
from redraft.correction.events import Event


class Tracing:
    def working_on(
        self, name: str, headers: Headers, kafka: Mapping[str, str | int] | None = None
    ) -> AbstractContextManager[object]:
        """Around one hop on the topic `name`, or without `kafka` one run of the agent `name`."""
        return contextlib.nullcontext()

    def sending(self, topic: str, headers: Headers) -> AbstractContextManager[Headers]:
        """Around a write. It yields the headers to send."""
        return contextlib.nullcontext(headers)

    def observe(self, event: Event) -> None:
        """Called with each event, inside the hop that made it."""
