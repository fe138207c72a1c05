"""K-means on a Dask cluster. The only new line is the `Client`.

python examples/cluster.py                    # made-up rows, on two local workers
python examples/cluster.py s3://bucket/points.zarr --scheduler tls://scheduler:8786 --out s3://bucket/result.zarr
"""

import argparse
from contextlib import ExitStack

from distributed import Client, LocalCluster

import daskcluster as dc


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", help="a path or URL that every worker can read (default: made-up rows)")
    parser.add_argument("--scheduler", help="a running cluster's address (default: two local workers)")
    parser.add_argument("--rows", type=int, default=2_000_000, help="how many rows to make up")
    parser.add_argument("-k", type=int, default=8)
    parser.add_argument("--out", default="cluster-result.zarr", help="a path or URL that every worker can write")
    options = parser.parse_args(arguments)

    with ExitStack() as stack:
        local = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        client = stack.enter_context(Client(options.scheduler or stack.enter_context(LocalCluster(**local))))
        print("dashboard:", client.dashboard_link)
        dc.check_output(options.out, overwrite=True)  # now, and not after the fit

        data = options.data or dc.datasets.make_blobs(options.rows, 16, centers=options.k, random_state=0)[0]
        model = dc.KMeans(options.k, random_state=0, verbose=True).fit(data)
        # The labels are lazy: the workers compute and write them, so the client must still be open.
        dc.write_labels(model.labels_, options.out, model=model, overwrite=True)
        print("sizes:", dc.cluster_sizes(options.out))


if __name__ == "__main__":  # local workers import this file
    main()
