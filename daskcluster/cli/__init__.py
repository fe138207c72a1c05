"""The `daskcluster` command. Its modules import the library only when a command runs, so that help is quick."""

import gc
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

import daskcluster
from daskcluster.cli import affinity, centroid, demo, density, hierarchy, mixtures, plot, predict, scores, tables
from daskcluster.secrets import redacted

# What a user's mistake raises. Anything else is a fault of ours, and keeps its traceback.
_MISTAKES = (ValueError, TypeError, OSError, MemoryError, ImportError)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(daskcluster.__version__)
def command() -> None:
    """Cluster zarr data of any size, on this machine's threads or on a Dask cluster."""


for _module in (centroid, mixtures, density, affinity, hierarchy, predict, scores, plot, tables, demo):
    for _command in _module.COMMANDS:
        command.add_command(_command)


def program() -> None:
    """`main`, as a process of its own. Importing the libraries makes a million objects that are never garbage."""
    gc.set_threshold(50_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def main(arguments: list[str] | None = None) -> int:
    """Run the command and return its exit status. A mistake is one line on stderr."""
    with _termination_as_interrupt() as received:
        status = _run(arguments)
        if status:
            gc.collect()  # scratch goes with its last reference, which a traceback's cycle may hold
    return 128 + received[0] if received else status


def _run(arguments: list[str] | None) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return command.main(arguments, "daskcluster", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except click.Abort:
        return _fail("interrupted", 128 + signal.SIGINT)
    except _MISTAKES as error:
        return _fail(str(error) or type(error).__name__, 1)


@contextmanager
def _termination_as_interrupt() -> Iterator[list[int]]:
    """Container runtimes and batch systems stop a job with SIGTERM. Yield the list of signals received."""
    received: list[int] = []

    def interrupt(number: int, _: Any) -> None:
        received.append(number)
        if len(received) == 1:  # a repeat must not cut the clearing up short
            raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, before)


def _fail(message: str, status: int) -> int:
    print("Error:", *redacted(message).split(), file=sys.stderr)
    return status


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print("Warning:", redacted(str(message)), file=sys.stderr)
