"""The per-user directory of cached files. Any of them may be deleted while depthsal is idle."""

import os
from pathlib import Path

CACHE_VARIABLE = "DEPTHSAL_CACHE"


def get_cache_directory() -> Path:
    """Return `$DEPTHSAL_CACHE`, else `depthsal` in `$XDG_CACHE_HOME` or in `~/.cache`."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "depthsal")
    return Path(os.environ.get(CACHE_VARIABLE) or default).expanduser().absolute()
