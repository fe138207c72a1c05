"""What the agglomerative and divisive estimators share: choosing the leaves, and labelling rows by them."""

import warnings
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if

from daskcluster.base import NONE, Clusterer, Rule, draws_from, either, integer, real, require_rows
from daskcluster.engine import progress
from daskcluster.engine.blocks import Block
from daskcluster.engine.memory import local_budget
from daskcluster.engine.rows import Rows
from daskcluster.hierarchy.leaves import (
    Leaves,
    by_cells,
    precomputed_leaves,
    require_triangle,
    row_leaves,
    summary_leaves,
)
from daskcluster.hierarchy.summaries import Quantizer, first_sample, summarize
from daskcluster.hierarchy.tree import TreeModel
from daskcluster.kernels.distances import SYMMETRIC, Distance, distance_named
from daskcluster.kernels.merges import Merges, linkage_matrix
from daskcluster.kernels.nearest import tile_bytes
from daskcluster.storage.data import Data

MAX_LEAVES = 20_000


class LinkageModel(Clusterer, TreeModel):
    """A tree over the rows or, past `max_leaves`, over micro-clusters. A subclass defines `_merges`."""

    _rules: ClassVar[dict[str, Rule]] = {
        "n_clusters": either(NONE, integer(1)),
        "distance_threshold": either(NONE, real(0)),
        "max_leaves": integer(2),
    }
    _per_row: ClassVar[Collection[str]] = ("labels_", "leaves_", "_many_points")

    n_clusters: int | None
    distance_threshold: float | None
    metric: str
    p: float | None
    max_leaves: int
    random_state: Any
    _points: np.ndarray
    """The leaves of an exact tree, scaled and embedded."""
    _many_points: np.ndarray
    """Instead of `_points`, if they are more than `max_leaves`."""
    _quantizer: tuple
    """A `Quantizer`'s arrays, if the leaves are micro-clusters."""

    @property
    def n_leaves_(self) -> int:
        return len(self.leaf_weights_)

    @property
    def children_(self) -> np.ndarray:
        return self.linkage_matrix_[:, :2].astype(np.int64)

    @property
    def distances_(self) -> np.ndarray:
        return self.linkage_matrix_[:, 2]

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the tree of `X`, which is anything that `open_data` takes or returns. `y` is unused."""
        with self._fitting(X, sample_weight) as (data, rows):
            for name in ("_points", "_quantizer"):
                self.__dict__.pop(name, None)
            require_rows(rows.n_rows, self.n_clusters or 1)
            self._fit_rows(data, rows)
        return self

    @available_if(lambda self: not self._is_precomputed)
    def predict(self, X: Any) -> Any:
        """The label of each row's leaf: its nearest fitted row, or its micro-cluster. Lazy unless `X` is in memory."""
        with self._reporting():
            data, rows = self._open(X)
            table = self.leaf_labels(self.n_clusters_)
            if hasattr(self, "_quantizer"):
                quantizer = Quantizer(*self._quantizer)
                find, memory = partial(by_cells, quantizer), quantizer.work_bytes
            elif (points := vars(self).get("_points", vars(self).get("_many_points"))) is not None:
                find, memory = partial(_nearest_leaf, self._distance, points), tile_bytes(*points.shape)
            else:
                raise ValueError("this model was saved without its rows: to predict, save it with per_row=True")
            return data.wrap(rows.map("predict", _label, find, table, memory=memory))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._is_precomputed
        return tags

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.metric, str) and self.metric == "precomputed"

    @property
    def _distance(self) -> Distance:
        return distance_named(self.metric, self.p, (*SYMMETRIC, "precomputed"))

    @property
    def _needs_matrix(self) -> bool:
        return True

    def _merges(self, leaves: Leaves, rows: Rows) -> Merges:
        raise NotImplementedError

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                "Exactly one of n_clusters and distance_threshold has to be set, and the other needs to be None"
            )
        if self.p is not None and not (isinstance(self.metric, str) and self.metric == "minkowski"):
            raise ValueError(f'p belongs to metric="minkowski", not to {self.metric!r}')

    def _check_data(self, data: Data) -> None:
        if not self._is_precomputed:
            self._distance.check_input(data.standardize, data.feature_names)
        elif data.standardize:
            raise ValueError("standardize=True has no meaning with precomputed distances")

    def _prepare(self, rows: Rows) -> Rows:
        if self._is_precomputed or self._distance.embed is Distance.embed:
            return rows
        return rows.transformed(self._distance.embed)

    def _fit_rows(self, data: Data, rows: Rows) -> None:
        with rows.held():
            leaves = self._leaves(rows)
            self.exact_ = leaves.quantizer is None
            require_rows(len(leaves) if self.exact_ else rows.tally.count, self.n_clusters or 1)
            progress.note(f"building the tree of {len(leaves):,} {'rows' if self.exact_ else 'micro-clusters'}")
        self.linkage_matrix_ = linkage_matrix(self._merges(leaves, rows), len(leaves))
        self.leaf_weights_ = np.array(leaves.weights)
        if leaves.quantizer is not None:
            self._quantizer = tuple(leaves.quantizer)
        elif leaves.points is not None:
            setattr(self, "_points" if len(leaves) <= self.max_leaves else "_many_points", np.array(leaves.points))
        self.n_clusters_ = self._count_clusters()
        memory = 0 if leaves.quantizer is None else leaves.quantizer.work_bytes
        self.leaves_ = data.wrap(rows.map("leaves", leaves.find, memory=memory))
        self._remember_form(data, self.leaves_)
        self.labels_ = self.cut(self.n_clusters_)

    def _leaves(self, rows: Rows) -> Leaves:
        if self._is_precomputed:
            if rows.shape != (rows.n_features,):
                raise ValueError(f"a precomputed matrix must be square, not {(*rows.shape, rows.n_features)}")
            self._require_exact(rows.n_rows, "precomputed distances")
            return precomputed_leaves(rows)
        if rows.n_rows <= self.max_leaves:
            return row_leaves(rows, self._distance)
        draws = draws_from(self.random_state)
        drawn = first_sample(rows, self.max_leaves, draws)
        if self._needs_matrix:
            require_triangle(local_budget(), min(rows.tally.count, self.max_leaves))
        if rows.tally.count <= self.max_leaves:
            return row_leaves(rows, self._distance)
        if (self.n_clusters or 1) > self.max_leaves:
            raise ValueError(f"n_clusters={self.n_clusters} needs at least as many leaves: raise max_leaves")
        return summary_leaves(*summarize(rows, drawn, self.max_leaves, draws), self._distance)

    def _require_exact(self, n_rows: int, what: str) -> None:
        if n_rows > self.max_leaves:
            raise ValueError(
                f"{n_rows:,} rows are more than max_leaves={self.max_leaves}, and rows with {what} cannot be "
                "summarised: raise max_leaves"
            )

    def _count_clusters(self) -> int:
        if self.n_clusters is None:
            assert self.distance_threshold is not None
            return self._clusters_at(self.distance_threshold)
        if self.n_leaves_ < self.n_clusters:
            warnings.warn(
                f"the rows made only {self.n_leaves_} micro-clusters, fewer than n_clusters={self.n_clusters}: "
                "the data may have no more distinct rows than that; if it has, raise max_leaves",
                ConvergenceWarning,
                stacklevel=4,
            )
        return min(int(self.n_clusters), self.n_leaves_)


def _nearest_leaf(distance: Distance, points: np.ndarray, block: Block) -> np.ndarray:
    return distance.nearest(block.values, points)[0]


def _label(block: Block, find: Callable[[Block], np.ndarray], table: np.ndarray) -> np.ndarray:
    return table[find(block)]
