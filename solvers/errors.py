"""The library's own exceptions and warnings."""

import inspect
import warnings


class TraceError(TypeError):
    """The model does something that cannot be translated; the message gives the line and a rewrite."""


class BackendUnavailableError(RuntimeError):
    """The back end or device cannot be used here; the message says why and what to install."""


class UnknownNameError(KeyError, ValueError):
    """A solution has no state or output of that name."""

    __str__ = ValueError.__str__  # a KeyError would quote its message


class SolverWarning(RuntimeWarning):
    """Trajectories failed, or the request asks for more than the precision can give."""


def warn(message: str) -> None:
    """A `SolverWarning` that points at the caller's line, outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SolverWarning, stacklevel=level)
