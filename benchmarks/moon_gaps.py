"""Suspects for two gaps: between MOON and plain SGD, and between our curve and the paper's."""

from contextlib import nullcontext
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np

from benchmarks import runs
from benchmarks.moon_weight import SEEDS, SMALL_PAPER, compared, last_quarter, play
from flwr_freerider.experiments import published
from flwr_freerider.experiments.moon import PAPER
from flwr_freerider.experiments.tables import Table, publish

AS_BUILT, FLOAT32, HEAD = VARIANTS = "As built", "Previous model in float32", "Projection head"
ALGORITHMS = "sgd", "moon"
WHOLE = "The paper's setting"
# A hundred rounds take an hour of one core, so only the two best starts go that far.
LAST_ROUNDS = dict(zip(range(70_000, 70_006), (100, 100, 10, 10, 10, 10), strict=True))


def accuracies(case: str, algorithm: str, seed: int, mnist: str) -> dict:
    if case == WHOLE:
        # The paper measures before a round's training, so the last round need not be played.
        config = PAPER.replace(rounds=LAST_ROUNDS[seed] - 1)
    else:
        config = SMALL_PAPER.replace(mu=1, projection_dim=256 if case == HEAD else 0)
    unrounded = patch("flwr_freerider.client.node._compact", np.copy)
    with unrounded if case == FLOAT32 else nullcontext():
        return play(config.replace(algorithm=algorithm, seed=seed), mnist)


def _variants(curves: dict[tuple, list[float]]) -> Table:
    rows = []
    for variant in VARIANTS:
        both = np.array([[curves[variant, name, seed] for seed in SEEDS] for name in ALGORITHMS])
        rows.append([variant, *compared(last_quarter(both))])
    return Table("MOON's change in points: mean (and range)", ["", "Plain SGD", "μ 1"], rows)


def _seeds(curves: dict[tuple, list[float]]) -> Table:
    rounds = [round for round in published.MOON if 1 < round <= max(LAST_ROUNDS.values())]
    rows = [["The paper", *(f"{published.MOON[round][0]:.2f}" for round in rounds)]]
    for seed in LAST_ROUNDS:
        before = dict(enumerate(curves[WHOLE, "sgd", seed], start=2))
        rows.append([f"Seed {seed}", *(f"{before[n]:.2f}" if n in before else "" for n in rounds)])
    return Table("Global accuracy by seed", ["Round", *map(str, rounds)], rows)


def main() -> None:
    given = runs.mnist_parser(__doc__, "moon-gaps").parse_args()
    jobs = [*product(VARIANTS, ALGORITHMS, SEEDS), *product([WHOLE], ["sgd"], LAST_ROUNDS)]
    done = runs.run_all(partial(accuracies, mnist=given.mnist), jobs, given)
    curves = {job: result["accuracy"] for job, result in zip(jobs, done, strict=True)}
    method = (
        "The first table has the paper's split with the MLP, 200 examples a client and 60 rounds. "
        f"It gives the test accuracy in percent over the last quarter, on {len(SEEDS)} seeds. The "
        "second has the paper's whole setting, with μ 0. A seed draws the first weights and the "
        "order of the batches, and leaves the split as it is."
    )
    publish(given.out, "MOON's gaps", method, [_variants(curves), _seeds(curves)])


if __name__ == "__main__":
    main()
