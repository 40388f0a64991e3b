"""Makes words of runs: joins those that touch, and marks what is raised, struck or a fraction."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from redraft.readers import directions, marks, rects
from redraft.readers.lines import Word
from redraft.readers.pdf.objects import ASLANT, Drawn, mapped
from redraft.readers.pdf.runs import Run
from redraft.readers.rects import Rect

# In heights of the text. A space is over 0.2.
_TOUCHES = 0.12
# Some files give Arabic letters boxes as tight as their ink, and not all letters join.
_LETTERS_APART = 0.27
_SCRIPT_GAP = 0.3


@dataclass(slots=True)
class _Piece:
    text: str
    left: float
    top: float
    right: float
    bottom: float
    is_spaced: bool
    is_last: bool
    is_struck: bool
    is_tight: bool = False

    @property
    def height(self) -> float:
        return self.bottom - self.top


def words_of(runs: Sequence[Run], turn: int, lines: Sequence[Rect], drawn: Drawn) -> list[Word]:
    """The runs all have that turn. `lines` are the thin ones that are drawn on the page."""
    if turn == ASLANT:
        return [
            Word(_text(run), at, 0, at + 0.9, 1, rects.as_shares(run.rect, drawn.size))
            for at, run in enumerate(runs)
        ]
    level = [each for each in (rects.turned(line, turn) for line in lines) if _is_level(each)]
    pieces = _joined(_with_fractions(list(_struck_apart(runs, turn, level, drawn)), level))
    # Where words are parted by spaces, a gap without one is between two cells.
    has_spaces = 10 * sum(piece.is_spaced for piece in pieces) > len(pieces)
    words = []
    for each in pieces:
        rect = each.left, each.top, each.right, each.bottom
        text = marks.struck(each.text) if each.is_struck else each.text
        box = rects.as_shares(rects.turned(rect, -turn), drawn.size)
        words.append(Word(text, *rect, box, has_spaces and each.is_last and not each.is_spaced))
    return words


def _text(run: Run) -> str:
    text = "".join(run.letters)
    if text.isascii():
        return text
    # PDFium gives a rare letter as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _piece(run: Run, drawn: Drawn, *, is_struck: bool = False) -> _Piece:
    text = _text(run)
    if directions.has_leftward(text):
        glyphs = defaultdict[float, str](str)
        for letter, box in zip(run.letters, run.boxes, strict=True):
            glyphs[round(rects.turned(mapped(drawn.matrix, *box), run.turn)[0], 1)] += letter
        # Where PDFium has turned a word round, it has turned the letters of each ligature too.
        step = -1 if next(iter(glyphs)) == max(glyphs) else 1
        text = directions.letters_in_order([glyphs[left][::step] for left in sorted(glyphs)])
        # What follows it in the file may stand on either side of it.
        is_tight = len({box[3] - box[1] for box in run.boxes}) > 1 and step == 1
        return _Piece(text, *rects.turned(run.rect, run.turn), False, False, is_struck, is_tight)
    return _Piece(text, *rects.turned(run.rect, run.turn), run.is_spaced, run.is_last, is_struck)


def _is_level(line: Rect) -> bool:
    return line[2] - line[0] > line[3] - line[1]


def _struck_apart(
    runs: Sequence[Run], turn: int, lines: Sequence[Rect], drawn: Drawn
) -> Iterator[_Piece]:
    lines = sorted(lines, key=lambda line: line[1] + line[3])
    middles = [(line[1] + line[3]) / 2 for line in lines]
    through: defaultdict[int, list[Rect]] = defaultdict(list)
    covered: defaultdict[Rect, float] = defaultdict(float)
    for at, run in enumerate(runs if lines else ()):
        left, top, right, bottom = rects.turned(run.rect, turn)
        first = bisect.bisect(middles, top + 0.4 * (bottom - top))
        last = bisect.bisect(middles, top + 0.68 * (bottom - top))
        for line in lines[first:last]:
            if (shared := min(right, line[2]) - max(left, line[0])) > 0:
                through[at].append(line)
                covered[line] += shared
    for at, run in enumerate(runs):
        # A table's border may run through a word too, but it goes on far beyond.
        own = [line for line in through.get(at, ()) if covered[line] > (line[2] - line[0]) / 2]
        if not own:
            yield _piece(run, drawn)
            continue
        glyphs = (rects.turned(mapped(drawn.matrix, *box), turn) for box in run.boxes)
        struck = [any(line[0] < (g[0] + g[2]) / 2 < line[2] for line in own) for g in glyphs]
        for is_struck, part in run.parts(struck, drawn):
            yield _piece(part, drawn, is_struck=is_struck)


def _with_fractions(pieces: list[_Piece], lines: Sequence[Rect]) -> list[_Piece]:
    """A short bar with a piece close above and below, in the middle of a line of text."""
    pieces.sort(key=lambda piece: piece.top + piece.bottom)
    for left, top, right, bottom in (line for line in lines if line[2] - line[0] < 40):
        bar = (top + bottom) / 2
        first, last = (
            bisect.bisect(pieces, 2 * (bar + step), key=lambda piece: piece.top + piece.bottom)
            for step in (-16, 16)
        )
        near = [
            each for each in pieces[first:last] if left - 24 < each.right and each.left < right + 24
        ]
        inside = [each for each in near if left - 1 < each.left and each.right < right + 1]
        beside = [each for each in near if abs(each.top + each.bottom - 2 * bar) < each.height / 2]
        if len(inside) == 2 and beside and not any(each in inside for each in beside):
            (above, below), line = inside, beside[0]
            if above.top + above.bottom < 2 * bar < below.top + below.bottom:
                # The space keeps it apart from a whole number before it.
                above.text, below.text = f" {marks.fraction(above.text, below.text)}", ""
                above.left, above.right, above.is_spaced = left, right, True
                above.top, above.bottom = line.top, line.bottom
    return [piece for piece in pieces if piece.text]


def _joined(pieces: list[_Piece]) -> list[_Piece]:
    words: list[_Piece] = []
    # The words so far, by the place where they end.
    ends: defaultdict[tuple[int, int], list[_Piece]] = defaultdict(list)
    for piece in sorted(pieces, key=lambda each: each.left):
        across, down = int(piece.left // 16), int((piece.top + piece.bottom) // 64)
        near = ends.get((across - 1, down), []) + ends.get((across, down), [])
        if not (near and (word := next((each for each in near if _join(each, piece)), None))):
            words.append(word := piece)
        if not word.is_spaced or word.is_struck:
            for down in range(int(word.top // 32), int(min(word.bottom, word.top + 320) // 32) + 1):
                ends[int((word.right - 4) // 16), down].append(word)
    for word in words:
        word.text = word.text.strip()
    return words


def _join(word: _Piece, piece: _Piece) -> bool:
    """Add the piece to the word, if it belongs there."""
    if piece.top > word.bottom or piece.bottom < word.top:
        return False
    small, large = (word, piece) if word.height < 0.9 * piece.height else (piece, word)
    gap, height = piece.left - word.right, large.height
    if directions.has_leftward(word.text) and directions.has_leftward(piece.text):
        reach = _LETTERS_APART if word.is_tight or piece.is_tight else _TOUCHES
        if is_one_word := -_SCRIPT_GAP * height < gap < reach * height:
            word.text, word.right = piece.text + word.text, piece.right
            word.top, word.bottom = min(word.top, piece.top), max(word.bottom, piece.bottom)
        return is_one_word
    rise, lift = (
        (large.bottom - small.bottom) / (height or 1),
        (large.top - small.top) / (height or 1),
    )
    is_smaller = small.height < 0.9 * height
    is_raised = 0.2 < rise < 0.75 and lift > -0.2 and (is_smaller or len(small.text) < 4)
    is_lowered = is_smaller and -0.4 < rise < -0.03 and small is piece
    is_level = abs(rise) <= 0.2 or (rise > 0 > lift and not is_raised)
    is_script = is_raised or is_lowered
    is_one_stroke = word.is_struck and piece.is_struck and is_level
    reach = 2 * _SCRIPT_GAP if is_one_stroke else _SCRIPT_GAP if is_script else _TOUCHES
    # Small capitals are set one by one, and so have boxes as tight as their ink.
    if is_smaller and (word.text[-1] + piece.text[0]).isalpha():
        reach = max(reach, 1.5 * _TOUCHES)
    if not -_SCRIPT_GAP * height < gap < reach * height:
        return False
    if is_one_stroke:
        word.text += " " * (gap > _TOUCHES * height) + piece.text
    elif word.is_spaced or not (is_script or is_level):
        return False
    elif word.is_struck or piece.is_struck:
        word.is_spaced = True
        return False
    else:
        if is_script:
            small.text = (marks.raised if is_raised else marks.lowered)(small.text)
        if directions.has_leftward(word.text + piece.text):
            word.text, piece.text = piece.text, word.text
        # Small cents may stand on the line too.
        is_apart = is_smaller and not is_script and (word.text[-1] + piece.text[0]).isdigit()
        word.text += " " * is_apart + piece.text
    word.top, word.bottom = large.top, large.bottom
    word.right, word.is_spaced, word.is_last = piece.right, piece.is_spaced, piece.is_last
    return True
