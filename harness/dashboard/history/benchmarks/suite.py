"""A class for each experiment and each further problem, with a `track_*` method for each metric.

asv starts a process for every combination of parameters, which is too slow a way to measure. So the plugin measures
first and writes the numbers to a file, and the methods only look them up.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Raise it when a stored number changes its meaning: asv then starts a new history.
VERSION = "1"


def _track(name: str, attributes: dict[str, Any], values: dict[str, Any]) -> Callable[..., Any]:
    def track(self: object, *parameters: Any) -> Any:
        return values.get(repr(parameters), math.nan)

    track.__qualname__ = name  # asv shows it as the source
    vars(track).update(attributes, version=VERSION)
    return track


def _classes(tracks: dict[str, Any]) -> dict[str, type]:
    methods: dict[str, dict[str, Any]] = {}
    for name, track in tracks.items():
        _, owner, method = name.split(".")
        methods.setdefault(owner, {})[method] = _track(f"{owner}.{method}", track["attributes"], track["values"])
    return {owner: type(owner, (), found) for owner, found in methods.items()}


if "ODEFLEET_TRACKS" in os.environ:  # set by harness.dashboard.history.asv_plugin
    globals().update(_classes(json.loads(Path(os.environ["ODEFLEET_TRACKS"]).read_text())))
