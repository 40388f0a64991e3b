"""Finds the labelled documents that are most like a new one, by the rare words that they share.

They are kept in a temporary SQLite file, so memory does not grow with their number. A search reads
only the latest few documents of each word, so its time hardly grows either.
"""

import hashlib
import json
import math
import re
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from redraft.correction.prompt import Lookalike
from redraft.correction.review import origin_of

# A longer document would cost more as an example than it teaches.
MAX_CHARS = 32_000
# Scripts with no spaces are taken two characters at a time.
_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]{1,2}|\w{2,}")
# A letterhead says most about a layout, so a document is known by its first words.
_STORED_WORDS = 128
_ASKED_WORDS = 64
_LATEST = 16
_CANDIDATES = 8

_TABLES = """
    pragma journal_mode = off;
    pragma secure_delete = on;
    create table example (name unique, owner, digest, words, content);
    create virtual table word using fts5 (words, content = '', detail = none, tokenize = ascii);
    -- Reading a word's latest documents decodes a whole page of each segment, so pages are small.
    insert into word (word, rank) values ('pgsz', 128);
"""
_LATEST_WITH = f"select rowid from word where word match ? order by rowid desc limit {_LATEST}"


class Lookalikes:
    """One thread at a time may use it. A `tenant` of None stands for every tenant."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_TABLES)
        self._last = 0
        self._has_owners = False

    def add(self, name: str, document: str, record: Any, tenant: bytes | None) -> None:
        if len(document) > MAX_CHARS:
            return
        self.remove(name)
        self._has_owners |= tenant is not None
        owner, self._last = _owner(tenant), self._last + 1
        # Each document also has its owner's prefix as a word, which finds that owner's latest.
        words = " ".join(owner + word for word in ("", *_words(document, _STORED_WORDS)))
        content = zlib.compress(json.dumps([document, record]).encode(), 1)
        self._database.execute(
            "insert into example (rowid, name, owner, digest, words, content) values (?,?,?,?,?,?)",
            [self._last, name, owner, _digest(document), words, content],
        )
        self._database.execute("insert into word (rowid, words) values (?, ?)", [self._last, words])

    def remove(self, name: str) -> None:
        query = "select rowid, words from example where name = ?"
        if found := self._database.execute(query, [name]).fetchone():
            self._database.execute(
                "insert into word (word, rowid, words) values ('delete',?,?)", found
            )
            self._database.execute("delete from example where name = ?", [name])

    def nearest(self, document: str, tenant: bytes, count: int, whole: str = "") -> list[Lookalike]:
        """The most alike first. Never `document` itself, nor `whole`, which it is a part of."""
        self._database.commit()
        owners = [_owner(None), *[_owner(tenant)] * self._has_owners]
        weights: dict[str, float] = {}
        votes: Counter[int] = Counter()
        for word in ("", *_words(document, _ASKED_WORDS)):
            rows = self._latest(owner + word for owner in owners)
            # How far back the latest few go says how common the word is.
            span = self._last - (rows[-1] - 1 if len(rows) == _LATEST else 0)
            weights[word] = weight = math.log(1 + span / max(len(rows), 1)) * bool(word)
            for row in rows:
                votes[row] += weight  # type: ignore[assignment]

        own, total, found = (
            {_digest(document), _digest(whole[: 2 * MAX_CHARS])},
            sum(weights.values()) or 1,
            [],
        )
        query = "select name, owner, words, content, digest from example where rowid = ?"
        for row, _ in votes.most_common():
            name, owner, words, content, digest = self._database.execute(query, [row]).fetchone()
            if digest not in own:
                held = set(words.split())
                shared = sum(weight for word, weight in weights.items() if owner + word in held)
                found.append((shared / total, row, content, name))
            if len(found) >= count + _CANDIDATES:
                break
        best = []
        for likeness, _, content, name in sorted(found)[::-1][:count]:
            text, record = json.loads(zlib.decompress(content))
            # A review is named by its case, and an example by its number.
            origin = "" if name.isdigit() else origin_of(name)
            best.append(Lookalike(text, record, round(likeness, 3), origin))
        return best

    def _latest(self, words: Iterable[str]) -> list[int]:
        either = " OR ".join(f'"{word}"' for word in words)
        return [row for (row,) in self._database.execute(_LATEST_WITH, [either])]


def _words(document: str, most: int) -> list[str]:
    start = document[:4000].encode(errors="replace").decode().casefold().replace("_", " ")
    return list(islice(dict.fromkeys(_WORD.findall(start)), most))


def _owner(tenant: bytes | None) -> str:
    """It goes before each word, so that no search can find another tenant's document."""
    return "0" if tenant is None else "1" + hashlib.blake2b(tenant, digest_size=10).hexdigest()


def _digest(document: str) -> bytes:
    plain = "".join(document.casefold().split())
    return hashlib.blake2b(plain.encode(errors="replace"), digest_size=12).digest()
