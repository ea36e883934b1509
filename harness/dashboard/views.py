"""Makes asv's pages open on one machine, and its tiles show one measurement.

A stock tile averages all machines and parameters, so it jumps whenever a commit measured others than the last.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from asv.graph import Graph

from harness.dashboard.history.tracks import LAUNCHES, METRICS
from harness.experiments import EXPERIMENTS

_LAST_TAB = '<li id="nav-li-graphdisplay">'
_HEADING = "'<h3>' + group + ' <small>of one back end on one machine, across commits; lower is better</small></h3>'"
_PATCHES = (  # asv is pinned
    ("summarygrid.js", "href=\"#' + bm.name +", "href=\"#' + bm.name + bm.view +"),
    ("summarygrid.js", "bm_name.slice(0, i)", "bm.group"),
    ("summarygrid.js", "'<h1>' + group + '</h1>'", _HEADING),
    ("summarygrid.js", "shadowSize: 0", "shadowSize: 0, points: {show: true}"),
    ("summarygrid.js", "min: 0", "min: 0, max: 1.25 * Math.max(...data.map(point => point[1])) || 1"),
    ("graphdisplay.js", "href=\"#' + bm_name +", "href=\"#' + bm_name + bm.view +"),
)


def adapt(site: Path, report: str, machines: Sequence[str]) -> None:
    """What has no results is dropped: a user's few benchmarks would be lost among a hundred empty tiles."""
    index = json.loads((site / "index.json").read_text())
    places = {name: place for place, name in enumerate(machines)}
    settings = sorted(index["graph_param_list"], key=lambda each: places.get(each["machine"], len(places)))
    experiments, measured = list(EXPERIMENTS), {}
    for metric in (*METRICS, LAUNCHES):
        names = [name for name in index["benchmarks"] if name.endswith(f".track_{metric.name}")]
        for name in sorted(names, key=lambda name: [*experiments, name.split(".")[1]].index(name.split(".")[1])):
            if _follow_one(site, index["benchmarks"][name], settings):
                measured[name] = index["benchmarks"][name] | {"group": metric.name.replace("_", " ").capitalize()}
    # The list view opens on the first of the settings.
    (site / "index.json").write_text(json.dumps(index | {"benchmarks": measured, "graph_param_list": settings}))
    for file in site.glob("graphs/**/summary.json"):
        file.write_text(json.dumps([row for row in json.loads(file.read_text()) if row["last_value"] is not None]))
    tab = "index.html", _LAST_TAB, f'<li id="nav-li-report"><a href="{report}">Report</a></li>\n{_LAST_TAB}'
    for name, stock, adapted in (*_PATCHES, tab):
        (site / name).write_text((site / name).read_text(encoding="utf-8").replace(stock, adapted), encoding="utf-8")


def _follow_one(site: Path, benchmark: dict[str, Any], settings: Sequence[dict[str, str]]) -> bool:
    """Give it a tile and a view from the first machine that has results, and say whether there is one."""
    name, axes = benchmark["name"], benchmark["param_names"]
    combinations = [dict(zip(axes, values, strict=True)) for values in itertools.product(*benchmark["params"])]
    for setting in settings:
        file = site / f"{Graph.get_file_path(setting, name)}.json"
        stored = json.loads(file.read_text()) if file.exists() else []
        history = [(revision, values) for revision, values in stored if values]
        measured = [k for k in range(len(combinations)) if any(values[k] is not None for _, values in history)]
        if measured:
            break
    else:
        return False
    first = combinations[measured[0]]
    same_workload = [k for k in measured if combinations[k].get("workload") == first.get("workload")]
    followed = max(k for k in same_workload if combinations[k]["entrant"] == first["entrant"])  # its largest size
    tile = [(revision, values[followed]) for revision, values in history if values[followed] is not None]
    (site / f"{Graph.get_file_path({'summary': ''}, name)}.json").write_text(json.dumps(tile))

    shown = {axis: [value] for axis, value in combinations[followed].items()}
    benchmark["code"] += f"\nThe tile: {', '.join(combinations[followed].values())} on {setting['machine']}"
    shown["entrant"] = list(dict.fromkeys(combinations[k]["entrant"] for k in same_workload))
    view = {"machine": setting["machine"], "y-axis-scale": "log", "x-axis-scale": "even"}
    benchmark["view"] = "?" + urlencode(view | {f"p-{axis}": values for axis, values in shown.items()}, doseq=True)
    return True
