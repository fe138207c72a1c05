"""The summary on stdout, for people or as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import click

import daskcluster as dc
from daskcluster.secrets import redacted

_LISTED = 12


def label_summary(sizes: dict[int, int]) -> dict[str, Any]:
    """From `cluster_sizes`. A cluster that has no rows is absent from `sizes`."""
    clusters = {label: size for label, size in sizes.items() if label >= 0}
    return {
        "rows": sum(sizes.values()),
        "skipped": sizes.get(dc.MISSING, 0),
        "noise": sizes.get(dc.NOISE, 0),
        "clusters": len(clusters),
        "sizes": clusters,
    }


def show(summary: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    summary = {name: redacted(value) if isinstance(value, str) else value for name, value in summary.items()}
    if options["as_json"]:
        click.echo(json.dumps(summary, default=lambda value: value.tolist()))
        return
    width = max(map(len, summary))
    for name, value in summary.items():
        if name in ("skipped", "noise") and "rows" in summary:
            if not value:
                continue
            value = f"{value:,} ({value / summary['rows']:.1%})"
        click.echo(f"{name.replace('_', ' '):<{width}}  {_text(value)}")


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.7g}"
    if isinstance(value, dict):
        value = [f"{key}: {_text(item)}" for key, item in value.items()]
    if isinstance(value, list):
        more = f" and {len(value) - _LISTED:,} more" if len(value) > _LISTED else ""
        return ", ".join(map(_text, value[:_LISTED])) + more
    # Names come from the user's files, and must not drive the terminal.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
