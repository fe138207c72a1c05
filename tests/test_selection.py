import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pytest
import sklearn.metrics
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import daskcluster as dc
from tests.support import blobs, counted, memory_limit

X, _ = blobs(900, 6, 5, spread=2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_scores_belong_to_the_centres_and_all_find_the_blobs(metric):
    choice = dc.choose_k(X, range(1, 10), metric=metric, random_state=0)
    assert (choice.k, set(choice.best.values()), choice.silhouette_rows) == (5, {5}, 900)
    values = X if metric == "euclidean" else X / np.linalg.norm(X, axis=1, keepdims=True)
    for place, k in list(enumerate(choice.scores["k"]))[1:]:
        costs = cdist(X, choice.centers[k], "sqeuclidean" if metric == "euclidean" else metric)
        labels = costs.argmin(axis=1)
        assert {name: column[place] for name, column in choice.scores.items()} == pytest.approx(
            {
                "k": k,
                "inertia": costs.min(axis=1).sum(),
                "silhouette": sklearn.metrics.silhouette_score(X, labels, metric=metric),
                "calinski_harabasz": sklearn.metrics.calinski_harabasz_score(values, labels),
                "davies_bouldin": sklearn.metrics.davies_bouldin_score(values, labels),
            }
        )


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_bic_is_that_of_a_mixture(kind):
    values, _ = blobs(30_000, 3, 3, spread=2)
    choice = dc.choose_k(values, range(1, 6), criterion="bic", covariance_type=kind, sample_size=500, random_state=0)
    expected = [dc.GaussianMixture(k, covariance_type=kind, random_state=0).fit(values).bic(values) for k in (1, 3)]
    assert choice.k == 3
    assert_allclose(choice.scores["bic"][[0, 2]], expected, rtol=1e-6)


def test_bic_can_say_that_there_is_one_cluster():
    values, _ = blobs(500, 2, 1)
    choice = dc.choose_k(values, [1, 2, 3], criterion="bic", random_state=0)
    assert choice.k == 1
    assert_allclose(
        choice.scores["bic"], [dc.GaussianMixture(k, random_state=0).fit(values).bic(values) for k in (1, 2, 3)]
    )


def test_passes_are_shared_and_the_answer_is_free_of_chunks():
    values, _ = blobs(60_000, 32, 4)
    stored, reads = counted(values, (1000, 32))
    options = {"k": range(2, 7), "sample_size": 500, "random_state": 0}
    with memory_limit("24MB"):
        choice = dc.choose_k(stored, **options)
    assert choice.k == 4 and 3 <= reads() <= 7
    for name, column in dc.choose_k(values, **options).scores.items():
        assert_allclose(choice.scores[name], column, rtol=1e-6)


def test_weights_and_scaling_on_a_cluster(client):
    values, weights = X * 10.0 ** np.arange(6), np.arange(900) % 3
    data = dc.open_data(da.from_array(values, 200), standardize=True)
    choice = dc.choose_k(data, [4, 5, 6], sample_weight=weights, random_state=0)
    model = dc.KMeans(5, init=choice.centers[5]).fit(data, sample_weight=weights)
    assert (choice.k, choice.scores["inertia"][1]) == (5, pytest.approx(model.inertia_))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"k": 5}, "k must list"),
        ({"k": [0, 2]}, "k must list"),
        ({"k": [1]}, "at least 2"),
        ({"k": [2, 901]}, "k=901"),
        ({"k": [2, 3], "criterion": "inertia"}, "three values"),
        ({"criterion": "gap"}, "criterion"),
        ({"criterion": "bic", "metric": "cosine"}, "no cosine"),
    ],
)
def test_bad_parameters(options, cause):
    with pytest.raises(ValueError, match=cause):
        dc.choose_k(X, **options)


def test_the_plot_shows_each_score():
    plt.switch_backend("agg")
    choice = dc.choose_k(X, range(2, 8), random_state=0)
    for ax, values in zip(dc.plot.choose_k(choice), list(choice.scores.values())[1:], strict=True):
        assert_array_equal(ax.lines[0].get_ydata(), values)
    assert dc.plot.choose_k(choice, ax=plt.subplots()[1]).get_title().startswith("Silhouette")
    plt.close("all")
