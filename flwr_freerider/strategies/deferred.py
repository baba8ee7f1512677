"""Arrays that are computed when read, so that unmarking never doubles the replies' memory."""

from collections import UserList
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import cast

import numpy as np
from flwr.app import Array, ArrayRecord

from flwr_freerider.screening.codec import NUMPY, Tensors, decode, encode, type_name
from flwr_freerider.screening.stages import Decision
from flwr_freerider.strategies.records import to_array

Maker = Callable[[], np.ndarray]


class DeferredArray(Array):
    def __init__(self, dtype: np.dtype, shape: tuple[int, ...], make: Maker):
        self.__dict__.update(dtype=type_name(dtype), shape=shape, stype=NUMPY, _make=make)

    def numpy(self) -> np.ndarray:
        return np.asarray(self.__dict__["_make"]())

    @property
    def data(self) -> bytes:
        return encode(self.numpy())

    @data.setter
    def data(self, value: bytes) -> None:
        self.__dict__["_make"] = lambda: decode(value).copy()


def settled(record: ArrayRecord) -> ArrayRecord:
    """A strategy may pass a reply on as the new model, which must not hold the guard's secret."""
    for key, array in list(record.items()):
        if isinstance(array, DeferredArray):
            record[key] = to_array(array.numpy())
    return record


def deferred_tensors(decision: Decision) -> list[bytes]:
    """A legacy result's tensors, with the replacements in their places."""
    makers = {key: make for key, (_, make) in decision.replacements.items()}
    tensors = cast(Tensors, decision.read.reply.tensors)
    sources: dict[str, bytes | Maker] = {**tensors, **makers}
    return cast(list[bytes], _Tensors(sources.values()))


def settled_tensors(tensors: list[bytes]) -> list[bytes]:
    return list(tensors) if isinstance(tensors, _Tensors) else tensors


class _Tensors(UserList[bytes]):
    """Iterating keeps nothing. Any other use makes it an ordinary list."""

    def __init__(self, sources: Iterable[bytes | Maker]) -> None:
        self._sources = list(sources)

    @cached_property
    def data(self) -> list[bytes]:  # type: ignore[override]
        return list(iter(self))

    def __iter__(self) -> Iterator[bytes]:
        sources = self.__dict__.get("data", self._sources)
        return (encode(source()) if callable(source) else source for source in sources)
