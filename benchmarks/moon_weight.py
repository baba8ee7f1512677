"""MOON against plain SGD on skewed data, by the weight μ of its contrastive loss."""

import logging
from functools import partial
from itertools import product

import numpy as np

from benchmarks import runs
from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.moon import PAPER
from flwr_freerider.experiments.tables import Table, publish
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.built_in import BuiltInClients, BuiltInNodes

SEEDS = range(70_000, 70_003)  # the default μ was chosen on seed 1
WEIGHTS = (0, 0.01, 0.1, 1, 5)
HONEST = RunConfig(free_riders=0, detector="none", rounds=60)
SMALL_PAPER = PAPER.replace(
    model="mlp", learning_rate=HONEST.learning_rate, samples_per_client=200, rounds=60
)
SETTINGS = {
    "Digits, two classes a client": HONEST.replace(partition="shards"),
    "Digits, Dirichlet 0.1": HONEST.replace(partition="dirichlet", dirichlet_alpha=0.1),
    "The paper's split of MNIST, 200 examples a client": SMALL_PAPER,
    "Like MOON's authors'": HONEST.replace(
        partition="dirichlet",
        dirichlet_alpha=0.5,
        model="cnn",
        projection_dim=256,
        optimizer="momentum",
        learning_rate=0.01,
        batch_size=64,
        epochs=10,
        rounds=20,
    ),
}


def accuracies(setting: str, mu: float, seed: int, mnist: str) -> dict:
    config = SETTINGS[setting].replace(algorithm="moon" if mu else "sgd", mu=mu, seed=seed)
    return play(config, mnist)


def play(config: RunConfig, mnist: str) -> dict:
    """The test accuracy in percent after each round."""
    logging.getLogger("flwr").setLevel(logging.ERROR)
    config = config.replace(data_dir=mnist * (config.dataset != "digits"))
    federation = Federation(config)
    nodes = BuiltInNodes(BuiltInClients(config))
    federation.enrol(nodes.partitions)
    for _ in range(config.rounds):
        federation.play_round(nodes)
    return {"accuracy": [round(100 * row["accuracy"], 2) for row in federation.history]}


def last_quarter(curves: np.ndarray) -> np.ndarray:
    return curves[..., -curves.shape[-1] // 4 :]


def compared(late: np.ndarray) -> list[str]:
    """Plain SGD's accuracy, then each other run's change. The axes are run, seed and round."""
    plain, *others = late.mean(axis=-1)
    changes = [own - plain for own in others]
    cells = [f"{one.mean():+.2f} ({one.min():+.2f} to {one.max():+.2f})" for one in changes]
    return [f"{plain.mean():.2f}", *cells]


def main() -> None:
    given = runs.mnist_parser(__doc__, "moon-weight").parse_args()
    jobs = list(product(SETTINGS, WEIGHTS, SEEDS))
    done = iter(runs.run_all(partial(accuracies, mnist=given.mnist), jobs, given))
    ends, falls = [], []
    for setting in SETTINGS:
        curves = np.array([[next(done)["accuracy"] for _ in SEEDS] for _ in WEIGHTS])
        late = last_quarter(curves)
        ends.append([setting, *compared(late)])
        falls.append([setting, *(f"{-np.diff(own).min():.1f}" for own in late)])
    method = (
        f"Test accuracy in percent over the last quarter of the rounds, on {len(SEEDS)} seeds. The "
        "first three settings have the MLP, the default learning rate and 60 rounds. The last has "
        "the digits, Dirichlet 0.5, the CNN with a projection head of 256, momentum, batches of "
        "64, 10 local epochs and 20 rounds, without weight decay. μ 0 is plain SGD."
    )
    headings = ["", *(f"μ {mu:g}" for mu in WEIGHTS)]
    tables = [
        Table("Accuracy, and its change in points: mean (and range)", headings, ends),
        Table("Largest fall from one round to the next, in points", headings, falls),
    ]
    publish(given.out, "The weight of MOON's loss", method, tables)


if __name__ == "__main__":
    main()
