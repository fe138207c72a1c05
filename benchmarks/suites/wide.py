"""Every method, through every interface and on awkward inputs. Tables are sorted with the worst ratio first."""

import logging
import math
import os
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
import psutil
import sklearn.cluster as sk
import sklearn.metrics
import zarr
from distributed import Client, LocalCluster, get_task_stream
from sklearn.mixture import GaussianMixture
from sklearn.semi_supervised import LabelSpreading

import daskcluster as dc
from benchmarks.harness import SETTINGS, benchmark, command, scaled, store, stored_bytes, timed
from daskcluster.centroid.lloyd import assign
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduler import Scheduler

K = 12


def uneven_blobs(n, d, k=K, *, order="shuffled", dtype=np.float32, seed=7):
    """Blobs whose sizes fall as 1 / rank and whose spreads differ, between 0 and 255 so that any type holds them."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, k + 1)
    labels = rng.choice(k, n, p=shares / shares.sum()).astype(np.int32)
    if order == "sorted":
        labels.sort()
    X = rng.standard_normal((n, d), dtype=np.float32)
    if order == "structureless":
        return (30 * X + 128).clip(0, 255).astype(dtype), labels
    X *= rng.uniform(1, 3, k).astype(np.float32)[labels, None]
    X += rng.uniform(30, 225, (k, d)).astype(np.float32)[labels]
    return X.astype(dtype, copy=False), labels


def few_labels(truth):
    return np.where(np.arange(len(truth)) % 100 == 0, truth, -1).astype(np.int32)


def intelex_kmeans(k, **options):
    from sklearnex.cluster import KMeans

    return KMeans(k, random_state=0, **options)


def with_dbscan(X, _):
    import dbscan

    return dbscan.DBSCAN(X.astype(np.float64), 0.5, 10)[0]


def with_fastcluster(X, _):
    import fastcluster
    from scipy.cluster.hierarchy import fcluster

    return fcluster(fastcluster.linkage_vector(X, "ward"), K, "maxclust")


def with_kmedoids(X, _):
    import kmedoids

    return kmedoids.fasterpam(sklearn.metrics.pairwise_distances(X), K, random_state=0, n_cpu=-1).labels


def labels_by(model):
    return lambda X, _: model.fit_predict(X)


@dataclass
class Method:
    command: str
    options: tuple
    ours: Callable
    shape: tuple
    peer_name: str = ""
    peer: Callable | None = None
    in_scikit_learn: Callable | None = None

    def labels(self, X, y):
        model = self.ours()
        if "random_state" in model.get_params():
            model.set_params(random_state=0)
        return model.fit_predict(X, y if self.command == "propagate" else None)


def methods():
    k = ("-k", K)
    kmeans = labels_by(sk.KMeans(K, random_state=0))
    minibatch = labels_by(sk.MiniBatchKMeans(K, random_state=0))
    bisecting = labels_by(sk.BisectingKMeans(K, random_state=0))
    mixture = labels_by(GaussianMixture(K, random_state=0))
    spectral = labels_by(sk.SpectralClustering(K, affinity="nearest_neighbors", random_state=0, n_jobs=-1))
    ward, density = labels_by(sk.AgglomerativeClustering(K)), labels_by(sk.DBSCAN(0.5, min_samples=10))

    def intelex(X, _):
        return intelex_kmeans(K).fit_predict(X)

    def spreading(X, y):
        return LabelSpreading(kernel="knn", n_jobs=-1).fit(X, y).transduction_

    def dbscan():
        return dc.DBSCAN(0.5, min_samples=10)

    scikit, tall = "scikit-learn", (3_000_000, 24)
    return [
        Method("kmeans", k, lambda: dc.KMeans(K), tall, "intelex", intelex, kmeans),
        Method("minibatch-kmeans", k, lambda: dc.MiniBatchKMeans(K), tall, scikit, minibatch, minibatch),
        Method("bisecting-kmeans", k, lambda: dc.BisectingKMeans(K), tall, scikit, bisecting, bisecting),
        Method("gaussian-mixture", k, lambda: dc.GaussianMixture(K), (1_000_000, 12), scikit, mixture, mixture),
        Method("kmedoids", k, lambda: dc.KMedoids(K), (15_000, 24), "kmedoids", with_kmedoids),
        Method("kmedians", k, lambda: dc.KMedians(K), tall),
        Method("dbscan", ("--eps", 0.5, "--min-samples", 10), dbscan, (3_000_000, 3), "dbscan", with_dbscan, density),
        Method("density-peaks", k, lambda: dc.DensityPeaks(K), (500_000, 3)),
        Method("spectral", k, lambda: dc.SpectralClustering(K), (30_000, 6), scikit, spectral, spectral),
        Method("propagate", (), dc.LabelSpreading, (150_000, 6), scikit, spreading, spreading),
        Method(
            "agglomerative",
            k,
            lambda: dc.AgglomerativeClustering(K),
            (20_000, 6),
            "fastcluster",
            with_fastcluster,
            ward,
        ),
        Method("divisive", k, lambda: dc.DivisiveClustering(K), (200_000, 6)),
    ]


def workers(count):
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1", "silence_logs": logging.ERROR}
    return LocalCluster(n_workers=count, **options)


def stored(name, array, chunks=None):
    return store(f"wide-{name}", lambda: da.from_array(array, chunks or (2**22 // array[0].nbytes, *array.shape[1:])))


def write(labels):
    dc.write_labels(labels, SETTINGS["stores"] / "labels.zarr", overwrite=True)


def worst_first(rows):
    return sorted(rows, key=lambda row: row.get("ratio", math.inf))


def agreement(truth, labels):
    return f"{dc.metrics.adjusted_rand_score(truth, labels):.3f}"


@benchmark
def wide_interfaces():
    rows = []
    with workers(2) as cluster:
        for method in methods():
            X, truth = uneven_blobs(scaled(method.shape[0]), method.shape[1])
            y = few_labels(truth)
            path, y_path = stored("-".join(map(str, X.shape)), X), stored(f"y-{len(y)}", y)

            def through_zarr(method=method, path=path, y_path=y_path):
                write(method.labels(path, y_path))

            method.labels(X, y)
            seconds, labels = timed(lambda method=method, X=X, y=y: method.labels(X, y), patience=1)
            row = {"method": method.command, "rows x columns": f"{len(X):,} x {X.shape[1]}", "NumPy s": seconds}
            row["zarr s"] = timed(through_zarr, patience=1)[0]
            with Client(cluster):
                through_zarr()
                row["two workers s"] = timed(through_zarr, most=1)[0]
            run = command(method.command, path, *(method.options or ("--labels", y_path)))
            row |= {"command s": run.seconds, "its peak MB": run.peak_mb, "ARI": agreement(truth, labels)}
            if method.peer:
                theirs, found = timed(lambda method=method, X=X, y=y: method.peer(X, y), patience=1)
                row |= {"peer": method.peer_name, "peer s": theirs, "peer's ARI": agreement(truth, found)}
                row["ratio"] = theirs / seconds
            rows.append(row)
    return worst_first(rows)


@benchmark
def wide_scores():
    X, truth = uneven_blobs(scaled(3_000_000), 24)
    found = np.where(np.arange(len(X)) % 9, truth, truth[::-1])
    few = scaled(20_000)
    inputs = {
        "adjusted_mutual_info_score": (truth, found),
        "fowlkes_mallows_score": (truth, found),
        "calinski_harabasz_score": (X, found),
        "davies_bouldin_score": (X, found),
        "silhouette_score": (X[:few], found[:few]),
    }
    rows = []
    with workers(2) as cluster:
        for name, arrays in inputs.items():
            ours, paths = getattr(dc.metrics, name), [stored(f"{name}-{n}", a) for n, a in enumerate(arrays)]
            ours(*arrays)
            seconds, value = timed(lambda ours=ours, arrays=arrays: ours(*arrays))
            row = {"score": name, "rows": len(arrays[0]), "NumPy s": seconds}
            row["zarr s"] = timed(lambda ours=ours, paths=paths: ours(*paths))[0]
            with Client(cluster):
                row["two workers s"] = timed(lambda ours=ours, paths=paths: ours(*paths), patience=5, most=3)[0]
            theirs, expected = timed(lambda name=name, arrays=arrays: getattr(sklearn.metrics, name)(*arrays))
            rows.append(
                row | {"scikit-learn s": theirs, "ratio": theirs / seconds, "differ by": abs(value / expected - 1)}
            )
    return worst_first(rows)


@benchmark
def wide_small():
    for method in methods():
        X, truth = uneven_blobs(1000, method.shape[1])
        y = np.where(np.arange(1000) % 10 == 0, truth, -1)
        if method.in_scikit_learn:
            method.labels(X, y)
            ours, labels = timed(lambda method=method, X=X, y=y: method.labels(X, y), most=9)
            theirs, found = timed(lambda method=method, X=X, y=y: method.in_scikit_learn(X, y), most=9)
            row = {"1,000 rows": method.command, "ours ms": 1000 * ours, "scikit-learn ms": 1000 * theirs}
            yield row | {"ARI": agreement(truth, labels), "its ARI": agreement(truth, found)}


@benchmark
def wide_shapes():
    rows = []
    for n, d, k, dtype, order in [
        (5_000_000, 1, 2, np.uint8, "shuffled"),
        (2_000_000, 7, 5, np.float64, "sorted"),
        (1_000_000, 50, 30, np.uint8, "shuffled"),
        (300_000, 20, 40, np.float32, "structureless"),
        (200_000, 384, 200, np.float16, "sorted"),
        (100_000, 1500, 10, np.float32, "shuffled"),
        (100_000, 10, 2000, np.float32, "shuffled"),
    ]:
        X, _ = uneven_blobs(scaled(n), d, min(k, scaled(n) // 10), order=order, dtype=dtype)
        k, part = min(k, len(X) // 10), X[: 10**8 // (8 * k)]
        dc.KMeans(3).fit(X[:30_000]).transform(X[:99])
        models = [dc.KMeans(k, random_state=0), intelex_kmeans(k), sk.KMeans(k, random_state=0)]
        for step, data in (("fit", X), ("predict", X), ("transform", part)):
            ours, *peers = (timed(lambda m=m, s=step, x=data: getattr(m, s)(x), patience=1)[0] for m in models)
            row = {
                "k-means on": f"{len(data):,} x {d} {dtype.__name__}, {order}, k = {k:,}",
                "step": step,
                "ours s": ours,
            }
            row |= {"faster of scikit-learn and intelex s": min(peers), "ratio": min(peers) / ours}
            if step == "fit":
                judge, centers = dc.KMeans(1).fit(X[:9]), models[1 + int(np.argmin(peers))].cluster_centers_
                judge.cluster_centers_ = centers
                row["peer's inertia / ours"] = f"{-judge.score(X) / models[0].inertia_:.3f}"
            rows.append(row)
    return worst_first(rows)


@benchmark
def wide_stores():
    X, _ = uneven_blobs(scaled(4_000_000), 32)
    model = dc.KMeans(K, random_state=0).fit(X[:50_000])
    for name, length, layout in [
        ("chunks of 4 MB", len(X), {"chunks": (32_768, 32)}),
        ("chunks of 100 rows", len(X) // 10, {"chunks": (100, 32)}),
        ("one chunk of 500 MB", len(X), {"chunks": X.shape}),
        ("shards of 128 MB, chunks of 0.5 MB", len(X), {"chunks": (4096, 32), "shards": (2**20, 32)}),
        ("one column a chunk", len(X), {"chunks": (2**20, 1)}),
    ]:
        path = SETTINGS["stores"] / "layout.zarr"
        array = zarr.create_array(path, data=X[:length], overwrite=True, **layout)
        reading, passing = timed(lambda a=array: len(a[:]))[0], timed(lambda p=path: model.score(p))[0]
        row = {"store": name, "rows": length, "zarr's own read s": reading, "one k-means pass s": passing}
        yield row | {"pass / read": passing / reading}


def growing(n, d):
    return store(f"wide-growing-{n}-{d}", lambda: dc.datasets.make_blobs(scaled(n), d, centers=K, random_state=3)[0])


@benchmark
def wide_growth():
    for method in ("kmeans", "gaussian-mixture", "bisecting-kmeans", "spectral"):
        paths = [growing(n, 4) for n in (10_000_000, 100_000_000)]
        small, large = (command(method, path, "-k", K, "--memory-limit", "256MB") for path in paths)
        times = small.summary["seconds"], large.summary["seconds"]
        row = {"method": method, "10M x 4 s": times[0], "100M x 4 s": times[1], "growth": times[1] / times[0]}
        yield row | {
            "peak MB": f"{small.peak_mb:.0f}, {large.peak_mb:.0f}",
            "reads": round(large.read_bytes / stored_bytes(paths[1]), 1),
        }


def pin(core):
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, {core})


@benchmark
def wide_workers():
    path = growing(10_000_000, 32)
    row = {}

    def fit():
        with dask.config.set({"daskcluster.memory-limit": "512MB"}):
            write(dc.KMeans(100, random_state=0).fit_predict(path))

    for count in (1, 2):
        with workers(count) as cluster, Client(cluster) as client:
            # zarr decodes on threads of its own, so a lone worker would otherwise use both cores.
            for core, address in enumerate(client.nthreads()):
                client.run(pin, core, workers=[address])
            dc.KMeans(3).fit(growing(1_000_000, 32))
            row[f"{count} worker{'s' * (count - 1)} s"] = timed(fit, most=1)[0]
    row["2 threads s"] = timed(fit, most=1)[0]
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


def partial_result(model):
    return assign(Rows.of(model.cluster_centers_), model.cluster_centers_, spherical=False)
