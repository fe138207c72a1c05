import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskcluster.kernels.splits import choose_splits, locate


@given(st.integers(1, 40), st.integers(0, 900), st.integers(1, 4), st.sampled_from([1, 3, 10**6]), st.integers(0, 99))
def test_boxes_hold_equal_shares_of_their_own_rows_however_many_are_equal(count, spare, d, distinct, seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(distinct, size=(count + spare, d)).astype(float)
    indices = rng.permutation(len(points)) + 2**40
    splits, boxes = choose_splits(points, indices, count)
    found = locate(splits, points, indices)
    sizes = np.bincount(found, minlength=count)
    assert sizes.min() >= 1 and sizes.max() - sizes.min() <= 1
    assert ((boxes[found, 0] <= points) & (points <= boxes[found, 1])).all()


def test_a_few_outliers_do_not_choose_the_cut():
    points = np.random.default_rng(0).random((200, 2)) * [1, 5]
    points[:3, 0] = 1e308, -1e308, 1e9
    assert choose_splits(points, np.arange(200), 2)[0].features.tolist() == [1]


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_points_that_overflowed_do_not_stall_the_cuts(value):
    points, indices = np.full((100, 2), value), np.arange(100)
    assert set(locate(choose_splits(points, indices, 4)[0], points, indices)) <= {0, 1, 2, 3}
