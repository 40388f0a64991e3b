"""One page's text: the words that are seen, its boxes and ticks, and what its pictures say."""

import itertools
import math
from collections import defaultdict
from typing import Any

from redraft.correction.layout import Page
from redraft.correction.unread import not_read
from redraft.readers import images, kinds, rects
from redraft.readers.columns import Rule
from redraft.readers.lines import Word, Writer
from redraft.readers.pdf import seen
from redraft.readers.pdf.drawings import Drawings, is_box_sized
from redraft.readers.pdf.objects import ASLANT, Drawn
from redraft.readers.pdf.runs import Run
from redraft.readers.pdf.words import words_of
from redraft.readers.rects import Rect
from redraft.readers.request import Request

# A picture is the page itself if it covers this share, and there is no more text than a caption.
_SCAN_SHARE = 0.5
_CAPTION_CHARS = 200
# In points. A thinner picture is a rule or a bullet.
_LEAST_PICTURE_SIDE = 7
_MOST_PICTURES = 12
# Pixels for each point.
_OCR_SCALE = 2.45


class PageReader:
    def __init__(self, page: Any, number: int, request: Request) -> None:
        self._drawn, self._number, self._request = Drawn(page), number, request
        self._drawings = Drawings(self._drawn)
        self._sight = seen.sight_of(self._drawn)
        # By their turn.
        self._words: defaultdict[int, list[Word]] = defaultdict(list)
        self._notes: list[str] = []

    def read(self, writer: Writer, comments: list[str]) -> Page:
        drawn, sight = self._drawn, self._sight
        self._add(sight.seen)
        frames = self._frames()
        for frame in frames + self._painted(frames):
            self._read_picture(frame)
        words = self._words
        turn = max(range(4), key=lambda each: sum(len(word.text) for word in words.get(each, ())))
        places = [rects.turned(word[1:5], -turn) for word in words[turn]]
        for sign, rect in self._drawings.signs(places) if places else ():
            box = rects.as_shares(rect, drawn.size)
            words[turn].append(Word(sign, *rects.turned(rect, turn), box))
        if sight.has_tiny_text:
            self._skip("text that is too small to see")
        drawn.show_only(set(drawn.texts))
        lines = (rects.turned(line, turn) for line in self._drawings.lines)
        rules = [Rule((x0 + x1) / 2, y0, y1) for x0, y0, x1, y1 in lines if y1 - y0 > x1 - x0]
        # A logo's words do not run on into the text beside it.
        for x0, y0, x1, y1 in (rects.turned(each, turn) for each in drawn.pictures):
            rules += [Rule(x0, y0, y1), Rule(x1, y0, y1)]
        others = [words[each] for each in range(ASLANT + 1) if each != turn and words.get(each)]
        return writer.page(words[turn], turned=others, rules=rules, notes=self._notes + comments)

    def _add(self, runs: list[Run]) -> None:
        by_turn = defaultdict(list)
        for run in runs:
            by_turn[run.turn].append(run)
        for turn, own in by_turn.items():
            self._words[turn] += words_of(own, turn, self._drawings.lines, self._drawn)

    def _frames(self) -> list[Rect]:
        """The parts of the page that only OCR can read."""
        pictures = [whole for whole, _ in rects.clusters(self._drawn.pictures, 1)]
        parts = [
            *(each for each in pictures if min(rects.size_of(each)) > _LEAST_PICTURE_SIDE),
            *(rects.grown(each, 4) for each in self._drawings.lettering),
            *(rects.grown(run.rect, 8) for run in self._sight.garbled),
        ]
        frames = [whole for whole, _ in rects.clusters(parts, 1) if not is_box_sized(whole)]
        is_crossed = any(
            rects.common(a, b) for at, a in enumerate(frames[:50]) for b in frames[:at]
        )
        if is_crossed or len(frames) > _MOST_PICTURES:
            frames = [rects.around(frames)]
        return [each for frame in frames if (each := rects.common(frame, self._drawn.rect))]

    def _painted(self, frames: list[Rect]) -> list[Rect]:
        """Where text leaves no ink, and yet its shapes are there, as in a heading's gradient."""
        hidden = (run.rect for run in self._sight.hidden)
        free = [rect for rect in hidden if not any(rects.holds_middle(f, rect) for f in frames)]
        self._drawn.show_only(set())
        found = []
        for whole, _ in rects.clusters(free, 8)[:_MOST_PICTURES]:
            if frame := rects.common(whole, self._drawn.rect):
                picture = self._drawn.picture(1, frame, grey=True)
                row = picture.crop((0, picture.height // 2, picture.width, picture.height // 2 + 1))
                edges = (abs(a - b) > 30 for a, b in itertools.pairwise(row.tobytes()))
                found += [rects.grown(frame, 4)] * (sum(edges) > max(picture.width / 8, 4))
        return found

    def _read_picture(self, frame: Rect) -> None:
        drawn, sight = self._drawn, self._sight
        hidden, garbled, over = (
            [run for run in runs if rects.holds_middle(frame, run.rect)]
            for runs in (sight.hidden, sight.garbled, sight.seen)
        )
        size = rects.size_of(frame)
        is_large = math.prod(size) > _SCAN_SHARE * math.prod(drawn.size)
        is_page = (is_large or _length(garbled) > _length(sight.seen)) and (
            _length(sight.seen) < _CAPTION_CHARS
        )
        # Text that is read already is left out of the picture.
        drawn.show_only(sight.garbled_texts)
        scale = images.ocr_scale(
            *size, times=_OCR_SCALE, least=736 if is_large or not sight.seen else 0
        )
        picture = drawn.picture(scale, frame)
        if all(high - low < 40 for low, high in picture.getextrema()):  # type: ignore[misc]
            return
        what = "text in a font that does not name its letters" if garbled else "a picture"
        if kinds.has("ocr"):
            from redraft.readers.ocr.words import seen_in

            found = seen_in(picture, frame, drawn.size)
            self._words[found.turn] += _not_among(found.words, over if garbled else [], drawn)
            # A picture with text over it is a background.
            if not found.is_illegible and (found.words or (over and not garbled)):
                return
            why = "which OCR cannot read" if found.is_illegible else "in which no text was found"
            if is_page and found.is_illegible and not hidden:
                self._notes.append(images.illegible_page(self._number, self._request))
                return
        else:
            if is_page and not hidden:
                kinds.require("ocr", "a scan, or a page with no text,")
            why = f"which {kinds.needs('ocr')}"
        if hidden and is_large and not (garbled or over):
            self._add(hidden)
            why += "; the text that its scanner gave is used"
        self._skip(what, why)

    def _skip(self, what: str, why: str = "") -> None:
        said = f"{what} on page {self._number}"
        self._notes.append(not_read(f"{said}, {why}" if why else said))


def _length(runs: list[Run]) -> int:
    return sum(len(run.letters) for run in runs)


def _not_among(words: list[Word], runs: list[Run], drawn: Drawn) -> list[Word]:
    """One text may draw good words beside its garbled ones, and OCR then sees those too."""
    boxes = [rects.as_shares(run.rect, drawn.size) for run in runs]
    return [word for word in words if not any(rects.holds_middle(box, word.box) for box in boxes)]
