"""Holds an agent's new documents back while a check's or a step's service is down."""

from redraft import host
from redraft.correction.events import Try

# One document may find a service down for a reason of its own.
_ENOUGH_DOCUMENTS = 3
_FIRST_WAIT_SECONDS = 2.0
_LONGEST_WAIT_SECONDS = 60.0
# The step that failed may now run on other workers alone, so this one may never see it pass.
_FORGOTTEN_SECONDS = 2.5 * _LONGEST_WAIT_SECONDS


class CheckOutage:
    def __init__(self) -> None:
        # By step: the documents that have found it down since it last worked.
        self._failing: dict[str, set[str]] = {}
        self._wait = _FIRST_WAIT_SECONDS
        self._admitted_at = self._failed_at = 0.0

    @property
    def is_on(self) -> bool:
        has_enough = any(len(origins) >= _ENOUGH_DOCUMENTS for origins in self._failing.values())
        return has_enough and not self._is_forgotten

    @property
    def _is_forgotten(self) -> bool:
        return host.monotonic() - self._failed_at > _FORGOTTEN_SECONDS

    def note(self, tried: Try) -> None:
        if tried.fault and tried.fault.cause == "check":
            if self._is_forgotten:
                self._failing.clear()
            self._failed_at = host.monotonic()
            if not self.is_on:
                self._wait, self._admitted_at = _FIRST_WAIT_SECONDS, host.monotonic()
            origins = self._failing.setdefault(tried.step.name, set())
            if len(origins) < _ENOUGH_DOCUMENTS:
                origins.add(tried.origin)
        elif tried.result == "passed":
            self._failing.pop(tried.step.name, None)

    def admits(self) -> bool:
        """Whether a new document may start now. If so, it is counted as started.

        Jobs on `.backoff` show when the service is back. But other workers may have them all, so a
        few new documents do start.
        """
        if self.is_on:
            if host.monotonic() - self._admitted_at <= self._wait:
                return False
            self._admitted_at = host.monotonic()
            self._wait = min(2 * self._wait, _LONGEST_WAIT_SECONDS)
        return True
