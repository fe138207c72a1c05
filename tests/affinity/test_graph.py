import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from daskcluster.affinity.graph import Ties, landmark_graph
from daskcluster.affinity.landmarks import choose_landmarks
from daskcluster.affinity.laplacian import Wanted
from daskcluster.affinity.nystrom import solve_nystrom, solve_whole
from daskcluster.engine.rows import Rows
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.few_nearest import few_nearest
from daskcluster.kernels.nearest import pack
from daskcluster.kernels.values import as_rows


@given(
    st.integers(0, 100),
    st.integers(1, 90),
    st.integers(1, 9),
    st.integers(1, 12),
    st.sampled_from([(0, 1), (2.0**40, 1), (0, 2.0**-100), (0, 2.0**100)]),
    st.sampled_from([0, 2.0**10, 2.0**80]),
)
def test_few_nearest_is_a_stable_sort_of_direct_distances(n, m, d, count, frame, remote):
    rng = np.random.default_rng([n, m, d])
    values, points = (frame[0] + frame[1] * rng.integers(-4, 5, (size, d)).astype(float) for size in (n, m))
    values[:1, 0] += remote * frame[1]
    points[-1, 0] += remote * frame[1]
    count, direct = min(count, m), cdist(values, points, "sqeuclidean")
    indices, squared = few_nearest(as_rows(values), pack(points), count)
    assert_array_equal(indices, np.argsort(direct, axis=1, kind="stable")[:, :count])
    assert_allclose(squared, np.sort(direct, axis=1)[:, :count], rtol=1e-14)


def test_the_graph_is_the_product_of_the_ties():
    rng = np.random.default_rng(0)
    values, points = rng.random((40_000, 2)), rng.random((30, 2))
    squared = cdist(values, points, "sqeuclidean")
    ties = np.maximum(np.sort(squared, axis=1)[:, 4:5] - squared, 0)
    ties[ties < 0.01 * ties.max(axis=1, keepdims=True)] = 0
    ties /= ties.sum(axis=1, keepdims=True)
    graph = landmark_graph(Rows.of(values), Ties(points, np.zeros(30, bool), 4))
    assert_allclose(graph.toarray(), ties.T @ ties, atol=2e-3)


@pytest.mark.parametrize("normalized", [True, False])
def test_nystrom_with_every_row_a_landmark_is_exact(normalized):
    values = np.random.default_rng(0).random((120, 3)) * [3, 1, 1]
    rows, wanted = Rows.of(values), Wanted(normalized, 5, 4)
    landmarks = choose_landmarks(rows, 120, 0, 4, Draws((0,)))
    exact, _ = solve_whole(landmarks.points, 6.0, wanted)
    approximate, extension = solve_nystrom(rows, landmarks, 6.0, wanted)
    assert_allclose(approximate.values, exact.values, atol=1e-7)
    [(_, vectors)] = extension.extend(as_rows(landmarks.points), approximate.vectors)
    assert_allclose(np.abs(vectors), np.abs(exact.vectors), atol=1e-6)


def test_nystrom_on_few_landmarks_is_close_and_orthogonal():
    values = as_rows(np.random.default_rng(0).random((900, 2)) * [3, 1])
    rows, graph = Rows.of(values), np.exp(-3 * cdist(values, values, "sqeuclidean")) - np.eye(900)
    degrees = np.diag(graph.sum(axis=1))
    spectrum, extension = solve_nystrom(rows, choose_landmarks(rows, 80, 0, 4, Draws((0,))), 3.0, Wanted(True, 5, 4))
    assert_allclose(spectrum.values, scipy.linalg.eigvalsh(degrees - graph, degrees)[:5], atol=1e-4)
    [(_, vectors)] = extension.extend(values, spectrum.vectors)
    assert_allclose(vectors.T @ degrees @ vectors, np.eye(5), atol=1e-3)
