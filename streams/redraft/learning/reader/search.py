"""One document's candidates. Each kind is found when a field first needs it."""

import numpy as np

from redraft.learning.reader import typed
from redraft.learning.reader.candidates import Candidates
from redraft.learning.reader.features import Ints, column, columns
from redraft.learning.reader.page import Page
from redraft.learning.reader.ranker import Options
from redraft.learning.reader.texts import Texts
from redraft_validators.grounding.evidence import Evidence
from redraft_validators.once import lazy


class Search:
    def __init__(self, text: str, tenant: bytes | None, locale: str | None) -> None:
        """A `tenant` of None stands for every tenant."""
        self.page, self.tenant = Page(text), tenant
        self.salt = 0 if tenant is None else column(tenant.hex()) | 1
        self._evidence = Evidence(text, locale)

    @lazy
    def numbers(self) -> Candidates:
        return typed.candidates(self.page, self._evidence.number_places())

    @lazy
    def dates(self) -> Candidates:
        return typed.candidates(self.page, self._evidence.date_places())

    @lazy
    def texts(self) -> Texts:
        return Texts(self.page)

    @lazy
    def starts(self) -> Options:
        """Every token, as the start of a text."""
        own = columns(self.texts.features)
        rows = np.tile(np.arange(len(self.page)), len(own))
        return Options(len(self.page), rows, own.ravel(), np.ones(own.size, np.float32), self.salt)

    @lazy
    def columns_before(self) -> Ints:
        return columns(self.page.before)
