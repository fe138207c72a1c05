"""Options that commands share, in groups."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    """One decorator that lists the options in this order."""

    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def comma_separated(_: Any, __: Any, text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]


def axes(context: Any, option: Any, text: str | None) -> list[int | str] | None:
    parts = comma_separated(context, option, text)
    return None if parts is None else [int(p) if p.removeprefix("-").isdigit() else p for p in parts if p]


def _json_object(_: Any, __: Any, text: str | None) -> dict | None:
    if text is None:
        return None
    try:
        return dict(json.loads(Path(text[1:]).read_text() if text.startswith("@") else text))
    except (ValueError, TypeError):
        # It may hold a secret, so it is not echoed.
        raise click.BadParameter("it must be a JSON object, or @ and the path of a file that holds one") from None


_seconds = click.FloatRange(min=0, min_open=True)

reading = together(
    click.option("--component", metavar="NAME", help="The array to take from a group."),
    click.option("--feature-axis", metavar="AXES", callback=axes, help="Names or numbers, with commas."),
    click.option("--columns", metavar="NAMES", callback=comma_separated, help="The features, with commas."),
    click.option("--mask", metavar="PATH|COLUMN", help="Leave out rows where this is false."),
    click.option("--missing", type=click.Choice(["raise", "skip"]), default="raise", help="Rows with NaN."),
    click.option("--nodata", type=float, help="Leave out rows with this stored value."),
    click.option("--standardize", is_flag=True, help="Scale features to zero mean and unit variance."),
)
running_here = together(
    click.option("--storage-options", metavar="JSON|@FILE", callback=_json_object, help="For URLs; see fsspec."),
    click.option("--memory-limit", metavar="SIZE", help="For each process, such as 4GB."),
    click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON."),
    click.option("--quiet", "-q", is_flag=True, help="Show no progress."),
)
running = together(
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    click.option("--scheduler-file", metavar="PATH", help="Run on the cluster that this file describes."),
    click.option("--wait", metavar="SECONDS", type=_seconds, help="For a cluster.  [default: 15; mid-job, 300]"),
    click.option("--workers", type=click.IntRange(min=1), help="Run on this many local worker processes."),
    click.option("--scratch", metavar="PATH", help="A shared folder or URL.  [default: beside the output]"),
    running_here,
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace an earlier output.")
result = together(click.option("--out", metavar="RESULT.zarr", required=True, help="Where to write."), overwrite)
weights = click.option("--weights", metavar="PATH|COLUMN", help="A weight for each row.")
seed = click.option("--seed", type=click.IntRange(min=0), default=0, help="For every random choice.")
n_clusters = click.option("-k", "--n-clusters", type=int, required=True, help="The number of clusters.")

method = together(click.argument("data"), result, reading, weights, seed, running)
"""Everything that `session.fit` takes."""
