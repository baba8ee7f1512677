"""Hiding banned nodes from a strategy's sampling, without ever making it wait for them.

A strategy waits until it sees its minimum of nodes. So banned nodes fill any gap, and the guard
then drops the messages addressed to them.
"""

import random
import time
from collections.abc import Iterable

from flwr.app import Message, RecordDict
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.criterion import Criterion
from flwr.serverapp import Grid
from flwr.supercore.run import Run

PATIENCE = 0.9  # seconds, just under Flower's own polling interval


class GridWithout(Grid):
    def __init__(self, grid: Grid, banned: set[int], fewest: int) -> None:
        self._grid, self._banned, self._fewest = grid, banned, fewest
        self._since = time.monotonic()
        self._looks = 0

    def get_node_ids(self) -> list[int]:
        allowed = [node for node in self._grid.get_node_ids() if node not in self._banned]
        self._looks += 1
        # A strategy that keeps looking is waiting for a minimum that the guard does not know.
        waiting = self._looks > 2 and time.monotonic() - self._since > PATIENCE
        gap = len(self._banned) if waiting else max(0, self._fewest - len(allowed))
        return allowed + sorted(self._banned)[:gap]

    @property
    def run(self) -> Run:
        return self._grid.run

    def set_run(self, run: Run) -> None:
        self._grid.set_run(run)

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return self._grid.create_message(content, message_type, dst_node_id, group_id, ttl)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(self._allowed(messages))

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self._grid.send_and_receive(self._allowed(messages), timeout=timeout)

    def _allowed(self, messages: Iterable[Message]) -> list[Message]:
        return [message for message in messages if message.metadata.dst_node_id not in self._banned]


class ManagerWithout(ClientManager):
    def __init__(self, manager: ClientManager, banned_cids: set[str]) -> None:
        self._manager, self._banned = manager, banned_cids

    def all(self) -> dict[str, ClientProxy]:
        return {cid: proxy for cid, proxy in self._manager.all().items() if cid not in self._banned}

    def num_available(self) -> int:
        return len(self.all())

    def wait_for(self, num_clients: int, timeout: int = 86400) -> bool:
        gone = len(self._banned - self._manager.all().keys())
        return self._manager.wait_for(num_clients - gone, timeout)

    def sample(
        self,
        num_clients: int,
        min_num_clients: int | None = None,
        criterion: Criterion | None = None,
    ) -> list[ClientProxy]:
        self.wait_for(num_clients if min_num_clients is None else min_num_clients)
        eligible = [p for p in self.all().values() if criterion is None or criterion.select(p)]
        return random.sample(eligible, min(num_clients, len(eligible)))

    def register(self, client: ClientProxy) -> bool:
        return self._manager.register(client)

    def unregister(self, client: ClientProxy) -> None:
        self._manager.unregister(client)
