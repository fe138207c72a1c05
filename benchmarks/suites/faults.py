"""Every method on two worker processes, with one killed early, midway or late in the job, or one added."""

import tempfile

import numpy as np

from benchmarks.harness import benchmark, scaled

MOMENTS = {"killed early": 0.15, "killed midway": 0.5, "killed late": 0.85}
"""As shares of the tasks that the fit and the writing of its labels take."""


@benchmark
def faults_workers():
    from tests.operations.faults import FaultyCluster, Job, on_threads
    from tests.test_promises import CASES

    with tempfile.TemporaryDirectory() as folder, FaultyCluster(folder) as cluster:
        for case in CASES:
            job = Job(case, folder, max(scaled(40_000), 800))
            expected, _ = on_threads(job)
            runs = {"no fault": cluster.run(job)}
            tasks = cluster.finished
            for name, share in MOMENTS.items():
                runs[name] = cluster.run(job, (int(tasks * share), FaultyCluster.kill))
            runs["one added"] = cluster.run(job, (1, FaultyCluster.add), workers=1)
            outcomes = {name: _outcome(labels, expected) for name, labels in runs.items()}
            yield {"method": type(case.estimator).__name__, "rows": len(expected), "tasks": tasks, **outcomes}


def _outcome(labels, expected):
    wrong = np.count_nonzero(labels != expected)
    return f"{wrong:,} labels differ" if wrong else "same labels"
