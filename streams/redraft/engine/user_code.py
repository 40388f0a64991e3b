"""Calls the user's functions so that none can stall other documents or end the process."""

import asyncio
import contextvars
import inspect
import json
import os
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic_core import to_jsonable_python

from redraft.correction import decide
from redraft.correction.faults import Cause, Fault

MAX_THREADS = 256
_THREADS: ThreadPoolExecutor
# The calls on those threads, and whether anyone still waits for each.
_on_threads: dict[object, Callable[[], bool]] = {}

_TICKS = 4


def _new_threads() -> None:
    # Threads are made as needed. With this many blocked, further plain functions queue.
    global _THREADS
    _THREADS = ThreadPoolExecutor(max_workers=MAX_THREADS, thread_name_prefix="redraft")
    _on_threads.clear()


_new_threads()
# A forked child has none of its parent's threads, and would wait for them for ever.
os.register_at_fork(after_in_child=_new_threads)


def threads_are_full() -> bool:
    return len(_on_threads) >= MAX_THREADS


def threads_are_lost() -> bool:
    """Whether every thread is held by a function that ran out of time. None can be stopped."""
    return threads_are_full() and not any(is_awaited() for is_awaited in list(_on_threads.values()))


async def call(function: Callable[..., Any], *args: Any, seconds: float | None = None) -> Any:
    """The function's result, or the list of what it yields. Plain ones run on a thread."""
    loop = asyncio.get_running_loop()
    is_waiting = True
    timer: asyncio.TimerHandle | None = None

    def start_clock(ticks: int = _TICKS) -> None:
        # The time-out runs in ticks, so that a pause of the whole process uses up only one tick.
        nonlocal timer
        if seconds is not None and is_waiting:
            if ticks:
                timer = loop.call_later(seconds / _TICKS, start_clock, ticks - 1)
            else:
                limit.reschedule(loop.time())

    def on_thread() -> Any:
        # Time spent queueing for a thread is not the function's.
        if seconds is not None:
            loop.call_soon_threadsafe(start_clock)
        _on_threads[on_thread] = lambda: is_waiting
        try:
            return _exhaust(function, args)
        finally:
            del _on_threads[on_thread]

    try:
        async with asyncio.timeout(None) as limit:
            if _is_async(function):
                start_clock()
                result = function(*args)
            else:
                run = contextvars.copy_context().run
                result = await loop.run_in_executor(_THREADS, run, on_thread)
            if inspect.isasyncgen(result):
                return [each async for each in result]
            return await result if inspect.isawaitable(result) else result
    except TimeoutError:
        if limit.expired():
            raise TimeoutError(f"{name_of(function)} took over {seconds:g} s") from None
        raise
    except (Exception, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise RuntimeError(f"{name_of(function)} raised {error!r}") from error
    finally:
        is_waiting = False
        if timer:
            timer.cancel()


def _is_async(function: Callable[..., Any]) -> bool:
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, type(function).__call__)
    )


def _exhaust(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    try:
        result = function(*args)
        return list(result) if isinstance(result, Iterator) else result
    except StopIteration as error:
        # A future cannot carry this one.
        raise RuntimeError(f"{name_of(function)} raised StopIteration") from error


def name_of(function: object) -> str:
    function = getattr(function, "func", function)
    name: str = getattr(function, "__name__", type(function).__name__)
    return name


def as_json(value: Any, what: str) -> Any:
    """`value` as it will be after a trip through a topic, so that both drivers see the same."""
    try:
        plain = to_jsonable_python(value, by_alias=True)
        return json.loads(json.dumps(plain, allow_nan=False, ensure_ascii=False).encode())
    except (ValueError, TypeError, RecursionError) as error:
        raise TypeError(f"{what} must be a JSON value: {error}") from None


def fault_of(error: Exception, otherwise: Cause) -> Fault:
    """The fault for an exception that a check or a step raised."""
    cause = decide.cause_of(error, otherwise)
    if cause == "check":
        return Fault(cause, str(error))
    # Escalating is a decision, so where it was raised is of no interest.
    return (
        Fault.of(cause, error) if cause == "escalated" else Fault(cause, trace(error), error=error)
    )


def trace(error: BaseException) -> str:
    """The error and, if user code raised it, where."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
        ("redraft.engine", "concurrent.", "asyncio.")
    ):
        frames = frames.tb_next
    summary = "".join(traceback.format_exception_only(error)).strip()
    where = "".join(traceback.format_tb(frames, limit=-8)).rstrip()
    return f"{summary}\nTraceback (most recent call last):\n{where}" if where else summary
