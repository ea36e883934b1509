"""Describes the public interface as data. At a release, freeze it: `python tests/release/surface.py > surface.json`."""

import argparse
import dataclasses
import enum
import inspect
import json
import pkgutil
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from unittest import mock

PACKAGES = ("solvers", "problems", "harness")
DOCUMENTED = (
    *("harness.accuracy:standard_for", "harness.accuracy:Accuracy", "harness.accuracy:Standard.judge"),
    *("harness.crosscheck:check", "harness.crosscheck:report", "harness.crosscheck:Row"),
    *("harness.instruments:count_launches", "harness.instruments:fma_rate"),
    *("harness.jobs:read_table", "harness.jobs:Table", "harness.peers:PEERS", "harness.results:COLUMNS"),
    *(f"harness.workload:{name}" for name in ("Contender", "Outcome", "Solve", "Unsupported", "Workload")),
    *("problems.benchmark:Benchmark", "problems.benchmark:positions"),
)
MADE_ONLY_BY_US = ("Prepared", "Accuracy", "Row", "Table", "Contender", "Solve")  # their constructors are private
COMMANDS = ("check", "bench", "solve", "doctor", "record", "compare", "reproduce")
PROGRAMS = ("harness.figures", "harness.dashboard")


def arguments(function):
    """A list of [name, kind], with the default's repr after them if there is one."""
    listed = inspect.signature(function).parameters.values()
    return [[a.name, a.kind.name, *([] if a.default is a.empty else [repr(a.default)])] for a in listed]


def attributes(value):
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    return sorted({name for name in (*dir(value), *fields) if not name.startswith("_")})


def describe(value):
    if isinstance(value, enum.EnumType):
        return {"members": [f"{member.name} = {member.value}" for member in value]}
    if isinstance(value, Mapping | tuple | list):
        return {"members": list(value)}
    if isinstance(value, type) and issubclass(value, BaseException):
        return {"members": [base.__name__ for base in value.__mro__]}
    if isinstance(value, type):
        return {"members": attributes(value), "arguments": arguments(value)}
    return {"arguments": arguments(value)}


def flags(command):
    """Each option of a command, or the place of each positional argument -> what it takes."""
    if command in PROGRAMS:
        main, words = pkgutil.resolve_name(f"{command}.__main__:main"), []
    else:
        main, words = pkgutil.resolve_name("harness.cli:main"), [command]
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit) as parse:
        try:
            main(words)
        except SystemExit:
            parser = parse.call_args.args[0]
    if words:
        parser = parser._subparsers._group_actions[0].choices[command]
    positional = [action for action in parser._actions if not action.option_strings]
    return {
        name: {
            "nargs": action.nargs,
            "required": action.required and action.nargs != "*",
            "choices": action.choices and list(action.choices),
            "default": None if name in ("--jobs", "--repo") else str(action.default),  # those depend on the machine
        }
        for action in parser._actions
        for name in action.option_strings or [f"argument {positional.index(action) + 1}"]
    }


def installs():
    root = Path(pkgutil.resolve_name("solvers").__file__).parents[1]
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    sessions = re.findall(r"@nox\.session.*\ndef (\w+)", (root / "noxfile.py").read_text())
    return [*(f"extra {name}" for name in project["optional-dependencies"]), *(f"nox -s {name}" for name in sessions)]


def instances(**placement):
    """An object of each class that sets attributes in its constructor."""
    from solvers import ODE, SDE, Event, prepare

    def decay(t, u, k=1.0):
        return -k * u

    ode = ODE(decay, [1.0], (0, 1))
    made = [ode, SDE(decay, decay, [1.0], (0, 1)), Event(decay), prepare(ode, method="euler", dt=0.5, **placement)]
    return {type(instance).__name__: attributes(instance) for instance in made}


def surface():
    paths = [f"{package}:{name}" for package in PACKAGES for name in pkgutil.resolve_name(package).__all__]
    names = {}
    for path in (*paths, *DOCUMENTED):
        value = pkgutil.resolve_name(path)
        names[path] = describe(value)
        if path.partition(":")[2] in MADE_ONLY_BY_US:
            del names[path]["arguments"]
        if isinstance(value, type) and not issubclass(value, BaseException | enum.Enum):
            methods = [name for name in attributes(value) if callable(getattr(value, name, None))]
            names |= {f"{path}.{name}": describe(getattr(value, name)) for name in methods}
    commands = {command: flags(command) for command in (*COMMANDS, *PROGRAMS)}
    return {"names": names, "instances": instances(backend="numba"), "commands": commands, "installs": installs()}


if __name__ == "__main__":
    sections = []
    for title, entries in surface().items():
        if isinstance(entries, dict):  # a line for each entry
            lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
            sections.append(f'"{title}": {{\n{lines}\n}}')
        else:
            sections.append(f'"{title}": {json.dumps(entries)}')
    print("{\n" + ",\n".join(sections) + "\n}")
