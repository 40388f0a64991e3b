"""Bundles made from real PDFs: what becomes of their pieces, and whether a model finds them.

DATA is a folder with `files.jsonl`. `pieces` scripts the model, and `boundaries` runs a local one.
"""

import argparse
import asyncio
import io
import json
import os
import random
import re
from collections import Counter
from pathlib import Path

import pypdfium2

from redraft import Agent, Grounded, Inbox, Split
from redraft.local.server import local_model
from redraft.testing import ScriptedModel

# By folder: its kind, and the label that names each of its documents.
KINDS = {"ads": ("advertising order", "contract_num"), "invoices": ("invoice", "invoice_number")}
SCHEMA = {"type": "object", "properties": {"number": {"type": "string"}}, "required": ["number"]}


def sources(data: Path, most_pages: int) -> list[dict]:
    found = []
    for row in map(json.loads, (data / "files.jsonl").read_text().splitlines()):
        if own := KINDS.get(Path(row["file"]).parent.name):
            path, number = data / row["file"], row["expected"][own[1]]
            pages = len(pypdfium2.PdfDocument(path))
            found += [{"path": path, "kind": own[0], "number": number}] * (pages <= most_pages)
    return found


def bundled(chosen: list[dict]) -> tuple[bytes, list[dict]]:
    whole, documents = pypdfium2.PdfDocument.new(), []
    for each in chosen:
        first = len(whole) + 1
        whole.import_pages(pypdfium2.PdfDocument(each["path"]))
        documents.append({"kind": each["kind"], "pages": list(range(first, len(whole) + 1))})
    whole.save(file := io.BytesIO())
    return file.getvalue(), documents


async def pieces(data: Path) -> None:
    """Each PDF is in one bundle of five, and in one of all. Its evidence alone is the yardstick."""
    everything, counts = sources(data, 1000), Counter()
    random.Random(0).shuffle(everything)
    reader = Agent("read", SCHEMA, checks=[Grounded("number")], evidence=True, split=Split(10**6))
    inbox = Inbox("mail", {kind: reader for kind, _ in KINDS.values()})
    truth, numbers = [], {}

    def answer(request: dict) -> dict:
        text = request["messages"][1]["content"]
        if not (shown := set(map(int, re.findall(r"^=== Page (\d+) ===$", text, re.M)))):
            # A table may take its columns from the page before, and a note may name its page.
            return {"number": numbers.setdefault(re.sub(r"page \d+|\s", "", text), each["number"])}
        own = (x | {"pages": sorted(shown.intersection(x["pages"]))} for x in truth)
        return {"documents": [x for x in own if x["pages"]]}

    with ScriptedModel(answer):
        for each in everything:
            each["alone"] = (await reader.run(bundled([each])[0])).evidence.get("number")
        for chosen in [
            *(everything[at : at + 5] for at in range(0, len(everything), 5)),
            everything,
        ]:
            file, truth[:] = bundled(chosen)
            outcome = await inbox.run(file, id="m")
            print(f"{truth[-1]['pages'][-1]} pages, {outcome.attempts} calls: {outcome.status}")
            for number, (source, own) in enumerate(zip(chosen, truth, strict=True), 1):
                piece, alone = outcome.pieces[f"m#{number}"], source["alone"]
                found = piece.evidence.get("number", {})
                wanted = alone and (own["pages"][alone["page"] - 1], alone.get("box"))
                counts[piece.status, (found.get("page"), found.get("box")) == wanted] += 1
    for (status, is_same), count in counts.items():
        print(f"{count} {status}, with {'the same' if is_same else 'OTHER'} page and box as alone")


async def boundaries(data: Path, bundles: int) -> None:
    chance, short, counts = random.Random(0), sources(data, 2), Counter()
    # The local server has room for 4,096 tokens.
    kinds = {kind: None for kind, _ in KINDS.values()} | {"other": Agent("other", SCHEMA)}
    inbox = Inbox("mail", kinds, split=Split(4000), max_output_tokens=200)
    for _ in range(bundles):
        file, truth = bundled(chance.sample(short, chance.choice([2, 3])))
        outcome = await inbox.run(file)
        counts["bundles"] += 1
        if outcome.status != "validated":
            counts[f"given up as {outcome.reason}"] += 1
        else:
            found = outcome.record["documents"]
            is_right = [x["pages"] for x in found] == [x["pages"] for x in truth]
            counts["with every boundary right" if is_right else "passed with a wrong one"] += 1
            counts["and every kind"] += is_right and all(
                a["kind"] == b["kind"] for a, b in zip(found, truth, strict=True)
            )
        counts["right if each page were a document"] += all(len(x["pages"]) == 1 for x in truth)
        print(dict(counts), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["pieces", "boundaries"])
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--bundles", type=int, default=20)
    given = parser.parse_args()
    os.environ["REDRAFT_READ_TIMEOUT_SECONDS"] = "900"
    if given.part == "pieces":
        asyncio.run(pieces(given.data))
    else:
        with local_model(given.model) as url:
            os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="local", REDRAFT_MODEL="local")
            os.environ["REDRAFT_MODEL_TIMEOUT_SECONDS"] = "900"
            asyncio.run(boundaries(given.data, given.bundles))
