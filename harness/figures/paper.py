"""The timings that Utkarsh et al. (arXiv:2304.06835) published in github.com/utkarsh530/GPUODEBenchmarks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from harness.figures.chart import TIME, TRAJECTORIES, Chart, Curve, Panel, Point
from harness.figures.spread import Spread
from harness.figures.style import Look

Overlays = Mapping[tuple[str, str], list[Curve]]  # by figure and experiment

NOTE = (
    "Grey: the timings of Utkarsh et al. (arXiv:2304.06835) on their hardware, with their own methods and "
    "precisions. Their errors and spreads are not known, and no ratio uses them."
)
_GPUS = {"Tesla_V100": ("Tesla V100", "-"), "RTX_5000": ("RTX 5000", "--")}
_GREY = "#999999"
_KERNEL, _ARRAYS, _THREADS = "d", "1", "*"  # markers
_APART = ""  # as an experiment: no panel of ours has their tolerance, so they get one of their own


def _sources() -> Iterator[tuple[str, str, str, str, str, str]]:
    """Figure, experiment, file, label, marker and dashes."""
    for steps, experiment in (("unadaptive", "lorenz_fixed"), ("adaptive", "lorenz_tight")):
        end, how = f"times_{steps}.txt", " [float32]" * (steps == "adaptive")
        figure = f"Lorenz_{steps}"
        for folder, (gpu, dashes) in _GPUS.items():
            yield figure, experiment, f"{folder}/Julia/Julia_{end}", f"Julia kernel{how}, {gpu}", _KERNEL, dashes
            yield figure, experiment, f"{folder}/JAX/Jax_{end}", f"JAX{how}, {gpu}", _ARRAYS, dashes
            mpgos = f"{folder}/CPP/MPGOS_{end}"
            if steps == "adaptive":
                yield figure, experiment, mpgos, f"MPGOS [Cash-Karp, float32], {gpu}", "x", dashes
            else:
                yield figure, "lorenz_rk4", mpgos, f"MPGOS, {gpu}", "x", dashes
                yield figure, "lorenz_rk4", f"{folder}/PyTorch/Torch_{end}", f"PyTorch, {gpu}", "|", dashes
        figure, arrays = f"CPU_{figure}", f"Julia/EnsembleGPUArray/Julia_EnGPUArray_{end}"
        yield figure, experiment, f"Tesla_V100/Julia/Julia_{end}", f"Julia kernel{how}, Tesla V100", _KERNEL, "-"
        yield figure, experiment, arrays, f"Julia arrays{how}, unnamed GPU", _ARRAYS, "-"
        yield figure, experiment, f"Julia/CPU/{end}", f"Julia{how}, unnamed CPU", _THREADS, "--"

    figure, stiff = "CPU_Rober_adaptive", "Tesla_V100/{0}/stiff_ode/{1}_times_adaptive{2}.txt"
    for method, short, dashes in (("Rodas5P", "_rs5p", "-"), ("Rosenbrock23", "_rb", "--"), ("Rodas4", "_rs4", ":")):
        file = stiff.format("Julia", "Julia", short)
        yield figure, _APART, file, f"Julia kernel [{method}, float32], Tesla V100", _KERNEL, dashes
    yield figure, _APART, stiff.format("JAX", "Jax", ""), "JAX [Kvaerno5, 1e-8], Tesla V100", _ARRAYS, "-"

    end = "times_unadaptive.txt"
    for figure, experiment, on_gpu, on_cpu in (
        ("CPU_SDE_Linear", "linear_sde", f"SDE/Julia_{end}", f"SDE/{end}"),
        ("CPU_SDE_MTK", "reaction_sde", f"SDE/CRN/Julia_{end}", f"SDE/CRN/Julia_{end}"),
    ):
        yield figure, experiment, f"Julia/{on_gpu}", "Julia kernel, unnamed GPU", _KERNEL, "-"
        yield figure, experiment, f"Julia/CPU/{on_cpu}", "Julia, unnamed CPU", _THREADS, "--"

    # The folders name an interface, not a card. The CUDA one holds the same numbers as RTX_5000.
    devices = {"CUDA": "RTX 5000", "oneAPI": "Intel GPU", "AMDGPU": "AMD GPU", "Metal": "Apple GPU"}
    for (folder, gpu), marker in zip(devices.items(), "d1*x", strict=True):
        file = f"Julia/devices/{folder}/Julia_{end}"
        yield "Multi_GPU_unadaptive", "lorenz_fixed", file, f"Julia kernel, {gpu}", marker, "-"


def load(folder: Path) -> Overlays:
    """`folder` is the authors' repository, its `paper_artifacts`, or the `data` folder in that."""
    for root in (folder / "paper_artifacts" / "data", folder / "data", folder):
        found: dict[tuple[str, str], list[Curve]] = {}
        for figure, experiment, file, label, marker, dashes in _sources():
            if (root / file).is_file():
                curve = Curve(f"paper: {label}", Look(_GREY, marker, dashes), _read(root / file))
                found.setdefault((figure, experiment), []).append(curve)
        if found:
            return found
    raise ValueError(f"{folder} holds none of the paper's timings, such as Tesla_V100/Julia/Julia_times_adaptive.txt")


def overlay(chart: Chart, overlays: Overlays) -> Chart:
    """Add the authors' curves to the panels of the same step or tolerance."""
    panels = [replace(p, curves=[*p.curves, *overlays.get((chart.name, p.experiment), [])]) for p in chart.drawn]
    if panels and (apart := overlays.get((chart.name, _APART))):
        panels.append(Panel("The authors' runs, at their own tolerances", TRAJECTORIES, TIME, apart))
    return chart if panels == chart.drawn else replace(chart, panels=panels, note=f"{chart.note} {NOTE}")


def _read(path: Path) -> list[Point]:
    points = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        if not line.strip():
            continue
        try:
            n, milliseconds = map(float, line.split())
        except ValueError:
            n = milliseconds = math.nan
        if not (0 < n < math.inf and 0 < milliseconds < math.inf):
            raise ValueError(f"{path}, line {number}: expected trajectories and milliseconds, not {line[:60]!r}")
        points.append(Point(n, Spread.exactly(milliseconds / 1000)))
    return points
