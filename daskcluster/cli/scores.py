"""Commands that judge and describe a clustering, and choose the number of clusters."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import click

import daskcluster as dc
from daskcluster.cli import options, report, session

_EXACT_ROWS = 50_000
_SAMPLE_ROWS = 2000
_UNITS = {"haversine": "radians", "haversine_km": "degrees"}
_PLOT_MARK = "daskcluster choose-k"


def _labels(context: Any, option: Any, text: str | None) -> list:
    """Each as text and, if it can be, as a number, since the stored labels may be either."""
    labels: list = options.comma_separated(context, option, text) or []
    for label in list(labels):
        with suppress(ValueError):
            labels.append(int(label) if label.removeprefix("-").isdigit() else float(label))
    return labels


def _as_clustered(result: str, shared: session.Options) -> tuple[Any, Any]:
    """`--data` with the features and the scaling of the result's model, and that model; None for bare labels."""
    data, model = session.open_input(shared), None
    with suppress(ValueError, FileNotFoundError):
        model = dc.load(result, storage_options=shared["storage_options"])
    if shared["columns"] is None and (names := list(getattr(model, "feature_names_in_", ()))):
        data = data.matching(names)
    return replace(data, standardize=data.standardize or getattr(model, "mean_", None) is not None), model


@click.command()
@click.argument("result")
@click.option("--truth", metavar="LABELS", help="Labels to compare with: a path, or a column of DATA.")
@click.option("--ignore-truth", metavar="LABELS", callback=_labels, help="Leave out these classes; nan for no label.")
@click.option("--ignore-found", metavar="LABELS", callback=_labels, help="Leave out these clusters; -1 is noise.")
@click.option("--beta", default=1.0, help="The weight of completeness in the V-measure.")
@click.option("--data", metavar="DATA", help="The rows that were clustered, for scores that need no truth.")
@click.option("--metric", help="The silhouette's distance.  [default: the model's, or euclidean]")
@click.option("-p", type=float, help="For minkowski.")
@click.option(
    "--sample-size",
    type=click.IntRange(min=0),
    help=f"Rows whose silhouette is measured; 0 for all.  [default: {_SAMPLE_ROWS} if all would be slow]",
)
@click.option("--max-hours", default=1.0, help="Refuse a silhouette that would take longer.")
@options.reading
@options.seed
@options.running
def score(result: str, truth: str | None, ignore_truth: list, ignore_found: list, beta: float, **shared: Any) -> None:
    """Score the labels in RESULT against --truth, on --data, or both."""
    if not (truth or shared["data"]):
        raise click.UsageError("give --truth, --data or both")
    if not truth and (ignore_truth or ignore_found):
        raise click.UsageError("--ignore-truth and --ignore-found apply to a comparison with --truth")
    data, model = _as_clustered(result, shared) if shared["data"] else (None, None)
    if data is not None and data.has_column(truth):
        data, truth = data.reserving(truth), f"{shared['data']}/{truth}"
    summary: dict[str, Any] = {}
    with session.running(shared):
        if truth:
            ignored = {"ignore_truth": ignore_truth, "ignore_found": ignore_found}
            scores = dc.metrics.compare(truth, result, beta=beta, storage_options=shared["storage_options"], **ignored)
            summary = {"rows_compared": scores.pop("n_samples"), **scores}
        if data is not None:
            summary |= _unsupervised(data, result, model, shared)
    report.show(summary, shared)


def _unsupervised(data: Any, result: str, model: Any, shared: session.Options) -> dict[str, Any]:
    from daskcluster.metrics.silhouette import LINEAR

    metric, size = shared["metric"] or getattr(model, "metric", None) or "euclidean", shared["sample_size"]
    if size is None and metric not in (*LINEAR, "precomputed") and math.prod(data.shape) > _EXACT_ROWS:
        size = _SAMPLE_ROWS
    p = getattr(model, "p", None) if shared["p"] is None else shared["p"]
    chosen = {"metric": metric, "p": p, "random_state": shared["seed"], "max_hours": shared["max_hours"]}
    found = dc.metrics.silhouette_estimate(data, result, sample_size=size or None, **chosen)
    summary = {"metric": metric, "silhouette": found.score, "exact": found.exact}
    if not found.exact:
        summary |= {"silhouette_rows": found.sample_size, "silhouette_95_interval": [found.low, found.high]}
    if metric != "precomputed":
        summary["calinski_harabasz"] = dc.metrics.calinski_harabasz_score(data, result)
        summary["davies_bouldin"] = dc.metrics.davies_bouldin_score(data, result)
    return summary


@click.command()
@click.argument("result")
@click.option("--data", metavar="DATA", required=True, help="The rows that were clustered.")
@click.option("--out", metavar="TABLE.csv", help="Where to write.  [default: print the table]")
@options.overwrite
@click.option(
    "--spherical",
    type=click.Choice(["auto", "degrees", "radians", "none"]),
    default="auto",
    help="The unit of latitude and longitude, for means on the sphere.",
)
@options.reading
@options.weights
@options.running
def summarize(result: str, spherical: str, weights: str | None, **shared: Any) -> None:
    """Tabulate each cluster of RESULT: its size, and each feature's mean, spread and range."""
    from daskcluster.storage.columns import arrow
    from daskcluster.storage.exporting import write_csv

    if shared["out"] and not shared["out"].lower().endswith(".csv"):
        raise click.UsageError("--out must end in .csv")
    if shared["standardize"]:
        raise click.UsageError("--standardize has no meaning here: the table is in the input's units")
    data, model = _as_clustered(result, shared)
    if spherical == "auto" and data.reserving(weights).n_features == 2:
        spherical = _UNITS.get(getattr(model, "metric", ""), spherical)
    with session.output_file(shared["out"], _is_our_table, shared, result, weights) as file, session.running(shared):
        table = dc.summarize(data, result, sample_weight=weights, spherical=None if spherical == "none" else spherical)
        if file is not None:
            write_csv(iter([arrow().RecordBatch.from_pandas(table.reset_index())]), file, verbatim=False)
    summary = {"clusters": int((table.index != dc.NOISE).sum()), "rows": int(table["count"].sum())}
    if shared["out"]:
        report.show(summary | {"table": shared["out"]}, shared)
    elif shared["as_json"]:
        report.show(summary | {"table": _records(table.reset_index().to_dict("list"))}, shared)
    else:
        shown = table.rename(index=_printable, columns=_printable)
        click.echo(shown.to_string(max_rows=60, float_format="{:.6g}".format))


def _is_our_table(file: Any) -> bool:
    return file.read(2**10).startswith(b'"cluster","count","weight",')


def _printable(name: Any) -> str:
    return str(name) if str(name).isprintable() else repr(name)


def _records(columns: dict[str, list]) -> list[dict[str, Any]]:
    """JSON has no NaN or infinity."""
    return [
        {
            name: None if isinstance(x, float) and not math.isfinite(x) else x
            for name, x in zip(columns, row, strict=True)
        }
        for row in zip(*columns.values(), strict=True)
    ]


def _candidates(_: Any, __: Any, text: str) -> list[int]:
    ks: list[int] = []
    try:
        for part in text.split(","):
            first, *rest = map(int, part.split(":"))
            ks += range(first, rest[0] + 1, *rest[1:]) if rest else [first]
    except (ValueError, TypeError):
        ks = []
    if not ks:
        raise click.BadParameter("give FIRST:LAST, FIRST:LAST:STEP, or numbers with commas, such as 2:20")
    return ks


@click.command("choose-k")
@click.argument("data")
@click.option("-k", "ks", metavar="FIRST:LAST[:STEP]", default="2:20", callback=_candidates, help="Both ends count.")
@click.option(
    "--criterion",
    type=click.Choice(["silhouette", "calinski-harabasz", "davies-bouldin", "inertia", "bic"]),
    default="silhouette",
    help="What to go by. bic fits Gaussian mixtures too.",
)
@click.option("--metric", type=click.Choice(["euclidean", "cosine"]), default="euclidean")
@click.option("--covariance-type", type=click.Choice(["full", "tied", "diag", "spherical"]), default="full")
@click.option("--sample-size", default=5000, help="Rows that the silhouettes are measured among.")
@click.option("--plot", metavar="FILE", help="Draw the scores in a .png, .svg or .pdf file.")
@options.overwrite
@options.reading
@options.weights
@options.seed
@options.running
def choose_k(ks: list[int], criterion: str, plot: str | None, weights: str | None, seed: int, **shared: Any) -> None:
    """Score k-means on DATA for a range of k, and recommend one."""
    kind = (plot or "").rpartition(".")[2].lower()
    if plot is not None:
        from daskcluster.extras import require

        if kind not in ("png", "svg", "pdf"):
            raise click.UsageError("--plot must end in .png, .svg or .pdf")
        require("matplotlib", "plotting").use("agg")
    data = session.open_input(shared)
    chosen = {name: shared[name] for name in ("metric", "covariance_type", "sample_size")}
    with session.output_file(plot, _is_our_plot, shared, weights) as file, session.running(shared):
        criterion = criterion.replace("-", "_")
        choice = dc.choose_k(data, ks, criterion=criterion, sample_weight=weights, random_state=seed, **chosen)
        if file is not None:
            dc.plot.choose_k(choice)[0].figure.savefig(file, format=kind, dpi=120, metadata={"Creator": _PLOT_MARK})
    summary = {
        "k": choice.k,
        "criterion": criterion,
        "rows": choice.n_samples,
        "silhouette_rows": choice.silhouette_rows,
    }
    if choice.k == max(ks) > min(ks):
        summary["note"] = "this is the largest k that was tried: try larger ones"
    if shared["as_json"]:
        summary |= {
            "best": choice.best,
            "scores": _records({n: column.tolist() for n, column in choice.scores.items()}),
        }
    else:
        click.echo("\n".join(choice.lines()) + "\n")
    report.show(summary | ({"plot": plot} if plot else {}), shared)


def _is_our_plot(file: Any) -> bool:
    return _PLOT_MARK.encode() in file.read(2**22)


COMMANDS = (score, summarize, choose_k)
