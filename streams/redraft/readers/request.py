"""What the reading process is asked to do, its limits, and its count of what it has met."""

from dataclasses import dataclass

from redraft.readers.kinds import Kind, TooLarge

MAX_PIXELS = 80_000_000
MAX_UNPACKED_BYTES = 500 * 2**20
MAX_DEPTH = 10


class TooLong(TooLarge):
    """The file has more text than a document may."""


@dataclass(slots=True)
class Request:
    kind: Kind
    size: int
    max_pages: int
    max_characters: int
    seconds: float
    wants_text: bool = True
    wants_images: bool = False
    # What the user can do about too many pages.
    pages_advice: str = ""
    # Running counts, over the file and its attachments.
    pages: int = 0
    unpacked_bytes: int = 0

    @property
    def only_counts(self) -> bool:
        return not (self.wants_text or self.wants_images)

    def count_pages(self, more: int) -> None:
        self.pages += more
        if self.pages > self.max_pages:
            raise TooLarge(f"the file has over {self.max_pages:,} pages{self.pages_advice}")

    def count_unpacked(self, more: int) -> None:
        self.unpacked_bytes += more
        if self.unpacked_bytes > MAX_UNPACKED_BYTES:
            raise TooLarge(f"the file unpacks to over {MAX_UNPACKED_BYTES // 2**20} MB")

    def check_length(self, characters: int) -> None:
        if characters > self.max_characters:
            raise TooLong


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise TooLarge(f"an image has over {MAX_PIXELS // 10**6} million pixels")
