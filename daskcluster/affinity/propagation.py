"""Label propagation and label spreading, on the landmark graph."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d

from daskcluster.affinity.classes import codes_of, names_of, take_census
from daskcluster.affinity.components import chance_gaps, gaps_between, pieces_of
from daskcluster.affinity.graph import Ties, in_rows, usual_landmarks
from daskcluster.affinity.landmarks import AUTO_OR_COUNT, choose_landmarks
from daskcluster.affinity.laplacian import factored
from daskcluster.base import NONE, Estimator, Rule, draws_from, either, one_of, real
from daskcluster.engine.blocks import NOISE, Block
from daskcluster.engine.memory import local_budget
from daskcluster.engine.rows import Rows
from daskcluster.kernels.landmarks import WHOLE
from daskcluster.storage.data import Data, open_data

_GAUSSIAN_NEIGHBORS = 20
_STRONG = 0.25
"""A tie is strong from this share of its row's strongest."""


class _Propagator(ClassifierMixin, Estimator):
    """Class scores `F` on the landmarks that minimise `F' L F` plus a pull towards the labels at labelled rows."""

    _rules: ClassVar[dict[str, Rule]] = {
        "kernel": one_of("knn", "rbf"),
        "gamma": either(real(0, exclusive=True), NONE),
        "n_neighbors": AUTO_OR_COUNT,
        "n_landmarks": AUTO_OR_COUNT,
    }
    _per_row = ("labels_", "transduction_", "label_distributions_")

    def __init__(
        self,
        kernel: str = "knn",
        *,
        gamma: float | None = None,
        n_neighbors: int | str = "auto",
        n_landmarks: int | str = "auto",
        random_state: Any = None,
        verbose: int | bool = False,
        max_iter: int = 1000,
        tol: float = 1e-3,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.n_neighbors = n_neighbors
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.verbose = verbose
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs

    def _strengths(self) -> tuple[float, float]:
        """How hard all the labels pull, beside all the edges, and the share of its own label that a row keeps."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        """Label every row of `X`. `y` is -1 where unknown, and may be in memory, lazy, a path or a column's name."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if getattr(y, "shape", ())[1:] == (1,) and len(open_data(X).reserving(y).shape) == 1:
            y = column_or_1d(y, warn=True) if isinstance(y, np.ndarray) else y.squeeze(axis=1)
        with self._fitting(X, y=y) as (data, rows), rows.held():
            draws, usual = draws_from(self.random_state), usual_landmarks(rows.n_features)
            self.classes_, examples = take_census(rows, draws.step("examples"))
            k = len(self.classes_)
            landmarks = choose_landmarks(rows, self.n_landmarks, usual, k, draws.step("landmarks"), examples)
            self._points, self._lone, self.exact_ = landmarks.points, landmarks.lone, landmarks.complete
            local_budget().require(32 * len(self._points) * k, f"scoring {k:,} classes", "lower n_landmarks")
            self.gamma_ = landmarks.gamma(self.gamma) if self.kernel == "rbf" else None
            gaussian = self.gamma_ and self.n_neighbors == "auto"
            self.n_neighbors_ = _GAUSSIAN_NEIGHBORS if gaussian else landmarks.n_neighbors(self.n_neighbors)
            ties, (pull, keep) = self._ties(), self._strengths()
            memory = ties.memory + ties.graph_bytes
            sums = in_rows(rows.reduce("tie-rows", _block_sums, operator.add, ties, self.classes_, memory=memory))
            graph, votes = sums[:, :-k], sums[:, -k:].toarray()
            if self.exact_:
                graph = graph + chance_gaps(graph, self._points, self.n_neighbors_, votes.any(axis=1))
            self._table, self.n_iter_ = _solve(graph, votes, self._points, pull), 1
            scorer = _Scorer(ties, self._table, self.classes_, keep)
            self.labels_ = self.transduction_ = _classify(data, rows, scorer, self._names(as_labels=False))
            if self.classes_.dtype != np.int32:
                self.labels_ = _classify(data, rows, scorer, self._names(as_labels=True))
            self.label_distributions_ = _distributions(data, rows, scorer)
        return self

    def predict(self, X: Any, *, as_labels: bool = False) -> Any:
        """Each row's likeliest class, or -1 where no label reaches; lazy unless `X` is in memory.

        With `as_labels` it is int32, as `labels_` is: a class that is not such a number gives its place in `classes_`.
        """
        with self._reporting():
            return _classify(*self._open(X), self._scorer(), self._names(as_labels))

    def _names(self, as_labels: bool) -> np.ndarray:
        by_place = as_labels and self.classes_.dtype != np.int32
        return names_of(np.arange(len(self.classes_), dtype=np.int32) if by_place else self.classes_)

    def predict_proba(self, X: Any) -> Any:
        """Each row's share for every class, or zeros where no label reaches; lazy unless `X` is in memory."""
        with self._reporting():
            return _distributions(*self._open(X), self._scorer())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict` on the rows that have a label in `y`, in one pass."""
        with self._reporting():
            _, rows = self._open(X, sample_weight, y=y)
            scorer = self._scorer()
            right, total = rows.reduce("score", _block_score, operator.add, scorer, memory=scorer.memory)
        if not total:
            raise ValueError("y has no label to score against")
        return float(right / total)

    @property
    def landmarks_(self) -> np.ndarray:
        return self._from_scaled(self._points)

    def _ties(self) -> Ties:
        return Ties(self._points, self._lone, self.n_neighbors_, self.gamma_)

    def _scorer(self) -> "_Scorer":
        return _Scorer(self._ties(), self._table, self.classes_)

    def _check_data(self, data: Data) -> None:
        if self.gamma is not None and self.kernel != "rbf":
            raise ValueError(f'gamma belongs to kernel="rbf", but kernel is {self.kernel!r}')


class LabelPropagation(_Propagator):
    """Labels for every row from a few, which stay as given (Zhu, Ghahramani and Lafferty 2003).

    The class scores are harmonic on the graph of `SpectralClustering`, and come from one linear solve. Each
    labelled row weighs as much as the rows that there are for each label (Shi, Osher and Zhu 2017), so a handful
    is not drowned, and nothing is assumed of the classes' sizes. Up to 2,000 rows, every row is a node. Beyond
    that it is approximate, on landmarks. A fit is three passes, and each per-row result is one more. Memory holds
    a sample and the landmarks' graph.

    Unlike scikit-learn's, it defaults to a weighted neighbour graph, and gives -1 to rows that no label reaches.

    Parameters
    ----------
    kernel : {"knn", "rbf"}
        How a row's ties to its nearest landmarks are weighted: relative to the next nearest, or by a Gaussian.
    gamma : float, optional
        Of `exp(-gamma * distance**2)`; by default, from the spacing of the landmarks.
    n_neighbors : int or "auto"
        Landmarks that a row is tied to. `"auto"` is as in `SpectralClustering`, and 20 for `"rbf"`.
    n_landmarks : int or "auto"
        `"auto"` is 1,000 up to three features, and 2,000 beyond.
    random_state : int, NumPy generator or None
    verbose : bool
        Show progress on stderr.
    max_iter, tol, n_jobs
        Accepted for scikit-learn's sake. The solve is direct, and gives the limit of the iteration.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    transduction_ : array in the samples' shape, lazy unless the input is in memory
        Each row's class, or -1.
    labels_ : int32 array
        The same. For classes that int32 cannot hold, such as strings, their positions in `classes_`.
    label_distributions_ : float64 array with a last axis of classes, lazy unless the input is in memory
    landmarks_, n_neighbors_, gamma_, exact_
        As in `SpectralClustering`.

    Examples
    --------
    >>> X = [[0], [1], [2], [3], [20], [21], [22], [23]]
    >>> LabelPropagation().fit(X, [7, -1, -1, -1, -1, -1, -1, 9]).transduction_.tolist()
    [7, 7, 7, 7, 9, 9, 9, 9]
    """

    def _strengths(self) -> tuple[float, float]:
        return 1.0, 1.0


class LabelSpreading(_Propagator):
    """Labels for every row from a few, which their neighbours may overrule (Zhou et al. 2004).

    It minimises Zhou's sum of roughness on the graph and distance from the labels, with the second part shared
    among the labelled rows alone. So unlabelled rows are not pulled towards zero, which would favour small
    classes.

    The graph, passes, memory, attributes and other parameters are those of `LabelPropagation`.

    Parameters
    ----------
    alpha : float between 0 and 1
        How much a labelled row takes from its neighbours, rather than from its label. Raise it for noisy labels.

    Examples
    --------
    >>> X, y = np.arange(12.0).reshape(-1, 1), [0, 0, 1, 0, 0, 0, 1, 1, 1, 1, -1, -1]
    >>> LabelSpreading().fit(X + 20 * (X > 5), y).transduction_.tolist()
    [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1]
    """

    _rules: ClassVar[dict[str, Rule]] = _Propagator._rules | {"alpha": real(0, 1, exclusive=True)}

    def __init__(
        self,
        kernel: str = "knn",
        *,
        alpha: float = 0.9,
        gamma: float | None = None,
        n_neighbors: int | str = "auto",
        n_landmarks: int | str = "auto",
        random_state: Any = None,
        verbose: int | bool = False,
        max_iter: int = 30,
        tol: float = 1e-3,
        n_jobs: int | None = None,
    ) -> None:
        graph: dict[str, Any] = {"gamma": gamma, "n_neighbors": n_neighbors, "n_landmarks": n_landmarks}
        hints: dict[str, Any] = {"max_iter": max_iter, "tol": tol, "n_jobs": n_jobs}
        super().__init__(kernel, random_state=random_state, verbose=verbose, **graph, **hints)
        self.alpha = alpha

    def _strengths(self) -> tuple[float, float]:
        return (1 - self.alpha) / self.alpha, 1 - self.alpha


def _block_sums(block: Block, ties: Ties, classes: np.ndarray) -> csr_array:
    """`Z'Z`, beside each landmark's count of labels by class.

    A label is shared among its row's strong ties only: with its weight, it would hold even a weak one fast.
    """
    codes = codes_of(block.extras["y"], classes)
    graph, votes = ties.empty_graph(), csr_array((len(ties), len(classes)), dtype=np.int64)
    for strip, tied in ties.strips(block.values):
        known = np.flatnonzero(codes[strip] >= 0)
        nearest, shares = (array.reshape(tied.shape[0], -1)[known] for array in (tied.indices, tied.data))
        shares *= shares >= _STRONG * shares[:, :1]
        shares = shares * WHOLE**2 // shares.sum(axis=1, keepdims=True)
        places = nearest.ravel(), codes[strip][known].repeat(shares.shape[1])
        votes = votes + csr_array((shares.ravel(), places), votes.shape)
        graph = graph + tied.T @ tied
    return hstack([graph, votes], format="csr")


def _solve(graph: csr_array, votes: np.ndarray, points: np.ndarray, pull: float) -> np.ndarray:
    """Each landmark's share for every class, or zeros in a piece of the graph that has no label."""
    degrees, labelled = graph.sum(axis=1), votes.sum(axis=1)
    pieces = pieces_of(graph, degrees, gaps_between(points), votes.shape[1], spared=labelled > 0)
    reached = pieces.kept[np.bincount(pieces.labels, labelled[pieces.kept])[pieces.labels] > 0]
    weight = pull * degrees.sum() / labelled.sum()
    system = diags_array(degrees + weight * labelled) - graph
    shares = np.zeros_like(votes)
    shares[reached] = factored(system[np.ix_(reached, reached)]).solve(weight * votes[reached])
    return shares[pieces.kept][pieces.hosts]


@dataclass(frozen=True)
class _Scorer:
    ties: Ties
    table: np.ndarray
    classes: np.ndarray
    keep: float = 0.0
    """The share of its own label that a labelled row keeps."""

    @property
    def memory(self) -> int:
        return self.ties.extend_bytes(len(self.classes))

    def strips(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        """The rows' shares for every class."""
        for strip, shares in self.ties.extend(block.values, self.table):
            if self.keep:
                codes = codes_of(block.extras["y"][strip], self.classes)
                known = np.flatnonzero(codes >= 0)
                shares[known] *= 1 - self.keep
                shares[known, codes[known]] += self.keep
            totals = np.einsum("ij->i", shares)
            yield strip, shares / np.where(totals > 0, totals, 1)[:, None]

    def codes(self, block: Block) -> np.ndarray:
        codes = np.empty(len(block), np.int32)
        for strip, shares in self.strips(block):
            best = shares.argmax(axis=1)
            codes[strip] = np.where(shares[np.arange(len(best)), best] > 0, best, NOISE)
        return codes


def _classify(data: Data, rows: Rows, scorer: _Scorer, names: np.ndarray) -> Any:
    return data.wrap(rows.map("predict", _block_classes, scorer, names, dtype=names.dtype, memory=scorer.memory))


def _block_classes(block: Block, scorer: _Scorer, names: np.ndarray) -> np.ndarray:
    return names[scorer.codes(block)]


def _distributions(data: Data, rows: Rows, scorer: _Scorer) -> Any:
    shape: dict[str, Any] = {"dtype": np.float64, "width": len(scorer.classes), "fill": np.nan}
    shares = rows.map("predict-proba", _block_shares, scorer, memory=scorer.memory, **shape)
    return data.wrap(shares, "probabilities", "class")


def _block_shares(block: Block, scorer: _Scorer) -> np.ndarray:
    result = np.empty((len(block), len(scorer.classes)))
    for strip, shares in scorer.strips(block):
        result[strip] = shares
    return result


def _block_score(block: Block, scorer: _Scorer) -> np.ndarray:
    truth = codes_of(block.extras["y"], scorer.classes)
    weights = block.weights * (truth >= 0)
    return np.array([weights @ (truth == scorer.codes(block)), weights.sum()])
