"""Gaussian mixtures, k-medoids and k-medians. Quality is recomputed here, in float64, from the fitted parameters."""

import numpy as np
import sklearn.mixture
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances

import daskcluster as dc
from benchmarks.harness import benchmark, blobs, command, scaled, store, timed, usage


def mean_log_likelihood(X, fitted):
    judge = sklearn.mixture.GaussianMixture(covariance_type=fitted.covariance_type)
    for name in ("weights_", "means_", "precisions_cholesky_"):
        setattr(judge, name, np.asarray(getattr(fitted, name), np.float64))
    return judge.score(X[:50_000].astype(np.float64))


def mixture_row(X, **parameters):
    dc.GaussianMixture(**parameters).fit(X[:2000])
    ours, model = timed(lambda: dc.GaussianMixture(**parameters).fit(X))
    theirs, peer = timed(lambda: sklearn.mixture.GaussianMixture(**parameters).fit(X), most=1)
    likelihoods = f"{mean_log_likelihood(X, model):.6f} / {mean_log_likelihood(X, peer):.6f}"
    return {"ours s": ours, "scikit-learn s": theirs, "ratio": theirs / ours, "likelihood, ours / theirs": likelihoods}


@benchmark
def mixtures_em():
    """Ten iterations from one start, and the labels."""
    for name, spread in (("separated", 1), ("overlapping", 10)):
        X = blobs(scaled(500_000), 16, 16, spread=spread, dtype=np.float64)
        for kind, precisions in (("full", np.array([np.eye(16)] * 16)), ("diag", np.ones((16, 16)))):
            start = {
                "weights_init": np.full(16, 1 / 16),
                "means_init": X[:16],
                "precisions_init": precisions / spread**2,
            }
            row = mixture_row(X, n_components=16, covariance_type=kind, max_iter=10, tol=0, **start)
            yield {"clusters": name, "covariances": kind, **row}


@benchmark
def mixtures_default():
    X = blobs(scaled(500_000), 16, 16, spread=4, dtype=np.float64)
    yield {"n, d, k": f"{len(X):,}, 16, 16", **mixture_row(X, n_components=16, random_state=0)}


@benchmark
def mixtures_kmedoids():
    import kmedoids

    for name, k in (("separated", 10), ("structureless", 0)):
        X = blobs(scaled(20_000), 16, k)
        dc.KMedoids(3, sample_size=50).fit(X[:500])
        ours, model = timed(lambda X=X: dc.KMedoids(10, random_state=0).fit(X))
        measuring, matrix = timed(lambda X=X: pairwise_distances(X), most=1)
        swapping, peer = timed(lambda matrix=matrix: kmedoids.fasterpam(matrix, 10, random_state=0), most=1)
        del matrix
        losses = [cdist(X, X[medoids]).min(axis=1).sum() for medoids in (model.medoid_indices_, peer.medoids)]
        yield {
            "clusters": name,
            "ours s": ours,
            "matrix s": measuring,
            "FasterPAM s": swapping,
            "ratio": (measuring + swapping) / ours,
            "loss, ours / theirs": f"{losses[0] / losses[1]:.4f}",
        }


@benchmark
def mixtures_store():
    n = scaled(50_000_000)
    path = store("blobs-50M-16", lambda: dc.datasets.make_blobs(n, 16, centers=16, random_state=1)[0])
    for method in ("gaussian-mixture", "kmedoids", "kmedians"):
        run = command(method, path, "-k", 16, "--memory-limit", "1GB")
        summary = run.summary
        per_row = summary["inertia"] / n if "inertia" in summary else summary["log_likelihood"]
        yield {"command": method, **usage(run, path), "inertia or log-likelihood a row": f"{per_row:.4f}"}
