"""The Gaussian kernel: whole on small data, and otherwise by Nyström's method (Fowlkes et al. 2004).

With `C` the kernel between rows and landmarks, and `A` that among landmarks, the graph is `C A+ C'` less its
diagonal. `C` is made a strip at a time and never held.
"""

import operator
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from daskcluster.affinity.components import gaps_between, pieces_of
from daskcluster.affinity.landmarks import Landmarks, require_squares
from daskcluster.affinity.laplacian import Spectrum, Wanted, flat_spectrum, spectrum_of
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.kernels.distances import distance_named
from daskcluster.kernels.nearest import nearest, pack

KERNEL_LANDMARKS = 500
NEGLIGIBLE = 1e-12
"""An affinity below this, beside the largest possible, is no edge."""
_REMOTE = 1e-4
"""With no landmark more similar than this, a row is beyond the kernel's reach."""
_STRIP_VALUES = 2**18


def gaussian(values: np.ndarray, points: np.ndarray, gamma: float) -> np.ndarray:
    """It stops short of underflow, where products are slow."""
    kernel = distance_named("sqeuclidean").between(values, points)
    kernel *= -gamma
    return np.exp(np.maximum(kernel, -200, out=kernel), out=kernel)


@dataclass(frozen=True)
class Extension:
    """Eigenvectors at any row: `C @ coefficients` over the row's degree, which is `C @ to_degree`.

    A row whose degree cannot be trusted takes the coordinates of its nearest landmark.
    """

    points: np.ndarray
    gamma: float
    to_degree: np.ndarray
    degrees: np.ndarray | None
    """Of the landmarks, under Nyström's method. None if they are the rows, whose coordinates are known."""
    coefficients: np.ndarray | None = None

    @property
    def memory(self) -> int:
        return 4 * 8 * max(_STRIP_VALUES, len(self.points)) + 24 * self.points.size

    def strips(self, values: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Rows of `C`."""
        step = max(_STRIP_VALUES // len(self.points), 1)
        for start in range(0, len(values), step):
            yield slice(start, start + step), gaussian(values[start : start + step], self.points, self.gamma)

    def inverse_degrees(self, kernel: np.ndarray) -> np.ndarray:
        """Zero where they cannot be trusted."""
        best, degrees = kernel.argmax(axis=1), kernel @ self.to_degree
        reach = kernel[np.arange(len(kernel)), best]
        if self.degrees is None:
            trusted = reach < 1
        else:
            # A true degree counts the row itself, and falls off from a landmark's about as the kernel does.
            trusted = degrees > np.maximum(0.1 * reach * self.degrees[best], 1)
        return np.divide(1, degrees, out=np.zeros(len(kernel)), where=trusted & (reach > _REMOTE))

    def extend(self, values: np.ndarray, table: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Strips of the rows' coordinates. `table` has those of the landmarks."""
        assert self.coefficients is not None
        packed = pack(self.points)
        for strip, kernel in self.strips(values):
            inverse = self.inverse_degrees(kernel)
            result = kernel @ self.coefficients * inverse[:, None]
            if not inverse.all():
                result[inverse == 0] = table[nearest(values[strip], packed)[inverse == 0]]
            yield strip, result

    def extend_bytes(self, width: int) -> int:
        return self.memory + 32 * width * (_STRIP_VALUES // len(self.points))


def solve_whole(values: np.ndarray, gamma: float, wanted: Wanted) -> tuple[Spectrum, Extension]:
    """The exact eigenvectors of the kernel on these rows."""
    require_squares(len(values), 5, "lower n_landmarks")
    points, sizes = values.astype(np.float64), np.ones(len(values))
    graph, gaps = gaussian(points, points, gamma), gaps_between(points)
    np.fill_diagonal(graph, 0)
    pieces = pieces_of(graph > NEGLIGIBLE, sizes, gaps, wanted.n_groups)
    _check_reach(graph.max(axis=1), gamma, _REMOTE, "lower it")
    spectrum = spectrum_of(graph, pieces, sizes, gaps, wanted)
    # Averaging over neighbours shrinks an eigenvector, by `1 - value` if it is the random walk's.
    averaged = graph @ spectrum.vectors / np.maximum(graph.sum(axis=1), NEGLIGIBLE)[:, None]
    lengths = np.square(averaged).sum(axis=0)
    gains = (averaged * spectrum.vectors).sum(axis=0) / np.where(lengths > 0, lengths, np.inf)
    return spectrum, Extension(points, gamma, sizes, None, spectrum.vectors * gains)


def solve_nystrom(rows: Rows, landmarks: Landmarks, gamma: float, wanted: Wanted) -> tuple[Spectrum, Extension]:
    """In two passes: the degrees, and then the products that make the eigenvectors orthogonal over all the rows."""
    points, sizes = landmarks.points, landmarks.counts.astype(np.float64)
    require_squares(len(points), 10, "lower n_landmarks")
    among, gaps = gaussian(points, points, gamma), gaps_between(points)
    pieces = pieces_of(among > NEGLIGIBLE, sizes, gaps, wanted.n_groups)
    _check_reach((among - np.eye(len(points))).max(axis=1), gamma, 0.05, "lower it, or raise n_landmarks")
    if pieces.n_pieces > wanted.n_groups:
        spectrum, nothing = flat_spectrum(pieces, sizes, gaps, wanted), np.zeros(len(points))
        return spectrum, Extension(points, gamma, nothing, nothing, spectrum.vectors)

    points, among = points[pieces.kept], among[np.ix_(pieces.kept, pieces.kept)]
    extension = Extension(points, gamma, np.zeros(len(points)), None)
    degrees = rows.reduce("degrees", _column_sums, operator.add, extension, memory=extension.memory)
    root = _whitening(among, 1e-9)
    extension = replace(extension, to_degree=root @ (degrees @ root), degrees=degrees)
    memory = extension.memory + 8 * among.nbytes
    first, second = rows.reduce("nystrom", _grams, operator.add, extension, memory=memory)
    values, coefficients = _solve(root, first, second, wanted)
    if not len(values):
        raise ValueError(f"with gamma={gamma:g}, no row is similar to any other: lower gamma")
    table = among @ coefficients / np.maximum(degrees, 1)[:, None]
    return Spectrum(values, table), replace(extension, coefficients=coefficients)


def _check_reach(strongest: np.ndarray, gamma: float, least: float, advice: str) -> None:
    if len(strongest) > 1 and np.median(strongest) < least:
        warnings.warn(f"gamma={gamma:g} is so large that the graph has hardly an edge: {advice}", stacklevel=5)


def _column_sums(block: Block, extension: Extension) -> np.ndarray:
    return sum((kernel.sum(axis=0) for _, kernel in extension.strips(block.values)), np.zeros(len(extension.points)))


def _grams(block: Block, extension: Extension) -> np.ndarray:
    """`C' C` with rows weighted by the inverse of their degree, and by the square of that."""
    grams = np.zeros((2, len(extension.points), len(extension.points)))
    for _, kernel in extension.strips(block.values):
        scale = np.sqrt(extension.inverse_degrees(kernel))[:, None]
        for gram in grams:
            kernel *= scale
            gram += kernel.T @ kernel
    return grams


def _solve(root: np.ndarray, first: np.ndarray, second: np.ndarray, wanted: Wanted) -> tuple[np.ndarray, np.ndarray]:
    """The eigenproblem among the functions `C @ v / degree`, by Rayleigh-Ritz. It gives the values and `v`."""
    steps, turn = scipy.linalg.eigh(root.T @ first @ root)
    kept = steps > 1e-7
    if not kept.any():
        return np.zeros(0), np.zeros((len(root), 0))
    # In this basis the degrees are the identity, `L` is `1 - steps`, and the kernel's diagonal is `plain`.
    basis = root @ turn[:, kept] / np.sqrt(steps[kept])
    plain = basis.T @ second @ basis
    unit = _whitening(np.eye(len(plain)) - plain, 1e-6) if wanted.normalized else _whitening(plain, 1e-12)
    values, vectors = scipy.linalg.eigh(unit.T * (1 - steps[kept]) @ unit)
    return np.maximum(values[: wanted.n_values], 0), basis @ (unit @ vectors[:, : wanted.n_values])


def _whitening(matrix: np.ndarray, cutoff: float) -> np.ndarray:
    """`R` with `R' matrix R = I`, without the directions that are mostly rounding."""
    values, vectors = scipy.linalg.eigh(matrix, driver="evd")
    kept = values > cutoff * values[-1]
    return vectors[:, kept] / np.sqrt(values[kept])
