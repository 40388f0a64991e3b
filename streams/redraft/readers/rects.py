"""Rectangles on a page: left, top, right and bottom, with the top the smaller."""

from collections.abc import Iterable

Rect = tuple[float, float, float, float]


def turned(rect: Rect, quarters: int) -> Rect:
    """Turned anticlockwise about the origin."""
    if not quarters:
        return rect
    left, top, right, bottom = rect
    match quarters % 4:
        case 1:
            return top, -right, bottom, -left
        case 2:
            return -right, -bottom, -left, -top
        case 3:
            return -bottom, left, -top, right
    return rect


def around(rects: Iterable[Rect]) -> Rect:
    lefts, tops, rights, bottoms = zip(*rects, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def grown(rect: Rect, by: float) -> Rect:
    return rect[0] - by, rect[1] - by, rect[2] + by, rect[3] + by


def common(one: Rect, other: Rect) -> Rect | None:
    left, top = max(one[0], other[0]), max(one[1], other[1])
    right, bottom = min(one[2], other[2]), min(one[3], other[3])
    return (left, top, right, bottom) if left < right and top < bottom else None


def size_of(rect: Rect) -> tuple[float, float]:
    return rect[2] - rect[0], rect[3] - rect[1]


def holds_middle(rect: Rect, other: Rect) -> bool:
    across, down = (other[0] + other[2]) / 2, (other[1] + other[3]) / 2
    return rect[0] <= across <= rect[2] and rect[1] <= down <= rect[3]


def as_shares(rect: Rect, size: tuple[float, float]) -> Rect:
    return rect[0] / size[0], rect[1] / size[1], rect[2] / size[0], rect[3] / size[1]


def clusters(rects: Iterable[Rect], gap: float) -> list[tuple[Rect, list[Rect]]]:
    """Those that are within `gap` of each other, with the rectangle around each such group."""
    done: list[tuple[Rect, list[Rect]]] = []
    near: list[tuple[Rect, list[Rect]]] = []
    for rect in sorted(rects, key=lambda each: each[1]):
        whole, members, reach = rect, [rect], grown(rect, gap)
        apart: list[tuple[Rect, list[Rect]]] = []
        for other, theirs in near:
            if common(reach, other):
                whole = around((whole, other))
                theirs += members
                members = theirs
            else:
                (done if other[3] < reach[1] else apart).append((other, theirs))
        near = [*apart, (whole, members)]
    return done + near
