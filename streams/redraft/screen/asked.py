"""What the page's requests hold."""

from typing import Annotated, Any

import pydantic

# An agent's name, and a case of it or a document in its archive.
Name = tuple[str, str]
_Id = Annotated[str, pydantic.Field(min_length=1, max_length=100)]
_Reason = Annotated[
    str, pydantic.StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)
]


class About(pydantic.BaseModel):
    """One document, and its record as the form has it."""

    name: Name
    record: Any = None


class Decided(About):
    # The tab chooses it, so that a decision that is sent twice is recognised.
    id: _Id
    reject: _Reason | None = None
    wrong: tuple[str, ...] = ()
    overrule: bool = False


class Search(pydantic.BaseModel):
    # An id or a key.
    text: Annotated[str, pydantic.Field(min_length=1, max_length=4000)]


class Followed(pydantic.BaseModel):
    """A sent decision, whose outcome the tab waits for."""

    name: Name
    id: _Id
    rejects: bool = False


class Sync(pydantic.BaseModel):
    """All the cases that a tab holds. Its claims on any others are released."""

    tab: _Id
    # On the screen, or next in line.
    open: list[Name] = []
    # Decided, and still in the tab.
    unsent: list[Name] = []
    sent: list[Followed] = []
    skipped: list[Name] = []
    wants_more: bool = False
    # What it had on the screen before a reload or a pause.
    resumes: Name | None = None
    is_leaving: bool = False
