"""Commands for the k-means family."""

from typing import Any

import click

import daskcluster as dc
from daskcluster.cli import options, session

_means = options.together(
    options.n_clusters,
    click.option("--init", type=click.Choice(["k-means||", "k-means++", "random"]), default="k-means||"),
    click.option("--n-init", type=int, help="Starts to try.  [default: 1; more for random]"),
    click.option("--metric", type=click.Choice(["euclidean", "cosine"]), default="euclidean"),
)


@click.command()
@_means
@click.option("--max-iter", default=300, help="The most iterations on all the rows.")
@click.option("--tol", default=1e-4, help="Zero runs until no label changes.")
@options.method
def kmeans(
    n_clusters: int, init: str, n_init: int | None, metric: str, max_iter: int, tol: float, **shared: Any
) -> None:
    """K-means on all the rows."""
    starts = "auto" if n_init is None else n_init
    model = dc.KMeans(n_clusters, init=init, n_init=starts, metric=metric, max_iter=max_iter, tol=tol)
    session.fit(model, shared, lambda m: {"inertia": m.inertia_, "iterations": m.n_iter_, "exact": True})


@click.command("minibatch-kmeans")
@_means
@click.option("--batch-size", default=1024, help="Rows in a step.")
@click.option("--max-iter", default=100, help="Stop once the batches add up to this many times the rows.")
@options.method
def minibatch_kmeans(
    n_clusters: int, init: str, n_init: int | None, metric: str, batch_size: int, max_iter: int, **shared: Any
) -> None:
    """Approximate k-means from random batches."""
    starts = "auto" if n_init is None else n_init
    model = dc.MiniBatchKMeans(
        n_clusters, init=init, n_init=starts, metric=metric, batch_size=batch_size, max_iter=max_iter
    )
    session.fit(model, shared, lambda m: {"inertia": m.inertia_, "steps": m.n_steps_, "exact": False})


COMMANDS = (kmeans, minibatch_kmeans)
