"""Whether each labelled file's value grounds in what is read of it. No model is asked.

Give it a JSON Lines file whose rows have `file` and `expected`. With `--boxes FOLDER` it draws each
value's box on its page, for a person to look at.
"""

import argparse
import asyncio
import base64
import io
import json
import time
from collections import Counter
from pathlib import Path

from PIL import Image, ImageDraw

from redraft import Agent, Grounded
from redraft.engine.file_text import FileReader
from redraft.model.lease import Lease
from redraft.settings import Settings

FIELDS = ("contract_num", "invoice_number", "date")


async def check(files: FileReader, path: Path, label: str, boxes: Path | None) -> bool:
    plan = Agent("files", {"type": "string"}, images=bool(boxes))._plan
    plan.splits = True  # Which lifts the limits on text and on pages that are shown.
    text, layout, _, fault = await files.read(plan, path, {}, Lease())
    span = None if fault else Grounded("label").locate({"label": label}, text).get("label")
    place = layout.place(*span) if span else {}
    if "box" not in place:
        print(f"  {path.name}: {fault.message if fault else f'{label!r} is not in the text'}")
    elif boxes:
        page = Image.open(io.BytesIO(base64.b64decode(dict(layout.images)[place["page"] - 1])))
        box = [edge * size for edge, size in zip(place["box"], page.size * 2, strict=True)]
        ImageDraw.Draw(page).rectangle(box, outline="red", width=2)
        around = page.crop((box[0] - 220, box[1] - 25, box[0] + 220, box[1] + 55))
        ImageDraw.Draw(around).text((2, 2), f"{path.stem}: {label}", fill="blue")
        around.save(boxes / f"{path.stem}.png")
    return "box" in place


async def main(rows: Path, boxes: Path | None) -> None:
    files, totals, began = FileReader(Settings(), None), Counter(), time.monotonic()

    async def one(row: dict) -> None:
        path = rows.parent / row["file"]
        if label := next(
            (row["expected"][name] for name in FIELDS if name in row["expected"]), None
        ):
            found = await check(files, path, str(label), boxes)
            totals.update({(path.suffix, "all"): 1, (path.suffix, "found"): found})

    await asyncio.gather(*(one(json.loads(line)) for line in rows.read_text().splitlines()))
    for suffix in dict.fromkeys(suffix for suffix, _ in totals):
        print(f"{suffix}: {totals[suffix, 'found']} of {totals[suffix, 'all']} have a box")
    print(f"{time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--boxes", type=Path)
    options = parser.parse_args()
    if options.boxes:
        options.boxes.mkdir(exist_ok=True)
    asyncio.run(main(options.rows, options.boxes))
