"""An event loop whose clock jumps to the next timer, and whose processes can pause or die."""

import asyncio
import contextvars
import heapq
import itertools
import random
from collections import deque

from redraft import host

# The clock starts at 09:00 UTC, so a daily cap does not start again within a run.
EPOCH = 1_800_003_600 - 1000
PROCESS = contextvars.ContextVar("process", default=None)


class Process:
    """Whatever runs in its context belongs to it, and stops when it does."""

    def __init__(self, loop, name):
        self.name = name
        self.state = "up"
        self.context = loop.context.copy()
        self.context.run(PROCESS.set, self)
        self.held = []
        self._loop = loop

    def spawn(self, work):
        return self._loop.create_task(work, context=self.context.copy())

    def pause(self):
        self.state = "paused" if self.state == "up" else self.state

    def resume(self):
        if self.state == "paused":
            self.state = "up"
            self._loop.ready.extend(self.held)
            self.held = []

    def kill(self):
        self.state = "dead"


class _Host(host.Host):
    def __init__(self, loop):
        self.now, self.monotonic = loop.now, loop.time
        self.uniform, self.random_bytes = loop.random.uniform, loop.random.randbytes


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self, seed):
        self.random = random.Random(f"loop {seed}")
        self.ready = deque()
        # Exceptions that nothing awaited.
        self.errors = []
        # Of the world outside any process.
        self.context = contextvars.Context()
        self.context.run(host.CURRENT.set, _Host(self))
        self._epoch, self._time = EPOCH, 1000.0
        self._timers = []
        self._order = itertools.count()
        # A dead process's tasks are kept, or their clean-up would run when they are collected.
        self._tasks = {}
        self._processes = []

    def process(self, name):
        self._processes.append(Process(self, name))
        return self._processes[-1]

    def now(self):
        return self._epoch + self._time

    def skip(self, seconds):
        """Move the calendar on, with no timer running meanwhile."""
        self._epoch += seconds

    def outside(self, seconds, callback, *arguments):
        """A timer that runs whatever becomes of the process that set it."""
        return self.call_later(seconds, callback, *arguments, context=self.context)

    def run(self, seconds, until=lambda: False):
        """Run for so long, or until that holds while nothing is ready."""
        deadline, ready, timers = self._time + seconds, self.ready, self._timers
        asyncio._set_running_loop(self)
        try:
            while True:
                for turns in itertools.count():
                    if not ready:
                        break
                    assert turns < 5_000_000, "the loop spins, and no time passes"
                    self._run(ready.popleft())
                if until():
                    return
                if not timers or timers[0][0] > deadline:
                    self._time = deadline
                    return
                self._time = max(self._time, timers[0][0])
                while timers and timers[0][0] <= self._time:
                    ready.append(heapq.heappop(timers)[2])
        finally:
            asyncio._set_running_loop(None)

    def _run(self, handle):
        if not handle._cancelled:
            process = handle._context.get(PROCESS)
            if process is None or process.state == "up":
                handle._run()
            else:
                process.held.append(handle)

    def close(self):
        """Let every task unwind, those of dead processes too."""
        for _ in range(20):
            for process in self._processes:
                process.state = "paused"
                process.resume()
            for task in list(self._tasks):
                task.cancel()
            self.run(1, until=lambda: not self._tasks)

    # What asyncio asks of a loop.

    def time(self):
        return self._time

    def call_soon(self, callback, *arguments, context=None):
        self.ready.append(handle := asyncio.Handle(callback, arguments, self, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self._time + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        handle = asyncio.TimerHandle(when, callback, arguments, self, context)
        # A real clock moves even while a task sleeps for next to no time.
        heapq.heappush(self._timers, (max(when, self._time + 1e-6), next(self._order), handle))
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, work, **options):
        task = asyncio.Task(work, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop, context=self.context)
        return task

    def run_in_executor(self, executor, function, *arguments):
        """A thread's work takes no time, so code that is to hang must be async."""
        done = self.create_future()

        def run():
            if not done.cancelled():
                try:
                    done.set_result(function(*arguments))
                except Exception as error:
                    done.set_exception(error)

        self.call_soon(run)
        return done

    def call_exception_handler(self, context):
        self.errors.append(context)

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def is_running(self):
        return True

    def _timer_handle_cancelled(self, handle):
        pass
