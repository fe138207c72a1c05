import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

import daskcluster as dc
from daskcluster.engine.halos import Halos, Rim, on_rim
from daskcluster.engine.scratch import MemoryScratch, Saved, Scratch
from daskcluster.engine.shuffle import INDEX, POINT, Shuffle
from daskcluster.kernels.cells import Ball
from daskcluster.kernels.distances import EUCLIDEAN
from tests.density.support import clumps, layouts, partitions_of, seeds
from tests.support import chunkings, memory_limit


def unchanged(values, _):
    return values


def shuffled(data, kept_row_bytes=0):
    return Shuffle(dc.open_data(data).rows(), unchanged, 100, 0, kept_row_bytes)


def echo(partition, partitions):
    """Answer with each row's index, and say whether the rows are inside the partition's box."""
    records = partitions.read(partition)
    partitions.answer("index", partition, records[INDEX].copy())
    low, high = partitions.boxes[partition]
    return bool(((low <= records[POINT]) & (records[POINT] <= high)).all())


def round_trip(shuffle):
    assert all(shuffle.each("echo", echo, shuffle.partitions))
    shuffle.received()
    return shuffle.gather("index", np.int64)


@given(seeds, layouts, chunkings(20), chunkings(12))
def test_every_row_of_a_cube_comes_back_to_its_place(seed, layout, down, across):
    X = clumps(seed, 240, 2, lattice=seed % 2)
    X[seed % 5 :: 5] = np.nan
    data = dc.open_data(da.from_array(X.reshape(20, 12, 2), (down, across, 2)), feature_axis=2, missing="skip")
    with partitions_of(*layout), dask.config.set(scheduler="synchronous"):
        found = round_trip(shuffled(data)).compute()
    assert_array_equal(found.ravel(), np.where(np.isnan(X[:, 0]), dc.MISSING, np.arange(240)))


@pytest.mark.parametrize("spread", [0, 1e-6])
def test_partitions_are_balanced_when_most_rows_are_in_one_place(spread):
    X = np.sort(np.random.default_rng(0).normal(size=(60_000, 2)), axis=0)
    X[5000:] *= spread
    with partitions_of(3000):
        assert shuffled(X).sizes.max() < 1.25 * 3000


def test_data_that_fits_skips_the_disk(write, tmp_path):
    with partitions_of(100):
        assert_array_equal(round_trip(shuffled(write(clumps(0, 1000, 2), (100, 2)))), np.arange(1000))
    assert not (tmp_path / "scratch").exists()


def test_scratch_may_be_a_url():
    with dask.config.set({"daskcluster.scratch": "memory://scratch"}), partitions_of(100, one_round=4):
        shuffle = shuffled(clumps(0, 1000, 2), kept_row_bytes=10**12)
    assert not shuffle.in_memory
    assert_array_equal(round_trip(shuffle), np.arange(1000))


def test_two_rounds_take_fewer_reads_and_one_task_a_block(write, monkeypatch):
    path, reads, read = write(clumps(0, 60_000, 2), (1000, 2)), [], Scratch.read
    monkeypatch.setattr(Scratch, "read", lambda *args: reads.append(1) or read(*args))
    with memory_limit("1MB"), dask.config.set(num_workers=2), partitions_of(600, one_round=16):
        blocks, result = len(dc.open_data(path).rows().regions), round_trip(shuffled(path))
        assert_array_equal(result, np.arange(60_000))
    assert len(reads) < 2 * blocks * 100 / 3
    assert len(result.dask) == blocks + 1


@pytest.mark.parametrize("radius", [0.3, 30])
def test_a_halo_has_every_neighbour_in_bounded_batches(radius):
    X, ball = clumps(1, 600, 2), Ball(EUCLIDEAN, 2.0, radius**2)
    with partitions_of(50):
        shuffle = shuffled(X)
    parts, rims = [shuffle.partitions.read(number) for number in range(len(shuffle))], []
    for number, part in enumerate(parts):
        rim = part[on_rim(part[POINT], shuffle.partitions.boxes[number], ball)]
        rims.append(Rim.of(shuffle.scratch, f"rim.{number}", rim[POINT], rim[INDEX]))
    halos = Halos(shuffle.scratch, rims, ball, 100)
    for number, part in enumerate(parts):
        batches = [indices for _, indices in halos.batches(part[POINT], halos.near(part[POINT], number))]
        assert all(len(batch) <= 100 for batch in batches)
        found = np.concatenate([part[INDEX], *batches]).tolist()
        assert len(found) == len(set(found))
        assert set(found) >= set(np.flatnonzero(cdist(part[POINT], X).min(axis=0) <= radius))


@pytest.mark.parametrize("kind", [Scratch, MemoryScratch])
def test_saved_arrays(kind):
    scratch, arrays = kind(), (np.arange(5) > 2, np.empty((0, 3)), np.arange(10.0).reshape(5, 2))
    saved = Saved.of(scratch, "arrays", *arrays)
    for most in None, 2:
        for loaded, array in zip(saved.load(scratch, most), arrays, strict=True):
            assert_array_equal(loaded, array[:most], strict=True)
