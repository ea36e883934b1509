"""The library's own exceptions and warnings."""


class TraceError(TypeError):
    """The model does something that cannot be translated; the message gives the line and a rewrite."""


class BackendUnavailableError(RuntimeError):
    """The back end or device cannot be used here; the message says why and what to install."""


class SolverWarning(RuntimeWarning):
    """Trajectories failed, or the request asks for more than the precision can give."""
