"""The fields of a parameter that is a dictionary, a dataclass, a named tuple or a namespace, named as in `p.k`."""

from __future__ import annotations

import argparse
import copy
import dataclasses
import types
from collections.abc import Collection, Container, Iterable, Mapping, MutableMapping
from typing import Any

from solvers.validation import same_value, unknown_name

_MOST_LEVELS = 8  # a container may hold itself


def _children(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return vars(value) if isinstance(value, (types.SimpleNamespace, argparse.Namespace)) else {}


def fields_of(name: str, value: Any, levels: int = _MOST_LEVELS) -> dict[str, Any]:
    """The innermost fields of the parameter `name`, with their values; empty if it has none."""
    found: dict[str, Any] = {}
    for key, child in _children(value).items() if levels else ():
        found |= fields_of(f"{name}.{key}", child, levels - 1) or {f"{name}.{key}": child}
    return found


def with_fields(name: str, value: Any, new: Mapping[str, Any]) -> Any:
    """A copy of the parameter `name`, with the values that `new` has for its fields."""
    changes = {}
    for key, child in _children(value).items():
        path = f"{name}.{key}"
        if path in new:
            changes[key] = new[path]
        elif any(other.startswith(f"{path}.") for other in new):
            changes[key] = with_fields(path, child, new)
    if isinstance(value, Mapping):
        return _changed_mapping(value, changes)
    if isinstance(value, tuple):
        return value._replace(**changes)  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(value):
        return _changed_dataclass(name, value, changes)
    changed = copy.copy(value)
    vars(changed).update(changes)
    return changed


def _changed_dataclass(name: str, value: Any, changes: Mapping[str, Any]) -> Any:
    """It is constructed afresh, so that what `__post_init__` derives follows."""
    arguments = {field.name for field in dataclasses.fields(value) if field.init}
    again = _children(dataclasses.replace(value))
    for key, child in _children(value).items():
        if not same_value(child, again[key]):
            raise ValueError(
                f"params: no field of {name!r} can be set, since {key!r} changes when a {type(value).__name__} is "
                "constructed from its own fields; derive it in a property instead"
            )
    changed = dataclasses.replace(value, **{key: child for key, child in changes.items() if key in arguments})
    for key in changes.keys() - arguments:
        object.__setattr__(changed, key, changes[key])
    return changed


def _changed_mapping(value: Mapping[Any, Any], changes: Mapping[Any, Any]) -> Mapping[Any, Any]:
    changed = copy.copy(value) if isinstance(value, MutableMapping) else dict(value)
    changed.update(changes)
    attributes = getattr(changed, "__dict__", {})  # some dictionaries offer their items as attributes too
    attributes.update({key: child for key, child in changes.items() if key in attributes})
    return changed


def owner_of(field: str, parameters: Mapping[str, Any], argument: str = "params") -> str:
    """The parameter that has `field`. If none has, the error suggests a name."""
    owner = str(field).partition(".")[0]
    if owner not in parameters:
        raise ValueError(unknown_name(argument, field, _all_names(parameters)))
    known = fields_of(owner, parameters[owner])
    if not known:
        raise ValueError(
            f"{argument}: {field!r} needs {owner!r} to have a value that is a dictionary, a dataclass, a named tuple "
            "or a SimpleNamespace"
        )
    if field not in known:
        raise ValueError(unknown_name(argument, field, known))
    return owner


def with_owners(names: Collection[str], parameters: Container[str]) -> set[str]:
    """`names`, and the owners of those that are fields and not among `parameters` themselves."""
    return {*names, *[str(name).partition(".")[0] for name in names if name not in parameters]}


def updated(parameters: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`parameters` with the values that `given` has for them and for their fields."""
    result = {**parameters, **{name: value for name, value in given.items() if name in parameters}}
    fields: dict[str, dict[str, Any]] = {}
    for name, value in given.items():
        if name not in parameters:
            fields.setdefault(owner_of(name, result), {})[name] = value
    return result | {owner: with_fields(owner, result[owner], new) for owner, new in fields.items()}


def _all_names(parameters: Mapping[str, Any]) -> Iterable[str]:
    for name, value in parameters.items():
        yield name
        yield from fields_of(name, value)
