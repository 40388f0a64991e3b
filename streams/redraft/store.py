"""The document store: a folder, or a prefix in S3. Nothing outside it is ever opened."""

import asyncio
import contextlib
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from redraft.readers.kinds import TooLarge, Unreadable
from redraft.settings import Settings, standard_variables
from redraft_validators import SetupError

# Where jobs keep what is too large for their messages. No document may name it.
WORK = "redraft-work"
_OUTSIDE = "the URI is not under REDRAFT_DOCUMENT_STORE, so it is not opened"
_FORBIDDEN = "the worker may not read that file"
_MISSING = "the document store has no such file"
_MISSING_OR_FORBIDDEN = f"{_MISSING}, or {_FORBIDDEN}: without s3:ListBucket, S3 does not say which"
_PLUS = ". If a + in its URI stands for a space, as in S3's events, send %20"
_PROBE = f"{WORK}/probe"


class StoreDown(OSError):
    """Nothing could be read or written for now. The text is safe to log."""


class StoreRefused(StoreDown):
    """The store answers, and denies this login permission."""


class Store(ABC):
    """A name is a path inside the store. Its methods raise `StoreDown`, or `Unreadable`."""

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self._root = [step for step in unquote(self._url.path).split("/") if step]

    def uri(self, name: str) -> str:
        return f"{self._url.scheme}://{self._url.netloc}/{quote('/'.join([*self._root, name]))}"

    def name_in(self, uri_list: bytes) -> str:
        """The name that a message's value refers to."""
        lines = map(str.strip, uri_list.decode("utf-8-sig", errors="replace").splitlines())
        uris = [line for line in lines if line and not line.startswith("#")]
        if len(uris) != 1:
            raise Unreadable(f"a reference must hold one URI, and this has {len(uris)}")
        scheme, _, rest = uris[0].partition("://")
        host, *steps = unquote(rest).split("/")
        host = "" if host == "localhost" and scheme == "file" else host
        root, inside = steps[: len(self._root)], steps[len(self._root) :]
        is_ours = (scheme.lower(), host, root) == (self._url.scheme, self._url.netloc, self._root)
        if not (is_ours and inside) or inside[0] == WORK or {"", ".", ".."} & set(inside):
            raise Unreadable(_OUTSIDE)
        if not (name := "/".join(inside)).isprintable():
            raise Unreadable(_OUTSIDE)
        return name

    @abstractmethod
    async def get(self, name: str, max_bytes: int) -> bytes: ...
    @abstractmethod
    async def put(self, name: str, data: bytes) -> None: ...
    @abstractmethod
    async def names_under(self, folder: str) -> list[str]: ...
    @abstractmethod
    async def delete(self, name: str) -> bool:
        """Whether there was such a file."""

    @abstractmethod
    async def delete_under(self, folder: str) -> None: ...


def store_for(settings: Settings) -> Store | None:
    if not (url := settings.document_store):
        return None
    return _S3(url) if url.startswith("s3://") else _Folder(url)


def file_too_large(max_bytes: int) -> TooLarge:
    return TooLarge(f"the file is over REDRAFT_MAX_FILE_BYTES ({max_bytes})")


class _Folder(Store):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._folder = Path("/", *self._root).resolve()
        if not self._folder.is_dir():
            raise SetupError(f"REDRAFT_DOCUMENT_STORE names {self._folder}, which is no folder")

    async def get(self, name: str, max_bytes: int) -> bytes:
        def get() -> bytes:
            # A link may lead out.
            path = Path(os.path.realpath(self._folder / name))
            if not path.is_relative_to(self._folder):
                raise Unreadable(_OUTSIDE)
            if not os.path.isfile(path):
                self._folder.stat()
                raise Unreadable(_MISSING)
            if path.stat().st_size > max_bytes:
                raise file_too_large(max_bytes)
            try:
                return path.read_bytes()
            except PermissionError:
                raise Unreadable(_FORBIDDEN) from None

        with self._outages():
            return await asyncio.to_thread(get)

    async def put(self, name: str, data: bytes) -> None:
        def put() -> None:
            (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (partial := path.with_name(f".{uuid.uuid4().hex}")).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)

        with self._outages():
            await asyncio.to_thread(put)

    async def names_under(self, folder: str) -> list[str]:
        with self._outages():
            paths = await asyncio.to_thread(lambda: list((self._folder / folder).glob("[!.]*")))
        return [f"{folder}/{path.name}" for path in paths]

    async def delete(self, name: str) -> bool:
        def delete() -> bool:
            # A link may lead out.
            path = Path(os.path.realpath(self._folder / name))
            if is_there := path.is_relative_to(self._folder) and path.is_file():
                path.unlink()
            return is_there

        with self._outages():
            return await asyncio.to_thread(delete)

    async def delete_under(self, folder: str) -> None:
        with self._outages(), contextlib.suppress(FileNotFoundError):
            await asyncio.to_thread(shutil.rmtree, self._folder / folder)

    @contextlib.contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise (StoreRefused if isinstance(error, PermissionError) else StoreDown)(
                f"the folder of REDRAFT_DOCUMENT_STORE fails: {error.strerror}"
            ) from None


class _S3(Store):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        # The last file that was read. `_why_refused` tests the login on it.
        self._readable = _PROBE
        try:
            from obstore.store import S3Store
        except ImportError:
            raise SetupError("an s3:// store needs an extra: pip install 'redraft[s3]'") from None
        with standard_variables():
            endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
            self._bucket: Any = S3Store(
                self._url.netloc,
                prefix="/".join(self._root) or None,
                client_options={"allow_http": endpoint.startswith("http://"), "timeout": "10m"},
                retry_config={"max_retries": 3},
            )

    async def get(self, name: str, max_bytes: int) -> bytes:
        from obstore.exceptions import PermissionDeniedError

        with self._outages():
            try:
                found = await self._bucket.get_async(name)
            except FileNotFoundError as error:
                if "NoSuchBucket" in str(error):
                    raise
                raise Unreadable(_MISSING + _PLUS * ("+" in name)) from None
            except PermissionDeniedError:
                raise Unreadable(await self._why_refused() + _PLUS * ("+" in name)) from None
            self._readable = name
            if found.meta["size"] > max_bytes:
                raise file_too_large(max_bytes)
            return bytes(await found.bytes_async())

    async def _why_refused(self) -> str:
        """Raises `StoreRefused` unless something shows that the login works."""
        with contextlib.suppress(StoreRefused):
            await self.names_under(_PROBE)
            return _FORBIDDEN
        # To a login that may not list, S3 says of a missing file that it is forbidden.
        with contextlib.suppress(StoreDown), self._outages():
            await self._bucket.head_async(self._readable)
            return _MISSING_OR_FORBIDDEN
        with contextlib.suppress(StoreRefused):
            await self.put(_PROBE, b"")
            with self._outages():
                await self._bucket.head_async(_PROBE)
            return _MISSING_OR_FORBIDDEN
        raise StoreRefused(
            "the bucket of REDRAFT_DOCUMENT_STORE refuses a file and its listing: check the AWS_ "
            "variables, and allow s3:ListBucket, without which a missing file looks forbidden"
        )

    async def put(self, name: str, data: bytes) -> None:
        with self._outages():
            # An upload in parts that is cut short stays in the bucket, unseen and billed.
            await self._bucket.put_async(name, data, use_multipart=False)

    async def names_under(self, folder: str) -> list[str]:
        with self._outages():
            return [each["path"] for each in await self._bucket.list(folder).collect_async()]

    async def delete(self, name: str) -> bool:
        with self._outages(), contextlib.suppress(FileNotFoundError):
            await self._bucket.head_async(name)
            await self._bucket.delete_async(name)
            return True
        return False

    async def delete_under(self, folder: str) -> None:
        names = await self.names_under(folder)
        with self._outages():
            for name in names:
                await self._bucket.delete_async(name)

    @contextlib.contextmanager
    def _outages(self) -> Iterator[None]:
        from obstore.exceptions import BaseError, PermissionDeniedError

        try:
            yield
        except StoreDown:
            raise
        except (BaseError, OSError) as error:
            # A refused listing has no error class of its own.
            is_refused = isinstance(error, PermissionDeniedError) or "403 Forbidden" in str(error)
            # Its text names the file, and may hold a signature.
            raise (StoreRefused if is_refused else StoreDown)(
                f"the bucket of REDRAFT_DOCUMENT_STORE fails ({type(error).__name__}): "
                "check its name, and the AWS_ variables"
            ) from None
