"""A first run that needs no data."""

import os
import tempfile

import click

import daskcluster as dc
from daskcluster.cli.centroid import kmeans

_FEATURES, _CLUSTERS = 16, 12


@click.command()
@click.option("--rows", type=click.IntRange(min=_CLUSTERS), default=8_000_000, help="Rows to make.")
@click.option("--memory-limit", default="128MB", help="For the fit.")
@click.option("--keep", metavar="FOLDER", help="Keep the store and the result here.")
def demo(rows: int, memory_limit: str, keep: str | None) -> None:
    """Make a zarr store, and cluster it in less memory than it takes."""
    with tempfile.TemporaryDirectory(prefix="daskcluster-demo-") as temporary:
        store, out = (os.path.join(keep or temporary, name) for name in ("points.zarr", "result.zarr"))
        if os.path.exists(store):
            raise FileExistsError(f"{store} exists: give --keep another folder")
        points, _ = dc.datasets.make_blobs(rows, _FEATURES, centers=_CLUSTERS, random_state=0)
        click.echo(f"writing {rows:,} x {_FEATURES} rows ({points.nbytes / 1e6:,.0f} MB) to {store}", err=True)
        points.to_zarr(store)
        arguments = [store, "-k", str(_CLUSTERS), "--memory-limit", memory_limit, "--out", out]
        click.echo(f"$ daskcluster kmeans {' '.join(arguments)}", err=True)
        kmeans.main(arguments, standalone_mode=False)


COMMANDS = (demo,)
