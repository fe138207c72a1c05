"""What commands share as they run: the cluster, the settings, the input, and the steps of a fit."""

import inspect
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import click

import daskcluster as dc
from daskcluster.cli.connection import connected
from daskcluster.cli.report import label_summary, show

Options = Mapping[str, Any]
_READING = (
    "component",
    "feature_axis",
    "columns",
    "mask",
    "missing",
    "nodata",
    "standardize",
    "storage_options",
)


@contextmanager
def running(options: Options) -> Iterator[None]:
    """Apply `options.running`: the settings, the progress bars and the cluster, if any."""
    import dask

    settings = {"daskcluster.scratch-options": options["storage_options"]} if options["storage_options"] else {}
    if options["memory_limit"]:
        settings["daskcluster.memory-limit"] = options["memory_limit"]
    beside = os.path.dirname(options["out"].rstrip("/")) or "." if options.get("out") else None
    settings["daskcluster.scratch"] = options["scratch"] or dask.config.get("daskcluster.scratch", None) or beside
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        stack.enter_context(dc.show_progress(not options["quiet"]))
        stack.enter_context(connected(options))
        yield


def open_input(options: Options) -> Any:
    """`DATA` with `options.reading` applied."""
    return dc.open_data(options["data"], **{name: options[name] for name in _READING})


def check_output(options: Options, *inputs: str | None) -> None:
    """Refuse a bad `--out` before any work is done."""
    from daskcluster.storage.location import Location

    if any(Location.of(options["out"]).holds(Location.of(path)) for path in filter(None, inputs)):
        raise click.UsageError("--out would replace an input")
    dc.check_output(options["out"], overwrite=options["overwrite"], storage_options=options["storage_options"])


def _check_shared(options: Options) -> None:
    """Workers first need the output and scratch when the fit is over, or well under way."""
    import dask

    from daskcluster.storage.location import Location
    from daskcluster.storage.publishing import check_shared

    out = Location.of(options["out"], options["storage_options"])
    scratch = Location.of(dask.config.get("daskcluster.scratch"), dask.config.get("daskcluster.scratch-options", None))
    check_shared(out.parent, f"the output {out}")
    if scratch.url != out.parent.url:
        check_shared(scratch, f"the scratch folder {scratch}")


@contextmanager
def output_file(
    path: str | None, is_ours: Callable[[Any], bool], options: Options, *inputs: str | None
) -> Iterator[Any]:
    """A file that is checked before any work, and appears only when whole; None if no path is given."""
    from daskcluster.storage.files import check_apart, publishing_file
    from daskcluster.storage.location import Location

    if path is None:
        yield None
        return
    location = Location.of(path, options["storage_options"])
    check_apart(
        location,
        *(Location.of(one, options["storage_options"]) for one in (*inputs, options["data"], options["mask"]) if one),
    )
    with publishing_file(location, options["overwrite"], is_ours) as file:
        yield file


def write_result(options: Options, labels: Any, model: Any, arrays: dict | None = None) -> dict[str, Any]:
    """Write `--out`, and describe the labels in it."""
    out, storage = options["out"], {"storage_options": options["storage_options"]}
    dc.write_labels(labels, out, model=model, arrays=arrays, overwrite=options["overwrite"], **storage)
    names = getattr(model, "feature_names_in_", None)
    return {
        "features": model.n_features_in_ if names is None else list(names),
        **label_summary(dc.cluster_sizes(out, **storage)),
    }


def fit(
    model: Any,
    options: Options,
    describe: Callable[[Any], dict[str, Any]],
    *,
    arrays: Callable[[Any, Any], dict[str, Any]] | None = None,
    before: Callable[[Any, Any], None] | None = None,
    y: Any = None,
) -> None:
    """Fit `model` to `DATA`, write the result and print a summary.

    `describe(model)` gives the method's own lines of the summary, `exact` among them. `arrays(model, data)` gives
    per-row results to store beside the labels. `before(model, data)` may set parameters from the data.
    """
    started = time.perf_counter()
    check_output(options, options["data"], options["weights"], options["mask"], y)
    if "random_state" in model.get_params():
        model.set_params(random_state=options["seed"])
    weighting = {"sample_weight": options["weights"]} if options["weights"] else {}
    if weighting and "sample_weight" not in inspect.signature(model.fit).parameters:
        raise click.UsageError(f"{type(model).__name__} does not take --weights")
    data = open_input(options)
    with running(options):
        _check_shared(options)
        if before:
            before(model, data)
        model.fit(data, y, **weighting)
        written = write_result(options, model.labels_, model, arrays and arrays(model, data))
        summary = {"method": type(model).__name__, **written, **describe(model)}
    show(summary | {"seconds": round(time.perf_counter() - started, 2), "result": options["out"]}, options)
