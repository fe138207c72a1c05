"""DBSCAN and density peaks. Each contender in memory runs in a process of its own, so that its peak is its own."""

import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import joblib
import numpy as np
import sklearn.cluster
from scipy.stats import chi2
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from benchmarks.harness import benchmark, command, public, scaled, store, timed, timed_apart, usage

MIN_SAMPLES = 10
CLUSTERS = 100


def uneven(n, d, part=0, clusters=CLUSTERS):
    """Gaussian clusters of unequal size and spread with 2% of uniform noise, in random order, and their labels."""
    layout, rng = np.random.default_rng(0), np.random.default_rng([1, part])
    centers = layout.uniform(0, 100, (clusters, d)).astype(np.float32)
    spreads, shares = layout.uniform(0.3, 1.5, clusters).astype(np.float32), layout.uniform(1, 5, clusters)
    labels = rng.choice(clusters, n, p=shares / shares.sum()).astype(np.int32)
    X = rng.standard_normal((n, d), np.float32)
    X *= spreads[labels, None]
    X += centers[labels]
    noise = np.flatnonzero(rng.random(n) < 0.02)
    X[noise], labels[noise] = rng.uniform(0, 100, (len(noise), d)), -1
    return X, labels


def eps_for(n, d):
    """A radius that holds about 50 rows at the middle of a typical cluster, so that the fringes are not core."""
    return 0.9 * float(np.sqrt(chi2.ppf(min(50 * CLUSTERS / n, 0.5), d))) * (1 if d <= 3 else 1.25)


def embeddings(n):
    X, _ = uneven(n, 128)
    return (X - 50) / 10 + 0.9 * np.random.default_rng(2).standard_normal(X.shape, np.float32)


def contender(name, path, eps, metric):
    """A job for `timed_apart`, which gives the labels and the process's peak MB."""
    X = np.load(path)
    if name == "ours":
        fit = dc.DBSCAN(eps, min_samples=MIN_SAMPLES, metric=metric).fit_predict
        few = X[np.argsort(X[:, 0])[:20_000]]
        fit(np.vstack([few, few[:100].repeat(MIN_SAMPLES, axis=0)]))
    elif name == "scikit-learn":
        joblib.parallel_config("threading")  # in a pool's process, its default backend would take one core
        fit = sklearn.cluster.DBSCAN(eps, min_samples=MIN_SAMPLES, metric=metric, n_jobs=-1).fit_predict
    elif name == "intelex":
        from sklearnex.cluster import DBSCAN

        if metric == "cosine":  # it speeds up only the Euclidean distance, which ranks unit rows alike
            X, eps = X / np.linalg.norm(X, axis=1, keepdims=True), (2 * eps) ** 0.5
        fit = DBSCAN(eps, min_samples=MIN_SAMPLES).fit_predict
    else:
        import dbscan

        X = X.astype(np.float64)

        def fit(X):
            return dbscan.DBSCAN(X, eps, MIN_SAMPLES)[0]

    return lambda: (fit(X), peak_mb())


def peak_mb():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def race(title, X, eps, metric, peers, limit):
    """A peer is stopped after `limit` seconds, and its ratio is then a lower bound."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "X.npy", X)
        ours, (labels, peak) = timed_apart(contender, "ours", path, eps, metric, limit=600)
        for name in peers:
            seconds, result = timed_apart(contender, name, path, eps, metric, limit=limit)
            yield {
                "data": f"{title}, {len(X):,} x {X.shape[1]}",
                "clusters": int(labels.max()) + 1,
                "ours s": ours,
                "ours MB": peak,
                "peer": name,
                "peer s": seconds if result else f"over {limit}",
                "peer MB": result[1] if result else "",
                "ratio": seconds / ours if result else f"over {limit / ours:.1f}",
                "agreement": agreement(labels, result[0]) if result else "",
            }


def agreement(ours, theirs):
    return "identical" if np.array_equal(ours, theirs) else f"ARI {adjusted_rand_score(ours, theirs):.4f}"


@benchmark
def density_dbscan_few_dimensions():
    for n, d in (scaled(10_000_000), 2), (scaled(5_000_000), 3):
        yield from race("uneven", uneven(n, d)[0], eps_for(n, d), "euclidean", ["dbscan"], 60)


@benchmark
def density_dbscan_many_dimensions():
    n = scaled(1_000_000)
    yield from race("uneven", uneven(n, 8)[0], eps_for(n, 8), "euclidean", ["dbscan", "scikit-learn", "intelex"], 10)
    yield from race("cosine", embeddings(scaled(100_000)), 0.08, "cosine", ["scikit-learn", "intelex"], 12)


@benchmark
def density_dbscan_geonames():
    X = np.radians(public("geonames_cities500")["X"].astype(np.float64))[: scaled(234_908)]
    yield from race("GeoNames, 10 km", X, 10 / 6371.0088, "haversine", ["scikit-learn"], 20)


def uneven_store(n, d, clusters=CLUSTERS):
    def chunk(block_id=None):
        return uneven(rows, d, block_id[0], clusters)[0]

    rows = min(n, 1_000_000)
    chunks = (rows,) * (n // rows), (d,)
    return store(f"uneven-{n}-{d}-{clusters}", lambda: da.map_blocks(chunk, chunks=chunks, meta=np.empty((0, d), "f4")))


@benchmark
def density_dbscan_out_of_core():
    """Eps shrinks with the rows, so that neighbourhoods stay the same size."""
    for n, workers in (10_000_000, ()), (100_000_000, ()), (100_000_000, ("--workers", 2)):
        path = uneven_store(n := scaled(n), 3)
        options = "--eps", eps_for(n, 3), "--min-samples", MIN_SAMPLES, "--memory-limit", "1GB", *workers
        run = command("dbscan", path, *options)
        yield {
            "rows x 3": f"{run.summary['rows']:,}",
            "on": "two workers" if workers else "threads",
            **usage(run, path),
            "million rows a second": run.summary["rows"] / run.seconds / 1e6,
            "clusters": run.summary["clusters"],
        }


@benchmark
def density_peaks_in_memory():
    """pydpc's density is the Gaussian one, with no truncation."""
    import pydpc

    X, truth = uneven(scaled(10_000), 2, clusters=10)
    X, clustered = X.astype(np.float64), truth >= 0

    def with_pydpc():
        model = pydpc.Cluster(X, fraction=0.02, autoplot=False)
        centers = np.argsort(-model.density * model.delta)[:10]
        model.assign(model.density[centers].min() * (1 - 1e-9), model.delta[centers].min() * (1 - 1e-9))
        return model.membership

    peer, theirs = timed(with_pydpc)
    for density in "cutoff", "gaussian", "knn":
        fit = partial(dc.DensityPeaks(10, density=density).fit_predict, X)
        fit()
        seconds, labels = timed(fit)
        yield {
            "data": f"{len(X):,} x 2",
            "density": density,
            "ours s": seconds,
            "pydpc s": peer,
            "ratio": peer / seconds,
            "ARI, ours": adjusted_rand_score(truth[clustered], labels[clustered]),
            "ARI, pydpc": adjusted_rand_score(truth[clustered], theirs[clustered]),
        }


@benchmark
def density_peaks_out_of_core():
    path = uneven_store(scaled(20_000_000), 2, clusters=10)
    run = command("density-peaks", path, "-k", 10, "--memory-limit", "1GB")
    truth = uneven(min(run.summary["rows"], 1_000_000), 2, clusters=10)[1]
    labels = dc.load(run.summary["result"]).labels_[: len(truth)].compute()
    score = adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])
    yield {"rows x 2": f"{run.summary['rows']:,}", **usage(run, path), "ARI of the first million": score}
