"""The command that draws a result."""

import os
from typing import Any

import click

import daskcluster as dc
from daskcluster.cli import options, report, session

# Each format's own field for the program that wrote it, by which an earlier picture is known.
_SIGNED_IN = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
_SIGNATURE = "daskcluster plot"


def _numbers(context: Any, option: Any, text: str | None) -> list[float] | None:
    parts = options.comma_separated(context, option, text)
    return None if parts is None else [click.FLOAT(part, option, context) for part in parts]


@click.command()
@click.argument("result")
@click.option("--data", metavar="DATA", help="What was clustered. A map does not need it.")
@click.option("--out", metavar="PICTURE.png", required=True, help="Where to write: .png, .svg or .pdf.")
@options.overwrite
@click.option("--kind", type=click.Choice(["auto", "map", "points"]), default="auto", help="A cube gets a map.")
@click.option("--bins", type=click.IntRange(min=1), help="Pixels along the longer side.  [default: up to 800]")
@click.option("--extent", metavar="LEFT,RIGHT,BOTTOM,TOP", callback=_numbers, help="Show only these points.")
@click.option("--layer", type=click.IntRange(min=0), default=0, help="Which map, if the labels have several.")
@options.reading
@options.running
def plot(result: str, kind: str, bins: int | None, extent: Any, layer: int, **shared: Any) -> None:
    """Draw a RESULT: a map for a cube, and otherwise all the rows as binned points."""
    from daskcluster.extras import require

    storage, out = shared["storage_options"], shared["out"]
    if (suffix := os.path.splitext(out)[1].lower()) not in _SIGNED_IN:
        raise click.UsageError("--out must end in .png, .svg or .pdf")
    figure = require("matplotlib.figure", "plotting").Figure((9, 6), dpi=200, layout="constrained")
    with session.output_file(out, _is_ours, shared, result) as file, session.running(shared):
        data = _data(result, kind, shared)
        ax = dc.plot.clusters(
            data,
            result,
            kind=kind,
            bins=bins,
            extent=extent,
            layer=layer,
            ax=figure.subplots(),
            storage_options=storage,
        )
        figure.savefig(file, format=suffix[1:], bbox_inches="tight", metadata={_SIGNED_IN[suffix]: _SIGNATURE})
    report.show({"shows": ax.get_title(), "picture": out}, shared)


def _is_ours(file: Any) -> bool:
    start = file.read(2**16)
    file.seek(max(file.size - 2**16, 0))
    return _SIGNATURE.encode() in start + file.read()


def _data(result: str, kind: str, shared: dict[str, Any]) -> Any:
    """With the features and the scaling of the result's model, unless `--columns` chooses others."""
    from daskcluster.storage.opening import open_labels

    storage = shared["storage_options"]
    if not shared["data"] or (kind != "points" and len(open_labels(result, storage)[0].shape) > 1):
        return None
    try:
        model = dc.load(result, storage_options=storage)
    except ValueError:  # labels alone
        return session.open_input(shared)
    data = session.open_input(shared | {"standardize": shared["standardize"] or model.mean_ is not None})
    if shared["columns"] or not hasattr(model, "feature_names_in_"):
        return data
    return data.matching(list(model.feature_names_in_))


COMMANDS = (plot,)
