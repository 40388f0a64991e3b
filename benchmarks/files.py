"""Whether each labelled file's values ground in what is read of it. No model is asked.

Give it a JSON Lines file whose rows have `file` and `expected`. With `--boxes FOLDER` it draws one
value's box on each file's page, for a person to look at. With `--texts FOLDER` it saves each text.
"""

import argparse
import asyncio
import base64
import io
import json
import time
from collections import Counter, defaultdict
from pathlib import Path

from PIL import Image, ImageDraw

from redraft import Agent, Grounded
from redraft.correction.merge import _leaves
from redraft.correction.unread import NOTE
from redraft.engine.file_text import FileReader
from redraft.model.lease import Lease
from redraft.settings import Settings
from redraft_validators.schema.paths import write_path

FIELDS = ("contract_num", "invoice_number", "date")


async def check(files: FileReader, path: Path, labels: dict, options) -> Counter:
    plan = Agent("files", {"type": "string"}, images=bool(options.boxes))._plan
    plan.splits = True  # Which lifts the limits on text and on pages that are shown.
    text, layout, _, fault = await files.read(plan, path, {}, Lease())
    if fault:
        print(f"  {path.name}: {fault.message}")
        return Counter(labels=len(labels))
    if options.texts:
        (options.texts / f"{path.stem}.txt").write_text(text)
    spans = Grounded("label").locate({"label": list(labels.values())}, text)
    found = Counter(labels=len(labels), characters=len(text), unread=len(NOTE.findall(text)))
    for at, (name, label) in enumerate(labels.items()):
        place = layout.place(*spans[key]) if (key := f"label[{at}]") in spans else {}
        found["with a box"] += "box" in place
        if "box" not in place:
            print(f"  {path.name}: {name}, {label!r}, {'has no box' if place else 'is not there'}")
        elif options.boxes and name in FIELDS:
            draw(layout, place, f"{path.stem}: {label}").save(options.boxes / f"{path.stem}.png")
    return found


def draw(layout, place: dict, title: str) -> Image.Image:
    page = Image.open(io.BytesIO(base64.b64decode(dict(layout.images)[place["page"] - 1])))
    box = [edge * size for edge, size in zip(place["box"], page.size * 2, strict=True)]
    ImageDraw.Draw(page).rectangle(box, outline="red", width=2)
    around = page.crop((box[0] - 220, box[1] - 25, box[0] + 220, box[1] + 55))
    ImageDraw.Draw(around).text((2, 2), title, fill="blue")
    return around


async def main(options) -> None:
    files, totals, began = FileReader(Settings(), None), defaultdict(Counter), time.monotonic()

    async def one(row: dict) -> None:
        path = options.rows.parent / row["file"]
        labels = {write_path(steps): value for steps, value in _leaves(row["expected"], ())}
        labels = {name: value for name, value in labels.items() if not isinstance(value, bool)}
        found = await check(files, path, labels, options)
        totals[path.parent.name].update(found, files=1)

    await asyncio.gather(*(one(json.loads(line)) for line in options.rows.read_text().splitlines()))
    for folder, counts in sorted(totals.items()):
        print(f"{folder}: {', '.join(f'{count:,} {name}' for name, count in counts.items())}")
    print(f"{time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--boxes", type=Path)
    parser.add_argument("--texts", type=Path)
    options = parser.parse_args()
    for folder in filter(None, (options.boxes, options.texts)):
        folder.mkdir(exist_ok=True)
    asyncio.run(main(options))
