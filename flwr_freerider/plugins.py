"""A user's own attack, detector or check, named as `module:name`."""

import copy
import json
import os
import pkgutil
import sys
from dataclasses import fields, is_dataclass, replace
from inspect import signature
from typing import Any

from flwr_freerider.errors import FreeRiderError


def is_plugin(name: str) -> bool:
    return ":" in name


def resolve(name: str) -> Any:
    """What `module:name` stands for. The module is installed, or in the working folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise FreeRiderError(f"cannot load {name!r}: {type(error).__name__}: {error}") from error


def load(name: str, *kinds: type) -> Any:
    """A fresh instance of one of `kinds`, from a subclass or an instance, so runs share nothing."""
    found = resolve(name.partition("@")[0])
    if not issubclass(found if isinstance(found, type) else type(found), kinds):
        wanted = " or ".join(f"flwr_freerider.{kind.__name__}" for kind in kinds)
        raise FreeRiderError(f"{name!r} is not a subclass or an instance of {wanted}")
    return made(found, name)


class NoSuchParameterError(FreeRiderError):
    pass


def made(found: Any, name: str) -> Any:
    """A new instance, with the parameter that a name such as `delta-noise@ratio=2` sets."""
    key, _, text = name.partition("@")[2].partition("=")
    try:
        given = {key: _value(text)} if key else {}
        if isinstance(found, type) and given.keys() <= signature(found).parameters.keys():
            return found(**given)
        instance = found() if isinstance(found, type) else copy.deepcopy(found)
        if is_dataclass(instance) and key in {field.name for field in fields(instance)}:
            return replace(instance, **given)  # type: ignore[type-var]
    except Exception as error:
        raise FreeRiderError(f"cannot make {name!r}: {type(error).__name__}: {error}") from error
    if key and (
        key.startswith("_") or not isinstance(getattr(instance, key, None), int | float | str)
    ):
        raise NoSuchParameterError(f"{name.partition('@')[0]} has no parameter {key!r}")
    vars(instance).update(given)
    return instance


def _value(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text
