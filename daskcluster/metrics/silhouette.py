"""Silhouettes (Rousseeuw 1987): of every row, or of a sample scored against every row."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from daskcluster.base import NONE, check, draws_from, either, integer, real
from daskcluster.engine.blocks import LABELS, Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample, join, pick, require_room, top_rows
from daskcluster.kernels.clouds import Clouds, clouds_of, from_clouds, measure_clouds
from daskcluster.kernels.distances import MINKOWSKI, SYMMETRIC, Distance, distance_named
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.groups import Groups
from daskcluster.kernels.labels import Counts, count_labels, encode, merge_counts
from daskcluster.kernels.nearest import tile_bytes
from daskcluster.kernels.silhouette import cluster_sums, from_sums, triangle_sums
from daskcluster.kernels.values import as_rows
from daskcluster.metrics.clusters import (
    Embedding,
    codes_of,
    labels_of,
    look_up,
    measure_groups,
    open_clustered,
    require_clusters,
    standardized,
)
from daskcluster.storage.data import Data

LINEAR = ("sqeuclidean", "cosine", "correlation")
"""Distances that are squared norms, so that a cluster's mean and scatter stand for its rows."""
_GATHER_BYTES = 2**27
_BATCH_BYTES = 2**25
_TASK_QUERIES = 512

Scorer = Callable[[Block | Sample], np.ndarray]


class Estimate(NamedTuple):
    """A mean silhouette, the ends of its confidence interval, how many rows were scored, and whether that is all."""

    score: float
    low: float
    high: float
    sample_size: int
    exact: bool


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    max_hours: float | None = 1.0,
    n_jobs: int | None = None,
) -> Any:
    """Each row's exact silhouette, and NaN for rows that take no part; lazy unless `X` is in memory.

    See `silhouette_score`. Where every pair is measured, that is done before this returns.

    >>> silhouette_samples([[0], [2], [10]], [0, 0, 1]).tolist()
    [0.8, 0.75, 0.0]
    """
    with _opened(X, labels, metric, p, None, max_hours) as (data, rows, distance):
        if distance is None or distance.name in LINEAR:
            scorer, memory = _block_scorer(rows, distance)
        else:
            indices, scores = map(np.concatenate, zip(*_score_pairs(rows, distance), strict=True))
            scorer, memory = partial(look_up, indices=indices, results=scores), 0
        return data.wrap(rows.map("silhouette", scorer, dtype=np.float64, fill=np.nan, memory=memory), "silhouette")


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    p: float | None = None,
    max_hours: float | None = 1.0,
    n_jobs: int | None = None,
) -> float:
    """The mean silhouette, from -1 to 1: how much nearer rows are to their own cluster than to the next.

    It is exact unless `sample_size` is given. With `sqeuclidean`, `cosine` and `correlation` it takes two passes.
    Other distances measure every pair, in bounded memory. Rows labelled `MISSING` are left out, and noise is one
    more cluster.

    Parameters
    ----------
    X : anything that `open_data` takes or returns
    labels : per-row array, path or column name
    metric : str
        Any symmetric distance, or `"precomputed"` if `X` is a square matrix of distances.
    sample_size : int, optional
        Score only this many rows. Each is scored against all the rows, where scikit-learn uses the sample alone,
        so the estimate has no bias and small clusters are not lost.
    random_state : int, NumPy generator or None
    p : float, optional
        For `"minkowski"`.
    max_hours : float or None
        Refuse at once a run that is expected to take longer.
    n_jobs
        Accepted for scikit-learn's sake.

    Examples
    --------
    >>> round(silhouette_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 3)
    0.798
    """
    options: dict[str, Any] = {"metric": metric, "random_state": random_state, "p": p, "max_hours": max_hours}
    return silhouette_estimate(X, labels, sample_size=sample_size, **options).score


def silhouette_estimate(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = 2000,
    confidence: float = 0.95,
    random_state: Any = None,
    p: float | None = None,
    max_hours: float | None = 1.0,
) -> Estimate:
    """`silhouette_score` of a simple random sample, with Student's confidence interval for the exact score.

    The interval closes to a point once the sample is all the rows.

    >>> estimate = silhouette_estimate(np.arange(1000)[:, None], np.arange(1000) // 500, sample_size=100)
    >>> estimate.low < estimate.score < estimate.high
    True
    """
    check("sample_size", sample_size, either(NONE, integer(1)))
    check("confidence", confidence, real(0, 1, exclusive=True))
    with _opened(X, labels, metric, p, sample_size, max_hours) as (_, rows, distance):
        if sample_size is None or sample_size >= rows.n_rows:
            mean = _total(rows, distance) / rows.tally.count
            return Estimate(mean, mean, mean, rows.tally.count, True)
        require_room(rows, sample_size, "give a smaller sample_size")
        draws = draws_from(random_state).step("silhouette")
        drawn = join([top_rows(rows, "sample", sample_size, _luck, draws)[0]])
        if distance is None or distance.name in LINEAR:
            scores = _block_scorer(rows, distance)[0](drawn)
        else:
            scores = np.concatenate([scores for _, scores in _score_pairs(rows, distance, drawn)])
    return _estimate(scores, rows.tally.count, confidence)


def _luck(block: Block, draws: Draws) -> np.ndarray:
    return draws.uniform(block.indices)


def _estimate(scores: np.ndarray, population: int, confidence: float) -> Estimate:
    mean, size = float(scores.mean()), len(scores)
    if size == 1:
        return Estimate(mean, -1.0, 1.0, size, False)
    error = math.sqrt(scores.var(ddof=1) / size * (1 - size / population))
    margin = float(stdtrit(size - 1, (1 + confidence) / 2)) * error
    return Estimate(mean, max(mean - margin, -1.0), min(mean + margin, 1.0), size, size == population)


@contextmanager
def _opened(
    X: Any, labels: Any, metric: str, p: float | None, sample_size: int | None, max_hours: float | None
) -> Iterator[tuple[Data, Rows, Distance | None]]:
    """The distance is None if it is precomputed."""
    check("max_hours", max_hours, either(NONE, real(0)))
    distance = None if metric == "precomputed" else distance_named(metric, p, SYMMETRIC)
    data, rows = open_clustered(X, labels)
    if distance is not None:
        distance.check_input(data.standardize, data.feature_names)
        if max_hours is not None and distance.name not in LINEAR:
            _refuse_if_slow(rows, distance, min(sample_size or rows.n_rows, rows.n_rows), max_hours)
    elif data.standardize or rows.shape != (rows.n_features,):
        raise ValueError(
            f'metric="precomputed" takes a square matrix of distances, unscaled, not one of shape '
            f"{(*rows.shape, rows.n_features)}" + " with standardize=True" * data.standardize
        )
    with standardized(data, rows).held() as held:
        yield data, held, distance


def pair_seconds(distance: Distance, n_features: int) -> float:
    """About what one core takes to measure a pair of rows."""
    return 1e-9 * (
        (8 if distance.tile_norm is None else 0.5) + n_features * (2 if distance.norm == MINKOWSKI else 0.07)
    )


def _refuse_if_slow(rows: Rows, distance: Distance, scored: int, max_hours: float) -> None:
    pairs, slots = scored * rows.n_rows, rows.budget.slots
    hours = pairs * pair_seconds(distance, rows.n_features) / slots / 3600
    if hours > max_hours:
        raise ValueError(
            f"the silhouette of {scored:,} rows against {rows.n_rows:,} measures {pairs:.2g} pairs, which would take "
            f"about {hours:,.1f} hours on {slots} threads: score fewer with sample_size (--sample-size), use "
            "the metric sqeuclidean or cosine, which are exact in two passes, or raise max_hours (--max-hours)"
        )


def _total(rows: Rows, distance: Distance | None) -> float:
    if distance is None or distance.name in LINEAR:
        scorer, memory = _block_scorer(rows, distance)
        return rows.reduce("silhouette", _summed, operator.add, scorer, memory=memory)
    return math.fsum(scores.sum() for _, scores in _score_pairs(rows, distance))


def _summed(block: Block, scorer: Scorer) -> float:
    return float(scorer(block).sum())


def _block_scorer(rows: Rows, distance: Distance | None) -> tuple[Scorer, int]:
    """After one pass, a function that scores rows without the others, and the memory that it takes."""
    if distance is None:
        indices, labels = map(np.concatenate, zip(*rows.collect("gather-labels", _indexed_labels), strict=True))
        codes = encode(labels)[1]
        require_clusters(counts := np.bincount(codes))
        return partial(_from_matrix, indices, codes, counts), 16 * len(counts) * rows.block_rows
    embed = as_rows if distance.name == "cosine" else distance.embed  # the kernels scale rows as they go
    groups = measure_groups(rows, partial(_measure, embed, distance.angular))
    require_clusters(groups.counts)
    clouds = clouds_of(groups, distance.angular)
    return partial(_from_moments, embed, groups.labels, clouds), 3 * tile_bytes(*groups.means.shape)


def _measure(embed: Embedding, unit: bool, block: Block) -> Groups:
    return measure_clouds(embed(block.values), labels_of(block), unit)


def _from_moments(embed: Embedding, distinct: np.ndarray, clouds: Clouds, block: Block | Sample) -> np.ndarray:
    return from_clouds(embed(block.values), codes_of(block.extras[LABELS], distinct), clouds)


def _indexed_labels(block: Block) -> tuple[np.ndarray, np.ndarray]:
    if block.values[np.arange(len(block)), block.indices].any() or (block.values < 0).any():
        raise ValueError("precomputed distances must be zero on the diagonal, and nowhere negative")
    return block.indices, labels_of(block)


def _from_matrix(indices: np.ndarray, codes: np.ndarray, counts: np.ndarray, block: Block | Sample) -> np.ndarray:
    sums = np.empty((len(counts), len(block)))
    for place, row in enumerate(block.values):
        sums[:, place] = np.bincount(codes, row[indices])
    return from_sums(sums, counts, codes[np.searchsorted(indices, block.indices)], 1)


def _score_pairs(
    rows: Rows, distance: Distance, drawn: Sample | None = None
) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """The indices and silhouettes of all the rows or of those `drawn`, in order, a batch at a time.

    Rows that fit are gathered, so that any number of threads can share them. Others pass by each batch in turn.
    """
    row_bytes = 8 * (rows.n_features + 4)
    sizes = rows.reduce("count-labels", _count, merge_counts)
    require_clusters(sizes.counts)
    if rows.tally.count * row_bytes <= min(_GATHER_BYTES, rows.budget.limit // 8):
        whole = join(rows.collect("gather", pick, slice(None)))
        queries = whole if drawn is None else drawn
        places = np.searchsorted(whole.indices, queries.indices)
        codes = codes_of(whole.extras[LABELS], sizes.labels)
        yield queries.indices, silhouettes_among(rows, distance, whole, codes, places)
        return
    step = _batch_size(rows, len(sizes.labels), row_bytes)
    for start in range(0, rows.n_rows if drawn is None else len(drawn), step):
        if drawn is None:
            batch = join(rows.collect("take-rows", _pick_range, start, start + step))
        else:
            batch = drawn[start : start + step]
        if len(batch):
            arguments = (distance, as_rows(distance.embed(batch.values)), sizes.labels)
            memory = len(batch) * (24 * len(sizes.labels) + row_bytes)
            sums = rows.reduce("sum-distances", _block_sums, operator.add, *arguments, memory=memory)
            yield batch.indices, from_sums(sums, sizes.counts, codes_of(batch.extras[LABELS], sizes.labels), 1)


def _batch_size(rows: Rows, k: int, row_bytes: int = 0) -> int:
    return max(min(_BATCH_BYTES, rows.budget.per_task // 8) // (8 * k + row_bytes), 8)


def _count(block: Block) -> Counts:
    return count_labels(labels_of(block))


def _pick_range(block: Block, start: int, stop: int) -> Sample:
    return pick(block, np.arange(*np.searchsorted(block.indices, (start, stop))))


def _block_sums(block: Block, distance: Distance, queries: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    codes = codes_of(block.extras[LABELS], distinct)
    return cluster_sums(distance, queries, distance.embed(block.values), block.weights, codes, len(distinct))


def silhouettes_among(
    rows: Rows, distance: Distance, whole: Sample, codes: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """Of the rows at `places` in `whole`, on the scheduler of `rows`. The `codes` leave no cluster empty."""
    totals, values = np.bincount(codes, whole.weights), as_rows(distance.embed(whole.values))
    # Measuring each pair once halves the work, where a task has room for every row's sums and clusters are not tiny.
    roomy = 8 * len(totals) * len(whole) <= min(_BATCH_BYTES, rows.budget.per_task // 8)
    if roomy and distance.tile_norm is not None and 2 * len(places) > len(whole) > 16 * len(totals):
        order = np.argsort(codes, kind="stable")
        scores = _by_triangle(rows, distance, values[order], whole.weights[order], codes[order], totals)
        return scores[np.argsort(order)[places]]
    step = min(_batch_size(rows, len(totals)), _TASK_QUERIES)
    batches = [places[start : start + step] for start in range(0, len(places), step)]
    arguments = (distance, values, whole.weights, codes, totals)
    memory = step * (16 * len(totals) + 8 * rows.n_features)
    return np.concatenate(rows.scheduler.each("silhouette", _score_batch, batches, *arguments, memory=memory))


def _by_triangle(
    rows: Rows, distance: Distance, values: np.ndarray, weights: np.ndarray, codes: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    parts, memory = min(2 * rows.budget.slots, -(-len(values) // _TASK_QUERIES)), 32 * len(totals) * len(values)
    arguments = (parts, distance, values, weights, codes)
    sums = rows.scheduler.each("silhouette", triangle_sums, range(parts), *arguments, memory=memory, combine=np.add)
    return from_sums(sums, totals, codes, weights)


def _score_batch(
    places: np.ndarray, distance: Distance, values: np.ndarray, weights: np.ndarray, codes: np.ndarray, totals: Any
) -> np.ndarray:
    sums = cluster_sums(distance, values[places], values, weights, codes, len(totals))
    return from_sums(sums, totals, codes[places], weights[places])
