"""llama.cpp's OpenAI-compatible server, in a process of its own."""

import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from redraft_validators import SetupError

SLOTS = 2
_TOKENS_PER_SLOT = 4096


@contextlib.contextmanager
def local_model(name: str) -> Iterator[str]:
    """Yields the base URL of a server on loopback for a GGUF file or a hub name."""
    if not all(map(importlib.util.find_spec, ("gguf", "huggingface_hub", "xllamacpp"))):
        raise SetupError(
            'a local model needs the extra: run pip install ".[local]" in the checkout, '
            "or set OPENAI_API_KEY and REDRAFT_MODEL"
        )
    from redraft.local.weights import gguf_file

    command = [sys.executable, "-m", __name__, str(gguf_file(name))]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, text=True, start_new_session=True
        ) as server,
    ):
        try:
            address = next((line for line in server.stdout or () if line.startswith("http")), None)
            if address is None:
                log.seek(0)
                last = log.read().strip().rpartition("\n")[2]
                raise SetupError(f"llama.cpp could not load {name}: {last}")
            yield f"{address.strip()}/v1"
        finally:
            server.kill()


def _serve(path: str) -> None:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = path
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.n_parallel = SLOTS
    # A small model that loses its way would otherwise write for minutes.
    params.n_predict = 512
    params.n_ctx = SLOTS * _TOKENS_PER_SLOT
    params.cache_ram_mib = 1024
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = min(cores or 1, 8)
    server = xllamacpp.Server(params)
    print(server.listening_address, flush=True)
    # The pipe closes when the parent ends, however it ends.
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    _serve(sys.argv[1])
