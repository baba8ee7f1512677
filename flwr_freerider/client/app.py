"""The ClientApp. A node's data and role come from its own configuration."""

from collections.abc import Iterator
from contextlib import contextmanager
from logging import ERROR
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict, UserConfig
from flwr.clientapp import ClientApp
from flwr.common import log

from flwr_freerider.client.riders.mod import feigned
from flwr_freerider.config import RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.strategies.records import to_record
from flwr_freerider.task.encoding import PrivateError
from flwr_freerider.task.orders import REPORT, Orders
from flwr_freerider.task.saved import SavedTask

if TYPE_CHECKING:  # it loads PyTorch
    from flwr_freerider.client.node import Stack

app = ClientApp()


@app.query()
def introduce(message: Message, context: Context) -> Message:
    """Tell a simulation's server which partition this is, so that it can score the verdicts."""
    _check_device(context)
    place = {key: context.node_config[key] for key in ("partition-id", "num-partitions")}
    return Message(RecordDict({"place": ConfigRecord(dict(place))}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    # A real node starts a process for each message, so torch is imported only when it is needed.
    from flwr_freerider.client.node import Node, Turn, answer
    from flwr_freerider.client.trainers import trainer_for_one
    from flwr_freerider.task.datasets import dataset_of, load_site
    from flwr_freerider.task.partitions import share_out

    _check_device(context)
    own = context.node_config
    index, total = (context.node_id, 1) if "data" in own else _partition(own)
    config = RunConfig.parse(
        {
            **context.run_config,
            "clients": total,
            **({"free-riders": 0} if context.run_config.get("deployment") else {}),
            **({"algorithm": own["algorithm"]} if "algorithm" in own else {}),
        }
    )
    orders = Orders.read(message.content)
    if "data" in own:
        with _keeping_cells_at_the_site():
            dataset = load_site(
                str(own["data"]),
                config.label,
                orders.encoding,
                orders.input_shape,
                config.differing_columns,
            )
        rows = np.arange(len(dataset.train))
    else:
        saved = SavedTask(encoding=orders.encoding)
        dataset = dataset_of(config, saved)
        rows = share_out(config, saved)[index]
    attack = str(own["attack"]) if "attack" in own else config.riders().get(index)
    node = Node(config, index, dataset, rows, attack)
    turns = {context.node_id: Turn(node, orders, context.state)}
    stacks, errors = answer(turns, trainer_for_one(config))
    if errors:
        return feigned(errors[context.node_id], message)
    return Message(_content(stacks[0]), reply_to=message)


def _content(reply: "Stack") -> RecordDict:
    """Of a stack of one."""
    arrays = to_record({key: array[0, ...] for key, array in reply.weights.items()})
    metrics = MetricRecord({name: values.item() for name, values in reply.metrics.items()})
    content = RecordDict({"arrays": arrays, "metrics": metrics})
    if reply.reports:
        content[REPORT] = ConfigRecord({"counts": reply.reports[0].tobytes()})
    return content


@contextmanager
def _keeping_cells_at_the_site() -> Iterator[None]:
    """An error's text goes to the server, which stores it."""
    try:
        yield
    except PrivateError as error:
        log(ERROR, "%s", error)
        raise FreeRiderError(f"{error.cause} (the site's own log has the rest)") from None
    except FreeRiderError:
        raise
    except Exception as error:  # a library's message may quote a cell, or the name of a file
        log(ERROR, "%s", error)
        raise FreeRiderError(f"{type(error).__name__} in reading this site's data") from None


def _check_device(context: Context) -> None:
    if context.run_config.get("device") != "cuda":
        return
    import torch

    if not torch.cuda.is_available():
        raise FreeRiderError(
            "device is cuda, but PyTorch finds no GPU on this node. Flower's simulation hides GPUs "
            "unless --federation-config has a share for each client: client-resources-num-gpus=0.25"
        )


def _partition(node_config: UserConfig) -> tuple[int, int]:
    index, total = node_config.get("partition-id"), node_config.get("num-partitions")
    if not (isinstance(index, int) and isinstance(total, int) and 0 <= index < total):
        raise FreeRiderError(
            'a node needs data="PATH" in its node config, or whole numbers with 0 <= partition-id '
            f"< num-partitions; it has partition-id={index!r} and num-partitions={total!r}"
        )
    return index, total
