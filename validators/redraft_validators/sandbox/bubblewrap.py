"""One run of code and tests inside bubblewrap."""

import json
import math
import os
import platform
import secrets
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path

from redraft_validators.sandbox.seccomp import one_task_filter
from redraft_validators.violation import SetupError, Unavailable

MAX_OUTPUT_BYTES = 1_000_000
_SCRATCH_BYTES = 16_000_000
_MAX_FEEDBACK_CHARACTERS = 2000
# No more sandboxes than cores, so that the time limit measures the code and not the queue.
_SLOTS = threading.BoundedSemaphore(
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
)


class Sandbox:
    def __init__(self, timeout_seconds: float, memory_mb: int) -> None:
        program, calls = shutil.which("bwrap"), one_task_filter(platform.machine())
        if program is None or calls is None:
            raise SetupError(
                "PassesTests runs code only in a sandbox: install bubblewrap "
                "(apt install bubblewrap) on x86-64 or ARM64 Linux"
            )
        self._filter = calls
        self._python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
        self._command = [program, *_isolation_flags(self._python)]
        self._runner = Path(__file__).with_name("runner.py").read_text()
        self._seconds = timeout_seconds
        self._memory_mb = memory_mb
        try:
            fault = self.run("", ["assert True"], seconds=30)
        except Unavailable as error:
            raise SetupError(
                f"{error}. Allow unprivileged user namespaces for bubblewrap "
                "(in a container, through its seccomp and AppArmor profiles)"
            ) from None
        if fault:
            raise SetupError(
                f"PassesTests cannot run an empty test in {memory_mb} MB: raise memory_mb"
            )

    def run(self, code: str, tests: list[str], seconds: float | None = None) -> str | None:
        """What went wrong, or None if every test ran and passed."""
        seconds = seconds or self._seconds
        # Only a run that reaches the end knows this word; an exit status of 0 proves nothing.
        passed = secrets.token_hex(16)
        with (
            _SLOTS,
            tempfile.TemporaryFile() as calls,
            tempfile.TemporaryFile() as output,
            tempfile.TemporaryFile() as report,
            tempfile.TemporaryFile() as started,
        ):
            os.pwrite(calls.fileno(), self._filter, 0)
            job = {
                "code": code,
                "tests": tests,
                "passed": passed,
                "report": report.fileno(),
                "started": started.fileno(),
                "limits": {
                    "RLIMIT_AS": self._memory_mb << 20,
                    "RLIMIT_CPU": math.ceil(seconds) + 1,
                    "RLIMIT_FSIZE": MAX_OUTPUT_BYTES,
                    "RLIMIT_NOFILE": 64,
                    "RLIMIT_CORE": 0,
                },
            }
            python = [self._python, "-I", "-S", "-B", "-X", "utf8", "-c", self._runner]
            late = False
            try:
                subprocess.run(
                    [*self._command, "--seccomp", str(calls.fileno()), *python],
                    input=json.dumps(job).encode(),
                    stdout=output,
                    stderr=output,
                    pass_fds=(calls.fileno(), report.fileno(), started.fileno()),
                    env={},
                    timeout=seconds,
                )
            except subprocess.TimeoutExpired:
                late = True
            except OSError as error:
                raise Unavailable(f"the sandbox did not start: {error}") from None
            said = os.pread(report.fileno(), 4 * _MAX_FEEDBACK_CHARACTERS, 0).decode(
                errors="replace"
            )
            printed = os.fstat(output.fileno()).st_size
            if not os.fstat(started.fileno()).st_size:
                why = os.pread(output.fileno(), 300, 0).decode(errors="replace")
                raise Unavailable(
                    f"the sandbox did not start: {' '.join(why.split()) or 'no reply'}"
                )
        if printed >= MAX_OUTPUT_BYTES:
            return f"printed more than {MAX_OUTPUT_BYTES} bytes; print less"
        if late:
            return f"did not finish in {seconds:g} seconds; look for an endless loop"
        if said == passed:
            return None
        return said[:_MAX_FEEDBACK_CHARACTERS] or "exited or crashed before the tests finished"


def _isolation_flags(python: str) -> list[str]:
    """The code sees nothing of the host but the interpreter, its library and shared libraries."""
    flags = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    flags += ["--uid", "65534", "--gid", "65534", "--unshare-user", "--hostname", "sandbox"]
    home = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    library = Path(sysconfig.get_path("stdlib", vars=home))
    shared = [f"{root}/{name}" for root in ("", "/usr") for name in ("lib", "lib64")]
    for path in (*shared, os.path.realpath(library.parent), python):
        flags += ["--ro-bind-try", path, path]
    # Installed packages may hold the user's own code and settings.
    for root in dict.fromkeys([*shared, os.path.realpath(library.parent)]):
        for packages in Path(root).glob("python3*/*-packages"):
            if packages.is_dir() and not packages.is_symlink() and not packages.parent.is_symlink():
                flags += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    flags += ["--setenv", "LD_LIBRARY_PATH", os.path.realpath(library.parent)]
    flags += ["--dev", "/dev", "--remount-ro", "/dev"]
    flags += ["--size", str(_SCRATCH_BYTES), "--tmpfs", "/scratch", "--chdir", "/scratch"]
    return [*flags, "--remount-ro", "/"]
