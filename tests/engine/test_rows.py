import gc
import operator
import threading
import time

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
from dask.utils import key_split
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest

import daskcluster as dc
from daskcluster.engine import samples
from daskcluster.engine.memory import Spare, reserve
from daskcluster.engine.scheduler import Scheduler
from daskcluster.kernels.draws import Draws
from tests.support import chunkings, counted, memory_limit

CUBE = np.random.default_rng(0).normal(size=(9, 3, 11))


def indices(block):
    return block.indices


@given(chunkings(9), chunkings(3), chunkings(11), st.sampled_from(["4kB", "20kB", "1GB"]), st.integers(0, 2))
def test_blocks_cover_each_row_once(a, b, c, limit, axis):
    expected = np.moveaxis(CUBE, axis, -1)
    with memory_limit(limit):
        rows = dc.open_data(da.from_array(CUBE, (a, b, c)), feature_axis=axis).rows()
        mapped = rows.map("index", indices, dtype=np.int64).compute()
    assert_array_equal(mapped, np.arange(rows.n_rows).reshape(expected.shape[:2]))
    values = rows.map("copy", lambda block: block.values, dtype=float, width=CUBE.shape[axis])
    assert_array_equal(values.compute(), expected)


@given(chunkings(9), chunkings(11), st.booleans())
def test_samples_do_not_depend_on_chunks(a, c, weighted):
    weights = np.abs(CUBE[:, 0]).round() if weighted else None
    whole, cut = (dc.open_data(x, feature_axis=1).rows(weights) for x in (CUBE, da.from_array(CUBE, (a, 3, c))))
    first, second = (samples.sample(rows, 30, Draws((1,))) for rows in (whole, cut))
    assert 15 < len(first) < 45
    assert_array_equal(first.indices, second.indices)
    assert_array_equal(first.values, CUBE.transpose(0, 2, 1).reshape(-1, 3)[first.indices])
    assert_allclose(first.weights, second.weights)


def test_sample_weights_stand_for_all_rows():
    weights = np.random.default_rng(0).pareto(1.2, 100_000)
    rows = dc.open_data(np.arange(100_000.0)[:, None]).rows(weights)
    drawn = samples.sample(rows, 5000, Draws((0,)))
    assert weights.argmax() in drawn.indices
    assert drawn.weights @ drawn.values[:, 0] == pytest.approx(weights @ np.arange(100_000), rel=0.05)


def test_a_sample_keeps_its_size_when_most_rows_are_masked():
    rows = dc.open_data(np.zeros((100_000, 1)), mask=np.arange(100_000) > 95_000).rows()
    assert 900 < len(samples.sample(rows, 1000, Draws((0,)))) < 1100


def test_draws_are_uniform_and_independent_between_steps():
    a, b = (Draws((0,)).step(step).uniform(np.arange(50_000)) for step in (0, 1))
    assert kstest(a, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.02


@given(chunkings(9), chunkings(11))
def test_top_rows_break_ties_by_index(a, c):
    rows = dc.open_data(da.from_array(CUBE.round(), (a, 3, c)), feature_axis=1).rows()
    top, _ = samples.top_rows(rows, "top", 20, lambda block: block.values[:, 0])
    assert_array_equal(top.indices, np.argsort(-CUBE[:, 0].round().ravel(), kind="stable")[:20])


def test_moments_far_from_the_origin():
    values = 1e9 + CUBE.reshape(-1, 3)
    measured = samples.moments(dc.open_data(da.from_array(values, (10, 3))).rows())
    assert_allclose(measured.variance, (values - 1e9).var(axis=0), rtol=1e-6)


def test_held_rows_are_read_once_and_others_every_pass():
    array, reads = counted(np.zeros((100_000, 8)), (1000, 8))
    for limit, expected in (("1GB", 1), ("4MB", 4)):
        with memory_limit(limit), dc.open_data(array).rows().held() as rows:
            assert [rows.reduce("count", len, operator.add) for _ in range(3)] == [100_000] * 3
        assert reads() == expected


def test_long_thin_chunks_are_split_through_scratch(tmp_path):
    values = np.random.default_rng(0).normal(size=(50_000, 20))
    array, reads = counted(values, (50_000, 1))
    with memory_limit("4MB"):
        rows = dc.open_data(array, columns=[7, 2]).rows()
        lazy = rows.map("copy", lambda block: block.values, dtype=float, width=2)
    del rows
    gc.collect()
    assert lazy.numblocks[0] > 1
    assert_array_equal(lazy.compute(), values[:, [7, 2]])
    assert reads() <= 1
    assert list((tmp_path / "scratch").iterdir())
    del lazy
    gc.collect()
    assert not list((tmp_path / "scratch").iterdir())


def test_a_chunk_beyond_the_limit_is_refused_unread():
    array, reads = counted(np.zeros((200_000, 8)), (200_000, 8))
    with memory_limit("10MB"), pytest.raises(MemoryError, match=r"needs 36.62 MiB.*limit is 9.54 MiB"):
        dc.KMeans(2).fit(array)
    assert reads() == 0


def test_concurrency_falls_to_fit():
    running, most = set(), []

    def work(_):
        running.add(threading.get_ident())
        time.sleep(0.02)
        most.append(len(running))
        running.remove(threading.get_ident())

    with dask.config.set(num_workers=8), memory_limit(1000):
        Scheduler().each("work", work, range(16), memory=400)
    assert max(most) <= 2


def test_tasks_are_few_and_readable(write):
    names = []

    def get(graph, keys):
        names.extend(map(key_split, graph))
        return dask.get(graph, keys)

    path = write(np.ones((200_000, 8), np.float32), (1000, 8))
    with dask.config.set(scheduler=get, num_workers=2):
        assert dc.open_data(path).rows().tally.count == 200_000
    assert set(names) == {"count-rows", "merge", "arguments"}
    assert len(names) < 12


def test_progress_on_both_schedulers(write, capsys, request):
    path = write(CUBE.reshape(-1, 3), (10, 3))
    for _ in range(2):
        dc.KMeans(2, verbose=True).fit(path)
        shown = capsys.readouterr()
        assert ("100%" in shown.err, shown.out) == (True, "")
        dc.KMeans(2).fit(path)
        assert "100%" not in capsys.readouterr().err
        request.getfixturevalue("client")


def test_labels_of_held_rows_need_no_read_while_there_is_room():
    array, reads = counted(np.arange(40_000.0).reshape(-1, 2), (1000, 2))
    first = dc.KMeans(2, random_state=0).fit(array).labels_
    expected = first.compute()
    assert reads() == 1
    first.compute()[:] = 7
    assert_array_equal(first.compute(), expected)
    assert len(cloudpickle.dumps(first)) < array.nbytes + expected.nbytes / 2  # the store is in memory
    dc.KMeans(2).fit([[0], [1]])
    assert_array_equal(first.compute(), expected)
    assert reads() == 2


def test_a_spare_array_gives_way_to_a_task():
    spare = Spare(np.zeros(100, np.uint8))
    with reserve(900, 1000):
        assert spare.array is not None
    with reserve(901, 1000):
        assert spare.array is None


def test_writing_takes_one_task_a_block(write, tmp_path):
    sizes = []

    def get(graph, keys):
        sizes.append(len(graph))
        return dask.get(graph, keys)

    with memory_limit("2MB"):
        labels = dc.KMeans(1).fit([[0]]).predict(write(np.ones((100_000, 1)), (1000, 1)))
    with dask.config.set(scheduler=get):
        dc.write_labels(labels, tmp_path / "labels.zarr")
    assert labels.npartitions > 10
    assert sizes == [labels.npartitions + 1]
