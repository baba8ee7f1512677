"""A Flower `Grid` over simulated nodes."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import TYPE_CHECKING, Self

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from flwr_freerider.distributions import require_full_install
from flwr_freerider.simulation import flower_internals
from flwr_freerider.simulation.apps import AppClients
from flwr_freerider.simulation.pool import FIRST_NODE_ID, Pool

if TYPE_CHECKING:
    from flwr.supercore.run import Run


class SimulationGrid(Grid):
    """Runs a ClientApp's nodes for any Message-API strategy. Use it in a `with` block.

    Args:
        client_app: Each node gets `partition-id` and `num-partitions`, as under `flwr run`.
        num_nodes: How many nodes there are.
        run_config: What the nodes find in `context.run_config`.
        workers: Ray actors; one for each core by default. 0 runs in this process, without Ray.
        ray_address: A Ray cluster to join, instead of starting a local one.
        gpu: Share the cluster's GPUs out among the workers.

    Examples:
        >>> with SimulationGrid(ClientApp(), num_nodes=2, workers=0) as grid:
        ...     grid.partitions
        {100000: 0, 100001: 1}
    """

    def __init__(
        self,
        client_app: ClientApp,
        num_nodes: int,
        *,
        run_config: Mapping[str, bool | int | float | str] | None = None,
        workers: int | None = None,
        ray_address: str | None = None,
        gpu: bool = False,
    ) -> None:
        require_full_install("SimulationGrid")
        self._pool = Pool(AppClients(client_app), workers, ray_address, gpu=gpu)
        self._run = flower_internals.start_run()
        self.partitions = {FIRST_NODE_ID + index: index for index in range(num_nodes)}
        shared = dict(run_config or {})
        self._contexts = {
            node: Context(
                self._run.run_id,
                node,
                {"partition-id": index, "num-partitions": num_nodes},
                RecordDict(),
                shared,
            )
            for node, index in self.partitions.items()
        }
        self._message_ids = count(1)
        self._unclaimed: dict[str, Message] = {}

    def __enter__(self) -> Self:
        self._pool.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.__exit__()

    @property
    def run(self) -> "Run":
        return self._run

    def set_run(self, run: "Run") -> None:
        self._run = run

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        replies = self.send_and_receive(messages)
        self._unclaimed |= {reply.metadata.reply_to_message_id: reply for reply in replies}
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._unclaimed.pop(key) for key in message_ids if key in self._unclaimed]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """Replies come in the order of their messages. Only Ray's workers can be timed out."""
        calls = [(message, self._contexts[message.metadata.dst_node_id]) for message in messages]
        for message, _ in calls:
            flower_internals.set_message_id(message, str(next(self._message_ids)))
        replies = []
        for reply, context in self._pool.run(calls, timeout):
            self._contexts[context.node_id].state = context.state
            replies.append(reply)
        return sorted(replies, key=lambda reply: int(reply.metadata.reply_to_message_id or 0))
