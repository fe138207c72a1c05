"""Keeping credentials out of messages."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

# A password may hold a slash, as AWS secrets do. A colon and digits before a slash are a port.
_USER = re.compile(r"(?<=://)(?:[^/\s:@]*:(?!\d+/)\S*|[^/\s]*)@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*")
_SECRET_NAME = re.compile(r"key|secret|token|passw|credential|auth|signature|connection_string", re.IGNORECASE)
_SHORTEST = 4  # hiding a shorter value would garble the message


def redacted(text: str, storage_options: Mapping[str, Any] | None = None) -> str:
    """Without the passwords and signed queries of its URLs, or the secrets among `storage_options`."""
    for secret in sorted(_secrets(storage_options or {}), key=len, reverse=True):
        text = text.replace(secret, "***")
    return _QUERY.sub(r"\1", _USER.sub("", text))


@contextmanager
def accessing(action: str, options: Mapping[str, Any] | None, advice: str = "") -> Iterator[None]:
    """Turns whatever a file system raises into an OSError that names the action and no credential."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # each provider has its own kinds
        # Never FileNotFoundError, which zarr takes for an unwritten chunk.
        kind = PermissionError if isinstance(error, PermissionError) else OSError
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        ours = kind(redacted(f"cannot {action}: {reason}{advice and f'; {advice}'}", options))
        try:
            raise ours from None
        finally:
            ours.__context__ = None  # Dask would send even a hidden context to the client


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) >= _SHORTEST and _SECRET_NAME.search(str(name)):
            yield value
