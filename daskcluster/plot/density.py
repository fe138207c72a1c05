"""Plots that help to set the density methods' parameters."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskcluster.density import eps
from daskcluster.plot.canvas import axes

_NUMBERED = 30


def k_distances(X: Any, min_samples: int = 5, *, ax: Any = None, **options: Any) -> Any:
    """For each `eps`, the share of rows that `DBSCAN` would make core, with the knee that `choose_eps` takes.

    `options` are those of `daskcluster.k_distances`.
    """
    distances = eps.k_distances(X, min_samples, **options)
    knee, ax = eps.knee(distances), axes(ax)
    ax.plot(100 * np.arange(1, len(distances) + 1) / len(distances), distances)
    ax.axhline(knee, color="C3", linestyle="--", linewidth=1, label=f"knee: eps = {knee:.3g}")
    # Remote rows would flatten the rest.
    ax.set_ylim(0, 1.05 * min(distances[-1], 6 * knee))
    ax.set(xlim=(0, 100), xlabel="core rows (%)", ylabel=f"eps, at min_samples = {min_samples}")
    ax.legend(loc="upper left")
    return ax


def decision_graph(model: Any, *, ax: Any = None) -> Any:
    """Delta against density for a fitted `DensityPeaks`. Centres are at the top right, and outliers top left."""
    check_is_fitted(model)
    if not hasattr(model, "decision_graph_"):
        raise ValueError(f"a decision graph needs a DensityPeaks, not a {type(model).__name__}")
    (density, delta), k, ax = model.decision_graph_.T, model.n_clusters_, axes(ax)
    # Duplicates can have an infinite density, which is drawn past the others.
    density = np.minimum(density, 1.1 * density[np.isfinite(density)].max(initial=0) or 1)
    ax.scatter(density[k:], delta[k:], s=8, color="0.55", linewidths=0, label="other rows")
    ax.scatter(density[:k], delta[:k], s=36, color="C3", label="centres")
    for label in range(k if k <= _NUMBERED else 0):
        ax.annotate(label, (density[label], delta[label]), xytext=(4, 4), textcoords="offset points", fontsize="small")
    for draw, threshold in (ax.axvline, model.min_density), (ax.axhline, model.min_delta):
        if threshold is not None:
            draw(threshold, color="0.3", linestyle="--", linewidth=1)
    ax.set(xlabel="density", ylabel="delta: distance to the nearest denser row")
    ax.legend()
    return ax
