"""Data, strategies and meters that tests share."""

import json
import tracemalloc
from collections import Counter
from dataclasses import dataclass, field

import dask
import numpy as np
import zarr
from hypothesis import strategies as st
from zarr.storage import MemoryStore

from daskcluster.cli import main


@dataclass
class Case:
    """An estimator for `test_promises.py`, which finds each test package's `estimators.CASES`."""

    estimator: object
    """Seeded, and set to find the three groups of `blobs()`."""
    for_checks: object = None
    """For scikit-learn's checks, if it needs other parameters."""
    expected_failures: dict = field(default_factory=dict)
    """Checks that cannot apply, each with the reason."""
    supervised: bool = False


def blobs(n=600, d=4, k=3, seed=0, spread=0.5):
    """Well separated groups in random order, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(n) % k
    centers = rng.uniform(-2, 2, (k, d)) + 12 * (np.arange(k)[:, None] + np.arange(d)) % (12 * k)
    return centers[labels] + spread * rng.standard_normal((n, d)), labels


def same_partition(a, b):
    a, b = np.asarray(a).ravel().tolist(), np.asarray(b).ravel().tolist()
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


def chunkings(length):
    """Any way to cut `length` in up to six pieces, empty ones too."""
    cuts = st.lists(st.integers(0, length), max_size=5)
    return cuts.map(lambda inner: tuple(np.diff([0, *sorted(inner), length]).tolist()))


def memory_limit(size):
    return dask.config.set({"daskcluster.memory-limit": size})


class _CountingStore(MemoryStore):
    async def get(self, key, *args, **kwargs):
        if key.startswith("c/"):
            self.fetched[key] += 1
        return await super().get(key, *args, **kwargs)


def counted(array, chunks):
    """A zarr array, and a function that says how many times over it has been read."""
    store = _CountingStore()
    store.fetched = Counter()
    stored = zarr.create_array(store, data=array, chunks=chunks, compressors=None)
    store.fetched.clear()
    return stored, lambda: store.fetched.total() / stored.nchunks


def peak_bytes(function):
    """The most that Python and NumPy hold at once during the call. Call it once before, to compile."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run(capsys, *arguments):
    """Run the command with --json, and return its summary."""
    status = main([*map(str, arguments), "--json"])
    output = capsys.readouterr()
    assert status == 0, output.err
    return json.loads(output.out)


def refusal(capsys, *arguments):
    """Run a command that must fail with one line, and return the line."""
    assert main([*map(str, arguments), "--quiet"]) != 0
    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.count("\n") == 1, output.err
    return output.err
