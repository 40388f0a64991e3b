"""What reading costs: `pages FOLDER`, `growth`, `refusals` and `scans`."""

import argparse
import asyncio
import gc
import io
import json
import os
import resource
import statistics
import subprocess
import sys
import time
import zipfile
from dataclasses import asdict
from pathlib import Path

import psutil
import pypdfium2
from PIL import Image

import samples
from redraft import Agent
from redraft.readers import capacity, child, kinds
from redraft.readers.request import Request
from redraft.testing import ScriptedModel


def cpu(data: bytes) -> tuple[float, int]:
    """The least of three readings, in seconds, and the count of pages."""
    times = []
    gc.set_threshold(child.COLLECT_AFTER)
    for _ in range(3):
        began = time.process_time()
        answer = child._answer(Request("pdf", len(data), 10**6, 10**9, 0), data)
        times.append(time.process_time() - began)
    return min(times), len(answer["layout"]["pages"])


def pages(folder: str) -> None:
    """A logo is read once in a process, so its OCR is not in these figures."""
    each = {path.name: cpu(path.read_bytes()) for path in Path(folder).rglob("*.pdf")}
    rates = sorted((1000 * seconds / count, name) for name, (seconds, count) in each.items())
    seconds, count = map(sum, zip(*each.values(), strict=True))
    print(f"{count} pages: {1000 * seconds / count:.0f} ms each")
    print(f"By file: median {statistics.median(rate for rate, _ in rates):.0f} ms")
    print("Over 40 ms:", ", ".join(f"{name} {rate:.0f}" for rate, name in rates if rate > 40))


def growth() -> None:
    def wide(drawn, words):
        return samples.pdf(drawn, extra=f"/CropBox[0 0 {40 * words} 842]").replace(
            b"595 842", b"%d 842" % (40 * words)
        )

    page = [(72 + 90 * x, 780 - 14 * y, f"cell {x}.{y}") for x in range(5) for y in range(50)]
    for name, sizes, make in (
        (
            "words on a line, in one text",
            (1500, 15_000),
            lambda n: wide([(9, 700, "word " * n)], n),
        ),
        (
            "words on a line, each a cell",
            (1500, 15_000),
            lambda n: wide([(9 + 40 * x, 700, "12") for x in range(n)], n),
        ),
        ("pages", (50, 500), lambda n: samples.pdf(*[page] * n)),
    ):
        small, large = (cpu(make(size))[0] for size in sizes)
        print(f"{sizes} {name}: {small:.2f} s and {large:.2f} s, {large / small:.1f} times")


def office_file(name: str, start: bytes, repeated: bytes, megabytes: int) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml" if name.startswith("xl") else "a", "")
        with archive.open(name, "w") as member:
            member.write(start)
            for _ in range(megabytes):
                member.write(repeated * (2**20 // len(repeated)))
    return file.getvalue()


def refusals() -> None:
    """Each by a new reader that may take 1 GB, its start included."""
    body = b'<w:document xmlns:w="urn:w"><w:body>'
    scan, bomb = samples.saved(samples.picture(), "PNG"), office_file("a.txt", b"", b"a", 501)
    frames = {"save_all": True, "append_images": [Image.new("1", (10_000, 10_000))]}
    huge = samples.stream(
        "", "/Subtype/Image/Width 20000/Height 20000/ColorSpace/DeviceGray/BitsPerComponent 8"
    )
    for name, data in {
        "A PDF of 5,000 pages": samples.pdf(*[samples.INVOICE] * 5000),
        "A PDF with an image of 400 million pixels": samples.pdf(
            ["500 0 0 500 0 0 cm/P Do"], resources="/XObject<</P 6 0 R>>", more=[huge]
        ),
        "A PNG of 100 million pixels": samples.huge_png(),
        "A TIFF whose second page is one": samples.saved(
            samples.picture().convert("1"), "TIFF", compression="group4", **frames
        ),
        "A ZIP that unpacks to 501 MB": bomb,
        "A mail with 20 scans and then that ZIP": bytes(
            samples.mail("", *[("a.png", scan)] * 20, ("a.zip", bomb))
        ),
        "A ZIP of 1,001 scans": samples.zipped({f"{n}.png": scan for n in range(1001)}),
        "A ZIP of 100,000 files": samples.zipped({f"{n}": b"" for n in range(100_000)}),
        "A DOCX with 50 MB of paragraphs": office_file(
            "word/document.xml", body, b"<w:p><w:r><w:t>Some words</w:t></w:r></w:p>", 50
        ),
        "An XLSX with 400 MB of cells": office_file(
            "xl/worksheets/sheet1.xml", b"", b'<c r="A1"><v>1</v></c>', 400
        ),
    }.items():
        request = Request(
            kinds.kind_of(data, name="a.eml" * ("mail" in name)), len(data), 1000, 262_144, 60
        )
        command, began = (
            [sys.executable, "-m", "redraft.readers.child", str(2**30)],
            time.monotonic(),
        )
        given = json.dumps(asdict(request)).encode() + b"\n" + data
        answer = json.loads(subprocess.run(command, input=given, capture_output=True).stdout)
        print(f"{name}: {time.monotonic() - began:.2f} s, {answer.get('error') or list(answer)}")


async def scans(count: str = "100") -> None:
    """With as many readers as a worker has under 2 GB. It adds up all processes' memory."""
    sysconf = os.sysconf
    os.sysconf = lambda name: (
        2**31 // resource.getpagesize() if name == "SC_PHYS_PAGES" else sysconf(name)
    )
    print(capacity.capacity())

    def scan(number: int) -> bytes:
        rows = [
            (60 + 120 * x, 780 - 18 * y, f"Item {number}-{y}" if x == 0 else f"{x * y + number}.50")
            for x in range(4)
            for y in range(40)
        ]
        page = (
            pypdfium2.PdfDocument(samples.pdf(rows))[0]
            .render(scale=300 / 72)
            .to_pil()
            .convert("RGB")
        )
        return samples.saved(page, "PDF" if number % 2 else "JPEG", resolution=300)

    files, peak, began = [scan(number) for number in range(int(count))], 0, time.monotonic()
    agent, me = Agent("scans", {"type": "string"}), psutil.Process()
    with ScriptedModel(lambda request: '{"record": "a"}'):
        runs = asyncio.gather(*map(agent.run, files))
        while not runs.done():
            peak = max(peak, sum(each.memory_info().rss for each in (me, *me.children())))
            await asyncio.sleep(0.02)
    read = sum(outcome.status == "validated" for outcome in runs.result())
    seconds = time.monotonic() - began
    print(f"{read} of {count} read in {seconds:.0f} s, with at most {peak / 2**20:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["pages", "growth", "refusals", "scans"])
    parser.add_argument("more", nargs="*")
    options = parser.parse_args()
    if (running := globals()[options.what](*options.more)) is not None:
        asyncio.run(running)
