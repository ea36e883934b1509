"""Finds a contender: a back end, a peer, an installed entry point, or a user's file."""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, cast

from harness.peers import PEERS
from harness.results.loading import OUR_BACKENDS
from harness.workload import Contender, Workload

__all__ = ["GROUP", "chosen", "devices_of", "entered", "known", "load", "why_unsupported"]

GROUP = "odefleet.contenders"  # of entry points


def known() -> dict[str, str]:
    """Name -> module, of the peers and of the solvers that installed packages offer."""
    installed = {point.name: point.value for point in metadata.entry_points(group=GROUP)}
    return {**PEERS, **{name: module for name, module in installed.items() if name not in (*OUR_BACKENDS, *PEERS)}}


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
            if name in (*OUR_BACKENDS, *modules) or found.get(name, module) != module:
                raise ValueError(f"--contender {text}: there is a contender called {name!r} already; rename the file")
            if not re.fullmatch(r"[\w.+-]+", name):
                raise ValueError(f"--contender {text}: the file's name becomes the contender's, so keep it to one word")
        found[name] = module
        load(name, found)
    return found


def chosen(named: Iterable[str], others: Iterable[str] = ()) -> dict[str, str]:
    """`entered` for those of `named` that are not ours, after the known contenders `others`."""
    modules = known()
    return {name: modules[name] for name in others} | entered(n for n in named if n not in OUR_BACKENDS)


def devices_of(name: str, modules: Mapping[str, str]) -> Sequence[str]:
    return getattr(load(name, modules), "DEVICES", ("cuda", "cpu"))


def load(name: str, modules: Mapping[str, str] = PEERS) -> Contender:
    """The back end called `name`, or the contender whose module or file `modules` gives."""
    if name not in modules:
        from harness.workers.backend import Backend

        return Backend(name)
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
