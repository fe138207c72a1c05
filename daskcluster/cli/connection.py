"""The command's cluster: starting or reaching it, and saying in one line what went wrong with it."""

import json
import logging
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

# A mistake should show soon, but a job under way is worth the wait for workers that restart.
_START_SECONDS, _RESTART_SECONDS = 15, 300
# A terminal signals the workers too. It is for this process to stop them, once it has cleared up.
_IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def connected(options: Mapping[str, Any]) -> Iterator[None]:
    """Run the block on the cluster that the options name, if any, once that is known to be usable."""
    given = [name for name in ("scheduler", "scheduler_file", "workers") if options[name]]
    if len(given) > 1:
        raise click.UsageError("give only one of --scheduler, --scheduler-file and --workers")
    if not given:
        yield
        return
    import dask
    from distributed import KilledWorker
    from distributed.client import ClosedClientError

    from daskcluster.engine.cluster import check_cluster, patience

    chosen = options.get("wait") or patience()
    wait = chosen or _START_SECONDS
    with ExitStack() as stack:
        stack.enter_context(dask.config.set({"daskcluster.wait": wait}))
        stack.enter_context(_without_logs())
        if options["workers"]:
            address = stack.enter_context(_local_cluster(options["workers"])).scheduler_address
        else:
            address = options["scheduler"] or _address_in(Path(options["scheduler_file"]), wait)
        client = stack.enter_context(_client(address, wait))
        try:
            check_cluster(client)
            with dask.config.set({"daskcluster.wait": chosen or _RESTART_SECONDS}):
                yield
        except KilledWorker as error:
            raise click.ClickException(
                f"{error.allowed_failures + 1} workers died in the step '{dask.utils.key_split(error.task)}', most "
                "likely for lack of memory: lower --memory-limit or give the workers more, and see their logs"
            ) from error
        except (CancelledError, ClosedClientError) as error:
            raise click.ClickException(f"the scheduler at {address} was lost, or cancelled the work") from error


def _local_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    from daskcluster.engine.memory import worker_memory

    # Anyone who can reach a Dask port can run code. Even with no dashboard, a scheduler serves HTTP.
    return LocalCluster(
        n_workers=workers,
        memory_limit=worker_memory(workers),
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        preload=[_IGNORE_CTRL_C],
    )


def _address_in(file: Path, wait: float) -> str:
    """Dask's own reader would wait for the file for ever."""
    deadline = time.monotonic() + wait
    while True:
        try:
            return json.loads(file.read_text())["address"]
        except (FileNotFoundError, ValueError, KeyError, TypeError):  # it may be half written
            if time.monotonic() > deadline:
                state = "names no scheduler" if file.exists() else "has not appeared"
                raise TimeoutError(
                    f"the scheduler file {file} {state} after {wait:g} s: start `dask scheduler "
                    "--scheduler-file` with that path, or raise --wait"
                ) from None
            time.sleep(0.1)


def _client(address: str, wait: float) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=wait)
    except (OSError, RuntimeError, TypeError) as error:  # the last two are Dask's for TLS settings that do not fit
        raise ConnectionError(
            f"cannot reach the scheduler at {address} ({error}): check the address and the TLS settings, "
            "or raise --wait"
        ) from error


@contextmanager
def _without_logs() -> Iterator[None]:
    """Dask logs each failure, with its traceback, as well as raising it."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)
