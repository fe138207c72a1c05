import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import haversine_distances

import daskcluster as dc
from daskcluster.kernels.distances import EARTH_RADIUS_KM, SYMMETRIC
from tests.support import blobs, counted, memory_limit, peak_bytes, refusal, run, same_partition


def rows_and_matrix(metric, n, rng):
    X = rng.uniform(0.05, 1.5, (n, 2 if metric.startswith("haversine") else 12))
    if metric.startswith("haversine"):
        in_km = metric == "haversine_km"
        return np.degrees(X) if in_km else X, haversine_distances(X) * (EARTH_RADIUS_KM if in_km else 1)
    if metric == "hellinger":
        roots = np.sqrt(X / X.sum(axis=1, keepdims=True))
        return X, cdist(roots, roots) / np.sqrt(2)
    X = X > 0.7 if metric == "jaccard" else X
    name = {"manhattan": "cityblock", "precomputed": "canberra"}.get(metric, metric)
    matrix = cdist(X, X, name, **({"p": 3} if metric == "minkowski" else {}))
    return matrix if metric == "precomputed" else X, matrix


def best_cost_after_a_swap(matrix, medoids, weights):
    others = (matrix[np.delete(medoids, m)].min(axis=0, initial=np.inf) for m in range(len(medoids)))
    return min((np.minimum(matrix[weights > 0], rest) @ weights).min() for rest in others)


@pytest.mark.parametrize("metric", [*SYMMETRIC, "precomputed"])
@given(n=st.integers(12, 90), k=st.integers(1, 6), weighted=st.booleans(), seed=st.integers(0, 99))
def test_no_swap_helps(metric, n, k, weighted, seed):
    rng = np.random.default_rng(seed)
    X, matrix = rows_and_matrix(metric, n, rng)
    weights = rng.permutation(n) % 4 * 0.7 if weighted else np.ones(n)
    options = {"p": 3 if metric == "minkowski" else None, "init": "random" if seed % 2 else "k-medoids++"}
    model = dc.KMedoids(k, metric=metric, random_state=seed, **options).fit(X, sample_weight=weights)
    medoids = model.medoid_indices_
    assert model.exact_
    assert len(set(medoids)) == k
    assert weights[medoids].all()
    assert_array_equal(model.cluster_centers_, X[medoids])
    assert_allclose(matrix[medoids[model.labels_], np.arange(n)], matrix[medoids].min(axis=0), atol=1e-9)
    assert model.inertia_ == pytest.approx(matrix[medoids].min(axis=0) @ weights)
    assert best_cost_after_a_swap(matrix, medoids, weights) >= model.inertia_ * (1 - 1e-9)


def test_the_medoid_ignores_an_outlier():
    model = dc.KMedoids(1).fit([[1], [2], [3], [4], [100]])
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[3]], 101)


def test_medoids_of_a_sorted_store_are_its_rows(write):
    X, truth = blobs(90_000, 4, 5)
    X, truth = X[np.argsort(truth)].astype(np.float32), np.sort(truth)
    model = dc.KMedoids(5, sample_size=1000, random_state=0).fit(write(X, (7000, 4)))
    assert not model.exact_
    assert_array_equal(X[model.medoid_indices_], model.cluster_centers_)
    assert same_partition(model.labels_, truth)
    assert model.inertia_ == pytest.approx(cdist(X, model.cluster_centers_).min(axis=1).sum())
    assert_array_equal(dc.KMedoids(5, sample_size=1000, random_state=0).fit(X).medoid_indices_, model.medoid_indices_)


@pytest.mark.parametrize(("n", "d"), [(3000, 16), (150_000, 16), (150_000, 2)])
def test_candidates_come_from_all_the_rows(n, d):
    X, truth = blobs(n, d, 3)
    model = dc.KMedoids(3, metric="sqeuclidean", sample_size=900, random_state=0).fit(X)
    # Under squared distances, a group's medoid is its row nearest to its mean.
    groups = [X[truth == group] for group in range(3)]
    squares = [np.square(group - group.mean(axis=0)).sum(axis=1) for group in groups]
    assert model.inertia_ == pytest.approx(sum(s.sum() + len(s) * s.min() for s in squares), rel=3e-4)


def test_remote_rows_get_a_medoid_in_few_reads_and_little_memory():
    X, truth = blobs(600_000, 8, 4)
    X = X[np.argsort(truth)].astype(np.float32)
    X[-30:] += 1e5
    stored, reads = counted(X, (5000, 8))
    model = dc.KMedoids(5, sample_size=1000, random_state=0)
    expected = model.fit(X).medoid_indices_
    with memory_limit("32MB"):
        assert peak_bytes(lambda: model.fit(stored)) < 32e6
    assert 1 < reads() <= 6
    assert_array_equal(model.medoid_indices_, expected)
    assert expected[-1] >= len(X) - 30 > expected[-2]


def test_a_stored_matrix_is_exact_beyond_the_sample(write):
    matrix = rows_and_matrix("precomputed", 500, np.random.default_rng(0))[1]
    kept = np.arange(500) % 9 > 0
    data = dc.open_data(write(matrix, (60, 500)), mask=kept)
    model = dc.KMedoids(6, metric="precomputed", sample_size=40, random_state=0).fit(data)
    assert model.exact_
    assert not hasattr(model, "predict")
    assert_array_equal(model.labels_, np.where(kept, matrix[model.medoid_indices_].argmin(axis=0), dc.MISSING))
    assert best_cost_after_a_swap(matrix, model.medoid_indices_, kept * 1.0) >= model.inertia_ * (1 - 1e-9)


def test_standardized_medoids_are_the_stored_rows():
    X, truth = blobs()
    X *= [1, 1e3, 1e-3, 1]
    model = dc.KMedoids(3, random_state=0).fit(dc.open_data(X, standardize=True))
    assert_array_equal(model.cluster_centers_, X[model.medoid_indices_])
    assert_array_equal(model.nearest_rows(X)[:, 0], model.medoid_indices_)
    assert same_partition(model.predict(X), truth)


def test_given_medoids_and_the_limit_on_sweeps():
    X, truth = blobs()
    assert same_partition(dc.KMedoids(3, init=np.flatnonzero(truth == 0)[:3]).fit_predict(X), truth)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert not dc.KMedoids(3, init=[0, 1, 2], max_iter=1).fit(X).exact_


@pytest.mark.parametrize("repeats", [2, 7000])
def test_too_few_distinct_rows(repeats):
    X = np.tile(np.arange(9.0), repeats)[1:, None]
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(9\)"):
        model = dc.KMedoids(10, sample_size=500, random_state=0).fit(X)
    assert (model.inertia_, len(set(model.medoid_indices_))) == (0, 10)


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"metric": "kl"}, np.ones((5, 2)), "metric must be one of .*precomputed, not 'kl'"),
        ({"p": 3}, np.ones((5, 2)), "p belongs to"),
        ({"metric": "precomputed"}, np.ones((5, 2)), "square"),
        ({"metric": "precomputed"}, np.tri(5), "symmetric"),
        ({"metric": "precomputed"}, -np.ones((5, 5)), "Negative"),
        ({"init": [0, 0]}, np.eye(5), "different rows"),
        ({"init": [0, 5]}, np.eye(5), "in range"),
        ({"init": np.eye(5)[:2]}, np.eye(5), "2 row indices"),
        ({"n_clusters": 6}, np.eye(5), "n_samples=5"),
        ({"n_clusters": 30, "sample_size": 2, "random_state": 0}, np.eye(50), "sample_size=2"),
    ],
)
def test_bad_input_names_its_cause(parameters, X, message):
    with pytest.raises(ValueError, match=message):
        dc.KMedoids(**{"n_clusters": 2} | parameters).fit(X)


def test_the_command(write, tmp_path, capsys):
    X, truth = blobs()
    path, out = write(X, (100, 4)), tmp_path / "result.zarr"
    summary = run(capsys, "kmedoids", path, "-k", 3, "--metric", "minkowski", "--p", 3, "--out", out)
    assert summary["exact"]
    assert summary["inertia"] == pytest.approx(cdist(X, X[summary["medoids"]], "minkowski", p=3).min(axis=1).sum())
    assert same_partition(dc.load(out).labels_, truth)
    assert "cosine" in refusal(capsys, "kmedoids", path, "-k", 3, "--metric", "kl", "--out", tmp_path / "other.zarr")
