"""Stops calls that are failing, and probes until they work again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping

from redraft import host
from redraft.correction import decide
from redraft.correction.faults import Fault
from redraft.correction.waits import jittered

log = logging.getLogger(__name__)

Probe = Callable[[], Awaitable[Fault | None]]

_FAILURES_TO_OPEN = 5
_FIRST_PROBE_SECONDS = 0.5
_LONGEST_PROBE_SECONDS = 10
# One probe's Retry-After must not keep a whole endpoint paused for hours.
_LONGEST_PAUSE_SECONDS = 300
_ADVICE = {
    "key": "the key was refused: check {api_key}, or the app's api_key",
    "no_key": "there is no key: check the app's api_key function",
    "forbidden": "access was refused: check what {api_key} may use",
    "quota": "the quota or credit is spent: check the account's billing",
    "model": "the model or path was not found: check {model} and {base_url}",
    "request": "every request of this agent is refused: check the account, and the agent's mode, "
    "limits and request_options",
    "certificate": "its certificate is not trusted: name its authority's file in SSL_CERT_FILE",
    "proxy": "the proxy refuses: check HTTPS_PROXY and its login, or set NO_PROXY",
    "connection": "nothing answers: start the server or check {base_url}",
}


def advice_for(fault: Fault, names: Mapping[str, str]) -> str:
    """`names` has the settings behind the server."""
    return f"{_ADVICE.get(fault.cause, 'calls keep failing').format_map(names)} ({fault.label})"


class Breaker:
    """A circuit breaker: open while `fault` is set. A probe returns None if it was served."""

    def __init__(
        self, name: str, names: Mapping[str, str], probe: Probe, on_close: Callable[[], None]
    ) -> None:
        self.name = name
        self._names = names
        self.fault: Fault | None = None
        # The probes sent since a call was last served.
        self.probes = 0
        self._has_worked = False
        # When the first of the failures in a row came. Only a served call ends them.
        self._failing_since: float | None = None
        self._probe = probe
        self._on_close = on_close
        self._failures = 0
        self._healing: asyncio.Task[None] | None = None

    @property
    def is_misconfigured(self) -> bool:
        """Whether every document would fail alike until someone mends the set-up."""
        return self.fault is not None and decide.is_misconfigured(self.fault)

    @property
    def is_hopeless(self) -> bool:
        failing = host.monotonic() - self._failing_since if self._failing_since else 0
        fault = self.fault
        return bool(fault and decide.is_hopeless(fault, failing, has_worked=self._has_worked))

    @property
    def reason(self) -> str | None:
        return f"{self.name}: {advice_for(self.fault, self._names)}" if self.fault else None

    def succeeded(self) -> None:
        self._has_worked = True
        self._failing_since = None
        self.probes = 0
        # A slow call from before an outage does not close the breaker. After a 429 it does, since
        # the server now has room.
        if not self.fault:
            self._failures = 0
        elif self.fault.cause == "rate_limit":
            self._close()

    def failed(self, fault: Fault) -> None:
        self._failures += 1
        self._failing_since = self._failing_since or host.monotonic()
        if self._failures >= _FAILURES_TO_OPEN:
            self.open(fault)

    def open(self, fault: Fault) -> None:
        self._failing_since = self._failing_since or host.monotonic()
        if not self.fault:
            self.fault = fault
            log.warning("calls are paused: %s", self.reason, extra={"error_type": fault.cause})
            self._healing = asyncio.create_task(self._heal())

    def stop(self) -> None:
        if self._healing:
            self._healing.cancel()

    async def _heal(self) -> None:
        at_least = 0.0
        while self.fault:
            wait = jittered(self.probes + 1, _FIRST_PROBE_SECONDS, _LONGEST_PROBE_SECONDS)
            await asyncio.sleep(max(wait, at_least))
            fault = await self._probe()
            self.probes += 1
            if fault is None:
                self._close()
                break
            self.fault = fault
            self._failing_since = self._failing_since or host.monotonic()
            at_least = (
                0 if self.is_misconfigured else min(fault.retry_after, _LONGEST_PAUSE_SECONDS)
            )

    def _close(self) -> None:
        if self.fault:
            self._failures, self.fault = 0, None
            if self._healing is not asyncio.current_task():
                self.stop()
            log.info("calls resume: %s", self.name)
            self._on_close()
