"""The work of baseline_app on Apple's pfl-research. Start it with torchrun, one process a core.

It runs in pfl's own environment, so it imports nothing from this project.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.pytorch import PyTorchTensorDataset
from pfl.data.sampling import MinimizeReuseUserSampler
from pfl.hyperparam import NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from torch import nn


class Mlp(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))

    def loss(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self(x), y)

    def metrics(self, x: torch.Tensor, y: torch.Tensor) -> dict[str, object]:
        """pfl always evaluates its clients in the first round, which is not timed."""
        return {}


class Stopwatch(TrainingProcessCallback):
    def __init__(self) -> None:
        self.ends = [time.perf_counter()]

    def after_central_iteration(
        self, aggregate_metrics: Metrics, model: PyTorchModel, central_iteration: int
    ) -> tuple[bool, Metrics]:
        self.ends.append(time.perf_counter())
        return False, Metrics()


def federated(x: torch.Tensor, y: torch.Tensor, clients: int) -> FederatedDataset:
    """The data sets are made once, so that pfl can reuse their batches."""
    shares = [
        PyTorchTensorDataset((x[first::clients].contiguous(), y[first::clients].contiguous()))
        for first in range(clients)
    ]
    return FederatedDataset(shares.__getitem__, MinimizeReuseUserSampler(range(clients)))


def train(network: Mlp, data: FederatedDataset, clients: int, rounds: int) -> list[float]:
    """Return each round's seconds. The shares are equal, so the average needs no weights."""
    stopwatch = Stopwatch()
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=rounds,
            evaluation_frequency=rounds,
            train_cohort_size=clients,
            val_cohort_size=None,
        ),
        SimulatedBackend(training_data=data, val_data=None),
        PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1)),
        NNTrainHyperParams(local_num_epochs=1, local_learning_rate=0.02, local_batch_size=10),
        callbacks=[stopwatch],
        send_metrics_to_platform=False,
    )
    return np.diff(stopwatch.ends).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=".npz with x, y, test_x and test_y")
    parser.add_argument("summary", type=Path, help="JSON file to write")
    parser.add_argument("clients", type=int)
    parser.add_argument("rounds", type=int)
    given = parser.parse_args()
    # Every process must start from the same model, since only updates are exchanged.
    torch.manual_seed(0)
    with np.load(given.data) as file:
        x, y, test_x, test_y = (torch.from_numpy(file[k]) for k in ("x", "y", "test_x", "test_y"))
    network = Mlp()
    seconds = train(network, federated(x, y, given.clients), given.clients, given.rounds)
    if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0:
        accuracy = (network(test_x).argmax(dim=1) == test_y).float().mean().item()
        given.summary.write_text(json.dumps({"round_seconds": seconds, "accuracy": accuracy}))


if __name__ == "__main__":
    main()
