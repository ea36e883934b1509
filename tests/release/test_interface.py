"""A program written against a release keeps working. Names, arguments and flags may be added, and none may go."""

import json
import pkgutil
from pathlib import Path

import pytest

from tests.release import surface

RELEASED = json.loads((Path(__file__).parent / "946b039" / "surface.json").read_text())


def breaks(released, present):
    """Why a call that fitted the `released` arguments could fail or change its meaning with the `present` ones."""
    now = {name: (place, kind, default) for place, (name, kind, *default) in enumerate(present)}
    takes_any_keyword = any(kind == "VAR_KEYWORD" for _, kind, _ in now.values())
    for place, (name, kind, *default) in enumerate(released):
        if name not in now:
            if not (kind == "KEYWORD_ONLY" and takes_any_keyword):
                yield f"{name} is gone"
            continue
        place_now, kind_now, default_now = now.pop(name)
        if kind_now not in (kind, "POSITIONAL_OR_KEYWORD") or (kind != "KEYWORD_ONLY" and place_now != place):
            yield f"{name} is passed in another way"
        if default and default != default_now:
            yield f"the default of {name} was {default[0]}"
    for name, (_, kind, default) in now.items():
        if not default and not kind.startswith("VAR_"):
            yield f"{name} is new and required"


@pytest.mark.parametrize("path", RELEASED["names"])
def test_names_keep_their_members_and_arguments(path):
    module, _, name = path.partition(":")
    if module in surface.PACKAGES:
        assert name.split(".")[0] in pkgutil.resolve_name(module).__all__
    released, present = RELEASED["names"][path], surface.describe(pkgutil.resolve_name(path))
    assert set(released.get("members", ())) <= set(present.get("members", ()))
    if "arguments" in released:
        wanted = released["arguments"]
        if path == "solvers:solve":  # it passed its other keywords to `prepare`
            wanted = wanted[:-1] + RELEASED["names"]["solvers:prepare"]["arguments"][1:]
        assert list(breaks(wanted, present["arguments"])) == []


def test_objects_keep_their_attributes(kernel_on_host):
    present = surface.instances(**kernel_on_host)
    for name, released in RELEASED["instances"].items():
        assert set(released) <= set(present[name]), name


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_commands_keep_their_flags(command):
    released, present = RELEASED["commands"][command], surface.flags(command)
    assert set(released) <= set(present)
    assert [name for name, flag in present.items() if flag["required"] and name not in released] == []
    for name, old in released.items():
        new = present[name]
        wider = {None: ("?", "+", "*"), "?": ("*",), "+": ("*",)}.get(old["nargs"], ())
        assert new["nargs"] in (old["nargs"], *wider), name
        assert new["default"] == old["default"] and new["required"] <= old["required"], name
        assert new["choices"] is None or set(old["choices"] or ["anything"]) <= set(new["choices"]), name


def test_extras_and_sessions_remain():
    assert set(RELEASED["installs"]) <= set(surface.installs())


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (lambda a, *, c=2: None, "b is gone"),
        (lambda a, *, b=1, c=2: None, "b is passed in another way"),
        (lambda a, new=0, b=1, *, c=2: None, "b is passed in another way"),
        (lambda a, b=1, *, c=3: None, "the default of c was 2"),
        (lambda a, b=1, *, c=2, new: None, "new is new and required"),
        (lambda a=0, b=1, new=0, c=2, **more: None, None),
    ],
)
def test_the_guard_sees_each_kind_of_break(changed, reason):
    released = surface.arguments(lambda a, b=1, *, c=2: None)
    assert next(breaks(released, surface.arguments(changed)), None) == reason
