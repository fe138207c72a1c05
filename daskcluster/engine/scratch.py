"""Temporary objects that the client and every worker can reach, in a folder or at a URL."""

import concurrent.futures.thread  # noqa: F401  (so that its exit hook is registered before ours, and runs after)
import contextlib
import math
import os
import tempfile
import threading
import uuid
import weakref
from dataclasses import dataclass
from typing import Any

import dask
import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from daskcluster.kernels.values import frozen
from daskcluster.secrets import accessing

_MARK = "in-use"
_ADVICE = "daskcluster.scratch (--scratch) moves it"


class Scratch:
    """A private folder of raw arrays. It goes with this object's last reference on the client, or at exit.

    Copies sent to tasks do not own it, so a lazy result must keep the original in its graph.
    """

    def __init__(self) -> None:
        base = dask.config.get("daskcluster.scratch", None) or dask.config.get("temporary-directory", None)
        options = {"use_listings_cache": False, **(dask.config.get("daskcluster.scratch-options", None) or {})}
        with accessing("open the scratch folder", options, _ADVICE):
            self._files, base = fsspec.url_to_fs(os.fspath(base or tempfile.gettempdir()), **options)
        self._local = isinstance(self._files, LocalFileSystem)
        self.path = f"{base.rstrip('/')}/.daskcluster-scratch-{uuid.uuid4().hex}"
        remove = weakref.finalize(self, _remove, self._files, self.path, os.getpid())
        if not self._local:
            # Reaching a host needs thread pools, which Python stops before `atexit` runs. This is their own hook.
            threading._register_atexit(remove)  # type: ignore[attr-defined]
        with self._accessing("write in"):
            if self._local:
                os.makedirs(self.path, mode=0o700)
            self._files.pipe_file(f"{self.path}/{_MARK}", b"")

    def write(self, name: str, *arrays: np.ndarray) -> None:
        """Store the arrays' bytes end to end. It is atomic, and safe to repeat."""
        self._check_visible()
        target = f"{self.path}/{name}"
        draft = f"{target}.{uuid.uuid4().hex}" if self._local else target
        with self._accessing("write in"), self._files.open(draft, "wb") as file:
            for array in arrays:
                file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        if self._local:
            os.replace(draft, target)

    def read(self, name: str, dtype: Any, count: int, offset: int = 0) -> np.ndarray:
        """`count` read-only elements, from `offset` bytes into an object."""
        size = count * np.dtype(dtype).itemsize
        try:
            with self._accessing("read"):
                raw = self._files.cat_file(f"{self.path}/{name}", start=offset, end=offset + size) if size else b""
        except OSError:
            self._check_visible()
            raise
        return np.frombuffer(raw, dtype, count)

    def close(self) -> None:
        """Delete everything now."""
        _remove(self._files, self.path, os.getpid())

    def _accessing(self, verb: str) -> contextlib.AbstractContextManager[None]:
        return accessing(f"{verb} the scratch folder {self.path}", self._files.storage_options, _ADVICE)

    def _check_visible(self) -> None:
        with self._accessing("read"):
            visible = self._files.exists(f"{self.path}/{_MARK}")
        if not visible:
            raise FileNotFoundError(
                f"a worker cannot see the scratch folder {self.path}: set daskcluster.scratch (--scratch) "
                "to a folder or URL that every worker shares"
            )


def _remove(files: Any, path: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        with contextlib.suppress(Exception):  # each provider has its own kinds
            files.rm(path, recursive=True)


class MemoryScratch:
    """The same, for arrays that fit in memory and tasks that run in this process. It keeps them uncopied."""

    def __init__(self) -> None:
        self._objects: dict[str, list[np.ndarray]] = {}

    def write(self, name: str, *arrays: np.ndarray) -> None:
        self._objects[name] = [frozen(array).reshape(-1).view(np.uint8) for array in arrays]

    def read(self, name: str, dtype: Any, count: int, offset: int = 0) -> np.ndarray:
        """The elements must lie within one of the arrays that were written."""
        for raw in self._objects[name]:
            if offset < len(raw):
                return raw[offset : offset + count * np.dtype(dtype).itemsize].view(dtype)
            offset -= len(raw)
        return frozen(np.empty(0, dtype))

    def close(self) -> None:
        self._objects.clear()


AnyScratch = Scratch | MemoryScratch


@dataclass(frozen=True, repr=False)
class Saved:
    """Arrays in scratch, as a small value that one task returns and later tasks open."""

    name: str
    layout: tuple[tuple[np.dtype, tuple[int, ...]], ...]

    @classmethod
    def of(cls, scratch: AnyScratch, name: str, *arrays: np.ndarray) -> "Saved":
        scratch.write(name, *arrays)
        return cls(name, tuple((array.dtype, array.shape) for array in arrays))

    def __len__(self) -> int:
        """Of the first array."""
        return self.layout[0][1][0]

    def load(self, scratch: AnyScratch, most: int | None = None) -> list[np.ndarray]:
        """The arrays, read-only, or up to `most` rows of each."""
        arrays, offset = [], 0
        for dtype, (length, *tail) in self.layout:
            rows, width = length if most is None else min(length, most), math.prod(tail)
            arrays.append(scratch.read(self.name, dtype, rows * width, offset).reshape(rows, *tail))
            offset += length * width * dtype.itemsize
        return arrays
