"""Where a file's text stands on its pages."""

import base64
import bisect
import functools
import sys
import zlib
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

# Left, top, right and bottom, as shares of the page's width and height.
Box = tuple[float, float, float, float]

_PAGE_BREAK = "\n\n"
_SCALE = 10_000
# For each word: how far it starts after the last one's start, its length, and its box.
_FIELDS = 6


class Page(NamedTuple):
    text: str
    # Each word's start and end in `text`, and its box.
    words: Sequence[tuple[int, int, Box]] = ()
    # A JPEG in base64.
    image: str | None = None


@dataclass(frozen=True, slots=True)
class Layout:
    # Each page's start and end in the document.
    pages: tuple[tuple[int, int], ...] = ()
    # `_FIELDS` numbers for each word, compressed and in base64.
    words: str = ""
    # By the page's index.
    images: tuple[tuple[int, str], ...] = ()
    # For an inbox's piece: each page's number in its parent.
    numbers: tuple[int, ...] = ()

    def number_of(self, index: int) -> int:
        return self.numbers[index] if self.numbers else index + 1

    def bare(self) -> "Layout":
        """With no words or images, which take most of its room."""
        return Layout(self.pages, numbers=self.numbers)

    def of_pages(self, text: str, wanted: Sequence[int]) -> tuple[str, "Layout"]:
        """The text and the layout of these pages alone, which keep their numbers."""
        (starts, numbers), images = _unpacked(self.words), dict(self.images)

        def page(index: int) -> Page:
            start, end = self.pages[index]
            words = []
            for word in range(bisect.bisect_left(starts, start), bisect.bisect_left(starts, end)):
                _, length, *edges = numbers[word * _FIELDS : (word + 1) * _FIELDS]
                left, top, right, bottom = (each / _SCALE for each in edges)
                at = starts[word] - start
                words.append((at, at + length, (left, top, right, bottom)))
            return Page(text[start:end], words, images.get(index))

        own, layout = joined(page(number - 1) for number in wanted)
        return own, replace(layout, numbers=tuple(wanted))

    def place(self, start: int, end: int) -> dict[str, Any]:
        """The `page`, from 1, on which that text starts, and the `box` around it there."""
        index = bisect.bisect_right(self.pages, (start, sys.maxsize)) - 1
        if index < 0:
            return {}
        end, (starts, numbers) = min(end, self.pages[index][1]), _unpacked(self.words)
        boxes = []
        for word in range(
            max(bisect.bisect_right(starts, start) - 1, 0), bisect.bisect_left(starts, end)
        ):
            _, length, left, top, right, bottom = numbers[word * _FIELDS : (word + 1) * _FIELDS]
            first, last = max(start - starts[word], 0), min(end - starts[word], length)
            if first < last:
                # Part of a word gets its share of the word's width.
                step = (right - left) / length
                boxes.append((left + first * step, top, left + last * step, bottom))
        if not boxes:
            return {"page": self.number_of(index)}
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        box = (min(lefts), min(tops), max(rights), max(bottoms))
        return {"page": self.number_of(index), "box": [round(each / _SCALE, 4) for each in box]}

    def word_spans(self) -> list[tuple[int, int]]:
        starts, numbers = _unpacked(self.words)
        return [(at, at + size) for at, size in zip(starts, numbers[1::_FIELDS], strict=True)]

    def images_of(self, start: int, end: int) -> tuple[str, ...]:
        """The images of the pages that this stretch of the text touches."""
        return tuple(
            image
            for at, image in self.images
            if self.pages[at][0] <= end and start <= self.pages[at][1]
        )


def joined(pages: Iterable[Page]) -> tuple[str, Layout]:
    texts, spans, images, numbers = [], [], [], array("I")
    at = last = 0
    for index, page in enumerate(pages):
        texts.append(page.text)
        spans.append((at, at + len(page.text)))
        images += [(index, page.image)] if page.image else []
        for start, end, box in page.words:
            edges = [
                0 if each < 0 else _SCALE if each > 1 else round(each * _SCALE) for each in box
            ]
            numbers.extend((at + start - last, end - start, *edges))
            last = at + start
        at += len(page.text) + len(_PAGE_BREAK)
    words = base64.b64encode(zlib.compress(numbers)).decode() if numbers else ""
    return _PAGE_BREAK.join(texts), Layout(tuple(spans), words, tuple(images))


@functools.lru_cache(maxsize=2)
def _unpacked(words: str) -> tuple[list[int], "array[int]"]:
    numbers = array("I", zlib.decompress(base64.b64decode(words)) if words else b"")
    starts, at = [], 0
    for step in numbers[::_FIELDS]:
        starts.append(at := at + step)
    return starts, numbers
