"""What the k-means estimators share: their parameters, starts and inertia."""

from typing import Any, ClassVar

import numpy as np

from daskcluster.base import AN_ARRAY, Rule, either, integer, one_of, real, require_rows
from daskcluster.centroid.centers import CenterModel, checked_centers
from daskcluster.centroid.lloyd import as_centers, assign, label_block, pass_bytes
from daskcluster.centroid.seeding import INITS, Seeder, Start, sample_size
from daskcluster.centroid.starts import is_given
from daskcluster.engine.rows import Rows
from daskcluster.kernels.distances import Distance, distance_named
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.nearest import pack
from daskcluster.kernels.values import unit_rows
from daskcluster.storage.data import Data


class MeansModel(CenterModel):
    """Clusters that are the cells of their centres, under the Euclidean or the cosine distance."""

    _rules: ClassVar[dict[str, Rule]] = {
        "n_clusters": integer(1),
        "init": either(one_of(*INITS), AN_ARRAY, ("a function", callable)),
        "n_init": either(one_of("auto"), integer(1)),
        "max_iter": integer(1),
        "tol": real(0),
        "metric": one_of("euclidean", "cosine"),
    }

    init: Any
    n_init: int | str
    metric: str

    @property
    def _distance(self) -> Distance:
        return distance_named(self.metric)

    @property
    def _spherical(self) -> bool:
        return self.metric == "cosine"

    def _prepare(self, rows: Rows) -> Rows:
        return rows.transformed(unit_rows) if self._spherical else rows

    def _labels(self, data: Data, rows: Rows) -> Any:
        memory = pass_bytes(*self._centers.shape)
        return data.wrap(rows.map("predict", label_block, pack(self._centers), memory=memory))

    def _inertia(self, rows: Rows) -> float:
        return assign(rows, self._centers, self._spherical).inertia

    def _start(self, rows: Rows, draws: Draws, size: int | None = None) -> Start:
        shape = (self.n_clusters, rows.n_features)
        require_rows(rows.n_rows, self.n_clusters)
        if is_given(self.init):
            given = self._to_scaled(checked_centers(np.array(self.init, np.float64), shape))
            return Start(as_centers(given, self._spherical), None)
        start = Seeder(self.n_clusters, self._spherical, size or sample_size(*shape)).start(rows, self.init, draws)
        require_rows(rows.tally.count, self.n_clusters)
        return Start(as_centers(checked_centers(start.centers, shape), self._spherical), start.sample)
