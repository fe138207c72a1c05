"""Gaussian mixtures."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from daskcluster.base import (
    A_BOOLEAN,
    AN_ARRAY,
    NONE,
    Rule,
    check,
    draws_from,
    either,
    integer,
    one_of,
    real,
    require_rows,
)
from daskcluster.centroid.centers import Placer, TypicalRows
from daskcluster.centroid.em import (
    EM,
    NO_WEIGHT,
    SAMPLE_TOL_SHARE,
    Climb,
    Mixture,
    covariance_shape,
    from_precisions,
    has_matrices,
    precision_roots,
    scatter_of_cells,
)
from daskcluster.centroid.seeding import Seeder, sample_size
from daskcluster.centroid.starts import cheapest
from daskcluster.engine import progress
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample, sample
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.gaussians import Gaussians, likeliest, posterior, work_bytes
from daskcluster.kernels.nearest import nearest, pack
from daskcluster.storage.data import Data

_SEEDINGS = {"kmeans": "k-means||", "k-means++": "k-means++", "random_from_data": "random", "random": "random"}


class GaussianMixture(DensityMixin, TypicalRows):
    """A mixture of Gaussians, fitted by expectation-maximisation (Dempster, Laird and Rubin 1977) on all the rows.

    Every iteration is exact, in float64, and is one pass. Given all three starting values, they are scikit-learn's
    iterations. Otherwise the fit first converges on a sample, so that it usually takes four passes. Data within
    half the memory limit is read once. Beyond that, memory holds the sample and a few copies of the covariances.

    Parameters
    ----------
    n_components : int
    covariance_type : {"full", "tied", "diag", "spherical"}
    tol : float
        Stop when the mean log-likelihood moves by less than this. On the sample it is a tenth as much.
    reg_covar : float
        Added to each variance. A covariance that is still singular is an error that names component and feature.
    max_iter : int
        The most iterations on all the rows, and on the sample. Zero returns the start.
    n_init : int
        Starts. If there is a sample they share it, and only the likeliest goes on to all the rows.
    init_params : {"kmeans", "k-means++", "random_from_data", "random"}
        How the starting means are chosen. Each component starts with the weight and covariance of the sampled rows
        nearest to its mean. `"random"` deals the rows out at random instead.
    weights_init, means_init, precisions_init : array, optional
        Starting values, in the shapes of the attributes.
    random_state : int, NumPy generator or None
    warm_start : bool
        Go on from the last fit, on all the rows.
    verbose : bool
        Show progress on stderr, with the likelihood every `verbose_interval` iterations.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
    means_ : array of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : array
        In scikit-learn's shapes. With `standardize=True` these and all likelihoods are in scaled units.
    labels_ : int32 array in the samples' shape, lazy unless the input is in memory
    converged_, n_iter_, lower_bound_, lower_bounds_
        Of the iterations on all the rows.

    Examples
    --------
    >>> model = GaussianMixture(2, random_state=0).fit([[0], [2], [100], [102]])
    >>> sorted(model.means_.tolist()), model.covariances_.round(3).tolist()
    ([[1.0], [101.0]], [[[1.0]], [[1.0]]])
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": integer(1),
        "covariance_type": one_of("full", "tied", "diag", "spherical"),
        "tol": real(0),
        "reg_covar": real(0),
        "max_iter": integer(0),
        "n_init": integer(1),
        "init_params": one_of(*_SEEDINGS),
        **dict.fromkeys(("weights_init", "means_init", "precisions_init"), either(NONE, AN_ARRAY)),
        "warm_start": A_BOOLEAN,
        "verbose_interval": integer(1),
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int | bool = 0,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to `X`, which is anything that `open_data` takes or returns. `y` is unused."""
        warm = (self._mixture(), self.lower_bound_) if self.warm_start and hasattr(self, "converged_") else None
        with self._fitting(X, sample_weight) as (data, rows):
            shape = covariance_shape(self.covariance_type, self.n_components, rows.n_features)
            require_rows(rows.n_rows, self.n_components, "n_components")
            rows.budget.require(64 * math.prod(shape), "working on the covariances", 'use covariance_type="diag"')
            if warm and (warm[0].means.shape, warm[0].roots.shape) != ((self.n_components, rows.n_features), shape):
                raise ValueError("warm_start needs the n_components, covariance_type and features of the last fit")
            em = EM(self.covariance_type, self.reg_covar, self.max_iter, self.tol, self.verbose_interval)
            with rows.held():
                climb = em.run(rows, *warm) if warm else self._climb(rows, em, draws_from(self.random_state))
                require_rows(rows.tally.count, self.n_components, "n_components")
                self._keep(climb)
                self.labels_ = self._labels(data, rows)
        self._warn()
        return self

    def predict(self, X: Any) -> Any:
        """Each row's most probable component; lazy unless `X` is in memory."""
        with self._reporting():
            return self._labels(*self._open(X))

    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of coming from each component; NaN for skipped rows."""
        with self._reporting():
            data, rows = self._open(X)
            chances = self._map(rows, "probabilities", _chances, dtype=float, fill=np.nan, width=len(self.weights_))
        return data.wrap(chances, "probabilities")

    def score_samples(self, X: Any) -> Any:
        """Each row's log-likelihood; NaN for skipped rows."""
        with self._reporting():
            data, rows = self._open(X)
            return data.wrap(self._map(rows, "likelihood", _logs, dtype=float, fill=np.nan), "log_likelihood")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The rows' mean log-likelihood, in one pass."""
        likelihood, weight = self._likelihood(X, sample_weight)
        return likelihood / weight

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion: lower is better. A weight counts as that many rows."""
        likelihood, weight = self._likelihood(X, sample_weight)
        return self._mixture().bic(likelihood, weight)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion: lower is better. A weight counts as that many rows."""
        return -2 * self._likelihood(X, sample_weight)[0] + 2 * self._mixture().n_parameters

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Rows drawn from the mixture, in memory and in order of component, and the component of each."""
        check_is_fitted(self)
        check("n_samples", n_samples, integer(1))
        rng, mixture = draws_from(self.random_state).step("new rows").generator(), self._mixture()
        labels = np.repeat(np.arange(len(mixture.means), dtype=np.int32), rng.multinomial(n_samples, mixture.weights))
        noise = rng.standard_normal((n_samples, self.n_features_in_))
        for component in np.unique(labels):
            own, root = labels == component, mixture.roots if mixture.kind == "tied" else mixture.roots[component]
            noise[own] = np.linalg.solve(root.T, noise[own].T).T if root.ndim == 2 else noise[own] / root
        return self._from_scaled(mixture.means[labels] + noise), labels

    def _climb(self, rows: Rows, em: EM, draws: Draws) -> Climb:
        k, d = self.n_components, rows.n_features
        given = self._given(k, d)
        if len(given) == 4:
            return em.run(rows, Mixture(em.kind, **given))
        # A full covariance takes many more rows to estimate than a centre does.
        size = sample_size(k * (max(d // 8, 1) if em.kind == "full" else 1), d)
        drawn, starts = self._starts(rows, em, given, size, draws)
        if rows.n_rows <= size or len(drawn) == rows.tally.count:
            return cheapest((em.run(rows, start) for start in starts), _surprise)
        with progress.show_progress(False), drawn.rows().held() as few:
            rehearsal = replace(em, tol=em.tol * SAMPLE_TOL_SHARE)
            best = cheapest((rehearsal.run(few, start) for start in starts), _surprise)
        return em.run(rows, best.mixture)

    def _starts(self, rows: Rows, em: EM, given: dict, size: int, draws: Draws) -> tuple[Sample, Iterator[Mixture]]:
        """A sample, and the starting mixtures one by one."""
        k, seeding = self.n_components, _SEEDINGS[self.init_params]
        drawn: Sample | None
        if "means" in given:
            means, drawn = given["means"], sample(rows, size, draws.step("sample"))
        else:
            means, drawn = Seeder(k, False, size).start(rows, seeding, draws.step(0))
        assert drawn is not None
        require_rows(rows.tally.count, k, "n_components")

        def start(number: int) -> Mixture:
            with progress.show_progress(False):
                step = draws.step(number)
                seeds = Seeder(k, False, len(drawn)).start(drawn.rows(), seeding, step).centers if number else means
            dealt = self.init_params == "random" and "means" not in given
            labels = step.generator().permutation(len(drawn)) % k if dealt else nearest(drawn.values, pack(seeds))
            weights, averages, covariances = em.estimate(scatter_of_cells(em.kind, drawn, labels, k), seeds)
            found = {"weights": weights, "means": averages if dealt else seeds, "covariances": covariances}
            roots = {} if "roots" in given else {"roots": precision_roots(em.kind, covariances)}
            return Mixture(em.kind, **(found | roots | given))

        return drawn, map(start, range(1 if "means" in given else self.n_init))

    def _given(self, k: int, d: int) -> dict[str, Any]:
        """The fields of a `Mixture` that the parameters fix."""
        given = {}
        if self.weights_init is not None:
            weights = given["weights"] = _checked("weights_init", self.weights_init, (k,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise ValueError(f"weights_init must not be negative and must sum to 1, but it is {weights}")
        if self.means_init is not None:
            given["means"] = self._to_scaled(_checked("means_init", self.means_init, (k, d)))
        if self.precisions_init is not None:
            precisions = _checked("precisions_init", self.precisions_init, covariance_shape(self.covariance_type, k, d))
            given["covariances"], given["roots"] = from_precisions(self.covariance_type, precisions)
        return given

    def _keep(self, climb: Climb) -> None:
        kind, self.weights_, means, self.covariances_, roots = climb.mixture
        self.means_, self.precisions_cholesky_ = self._from_scaled(means), roots
        self.precisions_ = roots @ roots.swapaxes(-1, -2) if has_matrices(kind) else roots**2
        self.converged_, self.n_iter_, self.lower_bounds_ = climb.converged, len(climb.bounds), climb.bounds
        self.lower_bound_ = climb.bounds[-1] if climb.bounds else -math.inf

    def _warn(self) -> None:
        if self.max_iter and not self.converged_:
            message = f"the mixture did not converge in {self.max_iter} iterations: raise max_iter or tol"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        if empty := np.flatnonzero(self.weights_ <= NO_WEIGHT).tolist():
            message = f"no row belongs to the components {empty}: the data may have too few distinct rows"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _mixture(self) -> Mixture:
        means = self._to_scaled(self.means_)
        return Mixture(self.covariance_type, self.weights_, means, self.covariances_, self.precisions_cholesky_)

    def _map(self, rows: Rows, name: str, function: Any, **options: Any) -> Any:
        gaussians = self._mixture().gaussians()
        return rows.map(name, function, gaussians, memory=work_bytes(gaussians), **options)

    def _labels(self, data: Data, rows: Rows) -> Any:
        return data.wrap(self._map(rows, "predict", _label))

    def _likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        with self._reporting():
            _, rows = self._open(X, sample_weight)
            gaussians = self._mixture().gaussians()
            total = rows.reduce("likelihood", _total, float.__add__, gaussians, memory=work_bytes(gaussians))
        return total, rows.tally.weight

    def _placer(self) -> tuple[Placer, int]:
        return partial(_place, self._mixture().gaussians()), len(self.weights_)


def _checked(name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(given, np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return array


def _surprise(climb: Climb) -> float:
    return -climb.bounds[-1] if climb.bounds else 0.0


def _label(block: Block, gaussians: Gaussians) -> np.ndarray:
    return likeliest(block.values, gaussians)[0]


def _place(gaussians: Gaussians, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """With the Mahalanobis distance."""
    labels, highest = likeliest(block.values, gaussians)
    return labels, np.sqrt(2 * (gaussians.constants[labels] - highest))


def _chances(block: Block, gaussians: Gaussians) -> np.ndarray:
    return posterior(block.values, gaussians, len(gaussians.means))[1]


def _logs(block: Block, gaussians: Gaussians) -> np.ndarray:
    return posterior(block.values, gaussians, 0)[0]


def _total(block: Block, gaussians: Gaussians) -> float:
    return float(block.weights @ _logs(block, gaussians))
