import dask.array as da
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score, pairwise_distances

import daskcluster as dc
from tests.density.support import clumps
from tests.support import blobs


@pytest.mark.parametrize(("metric", "d"), [("euclidean", 2), ("manhattan", 20), ("cosine", 5), ("jaccard", 20)])
def test_k_distances_equal_brute_force(metric, d):
    X = clumps(0, 300, d) > 0 if metric == "jaccard" else clumps(0, 300, d)
    X[:3] = 0
    expected = np.sort(np.sort(pairwise_distances(X, metric=metric), axis=1)[:, 6])
    assert_allclose(dc.k_distances(da.from_array(X, (70, d)), 7, metric=metric), expected, atol=1e-12)


def test_sampled_rows_are_measured_against_all_rows():
    X = np.random.default_rng(0).permutation(20_000)[:, None]
    found = dc.k_distances(X, 2, sample_size=200)
    assert 150 < len(found) < 250
    assert set(found) == {1}


def test_the_knee_parts_clusters_from_noise():
    X, truth = blobs(3000, 2)
    X[:60], truth[:60] = np.random.default_rng(0).uniform(-20, 50, (60, 2)), -1
    X[0] = 1e15
    assert adjusted_rand_score(truth, dc.DBSCAN(dc.choose_eps(X, 10), min_samples=10).fit_predict(X)) > 0.97


def test_refusals():
    with pytest.raises(ValueError, match="any eps would do"):
        dc.choose_eps(np.ones((20, 2)))
    with pytest.raises(ValueError, match="min_samples=5"):
        dc.choose_eps(np.eye(3))


def test_the_curve_marks_the_chosen_eps():
    X = clumps(1, 500, 2)
    curve, knee = dc.plot.k_distances(X, 8, ax=Figure().subplots()).lines
    assert_allclose(curve.get_ydata(), dc.k_distances(X, 8))
    assert knee.get_ydata()[0] == dc.choose_eps(X, 8)


def test_the_decision_graph_marks_the_centres():
    model = dc.DensityPeaks(3).fit(blobs()[0])
    others, centers = dc.plot.decision_graph(model, ax=Figure().subplots()).collections
    assert_allclose(centers.get_offsets(), np.column_stack([model.density_, model.delta_])[model.center_indices_])
    assert len(others.get_offsets()) == 597
