"""Installs the last commit from a wheel and from a git URL, with and without the extras.

Each install then turns the example's documents into records, with a scripted model.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rig import ROOT
from redraft.testing import ScriptedModel

EXTRAS = "[anthropic,archive,learn,ocr,otel,parquet,postgres,registry,s3]"
EXAMPLES = ROOT / "examples"


def run(*words: object) -> str:
    return subprocess.run(
        list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def try_out(folder: Path, wanted: str, example: str) -> str:
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "-q", "-c", ROOT / "constraints.txt", wanted)
    redraft, rows = folder / "bin/redraft", EXAMPLES / f"{example}.jsonl"
    first = json.loads(rows.read_text().splitlines()[0])
    with ScriptedModel(first["expected"]):
        lines = map(
            json.loads, run(redraft, "run", f"redraft_examples.{example}", rows).splitlines()
        )
    if (status := next(x["status"] for x in lines if x["id"] == first["id"])) != "validated":
        raise SystemExit(f"{first['id']} ended as {status}")
    seconds = []
    for _ in range(5):
        began = time.monotonic()
        run(redraft, "--help")
        seconds.append(time.monotonic() - began)
    packages = len(run(folder / "bin/pip", "freeze").splitlines())
    megabytes = sum(each.lstat().st_size for each in folder.rglob("*")) / 1e6
    size = f"{packages} packages, {megabytes:.0f} MB"
    return (
        f"{run(redraft, '--version').strip()}, {size}, --help in {statistics.median(seconds):.2f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        work, git = Path(temporary), f"git+file://localhost{ROOT}"
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", work, git)
        sources = {"a wheel": next(work.glob("*.whl")).as_uri(), "a git URL": git}
        for source, url in sources.items():
            for extras, example in (("", "trips"), (EXTRAS, "invoices")):
                said = try_out(
                    work / f"{len(source)}-{example}", f"redraft{extras} @ {url}", example
                )
                print(f"From {source}, {'with extras' if extras else 'bare'}: {said}", flush=True)
