"""A folder or URL, in a form that means the same on every worker."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import fsspec
from zarr.storage import FsspecStore, LocalStore

from daskcluster.extras import require
from daskcluster.secrets import accessing, redacted


@dataclass(frozen=True, repr=False)
class Location:
    url: str
    """An absolute path, or a URL."""
    options: dict[str, Any] | None = None

    @classmethod
    def of(cls, path: str | os.PathLike, storage_options: dict[str, Any] | None = None) -> "Location":
        url = os.fspath(path).removeprefix("file://")
        if "://" not in url:
            return cls(os.path.realpath(os.path.expanduser(url)))
        if url.startswith("s3://"):
            require("s3fs", "reading and writing s3:// URLs")
            if redacted(url.partition("?")[0]) != url.partition("?")[0]:
                raise ValueError("an s3:// URL cannot carry credentials: use storage_options (--storage-options)")
        return cls(url.rstrip("/"), storage_options)

    def __str__(self) -> str:
        """Without the password or the signed query that a URL may carry."""
        return self.url if self.is_local else redacted(self.url)

    def __truediv__(self, name: str) -> "Location":
        return replace(self, url=f"{self.url}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def name(self) -> str:
        return os.path.basename(self.url)

    @property
    def parent(self) -> "Location":
        return replace(self, url=os.path.dirname(self.url))

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place, or inside it."""
        return f"{other.url}{os.sep}".startswith(f"{self.url}{os.sep}")

    def files(self) -> tuple[Any, str]:
        """The fsspec file system, and the path within it."""
        return fsspec.url_to_fs(self.url, **self._settings)

    @property
    def _settings(self) -> dict[str, Any]:
        """A remembered listing would hide what other processes have written since."""
        return {"use_listings_cache": False, **(self.options or {})}

    def store(self, *, read_only: bool = True) -> Any:
        if self.is_local:
            return LocalStore(self.url, read_only=read_only)
        with self.accessing("open"):
            return _RemoteStore.from_url(self.url, storage_options=self._settings, read_only=read_only)

    def accessing(self, verb: str) -> AbstractContextManager[None]:
        return accessing(f"{verb} {self}", self.options)


class _RemoteStore(FsspecStore):
    """Providers' errors quote URLs and keys, and would carry them into tracebacks and workers' logs."""

    def __repr__(self) -> str:
        return redacted(self.fs.unstrip_protocol(self.path))

    async def get(self, *args: Any, **kwargs: Any) -> Any:
        with accessing(f"read {self!r}", self.fs.storage_options):
            return await super().get(*args, **kwargs)

    async def set(self, *args: Any, **kwargs: Any) -> None:
        with accessing(f"write {self!r}", self.fs.storage_options):
            await super().set(*args, **kwargs)
