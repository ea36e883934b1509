"""A panel as the traces and layout that Plotly draws in the report."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import Any

from harness.figures import words
from harness.figures.chart import Curve, Panel, Point
from harness.figures.scales import Scale, scales

_SYMBOLS = {"o": "circle", "s": "square", "D": "diamond", "d": "diamond-tall", "p": "pentagon", "h": "hexagon"}
_SYMBOLS |= {"^": "triangle-up", "v": "triangle-down", "<": "triangle-left", ">": "triangle-right", "*": "star"}
_SYMBOLS |= {"+": "cross-thin", "P": "cross", "X": "x", "x": "x-thin", "1": "y-down", "8": "octagon", "H": "hexagon2"}
_DASHES = {"-": "solid", "--": "dash", ":": "dot", "-.": "dashdot"}


def plot(panel: Panel, beside: Sequence[Panel] = ()) -> dict[str, Any]:
    """Plotly reads its text as HTML, so names are escaped."""
    x, y = scales(panel, beside)
    layout: dict[str, Any] = {"xaxis": _axis(x or y), "yaxis": _axis(y) if x else {"visible": False}}
    if x is None:
        layout["yaxis"]["range"] = [len(panel.curves) - 0.5, -0.9]
        layout["height"] = 70 + 38 * len(panel.curves)
        layout["annotations"] = [
            {"text": html.escape(curve.label), "x": 0, "xref": "paper", "y": row - 0.45, "showarrow": False}
            for row, curve in enumerate(panel.curves)
        ]
    if panel.rule:
        across = {"xref": "paper", "x0": 0, "x1": 1, "y0": panel.rule, "y1": panel.rule}
        upright = {"yref": "paper", "y0": 0, "y1": 1, "x0": panel.rule, "x1": panel.rule}
        layout["shapes"] = [{"type": "line", "line": {"width": 1}, **(across if x else upright)}]
    return {"traces": [_trace(panel, curve, row) for row, curve in enumerate(panel.curves)], "layout": layout}


def _axis(scale: Scale) -> dict[str, Any]:
    limits = [math.log10(limit) for limit in scale.limits] if scale.logarithmic else scale.limits
    ticks = {"tickvals": list(scale.ticks), "ticktext": list(scale.ticks.values()), "zeroline": False}
    return {
        "title": {"text": scale.label, "standoff": 8},
        "type": "log" if scale.logarithmic else "linear",
        "range": limits,
        **ticks,
    }


def _trace(panel: Panel, curve: Curve, row: int) -> dict[str, Any]:
    look, points = curve.look, curve.points
    values = [float(f"{point.y.value:.4g}") for point in points]
    symbol = _SYMBOLS.get(look.marker, "line-ns") + ("" if look.filled else "-open")
    shape = "hv" if panel.join == "steps" else "linear"
    trace = {
        "name": html.escape(curve.label),
        "mode": {"line": "lines+markers", "steps": "lines", "none": "markers"}[panel.join],
        "line": {"color": look.colour, "dash": _DASHES[look.dashes], "width": 1.4 * look.width, "shape": shape},
        "marker": {"color": look.colour, "size": 7, "symbol": symbol},
        "hovertext": [_hover(panel, curve, point) for point in points],
        "hoverinfo": "text",
    }
    if panel.x is None:
        text = {"mode": "markers+text", "text": [panel.y.text(values[0])], "textposition": "middle right"}
        return trace | text | {"x": values, "y": [row], "showlegend": False}
    if any(point.y.low < point.y.high for point in points):
        bars = {"array": [p.y.high - p.y.value for p in points], "arrayminus": [p.y.value - p.y.low for p in points]}
        trace["error_y"] = {**bars, "width": 0, "thickness": 1}
    return trace | {"x": [float(f"{point.x:.4g}") for point in points], "y": values}


def _hover(panel: Panel, curve: Curve, point: Point) -> str:
    lines = [f"{curve.label}: {panel.y.text(point.y.value)}"]
    if source := point.source:
        lines += [words.workload(source.workload)]
        lines += [f"{words.trajectories(source.n)}, worst error {words.error(source.record.error_worst)}"]
    return "<br>".join(map(html.escape, lines))
