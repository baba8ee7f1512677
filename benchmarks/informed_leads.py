"""Two candidate tests against informed riders, which the detector leaves out, and why.

Outside: the share of an update's energy that lies outside the row space of the last global step.
Push-back: marks are put along the step's strongest input directions, where the loss curves most,
and z says how firmly an update undoes them. Both are read on the MLP's first layer.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from flwr_freerider.client.job import Job
from flwr_freerider.client.riders import ATTACKS
from flwr_freerider.client.riders.base import View, rms
from flwr_freerider.client.riders.informed import Mimic
from flwr_freerider.client.stacked import train_stacked
from flwr_freerider.config import RunConfig
from flwr_freerider.detection.weights import Weights
from flwr_freerider.experiments.tables import Table
from flwr_freerider.task.datasets import load_dataset
from flwr_freerider.task.models import Architecture
from flwr_freerider.task.partitions import share_out

LAYER, DIRECTIONS, MARK_SHARE = "1.weight", 8, 0.2
RIDERS = {"cleaned": ATTACKS["cleaned"], "mimic, outside=0": Mimic(outside=0), "mimic": Mimic()}
HONEST = {"IID": {}, "Dirichlet 0.1": {"partition": "dirichlet"}}
HONEST["IID, a tenth of the learning rate"] = {"learning_rate": 0.002}


def updates(config: RunConfig) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Who made an update, the update, the step that clients saw, and the marks."""
    dataset, rng = load_dataset(config.dataset, config.data_dir), np.random.default_rng(config.seed)
    architecture = Architecture(config.model, dataset.input_shape, dataset.classes)
    model = architecture.initial_weights(config.seed)
    jobs = [
        Job(config, architecture, model, dataset.train[rows], None, client, 0)
        for client, rows in enumerate(share_out(config))
    ]
    marks, before = np.zeros_like(model[LAYER]), None
    for round in range(1, config.rounds + 1):
        sent = model | {LAYER: model[LAYER] + marks}
        outcomes = train_stacked([replace(job, weights=sent, round=round) for job in jobs])
        if before:
            step = sent[LAYER] - before[LAYER]
            forged = _forgeries(View(round, sent, [before, sent], rms(step), rng))
            for who, reply in [*(("honest", one.weights) for one in outcomes), *forged.items()]:
                yield who, reply[LAYER] - sent[LAYER], step, marks
        moved = {k: np.mean([one.weights[k] for one in outcomes], axis=0) - sent[k] for k in sent}
        model, before = {key: model[key] + moved[key] for key in model}, sent
        strongest = np.linalg.svd(moved[LAYER], full_matrices=False).Vh[:DIRECTIONS]
        marks = rng.standard_normal((len(marks), DIRECTIONS), np.float32) @ strongest
        marks *= MARK_SHARE * rms(moved[LAYER]) / rms(marks)


def _forgeries(view: View) -> dict[str, Weights]:
    forged = {name: rider.forge(view) for name, rider in RIDERS.items()}
    backwards = {key: forged["mimic"][key] - step for key, step in view.step().items()}
    return forged | {"mimic minus the step": backwards}


def outside(update: np.ndarray, step: np.ndarray) -> float:
    rows = np.linalg.qr(step.T).Q
    return max(0, 100 * (1 - (rms(update @ rows @ rows.T) / rms(update)) ** 2))


def push_back(update: np.ndarray, marks: np.ndarray) -> float:
    """Standard normal for an update that ignores the marks."""
    along = update @ np.linalg.svd(marks, full_matrices=False).Vh[:DIRECTIONS].T
    spread = np.linalg.norm(along) * np.linalg.norm(marks) / np.sqrt(along.size)
    return float(-np.vdot(update, marks) / spread)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", default="", help="folder of IDX files; empty downloads them")
    common = RunConfig(dataset="mnist", data_dir=parser.parse_args().mnist, seed=70_000)
    scores = defaultdict(list)
    for name, setting in HONEST.items():
        config = common.replace(samples_per_client=100, dirichlet_alpha=0.1, **setting)
        for who, update, step, marks in updates(config):
            label = f"honest, {name}" if who == "honest" else who
            scores[label].append((outside(update, step), push_back(update, marks)))
    rows = [
        [who, *("{:.1f} ({:.1f} to {:.1f})".format(*spread) for spread in spreads.T)]
        for who, found in sorted(scores.items(), key=lambda item: "honest" not in item[0])
        for spreads in [np.percentile(found, [50, 0, 100], axis=0)]
    ]
    print(Table("Median and range", ["Update", "Outside, %", "Push-back, z"], rows).markdown())


if __name__ == "__main__":
    main()
