import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import kmeans_plusplus

from daskcluster.kernels.draws import Draws
from daskcluster.kernels.seeding import kmeans_plus_plus, spread_out
from daskcluster.kernels.values import frozen

both = pytest.mark.parametrize("choose", [kmeans_plus_plus, spread_out])


@both
@given(st.integers(1, 80), st.integers(1, 80), st.integers(0, 99))
def test_rows_repeat_only_once_every_distinct_one_is_taken(choose, distinct, k, seed):
    rng = np.random.default_rng(seed)
    values = frozen(rng.normal(size=(distinct, 3)).repeat(3, axis=0))
    chosen = choose(values, frozen(rng.uniform(1, 9, len(values))), k, rng)
    assert (len(chosen), len(np.unique(values[chosen], axis=0))) == (k, min(k, distinct))


@both
def test_seeds_are_as_good_as_scikit_learns(choose):
    rng = np.random.default_rng(0)
    values = frozen(rng.normal(size=(6000, 5)) + rng.uniform(-30, 30, (200, 5))[rng.integers(200, size=6000)])

    def cost(centers):
        return cdist(values, centers, "sqeuclidean").min(axis=1).sum()

    ours = [cost(values[choose(values, frozen(np.ones(6000)), 200, rng)]) for _ in range(5)]
    theirs = [cost(kmeans_plusplus(values, 200, random_state=seed)[0]) for seed in range(5)]
    assert np.mean(ours) < 1.25 * np.mean(theirs)


@given(st.integers(0, 50), st.booleans())
def test_sifting_agrees_with_the_uniform_draws(n, one_chance):
    indices, draws = 7 * np.arange(n), Draws((3,))
    chances = 0.3 if one_chance else np.linspace(0, 1, n)
    assert_array_equal(draws.below(indices, chances), np.flatnonzero(draws.uniform(indices) < chances))
