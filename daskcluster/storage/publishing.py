"""Outputs are written beside their place, and moved into it only when whole."""

import contextlib
import errno
import os
import shutil
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

import zarr

from daskcluster.engine.cluster import objections
from daskcluster.engine.scheduler import Scheduler
from daskcluster.secrets import redacted
from daskcluster.storage.from_zarr import open_node
from daskcluster.storage.location import Location

MARK = "daskcluster"
FORMAT_VERSION = 1
_UNFINISHED = ".daskcluster-unfinished"
"""Present in an object store's output while it is copied, so that what a crash leaves is known to be ours."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
    """Raise now what writing a result or a model to `path` would raise after a long fit.

    With a Dask client active, every worker must be able to write there too.
    """
    location = path if isinstance(path, Location) else Location.of(path, storage_options)
    _check_replaceable(location, overwrite)
    check_shared(location.parent, f"the output {location}")


def check_shared(folder: Location, what: str) -> None:
    """Raise unless this process, and every worker if there is a cluster, can write in the same `folder`."""
    while folder.is_local and not os.path.exists(folder.url):
        folder = folder.parent
    probe = folder / f".daskcluster-probe-{uuid.uuid4().hex[:12]}"
    with folder.accessing("write in"):
        files, name = probe.files()
        if folder.is_local:
            os.mkdir(name)
        files.pipe_file(f"{name}/client", b"")
    try:
        client = Scheduler().client
        failures = objections(client, _try_writing, probe) if client else {}
    finally:
        _remove(probe)
    for address, reason in failures.items():
        raise OSError(
            f"the worker {address} cannot use {what} ({reason}): it must be on storage that every worker "
            "shares (the same mounted path, or a URL)"
        )


def _try_writing(probe: Location) -> str | None:
    try:
        files, name = probe.files()
        files.info(f"{name}/client")
        files.pipe_file(f"{name}/{uuid.uuid4().hex}", b"")
    except FileNotFoundError:
        return "it does not see what was written there"
    except Exception as error:
        return redacted(str(error), probe.options)
    return None


def _check_replaceable(location: Location, overwrite: bool, kind: str = "result") -> None:
    # fsspec expands patterns when it removes objects, which could reach others than ours.
    if not location.is_local and (set("*?[") & set(location.url) or location.parent.is_local):
        raise ValueError(f"{location} cannot be an output: it needs a name inside a bucket, without *, ? or [")
    with location.accessing("write"):
        files, name = location.files()
        files.invalidate_cache()
        is_folder = files.isdir(name)
        if not files.exists(name) or (is_folder and not files.ls(name)):
            return
        unfinished = is_folder and files.exists(f"{name}/{_UNFINISHED}")
    found = read_mark(open_node(location), location) if is_folder else None
    # A converted table is somebody's data: a result never replaces one, nor it a result.
    replaceable = (found.get("kind") == "table") == (kind == "table") if found else unfinished
    if not replaceable:
        raise FileExistsError(f"{location} exists and is not a daskcluster {kind}, so it will not be replaced")
    if not overwrite:
        raise FileExistsError(f"{location} exists: to replace it, give overwrite=True or --overwrite")


@contextlib.contextmanager
def publishing(location: Location, overwrite: bool, kind: str = "result") -> Iterator[tuple[Any, Location]]:
    """Yield a new group and its temporary place. The caller's last act is to `mark` it."""
    _check_replaceable(location, overwrite, kind)
    draft = _beside(location, "partial")
    try:
        with warnings.catch_warnings():
            # xarray looks for consolidated metadata, and coordinates may be fixed-width text.
            warnings.filterwarnings("ignore", module="zarr")
            yield zarr.create_group(draft.store(read_only=False), zarr_format=3), draft
            zarr.consolidate_metadata(draft.store(read_only=False))
        _check_replaceable(location, overwrite, kind)
        if location.is_local:
            _swap(draft, location)
            return
    except BaseException as error:
        _discard(draft)
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            raise OSError(error.errno, f"cannot write {location}: {error.strerror}") from error
        raise
    _move_objects(draft, location)


def tidy_if_discarded(draft: Location) -> None:
    """For a task that has written to `draft`. Tasks outlive a failure, and may write after the draft's removal."""
    with draft.accessing("write"):
        files, name = draft.files()
        try:
            files.info(f"{name}/zarr.json")  # `exists` may say no on any error
        except FileNotFoundError:
            _remove(draft)


def _discard(draft: Location) -> None:
    """The root's metadata goes first, which tells late writers to clear up after themselves."""
    with contextlib.suppress(OSError), draft.accessing("remove"):
        files, name = draft.files()
        files.rm_file(f"{name}/zarr.json")
    _remove(draft)


def _beside(location: Location, purpose: str) -> Location:
    return location.parent / f".{location.name}.{purpose}-{uuid.uuid4().hex[:12]}"


def _remove(location: Location) -> None:
    if location.is_local:
        shutil.rmtree(location.url, ignore_errors=True)
        return
    with contextlib.suppress(OSError), location.accessing("remove"):
        files, name = location.files()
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


def _move_objects(draft: Location, location: Location) -> None:
    """Object stores cannot rename. The draft is whole by now, and stays until its copy is."""
    try:
        try:
            _copy_over(draft, location)
        except KeyboardInterrupt:  # the old result may be gone already, so the way out is forward
            _copy_over(draft, location)
            _discard(draft)
            raise
    except OSError as error:
        raise OSError(f"{error}; the new result is whole at {draft}") from None
    _discard(draft)


def _copy_over(draft: Location, location: Location) -> None:
    """Metadata goes first and comes back last, so no half-copy can be opened. It is safe to repeat."""
    with location.accessing("write"):
        (files, source), (_, target) = draft.files(), location.files()
        note = f"{target}/{_UNFINISHED}"
        files.pipe_file(note, f"The whole result is beside this one, in {draft.name}\n".encode())
        files.invalidate_cache()
        old, new = [name for name in files.find(target) if name != note], files.find(source)
        for name in reversed(_metadata(old)):
            files.rm_file(name)
        if _chunks(old):
            files.rm(_chunks(old))
        for names in (_chunks(new), *([name] for name in _metadata(new))):
            if names:
                files.copy(names, [target + name.removeprefix(source) for name in names])
        files.rm_file(note)


def _metadata(names: list[str]) -> list[str]:
    """Deepest first, so that the root's is last."""
    return sorted((name for name in names if name.endswith("/zarr.json")), key=len, reverse=True)


def _chunks(names: list[str]) -> list[str]:
    return [name for name in names if not name.endswith("/zarr.json")]
