import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.metrics.pairwise import haversine_distances

from daskcluster.kernels.distances import DISTANCES, EARTH_RADIUS_KM, distance_named, reduced_distance

METRICS = [*((name, None) for name in DISTANCES if name != "minkowski"), ("minkowski", 3), ("minkowski", 1.7)]
every_metric = pytest.mark.parametrize(("name", "p"), METRICS)


def rows_for(name, n, d, seed):
    rng = np.random.default_rng(seed)
    if name.startswith("haversine"):
        return rng.uniform(-1, 1, (n, 2)) * (90, 180) * (np.pi / 180 if name == "haversine" else 1)
    values = rng.random((n, d))
    values[:, 1:] *= rng.random((n, d - 1)) < 0.8
    return values


def oracle(name, p, a, b):
    a, b = a.astype(np.float64), b.astype(np.float64)
    if name == "kl":
        return entropy(a[:, None], b[None], axis=2)
    if name == "hellinger":
        return cdist(*(np.sqrt(x / x.sum(axis=1, keepdims=True)) for x in (a, b))) / np.sqrt(2)
    if name == "haversine":
        return haversine_distances(a, b)
    if name == "haversine_km":
        return EARTH_RADIUS_KM * haversine_distances(np.radians(a), np.radians(b))
    if name == "jaccard":
        return cdist(a != 0, b != 0, name)
    return cdist(a, b, name.replace("manhattan", "cityblock"), **({"p": p} if p else {}))


@every_metric
@given(st.integers(1, 300), st.integers(1, 150), st.integers(2, 20), st.sampled_from(["f4", "f8"]))
def test_matrix_and_nearest_agree_with_scipy(name, p, n, m, d, dtype):
    distance = distance_named(name, p)
    a, b = rows_for(name, n, d, n).astype(dtype), rows_for(name, m, d, 1000 + m)
    matrix = distance.between(distance.embed(a), distance.embed(b))
    assert_allclose(matrix, oracle(name, p, a, b), rtol=1e-11, atol=1e-13)
    labels, least = distance.nearest(distance.embed(a), distance.embed(b))
    assert labels.dtype == np.int32
    assert_allclose(least, matrix.min(axis=1), rtol=1e-12, atol=1e-15)
    assert_allclose(matrix[np.arange(n), labels], least, rtol=1e-12, atol=1e-15)


@every_metric
def test_a_row_is_at_zero_from_itself_and_the_first_copy_is_nearest(name, p):
    distance = distance_named(name, p)
    rows = distance.embed(rows_for(name, 70, 60, 0))
    assert not distance.between(rows, rows).diagonal().any()
    labels, least = distance.nearest(rows, np.tile(rows, (3, 1)))
    assert_array_equal(labels, np.arange(70))
    assert not least.any()


@pytest.mark.parametrize(("name", "p"), [("euclidean", 0), ("manhattan", 0), ("chebyshev", 0), ("minkowski", 3)])
def test_ties_on_a_remote_lattice_go_to_the_lower_index(name, p):
    a, b = np.random.default_rng(0).integers(0, 5, (2, 200, 3)) + 1e12
    assert_array_equal(distance_named(name, p).nearest(a, b)[0], oracle(name, p, a, b).argmin(axis=1))


@pytest.mark.parametrize("scale", [1e-100, 1e-9, 1e9, 1e100])
@pytest.mark.parametrize("p", [1.01, 2, 2.5])
def test_accuracy_is_free_of_offset_and_scale(scale, p):
    a, b = (np.random.default_rng(0).random((2, 300, 700)) + 1e7) * scale
    assert_allclose(distance_named("minkowski", p).between(a[:9], b), oracle("minkowski", p, a[:9], b), rtol=1e-12)


def test_a_zero_row_is_at_cosine_distance_one():
    cosine = DISTANCES["cosine"]
    a, b = (
        cosine.embed(np.array([[1.0, 0], [0, 0], [-1, 0], [0, 1]])),
        cosine.embed(np.array([[1.0, 0], [0, 0], [1, 3]])),
    )
    matrix = cosine.between(a, b)
    assert_array_equal([*matrix[1], *matrix[:, 1]], 1)
    for others in (slice(None), slice(0, 2), slice(1, 2), slice(0, 3, 2)):
        labels, least = cosine.nearest(a, b[others])
        assert_array_equal(labels, matrix[:, others].argmin(axis=1))
        assert_allclose(least, matrix[:, others].min(axis=1))


@pytest.mark.parametrize(("name", "p"), [metric for metric in METRICS if metric[0] != "kl"])
def test_reduced_distances_convert_both_ways(name, p):
    distance, rows = distance_named(name, p), rows_for(name, 2, 9, 0)
    embedded, expected = distance.embed(rows), oracle(name, p, rows, rows)[0, 1]
    reduced = reduced_distance(distance.norm, distance.p, embedded, 0, embedded, 1)
    assert (distance.from_reduced(reduced), distance.to_reduced(expected)) == pytest.approx((expected, reduced))


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("haversine", [51.5, 0.1], "for degrees, use haversine_km"),
        ("haversine_km", [120.0, 30], "swapped"),
        ("haversine", [0.0, 0, 0], "2 features"),
        ("kl", [1.0, -1], "negative"),
        ("hellinger", [0.0, 0], "all zeros"),
    ],
)
def test_values_outside_the_domain_are_refused(name, row, cause):
    with pytest.raises(ValueError, match=cause):
        DISTANCES[name].embed(np.array([row]))
