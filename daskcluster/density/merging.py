"""Exact DBSCAN on spatial partitions: cluster each, merge across halos, then settle the borders and the numbers.

Until it gets its number, a cluster is known by its *root*: the index of its lowest core row.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskcluster.density.space import Space
from daskcluster.engine import progress
from daskcluster.engine.blocks import NOISE, WEIGHTS
from daskcluster.engine.exchange import Exchange, Outbox
from daskcluster.engine.halos import Halos, Rim, on_rim
from daskcluster.engine.memory import Budget
from daskcluster.engine.rows import Rows
from daskcluster.engine.scratch import AnyScratch, Saved
from daskcluster.engine.shuffle import INDEX, POINT, Partitions, Shuffle
from daskcluster.kernels.cells import Ball
from daskcluster.kernels.components import NO_LABEL, components, connect, lowest_label
from daskcluster.kernels.densities import weigh
from daskcluster.kernels.distances import Distance
from daskcluster.kernels.union_find import flatten, union_all

_NOT_CORE, _ALONE = -1, -2
_PROBES = 16
_NO_MERGES = np.empty((2, 0), np.int64)


class Clustering(NamedTuple):
    labels: Any
    core_mask: Any
    """Both as `Rows.map` gives per-row results."""
    n_clusters: int
    n_core: int


def dbscan(rows: Rows, distance: Distance, eps: float, min_samples: float) -> Clustering:
    """Rows at up to `eps` are neighbours. Clusters are numbered in the order of their lowest core rows."""
    space = Space(distance, eps)
    shuffle = space.shuffle(rows)
    # The slack makes a sum of weights such as 0.1 reach its total in any order.
    work = _Work(shuffle.partitions, shuffle.scratch, space.ball, min_samples * (1 - 1e-12))
    batch_rows = int(shuffle.sizes.max())

    owned, rims = zip(*shuffle.each("find-halos", _find_rim, work), strict=True)
    shuffle.received()
    halos = Halos(work.scratch, rims, work.ball, batch_rows)
    if len(shuffle) > 1 and (share := halos.sizes.sum() / shuffle.sizes.sum()) > 0.9:
        progress.note(f"{share:.0%} of the rows are within eps of another partition: the work may be quadratic")

    found = shuffle.each("find-cores", _find_cores, work, owned, halos)
    halos = Halos(work.scratch, [local.rim for local in found], work.ball, batch_rows)
    merges = _merge_clusters(shuffle, work, found, halos, partial(_merge, rows.budget))

    # Clusters may be as many as rows, so tasks rank their roots, each for a span of row indices.
    fitting = max(rows.budget.per_task // 64, 1)
    span = rows.n_rows if sum(local.n_clusters for local in found) <= fitting else fitting
    outbox = Outbox("roots", -(-rows.n_rows // span), work.scratch, work.scratch)
    saved = [(own, local.saved) for own, local in zip(owned, found, strict=True)]
    sent = shuffle.each("find-borders", _find_borders, work, saved, halos, merges, outbox, span, memory=merges.nbytes)
    roots = Exchange(outbox, np.int64, [counts for _, counts in sent])
    counts = rows.scheduler.each("rank-clusters", _rank, range(len(roots.sizes)), roots, memory=48 * roots.sizes.max())
    if sum(counts) >= 2**31:
        raise ValueError(f"there are {sum(counts):,} clusters, more than int32 labels can number: raise min_samples")
    shuffle.each("label", _label, work, [slots for slots, _ in sent], roots, np.cumsum([0, *counts]), span)
    work.scratch.close()
    labels, core_mask = shuffle.gather("labels", np.int32), shuffle.gather("core", bool, False)
    return Clustering(labels, core_mask, sum(counts), sum(local.n_core for local in found))


@dataclass(frozen=True, repr=False)
class _Work:
    partitions: Partitions
    scratch: AnyScratch
    ball: Ball
    enough: float


def _find_rim(partition: int, work: _Work) -> tuple[Saved, Rim]:
    records = work.partitions.read(partition)
    points, indices = records[POINT].copy(), records[INDEX].copy()
    weights = [records[WEIGHTS].copy()] if WEIGHTS in (records.dtype.names or ()) else []
    rim = on_rim(points, work.partitions.boxes[partition], work.ball)
    own = Saved.of(work.scratch, f"own.{partition}", points, indices, rim, *weights)
    return own, Rim.of(work.scratch, f"rim.{partition}", *(c.compress(rim, axis=0) for c in (points, *weights)))


class _Local(NamedTuple):
    saved: Saved
    """Each row's cluster within the partition, `_NOT_CORE` or `_ALONE`; and each cluster's root."""
    rim: Rim
    """The core rows of the rim, and their roots."""
    probes: tuple[np.ndarray, np.ndarray]
    """The first few of those."""
    sole_root: int
    """Their root if they all have the same, and otherwise -1."""
    n_clusters: int
    n_core: int


def _find_cores(partition: int, work: _Work, owned: list[Saved], halos: Halos) -> _Local:
    points, indices, rim, *weights = owned[partition].load(work.scratch)
    totals = weigh(points, points, *weights, ball=work.ball, enough=work.enough)
    short = np.flatnonzero(rim & (totals < work.enough))
    for halo in halos.batches(points[short], halos.near(points[short], partition)):
        totals[short] = weigh(points[short], *halo, ball=work.ball, totals=totals[short], enough=work.enough)
        if not len(short := short[totals[short] < work.enough]):
            break

    core = np.flatnonzero(totals >= work.enough)
    clusters = np.where((totals == 1) & (not weights), _ALONE, _NOT_CORE).astype(np.int32)
    members, count = components(points.take(core, axis=0), work.ball)
    clusters[core], roots = members, np.full(count, NO_LABEL)
    np.minimum.at(roots, members, indices[core])
    shared = core[rim[core]]
    shared_roots = roots[clusters[shared]]
    return _Local(
        Saved.of(work.scratch, f"clusters.{partition}", clusters, roots),
        Rim.of(work.scratch, f"cores.{partition}", points[shared], shared_roots),
        (points[shared[:_PROBES]], shared_roots[:_PROBES].copy()),
        shared_roots[0] if len(shared) and shared_roots.min() == shared_roots.max() else -1,
        count,
        len(core),
    )


def _merge_clusters(shuffle: Shuffle, work: _Work, found: list[_Local], halos: Halos, merge: Any) -> np.ndarray:
    """Only edges between core rows merge clusters."""
    if len(shuffle) == 1:
        return _NO_MERGES
    # Where eps dwarfs the partitions, a few rows of each show them to be one cluster, and no halo need be read.
    points, roots = map(np.concatenate, zip(*(local.probes for local in found), strict=True))
    known = _edges(points, roots, points, roots, work.ball)
    sole_roots = _renamed(np.array([local.sole_root for local in found]), known)
    return merge(known, shuffle.each("merge-clusters", _find_merges, work, halos, sole_roots, merge, combine=merge))


def _find_merges(partition: int, work: _Work, halos: Halos, sole_roots: np.ndarray, merge: Any) -> np.ndarray:
    points, roots = halos.load(partition)
    merges, others = _NO_MERGES, np.array(halos.near(points, partition), np.int64)
    # One of each pair does the work: the lower and the higher in turn, to share it evenly.
    others = others[(others < partition) == (others + partition) % 2]
    others = others[(sole_roots[others] != sole_roots[partition]) | (sole_roots[others] < 0)]
    for halo, halo_roots in halos.batches(points, others):
        merges = merge(merges, _edges(points, _renamed(roots, merges), halo, halo_roots, work.ball))
    return merges


def _edges(points: np.ndarray, roots: np.ndarray, halo: np.ndarray, halo_roots: np.ndarray, ball: Ball) -> np.ndarray:
    names, members = np.unique(np.concatenate([roots, halo_roots]), return_inverse=True)
    parents = np.arange(len(names))
    connect(points, members[: len(roots)], halo, members[len(roots) :], ball, parents)
    return _merges(names, parents)


def _merges(names: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """`(2, m)`: in order, the roots that give way to a lower one; and that one."""
    flatten(parents)
    return np.array([names, names[parents]]).compress(parents != np.arange(len(names)), axis=1)


def _merge(budget: Budget, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    count = a.shape[1] + b.shape[1]
    budget.require(160 * count, f"merging the {count:,} clusters that cross partitions")
    names, members = np.unique(np.concatenate([a, b], axis=1).ravel(), return_inverse=True)
    parents = np.arange(len(names))
    union_all(parents, members[:count], members[count:])
    return _merges(names, parents)


def _renamed(roots: np.ndarray, merges: np.ndarray) -> np.ndarray:
    if not merges.size:
        return roots
    places = np.searchsorted(merges[0], roots).clip(max=merges.shape[1] - 1)
    return np.where(merges[0, places] == roots, merges[1, places], roots)


def _find_borders(
    partition: int,
    work: _Work,
    saved: list[tuple[Saved, Saved]],
    halos: Halos,
    merges: np.ndarray,
    outbox: Outbox,
    span: int,
) -> tuple[Saved, np.ndarray]:
    """A border row joins the cluster with the lowest root. Saves each row's slot among the roots sent for ranking."""
    (points, _, rim, *_), (clusters, roots) = (part.load(work.scratch) for part in saved[partition])
    core, roots = clusters >= 0, _renamed(roots, merges)
    others = np.flatnonzero(clusters == _NOT_CORE)
    best = lowest_label(points[others], points.compress(core, axis=0), roots[clusters[core]], work.ball)
    outer = np.flatnonzero(rim[others])
    queries = points[others[outer]]
    for halo, halo_roots in halos.batches(queries, halos.near(queries, partition)):
        best[outer] = np.minimum(best[outer], lowest_label(queries, halo, _renamed(halo_roots, merges), work.ball))

    border = best != NO_LABEL
    asked, places = np.unique(np.concatenate([roots, best[border]]), return_inverse=True)
    slots = np.full(len(points), NOISE, np.int32)
    slots[core], slots[others[border]] = places[clusters[core]], places[len(roots) :]
    work.partitions.answer("core", partition, core)
    return Saved.of(work.scratch, f"slots.{partition}", slots, asked), outbox.send(partition, asked, asked // span)


def _rank(span: int, roots: Exchange) -> int:
    distinct, ranks = np.unique(roots.receive(span), return_inverse=True)
    roots.answer("rank", span, ranks)
    return len(distinct)


def _label(partition: int, work: _Work, saved: list[Saved], roots: Exchange, firsts: np.ndarray, span: int) -> None:
    slots, asked = saved[partition].load(work.scratch)
    numbers = firsts[asked // span] + roots.answers("rank", partition, np.empty(len(asked), np.int64))
    # The slot NOISE picks the last.
    work.partitions.answer("labels", partition, np.append(numbers, NOISE).astype(np.int32)[slots])
