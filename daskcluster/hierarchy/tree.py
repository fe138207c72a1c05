"""The tree that every hierarchy leaves behind, and cutting it."""

from collections.abc import Callable, Collection
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskcluster.base import Estimator, check, integer, real
from daskcluster.engine.blocks import MISSING, Block, Reader
from daskcluster.engine.rows import Rows
from daskcluster.kernels.merges import flat_labels
from daskcluster.storage.data import Data
from daskcluster.storage.frame import Frame
from daskcluster.storage.opening import open_per_row
from daskcluster.storage.writing import plain


class TreeModel(Estimator):
    """A binary tree over leaves, and the leaf of every row."""

    _unsaved: ClassVar[Collection[str]] = ("_wrap",)

    linkage_matrix_: np.ndarray
    """SciPy's format, so its last column counts leaves."""
    leaf_weights_: np.ndarray
    """The weight of each leaf's rows, which without weights is their number."""
    leaves_: Any
    """Per row."""
    _wrap: Callable[[Any], Any]
    """Gives a per-row result the input's form. It is absent where that is a plain array."""

    def cut(self, n_clusters: int | None = None, *, distance: float | None = None) -> Any:
        """The labels of the fitted rows at another level of the tree, in the form of `labels_`.

        Give `n_clusters`, or a `distance` from which on clusters stay apart.
        """
        check_is_fitted(self)
        table = self.leaf_labels(n_clusters, distance=distance)
        leaves = getattr(self, "leaves_", None)
        if leaves is None:
            raise ValueError("this model was saved without its rows' leaves: to cut it, save it with per_row=True")
        rows = Rows(Reader({"leaves": open_per_row(plain(leaves))}))
        with self._reporting():
            labels = rows.map("cut", _look_up, table)
        if hasattr(self, "_wrap"):
            return self._wrap(labels)
        return labels if isinstance(labels, np.ndarray) else Frame.of(leaves).attach(labels)

    def leaf_labels(self, n_clusters: int | None = None, *, distance: float | None = None) -> np.ndarray:
        """As `cut`, for each leaf. It needs no per-row state."""
        check_is_fitted(self)
        if not hasattr(self, "linkage_matrix_"):
            raise ValueError("this model has no tree, since its rows did not fit in memory: fit it again to cut it")
        if (n_clusters is None) == (distance is None):
            raise ValueError("give exactly one of n_clusters and distance")
        if distance is not None:
            check("distance", distance, real(0))
            n_clusters = self._clusters_at(distance)
        assert n_clusters is not None
        check("n_clusters", n_clusters, integer(1))
        if n_clusters > len(self.leaf_weights_):
            raise ValueError(f"a tree of {len(self.leaf_weights_):,} leaves cannot give {n_clusters:,} clusters")
        return flat_labels(self.linkage_matrix_, n_clusters)

    def _clusters_at(self, distance: float) -> int:
        """Merging stops at the first height that is not below `distance`, even if a later one is."""
        return 1 + int(np.count_nonzero(np.maximum.accumulate(self.linkage_matrix_[:, 2]) >= distance))

    def _remember_form(self, data: Data, result: Any) -> None:
        if not isinstance(result, np.ndarray):
            self._wrap = data.wrap


def _look_up(block: Block, table: np.ndarray) -> np.ndarray:
    leaves = block.extras["leaves"]
    return np.where(leaves < 0, MISSING, table.take(leaves, mode="clip"))
