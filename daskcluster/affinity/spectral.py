"""Spectral clustering."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if

from daskcluster.affinity.assignment import WAYS, assign, find_centers
from daskcluster.affinity.components import gaps_between, pieces_of
from daskcluster.affinity.graph import Ties, landmark_graph, usual_landmarks
from daskcluster.affinity.landmarks import AUTO_OR_COUNT, choose_landmarks, require_squares
from daskcluster.affinity.laplacian import Spectrum, Wanted, by_eigengap, signs_of, spectrum_of
from daskcluster.affinity.nystrom import KERNEL_LANDMARKS, NEGLIGIBLE, Extension, solve_nystrom, solve_whole
from daskcluster.base import NONE, Clusterer, Estimator, Rule, draws_from, either, integer, one_of, real, require_rows
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import all_rows
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.nearest import nearest, pack
from daskcluster.kernels.values import frozen, unit_rows
from daskcluster.storage.data import Data

_USE_FEATURES = 'give the features, with affinity="nearest_neighbors"'


def _has_features(model: "SpectralClustering") -> bool:
    return model.affinity != "precomputed"


class SpectralClustering(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer, Estimator):
    """Clusters of any shape, from the eigenvectors of a graph of similar rows.

    It is exact up to 2,000 rows and on a precomputed matrix. Beyond that it is approximate: the eigenproblem is
    solved on landmarks, which are k-means centres of a sample, and extended to every row. A fit is two passes, or
    three with `"rbf"`, and the labels are one more. Memory holds the sample and the landmarks' graph.

    Unlike scikit-learn's, it defaults to a weighted neighbour graph, takes `gamma` from the data, and labels new
    rows. A few outliers join the nearest cluster, and a graph in too many pieces is joined at its narrowest gaps.

    Parameters
    ----------
    n_clusters : int or "auto"
        `"auto"` is the count, from 2 to `max_clusters`, after which the eigenvalues grow by the largest factor.
    affinity : {"nearest_neighbors", "rbf", "precomputed"}
        Ties from each row to its nearest landmarks (Liu, He and Chang 2010); the Gaussian kernel, by Nyström's
        method (Fowlkes et al. 2004); or `X` is a square matrix of similarities, dense or sparse.
    laplacian : {"random_walk", "symmetric", "unnormalized"}
        `"symmetric"` scales the embedding's rows to unit length (Ng, Jordan and Weiss 2001).
    n_landmarks : int or "auto"
        `"auto"` is 1,000 up to three features and 2,000 beyond, or 500 for `"rbf"`. With no more rows than
        landmarks, the method is exact.
    n_neighbors : int or "auto"
        Landmarks that a row is tied to. `"auto"` is about `1 + log(n_landmarks)`, or 5 on large data with up to
        three features.
    gamma : float, optional
        Of `exp(-gamma * distance**2)`. By default, the narrowest kernel that the landmarks can carry.
    max_clusters : int
    n_components : int, optional
        Eigenvectors in the embedding; by default, one for each cluster.
    assign_labels : {"cosine", "kmeans", "discretize", "cluster_qr"}
        `"cosine"` groups the embedded rows by direction, which a small, loosely tied group cannot dominate, and
        then draws boundaries between the groups' means. The others are as in scikit-learn.
    n_init : int
        Starts of k-means.
    random_state : int, NumPy generator or None
    verbose : bool
        Show progress on stderr.
    eigen_solver, eigen_tol, n_jobs
        Accepted for scikit-learn's sake. The eigenproblem is always solved to full precision.

    Attributes
    ----------
    labels_ : int32 array in the samples' shape, lazy unless the input is in memory
    n_clusters_ : int
    eigenvalues_ : float64 array
        The Laplacian's lowest, ascending: one more than `n_clusters`, or than `max_clusters`.
    landmarks_ : float64 array of shape (n_landmarks, n_features)
    n_neighbors_, gamma_ : int, float
        As used, and None where the affinity has no use for one.
    embedding_ : array of shape (n_samples, n_components)
        For a precomputed matrix only, which has no `transform`.
    exact_ : bool

    Examples
    --------
    >>> from daskcluster.datasets import make_rings
    >>> X, rings = make_rings(5000, random_state=0)
    >>> model = SpectralClustering("auto", random_state=0).fit(X)
    >>> model.n_clusters_, model.predict([[0, 1], [-1, 0], [3, 0]]).tolist()
    (3, [2, 2, 0])
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_clusters": either(integer(1), one_of("auto")),
        "affinity": one_of("nearest_neighbors", "rbf", "precomputed"),
        "laplacian": one_of("random_walk", "symmetric", "unnormalized"),
        "n_landmarks": AUTO_OR_COUNT,
        "n_neighbors": AUTO_OR_COUNT,
        "gamma": either(real(0, exclusive=True), NONE),
        "max_clusters": integer(2),
        "n_components": either(integer(1), NONE),
        "assign_labels": one_of(*WAYS),
        "n_init": integer(1),
    }
    _per_row = ("labels_", "embedding_")

    _points: np.ndarray
    """The landmarks, in the fit's units."""
    _table: np.ndarray
    """Their eigenvector coordinates."""

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        affinity: str = "nearest_neighbors",
        laplacian: str = "random_walk",
        n_landmarks: int | str = "auto",
        n_neighbors: int | str = "auto",
        gamma: float | None = None,
        max_clusters: int = 20,
        n_components: int | None = None,
        assign_labels: str = "cosine",
        n_init: int = 3,
        random_state: Any = None,
        verbose: int | bool = False,
        eigen_solver: str | None = None,
        eigen_tol: float | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.affinity = affinity
        self.laplacian = laplacian
        self.n_landmarks = n_landmarks
        self.n_neighbors = n_neighbors
        self.gamma = gamma
        self.max_clusters = max_clusters
        self.n_components = n_components
        self.assign_labels = assign_labels
        self.n_init = n_init
        self.random_state = random_state
        self.verbose = verbose
        self.eigen_solver = eigen_solver
        self.eigen_tol = eigen_tol
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster `X`, which is anything that `open_data` takes or returns. `y` is unused."""
        if issparse(X) and not _has_features(self):
            require_squares(max(X.shape), 6, _USE_FEATURES)
            X = X.toarray()
        with self._fitting(X) as (data, rows):
            self._require_rows(rows.n_rows)
            self.n_neighbors_: int | None = None
            self.gamma_: float | None = None
            (self._fit_features if _has_features(self) else self._fit_matrix)(data, rows, draws_from(self.random_state))
        if self.n_clusters != "auto" and self.n_clusters_ < self._most:
            message = f"found only {self.n_clusters_} of {self.n_clusters} clusters: there may be no more distinct rows"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @available_if(_has_features)
    def predict(self, X: Any) -> Any:
        """Each row's cluster, by its place in the embedding; lazy unless `X` is in memory."""
        with self._reporting():
            return self._labels(*self._open(X))

    def transform(self, X: Any) -> Any:
        """Each row's place in the embedding, and NaN for skipped rows; lazy unless `X` is in memory."""
        if not _has_features(self):
            raise ValueError("a precomputed affinity gives new rows no place: use embedding_ or fit_transform")
        with self._reporting():
            data, rows = self._open(X)
            embedding, width = self._embedding(), self._n_features_out
            shape: dict[str, Any] = {"dtype": rows.dtype, "width": width, "fill": np.nan}
            embedded = rows.map("transform", _embed_block, embedding, memory=embedding.memory, **shape)
        return data.wrap(embedded, "embedding", "component")

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the embedding of `X`."""
        self.fit(X)
        return self.transform(X) if _has_features(self) else self.embedding_

    @property
    def landmarks_(self) -> np.ndarray:
        return self._from_scaled(self._points)

    def _fit_features(self, data: Data, rows: Rows, draws: Draws) -> None:
        rbf, wanted = self.affinity == "rbf", self._wanted()
        usual = KERNEL_LANDMARKS if rbf else usual_landmarks(rows.n_features)
        with rows.held():
            landmarks = choose_landmarks(rows, self.n_landmarks, usual, wanted.n_groups, draws.step("landmarks"))
            self._require_rows(rows.tally.count)
            self.exact_ = landmarks.complete
            if rbf:
                self.gamma_ = landmarks.gamma(self.gamma)
                if self.exact_:
                    spectrum, extension = solve_whole(landmarks.drawn.values, self.gamma_, wanted)
                else:
                    spectrum, extension = solve_nystrom(rows, landmarks, self.gamma_, wanted)
                self._points = extension.points
                sizes = np.bincount(nearest(landmarks.drawn.values, pack(self._points)), minlength=len(self._points))
            else:
                self._points, self._lone = landmarks.points, landmarks.lone
                self.n_neighbors_ = landmarks.n_neighbors(self.n_neighbors)
                graph = landmark_graph(rows, Ties(self._points, self._lone, self.n_neighbors_))
                sizes, gaps = graph.sum(axis=1), gaps_between(self._points)
                spectrum = spectrum_of(graph, pieces_of(graph, sizes, gaps, wanted.n_groups), sizes, gaps, wanted)
            k, self._table, signs = self._choose(spectrum)
            if rbf:
                assert extension.coefficients is not None
                self._kernel = (extension.to_degree, extension.degrees, extension.coefficients[:, : len(signs)] * signs)
            self._cluster(self._embedding().of(frozen(self._points)), sizes, k, draws)
            self.labels_ = self._labels(data, rows)

    def _fit_matrix(self, data: Data, rows: Rows, draws: Draws) -> None:
        if rows.shape != (rows.n_features,):
            raise ValueError(f"a precomputed affinity must be square, not of shape {(*rows.shape, rows.n_features)}")
        require_squares(rows.n_rows, 6, _USE_FEATURES)
        given, wanted = all_rows(rows), self._wanted()
        self._require_rows(len(given))
        graph, indices, sizes = _as_graph(given.values[:, given.indices]), given.indices, np.ones(len(given))
        del given

        def gaps(node: int) -> np.ndarray:
            return -graph[node]

        pieces = pieces_of(graph > NEGLIGIBLE * graph.max(), sizes, gaps, wanted.n_groups)
        k, table, _ = self._choose(spectrum_of(graph, pieces, sizes, gaps, wanted))
        embedded, self.exact_ = _scaled(table, self.laplacian), True
        self._cluster(embedded, sizes, k, draws)
        self.labels_ = data.wrap(
            rows.map("label", _look_up, indices, assign(embedded, self._centers, self.assign_labels))
        )
        shape: dict[str, Any] = {"dtype": rows.dtype, "width": embedded.shape[1], "fill": np.nan}
        self.embedding_ = data.wrap(rows.map("embed", _look_up, indices, embedded, **shape), "embedding", "component")

    def _choose(self, spectrum: Spectrum) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of clusters, the eigenvectors to use, and how they were flipped."""
        self.eigenvalues_ = spectrum.values
        k = by_eigengap(spectrum.values[: self._most + 1]) if self.n_clusters == "auto" else self._most
        vectors = spectrum.vectors[:, : self.n_components or k]
        signs = signs_of(vectors)
        return k, vectors * signs, signs

    def _cluster(self, embedded: np.ndarray, sizes: np.ndarray, k: int, draws: Draws) -> None:
        self._centers = find_centers(embedded, sizes, k, self.assign_labels, self.n_init, draws.step("clusters"))
        self.n_clusters_ = len(self._centers)

    def _embedding(self) -> "_Embedding":
        if self.gamma_ is not None:
            return _Embedding(Extension(self._points, self.gamma_, *self._kernel), self._table, self.laplacian)
        assert self.n_neighbors_
        return _Embedding(Ties(self._points, self._lone, self.n_neighbors_), self._table, self.laplacian)

    def _labels(self, data: Data, rows: Rows) -> Any:
        embedding = self._embedding()
        arguments = (embedding, self._centers, self.assign_labels)
        return data.wrap(rows.map("predict", _label_block, *arguments, memory=embedding.memory))

    @property
    def _most(self) -> int:
        return self.max_clusters if self.n_clusters == "auto" else int(self.n_clusters)

    @property
    def _n_features_out(self) -> int:
        return self._centers.shape[1]

    def _wanted(self) -> Wanted:
        return Wanted(self.laplacian != "unnormalized", max(self._most + 1, self.n_components or 0), self._most)

    def _require_rows(self, count: int) -> None:
        if self.n_clusters != "auto":
            require_rows(count, self._most)

    def _check_data(self, data: Data) -> None:
        if data.standardize and not _has_features(self):
            raise ValueError("standardize=True has no meaning with a precomputed affinity")
        if isinstance(self.n_landmarks, int | np.integer) and self.n_landmarks < self._most:
            raise ValueError(f"n_landmarks={self.n_landmarks} is too few for {self._most} clusters")
        if self.gamma is not None and self.affinity != "rbf":
            raise ValueError(f'gamma belongs to affinity="rbf", but affinity is {self.affinity!r}')

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.pairwise = tags.input_tags.sparse = not _has_features(self)
        return tags


@dataclass(frozen=True)
class _Embedding:
    extension: Ties | Extension
    table: np.ndarray
    laplacian: str

    @property
    def memory(self) -> int:
        return self.extension.extend_bytes(self.table.shape[1])

    def strips(self, values: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for strip, vectors in self.extension.extend(values, self.table):
            yield strip, _scaled(vectors, self.laplacian)

    def of(self, values: np.ndarray) -> np.ndarray:
        result = np.empty((len(values), self.table.shape[1]))
        for strip, embedded in self.strips(values):
            result[strip] = embedded
        return result


def _scaled(vectors: np.ndarray, laplacian: str) -> np.ndarray:
    return unit_rows(vectors) if laplacian == "symmetric" else vectors


def _embed_block(block: Block, embedding: _Embedding) -> np.ndarray:
    return embedding.of(block.values)


def _label_block(block: Block, embedding: _Embedding, centers: np.ndarray, way: str) -> np.ndarray:
    labels = np.empty(len(block), np.int32)
    for strip, embedded in embedding.strips(block.values):
        labels[strip] = assign(embedded, centers, way)
    return labels


def _look_up(block: Block, indices: np.ndarray, results: np.ndarray) -> np.ndarray:
    return results[indices.searchsorted(block.indices)]


def _as_graph(matrix: np.ndarray) -> np.ndarray:
    """Symmetric, in float64, and with no row tied to itself."""
    if matrix.min() < 0:
        raise ValueError(f"a precomputed affinity cannot be negative, but it has {matrix.min():g}")
    if not np.allclose(matrix, matrix.T, atol=1e-6 * matrix.max()):
        warnings.warn("the affinity is not symmetric, so it is averaged with its transpose", stacklevel=4)
    graph = np.add(matrix, matrix.T, dtype=np.float64, order="C")
    graph /= 2
    np.fill_diagonal(graph, 0)
    return graph
