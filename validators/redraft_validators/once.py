"""A cache for what is costly to make, and is first needed by many threads at once."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class made_once(Generic[P, T]):
    """As `functools.cache`, but one thread makes each value while the others wait for it.

    With `functools.cache`, every check that starts before the value is ready makes its own.
    """

    def __init__(self, make: Callable[P, T]) -> None:
        self._make = make
        self._values: dict[Hashable, T] = {}
        self._unlock()
        # The thread that holds the lock does not exist in a forked child.
        os.register_at_fork(after_in_child=self._unlock)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        if (key := (args, *kwargs.items())) not in self._values:
            with self._lock:
                if key not in self._values:
                    self._values[key] = self._make(*args, **kwargs)
        return self._values[key]

    def clear(self) -> None:
        self._values.clear()

    def _unlock(self) -> None:
        self._lock = threading.Lock()


class lazy(Generic[T]):
    """An attribute that is made on first use, for an object that only one thread uses.

    In Python 3.11, `cached_property` has one lock for all objects, so a short document would wait
    while a long one's index is made.
    """

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, owner: object, kind: type | None = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        made = vars(owner)[self._make.__name__] = self._make(owner)
        return made
