"""Lloyd's algorithm: assign every row, move every centre, repeat."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from daskcluster.engine import progress
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample, top_rows
from daskcluster.kernels.lloyd import STATE_BYTES, Assignment, Neighbors, neighbors_of, sweep
from daskcluster.kernels.means import Means, means_of, merge_means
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
    return rows.held(STATE_BYTES + 4, tile_bytes(k, rows.n_features) + 16 * k * (rows.n_features + 2) + 2**16)


def assign(
    rows: Rows,
    centers: np.ndarray,
    spherical: bool,
    *,
    bounds: Literal["none", "start", "resume"] = "none",
    measure: bool = True,
    jump: bool = False,
) -> Step:
    """One pass. Held blocks can keep `bounds`, with which they skip the rows that cannot have changed cluster.

    Those measure the inertia only if asked. `jump` says that a centre was sent to a remote row.
    """
    packed, memory = pack(centers), pass_bytes(*centers.shape)
    if bounds == "none" or not rows.is_held:
        return rows.reduce("assign", assign_block, merge_steps, packed, spherical, memory=memory)
    arguments = (packed, neighbors_of(packed, rows.n_rows) if bounds == "resume" else None, spherical, measure, jump)
    return rows.reduce("assign", _reassign_block, merge_steps, *arguments, memory=memory)


def assign_sample(drawn: Sample, centers: np.ndarray, spherical: bool) -> Step:
    """As `assign`. A small sample is not worth planning a pass for."""
    if drawn.values.nbytes > 2**20:
        return assign(drawn.rows(), centers, spherical)
    _, squared, clusters = sweep(drawn.values, drawn.weights, pack(centers))
    return Step(clusters, _inertia(drawn, squared, spherical))


def assign_block(block: Block, centers: Centers, spherical: bool) -> Step:
    labels, squared, clusters = sweep(block.values, block.weights, centers)
    if block.memo is not None:
        block.memo["labels"] = centers.exact, labels
    return Step(clusters, _inertia(block, squared, spherical))


def _reassign_block(
    block: Block, centers: Centers, neighbors: Neighbors | None, spherical: bool, measure: bool, jump: bool
) -> Step:
    assert block.memo is not None
    block.memo.pop("labels", None)
    state = block.memo.pop("assignment", None)
    if state is None or neighbors is None:
        del state
        state = Assignment(block.values, block.weights, centers)
    else:
        state.update(block.values, block.weights, centers, neighbors)
    if jump:
        state.recount(block.values, block.weights)
    inertia = _inertia(block, squared_distances(block.values, centers, state.labels), spherical) if measure else np.nan
    step = Step(means_of(state.sums), inertia)
    block.memo.update(assignment=state, labels=(centers.exact, state.labels))
    return step


def _inertia(block: Block | Sample, squared: np.ndarray, spherical: bool) -> float:
    """Of squared distances or, on the sphere, of cosine distances."""
    if spherical:  # A zero row is 1 from a unit centre by either measure.
        suspects = np.flatnonzero(np.abs(squared - 1) < 1e-9)
        squared[suspects[~block.values[suspects].any(axis=1)]] = 2
    return float(block.weights @ squared) / (1 + spherical)


def merge_steps(a: Step, b: Step) -> Step:
    return Step(merge_means(a.clusters, b.clusters), a.inertia + b.inertia)


def label_block(block: Block, centers: Centers) -> np.ndarray:
    """Each row's nearest centre, taken from the last pass if the block still has it."""
    seen, labels = (block.memo or {}).get("labels", (None, None))
    return labels if labels is not None and np.array_equal(seen, centers.exact) else nearest(block.values, centers)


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


def gain_of(clusters: Means, centers: np.ndarray, spherical: bool) -> float:
    """What `move` is sure to take off the inertia."""
    return clusters.weights @ np.square(move(centers, clusters, spherical) - centers).sum(axis=1) / (1 + spherical)


@dataclass(frozen=True)
class Lloyd:
    """It stops at `max_iter`, or on either of two signs that the centres have settled."""

    max_iter: int
    spherical: bool = False
    least_shift: float = 0.0
    """Stop after a move whose squared lengths sum to no more than this, as scikit-learn does."""
    least_gain: float = 0.0
    """Stop before a move that would take less than this share off the inertia."""
    polishing: bool = False
    """The start has converged on a sample. So one pass may be all, and any more will creep, which momentum cures."""
    noisy: bool = False

    def run(self, rows: Rows, centers: np.ndarray) -> Fit:
        means = centers = as_centers(centers, self.spherical)
        bounds: Any = "none" if self.polishing else "start"
        step = assign(rows, centers, self.spherical, bounds=bounds, measure=self.least_gain > 0)
        worthwhile, n_iter, streak = self.least_gain * step.inertia, 0, 0
        while n_iter < self.max_iter:
            complete = bool(step.clusters.weights.all())
            clusters = step.clusters if complete else _relocate(rows, centers, step.clusters)
            if n_iter and complete and gain_of(clusters, centers, self.spherical) < worthwhile:
                break
            earlier, means = means, move(centers, clusters, self.spherical)
            n_iter, shift = n_iter + 1, np.square(means - centers).sum()
            if self.noisy:
                progress.note(f"iteration {n_iter}: centres moved by {np.sqrt(shift):.4g}")
            if not shift:
                break
            last = shift <= self.least_shift or n_iter == self.max_iter
            # Nesterov's momentum, which starts afresh once it overshoots (O'Donoghue and Candès 2015).
            onward = self.polishing and complete and not last and np.vdot(means - centers, means - earlier) > 0
            streak = streak + 1 if onward else 0
            ahead = means + (streak - 1) / (streak + 2) * (means - earlier)
            centers = as_centers(ahead, self.spherical) if streak > 1 else means
            step = assign(rows, centers, self.spherical, bounds="resume", measure=last, jump=not complete)
            if last:
                break
        if np.isnan(step.inertia):
            step = assign(rows, centers, self.spherical, bounds="resume")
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


class Placement(NamedTuple):
    """For each row in memory: its nearest centre, and its squared distance to that."""

    labels: np.ndarray
    squared: np.ndarray


def place(rows: Rows, centers: np.ndarray) -> Placement:
    parts = rows.collect("place", _place_block, pack(centers), memory=pass_bytes(*centers.shape))
    return Placement(*map(np.concatenate, zip(*parts, strict=True)))


def _place_block(block: Block, centers: Centers) -> Placement:
    labels = label_block(block, centers)
    return Placement(labels, squared_distances(block.values, centers, labels))


def _distance_if_weighted(block: Block, centers: Centers) -> np.ndarray:
    return _place_block(block, centers).squared * (block.weights > 0)
