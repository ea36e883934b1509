"""Other packages that solve ensembles, each behind `harness.workload.Contender`. Importing this imports none."""

__all__ = ["PEERS"]

_NAMES = ("diffrax", "torchdiffeq", "torchode", "cubie", "gradsolve", "scipy", "handwritten")
PEERS = {name: f"{__name__}.{name}_peer" for name in (*_NAMES, "roadrunner", "heyoka", "cvode", "modax")}
