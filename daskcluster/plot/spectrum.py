"""The spectrum of a graph."""

from typing import Any

import numpy as np

from daskcluster.plot.canvas import axes


def eigenvalues(model: Any, *, ax: Any = None) -> Any:
    """A fitted `SpectralClustering`'s lowest eigenvalues, with a line after those of its clusters.

    The scale is logarithmic, so the largest step is the gap that `n_clusters="auto"` takes, and linear near zero.
    """
    if not hasattr(model, "eigenvalues_"):
        raise ValueError(f"eigenvalues takes a fitted SpectralClustering, and this {type(model).__name__} is not one")
    ax, values, k = axes(ax), model.eigenvalues_, model.n_clusters_
    ranks = np.arange(1, len(values) + 1)
    ax.plot(ranks, values, color="0.75", zorder=1)
    ax.scatter(ranks, values, c=np.where(ranks <= k, "C1", "C0"), zorder=2, clip_on=False)
    ax.axvline(k + 0.5, color="C1", linestyle="--", label=f"{k} cluster{'s' * (k != 1)}")
    top = values[-1] or 1.0
    ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(values[values > 1e-6 * top].min(initial=top)) - 1))
    ax.set(xlabel="rank", ylabel="eigenvalue of the Laplacian", ylim=(0, 2 * top))
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.legend(loc="lower right")
    return ax
