"""Compares the numbers in each PDF's text with those that OCR sees on its drawn pages.

OCR is wrong more often than the text is. So each difference gets a closer look: its place is drawn
three times as large and read again. What still differs is listed, and with `--pictures FOLDER` is
saved for a person to judge.
"""

import argparse
import re
import unicodedata
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

import numpy
import pypdfium2
from PIL import ImageDraw

from redraft.readers import rects
from redraft.readers.files import pages_of
from redraft.readers.ocr import engine
from redraft.readers.ocr.words import seen_in
from redraft.readers.request import Request

SCALE = 2.4


def digits(text: str) -> str:
    return re.sub(r"[^0-9]", "", unicodedata.normalize("NFKC", text))


def near(box, words) -> str:
    """The digits of the words that are in that place, or just beside it."""
    reach = (box[0] - 0.012, box[1], box[2] + 0.012, box[3])
    middles = ((text, own, (own[1] + own[3]) / 2) for text, own in words)
    beside = [
        (own[0], text)
        for text, own, y in middles
        if reach[1] < y < reach[3] and rects.common(reach, own)
    ]
    return digits("".join(text for _, text in sorted(beside)))


def closer(page, box, margin):
    width, height = page.get_size()
    left, top, right, bottom = rects.grown(
        (box[0] * width, box[1] * height, box[2] * width, box[3] * height), margin
    )
    cut = (max(each, 0) for each in (left, height - bottom, width - right, top))
    return page.render(scale=3 * SCALE, crop=tuple(cut)).to_pil().convert("RGB")


def read_again(page, box) -> list[str]:
    picture = closer(page, box, 1)
    turned = (numpy.asarray(picture.rotate(turn, expand=True)) for turn in (0, 90, 270))
    return [digits(said.text) for pixels in turned for said in engine.read([pixels])]


def compare(path: Path, pictures: Path | None) -> Counter:
    data, counts = path.read_bytes(), Counter()
    request = Request("pdf", len(data), 10**6, 10**9, 0)
    (pdf := pypdfium2.PdfDocument(data)).init_forms()
    for number, (page, read) in enumerate(
        zip(pdf, list(pages_of("pdf", data, request)), strict=False), 1
    ):
        ours = [(read.text[start:end], box) for start, end, box in read.words]
        picture = page.render(scale=SCALE).to_pil().convert("RGB")
        seen = seen_in(picture, (0, 0, *picture.size), picture.size).words
        theirs = [(word.text, word.box) for word in seen]
        counts["pages"] += 1
        for side, own, others in (("ours", ours, theirs), ("OCR's", theirs, ours)):
            for text, box in (word for word in own if digits(word[0])):
                if digits(text) in near(box, others):
                    verdict = "the other has it there"
                elif side == "ours" and any(digits(text) in each for each in read_again(page, box)):
                    verdict = "OCR sees it on a closer look"
                elif side != "ours" and read_again(page, box)[0] in near(box, ours):
                    verdict = "OCR agrees with ours on a closer look"
                else:
                    verdict = "differs"
                    print(f"  {path.name} {number}: {side} {text!r}, not {near(box, others)!r}")
                    if pictures:
                        ImageDraw.Draw(shown := closer(page, box, 6)).text(
                            (2, 2), f"{side} {text}", "red", font_size=20
                        )
                        shown.save(pictures / f"{path.stem}-{number}-{counts.total()}.png")
                counts[f"{side}: {verdict}"] += 1
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pictures", type=Path)
    options = parser.parse_args()
    if options.pictures:
        options.pictures.mkdir(exist_ok=True)
    with ProcessPoolExecutor() as pool:
        paths = sorted(options.folder.rglob("*.pdf"), key=lambda path: -path.stat().st_size)
        totals = sum(pool.map(compare, paths, repeat(options.pictures)), Counter())
    for name, count in sorted(totals.items()):
        print(f"{name}: {count:,}")
