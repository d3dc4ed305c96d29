"""SHA-256 digests of files and settings, for cache keys and provenance metadata."""

import hashlib
import json
from pathlib import Path

from depthsal.io.sources import open_file

KEY_DIGITS = 24


def make_key(*values: object) -> str:
    """Return the first `KEY_DIGITS` hexadecimal digits of the digest of `values` as JSON."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:KEY_DIGITS]


def hash_file(source: Path | bytes) -> str:
    """Return the hexadecimal digest of `source`. Raise `DepthsalError` if it is unreadable."""
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    with open_file(source) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
