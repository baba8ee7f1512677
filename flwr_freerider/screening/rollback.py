"""Undoing what a failed aggregation did to a strategy, such as a NaN in its momentum."""

from collections.abc import Iterable
from typing import Any

import numpy as np

DEEPEST = 4


class Rollback:
    """The contents of some objects' attributes, as far as they are dicts, lists and arrays."""

    def __init__(self, owners: Iterable[object]) -> None:
        self._saved: dict[int, tuple[Any, Any]] = {}
        for owner in owners:
            self._save(vars(owner), DEEPEST)

    def undo(self) -> None:
        """In place, since others may hold the same containers."""
        for container, contents in self._saved.values():
            if isinstance(container, dict):
                container.clear()
                container.update(contents)
            else:
                container[... if isinstance(container, np.ndarray) else slice(None)] = contents

    def _save(self, value: Any, depth: int) -> None:
        is_array = type(value) is np.ndarray and value.flags.writeable
        if id(value) in self._saved or not (is_array or type(value) in (dict, list)):
            return
        self._saved[id(value)] = value, value.copy()
        if depth and not is_array:
            for item in value.values() if isinstance(value, dict) else value:
                self._save(item, depth - 1)
