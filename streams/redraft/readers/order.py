"""What the reading process is asked to do, and its limits."""

from dataclasses import dataclass

from redraft.readers.kinds import Kind, TooLarge

MAX_PIXELS = 80_000_000
MAX_MEMORY_BYTES = 3 * 2**30


@dataclass(slots=True)
class Order:
    kind: Kind
    size: int
    max_pages: int
    max_characters: int
    seconds: float
    wants_text: bool = True
    wants_images: bool = False
    # What the user can do about too many pages.
    pages_advice: str = ""
    # Of the file and its attachments so far.
    pages: int = 0

    def count_pages(self, more: int) -> None:
        self.pages += more
        if self.pages > self.max_pages:
            raise TooLarge(f"the file has over {self.max_pages:,} pages{self.pages_advice}")
