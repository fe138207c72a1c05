"""The files in deploy/: their commands run on loopback over TLS, and their manifests match the schemas."""

import importlib.metadata
import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
import zarr
from numpy.testing import assert_array_equal

import daskcluster as dc
from tests.support import blobs, refusal

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
CLUSTER, JOB = (yaml.safe_load((DEPLOY / "kubernetes" / f"{name}.yaml").read_text()) for name in ("cluster", "job"))
CLUSTERS = {CLUSTER["metadata"]["name"]: CLUSTER["spec"], JOB["metadata"]["name"]: JOB["spec"]["cluster"]["spec"]}
X, _ = blobs(k=8)


@pytest.fixture
def environment(tmp_path):
    """With this Python's commands on the path, TLS settings, and `points.zarr` in `tmp_path`."""
    subprocess.run([DEPLOY / "make-tls.sh", tmp_path / "tls"], check=True, capture_output=True)
    zarr.create_array(tmp_path / "points.zarr", data=X, chunks=(100, 4))
    path = os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"PATH": path, "DASK_CONFIG": str(tmp_path / "tls"), "TMPDIR": str(tmp_path)}


@contextmanager
def started(arguments, log, **options):
    """A process that is ended afterwards, with its children."""
    with log.open("a") as file, subprocess.Popen(arguments, stderr=file, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def assert_clustered(result):
    assert_array_equal(dc.load(result).labels_, dc.KMeans(8, random_state=0).fit(X).labels_)


def test_the_compose_commands_run_a_job_over_tls(environment, tmp_path, capsys):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])

    def command(service):
        text = "\n".join(COMPOSE["services"][service].get("entrypoint", []) + COMPOSE["services"][service]["command"])
        changes = {"//scheduler:": "//127.0.0.1:", ":8787": "127.0.0.1:0", "8786": port, "/data/": f"{tmp_path}/"}
        return re.sub("|".join(changes), lambda match: changes[match[0]], text).split("\n")

    log = tmp_path / "log"
    with ExitStack() as stack:
        for service in ["scheduler", *["worker"] * COMPOSE["services"]["worker"]["deploy"]["replicas"]]:
            stack.enter_context(started([*command(service), "--host", "127.0.0.1"], log, env=environment))
        job = stack.enter_context(started(command("job"), log, env=environment))
        assert job.wait(300) == 0, log.read_text()
        stranger = ["--scheduler", f"tcp://127.0.0.1:{port}", "--wait", 0.5]
        line = refusal(capsys, "kmeans", tmp_path / "points.zarr", "-k", 8, "--out", tmp_path / "other", *stranger)
    assert "cannot reach the scheduler" in line
    assert "Start worker at:      tls://127.0.0.1" in log.read_text()
    assert_clustered(tmp_path / "result.zarr")


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface has another name")
def test_the_slurm_script_runs_a_job_and_stops_its_cluster(environment, tmp_path):
    """`srun` is stood in for by a script that starts one task here."""
    srun = tmp_path / "bin" / "srun"
    srun.parent.mkdir()
    srun.write_text('#!/usr/bin/env bash\nwhile [[ $1 == --* ]]; do shift; done\nexec "$@"\n')
    srun.chmod(0o755)
    environment |= {"SLURM_JOB_ID": "1", "SLURM_CPUS_PER_TASK": "1", "SLURM_MEM_PER_CPU": "2048", "INTERFACE": "lo"}
    arguments = [DEPLOY / "slurm.sh", "kmeans", "points.zarr", "-k", "8", "--out", "result.zarr"]
    with started(arguments, tmp_path / "log", env=environment, cwd=tmp_path) as job:
        assert job.wait(300) == 0, (tmp_path / "log").read_text()
    assert "tls://127.0.0.1" in (tmp_path / "log").read_text()
    assert not list(tmp_path.glob(".dask-scheduler-*"))
    assert_clustered(tmp_path / "result.zarr")


def test_the_example(cluster, write, tmp_path, capsys):
    main = runpy.run_path(str(ROOT / "examples" / "cluster.py"))["main"]
    where = ["--scheduler", cluster.scheduler_address, "--out", str(tmp_path / "out")]
    main([write(X), *where])
    assert_clustered(tmp_path / "out")
    main(["--rows", "800", *where])
    assert sum(dc.cluster_sizes(tmp_path / "out").values()) == 800


def packaged(distribution, ending):
    [file] = (file for file in importlib.metadata.files(distribution) if file.as_posix().endswith(ending))
    return file.read_text()


def closed(schema):
    """Kubernetes drops an unknown field in silence. This makes it an error."""
    if not isinstance(schema, dict):
        return schema
    inside = {key: closed(value) for key, value in schema.items()}
    return (
        {"additionalProperties": False, **inside}
        if schema.get("type") == "object" and "properties" in schema
        else inside
    )


@pytest.mark.parametrize("manifest", [CLUSTER, JOB], ids=lambda manifest: manifest["kind"])
def test_manifests_match_the_operators_schemas(manifest):
    text = packaged("dask-kubernetes", f"crds/{manifest['kind'].lower()}.yaml")
    definition = yaml.load(text, yaml.CSafeLoader)["spec"]
    [version] = (v for v in definition["versions"] if f"{definition['group']}/{v['name']}" == manifest["apiVersion"])
    validator = jsonschema.Draft7Validator(closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"]))
    validator.validate(manifest["spec"])
    assert not validator.is_valid(json.loads(json.dumps(manifest["spec"]).replace("volumeMounts", "volumeMount")))


def test_every_cluster_has_a_valid_network_policy():
    policies = list(yaml.safe_load_all((DEPLOY / "kubernetes" / "network-policy.yaml").read_text()))
    for policy in policies:
        kubernetes_validate.validate(policy, kubernetes_validate.utils.latest_version(), strict=True)
    assert {policy["spec"]["podSelector"]["matchLabels"]["dask.org/cluster-name"] for policy in policies} == {*CLUSTERS}


def test_kubernetes_has_the_commands_that_were_run():
    def command(pod, name):
        text = " ".join(pod["spec"]["containers"][0]["args"]).replace(f"//{name}-scheduler:", "//scheduler:")
        return text.replace("s3://my-bucket", "/data").removesuffix(" --name $(DASK_WORKER_NAME)").split()

    for name, spec in CLUSTERS.items():
        assert spec["scheduler"]["service"]["selector"]["dask.org/cluster-name"] == name
        for role in ("scheduler", "worker"):
            assert command(spec[role], name) == COMPOSE["services"][role]["command"]
    job = COMPOSE["services"]["job"]
    assert command(JOB["spec"]["job"], JOB["metadata"]["name"]) == job["entrypoint"] + job["command"]


def test_compose_is_valid_and_publishes_only_the_dashboard_on_loopback():
    jsonschema.validate(COMPOSE, json.loads(packaged("check-jsonschema", "vendor/compose-spec.json")))
    assert [port for service in COMPOSE["services"].values() for port in service.get("ports", [])] == [
        "127.0.0.1:8787:8787"
    ]


def test_the_image_is_not_root_and_copies_what_exists():
    text = (DEPLOY / "Dockerfile").read_text()
    assert re.findall(r"^USER (.*)", text, re.MULTILINE) == ["1000"]
    sources = [source for line in re.findall(r"^COPY (.*)", text, re.MULTILINE) for source in line.split()[:-1]]
    assert sources == re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert all((ROOT / source).exists() for source in sources)
