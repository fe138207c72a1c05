"""Every method, through every interface and on awkward inputs. Tables are sorted with the worst ratio first."""

from functools import partial

import joblib
import numpy as np
import psutil
import sklearn.metrics
import zarr
from distributed import Client

import daskcluster as dc
from benchmarks.contenders import (
    METHODS,
    SCIKIT,
    K,
    few_labels,
    labels_by,
    race,
    stored,
    uneven_blobs,
    warm_up,
    workers,
    write,
)
from benchmarks.harness import SETTINGS, Over, benchmark, command, reading_seconds, scaled, stored_bytes, timed, watch

MEANS = ("kmeans", "minibatch-kmeans", "bisecting-kmeans")
MIXTURE = "gaussian-mixture"
# Rows, columns, k, type and order; and the other methods to fit, beside those of k-means.
SHAPES = {
    (5_000_000, 1, 2, "uint8", "shuffled"): (MIXTURE, "kmedians", "dbscan", "density-peaks", "agglomerative"),
    (1_000_000, 2, 20, "float64", "sorted"): ("dbscan", "density-peaks", "spectral", "propagate", "divisive"),
    (2_000_000, 7, 5, "float64", "sorted"): (MIXTURE, "kmedians", "kmedoids"),
    (500_000, 50, 30, "uint8", "shuffled"): (MIXTURE, "kmedoids", "spectral", "propagate", "agglomerative"),
    (300_000, 20, 40, "float32", "structureless"): (MIXTURE, "kmedians"),
    (100_000, 384, 200, "float16", "sorted"): (MIXTURE, "dbscan"),
    (100_000, 1500, 10, "float32", "shuffled"): (MIXTURE,),
    (100_000, 10, 10_000, "float32", "shuffled"): (),
}
# These hold every distance, which the shapes above are too large for.
QUADRATIC = {("kmedoids", "kmedoids"), ("agglomerative", SCIKIT)}


def worst_first(rows):
    """A stopped peer's ratio is only a bound, so those come after the others."""
    return sorted(rows, key=lambda row: ("ratio" not in row, isinstance(row.get("ratio"), Over), row.get("ratio", 0)))


def read_bytes():
    return psutil.Process().io_counters().read_chars


def on_two_workers(jobs, **options):
    """Each job's seconds. The cluster lives only meanwhile, since even an idle one takes time from other runs."""
    with workers(2) as cluster, Client(cluster):
        return [timed(job, **options)[0] for job in jobs]


def through_zarr(fit, path, y_path):
    """Fit and write the labels, and give the reads."""
    before = read_bytes()
    write(fit(path, y_path))
    return (read_bytes() - before) / stored_bytes(path)


@benchmark
def wide_interfaces():
    rows, jobs = [], []
    for name, method in METHODS.items():
        X, truth = uneven_blobs(scaled(method.shape[0]), method.shape[1])
        y, fit = few_labels(truth), partial(labels_by, method.ours, name, K)
        path, y_path = stored("-".join(map(str, X.shape)), X), stored(f"y-{len(y)}", y)
        jobs.append(partial(through_zarr, fit, path, y_path))
        warm_up(name, X, y)
        seconds, labels = timed(partial(fit, X, y), patience=1.5)
        row = {"method": name, "rows x columns": f"{len(X):,} x {X.shape[1]}", "NumPy s": seconds}
        row["zarr s"], reads = timed(jobs[-1], patience=2)
        run = command(name, path, *method.options(K, X.shape[1]), *(("--labels", y_path) * (name == "propagate")))
        row |= {"reads": round(reads, 1), "two workers s": None, "command s": run.seconds, "its peak MB": run.peak_mb}
        row |= race(name, method.peers, K, X, truth, labels, seconds, 12)
        if "ratio" in row:
            theirs = row["peer s"] + reading_seconds(path) + timed(partial(write, labels))[0]
            row["ratio from zarr"] = type(row["ratio"])(theirs / row["zarr s"])
        rows.append(row)
    for row, seconds in zip(rows, on_two_workers(jobs, patience=6, most=2), strict=True):
        row["two workers s"] = seconds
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
    rows, jobs = [], []
    for name, arrays in inputs.items():
        ours = getattr(dc.metrics, name)
        jobs.append(partial(ours, *(stored(f"{name}-{n}", array) for n, array in enumerate(arrays))))
        ours(*arrays)
        seconds, value = timed(partial(ours, *arrays))
        row = {"score": name, "rows": len(arrays[0]), "NumPy s": seconds, "zarr s": timed(jobs[-1])[0]}
        theirs, expected = timed(partial(getattr(sklearn.metrics, name), *arrays))
        row |= {"two workers s": None, "scikit-learn s": theirs, "ratio": theirs / seconds}
        rows.append(row | {"differ by": abs(value / expected - 1)})
    for row, seconds in zip(rows, on_two_workers(jobs, patience=5, most=3), strict=True):
        row["two workers s"] = seconds
    paths = stored("score-found", found), "--truth", stored("score-truth", truth), "--data", stored("score-X", X)
    run = watch("-m", "daskcluster", "score", *paths, "--json", "--quiet")
    whole = {"score": "`daskcluster score`: all, with a sampled silhouette", "rows": len(X), "zarr s": run.seconds}
    return [*worst_first(rows), whole]


@benchmark
def wide_small():
    for name, method in METHODS.items():
        X, truth = uneven_blobs(1000, method.shape[1])
        if SCIKIT not in method.peers:
            continue
        row = {"1,000 rows": name}
        # Contenders take turns, so that a slow spell falls on both. One thread may suit a peer better at this size.
        for backend in ("loky", "sequential") * 2:
            for who, make in (("ours", method.ours), (SCIKIT, method.peers[SCIKIT])):
                with joblib.parallel_config(backend):
                    seconds, labels = timed(partial(labels_by, make, name, K, X, few_labels(truth)), most=8)
                row[f"{who} ms"] = min(1000 * seconds, row.get(f"{who} ms", np.inf))
                row[f"{who} ARI"] = f"{dc.metrics.adjusted_rand_score(truth, labels):.3f}"
        yield row


def shaped(n, d, k, dtype, order):
    """A description, the rows, their labels, and `k`."""
    k = min(k, scaled(n) // 10)
    return (
        f"{scaled(n):,} x {d:,} {dtype}, {order}, k = {k:,}",
        *uneven_blobs(scaled(n), d, k, order=order, dtype=dtype),
        k,
    )


@benchmark
def wide_shapes():
    rows = []
    for shape, others in SHAPES.items():
        words, X, truth, k = shaped(*shape)
        for name in (*MEANS, *others):
            y, method = few_labels(truth), METHODS[name]
            warm_up(name, X, y)
            seconds, labels = timed(partial(labels_by, method.ours, name, k, X, y), patience=1)
            # The dbscan package takes 2 to 20 features.
            peers = [p for p in method.peers if (name, p) not in QUADRATIC and (p != "dbscan" or 2 <= X.shape[1] <= 20)]
            row = {"method": name, "input": words, "ours s": seconds}
            rows.append(row | race(name, peers, k, X, truth, labels, seconds, max(2.5 * seconds, 4)))
    return worst_first(rows)


@benchmark
def wide_predict():
    """All are fitted briefly. That can slow ours: centres that share a cluster make close calls to settle."""
    rows = []
    for shape, others in SHAPES.items():
        words, X, _, k = shaped(*shape)
        few = X[np.random.default_rng(0).permutation(len(X))[: max(5000, 2 * k)]]
        steps = [("kmeans", "predict", X), ("kmeans", "transform", X[: 10**8 // (8 * k)])]
        steps += [("bisecting-kmeans", "predict", X)] * (k <= 1000) + [(MIXTURE, "predict", X)] * (MIXTURE in others)
        for name, step, data in steps:
            brief = {"max_iter": 2} | ({"init": "random", "n_init": 1} if name == "kmeans" else {})
            times = {}
            for who, make in {"ours": METHODS[name].ours, **METHODS[name].peers}.items():
                model = make(k, X.shape[1]).set_params(**brief).fit(few.astype(np.float64) if name == MIXTURE else few)
                getattr(model, step)(data[:99])
                times[who] = timed(partial(getattr(model, step), data), patience=0.5)[0]
            ours = times.pop("ours")
            peer = min(times, key=times.get)
            row = {"step": f"{name} {step}", "input": words, "ours ms": 1000 * ours}
            rows.append(row | {"peer": peer, "peer ms": 1000 * times[peer], "ratio": times[peer] / ours})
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
        zarr.create_array(path, data=X[:length], overwrite=True, **layout)
        reading, passing = reading_seconds(path), timed(lambda p=path: model.score(p))[0]
        row = {"store": name, "rows": length, "reading alone s": reading, "one k-means pass s": passing}
        yield row | {"pass / read": passing / reading}
