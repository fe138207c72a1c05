"""Rows opened together with their labels, and each cluster's statistics from one pass over them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from daskcluster.base import scaled, scaling_of
from daskcluster.engine.blocks import LABELS, Block
from daskcluster.engine.memory import Budget
from daskcluster.engine.rows import Rows
from daskcluster.kernels.groups import Groups, group_bytes, groups_of, merge_groups
from daskcluster.kernels.labels import blanks
from daskcluster.kernels.values import as_rows
from daskcluster.storage.data import Data, open_data

Embedding = Callable[[np.ndarray], np.ndarray]


def open_clustered(X: Any, labels: Any, sample_weight: Any = None) -> tuple[Data, Rows]:
    """Unscaled rows whose blocks have their labels. Those labelled `MISSING` take no part."""
    if labels is None:
        raise ValueError("labels must be an array, a path or a column's name, not None")
    data = open_data(X).reserving(labels, sample_weight)
    return data, data.rows(sample_weight, **{LABELS: labels})


def standardized(data: Data, rows: Rows) -> Rows:
    """Scaled if the input asks for it, which takes a pass."""
    return rows.transformed(partial(scaled, *scaling_of(rows))) if data.standardize else rows


def labels_of(block: Block) -> np.ndarray:
    labels = block.extras[LABELS]
    if (blank := blanks(labels)) is not None:
        raise ValueError(
            f"row {block.indices[blank][0]} has no label (NaN, None or no-data): "
            "leave such rows out with open_data(..., mask=) or --mask"
        )
    return labels


def codes_of(labels: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """Each label's int32 place among the `distinct` ones."""
    if distinct.dtype.kind == "i" and int(distinct[-1]) - int(distinct[0]) == len(distinct) - 1:
        return np.subtract(labels, distinct[0], dtype=np.int64).astype(np.int32)
    return np.searchsorted(distinct, labels).astype(np.int32)


def block_groups(block: Block, embed: Embedding = as_rows, ranges: bool = False) -> Groups:
    return groups_of(as_rows(embed(block.values)), block.weights, labels_of(block), ranges)


def measure_groups(rows: Rows, measure: Callable[[Block], Groups] = block_groups, memory: int = 0) -> Groups:
    """One pass. Memory grows with the clusters."""
    return rows.reduce("cluster-moments", measure, partial(_merge, rows.budget), memory=memory)


def _merge(budget: Budget, a: Groups, b: Groups) -> Groups:
    k = max(len(a.labels), len(b.labels))
    budget.require(group_bytes(k, a.means.shape[1]), f"a table of at least {k:,} clusters")
    return merge_groups(a, b)


def require_clusters(counts: np.ndarray) -> None:
    if not 1 < len(counts) < counts.sum():
        raise ValueError(
            f"Number of labels is {len(counts)}. Valid values are 2 to n_samples - 1 (inclusive), "
            f"and n_samples is {counts.sum()}"
        )


def look_up(block: Block, indices: np.ndarray, results: np.ndarray) -> np.ndarray:
    """The block's part of per-row `results` that were worked out for the rows with these ascending `indices`."""
    return results[np.searchsorted(indices, block.indices)]
