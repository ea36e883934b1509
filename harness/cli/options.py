"""Options that several commands share."""

from __future__ import annotations

import argparse
import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Mapping

import problems
from harness.cli import sweeps
from harness.experiments import EXPERIMENTS
from harness.experiments.plan import Selection
from harness.peers import PEERS
from harness.results import provenance
from harness.results.loading import OUR_BACKENDS
from harness.workers import contenders
from harness.workers.pool import TIMEOUT, Options
from problems import own
from problems.own.ensemble import Ensemble
from solvers.validation import unknown_name

__all__ = [
    "add_contender",
    "add_selection",
    "add_timeout",
    "add_workers",
    "device_of",
    "ensemble_of",
    "given",
    "listed",
    "names",
    "positive",
    "refuse",
    "selection_of",
    "whole",
    "workers_of",
]

LARGEST_SIZE = 2**31
BUILT_IN_SIZE = 2**15


def given(arguments: argparse.Namespace, options: Iterable[str]) -> list[str]:
    """Those of these options that were given, as they are written."""
    return ["PROBLEM" if x == "problems" else f"--{x.replace('_', '-')}" for x in options if getattr(arguments, x)]


def refuse(arguments: argparse.Namespace, options: Iterable[str], message: str) -> None:
    for option in given(arguments, options):
        raise ValueError(message.format(option))


def listed(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def names(kind: str, known: Collection[str]) -> Callable[[str], list[str]]:
    """An argument type: names out of `known`, separated by commas."""

    def parse(text: str) -> list[str]:
        for name in listed(text):
            if name not in known:
                raise argparse.ArgumentTypeError(unknown_name(kind, name, known))
        return listed(text)

    return parse


@sweeps.argument_type
def whole(text: str) -> int:
    with contextlib.suppress(ValueError):
        if (value := sweeps.count(text)) <= LARGEST_SIZE:
            return value
    raise ValueError(f"{text!r} is not a whole number from 1 to 2^31, such as 1024 or 2^10")


@sweeps.argument_type
def positive(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (value := sweeps.number(text)) > 0:
            return value
    raise ValueError(f"{text!r} is not a number above zero")


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=f"only these: {', '.join(problems.NAMES)}")
    group = parser.add_argument_group("selection", "Lists are separated by commas.")
    group.add_argument("--problem", action="append", default=[], metavar="NAME", help="only this; also a model file")
    for option, known in (("backend", (*OUR_BACKENDS, *contenders.known())), ("experiment", EXPERIMENTS)):
        parse, all_names = names(option, known), ", ".join(known)
        group.add_argument(f"--{option}", type=parse, action="extend", default=[], metavar="NAMES", help=all_names)
    group.add_argument(
        "--sizes",
        type=lambda text: [whole(part) for part in text.split(",")],
        action="extend",
        default=[],
        help="ensemble sizes, such as 8,2^15",
    )
    group.add_argument("--max-size", type=whole, metavar="N", help="leave out larger ensembles")
    group.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda if there is a GPU")


def add_contender(parser: argparse.ArgumentParser) -> None:
    purpose = "another solver to take part: a .py file, or the name of a peer or an entry point"
    parser.add_argument("--contender", action="append", default=[], metavar="SOLVER", help=purpose)


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs",
        type=whole,
        default=min(provenance.cores(), 16),
        help="workers that compile side by side; all but one are paused during a timing (default: %(default)s)",
    )
    add_timeout(parser)


def add_timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=positive,
        default=TIMEOUT,
        metavar="SECONDS",
        help="a compilation or solve that takes longer has hung (default: %(default)g)",
    )


def workers_of(arguments: argparse.Namespace, modules: Mapping[str, str], since: float | None = None) -> Options:
    """`since` is when the command began, by `time.monotonic`."""
    spent = 0 if since is None else time.monotonic() - since
    return Options(
        arguments.jobs, arguments.timeout, arguments.time_limit and max(arguments.time_limit - spent, 0), modules
    )


def selection_of(arguments: argparse.Namespace, files: bool = False) -> Selection:
    """Resolves each problem's name at once, so that a wrong one stops the command before any work.

    It leaves out model files, which are an error unless the command takes `files`.
    """
    named = (*arguments.problems, *arguments.problem)
    for name in () if files else filter(own.is_file, named):
        raise ValueError(f"{name}: this command takes only the catalogue's problems; use `odefleet bench {name}`")
    guests = contenders.entered(getattr(arguments, "contender", ()))
    wants_installed = getattr(arguments, "peers", None) or getattr(arguments, "suite", "") in ("paper", "all")
    known = {
        name: x for name, x in contenders.known().items() if name in (*PEERS, *arguments.backend) or wants_installed
    }
    return Selection(
        experiments=arguments.experiment,
        problems=[resolved(name) for name in named if not own.is_file(name)],
        contenders=arguments.backend,
        sizes=arguments.sizes,
        max_size=arguments.max_size,
        peers=getattr(arguments, "peers", None),
        guests=list(guests),
        modules=known | guests,
    )


def ensemble_of(arguments: argparse.Namespace, model: str) -> Ensemble:
    """The model's ensemble, as the options of `sweeps.add_sweep` change it."""
    benchmark = problems.get(model)
    if not own.is_file(model) and not (arguments.set or arguments.grid or arguments.sample or arguments.params):
        return Ensemble(model, arguments.n or BUILT_IN_SIZE)
    if not sweeps.has_sweep(arguments):
        return Ensemble.of(model)
    sweep = sweeps.sweep_of(arguments, benchmark)
    return Ensemble(model, sweep.n, sweep)


def resolved(name: str) -> str:
    """A built-in problem's full name, such as `lorenz96:64` for `lorenz96`; any other name as it was given."""
    full = problems.get(name).name
    return full if full in problems.NAMES and full.startswith(name) else name


def device_of(arguments: argparse.Namespace, gpu: str | None) -> str:
    if arguments.device == "cuda" and not gpu:
        raise ValueError("--device cuda: nvidia-smi finds no GPU")
    return arguments.device or ("cuda" if gpu else "cpu")
