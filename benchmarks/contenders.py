"""Every method beside its peers, and inputs for them that nothing was tuned to."""

import logging
import multiprocessing
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import dask.array as da
import numpy as np
import scipy.sparse
import sklearn.cluster as sk
from distributed import LocalCluster
from scipy.cluster.hierarchy import fcluster
from sklearn.metrics import pairwise_distances
from sklearn.mixture import GaussianMixture
from sklearn.semi_supervised import LabelSpreading

import daskcluster as dc
from benchmarks.harness import SETTINGS, Over, store, timed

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
    """One in a hundred, or a hundred if that is more."""
    return np.where(np.arange(len(truth)) % min(len(truth) // 100, 100) == 0, truth, -1).astype(np.int32)


def _eps(d):
    """About the distance between near rows of one blob."""
    return 0.5 if d <= 3 else 2 * d**0.5


def _covariances(d):
    return "full" if d <= 50 else "diag"


def _intelex(k, d):
    from sklearnex.cluster import KMeans

    return KMeans(k, random_state=0)


@dataclass
class Plain:
    """A peer that is a function of the rows and `k`."""

    function: Callable
    k: int
    d: int

    def fit(self, X, _):
        self.labels_ = self.function(X, self.k)
        return self


def _dbscan(X, _):
    import dbscan

    return dbscan.DBSCAN(X.astype(np.float64), _eps(X.shape[1]), 10)[0]


def _fastcluster(X, k):
    import fastcluster

    return fcluster(fastcluster.linkage_vector(X, "ward"), k, "maxclust")


def _fasterpam(X, k):
    import kmedoids

    return kmedoids.fasterpam(pairwise_distances(X), k, random_state=0, n_cpu=-1).labels


def _pyclustering(X, k):
    from pyclustering.cluster.kmedians import kmedians
    from pyclustering.utils.metric import distance_metric, type_metric

    X = X.astype(np.float64)
    start, labels = sk.kmeans_plusplus(X, k, random_state=0)[0], np.zeros(len(X), int)
    found = kmedians(X, start, metric=distance_metric(type_metric.MANHATTAN)).process().get_clusters()
    for label, members in enumerate(found):
        labels[members] = label
    return labels


@dataclass
class Method:
    """Each contender is made from `k` and the number of features."""

    shape: tuple
    """Of the input for every interface."""
    ours: Callable
    peers: dict = field(default_factory=dict)
    options: Callable = lambda k, d: ("-k", k)
    by_inertia: bool = False


def _seeded(kind, **options):
    return lambda k, d: kind(k, random_state=0, **options)


def _mixture(kind):
    return lambda k, d: kind(k, covariance_type=_covariances(d), random_state=0)


SCIKIT, _TALL = "scikit-learn", (3_000_000, 24)
METHODS = {
    "kmeans": Method(_TALL, _seeded(dc.KMeans), {SCIKIT: _seeded(sk.KMeans), "intelex": _intelex}, by_inertia=True),
    "minibatch-kmeans": Method(
        _TALL, _seeded(dc.MiniBatchKMeans), {SCIKIT: _seeded(sk.MiniBatchKMeans)}, by_inertia=True
    ),
    "bisecting-kmeans": Method(
        _TALL, _seeded(dc.BisectingKMeans), {SCIKIT: _seeded(sk.BisectingKMeans)}, by_inertia=True
    ),
    "gaussian-mixture": Method((1_000_000, 12), _mixture(dc.GaussianMixture), {SCIKIT: _mixture(GaussianMixture)}),
    "kmedoids": Method((15_000, 24), _seeded(dc.KMedoids), {"kmedoids": partial(Plain, _fasterpam)}),
    "kmedians": Method((1_000_000, 12), _seeded(dc.KMedians), {"pyclustering": partial(Plain, _pyclustering)}),
    "dbscan": Method(
        (3_000_000, 3),
        lambda k, d: dc.DBSCAN(_eps(d), min_samples=10),
        {SCIKIT: lambda k, d: sk.DBSCAN(_eps(d), min_samples=10, n_jobs=-1), "dbscan": partial(Plain, _dbscan)},
        lambda k, d: ("--eps", _eps(d), "--min-samples", 10),
    ),
    "density-peaks": Method((500_000, 3), lambda k, d: dc.DensityPeaks(k)),
    "spectral": Method(
        (30_000, 6),
        _seeded(dc.SpectralClustering),
        {SCIKIT: _seeded(sk.SpectralClustering, affinity="nearest_neighbors", n_jobs=-1)},
    ),
    "propagate": Method(
        (150_000, 6),
        lambda k, d: dc.LabelSpreading(random_state=0),
        {SCIKIT: lambda k, d: LabelSpreading(kernel="knn", n_jobs=-1)},
        lambda k, d: ("--alpha", 0.9),
    ),
    "agglomerative": Method(
        (20_000, 6),
        lambda k, d: dc.AgglomerativeClustering(k),
        {SCIKIT: lambda k, d: sk.AgglomerativeClustering(k), "fastcluster": partial(Plain, _fastcluster)},
    ),
    "divisive": Method((200_000, 6), lambda k, d: dc.DivisiveClustering(k)),
}


def labels_by(make, name, k, X, y):
    """`X` is an array or a path."""
    model = make(k, dc.open_data(X).n_features if isinstance(X, str) else X.shape[1])
    if name == "propagate":
        return model.fit(X, y).transduction_
    return model.fit_predict(X) if hasattr(model, "fit_predict") else model.fit(X, None).labels_


def warm_up(name, X, y):
    """Load our kernels, those for sampled rows too."""
    step = max(len(X) // (1500 if name in ("agglomerative", "divisive", "density-peaks", "dbscan") else 25_000), 1)
    labels_by(METHODS[name].ours, name, 2, X[::step], np.maximum(y[::step], 0))


def inertia_of(X, labels):
    """The sum of squared distances to the means of the clusters."""
    members = scipy.sparse.csc_array((np.ones(len(X)), (labels, np.arange(len(X)))))
    sums, squares, origin, step = 0.0, 0.0, X[0].astype(np.float64), 2**22 // X.shape[1]
    for start in range(0, len(X), step):
        part = X[start : start + step] - origin
        sums, squares = sums + members[:, start : start + step] @ part, squares + np.vdot(part, part)
    return squares - (np.square(sums).sum(axis=1) / np.maximum(members.sum(axis=1), 1)).sum()


def race(name, peers, k, X, truth, labels, seconds, limit):
    """Columns that set our `labels` and `seconds` beside the fastest peer's. Each is stopped at `limit` seconds.

    A peer whose clusters are worse than ours counts only if all are.
    """
    by_inertia = METHODS[name].by_inertia

    def quality(found):
        return inertia_of(X, found) if by_inertia else dc.metrics.adjusted_rand_score(truth, found)

    ours, path, runs = quality(labels), SETTINGS["stores"] / "race.npz", []
    np.savez(path, X=X, y=few_labels(truth))
    for peer in peers:
        theirs, found = _timed_peer(path, name, peer, k, limit)
        score = None if found is None else quality(found)
        worse = score is not None and (score > 1.01 * ours if by_inertia else score < ours - 0.01)
        runs.append((worse, theirs, peer, score))
    path.unlink()
    row = {"ARI": f"{dc.metrics.adjusted_rand_score(truth, labels):.3f}"}
    if not runs:
        return row
    _, theirs, peer, score = min(runs)
    if score is None:
        peer = ", ".join(run[2] for run in runs if run[3] is None)
        return row | {"peer": peer, "its quality": "stopped", "peer s": Over(limit), "ratio": Over(limit / seconds)}
    said = f"{score / ours - 1:+.2%} inertia" if by_inertia else f"ARI {score:.3f}"
    return row | {"peer": peer, "its quality": said, "peer s": theirs, "ratio": theirs / seconds}


def _timed_peer(path, name, peer, k, limit):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    receiver, sender = context.Pipe(False)
    process = context.Process(target=_run_peer, args=(sender, path, name, peer, k))
    process.start()
    sender.close()
    try:
        receiver.recv()
        return receiver.recv() if receiver.poll(limit + 0.2) else (limit, None)
    finally:
        process.kill()
        process.join()


def _run_peer(sender, path, name, peer, k):
    warnings.simplefilter("ignore")
    X, y = np.load(path).values()
    fit = partial(labels_by, METHODS[name].peers[peer], name)
    fit(2, X[:: len(X) // 200], np.maximum(y[:: len(X) // 200], 0))
    sender.send("ready")
    sender.send(timed(lambda: fit(k, X, y), patience=1))


def workers(count):
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1", "silence_logs": logging.ERROR}
    return LocalCluster(n_workers=count, **options)


def stored(name, array, chunks=None):
    return store(f"wide-{name}", lambda: da.from_array(array, chunks or (2**22 // array[0].nbytes, *array.shape[1:])))


def write(labels):
    dc.write_labels(labels, SETTINGS["stores"] / "labels.zarr", overwrite=True)
