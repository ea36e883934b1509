"""Ensembles of differential equations: solved four ways, cross-checked and benchmarked.

The names here are those in `__all__` of the packages `solvers`, `problems` and `harness`. The last two are imported
when one of their names is first used.
"""

from typing import TYPE_CHECKING

from odefleet import _parts

_parts.load("solvers")

from solvers import *  # noqa: E402, F403

if TYPE_CHECKING:
    import harness as harness
    import problems as problems
    import solvers as solvers
    from harness import *  # noqa: F403
    from problems import *  # noqa: F403
else:  # a type checker that saw `__getattr__` would accept every misspelt name

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return _parts.public_names()
        return _parts.find(name)

    def __dir__() -> list[str]:
        return _parts.public_names()
