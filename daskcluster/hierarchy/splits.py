"""A tree of 2-means splits: grown on a sample, and then refined on all the rows, every level in each pass."""

import heapq
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from daskcluster.centroid.lloyd import move
from daskcluster.centroid.seeding import sample_size, survey
from daskcluster.centroid.starts import cheapest
from daskcluster.engine import progress
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample, sample
from daskcluster.engine.scheduler import Scheduler
from daskcluster.kernels.descent import Planes, descend, planes_of, spread_about, two_means
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.labels import encode
from daskcluster.kernels.means import Means, cluster_means, merge_means
from daskcluster.kernels.nearest import nearest, pack
from daskcluster.kernels.seeding import kmeans_plus_plus, spread_out

# Where clusters overlap, plain iterations creep, and each is a pass.
_MOMENTUM = 0.8
_GUIDED_TRIES = 4


class Splits(NamedTuple):
    """Split 0 is the root, and a split comes before its children. Leaves are numbered from left to right."""

    children: np.ndarray  # (k - 1, 2): a split, or `~leaf`
    pairs: np.ndarray  # (k - 1, 2, d): the two centres between which a row chooses

    @property
    def planes(self) -> Planes:
        return planes_of(self.children, self.pairs)


class Census(NamedTuple):
    """Of the rows beneath some nodes."""

    weights: np.ndarray
    means: np.ndarray
    inertias: np.ndarray

    def at(self, which: Any) -> "Census":
        return Census(*(column[which] for column in self))


def merge_censuses(a: Census, b: Census) -> Census:
    weights, means = merge_means(Means(a.weights, a.means), Means(b.weights, b.means))
    between = np.square(a.means - b.means).sum(axis=1) * a.weights * (b.weights / np.where(weights > 0, weights, 1))
    return Census(weights, means, a.inertias + b.inertias + between)


def census_of(values: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> Census:
    found = cluster_means(values, weights, labels, k)
    return Census(*found, spread_about(values, weights, labels, found.means))


def whole_census(children: np.ndarray, leaves: Census) -> Census:
    """The splits, and then the leaves from last to first, so that `children` indexes it."""
    nodes = Census(*(np.concatenate([np.zeros_like(column[1:]), column[::-1]]) for column in leaves))
    levels = [np.arange(min(len(children), 1))]
    while len(below := (under := children[levels[-1]])[under >= 0]):
        levels.append(below)
    for level in reversed(levels):
        merged = merge_censuses(nodes.at(children[level, 0]), nodes.at(children[level, 1]))
        for column, values in zip(nodes, merged, strict=True):
            column[level] = values
    return nodes


def sample_for(rows: Rows, k: int, draws: Draws) -> Sample:
    """An even sample finds the bulk of the rows, and a second one adds those that are far from it."""
    size = sample_size(k, rows.n_features)
    drawn = sample(rows, size, draws.step("sample"))
    if rows.n_rows <= size or len(drawn) == rows.tally.count:
        return drawn
    few = drawn[::4]
    centers = few.values[spread_out(few.values, few.weights, k, draws.step("choices").generator())]
    return survey(rows, drawn, centers, size, draws.step("survey"))[1]


@dataclass(frozen=True)
class Bisector:
    init: Any
    n_init: int
    max_iter: int
    tol: float
    by_weight: bool
    """Split the heaviest cluster, and not the one of most inertia."""

    def rank(self, nodes: Census) -> np.ndarray:
        """The higher a cluster's rank, the sooner it is split."""
        return np.where(nodes.inertias > 0, nodes.weights, 0) if self.by_weight else nodes.inertias

    def best_of(self, n_trees: int, drawn: Sample, k: int, draws: Draws) -> Splits:
        """The tree of least inertia on the sample.

        A split that cuts a sliver off a cluster costs little at the time, and much at the end. The first tree shows
        where the clusters are, so that the others can prefer splits that pass between them.
        """
        best, leaves = self._grow(draws.step(0), drawn, k)
        if n_trees == 1 or not leaves.inertias.any():
            return best
        centers = leaves.means[leaves.weights > 0]
        guided = replace(drawn, extras={"cluster": nearest(drawn.values, pack(centers))})
        seeds, memory = [draws.step(tree) for tree in range(1, n_trees)], 3 * drawn.values.nbytes + 128 * len(drawn)
        others = Scheduler(local=True).each("grow", self._grow, seeds, guided, k, memory=memory)
        return cheapest([(best, leaves), *others], lambda tree: tree[1].inertias.sum())[0]

    def _grow(self, draws: Draws, drawn: Sample, k: int) -> tuple[Splits, Census]:
        """A tree of `k` leaves, and their census."""
        rng = draws.generator()
        children, pairs = np.full((k - 1, 2), -1), np.empty((k - 1, 2, drawn.values.shape[1]))
        waiting = [(0.0, -1, 0, drawn)]
        for split in range(k - 1):
            _, parent, side, members = heapq.heappop(waiting)
            if parent >= 0:
                children[parent, side] = split
            pairs[split], sides, halves = self._bisect(members, rng)
            for side, rank in enumerate(self.rank(halves)):
                if halves.weights[side]:
                    heapq.heappush(waiting, (-rank, split, side, members[sides == side]))
        _number_leaves(children)
        splits = Splits(children, pairs)
        return splits, census_of(drawn.values, drawn.weights, descend(drawn.values, splits.planes), k)

    def _bisect(self, members: Sample, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, Census]:
        """The best of some tries: its centres, each row's side, and the two halves."""
        values, weights, guided = members.values, members.weights, "cluster" in members.extras
        if guided:
            present, clusters = encode(members.extras["cluster"])

        def attempt(_: int) -> tuple[np.ndarray, np.ndarray]:
            pair = self._start(members, rng)
            return pair, two_means(values, weights, pair, self.max_iter)

        def cost(split: tuple[np.ndarray, np.ndarray]) -> float:
            if guided:  # the weight that is parted from most of its cluster
                return np.bincount(2 * clusters + split[1], weights, 2 * len(present)).reshape(-1, 2).min(axis=1).sum()
            return census_of(values, weights, split[1], 2).inertias.sum() if self.n_init > 1 else 0.0

        pair, sides = cheapest(map(attempt, range(max(self.n_init, _GUIDED_TRIES) if guided else self.n_init)), cost)
        return pair, sides, census_of(values, weights, sides, 2)

    def _start(self, members: Sample, rng: np.random.Generator) -> np.ndarray:
        values, weights = members.values, members.weights
        if callable(self.init):
            pair = np.array(
                self.init(values, 2, random_state=np.random.RandomState(rng.integers(2**32))), np.float64
            ).copy()
            if pair.shape != (2, values.shape[1]) or not np.isfinite(pair).all():
                raise ValueError(f"init must return 2 finite centers of {values.shape[1]} features")
            return pair
        if self.init == "k-means++":
            return values[kmeans_plus_plus(values, weights, 2, rng)].astype(np.float64)
        luck = rng.exponential(size=len(values)) / weights
        first = luck.argmin()
        luck[first] = np.inf
        second = luck.argmin()
        if (values[first] == values[second]).all():
            second = np.where((values == values[first]).all(axis=1), np.inf, luck).argmin()
        return values[[first, second]].astype(np.float64)

    def refine(self, rows: Rows, splits: Splits) -> tuple[Splits, Census, int]:
        """Lloyd's iterations on every split at once. Returns the last tree, its census, and the number of passes."""
        nodes, n_iter = _count(rows, splits), 1
        children, d, earlier = splits.children, rows.n_features, None
        while n_iter < self.max_iter:
            halves, centers = nodes.at(children.ravel()), splits.pairs.reshape(-1, d)
            means = move(centers, Means(halves.weights, halves.means), False)
            gain, inertia = halves.weights @ np.square(means - centers).sum(axis=1), _inertia(nodes)
            progress.note(f"pass {n_iter}: inertia {inertia:.7g}")
            if gain <= max(self.tol, 1e-20) * inertia:
                break
            ahead = means if earlier is None or not self.tol else means + _MOMENTUM * (means - earlier)
            trial, earlier = Splits(children, ahead.reshape(-1, 2, d)), means
            counted, n_iter = _count(rows, trial), n_iter + 1
            # A split that moves may send rows to a branch with no leaf for them, or take all of a leaf's.
            emptied = np.count_nonzero(counted.weights) < np.count_nonzero(nodes.weights)
            if emptied or (self.tol and _inertia(counted) > inertia):
                break
            splits, nodes = trial, counted
            if self.tol and _inertia(nodes) > inertia * (1 - self.tol):
                break
        return splits, nodes, n_iter


def _inertia(nodes: Census) -> float:
    return float(nodes.inertias[len(nodes.inertias) // 2 :].sum())


def _number_leaves(children: np.ndarray) -> None:
    count, stack = 0, [(0, 1), (0, 0)] if len(children) else []
    while stack:
        place = stack.pop()
        if children[place] < 0:
            children[place], count = ~count, count + 1
        else:
            stack += [(children[place], 1), (children[place], 0)]


def _count(rows: Rows, splits: Splits) -> Census:
    memory = 64 * (len(splits.children) + 1) * (rows.n_features + 2)
    leaves = rows.reduce("descend", _count_block, merge_censuses, splits.planes, memory=memory)
    return whole_census(splits.children, leaves)


def _count_block(block: Block, planes: Planes) -> Census:
    leaves = descend(block.values, planes)
    if block.memo is not None:
        block.memo["descents"] = [*block.memo.get("descents", ())[-1:], (planes, leaves)]
    return census_of(block.values, block.weights, leaves, len(planes.children) + 1)


def leaf_block(block: Block, planes: Planes) -> np.ndarray:
    """Each row's leaf, taken from one of the last two passes if the block still has it."""
    for seen, leaves in (block.memo or {}).get("descents", ()):
        if all(map(np.array_equal, seen, planes)):
            return leaves
    return descend(block.values, planes)
