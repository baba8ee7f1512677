"""A pool of Ray actors that finishes its work even when some of them die."""

import gc
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Generic

import ray
from ray.exceptions import RayActorError, RayError

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.simulation.cluster import home_variables
from flwr_freerider.simulation.pool import Answer, Call, Clients

ATTEMPTS = 3
# A batch, and how often it has been tried. Ray would serialise a list item by item.
Task = tuple[tuple[Call, ...], int]


class Worker(Generic[Call, Answer]):
    def __init__(self, clients: Clients[Call, Answer], home: dict[str, str]) -> None:
        self._clients = clients
        os.environ.update(home)  # a local Ray is started with a temporary one
        gc.freeze()  # so that collections skip the objects of all that was imported

    def run(self, calls: Sequence[Call]) -> tuple[Answer, ...]:
        return tuple(self._clients.run(calls)) if calls else ()


class Workers(Generic[Call, Answer]):
    def __init__(
        self, clients: Clients[Call, Answer], count: int, *, gpu: bool, local: bool
    ) -> None:
        self._clients = clients
        self._arguments = ray.put(clients), home_variables() if local else {}
        gpus = ray.cluster_resources().get("GPU", 0)
        if gpu and not gpus:
            raise FreeRiderError("device is cuda, but Ray has no GPU")
        share = 1 / -(-count // gpus) if gpu else 0
        self._actor: Any = ray.remote(num_cpus=1, num_gpus=share, scheduling_strategy="SPREAD")(
            Worker
        )
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, Task[Call]]] = {}
        self._failed_starts = 0
        for _ in range(count):
            self._hire()

    def run(self, batches: Sequence[list[Call]], timeout: float | None) -> Iterator[Answer]:
        """The answers that arrive in time, in any order."""
        deadline = None if timeout is None else time.monotonic() + timeout
        waiting: deque[Task[Call]] = deque((tuple(batch), 0) for batch in batches)
        self._assign(waiting)
        while waiting or any(batch for _, (batch, _) in self._busy.values()):
            left = None if deadline is None else max(0, deadline - time.monotonic())
            ready, _ = ray.wait(list(self._busy), timeout=left)
            if not ready:
                self._abandon()
                return
            yield from self._collect(ready[0], waiting)
            self._assign(waiting)

    def close(self) -> None:
        for actor in [*self._idle, *(actor for actor, _ in self._busy.values())]:
            ray.kill(actor)

    def _hire(self) -> None:
        """A new actor first runs an empty batch, so one that cannot be placed never holds work."""
        actor = self._actor.remote(*self._arguments)
        self._busy[actor.run.remote(())] = actor, ((), 0)

    def _assign(self, waiting: deque[Task[Call]]) -> None:
        while waiting and self._idle:
            actor, task = self._idle.pop(), waiting.popleft()
            self._busy[actor.run.remote(task[0])] = actor, task

    def _collect(self, result: Any, waiting: deque[Task[Call]]) -> Sequence[Answer]:
        actor, (batch, tries) = self._busy.pop(result)
        try:
            answered: Sequence[Answer] = ray.get(result)
        except RayError as error:
            self._failed_starts += not batch and isinstance(error, RayActorError)
            if self._failed_starts > ATTEMPTS * (len(self._busy) + len(self._idle) + 1):
                raise FreeRiderError(f"Ray's workers keep failing to start: {error}") from error
            ray.kill(actor)
            self._hire()
            if tries + 1 < ATTEMPTS:
                waiting.append((batch, tries + 1))
            elif len(batch) > 1:  # one of them kills its worker, and the rest should not suffer
                waiting.extend(((call,), tries) for call in batch)
            else:
                return [self._clients.failed(call, error) for call in batch]
            return []
        self._failed_starts = 0
        self._idle.append(actor)
        return answered

    def _abandon(self) -> None:
        for result, (actor, (batch, _)) in list(self._busy.items()):
            if batch:
                del self._busy[result]
                ray.kill(actor)
                self._hire()
