"""Spectral clustering and label spreading, with default settings unless a row says otherwise."""

import dask
import dask.array as da
import joblib
import numpy as np
import sklearn.cluster
import sklearn.semi_supervised
import zarr
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import daskcluster as dc
from benchmarks.harness import SETTINGS, benchmark, command, public, scaled, store, timed, timed_apart, usage

SEEDS = range(5)
# Huang et al., IEEE TKDE 32(6), 2020, Table 4: Nyström, U-SPEC and U-SENC.
PUBLISHED = {"pendigits": (0.657, 0.803, 0.853), "usps": (0.449, 0.635, 0.739), "letters": (0.390, 0.425, 0.459)}
SHAPES = {"moons": (dc.datasets.make_moons, 2), "rings": (dc.datasets.make_rings, 3)}


def labelled(name):
    data = public(name)
    return data["X"].astype(np.float32), np.unique(data["y"], return_inverse=True)[1]


def mean_score(score, X, truth, **parameters):
    models = (dc.SpectralClustering(truth.max() + 1, random_state=seed, **parameters) for seed in SEEDS)
    return float(np.mean([score(truth, model.fit_predict(X)) for model in models]))


@benchmark
def affinity_digits():
    for name, published in PUBLISHED.items():
        X, truth = labelled(name)
        yield {
            "NMI": name,
            "ours": mean_score(normalized_mutual_info_score, X, truth),
            "ours, rbf": mean_score(normalized_mutual_info_score, X, truth, affinity="rbf"),
            **dict(zip(("published Nyström", "U-SPEC", "U-SENC"), published, strict=True)),
        }


@benchmark
def affinity_public_shapes():
    for name in ("jain", "spiral", "chainlink", "aggregation"):
        yield {"set": name, "ARI": mean_score(adjusted_rand_score, *labelled(name))}


@benchmark
def affinity_shapes():
    for n in (1000, 10_000, scaled(1_000_000)):
        row = {"ARI at rows": n}
        for name, (make, _) in SHAPES.items():
            row[name] = mean_score(adjusted_rand_score, *dask.compute(*make(n, random_state=0)))
        yield row


@benchmark
def affinity_nystrom():
    X, truth = dask.compute(*dc.datasets.make_rings(scaled(1_000_000), random_state=0))
    model = dc.SpectralClustering(3, affinity="rbf", gamma=20, random_state=0)
    model.fit(X[:3000])
    seconds, labels = timed(lambda: model.fit_predict(X))
    yield {"rings, gamma 20": len(X), "seconds": seconds, "ARI": adjusted_rand_score(truth, labels)}


def compared(job, contenders, n, score):
    """A row for each contender. `job(who, n)` returns a function that gives the truth and the labels."""
    run = job("ours", n)
    run()
    results = {"ours": timed(run)} | {who: timed_apart(job, who, n, limit=60) for who in contenders}
    for who, (seconds, result) in results.items():
        quality = "stopped" if result is None else score[1](*result)
        yield {f"{n:,} rows": who, "seconds": seconds, "times ours": seconds / results["ours"][0], score[0]: quality}


def moons_job(who, n):
    X, truth = dask.compute(*dc.datasets.make_moons(n, random_state=0))
    if who == "dask-ml":
        import dask_ml.cluster

        model, X = dask_ml.cluster.SpectralClustering(2, random_state=0), da.from_array(X, (n // 4 + 1, 2))
    elif who == "scikit-learn":
        model = sklearn.cluster.SpectralClustering(2, affinity="nearest_neighbors", random_state=0, n_jobs=-1)
    else:
        model = dc.SpectralClustering(2, random_state=0)

    def job():
        with joblib.parallel_config("threading"):  # a pool's worker may start no processes
            return truth, np.asarray(model.fit(X).labels_)

    return job


@benchmark
def affinity_moons():
    return compared(moons_job, ("scikit-learn", "dask-ml"), scaled(200_000), ("ARI", adjusted_rand_score))


def stored_result():
    return zarr.open_array(SETTINGS["stores"] / "result.zarr" / "labels", mode="r")[:]


@benchmark
def affinity_store():
    sets = {name: (make(scaled(20_000_000), random_state=0), k) for name, (make, k) in SHAPES.items()}
    sets["blobs"] = dc.datasets.make_blobs(scaled(5_000_000), 64, centers=10, cluster_std=4, random_state=0), 10
    for name, ((X, truth), k) in sets.items():
        path = store(f"affinity-{name}", lambda X=X: X)
        run = command("spectral", path, "-k", k, "--memory-limit", "1GB")
        ari = adjusted_rand_score(truth.compute(), stored_result())
        yield {"store": f"{name}, {X.shape[0]:,} x {X.shape[1]}", **usage(run, path), "ARI": ari}


def one_percent(truth, seed):
    return np.where(np.random.default_rng(seed).permutation(len(truth)) < len(truth) / 100, truth, -1)


def spreader(who, seed=0):
    if who == "ours":
        return dc.LabelSpreading(random_state=seed)
    return sklearn.semi_supervised.LabelSpreading("knn", n_jobs=-1)


def accuracy(truth, labels):
    return float(np.mean(truth == labels))


@benchmark
def affinity_spreading_digits():
    for name in ("pendigits", "usps"):
        (X, truth), row = labelled(name), {"accuracy from 1% of labels": name}
        for who in ("ours", "scikit-learn"):
            fits = (spreader(who, seed).fit(X, one_percent(truth, seed)) for seed in SEEDS)
            row[who] = float(np.mean([accuracy(truth, fit.transduction_) for fit in fits]))
        yield row


def spreading_job(who, n):
    X, truth = dask.compute(*dc.datasets.make_blobs(n, 16, centers=10, cluster_std=4, random_state=0))
    y = one_percent(truth, 0)

    def job():
        with joblib.parallel_config("threading"):
            return truth, spreader(who).fit(X, y).transduction_

    return job


@benchmark
def affinity_spreading_speed():
    return compared(spreading_job, ("scikit-learn",), scaled(100_000), ("accuracy", accuracy))


@benchmark
def affinity_spreading_store():
    X, truth = dc.datasets.make_moons(scaled(20_000_000), random_state=0)
    path, truth = store("affinity-moons", lambda: X), truth.compute()
    labels = store("affinity-moons-labels", lambda: da.from_array(one_percent(truth, 0), X.chunks[:1]))
    run = command("propagate", path, "--labels", labels, "--alpha", 0.9, "--memory-limit", "1GB")
    yield {"moons": len(truth), **usage(run, path), "accuracy": accuracy(truth, stored_result())}
