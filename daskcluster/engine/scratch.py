"""Temporary objects that the client and every worker can reach, in a folder or at a URL."""

import contextlib
import os
import tempfile
import uuid
import weakref
from typing import Any

import dask
import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem

_MARK = "in-use"


class Scratch:
    """A private folder of raw arrays. It goes with this object's last reference on the client, or at exit.

    Copies sent to tasks do not own it, so a lazy result must keep the original in its graph.
    """

    def __init__(self) -> None:
        base = dask.config.get("daskcluster.scratch", None) or dask.config.get("temporary-directory", None)
        options = dask.config.get("daskcluster.scratch-options", None) or {}
        self._files, base = fsspec.url_to_fs(os.fspath(base or tempfile.gettempdir()), **options)
        self._local = isinstance(self._files, LocalFileSystem)
        self.path = f"{base.rstrip('/')}/.daskcluster-scratch-{uuid.uuid4().hex}"
        if self._local:
            os.makedirs(self.path, mode=0o700)
        weakref.finalize(self, _remove, self._files, self.path, os.getpid())
        self._files.pipe_file(f"{self.path}/{_MARK}", b"")

    def write(self, name: str, *arrays: np.ndarray) -> None:
        """Store the arrays' bytes end to end. It is atomic, and safe to repeat."""
        self._check_visible()
        target = f"{self.path}/{name}"
        draft = f"{target}.{uuid.uuid4().hex}" if self._local else target
        with self._files.open(draft, "wb") as file:
            for array in arrays:
                file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        if self._local:
            os.replace(draft, target)

    def read(self, name: str, dtype: Any, count: int, offset: int = 0) -> np.ndarray:
        """`count` read-only elements, from `offset` bytes into an object."""
        size = count * np.dtype(dtype).itemsize
        try:
            raw = self._files.cat_file(f"{self.path}/{name}", start=offset, end=offset + size) if size else b""
        except FileNotFoundError:
            self._check_visible()
            raise
        return np.frombuffer(raw, dtype, count)

    def _check_visible(self) -> None:
        if not self._files.exists(f"{self.path}/{_MARK}"):
            raise FileNotFoundError(
                f"a worker cannot see the scratch folder {self.path}: set daskcluster.scratch (--scratch) "
                "to a folder or URL that every worker shares"
            )


def _remove(files: Any, path: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        with contextlib.suppress(OSError):
            files.rm(path, recursive=True)
