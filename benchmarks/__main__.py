"""Run benchmarks, print their tables, and optionally put those in docs/benchmarks.md."""

import argparse
import importlib
import pkgutil
import re
import tempfile
import time
import warnings
from pathlib import Path

from benchmarks import harness

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def markdown(rows):
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns), *([cell(row.get(name, "")) for name in columns] for row in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def cell(value):
    if isinstance(value, harness.Over):
        return f"over {cell(float(value))}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value).replace("|", "\\|")


def record(name, table):
    """Replace the table between the page's two marks for `name`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    text = PAGE.read_text()
    if start not in text:
        text += f"\n{start}\n{end}\n"
    pattern = re.escape(start) + ".*?" + re.escape(end)
    PAGE.write_text(re.sub(pattern, lambda _: f"{start}\n{table}\n{end}", text, flags=re.DOTALL))


def main():
    suites = Path(__file__).parent / "suites"
    for module in pkgutil.iter_modules([str(suites)]):
        importlib.import_module(f"benchmarks.suites.{module.name}")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"prefixes of: {', '.join(harness.BENCHMARKS)} (default: all)")
    parser.add_argument("--data", type=Path, help="the folder of public .npz sets")
    parser.add_argument("--stores", type=Path, help="where to keep generated stores (default: a temporary folder)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply row counts, for a quick look")
    parser.add_argument("--record", action="store_true", help="update docs/benchmarks.md")
    options = parser.parse_args()
    if options.record and options.scale != 1:
        parser.error("only full-size runs are recorded")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary:
        harness.SETTINGS.update(data=options.data, stores=options.stores or Path(temporary), scale=options.scale)
        for name, function in harness.BENCHMARKS.items():
            if not name.startswith(tuple(options.names or [""])):
                continue
            started = time.perf_counter()
            try:
                table = markdown(list(function()))
            except harness.NoPublicData:
                print(f"\n{name}: skipped, since it needs --data")
                continue
            print(f"\n{name} ({time.perf_counter() - started:.0f} s)\n{table}", flush=True)
            if options.record:
                record(name, table)


if __name__ == "__main__":
    main()
