"""Commands for the methods on a graph of similar rows."""

from typing import Any

import click

import daskcluster as dc
from daskcluster.cli import options, session


def _count_or_auto(_: Any, __: Any, text: str) -> int | str:
    try:
        return text if text == "auto" else int(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither an integer nor auto") from None


def _count(*names: str, **settings: Any) -> options.Decorator:
    return click.option(*names, metavar="N|auto", callback=_count_or_auto, **settings)


_graph = options.together(
    _count("--n-landmarks", default="auto", help="Nodes of the graph. More follow finer shapes."),
    _count("--n-neighbors", default="auto", help="Landmarks that each row is tied to."),
)


def _graph_summary(model: Any) -> dict[str, Any]:
    if getattr(model, "affinity", None) == "precomputed":
        return {"exact": model.exact_}
    width = {"neighbors": model.n_neighbors_} if model.gamma_ is None else {"gamma": model.gamma_}
    return {"landmarks": len(model.landmarks_), **width, "exact": model.exact_}


@click.command()
@_count("-k", "--n-clusters", required=True, help="The number of clusters, or auto for the eigengap's.")
@click.option("--max-clusters", default=20, help="The most that auto may choose.")
@click.option("--affinity", type=click.Choice(["nearest_neighbors", "rbf", "precomputed"]), default="nearest_neighbors")
@click.option("--gamma", type=float, help="Of the rbf kernel.  [default: from the data]")
@click.option("--laplacian", type=click.Choice(["random_walk", "symmetric", "unnormalized"]), default="random_walk")
@click.option("--assign-labels", type=click.Choice(["cosine", "kmeans", "discretize", "cluster_qr"]), default="cosine")
@_graph
@click.option("--embedding", is_flag=True, help="Also store each row's place in the embedding.")
@options.method
def spectral(embedding: bool, **shared: Any) -> None:
    """Spectral clustering: clusters of any shape, through landmarks."""
    model = dc.SpectralClustering()
    model.set_params(**{name: shared.pop(name) for name in model.get_params() if name in shared})

    def embedded(fitted: Any, data: Any) -> dict[str, Any]:
        return {"embedding": fitted.embedding_ if fitted.affinity == "precomputed" else fitted.transform(data)}

    def describe(fitted: Any) -> dict[str, Any]:
        return {"eigenvalues": fitted.eigenvalues_.tolist(), **_graph_summary(fitted)}

    session.fit(model, shared, describe, arrays=embedded if embedding else None)


@click.command()
@click.option("--labels", metavar="PATH|COLUMN", required=True, help="A class for each row, and -1 where unknown.")
@click.option("--alpha", type=float, help="Spread, so that neighbours may overrule a label; try 0.9.")
@_graph
@click.option("--probabilities", is_flag=True, help="Also store each row's share for every class.")
@options.method
def propagate(
    labels: str, alpha: float | None, n_landmarks: int | str, n_neighbors: int | str, probabilities: bool, **shared: Any
) -> None:
    """Label every row from a few. They stay as given, unless --alpha is."""
    model = dc.LabelPropagation() if alpha is None else dc.LabelSpreading(alpha=alpha)
    session.fit(
        model.set_params(n_landmarks=n_landmarks, n_neighbors=n_neighbors),
        shared,
        lambda m: {"classes": m.classes_.tolist(), **_graph_summary(m)},
        arrays=(lambda m, _: {"probabilities": m.label_distributions_}) if probabilities else None,
        y=labels,
    )


COMMANDS = (spectral, propagate)
