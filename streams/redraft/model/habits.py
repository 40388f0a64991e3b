"""What has been learnt of one agent on one endpoint. Only a call that was served teaches it."""

import logging

from redraft import host
from redraft.model import dialect as dialects
from redraft.model.dialect import MODES, Dialect

log = logging.getLogger(__name__)

# While a dialect serves other documents, the needs of one document do not replace it.
_TRUST_SECONDS = 10
_FIRST_RETRIAL_SECONDS = 60.0
_LONGEST_RETRIAL_SECONDS = 3600.0


class Habits:
    def __init__(self, agent: str, endpoint: str) -> None:
        self.dialect: Dialect = frozenset()
        # Learnt limits. Each is above the agent's own setting, or is 0.
        self.output_limit = 0
        self.timeout_seconds = 0.0
        self._about = {"agent": agent, "model": endpoint}
        self._served_at = -float("inf")
        self._retrial_at = 0.0
        self._retrial_seconds = _FIRST_RETRIAL_SECONDS

    def next_dialect(self) -> Dialect:
        """Now and then, one call tries the best mode again. A refusal costs nothing."""
        if self.dialect & MODES and host.monotonic() > self._retrial_at:
            self._retrial_seconds = min(2 * self._retrial_seconds, _LONGEST_RETRIAL_SECONDS)
            self._retrial_at = host.monotonic() + self._retrial_seconds
            return self.dialect - MODES
        return self.dialect

    def served(self, dialect: Dialect) -> None:
        now = host.monotonic()
        if dialect > self.dialect and now - self._served_at < _TRUST_SECONDS:
            return
        if dialect != self.dialect:
            said = "the server refused a part of the request" if dialect - self.dialect else None
            log.log(
                logging.WARNING if (dialect - self.dialect) & MODES else logging.INFO,
                "%s: it is now asked with %s",
                said or "the server takes more again",
                dialects.in_words(dialect),
                extra=self._about,
            )
            self._retrial_seconds = _FIRST_RETRIAL_SECONDS
            self.dialect, self._retrial_at = dialect, now + _FIRST_RETRIAL_SECONDS
        self._served_at = now

    def needed_output(self, limit: int) -> None:
        if limit > self.output_limit:
            self.output_limit = limit
            said = "answers need more than max_output_tokens: the limit is now %d"
            log.warning(said, limit, extra=self._about)

    def needed_time(self, seconds: float) -> None:
        if seconds > self.timeout_seconds:
            self.timeout_seconds = seconds
            said = (
                "calls take longer than REDRAFT_MODEL_TIMEOUT_SECONDS: the limit is now %g s; "
                "raise REDRAFT_DRAIN_SECONDS to match"
            )
            log.warning(said, seconds, extra=self._about)
