"""A Flower `Grid` over simulated nodes."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from itertools import chain, count
from typing import TYPE_CHECKING, Self

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from flwr_freerider.distributions import require_full_install
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.simulation import flower_internals
from flwr_freerider.simulation.clients import AppClients, Clients
from flwr_freerider.storage import State

if TYPE_CHECKING:
    from flwr.supercore.run import Run

    from flwr_freerider.simulation.workers import Workers

FIRST_NODE_ID = 100_000


class SimulationGrid(Grid):
    """Runs a ClientApp's nodes for any Message-API strategy. Use it in a `with` block.

    Args:
        client_app: Each node gets `partition-id` and `num-partitions`, as under `flwr run`.
        num_nodes: How many nodes there are.
        run_config: What the nodes find in `context.run_config`.
        workers: Ray actors; one for each core by default. 0 runs in this process, without Ray.
        ray_address: A Ray cluster to join, instead of starting a local one.
        gpu: Share the cluster's GPUs out among the workers.

    >>> with SimulationGrid(ClientApp(), num_nodes=2, workers=0) as grid:
    ...     grid.partitions
    {100000: 0, 100001: 1}
    """

    def __init__(
        self,
        client_app: ClientApp | Clients,
        num_nodes: int,
        *,
        run_config: Mapping[str, bool | int | float | str] | None = None,
        workers: int | None = None,
        ray_address: str | None = None,
        gpu: bool = False,
    ) -> None:
        require_full_install("SimulationGrid")
        if workers is not None and workers < 0:
            raise FreeRiderError("workers must not be negative")
        if workers == 0 and ray_address:
            raise FreeRiderError("with 0 workers Ray is not used, so a Ray address cannot be")
        self._run = flower_internals.start_run()
        self._clients = client_app if isinstance(client_app, Clients) else AppClients(client_app)
        self._worker_count, self._ray_address, self._gpu = workers, ray_address, gpu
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
        self._workers: Workers | None = None
        self._open = ExitStack()
        self._message_ids = count(1)
        self._unclaimed: dict[str, Message] = {}

    def __enter__(self) -> Self:
        if self._worker_count != 0:
            from flwr_freerider.simulation.cluster import ray_session

            with ExitStack() as stack:
                count = stack.enter_context(ray_session(self._worker_count, self._ray_address))
                from flwr_freerider.simulation.workers import Workers

                local = not self._ray_address
                self._workers = Workers(self._clients, count, gpu=self._gpu, local=local)
                stack.callback(self._workers.close)
                self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._workers = None
        self._open.close()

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
        if self._worker_count != 0 and self._workers is None:
            raise FreeRiderError("use SimulationGrid in a `with` block, which starts and stops Ray")
        calls = [(message, self._contexts[message.metadata.dst_node_id]) for message in messages]
        for message, _ in calls:
            flower_internals.set_message_id(message, str(next(self._message_ids)))
        batches = self._clients.batches(calls)
        if self._workers:
            answered = self._workers.run(batches, timeout)
        else:
            answered = chain.from_iterable(map(self._clients.run, batches))
        replies = []
        for reply, context in answered:
            self._contexts[context.node_id].state = context.state
            replies.append(reply)
        return sorted(replies, key=lambda reply: int(reply.metadata.reply_to_message_id or 0))

    def state(self) -> State:
        contexts = self._contexts.items()
        return {str(node): flower_internals.pack(c.state) for node, c in contexts if c.state}

    def restore(self, state: State) -> None:
        for node, packed in state.items():
            self._contexts[int(node)].state = flower_internals.unpack(packed)
