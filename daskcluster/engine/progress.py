"""Progress on stderr: a bar for each pass, and notes between them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_shown = ContextVar("daskcluster_progress", default=False)


@contextmanager
def show_progress(enabled: bool = True) -> Iterator[None]:
    """Show, or hide, the progress of everything that daskcluster computes inside the `with` block."""
    token = _shown.set(enabled)
    try:
        yield
    finally:
        _shown.reset(token)


def is_shown() -> bool:
    return _shown.get()


def note(message: str) -> None:
    if is_shown():
        tqdm.write(message, file=sys.stderr)


@contextmanager
def bar(name: str, total: int, *, brief: bool) -> Iterator[Callable[..., object]]:
    """Yield a function that counts one ended task, or a given number. A `brief` pass shows only if it is slow."""
    layout = "{desc:<16}{percentage:3.0f}% {bar} {elapsed} taken, {remaining} left"
    with tqdm(
        desc=name, total=total, bar_format=layout, file=sys.stderr, delay=float(brief), disable=not is_shown()
    ) as shown:
        yield shown.update
