"""How time, memory and graphs grow with the rows, the workers and the blocks."""

import os
import pickle
import time
from unittest import mock

import dask
import dask.array as da
import numpy as np
import psutil
from dask.utils import key_split
from distributed import Client, get_task_stream

import daskcluster as dc
from benchmarks.contenders import METHODS, K, workers, write
from benchmarks.harness import benchmark, command, scaled, store, stored_bytes, timed
from daskcluster.centroid.lloyd import assign
from daskcluster.engine import plan
from daskcluster.engine.halos import Halos, Rim
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduler import Scheduler
from daskcluster.engine.scratch import MemoryScratch
from daskcluster.engine.shuffle import Shuffle
from daskcluster.kernels.cells import Ball
from daskcluster.kernels.norms import EUCLIDEAN


def growing(n, d):
    return store(f"wide-growing-{n}-{d}", lambda: dc.datasets.make_blobs(scaled(n), d, centers=K, random_state=3)[0])


def few_labels_of(n):
    truth = dc.datasets.make_blobs(scaled(n), 3, centers=K, random_state=3)[1]
    return store(f"wide-growing-y-{n}", lambda: da.where(da.arange(len(truth), chunks=truth.chunks) % 100, -1, truth))


@benchmark
def wide_growth():
    slower = ("dbscan", "density-peaks", "spectral", "propagate", "agglomerative", "divisive")
    for name, method in METHODS.items():
        sizes = (2_000_000, 20_000_000) if name in slower else (10_000_000, 100_000_000)
        runs = []
        for n in sizes:
            options = {
                "dbscan": ("--eps", 0.05 * (2e6 / n) ** (1 / 3), "--min-samples", 10),  # as many neighbours
                "propagate": ("--labels", few_labels_of(n) if name == "propagate" else None),
                "divisive": ("-k", K, "--max-leaves", 5000),
            }.get(name, method.options(K, 3))
            runs.append(command(name, growing(n, 3), *options, "--memory-limit", "256MB"))
        small, large = (run.summary["seconds"] for run in runs)
        yield {
            "method": name,
            "million rows": f"{sizes[0] // 10**6}, {sizes[1] // 10**6}",
            "seconds": f"{small:.3g}, {large:.3g}",
            "growth": large / small,
            "peak MB": ", ".join(f"{run.peak_mb:.0f}" for run in runs),
            "reads of the larger": round(runs[1].read_bytes / stored_bytes(growing(sizes[1], 3)), 1),
        }


def pin(core):
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, {core})


@benchmark
def wide_workers():
    def fit(path):
        with dask.config.set({"daskcluster.memory-limit": "512MB"}):
            write(dc.KMeans(100, random_state=0).fit_predict(path))

    for n in (10_000_000, 40_000_000):
        path, row = growing(n, 32), {"rows x 32": scaled(n)}
        for count in (1, 2):
            with workers(count) as cluster, Client(cluster) as client:
                # Chunks are decoded on threads of their own, so a lone worker would otherwise use both cores.
                for core, address in enumerate(client.nthreads()):
                    client.run(pin, core, workers=[address])
                fit(growing(1_000_000, 32))
                row[f"{count} worker{'s' * (count - 1)} s"] = timed(lambda path=path: fit(path), most=1)[0]
        row["2 threads s"] = timed(lambda path=path: fit(path), most=1)[0]
        yield row | {
            "1 / 2 workers": row["1 worker s"] / row["2 workers s"],
            "workers / threads": row["2 workers s"] / row["2 threads s"],
        }


class Built(Exception):
    """Stops a fit at its first graph."""


@benchmark
def wide_graphs():
    model = dc.KMeans(2, random_state=0).fit(np.eye(32))

    def stop(graph, *_, **__):
        raise Built(len(graph))

    for chunks in (1000, 10_000):
        X = da.zeros((chunks * 781_250, 32), chunks=(781_250, 32), dtype=np.float32)
        for name, step in (("a k-means pass", model.score), ("lazy labels", lambda X: len(model.predict(X).dask))):
            started = time.perf_counter()
            try:
                with dask.config.set(scheduler=stop):
                    tasks = step(X)
            except Built as built:
                (tasks,) = built.args
            row = {"input": f"{X.nbytes / 1e12:g} TB in {chunks:,} chunks", "graph": name, "tasks": tasks}
            yield row | {"seconds": time.perf_counter() - started}


def answer(partition, partitions):
    partitions.answer("restore-order", partition, np.zeros(len(partitions.read(partition)), np.int32))


@benchmark
def wide_shuffle():
    """A graph depends on the counts of blocks and partitions alone, so blocks of 100 rows stand for those of 100 MB."""
    steps = {}

    def watched(graph, keys):
        nonlocal since
        name = next(name for name in map(key_split, reversed(graph)) if name not in ("merge", "arguments"))
        steps.setdefault(name, {}).update(
            {f"tasks, {count:,} blocks": len(graph), f"s, {count:,}": time.perf_counter() - since}
        )
        results = dask.get(graph, keys)
        since = time.perf_counter()
        return results

    for count in (1000, 1000, 10_000):
        X = da.random.default_rng(0).random((100 * scaled(count), 2), chunks=(100, 2))
        with (
            mock.patch.object(plan, "_target_rows", lambda *_: 100),
            mock.patch.object(Shuffle, "_count", lambda *_, X=X: 3 * X.npartitions),
            dask.config.set(scheduler=watched),
        ):
            since = time.perf_counter()
            shuffle = Shuffle(dc.open_data(X).rows(), lambda values, _: values, 100, 0, 0)
            shuffle.each("work", answer, shuffle.partitions)
            answers = shuffle.gather("restore-order", np.int32)
            watched(dict(answers.dask), answers.__dask_keys__())
    return [{"step": name, **figures} for name, figures in steps.items()]


@benchmark
def wide_scheduler():
    """What a pass costs the cluster besides its work: the inputs of docs/scaling.md."""
    path = growing(10_000_000, 32)
    model = dc.KMeans(100, random_state=0).fit(growing(1_000_000, 32))
    with workers(2) as cluster, Client(cluster) as client:
        model.score(path)
        with get_task_stream(client) as stream:
            seconds, _ = timed(lambda: model.score(path), most=1)
        yield {"measure": "tasks in a pass over 1.28 GB", "value": len(stream.data)}
        yield {"measure": "MB a second for each worker, in that pass", "value": scaled(1280) / seconds / 2}
        yield {
            "measure": "bytes of a task's result, k = 100, 32 features",
            "value": len(pickle.dumps(partial_result(model))),
        }
        for count in (1000, 4000):
            started = time.process_time()  # the scheduler runs in this process
            with get_task_stream(client) as stream:
                Scheduler().each("idle", abs, range(count), combine=max)
            spent = 1000 * (time.process_time() - started) / len(stream.data)
            yield {
                "measure": f"client and scheduler CPU ms a task, of {len(stream.data):,} that do nothing",
                "value": spent,
            }
    yield {
        "measure": "ms for a partition to find its neighbours among 300,000",
        "value": 1000 * search_seconds(300_000),
    }


def search_seconds(count):
    corners, scratch = np.random.default_rng(0).random((count, 3)), MemoryScratch()
    saved = Rim.of(scratch, "rim", corners[:1]).saved
    boxes = np.stack([corners, corners + count ** (-1 / 3)], axis=1)
    halos = Halos(scratch, [Rim(saved, box) for box in boxes], Ball(EUCLIDEAN, 2.0, 1e-8), 1)
    return timed(lambda: halos.near(boxes[0]))[0]


def partial_result(model):
    return assign(Rows.of(model.cluster_centers_), model.cluster_centers_, spherical=False)
