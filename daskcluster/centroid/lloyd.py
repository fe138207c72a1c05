"""Lloyd's algorithm: assign every row, move every centre, repeat."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskcluster.engine import progress
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import top_rows
from daskcluster.kernels.lloyd import STATE_BYTES, Assignment, Neighbors, neighbors_of
from daskcluster.kernels.means import Means, cluster_means, means_of, merge_means
from daskcluster.kernels.nearest import Centers, nearest, pack, squared_distances, tile_bytes
from daskcluster.kernels.values import unit_rows


class Step(NamedTuple):
    """What one pass learns about some centres."""

    clusters: Means
    inertia: float
    """NaN if it was not measured."""


class Fit(NamedTuple):
    centers: np.ndarray
    inertia: float
    weights: np.ndarray
    """Of each centre's rows."""
    n_iter: int


def pass_bytes(k: int, d: int) -> int:
    """A tile, and the sums and means that a task holds."""
    return tile_bytes(k, d) + 40 * k * (d + 2)


def held_for(rows: Rows, k: int) -> AbstractContextManager[Rows]:
    """Hold the rows, if they fit along with what `assign` keeps for `k` centres."""
    return rows.held(STATE_BYTES, tile_bytes(k, rows.n_features) + 16 * k * (rows.n_features + 2) + 2**16)


def assign(
    rows: Rows, centers: np.ndarray, spherical: bool, *, measure: bool = True, resume: bool = False, jump: bool = False
) -> Step:
    """One pass. With `resume`, held blocks start from their last labels and skip what cannot have changed.

    `jump` says that a centre was sent to a remote row.
    """
    packed = pack(centers)
    neighbors = neighbors_of(packed, rows.n_rows if rows.is_held else 0) if resume else None
    arguments = (packed, neighbors, spherical, measure, jump)
    return rows.reduce("assign", _assign_block, merge_steps, *arguments, memory=pass_bytes(*centers.shape))


def _assign_block(
    block: Block, centers: Centers, neighbors: Neighbors | None, spherical: bool, measure: bool, jump: bool
) -> Step:
    if block.memo is None:
        labels = nearest(block.values, centers)
        clusters = cluster_means(block.values, block.weights, labels, len(centers.exact))
    else:
        state = block.memo.pop("assignment", None)
        if state is None or neighbors is None:
            del state
            state = Assignment(block.values, block.weights, centers)
        else:
            state.update(block.values, block.weights, centers, neighbors)
        if jump:
            state.recount(block.values, block.weights)
        labels, clusters = state.labels, means_of(state.sums)
    inertia = float(block.weights @ _costs(block, centers, labels, spherical)) if measure else np.nan
    if block.memo is not None:
        block.memo["assignment"] = state
    return Step(clusters, inertia)


def _costs(block: Block, centers: Centers, labels: np.ndarray, spherical: bool) -> np.ndarray:
    """Squared distances or, on the sphere, cosine distances."""
    squared = squared_distances(block.values, centers, labels)
    if not spherical:
        return squared
    # A zero row is 1 from a unit centre by either measure.
    suspects = np.flatnonzero(np.abs(squared - 1) < 1e-9)
    squared[suspects[~block.values[suspects].any(axis=1)]] = 2
    return squared / 2


def merge_steps(a: Step, b: Step) -> Step:
    return Step(merge_means(a.clusters, b.clusters), a.inertia + b.inertia)


def label_block(block: Block, centers: Centers) -> np.ndarray:
    """Each row's nearest centre, taken from the last pass if the block still has it."""
    state = (block.memo or {}).get("assignment")
    return state.labels if state is not None and state.is_for(centers) else nearest(block.values, centers)


def as_centers(points: np.ndarray, spherical: bool) -> np.ndarray:
    """In float64 and, if `spherical`, of length one. There a point with no direction gets the first axis."""
    if not spherical:
        return np.asarray(points, np.float64)
    directions = unit_rows(points)
    directions[~directions.any(axis=1), 0] = 1
    return directions


def move(centers: np.ndarray, clusters: Means, spherical: bool) -> np.ndarray:
    """Each centre to the mean of its rows, if it has any."""
    return np.where(clusters.weights[:, None] > 0, as_centers(clusters.means, spherical), centers)


@dataclass(frozen=True)
class Lloyd:
    """It stops at `max_iter`, or on either of two signs that the centres have settled."""

    max_iter: int
    spherical: bool = False
    least_shift: float = 0.0
    """Stop after a move whose squared lengths sum to no more than this, as scikit-learn does."""
    least_gain: float = 0.0
    """Stop before a move that would take less than this share off the inertia."""
    noisy: bool = False

    def run(self, rows: Rows, centers: np.ndarray) -> Fit:
        centers = as_centers(centers, self.spherical)
        # Beside a read, measuring is free, and it may save the closing pass.
        measure = not (rows.is_held or rows.in_memory)
        step = assign(rows, centers, self.spherical, measure=measure or self.least_gain > 0)
        worthwhile = self.least_gain * step.inertia * (2 if self.spherical else 1)
        n_iter = 0
        while n_iter < self.max_iter:
            complete = bool(step.clusters.weights.all())
            clusters = step.clusters if complete else _relocate(rows, centers, step.clusters)
            moved = move(centers, clusters, self.spherical)
            shifts = np.square(moved - centers).sum(axis=1)
            if n_iter and complete and step.clusters.weights @ shifts < worthwhile:
                break
            centers, n_iter, shift = moved, n_iter + 1, shifts.sum()
            if self.noisy:
                progress.note(f"iteration {n_iter}: centres moved by {np.sqrt(shift):.4g}")
            if not shift:
                break
            last = shift <= self.least_shift or n_iter == self.max_iter
            step = assign(rows, centers, self.spherical, measure=measure or last, resume=True, jump=not complete)
            if last:
                break
        if np.isnan(step.inertia):
            step = assign(rows, centers, self.spherical, resume=True)
        return Fit(centers, step.inertia, step.clusters.weights, n_iter)


def _relocate(rows: Rows, centers: np.ndarray, clusters: Means) -> Means:
    """Give each empty cluster one of the rows that are farthest from their centres."""
    weights, means = clusters.weights.copy(), clusters.means.copy()
    empty, packed = np.flatnonzero(weights == 0), pack(centers)
    memory = pass_bytes(*centers.shape)
    far, squared = top_rows(rows, "relocate", len(empty), _distance_if_weighted, packed, memory=memory)
    far = far[squared > 0]
    sources = nearest(far.values, packed)
    for target, source, row, weight in zip(empty, sources, far.values, far.weights, strict=False):
        weights[target], means[target] = weight, row
        remaining = weights[source] - weight
        weights[source] = remaining if remaining > 1e-12 * weight else 0
        if weights[source]:
            means[source] += (means[source] - row) * (weight / remaining)
    return Means(weights, means)


def _distance_if_weighted(block: Block, centers: Centers) -> np.ndarray:
    return squared_distances(block.values, centers, label_block(block, centers)) * (block.weights > 0)
