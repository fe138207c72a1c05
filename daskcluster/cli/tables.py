"""Commands that bring tables in, and take labels out as tables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

import daskcluster as dc
from daskcluster.cli import options, report


def _delimiter(_: Any, __: Any, text: str | None) -> str | None:
    return "\t" if text in ("tab", r"\t") else text


_csv = options.together(
    click.option("--delimiter", metavar="TEXT", callback=_delimiter, help="Of CSV cells, or 'tab'.  [default: found]"),
    click.option("--header/--no-header", default=None, help="Whether the first row has names.  [default: found]"),
    click.option("--skip-rows", type=click.IntRange(min=0), help="Lines above the header.  [default: found]"),
    click.option("--encoding", type=click.Choice(["utf-8", "utf-16", "latin-1"]), default="utf-8"),
)
_keep = click.option(
    "--keep", metavar="NAMES", callback=options.comma_separated, help="Columns to copy as they are, with commas."
)
_here = options.together(options.overwrite, options.running_here)


@contextmanager
def _running(given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Apply the settings, and yield the options that are the function's own."""
    import dask

    settings = {"daskcluster.memory-limit": given["memory_limit"]} if given["memory_limit"] else {}
    own = {name: value for name, value in given.items() if name not in ("memory_limit", "as_json", "quiet")}
    with dask.config.set(settings), dc.show_progress(not given["quiet"]):
        yield own | {"keep": given["keep"] or ()}


@click.command()
@click.argument("source")
@click.argument("out", metavar="DATA.zarr")
@click.option("--columns", metavar="NAMES", callback=options.comma_separated, help="The features.  [default: all]")
@_keep
@click.option("--feature-axis", metavar="AXES", callback=options.axes, help="Of a .npy cube: numbers, with commas.")
@click.option("--dtype", type=click.Choice(["float16", "float32", "float64"]), help="Round the features to this.")
@click.option("--decimal", type=click.Choice([".", ","]), default=".", help="The decimal mark in CSV.")
@_csv
@_here
def convert(source: str, out: str, **given: Any) -> None:
    """Rewrite a CSV, Parquet or .npy SOURCE as zarr."""
    with _running(given) as own:
        summary = dc.convert(source, out, **own)
    report.show({name: value for name, value in summary.items() if value or given["as_json"]} | {"data": out}, given)


@click.command()
@click.argument("result")
@click.argument("out", metavar="TABLE.parquet|TABLE.csv")
@click.option("--data", metavar="DATA", help="The CSV, Parquet or zarr that has the columns to keep.")
@_keep
@click.option("--verbatim", is_flag=True, help="In CSV, put no apostrophe before text that looks like a formula.")
@_csv
@_here
def export(result: str, out: str, **given: Any) -> None:
    """Write a RESULT's labels as a table, beside your own columns."""
    with _running(given) as own:
        summary = dc.export(result, out, **own)
    report.show(summary | {"table": out}, given)


COMMANDS = (convert, export)
