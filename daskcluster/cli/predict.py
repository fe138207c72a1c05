"""The command that labels new rows."""

from typing import Any

import click

import daskcluster as dc
from daskcluster.cli import options, report, session


@click.command()
@click.argument("model")
@click.argument("data")
@options.result
@options.reading
@options.running
def predict(model: str, **shared: Any) -> None:
    """Label DATA with a saved MODEL, or the model in a result."""
    session.check_output(shared, model, shared["data"], shared["mask"])
    fitted = dc.load(model, storage_options=shared["storage_options"])
    if not hasattr(fitted, "predict"):
        raise click.UsageError(f"this {type(fitted).__name__} cannot label new rows")
    data = session.open_input(shared)
    with session.running(shared):
        if hasattr(fitted, "classes_"):
            written = session.write_result(shared, fitted.predict(data, as_labels=True), fitted)
            written["classes"] = fitted.classes_.tolist()
        else:
            written = session.write_result(shared, fitted.predict(data), fitted)
    report.show({"method": type(fitted).__name__, **written, "result": shared["out"]}, shared)


COMMANDS = (predict,)
