"""Where a simulation's batches run: on Ray's workers, or in this process."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from flwr_freerider.errors import FreeRiderError

if TYPE_CHECKING:
    from flwr_freerider.simulation.workers import Workers

FIRST_NODE_ID = 100_000

Call = TypeVar("Call")
Answer = TypeVar("Answer")


class Clients(ABC, Generic[Call, Answer]):
    """What a worker runs. It keeps nothing between calls: a node's state travels with its call."""

    @abstractmethod
    def batches(self, calls: Sequence[Call]) -> list[list[Call]]:
        """Group a round's calls. The groups must not depend on the number of workers."""

    @abstractmethod
    def run(self, calls: Sequence[Call]) -> list[Answer]: ...

    @abstractmethod
    def failed(self, call: Call, error: Exception) -> Answer: ...


class Pool(Generic[Call, Answer]):
    """Use it in a `with` block, which starts and stops Ray. With 0 workers it needs neither."""

    def __init__(
        self,
        clients: Clients[Call, Answer],
        workers: int | None,
        ray_address: str | None,
        *,
        gpu: bool,
    ) -> None:
        if workers is not None and workers < 0:
            raise FreeRiderError("workers must not be negative")
        if workers == 0 and ray_address:
            raise FreeRiderError("with 0 workers Ray is not used, so a Ray address cannot be")
        self._clients, self._count, self._address, self._gpu = clients, workers, ray_address, gpu
        self._workers: Workers[Call, Answer] | None = None
        self._open = ExitStack()

    def __enter__(self) -> Self:
        if self._count != 0:
            from flwr_freerider.simulation.cluster import ray_session

            with ExitStack() as stack:
                count = stack.enter_context(ray_session(self._count, self._address))
                from flwr_freerider.simulation.workers import Workers

                local = not self._address
                self._workers = Workers(self._clients, count, gpu=self._gpu, local=local)
                stack.callback(self._workers.close)
                self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._workers = None
        self._open.close()

    def run(self, calls: Sequence[Call], timeout: float | None) -> Iterator[Answer]:
        """The answers in any order. Only Ray's workers can be timed out."""
        if self._count != 0 and self._workers is None:
            raise FreeRiderError("use SimulationGrid in a `with` block, which starts and stops Ray")
        batches = self._clients.batches(calls)
        if self._workers:
            return self._workers.run(batches, timeout)
        return chain.from_iterable(map(self._clients.run, batches))
