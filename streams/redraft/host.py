"""The clocks and the randomness that the worker and the engine use.

They are the machine's own, unless a simulation puts another `Host` in the context. Timers and
threads come from the running event loop, which a simulation replaces too.
"""

import os
import random
import time
from contextvars import ContextVar


class Host:
    now = staticmethod(time.time)
    monotonic = staticmethod(time.monotonic)

    def uniform(self, low: float, high: float) -> float:
        return random.uniform(low, high)

    def random_bytes(self, count: int) -> bytes:
        return os.urandom(count)


_MACHINE = Host()
CURRENT: ContextVar[Host] = ContextVar("host", default=_MACHINE)


def now() -> float:
    """Seconds since 1970."""
    return CURRENT.get().now()


def monotonic() -> float:
    return CURRENT.get().monotonic()


def uniform(low: float, high: float) -> float:
    return CURRENT.get().uniform(low, high)


def token(size: int = 16) -> str:
    """A name of `size` random bytes, in hex."""
    return CURRENT.get().random_bytes(size).hex()
