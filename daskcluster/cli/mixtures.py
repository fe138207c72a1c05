"""Commands for Gaussian mixtures, k-medoids and k-medians."""

from typing import Any

import click

import daskcluster as dc
from daskcluster.cli import options, session


@click.command("gaussian-mixture")
@click.option("-k", "--n-components", type=int, required=True, help="The number of components.")
@click.option("--covariance-type", type=click.Choice(["full", "tied", "diag", "spherical"]), default="full")
@click.option("--reg-covar", default=1e-6, help="Added to each variance.")
@click.option("--n-init", default=1, help="Starts to try.")
@click.option("--max-iter", default=100, help="The most iterations on all the rows.")
@click.option("--tol", default=1e-3, help="Stop when the mean log-likelihood moves by less.")
@click.option("--probabilities", is_flag=True, help="Also store each row's probability for each component.")
@options.method
def gaussian_mixture(
    n_components: int,
    covariance_type: str,
    reg_covar: float,
    n_init: int,
    max_iter: int,
    tol: float,
    probabilities: bool,
    **shared: Any,
) -> None:
    """A mixture of Gaussians, by EM on all the rows."""
    model = dc.GaussianMixture(
        n_components, covariance_type=covariance_type, reg_covar=reg_covar, n_init=n_init, max_iter=max_iter, tol=tol
    )
    session.fit(
        model,
        shared,
        lambda m: {"log_likelihood": m.lower_bound_, "iterations": m.n_iter_, "converged": m.converged_, "exact": True},
        arrays=(lambda m, data: {"probabilities": m.predict_proba(data)}) if probabilities else None,
    )


@click.command()
@options.n_clusters
@click.option("--metric", default="euclidean", help="Any symmetric distance, or precomputed.")
@click.option("--p", type=float, help="The power of minkowski.")
@click.option("--sample-size", type=int, help="Exact up to this many rows.  [default: 5000, or 40 a medoid]")
@click.option("--max-iter", default=100, help="The most sweeps through the candidates.")
@options.method
def kmedoids(
    n_clusters: int, metric: str, p: float | None, sample_size: int | None, max_iter: int, **shared: Any
) -> None:
    """K-medoids: every centre is one of the rows."""
    model = dc.KMedoids(n_clusters, metric=metric, p=p, sample_size=sample_size, max_iter=max_iter)
    session.fit(
        model, shared, lambda m: {"medoids": m.medoid_indices_.tolist(), "inertia": m.inertia_, "exact": m.exact_}
    )


@click.command()
@options.n_clusters
@click.option("--init", type=click.Choice(["k-medoids", "random"]), default="k-medoids")
@click.option("--n-init", default=1, help="Starts to try.")
@click.option("--max-iter", default=300, help="The most iterations on all the rows.")
@click.option("--tol", default=1e-4, help="Zero runs until no centre moves.")
@options.method
def kmedians(n_clusters: int, init: str, n_init: int, max_iter: int, tol: float, **shared: Any) -> None:
    """K-medians on all the rows, under the Manhattan distance."""
    model = dc.KMedians(n_clusters, init=init, n_init=n_init, max_iter=max_iter, tol=tol)
    session.fit(model, shared, lambda m: {"inertia": m.inertia_, "iterations": m.n_iter_, "exact": True})


COMMANDS = (gaussian_mixture, kmedoids, kmedians)
