"""Finds a contender: a back end, a peer, an installed entry point, or a user's file."""

from __future__ import annotations

import functools
import pkgutil
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, cast

import solvers
from harness.peers import PEERS
from harness.workload import Contender, Outcome, Solve, Workload

__all__ = ["GROUP", "chosen", "devices_of", "entered", "known", "load", "why_unsupported"]

GROUP = "odefleet.contenders"  # of entry points


def known() -> dict[str, str]:
    """Name -> module, of the peers and of the solvers that installed packages offer."""
    installed = {point.name: point.value for point in metadata.entry_points(group=GROUP)}
    return {**PEERS, **{name: module for name, module in installed.items() if name not in (*solvers.BACKENDS, *PEERS)}}


def entered(given: Iterable[str]) -> dict[str, str]:
    """Name -> module or file, for files and names of entry points. Each is loaded, so that its faults show at once."""
    modules, found = known(), dict[str, str]()
    for text in given:
        name, module = text, modules.get(text)
        if module is None:
            path = Path(text).expanduser()
            if path.suffix != ".py" or not path.is_file():
                raise ValueError(f"--contender {text}: give a .py file that exists, or one of {', '.join(modules)}")
            name, module = path.stem, str(path.resolve())
            if name in (*solvers.BACKENDS, *modules) or found.get(name, module) != module:
                raise ValueError(f"--contender {text}: there is a contender called {name!r} already; rename the file")
            if not re.fullmatch(r"[\w.+-]+", name):
                raise ValueError(f"--contender {text}: the file's name becomes the contender's, so keep it to one word")
        found[name] = module
        load(name, found)
    return found


def chosen(named: Iterable[str], others: Iterable[str] = ()) -> dict[str, str]:
    """`entered` for those of `named` that are not ours, after the known contenders `others`."""
    modules = known()
    return {name: modules[name] for name in others} | entered(n for n in named if n not in solvers.BACKENDS)


def devices_of(name: str, modules: Mapping[str, str]) -> Sequence[str]:
    return getattr(load(name, modules), "DEVICES", ("cuda", "cpu"))


def load(name: str, modules: Mapping[str, str] = PEERS) -> Contender:
    """The back end called `name`, or the contender whose module or file `modules` gives."""
    if name not in modules:
        return _Backend(name)
    module: Any
    if modules[name].endswith(".py"):
        from problems.own.source import run_file

        module = run_file(Path(modules[name]))
    else:
        module = pkgutil.resolve_name(modules[name])
    if not hasattr(module, "build"):
        from harness.peers.function import FunctionContender

        return FunctionContender(name, module)
    if missing := [part for part in ("FRAMEWORK", "why_unavailable") if not hasattr(module, part)]:
        raise ValueError(f"the contender {name} defines build, so it must define {missing[0]} too")
    return cast(Contender, module)


def why_unsupported(name: str, workload: Workload, modules: Mapping[str, str] = PEERS) -> str | None:
    """As far as the contender can tell without compiling. It imports no array framework for a peer."""
    ask = getattr(load(name, modules), "why_unsupported", None)
    return ask(workload) if ask else None


@dataclass(frozen=True)
class _Backend:
    """Ours take part through the public `prepare`, like any user's code. It may be an older commit's."""

    FRAMEWORK: str

    def why_unavailable(self, device: str) -> str | None:
        return solvers.why_unavailable(self.FRAMEWORK, device)

    def build(self, workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
        where = {"backend": self.FRAMEWORK, "device": device, "backend_options": options}
        return _Prepared(workload, {**workload.inputs(), **workload.settings(), **where})


class _Prepared:
    def __init__(self, workload: Workload, arguments: Mapping[str, Any]) -> None:
        self.prepare = functools.partial(solvers.prepare, workload.benchmark.problem, **arguments)
        self.solve = functools.partial(solvers.solve, workload.benchmark.problem, **arguments)
        self._prepared = prepared = self.prepare()
        self._saves = slice(None) if workload.keeps_saves else -1
        self.method = prepared.method
        self.upload, self.run = prepared.upload, prepared.run

    @property
    def operations_per_step(self) -> int | None:
        """Counted when asked for, since building is timed as compilation."""
        return self._prepared.operations_per_step

    def download(self) -> Outcome:
        with warnings.catch_warnings(action="ignore", category=solvers.SolverWarning):  # `ok` carries the failures
            self.solution = solution = self._prepared.download()
        self.method = solution.method
        return Outcome(solution.u[:, self._saves], solution.ok, solution.n_accepted + solution.n_rejected)
