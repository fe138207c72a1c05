"""The `daskcluster` command. Its modules import the library only when a command runs, so that help is quick."""

import sys
import warnings
from typing import Any

import click

import daskcluster
from daskcluster.cli import affinity, centroid, demo, density, hierarchy, mixtures, plot, predict, scores, tables

# What a user's mistake raises. Anything else is a fault of ours, and keeps its traceback.
_MISTAKES = (ValueError, TypeError, OSError, MemoryError, ImportError)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(daskcluster.__version__)
def command() -> None:
    """Cluster zarr data of any size, on this machine's threads or on a Dask cluster."""


for _module in (centroid, mixtures, density, affinity, hierarchy, predict, scores, plot, tables, demo):
    for _command in _module.COMMANDS:
        command.add_command(_command)


def main(arguments: list[str] | None = None) -> int:
    """Run the command and return its exit status. A mistake is one line on stderr."""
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
        return _fail("interrupted", 130)
    except _MISTAKES as error:
        return _fail(str(error), 1)


def _fail(message: str, status: int) -> int:
    print("Error:", *message.split(), file=sys.stderr)
    return status


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print("Warning:", message, file=sys.stderr)
