"""The scores that `choose_k` found."""

from typing import Any

from daskcluster.extras import require
from daskcluster.plot.canvas import axes

_TITLES = {
    "inertia": "Inertia (look for the elbow)",
    "silhouette": "Silhouette (higher is better)",
    "calinski_harabasz": "Calinski-Harabasz (higher is better)",
    "davies_bouldin": "Davies-Bouldin (lower is better)",
    "bic": "BIC of a mixture (lower is better)",
}


def choose_k(choice: Any, score: str | None = None, *, ax: Any = None) -> Any:
    """Draw each score of a `choose_k` result against k, with a ring on its best and a line at the recommendation.

    It returns an array of axes, one a score. With `score` or `ax` it draws one score, by default the criterion, and
    returns its axes.
    """
    names = [name for name in choice.scores if name != "k"]
    if score is not None and score not in names:
        raise ValueError(f"score must be one of {', '.join(names)}, not {score!r}")
    if score is not None or ax is not None:
        return _draw(choice, score or choice.criterion, axes(ax))
    lines = -(-len(names) // 2)
    pyplot = require("matplotlib.pyplot", "plotting")
    figure, grid = pyplot.subplots(lines, 2, figsize=(9, 3 * lines), layout="constrained")
    for name, panel in zip(names, grid.flat, strict=False):
        _draw(choice, name, panel)
    for spare in grid.flat[len(names) :]:
        spare.remove()
    figure.suptitle(f"Recommended: k = {choice.k}, by {_TITLES[choice.criterion].partition(' (')[0]}")
    return grid.flat[: len(names)]


def _draw(choice: Any, name: str, ax: Any) -> Any:
    ks, values = choice.scores["k"], choice.scores[name]
    ax.plot(ks, values, marker="o", markersize=4)
    ax.axvline(choice.k, color="0.5", linestyle="--", linewidth=1, zorder=0)
    if name in choice.best:
        best = ks == choice.best[name]
        ax.scatter(ks[best], values[best], s=130, facecolors="none", edgecolors="C3", linewidths=1.5)
    if name == "inertia" and values.max() > 20 * values.min() > 0:
        ax.set_yscale("log")
    ax.set(title=_TITLES[name], xlabel="k")
    ax.margins(y=0.08)
    ax.xaxis.get_major_locator().set_params(integer=True, steps=[1, 2, 5, 10])
    return ax
