"""Outputs are written beside their place, and moved into it only when whole."""

import contextlib
import os
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

import zarr

from daskcluster.storage.from_zarr import open_node
from daskcluster.storage.location import Location

MARK = "daskcluster"
FORMAT_VERSION = 1


def read_mark(node: Any, location: Location) -> dict[str, Any] | None:
    """What a finished daskcluster group says of itself; None for anything else."""
    mark = node.attrs.get(MARK) if isinstance(node, zarr.Group) else None
    if not isinstance(mark, dict) or "format" not in mark:
        return None
    if mark["format"] > FORMAT_VERSION:
        raise ValueError(
            f"{location} has format version {mark['format']}, and this daskcluster reads up to "
            f"{FORMAT_VERSION}: upgrade daskcluster"
        )
    return mark


def mark(group: Any, kind: str, **fields: Any) -> None:
    group.attrs[MARK] = {"format": FORMAT_VERSION, "kind": kind, **fields}


def check_output(path: Any, *, overwrite: bool = False, storage_options: dict | None = None) -> None:
    """Raise now what writing a result or a model to `path` would raise after a long fit."""
    location = path if isinstance(path, Location) else Location.of(path, storage_options)
    files, name = location.files()
    files.invalidate_cache()
    if not files.exists(name) or (files.isdir(name) and not files.ls(name)):
        return
    if not files.isdir(name) or read_mark(open_node(location), location) is None:
        raise FileExistsError(f"{location} exists and is not a daskcluster result, so it will not be replaced")
    if not overwrite:
        raise FileExistsError(f"{location} exists: to replace it, give overwrite=True or --overwrite")


@contextlib.contextmanager
def publishing(location: Location, overwrite: bool) -> Iterator[tuple[Any, Location]]:
    """Yield a new group and its temporary place. The caller's last act is to `mark` it."""
    check_output(location, overwrite=overwrite)
    draft = _beside(location, "partial")
    try:
        with warnings.catch_warnings():
            # xarray looks for consolidated metadata, and coordinates may be fixed-width text.
            warnings.filterwarnings("ignore", module="zarr")
            yield zarr.create_group(draft.store(read_only=False), zarr_format=3), draft
            zarr.consolidate_metadata(draft.store(read_only=False))
        check_output(location, overwrite=overwrite)
    except BaseException:
        _remove(draft)
        raise
    if location.is_local:
        _swap(draft, location)
    else:
        _copy_over(draft, location)


def _beside(location: Location, purpose: str) -> Location:
    return location.parent / f".{location.name}.{purpose}-{uuid.uuid4().hex[:12]}"


def _remove(location: Location) -> None:
    files, name = location.files()
    with contextlib.suppress(OSError):
        files.rm(name, recursive=True)


def _swap(draft: Location, location: Location) -> None:
    old = _beside(location, "replaced")
    try:
        if os.path.exists(location.url):
            os.rename(location.url, old.url)
        os.rename(draft.url, location.url)
    finally:
        if os.path.exists(old.url) and not os.path.exists(location.url):
            os.rename(old.url, location.url)
    _remove(old)


def _copy_over(draft: Location, location: Location) -> None:
    """Object stores cannot rename. Metadata goes first and comes back last, so no half-copy can be opened."""
    (files, source), (_, target) = draft.files(), location.files()
    files.invalidate_cache()
    old = files.find(target)
    for names in (*([name] for name in reversed(_metadata(old))), _chunks(old)):
        if names:
            files.rm(names)
    new = files.find(source)
    for names in (_chunks(new), *([name] for name in _metadata(new))):
        if names:
            files.copy(names, [target + name.removeprefix(source) for name in names])
    _remove(draft)


def _metadata(names: list[str]) -> list[str]:
    """Deepest first, so that the root's is last."""
    return sorted((name for name in names if name.endswith("/zarr.json")), key=len, reverse=True)


def _chunks(names: list[str]) -> list[str]:
    return [name for name in names if not name.endswith("/zarr.json")]
