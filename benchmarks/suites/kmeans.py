"""K-means. Every contender's inertia is recomputed here, in float64, from its centres."""

import os
import shutil
import subprocess
import sys
import tempfile

import dask
import numpy as np
import psutil
import sklearn.cluster
import zarr
from scipy.stats import gmean

import daskcluster as dc
from benchmarks.harness import (
    SETTINGS,
    benchmark,
    blobs,
    command,
    product_seconds,
    public,
    reading_seconds,
    scaled,
    store,
    timed,
    timed_apart,
    usage,
)

BEST_KNOWN = {
    "s1": 8.9176156e12,
    "a3": 2.8937415e10,
    "birch1": 9.2772858e13,
    "unbalance": 2.1449206e11,
    "d31": 3393.3071,
}


def inertia(X, centers):
    centers, total = np.asarray(centers, np.float64), 0.0
    for start in range(0, len(X), 8192):
        part = X[start : start + 8192].astype(np.float64)
        total += ((centers**2).sum(1) - 2 * part @ centers.T).min(1).sum() + (part**2).sum()
    return total


def lloyd_contenders(X, start, n_iter):
    """Each returns its centres and the number of iterations that it ran."""
    import faiss
    import sklearnex.cluster

    def estimator(kind):
        model = kind(len(start), init=start, n_init=1, max_iter=n_iter, tol=0).fit(X)
        return model.cluster_centers_, model.n_iter_

    def with_faiss():
        model = faiss.Kmeans(X.shape[1], len(start), niter=n_iter, max_points_per_centroid=len(X))
        model.train(X, init_centroids=start)
        return model.centroids, len(model.obj)

    return {
        "ours": lambda: estimator(dc.KMeans),
        "scikit-learn": lambda: estimator(sklearn.cluster.KMeans),
        "intelex": lambda: estimator(sklearnex.cluster.KMeans),
        "faiss": with_faiss,
    }


def lloyd_row(n, d, k, structured, n_iter):
    X = blobs(scaled(n), d, k if structured else 0)
    dc.KMeans(k, init=X[:k], max_iter=2).fit(X[: 40 * k])
    runs = {name: timed(run, most=3) for name, run in lloyd_contenders(X, X[:k].copy(), n_iter).items()}
    times = {name: seconds for name, (seconds, _) in runs.items()}
    peer = min((name for name in times if name != "ours"), key=times.get)
    return {
        "n, d, k": f"{len(X):,}, {d}, {k}",
        **{f"{name} s": seconds for name, seconds in times.items()},
        "ratio": times[peer] / times["ours"],
        "iterations, ours / fastest peer": f"{runs['ours'][1][1]} / {runs[peer][1][1]}",
        "inertia, ours / fastest peer": f"{inertia(X, runs['ours'][1][0]) / inertia(X, runs[peer][1][0]):.4f}",
    }


SHAPES = [(8_000_000, 3, 16), (4_000_000, 16, 64), (1_000_000, 128, 256), (200_000, 768, 1024)]


@benchmark
def kmeans_lloyd():
    rows = [lloyd_row(*shape, True, 20) for shape in SHAPES]
    return [*rows, {"n, d, k": "geometric mean", "ratio": gmean([row["ratio"] for row in rows])}]


@benchmark
def kmeans_noise():
    for n, d, k in SHAPES:
        yield lloyd_row(n // 4, d, k, False, 20) | {"products alone s": 20 * product_seconds(scaled(n // 4), d, k)}


def dask_ml_job(n):
    import dask.array as da
    import dask_ml.cluster

    X = da.from_array(blobs(n, 32, 100), chunks=(n // 8, 32))
    return lambda: dask_ml.cluster.KMeans(100, random_state=0).fit(X).cluster_centers_


@benchmark
def kmeans_default():
    X = blobs(scaled(2_000_000), 32, 100)
    dc.KMeans(100).fit(X[:50_000])
    ours, model = timed(lambda: dc.KMeans(100, random_state=0).fit(X))
    mini, batched = timed(lambda: dc.MiniBatchKMeans(100, random_state=0).fit(X))
    best = inertia(X, model.cluster_centers_)

    def row(name, seconds, centers, against):
        quality = "stopped" if centers is None else f"{inertia(X, centers) / best:.4f}"
        return {"fit": name, "seconds": seconds, "ratio to ours": seconds / against, "inertia / our KMeans": quality}

    yield row("our KMeans", ours, model.cluster_centers_, ours)
    starts = [timed(lambda s=s: sklearn.cluster.KMeans(100, random_state=s).fit(X), most=1) for s in range(10)]
    typical = sorted(starts, key=lambda run: run[0])[4]
    yield row("scikit-learn, default (median of ten seeds)", typical[0], typical[1].cluster_centers_, ours)
    lowest = min((fit.cluster_centers_ for _, fit in starts), key=lambda centers: inertia(X, centers))
    yield row("scikit-learn, best of those ten", sum(seconds for seconds, _ in starts), lowest, ours)
    yield row("dask-ml, default", *timed_apart(dask_ml_job, len(X), limit=40 * ours), ours)
    yield row("our MiniBatchKMeans", mini, batched.cluster_centers_, mini)
    seconds, peer = timed(lambda: sklearn.cluster.MiniBatchKMeans(100, random_state=0).fit(X))
    yield row("scikit-learn's MiniBatchKMeans", seconds, peer.cluster_centers_, mini)


@benchmark
def kmeans_quality():
    for name, known in BEST_KNOWN.items():
        data = public(name)
        X, k = data["X"].astype(np.float64), len(np.unique(data["y"]))
        row = {"set": name}
        for who, kind in (("ours", dc.KMeans), ("scikit-learn", sklearn.cluster.KMeans)):
            runs = [timed(lambda s=s, kind=kind, X=X, k=k: kind(k, random_state=s).fit(X), most=1) for s in range(10)]
            worst = max(inertia(X, model.cluster_centers_) for _, model in runs)
            row |= {f"{who}: worst excess": f"{worst / known - 1:.3%}", f"{who} s": np.median([r[0] for r in runs])}
        yield row


@benchmark
def kmeans_small():
    for k, structure in ((8, 8), (8, 0), (50, 50)):
        X = blobs(10_000, 8, structure, dtype=np.float64)
        row = {"10,000 x 8": f"k = {k}, {'blobs' if structure else 'noise'}"}
        for who, kind in (("ours", dc.KMeans), ("scikit-learn", sklearn.cluster.KMeans)):
            row[f"{who} ms"] = 1000 * timed(lambda kind=kind, X=X, k=k: kind(k, init=X[:k]).fit(X), most=30)[0]
        yield row | {"ratio": row["scikit-learn ms"] / row["ours ms"]}


def blob_store(n, spread):
    return store(
        f"blobs-{n}-32-{spread}",
        lambda: dc.datasets.make_blobs(scaled(n), 32, centers=100, cluster_std=spread, random_state=1)[0],
    )


@benchmark
def kmeans_store():
    for name, spread in (("separated", 1), ("overlapping", 10), ("structureless", 1000)):
        path = blob_store(10_000_000, spread)
        run = command("kmeans", path, "-k", 100, "--memory-limit", "128MB")
        X = zarr.open_array(path, mode="r")[:]
        centers = dc.load(SETTINGS["stores"] / "result.zarr").cluster_centers_
        converged = dc.KMeans(100, init=centers, tol=0, max_iter=100).fit(X)
        excess = inertia(X, centers) / inertia(X, converged.cluster_centers_) - 1
        further = {"above further Lloyd": f"{excess:.3%}", "its iterations": converged.n_iter_}
        yield {"clusters": name, **usage(run, path), **further}


@benchmark
def kmeans_pass():
    path = blob_store(10_000_000, 1)
    array = zarr.open_array(path, mode="r")
    model, reading = dc.KMeans(100, random_state=0).fit(array[:50_000]), reading_seconds(path)
    with dask.config.set({"daskcluster.memory-limit": "1GB"}):
        passing, _ = timed(lambda: model.score(path), patience=6)
    products = product_seconds(*array.shape, 100)
    row = {"reading alone s": reading, "products alone s": products, "assigning and summing s": passing}
    yield row | {"pass / reading": passing / reading, "pass / both": passing / (reading + products)}


@benchmark
def kmeans_beyond_memory():
    """The store is copies of a smaller one's chunk files, which are far quicker to make than new rows."""
    source, path = blob_store(10_000_000, 1), SETTINGS["stores"] / "beyond-memory.zarr"
    small = zarr.open_array(source, mode="r")
    count = scaled(1.15 * psutil.virtual_memory().total) // (small.chunks[0] * 128)
    large = zarr.create_array(path, shape=(count * small.chunks[0], 32), chunks=small.chunks, dtype=small.dtype)
    for chunk in range(count):
        shutil.copytree(f"{source}/c/{chunk % (small.nchunks - 1)}", path / "c" / str(chunk))
    os.sync()
    for name, options in (("threads", []), ("two workers", ["--workers", 2])):
        run = command("kmeans", path, "-k", 100, "--memory-limit", "1GB", *options)
        per_row = f"{run.summary['inertia'] / large.shape[0]:.4f}"
        yield {
            "on": name,
            "rows": large.shape[0],
            "GB": large.nbytes / 1e9,
            **usage(run, path),
            "inertia a row": per_row,
        }
    shutil.rmtree(path)


@benchmark
def kmeans_start_up():
    fit = (
        "import time, numpy, daskcluster as dc; model = dc.KMeans(20); X = numpy.random.rand(50_000, 8); "
        "t = time.perf_counter(); model.fit(X); print(time.perf_counter() - t)"
    )
    help_text = [sys.executable, "-m", "daskcluster", "--help"]
    yield {"step": "`daskcluster --help`", "seconds": timed(lambda: subprocess.check_output(help_text))[0]}
    with tempfile.TemporaryDirectory() as cache:
        for name in ("first fit, which compiles", "first fit of a later process"):
            output = subprocess.check_output([sys.executable, "-c", fit], env=os.environ | {"NUMBA_CACHE_DIR": cache})
            yield {"step": name, "seconds": float(output)}
