"""Other packages that solve ensembles, each behind `harness.workload.Contender`. Importing this imports none."""

__all__ = ["PEERS"]

PEERS = {
    name: f"{__name__}.{name}_peer"
    for name in ("diffrax", "torchdiffeq", "torchode", "cubie", "gradsolve", "scipy", "handwritten", "roadrunner")
}
