import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn.metrics.pairwise
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import daskcluster as dc
from daskcluster import metrics
from tests.kernels.test_distances import every_metric, oracle, rows_for
from tests.support import chunkings, counted, memory_limit, peak_bytes

A, B = rows_for("any", 60, 5, 0), rows_for("any", 40, 5, 1)


@every_metric
def test_every_distance(name, p):
    a, b = rows_for(name, 200, 5, 0), rows_for(name, 90, 5, 1)
    expected = oracle(name, p, a, b)
    with memory_limit("400kB"):
        assert_allclose(metrics.pairwise_distances(a, b, name, p=p), expected, rtol=1e-10, atol=1e-14)
        indices, least = metrics.pairwise_distances_argmin_min(a, b, metric=name, metric_kwargs={"p": p})
    assert_array_equal(indices, expected.argmin(axis=1))
    assert_allclose(least, expected.min(axis=1), rtol=1e-10, atol=1e-14)


@given(chunkings(60), chunkings(40))
def test_lazy_in_any_chunks_far_from_the_origin(down, across):
    a, b = da.from_array(A + 1e9, (down, 2)), da.from_array(B + 1e9, (across, 5))
    assert_allclose(metrics.pairwise_distances(a, b).compute(), cdist(A + 1e9, B + 1e9), rtol=1e-14)
    assert_array_equal(metrics.pairwise_distances_argmin(a, b).compute(), cdist(A + 1e9, B + 1e9).argmin(axis=1))


def test_a_large_matrix_is_blocked_both_ways_and_read_only_where_asked():
    values = np.random.default_rng(0).random((300_000, 4))
    stored, reads = counted(values, (10_000, 4))
    matrix = metrics.pairwise_distances(stored)
    assert (matrix.shape, reads()) == ((300_000, 300_000), 0)
    assert max(matrix.chunksize) <= 4096
    assert_allclose(matrix[:3, -4:].compute(), cdist(values[:3], values[-4:]))
    assert reads() < 1
    with pytest.raises(MemoryError, match="lazy result"):
        metrics.pairwise_distances(values)


def test_similarities(client, write):
    stored = write(A, (25, 5))
    assert_allclose(metrics.cosine_similarity(stored, B), sklearn.metrics.pairwise.cosine_similarity(A, B))
    assert_allclose(metrics.pearson_similarity(stored), np.corrcoef(A), atol=1e-14)
    assert_allclose(metrics.jaccard_similarity(B, stored), 1 - cdist(B != 0, A != 0, "jaccard"))
    for gamma in (None, 3):
        assert_allclose(metrics.gaussian_similarity(A, B, gamma), sklearn.metrics.pairwise.rbf_kernel(A, B, gamma))


def test_zero_rows():
    values = np.array([[0.0, 0], [0, 0], [1, 2]])
    assert_array_equal(metrics.pairwise_distances(values, metric="cosine"), 1 - np.eye(3))
    assert_array_equal(metrics.cosine_similarity(values), np.diag([0, 0, 1]))


def test_cubes_keep_their_shape_and_skipped_rows_take_no_part():
    a, b, expected = A.copy(), B.copy(), cdist(A, B)
    a[7] = b[0] = expected[7] = expected[:, 0] = np.nan
    cube = dc.open_data(da.from_array(a.T.reshape(5, 6, 10), 4), feature_axis=0, missing="skip")
    others = dc.open_data(b, missing="skip")
    assert_allclose(metrics.pairwise_distances(cube, others), expected.reshape(6, 10, 40))
    indices, least = (np.asarray(result).reshape(60) for result in metrics.pairwise_distances_argmin_min(cube, others))
    assert indices[7] == dc.MISSING and np.isnan(least[7])
    assert_array_equal(np.delete(indices, 7), np.nanargmin(np.delete(expected, 7, 0), axis=1))


def test_y_takes_the_columns_and_scaling_of_x():
    a, b = pd.DataFrame(A, columns=list("abcde")), pd.DataFrame(B, columns=list("abcde"))
    found = metrics.pairwise_distances(dc.open_data(a, standardize=True), b[list("edcba")])
    assert_allclose(found, cdist(A / A.std(0), B / A.std(0)))


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_a_few_rows_search_a_store_larger_than_memory(metric):
    rng = np.random.default_rng(0)
    queries, values = rng.integers(0, 4, (5, 16)), rng.integers(0, 4, (150_000, 16)).astype(float)
    stored, reads = counted(values, (2000, 16))
    with memory_limit("12MB"):
        indices, _ = metrics.pairwise_distances_argmin_min(stored, queries, metric=metric, axis=0)
        assert reads() == 1
        assert peak_bytes(lambda: metrics.pairwise_distances_argmin_min(queries, stored, metric=metric)) < 12e6
    assert_array_equal(indices, cdist(queries, values, metric).argmin(axis=1))


def test_bad_input():
    with pytest.raises(ValueError, match="X has 5 features, but Y has 2"):
        metrics.pairwise_distances(A, B[:, :2])
    with pytest.raises(ValueError, match="other way round"):
        metrics.pairwise_distances(pd.DataFrame(A[:, :2], columns=["lon", "lat"]), metric="haversine_km")
    with pytest.raises(ValueError, match="p only"):
        metrics.pairwise_distances_argmin(A, B, metric_kwargs={"w": 1})
