"""Starts `redraft` as a real process, by forking one that has done the imports already.

Importing takes most of a command's time, and the tests run hundreds of commands. Those that are
about a cold start use `subprocess`.
"""

import gc
import importlib
import inspect
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from redraft_validators.once import made_once

# From before any test has changed it.
_ENVIRONMENT = dict(os.environ)
_IMPORTED = (
    "redraft.cli.batch redraft.cli.dead_letters redraft.cli.resolve redraft.cli.trial "
    "redraft.cli.worker redraft.ops.http redraft.screen.http redraft.budget.shared "
    "redraft.broker.kafka.faust_member genai_prices.data httpcore2 anyio truststore referencing"
)


class Process:
    """The part of `subprocess.Popen` that the tests use. Its streams are file descriptors."""

    def __init__(self, arguments, environment, stdin, stdout, stderr):
        self.returncode = None
        reading, writing = os.pipe()
        order = json.dumps([list(map(str, arguments)), environment, os.getcwd()]).encode()
        socket.send_fds(_server(), [order], [stdin, stdout, stderr, writing])
        os.close(writing)
        self._status = os.fdopen(reading, "rb", buffering=0)
        self.pid = int(self._status.readline())

    def poll(self, seconds=0):
        if self.returncode is None and select.select([self._status], [], [], seconds)[0]:
            with self._status:
                self.returncode = int(self._status.readline())
        return self.returncode

    def wait(self, seconds=None):
        assert self.poll(seconds) is not None, f"still running after {seconds} s"
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(arguments, environment, input, seconds):
    """As `subprocess.run`, with text in and out."""
    (stdin, typing), (shown, stdout), (said, stderr) = os.pipe(), os.pipe(), os.pipe()
    process = Process(arguments, environment, stdin, stdout, stderr)
    for each in (stdin, stdout, stderr):
        os.close(each)

    def write():
        with open(typing, "w") as file:
            file.write(input or "")

    def read(descriptor):
        with open(descriptor) as file:
            return file.read()

    with ThreadPoolExecutor() as threads:
        threads.submit(write)
        texts = threads.map(read, (shown, said))
        try:
            process.wait(seconds)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, *texts)


@made_once
def _server():
    """It ends when this process does."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        _server.process = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=theirs, env=_ENVIRONMENT
        )
    return ours


def _serve():
    """Returns only in a new process that is to be `redraft`."""
    for name in _IMPORTED.split():
        importlib.import_module(name)
    # Faust asks for the module of a frame, and the first such question looks at every module.
    inspect.getmodule(compile("", "no file", "exec"))
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as orders:
        while (received := socket.recv_fds(orders, 2**20, 4))[0]:
            order, (*streams, status), *_ = received
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                if pid := os.fork():
                    _report(pid, streams, status)
                for number, each in enumerate(streams):
                    os.dup2(each, number)
                    os.close(each)
                os.close(status)
                return json.loads(order)
            for each in (*streams, status):
                os.close(each)
    sys.exit()


def _report(pid, streams, status):
    try:
        for each in streams:
            os.close(each)
        os.write(status, b"%d\n" % pid)
        os.write(status, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _become_redraft(arguments, environment, folder):
    if environment.get("PYTHONPATH") != os.environ.get("PYTHONPATH"):
        # A release's code.
        sys.path[:0] = environment.get("PYTHONPATH", "").split(os.pathsep)
        for name in [each for each in sys.modules if each.startswith("redraft")]:
            del sys.modules[name]
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.argv[1:] = arguments
    # The server's own may have been files that can seek.
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", 1, closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    runpy.run_module("redraft", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _become_redraft(*_serve())
