"""What benchmarks share: registering, timing, test data, and watching a command's memory and reads."""

import contextlib
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import dask.system
import numpy as np
import psutil
import zarr

BENCHMARKS = {}
SETTINGS = {}


class NoPublicData(Exception):
    pass


class Over(float):
    """A lower bound."""


def benchmark(function):
    """Register a function that yields table rows, as dicts. `kmeans_lloyd` is run as `kmeans-lloyd`."""
    BENCHMARKS[function.__name__.replace("_", "-")] = function
    return function


def scaled(n_rows):
    return max(int(n_rows * SETTINGS["scale"]), 100)


def public(name):
    if SETTINGS["data"] is None:
        raise NoPublicData
    return dict(np.load(SETTINGS["data"] / f"{name}.npz"))


def timed(function, *, patience=2.0, most=5):
    """The best time and the last result. Runs repeat, up to `most`, while they total under `patience` seconds."""
    times = []
    while len(times) < most and sum(times) < patience:
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    time.sleep(0.2)  # OpenMP and BLAS threads spin for a while, and would slow the next contender
    return min(times), result


def timed_apart(function, *args, limit):
    """In a new process, time the job that `function(*args)` returns. Past `limit` seconds it is stopped."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(_load, (function, args))
        try:
            return pool.apply_async(_time_loaded).get(limit)
        except multiprocessing.TimeoutError:
            return limit, None


def _load(function, args):
    SETTINGS["job"] = function(*args)


def _time_loaded():
    return timed(SETTINGS["job"], most=1)


def reading_seconds(*paths):
    """Decoding the stores and nothing else, on every core, with the faster of zarr's decoder and zarrs."""

    def read(job):
        return job[0][job[1]].size

    times = []
    for pipeline in ("zarr.core.codec_pipeline.BatchedCodecPipeline", "zarrs.ZarrsCodecPipeline"):
        with zarr.config.set({"codec_pipeline.path": pipeline}), ThreadPoolExecutor(dask.system.CPU_COUNT) as pool:
            jobs = [(array, slab) for array in map(zarr.open_array, paths) for slab in _slabs(array)]
            times.append(timed(lambda jobs=jobs: sum(pool.map(read, jobs)), patience=3)[0])
    return min(times)


def product_seconds(n, d, k):
    """The arithmetic of an `(n, d)` by `(d, k)` float32 product, at the rate of BLAS on large squares."""
    square = np.ones((2048, 2048), np.float32)
    return timed(lambda: square @ square)[0] * n * d * k / 2048**3


def _slabs(array):
    """Runs of whole chunks of about 16 MB, along the rows of a matrix or of a (band, y, x) cube."""
    axis = max(array.ndim - 2, 0)
    length, chunk = array.shape[axis], array.chunks[axis]
    step = chunk * max(2**24 // (chunk * array.nbytes // length), 1)
    return [(slice(None),) * axis + (slice(start, start + step),) for start in range(0, length, step)]


def blobs(n, d, k, *, spread=1.0, seed=0, dtype=np.float32):
    """Gaussian blobs in memory, in random order. With k = 0, one structureless Gaussian."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d), dtype=np.float32)
    if k:
        X *= spread
        X += rng.uniform(-10, 10, (k, d)).astype(np.float32)[rng.integers(k, size=n)]
    return X.astype(dtype, copy=False)


def store(name, make):
    """The path of a zarr store, written from the Dask array `make()` unless an earlier run left it."""
    path = Path(SETTINGS["stores"]) / f"{name}-{SETTINGS['scale']:g}.zarr"
    if not path.exists():
        make().to_zarr(path.with_suffix(".partial"), overwrite=True)
        path.with_suffix(".partial").rename(path)
    return str(path)


def stored_bytes(path):
    return sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())


@dataclass
class Watched:
    seconds: float
    peak_mb: float
    """Of the largest process."""
    read_bytes: int
    """By all the processes, from files: the store, scratch, and about 100 MB of Python modules each."""
    stdout: str

    @property
    def summary(self):
        return json.loads(self.stdout)


def watch(*arguments):
    """Run Python with `arguments`, sampling the memory and reads of it and its children. Linux only."""
    peaks, reads, started = {}, {}, time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=output)
        family, polls = {process}, 0
        while process.poll() is None:
            if (polls := polls + 1) % 20 == 0:
                with contextlib.suppress(psutil.Error):
                    family.update(process.children(recursive=True))
            for member in family:
                with contextlib.suppress(psutil.Error, OSError, IndexError):
                    status = Path(f"/proc/{member.pid}/status").read_text()
                    peaks[member.pid] = int(status.split("VmHWM:")[1].split()[0]) * 1024
                    # A parent inherits the counts of its children as they end, so beside children it is left out.
                    counted = member is not process or len(family) == 1
                    reads[member.pid] = member.io_counters().read_chars if counted else 0
            time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, arguments)
        output.seek(0)
        return Watched(time.perf_counter() - started, max(peaks.values()) / 1e6, sum(reads.values()), output.read())


def command(method, path, *options):
    """Watch `daskcluster METHOD PATH` write a result beside the store."""
    out = Path(SETTINGS["stores"]) / "result.zarr"
    return watch("-m", "daskcluster", method, path, "--out", out, "--overwrite", "--json", "--quiet", *options)


def usage(run, path):
    """The columns that every out-of-core table has."""
    return {"seconds": run.seconds, "reads": round(run.read_bytes / stored_bytes(path), 1), "peak MB": run.peak_mb}
