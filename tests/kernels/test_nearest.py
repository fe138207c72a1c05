import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from daskcluster.kernels.lloyd import Assignment, neighbors_of
from daskcluster.kernels.means import means_of
from daskcluster.kernels.nearest import nearest, pack, two_nearest
from daskcluster.kernels.values import as_rows, frozen

shapes = st.tuples(st.integers(1, 400), st.sampled_from([1, 2, 3, 4, 5, 17, 70]), st.integers(1, 60))


@settings(max_examples=150)
@given(
    shapes,
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([0, 1e3, 1e7]),
    st.sampled_from([1e-25, 1, 1e25]),
    st.sampled_from([0, 1e6, 1e30]),
    st.integers(0, 99),
)
def test_labels_are_those_of_direct_differences(shape, dtype, offset, scale, remote, seed):
    (n, d, k), rng = shape, np.random.default_rng(seed)
    values = as_rows(((rng.normal(size=(n, d)) + offset) * scale).astype(dtype))
    centers = (rng.normal(size=(k, d)) + offset) * scale
    centers[k // 2] = centers[0] + 1e-7 * scale
    centers[-1] += remote * scale
    distances = cdist(values, centers)
    labels, others = two_nearest(values, pack(centers))
    assert_allclose(distances[np.arange(n), labels], distances.min(axis=1), rtol=1e-14)
    assert k == 1 or (others <= np.sort(distances)[:, 1]).all()


@given(shapes, st.integers(0, 99))
def test_ties_go_to_the_lower_index(shape, seed):
    (n, d, k), rng = shape, np.random.default_rng(seed)
    values, centers = as_rows(rng.integers(0, 3, (n, d), np.uint8)), rng.integers(0, 3, (k, d))
    assert_array_equal(nearest(values, pack(centers)), cdist(values, centers, "sqeuclidean").argmin(axis=1))


def test_rows_beyond_float32s_range():
    values = as_rows(np.array([[3e45], [-3e45], [0.4], [0.6]]))
    assert_array_equal(nearest(values, pack(np.array([[0.0], [1], [2e45], [-2e45]]))), [2, 3, 0, 1])


@given(st.sampled_from([1, 3, 16, 40]), st.sampled_from([2, 30, 90]), st.booleans(), st.integers(0, 99))
def test_skipping_rows_changes_no_label_or_mean(d, k, lattice, seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-9, 9, (k, d))[rng.integers(k, size=5000)] + rng.normal(size=(5000, d))
    values, weights = as_rows(points.round() if lattice else points), frozen(rng.integers(0, 3, 5000) * 1.0)
    centers = values[:k].copy()
    state = Assignment(values, weights, pack(centers))
    for size in (2, 0.3, 0.3, 0.01, 0, 1):
        step = size * rng.normal(size=(k, d)) * (rng.random((k, 1)) < 0.5)
        centers += (4 * step).round() / 4 if lattice else step
        state.update(values, weights, pack(centers), neighbors_of(pack(centers), 10**6))
        assert_array_equal(state.labels, cdist(values, centers, "sqeuclidean").argmin(axis=1))
    members = (state.labels == np.arange(k)[:, None]) * weights
    totals, means = means_of(state.sums)
    assert_array_equal(totals, members.sum(axis=1))
    assert_allclose(means * totals[:, None], members @ values, atol=1e-8)


def test_every_float16_converts_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 8)
    assert_array_equal(as_rows(halves), halves)


@given(
    st.sampled_from([1, 4, 6, 7]),
    st.sampled_from([1e-44, 1e-40, 1, 1e37]),
    st.sampled_from([0, 2**23]),
    st.integers(0, 99),
)
def test_float32_rows_at_the_ends_of_their_range_and_precision(d, scale, offset, seed):
    rng = np.random.default_rng(seed)
    offset = offset if scale < 1e30 else 0
    values = as_rows(((rng.uniform(-30, 30, (200, d)) + offset) * scale).astype(np.float32))
    for spread in (0.3, 30, 1e12):
        centers = (rng.uniform(-spread, spread, (9, d)) + offset) * scale
        distances = cdist(values, centers)
        assert_allclose(distances[np.arange(200), nearest(values, pack(centers))], distances.min(axis=1), rtol=1e-14)
