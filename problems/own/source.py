"""Runs a user's model file, and reports what goes wrong in it by file and line."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path

# Ours give way to a neighbour of the same name. `solvers` cannot: the model needs it.
_GIVE_WAY = ("problems", "harness")


def run_file(path: Path) -> types.ModuleType:
    """The file as a module. It runs once for each content, and its `if __name__ == "__main__"` block does not."""
    return _run(path.resolve(), path.read_bytes())


@functools.cache
def _run(path: Path, source: bytes) -> types.ModuleType:
    module = types.ModuleType(f"model_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # where dataclasses and pickle look for it
    try:
        with _as_a_script(path):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise ValueError(explain(error, path)) from error
    return module


@contextlib.contextmanager
def _as_a_script(path: Path) -> Iterator[None]:
    folder, arguments = str(path.parent), sys.argv
    hidden = {
        name: sys.modules.pop(name)
        for name in _GIVE_WAY
        if name in sys.modules and (path.parent / f"{name}.py").exists() and path.stem != name
    }
    sys.path.insert(0, folder)
    sys.argv = [str(path)]
    try:
        yield
    finally:
        sys.argv = arguments
        sys.modules.update(hidden)
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)  # last: late imports still work, and shadow nothing


def explain(error: BaseException, path: Path) -> str:
    """The error, at the last line that ran in `path` or a neighbour."""
    what = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        return f"{Path(error.filename or path).name}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    if isinstance(error, SystemExit):
        what = 'the file exits when it is loaded; put that part under `if __name__ == "__main__":`'
    elif isinstance(error, ImportError) and error.name == "solvers" and (path.parent / "solvers.py").exists():
        what += "; `solvers` means odefleet's package, so rename the solvers.py beside the model to import it"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).parent == path.parent]
    if not own:
        return f"{path.name}: {what}"
    return f"{Path(own[-1].filename).name}, line {own[-1].lineno}: {what}\n    {own[-1].line}"
