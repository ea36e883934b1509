"""Every experiment, as data: workloads x sizes x entrants. A cell that several of them use is measured once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from harness.workers.entrants import VARIANTS, Entrant
from harness.workload import Workload

__all__ = ["EXPERIMENTS", "VARIANTS", "Entrant", "Experiment"]


@dataclass(frozen=True)
class Experiment:
    name: str
    workloads: tuple[Workload, ...]  # their `n` is replaced by each size
    entrants: tuple[Entrant, ...]
    sizes: tuple[int, ...]
    cpu_sizes: tuple[int, ...] | None = None  # for a run without a GPU
    sweep: bool = False  # time against size: a suite may thin the sizes
    patient: tuple[str, ...] = ()  # contenders that get a larger budget on a GPU, so as to reach the last size
    count_launches: bool = False
    takes_guests: bool = True
    max_n: Mapping[str, int] = field(default_factory=dict, compare=False)  # for some of its problems
    without_peers: frozenset[Workload] = frozenset()  # workloads that only our back ends take

    @property
    def is_open(self) -> bool:
        """Whether anyone's solver may join. The others study our own back ends."""
        return self.takes_guests and (self.sweep or self.name.startswith("precision_"))


def powers(*exponents: int) -> tuple[int, ...]:
    return tuple(2**k for k in exponents)


PAPER_SIZES = powers(*range(3, 24, 2))

JAX, TORCH, NUMBA, CUPY = Entrant("jax"), Entrant("torch"), Entrant("numba"), Entrant("cupy", only="cuda")
KERNELS = (CUPY, NUMBA)
OURS = (*KERNELS, JAX, TORCH)
THREADS = replace(NUMBA, beside_gpu=True)
OURS_AND_CPU = (CUPY, THREADS, JAX, TORCH)
SCALAR = Entrant("numba", "scalar", only="cpu")
EAGER = Entrant("torch", "eager")
DIFFERENTIATING = (CUPY, Entrant("cupy", "from torch", "cuda"), replace(NUMBA, only="cpu"))

DIFFRAX, GRADSOLVE, CUBIE = Entrant("diffrax"), Entrant("gradsolve"), Entrant("cubie", only="cuda")
TORCHDIFFEQ, TORCHODE = Entrant("torchdiffeq", sparse=True), Entrant("torchode", sparse=True)
# The choice of cubie's tuner, which beats its defaults in some compilations and loses in others.
SHARED_CUBIE = replace(CUBIE, variant="shared state", problem="pleiades")
MODAX = Entrant("modax", only="cuda", sparse=True)
HANDWRITTEN = Entrant("handwritten", only="cuda")
SCIPY = Entrant("scipy", only="cpu", beside_gpu=True, sparse=True, max_n=128)
HEYOKA, CVODE = (Entrant(name, only="cpu", beside_gpu=True) for name in ("heyoka", "cvode"))
STIFF_PEERS = (CUBIE, GRADSOLVE, DIFFRAX)
LORENZ_PEERS = (HANDWRITTEN, *STIFF_PEERS, TORCHDIFFEQ, TORCHODE)

LORENZ_FIXED = Workload("lorenz", "tsit5", "float32", 1, dt=1e-3)
LORENZ_ADAPTIVE = Workload("lorenz", "tsit5", "float32", 1, rtol=1e-5, atol=1e-5, first_step=1e-3)
LORENZ_TIGHT = replace(LORENZ_ADAPTIVE, dtype="float64", rtol=1e-8, atol=1e-8)
RODAS5P = Workload("robertson", "rodas5p", "float64", 1, rtol=1e-6, atol=1e-10)
ROSENBROCK23 = replace(RODAS5P, method="rosenbrock23")
ROBERTSON_SIZES = tuple(sorted((*PAPER_SIZES, 2**20)))
PLEIADES = Workload("pleiades", "tsit5", "float64", 1, rtol=1e-8, atol=1e-8)
HIRES = replace(RODAS5P, problem="hires")
VAN_DER_POL = Workload("van_der_pol", "tsit5", "float64", 1, rtol=1e-6, atol=1e-6)
GRADIENTS = {  # with their numbers of parameters
    LORENZ_TIGHT: 3,
    RODAS5P: 3,
    replace(RODAS5P, problem="hires_rates"): 10,
    **{replace(LORENZ_TIGHT, problem=f"neural:{k}", first_step=None): 2 * k * k + k + 1 for k in (4, 12, 32)},
}
STATE_COUNTS = (4, 16, 64, 256)


def _sweep(name: str, workload: Workload, *entrants: Entrant, **more: Any) -> Experiment:
    return Experiment(name, (workload,), entrants, **{"sizes": PAPER_SIZES, "sweep": True, **more})


def _sparse(*entrants: Entrant) -> tuple[Entrant, ...]:
    return tuple(replace(entrant, sparse=True) for entrant in entrants)


def _tolerances(base: Workload, exponents: tuple[int, ...], shift: int) -> tuple[Workload, ...]:
    """rtol = 10^-k for each exponent, and atol smaller by 10^shift."""
    return tuple(replace(base, rtol=float(f"1e-{k}"), atol=float(f"1e-{k + shift}")) for k in exponents)


def _precision(base: Workload, exponents: tuple[int, ...], shift: int, log2_n: int, *peers: Entrant) -> Experiment:
    entrants = (*OURS, *peers, replace(SCIPY, max_n=32))
    workloads = _tolerances(base, exponents, shift)
    return Experiment(f"precision_{base.problem}", workloads, entrants, powers(log2_n), powers(7))


def _on_the_cpu(base: Workload, exponents: tuple[int, ...], shift: int, log2_n: int, peer: Entrant) -> Experiment:
    """With enough trajectories for every core."""
    entrants = (replace(THREADS, only="cpu"), peer)
    workloads = _tolerances(base, exponents, shift)
    return Experiment(f"precision_cpu_{base.problem}", workloads, entrants, powers(log2_n), takes_guests=False)


def _functions() -> Experiment:
    """cubie's defaults include approximate functions, so ours run with and without them."""
    workloads: list[Workload] = []
    for problem in ("hodgkin_huxley", "kuramoto", "repressilator"):
        for dtype, exponents in (("float32", (3, 4, 5)), ("float64", (4, 6, 8))):
            workloads += _tolerances(Workload(problem, "tsit5", dtype, 1, rtol=1.0, atol=1.0), exponents, 0)
    variants = ("fast_math", "fast_math without refill")
    approximate = (Entrant(kernel.contender, variant, "cuda") for kernel in KERNELS for variant in variants)
    entrants = (*KERNELS, *approximate, CUBIE, MODAX, replace(HEYOKA, beside_gpu=False))
    return Experiment("precision_functions", tuple(workloads), entrants, powers(19), powers(13))


def _gradients() -> Experiment:
    """Ours span the peers' errors with a third tolerance, and also solve each workload without its gradient."""
    workloads, for_peers = [], []
    for base, parameters in GRADIENTS.items():
        plain = _tolerances(base, (4, 5, 6), 4) if base.method == "rodas5p" else _tolerances(base, (4, 6, 8), 0)
        differentiated = [replace(workload, gradient=parameters) for workload in plain]
        workloads += [*plain, *differentiated]
        for_peers += differentiated[:2]
    return Experiment(
        "gradients",
        tuple(workloads),
        (*DIFFERENTIATING, DIFFRAX, TORCHODE, GRADSOLVE),
        powers(18),
        powers(9),
        max_n={base.problem: 2**14 for base in GRADIENTS if base.problem != "lorenz"},
        without_peers=frozenset(workloads).difference(for_peers),
    )


def _large_gradients() -> Experiment:
    """With enough trajectories that the device's work outweighs the host's."""
    workloads = []
    for base, parameters in GRADIENTS.items():
        (plain,) = _tolerances(base, (6,), 4 if base.method == "rodas5p" else 0)
        workloads += [plain, replace(plain, gradient=parameters)]
    max_n = {"robertson": 2**20, "hires_rates": 2**17, "neural:4": 2**20, "neural:12": 2**18, "neural:32": 2**17}
    return Experiment("gradients_large", tuple(workloads), DIFFERENTIATING, powers(22), powers(13), max_n=max_n)


def _states(problem: str, dt: float) -> Experiment:
    workloads = tuple(Workload(f"{problem}:{k}", "rk4", "float32", 1, dt=dt) for k in STATE_COUNTS)
    return Experiment(f"states_{problem}", workloads, OURS, powers(16), powers(9))


# In order of importance, which is the order of measurement.
_ALL = (
    _sweep(
        "lorenz_fixed",
        LORENZ_FIXED,
        *(*OURS_AND_CPU, SCALAR, HANDWRITTEN, CUBIE, DIFFRAX),
        patient=("diffrax",),
    ),
    _sweep(
        "lorenz_adaptive",
        LORENZ_ADAPTIVE,
        *(*OURS_AND_CPU, SCALAR, *LORENZ_PEERS, HEYOKA),
        patient=("diffrax", "torchdiffeq"),
    ),
    _sweep(
        "robertson_rodas5p",
        RODAS5P,
        *(*OURS_AND_CPU, *STIFF_PEERS, CVODE, SCIPY),
        sizes=ROBERTSON_SIZES,
    ),
    _sweep(
        "linear_sde",
        Workload("linear_sde", "em", "float32", 1, dt=2**-8),
        *(*OURS_AND_CPU, *_sparse(DIFFRAX)),
    ),
    _sweep(
        "lorenz_rk4",
        replace(LORENZ_FIXED, method="rk4"),
        *(*KERNELS, *_sparse(JAX, TORCH, HANDWRITTEN, CUBIE), TORCHDIFFEQ),
        patient=("torchdiffeq",),
    ),
    _sweep(
        "lorenz_tight",
        LORENZ_TIGHT,
        *(*KERNELS, *_sparse(THREADS, JAX, TORCH, *LORENZ_PEERS, HEYOKA), MODAX, SCIPY),
        patient=("diffrax", "torchdiffeq"),
    ),
    Experiment(
        "ladder",
        (LORENZ_FIXED,),
        (
            *(EAGER, Entrant("torch", "compiled"), Entrant("torch", "fused", only="cuda"), TORCH),
            *(Entrant("jax", "array"), Entrant("jax", "components"), JAX, *KERNELS),
        ),
        powers(3, 15, 23),
        powers(3, 11),
        patient=("torch", "jax"),
    ),
    Experiment(
        "jit_order",
        (LORENZ_FIXED,),
        (JAX, Entrant("jax", "vmap(jit)"), Entrant("jax", "jit(vmap(jit))")),
        powers(3, 15, 23),
        powers(3, 11),
    ),
    _sweep(
        "robertson_rosenbrock23",
        ROSENBROCK23,
        *(*KERNELS, *_sparse(THREADS, JAX, TORCH, CUBIE, GRADSOLVE)),
        sizes=ROBERTSON_SIZES,
    ),
    Experiment(
        "robertson_k1",
        tuple(replace(workload, problem="robertson_k1") for workload in (RODAS5P, ROSENBROCK23)),
        (*KERNELS, CUBIE, GRADSOLVE),
        powers(20),
        powers(11),
    ),
    _sweep(
        "reaction_sde",
        Workload("reaction_sde", "em", "float32", 1, dt=0.1),
        *(CUPY, THREADS, *_sparse(JAX, TORCH, DIFFRAX)),
    ),
    _sweep(
        "robertson_rodas4",
        replace(RODAS5P, method="rodas4"),
        *_sparse(CUPY, THREADS),
        sizes=ROBERTSON_SIZES,
    ),
    _precision(LORENZ_TIGHT, (4, 6, 8, 10), 0, 19, *LORENZ_PEERS, MODAX),
    _precision(RODAS5P, (3, 4, 6, 8), 4, 17, *STIFF_PEERS),
    _functions(),
    _gradients(),
    _large_gradients(),
    _on_the_cpu(replace(LORENZ_TIGHT, method="vern7"), (4, 6, 8, 10, 12), 0, 17, HEYOKA),
    _on_the_cpu(replace(PLEIADES, method="vern7"), (6, 8, 10, 12), 0, 11, HEYOKA),
    _on_the_cpu(RODAS5P, (4, 6, 8, 10), 4, 11, CVODE),
    _on_the_cpu(HIRES, (4, 6, 8, 10), 4, 11, CVODE),
    _on_the_cpu(replace(RODAS5P, problem="pollu"), (4, 6, 8, 10), 4, 11, CVODE),
    Experiment(
        "uneven",
        tuple(replace(VAN_DER_POL, ensemble=e, spread=("mu", 0.1, 100.0)) for e in ("uniform", "sorted", "shuffled")),
        OURS,
        powers(19),
        powers(11),
    ),
    _precision(PLEIADES, (6, 8, 10, 11), 0, 15, *STIFF_PEERS, SHARED_CUBIE, MODAX, TORCHDIFFEQ, TORCHODE),
    _precision(HIRES, (3, 4, 6, 8), 4, 15, *STIFF_PEERS),
    Experiment(
        "larger_systems",
        (HIRES, PLEIADES, replace(RODAS5P, problem="pollu")),
        (*KERNELS, JAX, CUBIE, SHARED_CUBIE),
        powers(17),
        powers(9),
    ),
    Experiment(
        "lorenz_saves",
        (replace(LORENZ_ADAPTIVE, saves=100),),
        (*OURS, CUBIE, DIFFRAX),
        powers(20),
        powers(11),
    ),
    Experiment(
        "precision_lorenz_saves",
        _tolerances(replace(LORENZ_ADAPTIVE, saves=100), (4, 5, 6), 0),
        (*OURS, CUBIE, DIFFRAX),
        powers(20),
        powers(11),
    ),
    _states("lorenz96", 1e-2),
    _states("neural", 5e-2),
    Experiment(
        "tenfold",
        (LORENZ_FIXED, LORENZ_ADAPTIVE),
        KERNELS,
        (2**23, 10 * 2**23),
        (2**15, 10 * 2**15),
    ),
)


def _launches(experiments: tuple[Experiment, ...]) -> Experiment:
    ladder = next(experiment for experiment in experiments if experiment.name == "ladder")
    entrants = tuple(replace(entrant, only="cuda") for entrant in (*ladder.entrants, DIFFRAX))
    return Experiment("launches", (LORENZ_FIXED,), entrants, (8,), count_launches=True)


EXPERIMENTS: Mapping[str, Experiment] = {experiment.name: experiment for experiment in (*_ALL, _launches(_ALL))}
