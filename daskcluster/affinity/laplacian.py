"""The lowest eigenvectors of a graph's Laplacian `L = D - W`.

The normalised Laplacians solve `L f = value * D f`, and the unnormalised one `L f = value * f`. The symmetric
Laplacian's vectors are `sqrt(D) f`, a factor that scaling rows to unit length removes.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.sparse import diags_array, issparse
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from daskcluster.affinity.components import Gaps, Pieces, merged
from daskcluster.affinity.landmarks import require_squares

_DENSE = 300
_SHIFT = 1e-6


class Spectrum(NamedTuple):
    values: np.ndarray
    """Ascending."""
    vectors: np.ndarray
    """A row for each node."""


class Wanted(NamedTuple):
    """The eigenproblem to solve."""

    normalized: bool
    n_values: int
    n_groups: int
    """The most clusters that the vectors must tell apart."""


def spectrum_of(graph: Any, pieces: Pieces, sizes: np.ndarray, gaps: Gaps, wanted: Wanted) -> Spectrum:
    """Of a dense or sparse graph. Each piece is solved alone, so no repeated zero is missed or mixed."""
    if pieces.n_pieces > wanted.n_groups:
        return flat_spectrum(pieces, sizes, gaps, wanted)
    members = [np.flatnonzero(pieces.labels == piece) for piece in range(pieces.n_pieces)]
    parts = [_lowest(graph[np.ix_(pieces.kept[nodes], pieces.kept[nodes])], wanted) for nodes in members]
    found = sorted((value, piece, rank) for piece, part in enumerate(parts) for rank, value in enumerate(part.values))
    found = found[: wanted.n_values]
    vectors = np.zeros((len(pieces.kept), len(found)))
    for column, (_, piece, rank) in enumerate(found):
        vectors[members[piece], column] = parts[piece].vectors[:, rank]
    return Spectrum(np.array([value for value, _, _ in found]), vectors[pieces.hosts])


def flat_spectrum(pieces: Pieces, sizes: np.ndarray, gaps: Gaps, wanted: Wanted) -> Spectrum:
    """With more pieces than clusters, any union of pieces gives an eigenvector of zero. These join the nearest."""
    groups = merged(pieces, sizes, gaps, wanted.n_groups)[pieces.hosts]
    vectors = (groups[:, None] == np.arange(wanted.n_groups)) / np.sqrt(np.bincount(groups, sizes))
    return Spectrum(np.zeros(wanted.n_groups + 1), vectors)


def _lowest(graph: Any, wanted: Wanted) -> Spectrum:
    """Of a connected graph, which it may overwrite."""
    size, degrees = graph.shape[0], graph.sum(axis=1)
    count = min(wanted.n_values, size)
    masses = degrees if wanted.normalized and degrees.all() else np.ones(size)
    scale = masses**-0.5
    if issparse(graph) and size > max(_DENSE, 4 * count):
        matrix = diags_array(scale) @ (diags_array(degrees) - graph) @ diags_array(scale)
        shift = _SHIFT * matrix.diagonal().mean()
        inverse = LinearOperator(matrix.shape, factored(matrix + diags_array(np.full(size, shift))).solve, dtype=float)
        values, vectors = eigsh(matrix, count, sigma=-shift, OPinv=inverse, v0=np.cos(np.arange(size) ** 2.0))
    else:
        matrix = graph.toarray() if issparse(graph) else graph
        matrix *= -scale
        matrix *= scale[:, None]
        matrix[np.diag_indices(size)] += degrees / masses
        values, vectors = scipy.linalg.eigh(matrix.T, subset_by_index=(0, count - 1), overwrite_a=True)
    order = np.argsort(values)
    return Spectrum(np.append(0.0, np.maximum(values[order[1:]], 0)), vectors[:, order] * scale[:, None])


def factored(matrix: Any) -> Any:
    """A sparse positive definite matrix, ready to `solve`. It needs no pivoting, which would fill it."""
    require_squares(matrix.shape[0], 1, "lower n_landmarks")
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def signs_of(vectors: np.ndarray) -> np.ndarray:
    """What makes each column's largest entry positive."""
    return np.where(vectors.max(axis=0) >= -vectors.min(axis=0), 1.0, -1.0)


def by_eigengap(values: np.ndarray) -> int:
    """The `k`, from 2, after which the eigenvalues grow by the largest factor.

    Those under a millionth of the last count as equal. If all are zero, the graph has that many pieces or more.
    """
    if len(values) < 3 or not values[-1]:
        return max(len(values) - 1, min(len(values), 2))
    floored = np.maximum(values, 1e-6 * values[-1])
    return 2 + int(np.argmax(floored[2:] / floored[1:-1]))
