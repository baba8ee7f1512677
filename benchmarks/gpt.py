"""A small GPT-2 that learns Python's standard library byte by byte, as a Flower app of its own."""

import sysconfig
from pathlib import Path

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from flwr_freerider import FreeRiderGuard, SimulationGrid, free_rider_mod
from flwr_freerider.attacks import ATTACKS
from flwr_freerider.attacks.shirking import OtherData
from flwr_freerider.config import RunConfig
from flwr_freerider.report.snapshot import Report

BYTES, LENGTH, BATCH, STEPS = 256, 128, 8, 5


def build() -> torch.nn.Module:
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_positions": LENGTH, "n_embd": 256, "n_layer": 4, "n_head": 4}
    return GPT2LMHeadModel(GPT2Config(vocab_size=BYTES, bos_token_id=0, eos_token_id=0, **sizes))


def passages(shares: int) -> list[np.ndarray]:
    """Each share has modules of its own."""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = [b"".join(map(Path.read_bytes, modules[first::shares])) for first in range(shares)]
    return [
        np.frombuffer(text, np.uint8, len(text) // LENGTH * LENGTH).reshape(-1, LENGTH)
        for text in texts
    ]


def federate(config: RunConfig, pool: Path) -> tuple[Report, dict[int, str], float]:
    """The guard's report, each rider's attack by node, and the accuracy on unseen modules."""
    torch.manual_seed(config.seed)
    model, riders = build().to(config.device), config.riders()
    *shares, unseen = passages(config.clients + 1)
    mods = []
    for index, attack in riders.items():
        if isinstance(rider := ATTACKS[attack], OtherData):
            own, rng = shares[index], np.random.default_rng([config.seed, index])
            shares[index], _ = rider.data(own, own[:, 0], BYTES, rng)
        else:
            folder = pool if config.collude else None
            mods.append(free_rider_mod(attack, partitions=[index], pool=folder, seed=config.seed))
    app = ClientApp(mods=mods)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        text = torch.tensor(shares[context.node_config["partition-id"]]).long()
        text = text[torch.randperm(len(text))[: BATCH * STEPS]].to(config.device)
        optimizer = torch.optim.AdamW(model.train().parameters(), config.learning_rate)
        for batch in text.split(BATCH):
            optimizer.zero_grad()
            model(batch, labels=batch).loss.backward()
            optimizer.step()
        metrics = MetricRecord({"num-examples": BATCH * STEPS})
        content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
        return Message(content, reply_to=message)

    guard = FreeRiderGuard(FedAvg(fraction_evaluate=0), seed=config.seed)
    with SimulationGrid(app, config.clients, workers=0) as grid:
        result = guard.start(grid, ArrayRecord(model.state_dict()), num_rounds=config.rounds)
    model.load_state_dict(result.arrays.to_torch_state_dict())
    text = torch.tensor(unseen[:256], device=config.device).long()
    with torch.no_grad():
        right = model.eval()(text).logits.argmax(dim=-1)[:, :-1] == text[:, 1:]
    attacks = {node: riders[index] for node, index in grid.partitions.items() if index in riders}
    return guard.report, attacks, right.float().mean().item()
