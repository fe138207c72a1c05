"""Optional dependencies, each named with its install command when it is missing."""

import importlib
from typing import Any

_EXTRA_OF = {
    "xarray": "xarray",
    "pandas": "tables",
    "pyarrow": "tables",
    "duckdb": "tables",
    "matplotlib": "plot",
    "s3fs": "s3",
}


def require(module: str, purpose: str) -> Any:
    """Import an optional `module`, or say which extra brings it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {package}: run `pip install {package}`, "
            f'or `pip install ".[{_EXTRA_OF[package]}]"` in the daskcluster checkout'
        ) from error
