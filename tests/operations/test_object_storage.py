"""Input, scratch, results and models on an S3 server on loopback."""

import gc
import itertools
import json
import logging
import os
import subprocess
import sys
import traceback
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from unittest import mock

import dask
import numpy as np
import pytest
import s3fs
import xarray as xr
import zarr
from distributed import Client
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer
from numpy.testing import assert_array_equal
from sklearn.base import clone
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore

import daskcluster as dc
from daskcluster.engine.scratch import Scratch
from daskcluster.secrets import redacted
from daskcluster.storage.location import Location
from tests.operations.faults import FaultyCluster, one_for_each_class
from tests.support import memory_limit, refusal, run, same_partition
from tests.test_promises import CASES, FEW_LABELS, TRUTH, X

KEY, SECRET = "dummy-key-id", "dummy/secret+value"


@pytest.fixture(scope="module")
def options():
    """Storage options for the server. The environment leads there too, under other keys."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        patch.delenv("AWS_PROFILE", raising=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        yield {"key": KEY, "secret": SECRET, "endpoint_url": endpoint}
        server.stop()


@pytest.fixture
def files(options):
    return s3fs.S3FileSystem(**options, use_listings_cache=False)


@pytest.fixture
def bucket(files, options):
    """The URL of a new bucket that holds `points.zarr`."""
    url = f"s3://test-{uuid.uuid4().hex}"
    files.mkdir(url)
    zarr.create_array(f"{url}/points.zarr", data=X, chunks=(300, 4), storage_options=options)
    return url


def entries(files, url):
    return sorted(name.rpartition("/")[2] for name in files.ls(url))


def files_of(url, options):
    """The instance that the package uses, since fsspec keeps one for each set of options."""
    return Location.of(url, options).files()[0]


def assert_no_secret(*texts):
    assert not [secret for secret in (KEY, SECRET) if secret in str(texts)]


@pytest.mark.parametrize(**one_for_each_class(CASES))
def test_every_method_runs_from_a_bucket_and_keeps_no_credential(case, bucket, files, options, tmp_path):
    y = FEW_LABELS if case.supervised else None
    with dask.config.set({"daskcluster.scratch": f"{bucket}/scratch", "daskcluster.scratch-options": options}):
        model = clone(case.estimator).fit(dc.open_data(f"{bucket}/points.zarr", storage_options=options), y)
        model.save(tmp_path / "model", per_row=True)
    assert same_partition(dc.load(tmp_path / "model").labels_, TRUTH)
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert_no_secret(stored, vars(model), dict(model.labels_.dask))
    del model
    gc.collect()
    assert entries(files, bucket) == ["points.zarr"]


def test_a_model_in_a_bucket(bucket, files, options):
    model, saved = dc.KMeans(3, random_state=0).fit(X), f"{bucket}/model.zarr"
    model.save(saved, storage_options=options)
    assert_array_equal(dc.load(saved, storage_options=options).predict(X), model.labels_)
    assert_no_secret(files.cat(files.find(saved)))


def test_the_command_on_a_cluster(bucket, files, options, tmp_path, capsys, monkeypatch):
    """A chunk too large for the memory limit goes through scratch, which is beside the output."""
    large = np.tile(X, (100, 1))
    zarr.create_array(f"{bucket}/large.zarr", data=large, chunks=large.shape, storage_options=options)
    (tmp_path / "options.json").write_text(json.dumps(options))
    made, start = [], Scratch.__init__
    monkeypatch.setattr(Scratch, "__init__", lambda self: (start(self), made.append(self.path))[0])
    with FaultyCluster(tmp_path) as faulty, dask.config.set({"daskcluster.scratch": None}):
        faulty.staff(2)
        settings = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        faulty.client.run(lambda: os.environ.update(settings))
        where = ["--scheduler", faulty.cluster.scheduler_address, "--storage-options", f"@{tmp_path}/options.json"]
        out = f"{bucket}/out.zarr"
        summary = run(capsys, "kmeans", f"{bucket}/large.zarr", "-k", 3, "--out", out, "--memory-limit", "12MB", *where)
        shuffled = run(capsys, "dbscan", f"{bucket}/points.zarr", "--eps", 3, "--out", f"{bucket}/dense.zarr", *where)
    assert shuffled["sizes"] == {"0": 200, "1": 200, "2": 200}
    assert summary["sizes"] == {"0": 20_000, "1": 20_000, "2": 20_000}
    assert_array_equal(
        xr.open_zarr(out, storage_options=options).labels, dc.KMeans(3, random_state=0).fit(large).labels_
    )
    assert len(made) > 1
    assert all(f"s3://{path}".startswith(bucket) for path in made)
    gc.collect()
    assert entries(files, bucket) == ["dense.zarr", "large.zarr", "out.zarr", "points.zarr"]


def test_scratch_is_removed_at_exit(bucket, files, options):
    """By a host name, whose look-up needs threads that Python stops early."""
    named = options | {"endpoint_url": options["endpoint_url"].replace("127.0.0.1", "localhost")}
    settings = {"daskcluster.scratch": bucket, "daskcluster.scratch-options": named}
    code = f"import dask, daskcluster.engine.scratch as s; dask.config.set({settings}); kept = s.Scratch()"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert entries(files, bucket) == ["points.zarr"]


def test_a_failed_task_logs_no_credential(bucket, files, options, caplog):
    files.pipe_file(f"{bucket}/points.zarr/c/1/0", b"damaged")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with Client(processes=False, n_workers=1, **local) as client, memory_limit("100MB"):
        with pytest.raises(OSError, match=f"cannot read {bucket}/points.zarr") as raised:
            dc.KMeans(3).fit(dc.open_data(f"{bucket}/points.zarr", storage_options=options))
        logs = client.get_worker_logs(), client.get_scheduler_logs(), list(client.cluster.scheduler.transition_log)
    assert "Compute Failed" in str(logs)
    assert_no_secret(logs, caplog.text, traceback.format_exception(raised.value))


def test_a_replaced_result_is_read_afresh(bucket, options):
    out = f"{bucket}/out.zarr"
    dc.write_labels([0, 1], out, arrays={"first": [1.0, 2.0]}, storage_options=options)
    assert set(dc.open_data(out, storage_options=options).source.variables) == {"labels", "first"}
    dc.write_labels([2, 3], out, arrays={"second": [1.0, 2.0]}, overwrite=True, storage_options=options)
    assert set(dc.open_data(out, storage_options=options).source.variables) == {"labels", "second"}


def test_a_whole_result_exists_after_every_request_of_an_overwrite(bucket, options, monkeypatch):
    """Each state of the bucket is what a client killed at that moment would leave."""
    out, old, new = f"{bucket}/out.zarr", [0, 1], [5, 6, 7]
    dc.write_labels(old, out, storage_options=options)
    objects = s3_backends[DEFAULT_ACCOUNT_ID]["aws"].get_bucket(bucket.removeprefix("s3://")).keys
    call, states = s3fs.S3FileSystem._call_s3, []

    async def recording(self, method, *args, **kwargs):
        response = await call(self, method, *args, **kwargs)
        if method.startswith(("put", "copy", "delete")):
            states.append({name: cpu.Buffer.from_bytes(objects[name].value) for name in list(objects)})
        return response

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", recording)
    dc.write_labels(new, out, overwrite=True, storage_options=options)
    [draft] = {name.partition("/")[0] for state in states for name in state if ".partial-" in name}
    found = []
    for state in states:
        place = "out.zarr" if "out.zarr/zarr.json" in state else draft
        group = zarr.open_group(MemoryStore(state), path=place, mode="r")
        assert group.attrs["daskcluster"]["kind"] == "result"
        found.append((place, group["labels"][:].tolist()))
    assert [state for state, _ in itertools.groupby(found)] == [("out.zarr", old), (draft, new), ("out.zarr", new)]


def test_a_failed_copy_names_the_whole_draft_and_can_be_overwritten(bucket, options, monkeypatch):
    out = f"{bucket}/out.zarr"
    copy = mock.Mock(side_effect=[mock.DEFAULT, RuntimeError(f"refused {SECRET}")], wraps=files_of(out, options).copy)
    with monkeypatch.context() as patch:
        patch.setattr(files_of(out, options), "copy", copy)
        with pytest.raises(OSError, match="the new result is whole at") as raised:
            dc.write_labels([5, 6], out, storage_options=options)
    assert_no_secret(traceback.format_exception(raised.value))
    assert dc.cluster_sizes(str(raised.value).split()[-1], storage_options=options) == {5: 1, 6: 1}
    with pytest.raises(FileNotFoundError):
        dc.cluster_sizes(out, storage_options=options)
    dc.write_labels([7], out, overwrite=True, storage_options=options)
    assert dc.cluster_sizes(out, storage_options=options) == {7: 1}


def test_an_interrupt_during_the_copy_finishes_it(bucket, files, options, monkeypatch):
    out = f"{bucket}/out.zarr"
    dc.write_labels([0, 1], out, storage_options=options)

    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(files_of(out, options), "copy", interrupt)
    with pytest.raises(KeyboardInterrupt):
        dc.write_labels([5, 6, 7], out, overwrite=True, storage_options=options)
    assert dc.cluster_sizes(out, storage_options=options) == {5: 1, 6: 1, 7: 1}
    assert entries(files, bucket) == ["out.zarr", "points.zarr"]


def test_mistakes_are_one_line_with_no_credential(bucket, files, options, write, capsys):
    def line(data, out, given=options):
        text = refusal(capsys, "kmeans", data, "-k", 3, "--out", out, "--storage-options", json.dumps(given))
        assert_no_secret(text)
        return text

    points, out = f"{bucket}/points.zarr", f"{bucket}/out.zarr"
    assert "no zarr array" in line(f"{bucket}/typo.zarr", out)
    assert "bucket does not exist" in line(points, "s3://absent/out.zarr")
    assert "inside a bucket" in line(write(X), bucket)
    assert "without *" in line(points, f"{bucket}/p*")
    assert "not a daskcluster result" in line(write(X), points)
    assert "cannot carry credentials" in line(points.replace("//", f"//{KEY}:{SECRET}@"), out)
    assert "colour" in line(points, out, options | {"colour": "red"})
    assert "JSON object" in line(points, out, SECRET)
    assert entries(files, bucket) == ["points.zarr"]


class Forbidding(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("url", [f"http://user:{KEY}@HOST/points.zarr", f"http://HOST/points.zarr?signature={KEY}"])
def test_a_refused_url_is_named_without_its_password_or_signature(url):
    with HTTPServer(("127.0.0.1", 0), Forbidding) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(OSError, match=r"points\.zarr.*403") as raised:
            dc.KMeans(3).fit(url.replace("HOST", f"127.0.0.1:{server.server_port}"))
        server.shutdown()
    assert_no_secret(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://me:pa/ss@host/a.zarr?sig=1 now", "at https://host/a.zarr now"),
        ("url='https://token@host/a?x=1&y=2'", "url='https://host/a'"),
        ("http://host:9000/a@b and s3://bucket/a@b", "http://host:9000/a@b and s3://bucket/a@b"),
        ("bad header Bearer abcdef in us-east-1", "bad header *** in us-east-1"),
    ],
)
def test_redaction(text, shown):
    assert redacted(text, {"region": "us-east-1", "headers": {"Authorization": "Bearer abcdef"}}) == shown


def test_a_scratch_error_quotes_no_credential(bucket, options, monkeypatch):
    async def refusing(*_, **__):
        raise RuntimeError(f"refused for {options}")

    with dask.config.set({"daskcluster.scratch": bucket, "daskcluster.scratch-options": options}):
        scratch = Scratch()
        monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", refusing)
        for use in (Scratch, lambda: scratch.write("a", np.ones(3)), lambda: scratch.read("a", float, 3)):
            with pytest.raises(OSError, match="the scratch folder") as raised:
                use()
            assert_no_secret(traceback.format_exception(raised.value))
