"""Plain FedAvg and a plain PyTorch loop, with no detection, checkpoint or timed evaluation."""

import json
import time
from functools import cache

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

server = ServerApp()
client = ClientApp()


def mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))


@cache
def load(path: str) -> tuple[torch.Tensor, torch.Tensor]:
    with np.load(path) as file:
        return torch.from_numpy(file["x"]), torch.from_numpy(file["y"])


@client.train()
def train(message: Message, context: Context) -> Message:
    own = slice(context.node_config["partition-id"], None, context.node_config["num-partitions"])
    x, y = (part[own] for part in load(context.run_config["data"]))
    model = mlp()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    for rows in torch.randperm(len(y)).split(10):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(y)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


def accuracy(arrays: ArrayRecord, path: str) -> float:
    model = mlp()
    model.load_state_dict(arrays.to_torch_state_dict())
    with np.load(path) as file:
        guesses = model(torch.from_numpy(file["test_x"])).argmax(dim=1).numpy()
        return float(np.mean(guesses == file["test_y"]))


@server.main()
def main(grid: Grid, context: Context) -> None:
    clients, ends = int(context.run_config["clients"]), []
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    result = strategy.start(
        grid,
        ArrayRecord(mlp().state_dict()),
        num_rounds=int(context.run_config["rounds"]),
        evaluate_fn=lambda *_: ends.append(time.perf_counter()),
    )
    score = accuracy(result.arrays, context.run_config["data"])
    print("Summary:", json.dumps({"round_seconds": np.diff(ends).tolist(), "accuracy": score}))
