"""Imports run one way through the harness, and reach `solvers` through its public parts."""

import ast
import graphlib
from collections import defaultdict

from harness.results.loading import ROOT

# Each may import those on later lines only.
LAYERS = """
    __main__
    cli
    dashboard
    figures
    advice
    experiments
    crosscheck
    jobs
    workers
    peers
    accuracy instruments
    results
    workload
""".strip().splitlines()
DEPTH = {name: depth for depth, line in enumerate(LAYERS) for name in line.split()}
SUPPORTED = {"solvers", "solvers.inspection", "solvers.validation", "solvers.cache"}


def imports():
    """Module -> the modules that it imports anywhere, functions included."""
    paths = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in (ROOT / "harness").rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    found = defaultdict(set)
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                whole = (f"{node.module}.{alias.name}" for alias in node.names)
                found[name] |= {module if module in paths else node.module for module in whole}
    return found


def test_packages_import_only_those_below_them():
    edges = {
        (module.split(".")[1], other.split(".")[1])
        for module, others in imports().items()
        for other in others
        if module.startswith("harness.") and other.startswith("harness.")
    }
    assert {(upper, lower) for upper, lower in edges if upper != lower and DEPTH[upper] >= DEPTH[lower]} == set()


def test_no_modules_import_each_other():
    graph = {module: others - {module} for module, others in imports().items()}
    assert set(graph) <= set(graphlib.TopologicalSorter(graph).static_order())  # it raises for a cycle


def test_measuring_and_judging_use_only_the_supported_parts_of_solvers():
    parts = ("accuracy", "advice", "crosscheck", "experiments", "peers", "workers", "workload")
    used = {
        (module, other)
        for module, others in imports().items()
        for other in others
        if module.startswith(tuple(f"harness.{part}" for part in parts)) and other.split(".")[0] == "solvers"
    }
    assert {(module, other) for module, other in used if other not in SUPPORTED} == set()
