"""Expectation-maximisation for Gaussian mixtures (Dempster, Laird and Rubin 1977)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from daskcluster.engine import progress
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample
from daskcluster.kernels.gaussians import Gaussians, Scatter, expectation, lay_out, merge_scatter, work_bytes
from daskcluster.kernels.labels import members_of

NO_WEIGHT = 1e-100
"""The weight left to a component that no row belongs to."""
SAMPLE_TOL_SHARE = 0.1
"""Iterations on a sample are cheap, and each that is left undone costs a pass."""


class Mixture(NamedTuple):
    """In scikit-learn's shapes. `roots` are the upper Cholesky factors of the precisions."""

    kind: str
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    roots: np.ndarray

    @property
    def n_parameters(self) -> int:
        k, d = self.means.shape
        triangle = d * (d + 1) // 2
        return k - 1 + k * d + {"full": k * triangle, "tied": triangle, "diag": k * d}.get(self.kind, k)

    def bic(self, likelihood: float, weight: float) -> float:
        return self.n_parameters * math.log(weight) - 2 * likelihood

    def gaussians(self) -> Gaussians:
        if self.kind == "spherical":
            return lay_out(self.weights, self.means, np.broadcast_to(self.roots[:, None], self.means.shape))
        return lay_out(self.weights, self.means, self.roots[None] if self.kind == "tied" else self.roots)


class Climb(NamedTuple):
    mixture: Mixture
    bounds: list[float]
    """The mean log-likelihood before each iteration."""
    converged: bool


def covariance_shape(kind: str, k: int, d: int) -> tuple[int, ...]:
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[kind]


def has_matrices(kind: str) -> bool:
    return kind in ("full", "tied")


@dataclass(frozen=True)
class EM:
    kind: str
    reg_covar: float
    max_iter: int
    tol: float
    note_every: int = 0

    def run(self, rows: Rows, mixture: Mixture, bound: float = -np.inf) -> Climb:
        """One pass an iteration, until the mean log-likelihood, last seen at `bound`, moves by less than `tol`."""
        bounds: list[float] = []
        while len(bounds) < self.max_iter:
            gaussians = mixture.gaussians()
            likelihood, scatter = rows.reduce(
                "expect", expect_block, merge_expected, gaussians, memory=work_bytes(gaussians)
            )
            mixture = self.maximize(scatter, mixture.means)
            earlier, bound = bound, likelihood / rows.tally.weight
            bounds.append(bound)
            if self.note_every and len(bounds) % self.note_every == 0:
                progress.note(f"iteration {len(bounds)}: mean log-likelihood {bound:.6g}")
            if abs(bound - earlier) < self.tol:
                return Climb(mixture, bounds, True)
        return Climb(mixture, bounds, False)

    def maximize(self, scatter: Scatter, earlier_means: np.ndarray) -> Mixture:
        """The likeliest mixture. A component with no rows stays where it was, with the others' mean covariance."""
        weights, means, covariances = self.estimate(scatter, earlier_means)
        return Mixture(self.kind, weights, means, covariances, precision_roots(self.kind, covariances))

    def estimate(self, scatter: Scatter, earlier_means: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights, means and covariances of `maximize`."""
        weights, means, products = scatter
        if not np.isfinite(products).all():
            raise ValueError("the squares of these values overflow float64: scale the data down")
        alive = weights > NO_WEIGHT * weights.sum()
        covariances = np.broadcast_to(products.sum(axis=0) / weights.sum(), products.shape).copy()
        if self.kind != "tied":
            covariances[alive] = products[alive] / weights[alive, None, None]
        if has_matrices(self.kind):
            covariances = np.tril(covariances) + np.tril(covariances, -1).transpose(0, 2, 1)
            covariances += self.reg_covar * np.eye(means.shape[1])
        else:
            covariances = (covariances.mean(axis=2) if self.kind == "spherical" else covariances) + self.reg_covar
        return (
            np.maximum(weights / weights.sum(), NO_WEIGHT),
            np.where(alive[:, None], means, earlier_means),
            covariances.reshape(covariance_shape(self.kind, *means.shape)),
        )


def expect_block(block: Block, gaussians: Gaussians) -> tuple[float, Scatter]:
    return expectation(block.values, block.weights, gaussians)


def merge_expected(a: tuple[float, Scatter], b: tuple[float, Scatter]) -> tuple[float, Scatter]:
    return a[0] + b[0], merge_scatter(a[1], b[1])


def scatter_of_cells(kind: str, drawn: Sample, labels: np.ndarray, k: int) -> Scatter:
    """The moments of rows that each belong wholly to one component."""
    d = drawn.values.shape[1]
    alone = Mixture(kind, np.ones(1), np.zeros((1, d)), np.empty(0), _identity(kind, d)).gaussians()
    cells = [drawn[members] for members in members_of(labels, k)]
    parts = [expectation(cell.values, cell.weights, alone)[1] for cell in cells]
    weights, means, products = map(np.concatenate, zip(*parts, strict=True))
    return Scatter(weights, means, products.sum(axis=0, keepdims=True) if kind == "tied" else products)


def _identity(kind: str, d: int) -> np.ndarray:
    return (np.eye(d) if has_matrices(kind) else np.ones(1)) * np.ones(covariance_shape(kind, 1, d))


def precision_roots(kind: str, covariances: np.ndarray) -> np.ndarray:
    if not has_matrices(kind):
        for component, *feature in np.argwhere(covariances <= 0)[:1]:
            raise _collapse(f"component {component}", f"feature {feature[0]}" if feature else "every feature", True)
        return 1 / np.sqrt(covariances)
    matrices = covariances.reshape(-1, *covariances.shape[-2:])
    roots = np.empty_like(matrices)
    for component, matrix in enumerate(matrices):
        lower, failed = dpotrf(matrix, lower=True)
        if failed:
            owner = "the components" if kind == "tied" else f"component {component}"
            raise _collapse(owner, f"feature {failed - 1}", matrix[failed - 1, failed - 1] <= 0)
        roots[component] = dtrtri(lower, lower=True)[0].T
    return roots.reshape(covariances.shape)


def _collapse(owner: str, feature: str, constant: bool) -> ValueError:
    fault = "is constant" if constant else "follows from the features before it"
    return ValueError(
        f"the covariance of {owner} is singular, since {feature} {fault} there: "
        "raise reg_covar, use fewer components, or standardize the data"
    )


def from_precisions(kind: str, precisions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Covariances and roots."""
    if not has_matrices(kind):
        if not (precisions > 0).all():
            raise ValueError("precisions_init must be positive")
        return 1 / precisions, np.sqrt(precisions)
    if not np.allclose(precisions, precisions.swapaxes(-1, -2)):
        raise ValueError("precisions_init must be symmetric")
    try:
        roots = np.flip(np.linalg.cholesky(np.flip(precisions, (-1, -2))), (-1, -2))
    except np.linalg.LinAlgError:
        raise ValueError("precisions_init must be positive-definite") from None
    return np.linalg.inv(precisions), roots
