"""Imports the three packages behind `odefleet`, whose plain names a user's own files may share."""

import importlib
import importlib.util
from pathlib import Path
from types import ModuleType

PARTS = ("solvers", "problems", "harness")  # each imports those before it


def load(part: str) -> ModuleType:
    """Import one of `PARTS`, or raise an ImportError that names the file that hides it."""
    spec = importlib.util.find_spec(part)
    if spec is not None:
        found = Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))
        if not (found.is_dir() and (found.parent / "odefleet" / "__init__.py").is_file()):
            raise ImportError(
                f"{found} hides odefleet's own package '{part}', because it comes first on Python's path. "
                f"Rename it, for example to my_{found.name}, or move it into a package of yours.",
                name=part,
                path=str(found),
            )
    return importlib.import_module(part)


def find(name: str) -> object:
    """A part, or a public name of one. Later parts are imported only if the earlier ones lack it."""
    if not name.startswith("_"):  # notebooks and debuggers probe for such names
        for part in PARTS:
            module = load(part)
            if name == part:
                return module
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module 'odefleet' has no attribute {name!r}")


def public_names() -> list[str]:
    return [name for part in PARTS for name in load(part).__all__]
