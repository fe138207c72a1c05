"""Dendrograms."""

from typing import Any

import numpy as np

from daskcluster.base import check, integer, one_of
from daskcluster.kernels.merges import flat_labels, tops
from daskcluster.plot.canvas import axes

_TRUNK = "black"  # the colour cycle has a grey
_OPENING = 0.05  # the share of a fan's circle that is left for the scale


def dendrogram(
    model: Any,
    *,
    style: str = "upright",
    max_leaves: int = 40,
    n_clusters: int | None = None,
    labels: Any = None,
    ax: Any = None,
) -> Any:
    """Draw a hierarchy's tree, and return the axes.

    Parameters
    ----------
    model : fitted or loaded hierarchy, or a linkage matrix in SciPy's format
    style : {"upright", "fan"}
        A fan has the root at its centre, and needs polar axes if `ax` is given.
    max_leaves : int
        A larger tree shows only its last merges. A branch that stands for several rows is marked with their number,
        or their weight, in brackets.
    n_clusters : int, optional
        Colour the branches of this cut, each as `f"C{label}"`. By default it is the model's own.
    labels : sequence, optional
        A name for each leaf. By default, its number.
    ax : Matplotlib axes, optional
    """
    check("style", style, one_of("upright", "fan"))
    check("max_leaves", max_leaves, integer(2))
    matrix, weights = _tree_of(model)
    if n_clusters is None:
        n_clusters = getattr(model, "n_clusters_", getattr(model, "n_clusters", 1))
    check("n_clusters", n_clusters, integer(1))
    if labels is not None and len(labels) != len(weights):
        raise ValueError(f"there are {len(labels):,} labels for {len(weights):,} leaves")
    fan = style == "fan"
    if fan and ax is not None and ax.name != "polar":
        raise ValueError('a fan needs polar axes: make them with projection="polar"')
    ax = axes(ax, **({"projection": "polar"} if fan else {}))

    n = len(weights)
    shown = min(max_leaves, n)
    nodes = tops(matrix, shown)
    tips = _tips_in_order(matrix, shown)
    leaf_of = np.zeros(2 * n, np.int64)
    leaf_of[nodes] = np.arange(n)
    clusters = flat_labels(matrix, min(n_clusters, n))
    step = 2 * np.pi * (1 - _OPENING) / shown if fan else 1.0
    positions = (np.arange(shown) + 0.5) * step + fan * np.pi * _OPENING
    # Each node's position, height and cluster; -1 is the trunk, above the cut.
    drawn = {tip: (at, 0.0, clusters[leaf_of[tip]]) for tip, at in zip(tips, positions, strict=True)}
    for node in range(2 * n - shown, 2 * n - 1):
        height, above = matrix[node - n, 2], node >= 2 * n - n_clusters
        sides = [drawn[int(child)] for child in matrix[node - n, :2]]
        middle = (sides[0][0] + sides[1][0]) / 2
        drawn[node] = (middle, height, -1 if above else sides[0][2])
        for child, (at, base, cluster) in zip(matrix[node - n, :2], sides, strict=True):
            mixed = cluster < 0 or child >= 2 * n - n_clusters
            across = np.linspace(at, middle, 2 + fan * int(30 * abs(at - middle)))
            color = _TRUNK if mixed else f"C{cluster}"
            ax.plot([at, at], [base, height], color=color, linewidth=1.3)
            ax.plot(across, np.full(len(across), height), color=_TRUNK if above else color, linewidth=1.3)

    totals = np.bincount(nodes, weights)
    plain = labels is not None or getattr(model, "exact_", True)
    names = [_name(tip, totals[tip], labels) if tip < n and plain else _count(totals[tip]) for tip in tips]
    top = float(matrix[n - shown :, 2].max(initial=0)) or 1.0
    (_frame_fan if fan else _frame_upright)(ax, positions, names, top)
    if not fan:
        strategy = getattr(model, "bisecting_strategy", None)
        ax.set_ylabel({None: "distance", "biggest_inertia": "inertia", "largest_cluster": "rows"}[strategy])
        ax.set_xlabel("leaf (rows)" if any(name.endswith(")") for name in names) else "leaf")
    return ax


def _tree_of(model: Any) -> tuple[np.ndarray, np.ndarray]:
    if hasattr(model, "leaf_labels"):
        model.leaf_labels(1)  # which says why, if there is no tree
        return np.asarray(model.linkage_matrix_), np.asarray(model.leaf_weights_)
    if hasattr(model, "fit"):
        raise ValueError(f"a {type(model).__name__} has no linkage matrix to draw")
    from scipy.cluster.hierarchy import is_valid_linkage

    matrix = np.asarray(model, np.float64)
    is_valid_linkage(matrix, throw=True)
    return matrix, np.ones(len(matrix) + 1)


def _tips_in_order(matrix: np.ndarray, shown: int) -> list[int]:
    """The lowest nodes that are drawn, from left to right."""
    n, tips = len(matrix) + 1, []
    stack = [2 * n - 2]
    while stack:
        node = stack.pop()
        if node < 2 * n - shown:
            tips.append(node)
        else:
            stack += matrix[node - n, 1::-1].astype(int).tolist()
    return tips


def _name(leaf: int, weight: float, labels: Any) -> str:
    name = str(leaf if labels is None else np.asarray(labels)[leaf])
    return name if weight == 1 else f"{name} {_count(weight)}"


def _count(weight: float) -> str:
    return f"({weight:,.0f})" if weight >= 100 else f"({weight:.3g})"


def _font_size(count: int, room: float) -> float:
    return float(np.clip(room / count, 4, 9))


def _frame_upright(ax: Any, positions: np.ndarray, names: list[str], top: float) -> None:
    upright = len(names) * max(map(len, names)) < 60
    ax.set_xticks(positions, names, rotation=0 if upright else 90, fontsize=_font_size(len(names), 330))
    ax.tick_params(axis="x", length=0)
    ax.set(xlim=(0, len(names)), ylim=(0, 1.04 * top))
    ax.spines[["top", "right", "bottom"]].set_visible(False)


def _frame_fan(ax: Any, angles: np.ndarray, names: list[str], top: float) -> None:
    """The names lie along the radii, inside the axes, so that the layout leaves them room."""
    margin = min(0.05 + 0.05 * max(map(len, names)), 0.8)
    ax.set(xticks=[], ylim=(1.06 * top, -margin * top))
    ticks = [tick for tick in ax.get_yticks() if 0 <= tick <= top]
    ax.set_yticks(ticks, [f"{tick:.4g}".replace("e+0", "e").replace("e+", "e") for tick in ticks])
    ax.set_rlabel_position(0)
    ax.tick_params(axis="y", labelsize=6, labelcolor=_TRUNK)
    ax.grid(color="0.92")
    ax.spines["polar"].set_visible(False)
    for angle, name in zip(angles, names, strict=True):
        left = np.cos(angle) < 0
        along = {
            "rotation": np.degrees(angle) + 180 * left,
            "rotation_mode": "anchor",
            "ha": "right" if left else "left",
        }
        ax.text(angle, -0.03 * top, name, va="center", fontsize=_font_size(len(names), 500), **along)
