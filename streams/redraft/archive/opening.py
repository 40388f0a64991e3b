"""Opens the archive that the settings name. An app with none imports no database library."""

import importlib.util
import os
from typing import TYPE_CHECKING

from redraft.settings import Settings
from redraft_validators import SetupError
from redraft_validators.once import made_once

if TYPE_CHECKING:
    from redraft.archive.archive import Archive
    from redraft.archive.database import Database

NEEDED = "needs the archive: set REDRAFT_ARCHIVE to postgresql://… or sqlite:///FILE"


def archive_for(
    settings: Settings, *, is_worker: bool = False, database: "Database | None" = None
) -> "Archive | None":
    """Nothing is opened until it is first used. `database` stands in for the one that is named."""
    if not settings.archive:
        return None
    if not importlib.util.find_spec("sqlalchemy"):
        raise SetupError("REDRAFT_ARCHIVE needs an extra: pip install 'redraft[archive]'")
    from redraft.archive.archive import Archive

    url = settings.archive.get_secret_value()
    if (file := url.removeprefix("sqlite:///")) != url:
        url = f"sqlite:///{os.path.abspath(file)}"
    return Archive(database or _database(url, os.getpid()), settings, is_worker=is_worker)


def required(settings: Settings, what: str, *, must_exist: bool = True) -> "Archive":
    if not (archive := archive_for(settings)):
        raise SetupError(f"{what} {NEEDED}")
    if must_exist and (file := archive.database.file) and not file.exists():
        raise SetupError(f"REDRAFT_ARCHIVE names {file}, and there is no such file")
    return archive


@made_once
def _database(url: str, pid: int) -> "Database":
    """One for each process, so that runs share its connections and a forked child does not."""
    from redraft.archive.database import Database

    return Database(url)
