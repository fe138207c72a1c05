"""Commands for the hierarchies."""

from typing import Any

import click

import daskcluster as dc
from daskcluster.cli import options, session

_LINKAGES = ["ward", "complete", "average", "single", "weighted", "centroid", "median"]

_tree = options.together(
    click.option("-k", "--n-clusters", type=int, help="The number of clusters."),
    click.option("--distance-threshold", type=float, help="Instead of -k: cut the tree at this height."),
    click.option("--metric", default="euclidean", metavar="NAME", help="A symmetric distance, or precomputed."),
    click.option("--p", type=float, help="The power of the minkowski distance."),
    click.option("--max-leaves", default=20_000, help="More rows than this are summarised."),
)


def _fit_tree(kind: Any, shared: dict[str, Any], **parameters: Any) -> None:
    parameters |= {name: shared[name] for name in ("n_clusters", "distance_threshold", "metric", "p", "max_leaves")}
    if (shared["n_clusters"] is None) == (shared["distance_threshold"] is None):
        raise click.UsageError("give exactly one of -k and --distance-threshold")
    session.fit(kind(**parameters), shared, _describe, arrays=_leaves)


def _describe(model: Any) -> dict[str, Any]:
    if not hasattr(model, "linkage_matrix_"):
        return {"tree": "none, since the rows do not fit in memory", "exact": True}
    leaves = "rows" if model.exact_ else "micro-clusters"
    return {"tree": f"over {model.n_leaves_:,} {leaves}", "exact": model.exact_}


def _leaves(model: Any, _: Any) -> dict[str, Any]:
    """With these, the result can be cut again."""
    return {"leaves": model.leaves_} if hasattr(model, "leaves_") else {}


@click.command()
@click.option("--linkage", type=click.Choice(_LINKAGES), default="ward", help="The distance between clusters.")
@_tree
@options.method
def agglomerative(linkage: str, **shared: Any) -> None:
    """Merge the closest clusters (AGNES); exact up to --max-leaves rows."""
    _fit_tree(dc.AgglomerativeClustering, shared, linkage=linkage)


@click.command()
@_tree
@options.method
def divisive(**shared: Any) -> None:
    """Split the widest clusters (DIANA); exact up to --max-leaves rows."""
    _fit_tree(dc.DivisiveClustering, shared)


@click.command("bisecting-kmeans")
@options.n_clusters
@click.option(
    "--strategy",
    type=click.Choice(["biggest_inertia", "largest_cluster"]),
    default="biggest_inertia",
    help="Which cluster to split next.",
)
@click.option("--init", type=click.Choice(["k-means++", "random"]), default="random")
@click.option("--n-init", default=1, help="Tries at each split.")
@click.option("--n-trees", default=3, help="Trees to grow on the sample.")
@click.option("--max-iter", default=300, help="The most passes over all the rows.")
@click.option("--tol", default=1e-4, help="Zero runs until no label changes.")
@options.method
def bisecting_kmeans(strategy: str, **shared: Any) -> None:
    """Split clusters in two by k-means until there are enough."""
    parameters = {name: shared[name] for name in ("n_clusters", "init", "n_init", "n_trees", "max_iter", "tol")}
    model = dc.BisectingKMeans(bisecting_strategy=strategy, **parameters)
    session.fit(model, shared, lambda m: {"inertia": m.inertia_, "iterations": m.n_iter_, "exact": True})


COMMANDS = (agglomerative, divisive, bisecting_kmeans)
