"""The ClientApp. A node's data and role come from its own configuration."""

import numpy as np
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from flwr_freerider.config import RunConfig

app = ClientApp()


@app.query()
def introduce(message: Message, context: Context) -> Message:
    """Tell a simulation's server which partition this is, so that it can score the verdicts."""
    place = {key: context.node_config[key] for key in ("partition-id", "num-partitions")}
    return Message(RecordDict({"place": ConfigRecord(dict(place))}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    # A real node starts a process for each message, so torch is imported only when it is needed.
    from flwr_freerider.client.node import Node, answer
    from flwr_freerider.client.plain import train_each
    from flwr_freerider.task.datasets import load_dataset
    from flwr_freerider.task.partitions import share_out

    own = context.node_config
    config = RunConfig.parse(
        {
            **context.run_config,
            "clients": own.get("num-partitions", 1),
            **({"free-riders": 0} if context.run_config.get("deployment") else {}),
            **({"algorithm": own["algorithm"]} if "algorithm" in own else {}),
        }
    )
    index = int(own.get("partition-id", context.node_id))
    if "data" in own:
        dataset = load_dataset(str(own["data"]), classes=config.classes)
        rows = np.arange(len(dataset.train))
    else:
        dataset = load_dataset(config.dataset, config.data_dir, config.classes)
        rows = share_out(config)[int(own["partition-id"])]
    attack = str(own["attack"]) if "attack" in own else config.riders().get(index)
    node = Node(config, index, dataset, rows, attack)
    return answer([node], [message], [context.state], train_each)[0]
