"""Distances and scores."""

import json

import dask.array as da
import numpy as np
import sklearn.metrics
from scipy.spatial.distance import cdist
from scipy.stats import entropy

import daskcluster as dc
from benchmarks.harness import benchmark, blobs, reading_seconds, scaled, store, timed, timed_apart, watch
from daskcluster.kernels.distances import DISTANCES, EARTH_RADIUS_KM

PEER_ROWS = 50_000
"""The slowest peers search this many rows, and their time is scaled up."""
AMI_LIMIT = 40


def against(ours, theirs):
    """Times, their ratio and both answers. The best of our runs is a warm one."""
    ours()
    (seconds, score), (peer_seconds, peer_score) = timed(ours), timed(theirs)
    return {
        "ours s": seconds,
        "scikit-learn s": peer_seconds,
        "speed-up": peer_seconds / seconds,
        "score": f"{score:.6f}",
        "difference": f"{abs(score - peer_score):.0e}",
    }


@benchmark
def metrics_labels():
    rng, n = np.random.default_rng(0), scaled(20_000_000)
    truth = rng.integers(100, size=n)
    found = np.where(rng.random(n) < 0.7, truth, rng.integers(100, size=n))
    for name in ("adjusted_rand_score", "v_measure_score"):
        ours, theirs = getattr(dc.metrics, name), getattr(sklearn.metrics, name)
        yield {
            "function": name,
            "labels": n,
            **against(lambda f=ours: f(truth, found), lambda f=theirs: f(truth, found)),
        }


def many_clusters(n, sizes):
    if sizes == "equal":
        return np.arange(n) % 8000, np.arange(n) % 7000
    rng = np.random.default_rng(0)
    return rng.integers(8000, size=n), rng.integers(7000, size=n)


def peer_ami(n, sizes):
    labels = many_clusters(n, sizes)
    return lambda: sklearn.metrics.adjusted_mutual_info_score(*labels)


@benchmark
def metrics_ami():
    n = scaled(1_000_000)
    for sizes in ("equal", "random"):
        labels = many_clusters(n, sizes)
        dc.metrics.adjusted_mutual_info_score(*labels)
        seconds, score = timed(lambda labels=labels: dc.metrics.adjusted_mutual_info_score(*labels))
        peer_seconds, peer_score = timed_apart(peer_ami, n, sizes, limit=AMI_LIMIT * n / 1e6)
        over = "over " if peer_score is None else ""
        yield {
            "cluster sizes": sizes,
            "ours s": seconds,
            "scikit-learn s": f"{over}{peer_seconds:.3g}",
            "speed-up": f"{over}{peer_seconds / seconds:.0f}",
            "score": f"{score:.6f}",
            "difference": "stopped" if over else f"{abs(score - peer_score):.0e}",
        }


@benchmark
def metrics_silhouette():
    for dtype in ("float32", "float64"):
        X = blobs(scaled(40_000), 16, 10, spread=3, dtype=dtype)
        labels = dc.KMeans(10, random_state=0).fit_predict(X)
        ours, theirs = (
            lambda f=peer.silhouette_score, X=X, labels=labels: f(X, labels) for peer in (dc.metrics, sklearn.metrics)
        )
        yield {"rows": len(X), "type": dtype, **against(ours, theirs)}


def out_of_core(work, call, paths, passes):
    """In a process of its own, whose peak memory is its own, after a small run that loads the kernels."""
    script = f"""
import json, sys, time, dask, zarr, daskcluster as dc
dask.config.set({{"daskcluster.memory-limit": "1GB"}})
score = lambda a, b: dc.metrics.{call}
score(*(zarr.open_array(path, mode="r")[:1000] for path in sys.argv[1:]))
started = time.perf_counter()
print(json.dumps([score(*sys.argv[1:]), time.perf_counter() - started]))
"""
    reading = passes * reading_seconds(*paths)
    run = watch("-c", script, *paths)
    score, seconds = json.loads(run.stdout)
    return {
        "work": work,
        "passes": passes,
        "its reads alone s": reading,
        "seconds": seconds,
        "ratio": seconds / reading,
        "peak MB": run.peak_mb,
        "score": f"{score:.4f}",
    }


@benchmark
def metrics_out_of_core():
    n = scaled(1_000_000_000)
    truth, other = (da.random.default_rng(seed).integers(100, size=n, chunks=2**21, dtype=np.int32) for seed in (0, 1))
    paths = store("metrics-truth", lambda: truth), store("metrics-found", lambda: da.where(other < 70, truth, other))
    yield out_of_core(f"every score of {n:,} labels", 'compare(a, b)["adjusted_rand"]', paths, 1)
    n = scaled(50_000_000)
    points, labels = dc.datasets.make_blobs(n, 32, centers=100, random_state=0)
    paths = store("metrics-points", lambda: points), store("metrics-labels", lambda: labels)
    work = f"cosine silhouette of {n:,} x 32, 100 clusters"
    yield out_of_core(work, 'silhouette_score(a, b, metric="cosine")', paths, 2)


def peer_searches(name, p):
    """Each way that scikit-learn or SciPy has to find the least distances, given the rows that it wants."""
    options = {"p": p} if p else {}

    def with_sklearn(a, b, metric=name):
        return sklearn.metrics.pairwise_distances_argmin_min(a, b, metric=metric, metric_kwargs=options)[1]

    def with_scipy(a, b):
        return cdist(a, b, name.replace("manhattan", "cityblock"), **options).min(axis=1)

    def roots(rows):
        return np.sqrt(rows / rows.sum(axis=1, keepdims=True))

    special = {
        "kl": [lambda a, b: np.min([entropy(a, row, axis=1) for row in b], axis=0)],
        "hellinger": [lambda a, b: with_sklearn(roots(a), roots(b), "euclidean") / np.sqrt(2)],
        "haversine": [with_sklearn],
        "haversine_km": [lambda a, b: EARTH_RADIUS_KM * with_sklearn(np.radians(a), np.radians(b), "haversine")],
    }
    return special.get(name, [with_sklearn, with_scipy])


def rows_for(name, n):
    X = np.random.default_rng(0).random((n, 32), np.float32)
    if name.startswith("haversine"):
        return (X[:, :2] - 0.5) * np.float32(3 if name == "haversine" else 170)
    return X < 0.3 if name == "jaccard" else X


@benchmark
def metrics_nearest():
    for name, p in [*((name, None) for name in DISTANCES if name != "minkowski"), ("minkowski", 3), ("minkowski", 1.5)]:
        X = rows_for(name, scaled(1_000_000) + 100)
        X, Y = X[100:], X[:100]
        dc.metrics.pairwise_distances_argmin_min(Y, Y, metric=name, p=p)
        seconds, (_, least) = timed(
            lambda X=X, Y=Y, name=name, p=p: dc.metrics.pairwise_distances_argmin_min(X, Y, metric=name, p=p),
            patience=1,
        )
        part = X[: scaled(PEER_ROWS)] if name in ("kl", "minkowski") else X
        peers = [timed(lambda f=search, part=part, Y=Y: f(part, Y), patience=1) for search in peer_searches(name, p)]
        peer_seconds, peer_least = min(peers, key=lambda run: run[0])
        peer_seconds *= len(X) / len(part)
        yield {
            "distance": f"{name}, p = {p}" if p else name,
            "ours s": seconds,
            "faster peer s": peer_seconds,
            "peer's rows": len(part),
            "speed-up": peer_seconds / seconds,
            "difference": f"{np.abs(least[: len(part)] - peer_least).max() / peer_least.max():.0e}",
        }
