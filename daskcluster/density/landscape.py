"""Density peaks on spatial partitions: each row's density, its nearest denser row, and the peak that it climbs to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskcluster.density.cutoff import bell_of, distinct, open_ball
from daskcluster.density.forest import Forest, Planted, nearest_of, plant
from daskcluster.density.space import Space
from daskcluster.engine.blocks import NOISE
from daskcluster.engine.halos import Halos, Rim, on_rim
from daskcluster.engine.rows import Rows
from daskcluster.engine.scratch import AnyScratch, Saved
from daskcluster.engine.shuffle import INDEX, POINT, Partitions
from daskcluster.kernels.boxes import gaps
from daskcluster.kernels.cells import Ball
from daskcluster.kernels.densities import FLAT, Bell, weigh
from daskcluster.kernels.distances import Distance
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.search import Nearest, Ranks, nearest_denser, node_ranks

PEAK = np.dtype([("density", "f8"), ("delta", "f8"), ("index", "i8"), ("place", "i8")])
_GRAPH_FAR, _GRAPH_OTHERS = 1000, 4000
_QUERIES = 2**21  # distances held at a time by a search for the nearest rows


class Thresholds(NamedTuple):
    density: float
    delta: float


def gamma(peaks: np.ndarray) -> np.ndarray:
    """Density times delta. A duplicate's is zero even if its density is infinite."""
    return np.where(peaks["delta"] > 0, peaks["density"], 0) * peaks["delta"]


class Landscape:
    """Measures density and delta for every row. Then `peaks` lists the candidates, and `labels` follows the chosen.

    Without `n_neighbors`, a density counts the rows closer than `space.radius`, by a Gaussian if it has a `width`.
    """

    def __init__(self, rows: Rows, space: Space, *, width: float | None = None, n_neighbors: int | None = None) -> None:
        self._rows, distance = rows, space.distance
        self._shuffle = shuffle = space.shuffle(rows, 96)
        ball = None if n_neighbors else open_ball(distance, space.radius)
        trees, rims = zip(*shuffle.each("build-trees", _plant, shuffle.partitions, shuffle.scratch, ball), strict=True)
        shuffle.received()
        self._work = _Work(shuffle.partitions, Forest(shuffle.scratch, distance, trees), distance)

        measure: Callable[..., np.ndarray]
        if ball:
            halos = Halos(shuffle.scratch, rims, ball, int(shuffle.sizes.max()))
            measure = partial(_weight_within, halos, ball, bell_of(distance, width) if width else FLAT)
        else:
            measure = partial(_closeness, n_neighbors or 0, min(_QUERIES, shuffle.task_bytes // 64))
        self._densities = self._each("density", _find_densities, measure)
        self._densest = min(self._densities.values(), key=lambda local: (-local.highest, local.row))
        self._deltas = self._each("delta", _find_deltas, self._densities, self._densest.point)

    def _each(self, name: str, function: Callable[..., Any], *args: Any, combine: Any = None) -> Any:
        """Over the partitions that have rows, with the results by partition."""
        partitions, memory = self._work.forest.partitions, self._shuffle.task_bytes
        found = self._rows.scheduler.each(name, function, partitions, self._work, *args, memory=memory, combine=combine)
        return found if combine else dict(zip(partitions, found, strict=True))

    def peaks(self, most: int | None, least: Thresholds) -> tuple[np.ndarray, np.ndarray]:
        """`PEAK`s: the `most` best rows past the thresholds, best first; and enough others to draw the graph."""
        farthest = max(gap for _, gap in self._deltas.values())
        self._table = partial(_table, self._densities, self._deltas, self._densest.row, farthest)
        chance = _GRAPH_OTHERS / self._rows.tally.count
        combine = partial(_merge_peaks, most, self._rows.budget.require)
        best, far, others = self._each("find-peaks", _find_peaks, self._table, most, least, chance, combine=combine)
        shown = np.concatenate([far, others])
        return best, shown[np.unique(shown["index"], return_index=True)[1]]

    def labels(self, centers: np.ndarray, least: Thresholds, center_points: np.ndarray | None) -> Any:
        """Each row follows denser rows to a centre or an outlier, or takes the nearest of `center_points`."""
        links = self._each("assign", _first_links, self._table, self._deltas, centers["place"], least, center_points)
        step = 0
        # Each round doubles the number of partitions that a link spans.
        while not all(done for _, done in links.values()):
            step += 1
            links = self._each("follow", _follow, links, step)
        self._shuffle.scratch.close()
        return self._shuffle.gather("labels", np.int32)

    def per_row(self, topic: str) -> Any:
        """`density` or `delta`, after `peaks`."""
        return self._shuffle.gather(topic, np.float64, np.nan)


@dataclass(frozen=True, repr=False)
class _Work:
    partitions: Partitions
    forest: Forest
    distance: Distance

    def save(self, name: str, *arrays: np.ndarray) -> Saved:
        return Saved.of(self.forest.scratch, name, *arrays)

    def load(self, saved: Saved) -> list[np.ndarray]:
        return saved.load(self.forest.scratch)

    def answer(self, topic: str, partition: int, order: np.ndarray, values: np.ndarray) -> None:
        """`values` are in the tree's `order`."""
        unsorted = np.empty_like(values)
        unsorted[order] = values
        self.partitions.answer(topic, partition, unsorted)


def _plant(
    partition: int, partitions: Partitions, scratch: AnyScratch, ball: Ball | None
) -> tuple[Planted | None, Any]:
    records = partitions.read(partition)
    points = records[POINT]
    rim = ball and Rim.of(scratch, f"rim.{partition}", points[on_rim(points, partitions.boxes[partition], ball)])
    return plant(scratch, partition, points, records[INDEX]) if len(points) else None, rim


def _weight_within(halos: Halos, ball: Ball, bell: Bell, partition: int, work: _Work, points: np.ndarray) -> np.ndarray:
    points, weights, places = distinct(points)
    totals = weigh(points, points, weights, ball=ball, bell=bell)
    rim = np.flatnonzero(on_rim(points, work.partitions.boxes[partition], ball))
    queries = points[rim]
    for (halo,) in halos.batches(queries, halos.near(queries, partition)):
        totals[rim] += weigh(queries, *distinct(halo)[:2], ball=ball, bell=bell)
    return totals[places] - 1  # the row itself


def _closeness(k: int, held: int, _: int, work: _Work, points: np.ndarray) -> np.ndarray:
    """One over the mean distance to the `k` nearest other rows."""
    means, step = np.empty(len(points)), max(held // (k + 1), 1)
    for start in range(0, len(points), step):
        nearest = work.forest.k_nearest(points[start : start + step], k + 1)
        means[start : start + step] = work.distance.from_reduced(nearest[:, 1:]).mean(axis=1)
    with np.errstate(divide="ignore"):
        return 1 / means


class _Densities(NamedTuple):
    saved: Saved
    """Of the rows in the tree's order, and the nodes' `Ranks`."""
    highest: float
    row: int
    point: np.ndarray
    """With `highest` and `row`, of the partition's densest row."""


def _find_densities(partition: int, work: _Work, measure: Callable[..., np.ndarray]) -> _Densities:
    tree, (indices,) = work.forest.load(partition)
    densities = measure(partition, work, tree.points)
    work.answer("density", partition, tree.order, densities)
    tied = np.flatnonzero(densities == densities.max())
    top = tied[indices[tied].argmin()]
    saved = work.save(f"density.{partition}", densities, *node_ranks(tree, Ranks(densities, indices)))
    return _Densities(saved, densities[top], indices[top], tree.points[top].copy())


def _find_deltas(partition: int, work: _Work, found: dict[int, _Densities], densest: np.ndarray) -> tuple[Saved, float]:
    """Saves each row's reduced distance to its nearest denser row, and that row's place. Also measures how far the
    densest of all rows is from the farthest one here."""
    forest, (tree, (indices,)) = work.forest, work.forest.load(partition)
    points, own, best = (
        np.array(tree.points),
        Ranks(work.load(found[partition].saved)[0], indices),
        Nearest.none(len(indices)),
    )
    for other, rows in forest.outward(points, best.gaps):
        if len(rows := rows[own.densities[rows] <= found[other].highest]):
            (searched, (their_indices,)), (densities, *nodes) = forest.load(other), work.load(found[other].saved)
            ranks, offset = Ranks(densities, their_indices), forest.starts[other]
            nearest_denser(*forest.norm, points, own, rows, searched, ranks, Ranks(*nodes), offset, best)
    farthest = gaps(*forest.norm, points, points, np.tile(densest, (2, 1))).max()
    return work.save(f"delta.{partition}", best.gaps, best.places, indices, tree.order), farthest


def _table(
    densities: dict[int, _Densities], deltas: dict, densest: int, farthest: float, partition: int, work: _Work
) -> tuple[np.ndarray, np.ndarray]:
    """A partition's rows as `PEAK`s, in the tree's order, and that order."""
    reduced, _, indices, order = work.load(deltas[partition][0])
    table = np.empty(len(indices), PEAK)
    table["density"], table["index"] = work.load(densities[partition].saved)[0], indices
    table["delta"] = work.distance.from_reduced(np.where(indices == densest, farthest, reduced))
    table["place"] = work.forest.starts[partition] + np.arange(len(indices))
    return table, order


def _top(table: np.ndarray, scores: np.ndarray, most: int | None) -> np.ndarray:
    """Ties go to the greater delta and then the denser row, so the densest of all is always first."""
    if most is not None and len(table) > most:
        kept = scores >= np.partition(scores, -most)[-most]
        table, scores = table[kept], scores[kept]
    return table[np.lexsort((table["index"], -table["density"], -table["delta"], -scores))[:most]]


def _find_peaks(
    partition: int, work: _Work, table_of: Callable, most: int | None, least: Thresholds, chance: float
) -> tuple[np.ndarray, ...]:
    table, order = table_of(partition, work)
    work.answer("delta", partition, order, table["delta"].copy())
    past = table.compress((table["density"] >= least.density) & (table["delta"] >= least.delta))
    drawn = Draws((0,)).step("graph").below(table["index"].copy(), chance)
    return _top(past, gamma(past), most), _top(table, table["delta"], _GRAPH_FAR), table[drawn]


def _merge_peaks(most: int | None, require: Callable[..., None], a: tuple, b: tuple) -> tuple[np.ndarray, ...]:
    count = len(a[0]) + len(b[0])
    require(4 * count * PEAK.itemsize, f"listing {count:,} centres", "raise min_density or min_delta")
    best, far, others = map(np.concatenate, zip(a, b, strict=True))
    return _top(best, gamma(best), most), _top(far, far["delta"], _GRAPH_FAR), others


def _link_of(labels: Any) -> Any:
    """A link is a place, or for a row that has its label a negative number. This converts both ways."""
    return -2 - labels


def _first_links(
    partition: int,
    work: _Work,
    table_of: Callable,
    deltas: dict,
    centers: np.ndarray,
    least: Thresholds,
    center_points: np.ndarray | None,
) -> tuple[Saved, bool]:
    table, order = table_of(partition, work)
    if center_points is None:
        links = work.load(deltas[partition][0])[1].copy()
    else:
        links = _link_of(nearest_of(work.distance, work.forest.load(partition)[0].points, center_points))
    links[(table["density"] < least.density) & (table["delta"] >= least.delta)] = _link_of(NOISE)
    start, stop = work.forest.starts[partition : partition + 2]
    here = np.flatnonzero((start <= centers) & (centers < stop))
    links[centers[here] - start] = _link_of(here)
    inside = np.flatnonzero((start <= links) & (links < stop))
    while len(inside):
        links[inside] = jumped = links[links[inside] - start]
        inside = inside[(start <= jumped) & (jumped < stop)]
    return _settle(partition, work, links, order, 0)


def _follow(partition: int, work: _Work, found: dict[int, tuple[Saved, bool]], step: int) -> tuple[Saved, bool]:
    if found[partition][1]:
        return found[partition]
    before, order = work.load(found[partition][0])
    links, moving = before.copy(), np.flatnonzero(before >= 0)
    owners = np.searchsorted(work.forest.starts, before[moving], side="right") - 1
    for other in np.flatnonzero(np.bincount(owners)).tolist():
        rows = moving[owners == other]
        links[rows] = work.load(found[other][0])[0][before[rows] - work.forest.starts[other]]
    return _settle(partition, work, links, order, step)


def _settle(partition: int, work: _Work, links: np.ndarray, order: np.ndarray, step: int) -> tuple[Saved, bool]:
    if done := bool((links < 0).all()):
        work.answer("labels", partition, order, _link_of(links).astype(np.int32))
    # A round reads only the one before it, so two names are enough.
    return work.save(f"links.{partition}.{step % 2}", links, order), done
