"""Where things worth keeping between runs go."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """The folder `name` under `$ODEFLEET_CACHE`, or under the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("ODEFLEET_CACHE") or platformdirs.user_cache_path("odefleet")) / name
