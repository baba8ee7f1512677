"""Fingerprints of the code behind a result, so that a stale one is never shown as new."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

import flwr_freerider
from flwr_freerider import plugins

PACKAGE = Path(flwr_freerider.__file__).parent


@cache
def of_this_package() -> str:
    return _digest(sorted(PACKAGE.rglob("*.py")))


def of_plugin(name: str) -> str:
    """Changes with the module, and with all of the user's own code that it imports."""
    plugins.resolve(name := name.partition("@")[0])
    first = name.partition(":")[0]
    files: dict[str, Path] = {}
    waiting = [first]
    while waiting:
        module = waiting.pop()
        if module not in files and (file := _own_source(module, first.partition(".")[0])):
            files[module] = file
            waiting += _imported(module, file)
    return _digest(files[module] for module in sorted(files))


def _own_source(module: str, own_package: str) -> Path | None:
    """None for a library's module, and for a name that is no module."""
    top = module.partition(".")[0]
    with suppress(ImportError, ValueError, AttributeError):
        if top == own_package or not _is_library(top):
            spec = find_spec(module)
            return Path(spec.origin) if spec and spec.origin and spec.has_location else None
    return None


def _is_library(package: str) -> bool:
    spec = find_spec(package)
    places = [spec.origin] if spec and spec.origin else spec and spec.submodule_search_locations
    is_installed = any({"site-packages", "dist-packages"} & {*Path(p).parts} for p in places or ())
    return is_installed or package in sys.stdlib_module_names or package == PACKAGE.name


def _imported(module: str, file: Path) -> Iterator[str]:
    """Its parent too, and what its functions import only once they run."""
    parent = module.rpartition(".")[0]
    package = module if file.stem == "__init__" else parent
    yield from filter(None, [parent])
    for node in ast.walk(ast.parse(file.read_bytes())) if file.suffix == ".py" else ():
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (source, *(f"{source}.{alias.name}" for alias in node.names))


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
