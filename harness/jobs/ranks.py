"""The processes that share a job: those that `mpiexec` or `srun` started, or this one alone."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import psutil

from harness.results.provenance import cores
from solvers import BackendUnavailableError

T = TypeVar("T")
REFUSALS = (ValueError, TypeError, OSError, MemoryError, BackendUnavailableError)  # those whose message is enough
# As Open MPI, MPICH, MVAPICH and Slurm set them. Slurm's come last, since mpiexec passes them on unchanged.
_SIZE = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_LOCAL_RANK = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID")


class RefusedError(Exception):
    """Raised on all ranks at once, when any of them finds a fault in the request."""


@dataclass(frozen=True)
class Ranks:
    world: Any = None
    rank: int = 0
    size: int = 1
    on_this_machine: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, item: T) -> list[T]:
        """Every rank's item for the leader, and nothing for the others."""
        return (self.world.gather(item) or []) if self.world else [item]

    def exchange(self, item: T) -> list[T]:
        return list(self.world.allgather(item)) if self.world else [item]

    def together(self, step: Callable[[], T]) -> T:
        """Take a step on every rank. If any refuses, all stop, so that the reason is given once."""
        try:
            result, fault = step(), None
        except REFUSALS as error:
            if not self.world:
                raise
            fault = str(error)
        faults = self.exchange(fault)
        for rank, fault in enumerate(faults):
            if fault is not None:
                raise RefusedError(f"rank {rank} of {self.size}: {fault}" if rank else fault)
        return result

    def abort(self, message: str, status: int) -> NoReturn:
        """End all ranks, which would otherwise wait for this one for ever."""
        print(f"odefleet solve: rank {self.rank} of {self.size} failed: {message}", file=sys.stderr, flush=True)
        time.sleep(0.3)  # for the launcher to pass the message on
        self.world.Abort(status)
        raise SystemExit(status)


def join(device: str) -> Ranks:
    """Start MPI if a launcher started this process, and take this rank's share of the machine."""
    size = _first(os.environ, _SIZE)
    if size == 1 or (size is None and not {"PMIX_RANK", "PMI_RANK"} & set(os.environ)) or _in_slurms_shell():
        return Ranks()
    # CUDA reads its variable once, and an MPI that knows about CUDA may start it.
    local_rank = _first(os.environ, (*_LOCAL_RANK, "SLURM_LOCALID"))
    takes_gpu = device in ("auto", "cuda")
    if takes_gpu and local_rank is not None:
        _take_gpu(local_rank)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ValueError(f"several ranks need mpi4py: install odefleet with the extra mpi ({error})") from None
    world = MPI.COMM_WORLD
    if size not in (None, world.size):
        raise ValueError(
            f"{size} processes were started, but MPI sees {world.size}: use the launcher of the MPI that mpi4py loads "
            f"({MPI.get_vendor()[0]}), or give srun the right --mpi. To run alone, unset "
            + " and ".join(name for name in _SIZE if name in os.environ)
        )
    machine = world.Split_type(MPI.COMM_TYPE_SHARED)
    if takes_gpu and local_rank is None:
        _take_gpu(machine.rank)
    os.environ.setdefault("NUMBA_NUM_THREADS", str(max(min(cores(), (os.cpu_count() or 1) // machine.size), 1)))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # ranks may share a GPU
    return Ranks(world if world.size > 1 else None, world.rank, world.size, machine.size)


def _in_slurms_shell() -> bool:
    """Whether this command was typed into `srun --pty bash`, and so inherits the variables of a step of many tasks.

    A launcher in that shell sets a local rank, or else makes a task of its own that has no terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ or _first(os.environ, _LOCAL_RANK) is not None:
        return False
    task = _first(os.environ, ("SLURM_TASK_PID",))
    try:
        return task is None or (task != os.getpid() and psutil.Process(task).terminal() is not None)
    except psutil.Error:  # as in a container, which cannot see the shell
        return True


def _take_gpu(local_rank: int) -> None:
    """Leave this rank one of the GPUs that it can see. With fewer GPUs than ranks, ranks share them."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        try:
            listed = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
        except (OSError, subprocess.SubprocessError):
            return
        visible = ",".join(str(index) for index, _ in enumerate(listed.split()))
    gpus = visible.split(",")
    os.environ["CUDA_VISIBLE_DEVICES"] = gpus[local_rank % len(gpus)].strip()


def _first(environment: Mapping[str, str], names: tuple[str, ...]) -> int | None:
    return next((int(environment[name]) for name in names if environment.get(name, "").isdecimal()), None)
