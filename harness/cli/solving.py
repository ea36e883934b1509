"""The options that say how to solve a model, and what to compute from it."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from harness.cli.sweeps import argument_type, count, grid, number, numbers
from harness.jobs.fields import real_names
from harness.jobs.inputs import unique
from problems import Benchmark
from solvers import BACKENDS, METHODS, Summary
from solvers.host_memory import available_bytes
from solvers.summaries import ALONG_PATH
from solvers.validation import Array, unknown_name

__all__ = ["add_settings", "add_summaries", "settings_of", "summaries_of"]

_ADAPTIVE = ("rtol", "atol", "first_step", "max_step")
_PLAIN = ("backend", "device", "method", "dtype", "dt", *_ADAPTIVE, "max_steps", "tspan", "saveat", "tstops")
_BYTES_A_TIME = 256  # in the solver's timetable


def add_settings(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group(
        "solver", "The defaults are the model's, and are printed with the result."
    ).add_argument
    flag("--backend", choices=("auto", *BACKENDS), default="auto")
    flag(
        "--backend-option",
        type=argument_type(_option),
        action="append",
        metavar="NAME=VALUE",
        help="such as compile=false",
    )
    flag("--device", default="auto", help="auto, cpu, cuda or cuda:1")
    flag("--method", metavar="NAME", help=", ".join(["auto", *METHODS]))
    flag("--dtype", choices=("float32", "float64"))
    for option, purpose in (
        ("dt", "take fixed steps"),
        ("rtol", "relative tolerance"),
        ("atol", "absolute tolerance (default: follows --rtol)"),
        ("first-step", "default: estimated"),
        ("max-step", "default: no limit"),
    ):
        flag(f"--{option}", type=argument_type(number), metavar="X", help=purpose)
    flag("--max-steps", type=argument_type(count), metavar="N", help="flag a trajectory that needs more")
    flag("--tspan", type=argument_type(_interval), metavar="START:END")
    flag(
        "--saveat",
        type=argument_type(_times),
        metavar="GRID",
        help="times to save, such as 0:10:101 (default: the end)",
    )
    flag("--tstops", type=argument_type(_times), metavar="GRID", help="times at which the model jumps")
    flag("--sensitivities", nargs="+", action="extend", metavar="NAME", help="derivatives by these parameters")


def add_summaries(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group(
        "summaries", "Added to the model's own. STATE may also be an output. With none, of all states."
    ).add_argument
    for kind in ALONG_PATH:
        flag(f"--{kind}", nargs="*", action="extend", metavar="STATE", help="over time, for each trajectory")
    flag("--window", type=argument_type(_interval), metavar="START:END", help="for those four (default: the span)")
    flag("--moments", nargs="*", action="extend", metavar="STATE", help="the ensemble's mean and variance at each save")
    flag("--quantiles", nargs="*", action="extend", metavar="STATE", help="the ensemble's, at each save, to 0.1%%")
    flag("--levels", type=argument_type(_times), metavar="GRID", help="of the quantiles (default: 0.05,0.5,0.95)")
    flag("--histogram", action="append", default=[], metavar="STATE=LOW:HIGH:BINS", help="the ensemble's, at each save")


def settings_of(arguments: argparse.Namespace, benchmark: Benchmark) -> dict[str, Any]:
    """Arguments of `solve`: the model's, as the options change them."""
    given = {name: value for name in (*_PLAIN, "sensitivities") if (value := getattr(arguments, name)) is not None}
    defaults = {**benchmark.settings, **benchmark.extras}
    if "dt" in given:
        defaults = {name: value for name, value in defaults.items() if name not in _ADAPTIVE}
    elif given.keys() & _ADAPTIVE:
        defaults |= {"dt": None} | (benchmark.tolerance(given["rtol"]) if given.get("rtol") else {})
    if arguments.backend_option:
        given["backend_options"] = dict(arguments.backend_option)
    return defaults | given


def summaries_of(
    arguments: argparse.Namespace, benchmark: Benchmark
) -> tuple[dict[str, Summary], dict[str, Sequence[str]]]:
    """The model's summaries and those of the options, with the states that each of the latter is of."""
    summaries, states = dict(benchmark.extras.get("summaries", {})), benchmark.problem.states
    outputs, is_complex = benchmark.problem.outputs, benchmark.problem.is_complex
    elements: dict[str, Sequence[str]] = {}

    def add(kind: str, names: Sequence[str], **options: Any) -> None:
        for name in names:
            if name not in states and name not in outputs:
                raise ValueError(unknown_name(f"--{kind}", name, [*states, *outputs]))
        chosen = [states.index(name) for name in dict.fromkeys(names) if name in states]
        summary = getattr(Summary, kind)
        if chosen or not names:
            key = unique(kind, summaries)
            chosen = chosen or list(range(len(states))) * is_complex
            summaries[key] = summary(_picker(chosen, is_complex), **options)
            elements[key] = real_names([states[i] for i in chosen], is_complex)
        for name in dict.fromkeys(names):
            if name not in states:
                summaries[unique(f"{kind}_{name}", summaries)] = summary(outputs[name], **options)

    along = [kind for kind in ALONG_PATH if getattr(arguments, kind) is not None]
    if arguments.window and not along:
        raise ValueError("--window needs --minimum, --maximum, --mean or --integral")
    if arguments.levels is not None and arguments.quantiles is None:
        raise ValueError("--levels needs --quantiles")
    for kind in along:
        add(kind, getattr(arguments, kind), window=arguments.window)
    if arguments.moments is not None:
        add("moments", arguments.moments)
    if arguments.quantiles is not None:
        add("quantiles", arguments.quantiles, **({} if arguments.levels is None else {"levels": arguments.levels}))
    for text in arguments.histogram:
        name, equals, rest = text.rpartition("=")
        if not equals or rest.count(":") != 2:
            raise ValueError(f"--histogram {text}: write STATE=LOW:HIGH:BINS")
        ends, _, bins = rest.rpartition(":")
        add("histogram", [name], range=_interval(ends), bins=count(bins))
    return summaries, elements


def _picker(chosen: Sequence[int], is_complex: bool) -> Callable[..., Any] | None:
    if is_complex:
        return lambda t, u: [part for i in chosen for part in (u[i].real, u[i].imag)]
    return (lambda t, u: [u[i] for i in chosen]) if chosen else None


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not of the form NAME=VALUE")
    return name, int(value) if value.isdecimal() else {"true": True, "false": False}.get(value.lower(), value)


def _interval(text: str) -> list[float]:
    return numbers(text, "START:END")


def _times(text: str) -> Array:
    times = grid(text)
    if (needed := times.size * _BYTES_A_TIME) > available_bytes():
        raise ValueError(f"{times.size:,} times need {needed / 1e9:,.0f} GB, more memory than is free; use fewer")
    return times.at(np.arange(times.size))
