"""The methods. Each exists once, as a function from graph nodes to graph nodes, and every back end runs that graph."""

import importlib
import pkgutil

from solvers.methods import tableaus
from solvers.methods.method import Method
from solvers.methods.stochastic import EulerMaruyama, Siea

_ALL: list[Method] = [
    *(importlib.import_module(f"{tableaus.__name__}.{m.name}").METHOD for m in pkgutil.iter_modules(tableaus.__path__)),
    EulerMaruyama(name="em", order=1),
    Siea(name="siea", order=2),
]
METHODS: dict[str, Method] = {method.name: method for method in _ALL}
