"""Commands for the density methods."""

from typing import Any

import click

import daskcluster as dc
from daskcluster.cli import options, session

_distance = options.together(
    click.option("--metric", default="euclidean", help="Such as manhattan, cosine, or haversine_km for degrees."),
    click.option("--p", type=float, help="The power of the minkowski distance.  [default: 2]"),
)
_keep_rows = click.option("--keep-rows", is_flag=True, help="Store the rows in the result too, for `predict`.")


def _eps(_: Any, __: Any, text: str) -> float | None:
    try:
        return None if text == "auto" else float(text)
    except ValueError:
        raise click.BadParameter(f"it must be a number or auto, not {text!r}") from None


def _arrays(keep_rows: bool, *names: str) -> Any:
    """`load` finds each of these as the model's attribute."""
    names += ("fitted_rows",) * keep_rows
    return lambda model, _: {name: getattr(model, f"{name}_") for name in names}


@click.command()
@click.option("--eps", required=True, metavar="DISTANCE|auto", callback=_eps, help="The reach of a neighbourhood.")
@click.option("--min-samples", default=5, help="Rows within eps of a core row, itself included.")
@_distance
@_keep_rows
@options.method
def dbscan(eps: float | None, min_samples: int, metric: str, p: float | None, keep_rows: bool, **shared: Any) -> None:
    """Exact DBSCAN: dense regions of any shape, and noise."""
    if eps is None and shared["weights"]:
        raise click.UsageError("--eps auto counts rows, not their weights: with --weights, give --eps a number")

    def choose(model: Any, data: Any) -> None:
        chosen = (
            eps
            if eps is not None
            else dc.choose_eps(data, min_samples, metric=metric, p=p, random_state=shared["seed"])
        )
        model.set_params(eps=chosen)

    session.fit(
        dc.DBSCAN(min_samples=min_samples, metric=metric, p=p),
        shared,
        lambda m: {"eps": m.eps, "core_rows": m.n_core_samples_, "exact": True},
        arrays=_arrays(keep_rows, "core_mask"),
        before=choose,
    )


@click.command("density-peaks")
@click.option("-k", "--n-clusters", type=int, help="[default: by the thresholds, or the centres that stand out]")
@click.option("--density", type=click.Choice(["cutoff", "gaussian", "knn"]), default="cutoff")
@click.option("--cutoff", type=float, help="[default: 2% of the rows as neighbours, but at most 200]")
@click.option("--truncate", default=3.0, help="Where the gaussian density stops, in cutoffs.")
@click.option("--n-neighbors", default=30, help="For the knn density.")
@click.option("--min-density", type=float, help="For a centre. Sparser rows with --min-delta are outliers.")
@click.option("--min-delta", type=float, help="A centre's least distance to a denser row.")
@click.option("--assign", type=click.Choice(["denser", "center"]), default="denser", help="Whose label a row takes.")
@_distance
@_keep_rows
@options.method
def density_peaks(keep_rows: bool, **shared: Any) -> None:
    """Exact density peaks: clusters around rows far from any denser row."""
    model = dc.DensityPeaks()
    model.set_params(**{name: shared[name] for name in model.get_params() if name in shared})

    def describe(fitted: Any) -> dict[str, Any]:
        cutoff = {} if fitted.cutoff_ is None else {"cutoff": fitted.cutoff_}
        return {**cutoff, "center_rows": fitted.center_indices_.tolist(), "exact": True}

    session.fit(model, shared, describe, arrays=_arrays(keep_rows, "density", "delta"))


COMMANDS = (dbscan, density_peaks)
