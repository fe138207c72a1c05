"""Single files: opened by a task that may not see them, and written beside their place."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from daskcluster.storage.location import Location


def suffix_of(location: Location) -> str:
    return os.path.splitext(str(location))[1].lower()


def open_file(location: Location) -> Any:
    """For reading, or None if there is none."""
    with location.accessing("read"), contextlib.suppress(FileNotFoundError, IsADirectoryError):
        files, name = location.files()
        return files.open(name, "rb", cache_type="none")
    return None


@contextlib.contextmanager
def reopened(location: Location, size: int) -> Iterator[Any]:
    """A file that had `size` bytes when the client opened it."""
    file = open_file(location)
    if file is None:
        raise FileNotFoundError(
            f"a worker cannot see {location}: it must stay in place, on storage that every worker "
            "shares (the same mounted path, or a URL)"
        )
    with file:
        if file.size != size:
            raise OSError(f"{location} changed from {size:,} to {file.size:,} bytes while it was in use")
        yield file


def check_apart(output: Location, *inputs: Location) -> None:
    for given in inputs:
        if output.holds(given) or given.holds(output):
            raise ValueError(f"writing {output} would change the input {given}: choose another place")


@contextlib.contextmanager
def publishing_file(location: Location, overwrite: bool, is_ours: Callable[[Any], bool]) -> Iterator[Any]:
    """Yield a file to write, which takes `location` only when whole. `is_ours(file)` judges what is there."""
    _check_replaceable(location, overwrite, is_ours)
    files, name = location.files()
    _, draft = (location.parent / f".{location.name}.partial-{uuid.uuid4().hex[:12]}").files()
    if location.is_local:
        os.makedirs(location.parent.url, exist_ok=True)
    try:
        with location.accessing("write"):
            file = files.open(draft, "wb")
        with file:
            yield file
            with location.accessing("write"):
                file.close()
        _check_replaceable(location, overwrite, is_ours)
        with location.accessing("write"):
            (os.replace if location.is_local else files.cp_file)(draft, name)
    finally:
        with contextlib.suppress(OSError), location.accessing("remove"):
            files.rm_file(draft)


def _check_replaceable(location: Location, overwrite: bool, is_ours: Callable[[Any], bool]) -> None:
    with location.accessing("write"):
        files, name = location.files()
        files.invalidate_cache()
        if not files.exists(name):
            return
        replaceable = files.isfile(name)
        if replaceable:
            with files.open(name, "rb") as file:
                replaceable = is_ours(file)
    if not replaceable:
        raise FileExistsError(f"{location} exists and daskcluster did not write it, so it will not be replaced")
    if not overwrite:
        raise FileExistsError(f"{location} exists: to replace it, give overwrite=True or --overwrite")
