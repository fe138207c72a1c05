"""A folder or URL, in a form that means the same on every worker."""

import os
import re
from dataclasses import dataclass, replace
from typing import Any

import fsspec
from zarr.storage import FsspecStore, LocalStore

from daskcluster.extras import require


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
        return cls(url.rstrip("/"), storage_options)

    def __str__(self) -> str:
        """Without the password or the signed query that a URL may carry."""
        return self.url if self.is_local else re.sub(r"(?<=://)[^/]*@|\?.*", "", self.url)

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
        return fsspec.url_to_fs(self.url, **(self.options or {}))

    def store(self, *, read_only: bool = True) -> Any:
        if self.is_local:
            return LocalStore(self.url, read_only=read_only)
        return FsspecStore.from_url(self.url, storage_options=self.options, read_only=read_only)
