"""Short guarded runs, on either device, with a gang of riders."""

import logging
import tempfile
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks import gpt
from flwr_freerider.config import RunConfig
from flwr_freerider.report.snapshot import Report
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.built_in import BuiltInClients, BuiltInNodes

HONEST, ROUNDS, IMAGES = 7, 8, 40
FIRST_SEED = 91_000  # nothing was tuned on these
GANGS = ["uniform,linear,delta,advanced,mimic", "cleaned,pruned,bent,spectral"]
ADAM = {"optimizer": "adam", "learning_rate": 0.001}
SMALL = {
    "MLP": {},
    "CNN": {"model": "cnn"},
    "CNN with BatchNorm and dropout, Adam": ADAM | {"model": "cnn-bn"},
    "MOON, two classes a client": {"model": "moon-cnn", "algorithm": "moon", "partition": "shards"},
}
GPT = "GPT, AdamW"
LARGE = {
    "ResNet-18, IID, SGD": {"model": "resnet18"},
    GPT: ADAM,
}
SETTINGS = SMALL | LARGE
METHOD = (
    f"Each setting has {len(GANGS)} runs of {ROUNDS} rounds, with {HONEST} honest clients and 4 or "
    f"5 riders. Clients have {IMAGES} MNIST images on average."
)


def guarded(setting: str, gang: int, device: str, mnist: str) -> dict:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    riders = len(GANGS[gang].split(","))
    config = RunConfig(
        **SETTINGS[setting],
        dataset="mnist",
        data_dir=mnist,
        device=device,
        attack=GANGS[gang],
        free_riders=riders,
        clients=HONEST + riders,
        samples_per_client=IMAGES,
        rounds=ROUNDS,
        seed=FIRST_SEED + len(GANGS) * list(SETTINGS).index(setting) + gang,
    )
    with threadpool_limits(1), tempfile.TemporaryDirectory() as pool:
        play = gpt.federate if setting == GPT else federate
        report, attacks, accuracy = play(config, Path(pool))
    convictions: dict[int, int] = {}
    for entry in report.entries():
        if entry.status == "missing":
            raise RuntimeError(f"a client failed in round {entry.round}: {entry.reason}")
        if entry.convicted:
            convictions.setdefault(entry.node_id, entry.round)
    clients = [
        {"role": attacks.get(node, "honest"), "standing": standing, "round": convictions.get(node)}
        for node, standing in sorted(report.standings.items())
    ]
    reasons = [reason for node, reason in report.verdicts.items() if node not in attacks]
    return {"device": device, "clients": clients, "accuracy": accuracy, "false_verdicts": reasons}


def federate(config: RunConfig, pool: Path) -> tuple[Report, dict[int, str], float]:
    federation = Federation(config)
    nodes = BuiltInNodes(BuiltInClients(config))
    federation.enrol(nodes.partitions)
    federation.pool = pool if config.collude else None
    for round in range(1, config.rounds + 1):
        federation.play_round(nodes, evaluate=round == config.rounds)
    return federation.guard.report, federation.true_riders, federation.history[-1]["accuracy"]
