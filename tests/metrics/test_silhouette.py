import dask.array as da
import numpy as np
import pytest
import sklearn.metrics
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

import daskcluster as dc
from daskcluster import metrics
from tests.kernels.test_distances import METRICS, oracle, rows_for
from tests.support import blobs, chunkings, counted, memory_limit, peak_bytes

X, LABELS = blobs(spread=6)
SCORES = ["silhouette_score", "calinski_harabasz_score", "davies_bouldin_score"]


def from_matrix(matrix, labels):
    np.fill_diagonal(matrix, 0)
    return sklearn.metrics.silhouette_samples(np.maximum(matrix, 0), labels, metric="precomputed")


@pytest.mark.parametrize(("name", "p"), [metric for metric in METRICS if metric[0] != "kl"])
@pytest.mark.parametrize("limit", ["1GB", "150kB"])
def test_every_symmetric_distance(name, p, limit):
    values, labels = rows_for(name, 600, 5, 0), np.append(LABELS[:-2] * 5 - 1, [70, 71])
    with memory_limit(limit):
        found = metrics.silhouette_samples(values, labels, metric=name, p=p)
    assert_allclose(found, from_matrix(oracle(name, p, values, values), labels), atol=1e-11)


@given(chunkings(90), chunkings(90), st.integers(2, 40), st.sampled_from([0, 1e9]), st.sampled_from([1e-20, 1, 1e20]))
def test_scores_in_any_chunks_at_any_offset_and_scale(rows, cuts, k, offset, scale):
    values, labels = (X[:90] + offset) * scale, np.random.default_rng(k).permutation(90) % k
    lazy = da.from_array(values, (rows, 4)), da.from_array(labels, (cuts,))
    centred = (values - values[0]) / scale
    for name in SCORES[1:]:
        assert getattr(metrics, name)(*lazy) == pytest.approx(getattr(sklearn.metrics, name)(centred, labels), rel=1e-5)
    for metric in ("euclidean", "sqeuclidean"):
        expected = from_matrix(cdist(values, values, metric), labels).mean()
        assert metrics.silhouette_score(*lazy, metric=metric) == pytest.approx(expected, abs=1e-7)


def test_close_calls_for_the_next_cluster_are_settled_in_float64():
    values = np.concatenate([X * 1e-4, X * 1e-4 + 1e3])
    labels = np.arange(1200) // 50
    expected = from_matrix(cdist(values, values, "sqeuclidean"), labels)
    assert_allclose(metrics.silhouette_samples(values, labels, metric="sqeuclidean"), expected, atol=1e-8)


def test_zero_rows_under_cosine():
    values = X * (np.arange(600) % 9 > 0)[:, None]
    expected = sklearn.metrics.silhouette_samples(values, LABELS, metric="cosine")
    assert_allclose(metrics.silhouette_samples(values, LABELS, metric="cosine"), expected, atol=1e-12)


def test_rows_of_one_direction_have_no_cosine_silhouette():
    values = np.arange(1, 7)[:, None] * [0.1, 0.7, 0.3]
    assert not metrics.silhouette_samples(values, [0, 0, 0, 1, 1, 1], metric="cosine").any()


@pytest.mark.parametrize("k", [2, 70])
def test_pairs_measured_once_add_up_across_strips_and_tasks(k):
    values, labels = rows_for("any", 1301, 3, 0), np.arange(1301) ** 2 % 997 % k
    assert_allclose(metrics.silhouette_samples(values, labels), from_matrix(cdist(values, values), labels), atol=1e-13)


def test_iris():
    iris = load_iris().data
    assert round(metrics.silhouette_score(iris, dc.KMeans(3, random_state=0).fit_predict(iris)), 2) == 0.55


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_map_with_missing_pixels_and_text_labels(metric):
    gone = np.arange(600) % 5 == 0
    cube = xr.DataArray(np.where(gone, np.nan, X.T).reshape(4, 20, 30), dims=("band", "y", "x")).chunk(7)
    expected = np.full(600, np.nan)
    expected[~gone] = from_matrix(cdist(X[~gone], X[~gone], metric), LABELS[~gone])
    for missing, labels in (("raise", np.where(gone, dc.MISSING, LABELS)), ("skip", LABELS.astype(str))):
        found = metrics.silhouette_samples(
            dc.open_data(cube, feature_axis="band", missing=missing), labels, metric=metric
        )
        assert found.dims == ("y", "x") and found.chunks
        assert_allclose(found.values.ravel(), expected, atol=1e-12)


@pytest.mark.parametrize("name", SCORES)
def test_standardized_input_on_a_cluster(name, client, write):
    data = dc.open_data(write(X * (1, 10, 100, 1000), (100, 4)), standardize=True)
    expected = getattr(sklearn.metrics, name)((X - X.mean(0)) / X.std(0), LABELS)
    assert getattr(metrics, name)(data, write(LABELS, (64,))) == pytest.approx(expected)


def test_precomputed():
    matrix, labels = cdist(X, X), np.where(np.arange(600) < 10, dc.MISSING, LABELS)
    found = metrics.silhouette_score(da.from_array(matrix, 100), labels, metric="precomputed")
    assert found == pytest.approx(from_matrix(matrix[10:, 10:], labels[10:]).mean())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_intervals_cover_the_exact_score(metric):
    exact = metrics.silhouette_score(X, LABELS, metric=metric)
    estimates = [
        metrics.silhouette_estimate(X, LABELS, metric=metric, sample_size=200, confidence=0.8, random_state=seed)
        for seed in range(150)
    ]
    assert 0.7 < np.mean([one.low < exact < one.high for one in estimates]) < 0.9
    assert metrics.silhouette_estimate(X, LABELS, metric=metric) == (exact, exact, exact, 600, True)


def test_a_sample_does_not_lose_a_tiny_cluster_or_depend_on_chunks():
    values = np.random.default_rng(0).standard_normal((123_012, 1))
    labels = np.arange(123_012) >= 123_000
    values[labels] += 8
    large, small = np.sort(values[~labels, 0]), values[labels, 0]
    ranks, sums = np.arange(1, len(large) + 1), np.cumsum(large)
    within = (large * (2 * ranks - len(large)) + sums[-1] - 2 * sums) / (len(large) - 1)
    exact = np.mean(1 - within / (small.mean() - large))
    found = metrics.silhouette_score(values, labels, sample_size=300, random_state=0)
    assert found == pytest.approx(exact, abs=0.02)
    with memory_limit("4MB"):
        streamed = metrics.silhouette_score(da.from_array(values, 9000), labels, sample_size=300, random_state=0)
    assert streamed == pytest.approx(found, abs=1e-12)


def test_hours_of_work_are_refused_before_any_read():
    unreadable = da.zeros((10**8, 16), chunks=(10**6, 16)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(ValueError, match=r"1e\+16 pairs.* hours.*sample_size.*cosine.*max_hours"):
        metrics.silhouette_score(unreadable, da.zeros(10**8, chunks=10**6))


@pytest.mark.parametrize(
    ("name", "options", "passes"), [(SCORES[0], {"metric": "cosine"}, 2), (SCORES[1], {}, 1), (SCORES[2], {}, 2)]
)
def test_reads_and_memory(name, options, passes):
    values, labels = blobs(200_000, 16, 5)
    stored, reads = counted(values, (2000, 16))
    with memory_limit("8MB"):
        getattr(metrics, name)(stored, labels, **options)
        assert reads() == passes
        assert peak_bytes(lambda: getattr(metrics, name)(stored, labels, **options)) < 8e6


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize(
    ("labels", "cause"),
    [([0, 0, 0], "Number of labels is 1"), ([0, 1, 2], "labels is 3"), ([0, 1], "shape"), ([0, np.nan, 1], "row 1")],
)
def test_bad_labels(name, labels, cause):
    with pytest.raises(ValueError, match=cause):
        getattr(metrics, name)(X[:3], labels)


@pytest.mark.parametrize(("metric", "cause"), [("kl", "metric must be one of"), ("precomputed", "square")])
def test_bad_metrics(metric, cause):
    with pytest.raises(ValueError, match=cause):
        metrics.silhouette_score(X, LABELS, metric=metric)
