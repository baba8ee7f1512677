"""What each check, and each test within one, earns: the same rounds, judged with it and without."""

import tempfile
from contextlib import nullcontext
from functools import partial
from itertools import product
from unittest.mock import patch

from benchmarks import runs
from benchmarks.strangers import scikit
from benchmarks.strangers.project import FAMILIES, Project
from flwr_freerider import Rider, Standing, free_rider_mod
from flwr_freerider.attacks import FORGERIES
from flwr_freerider.detection.default import DefaultDetector, Settings
from flwr_freerider.experiments.panel import Panel
from flwr_freerider.experiments.tables import Table, publish

FIRST_SEED = 4_000_000  # nothing was tuned on these
CLIENTS, RIDERS = 10, 2
MODELS = {  # and their rounds
    "MLP": (partial(scikit.Mlp, features=60, hidden=(32, 24)), 14),
    "linear": (partial(scikit.Sgd, features=30, loss="log_loss"), 30),
}
# What is left out: a check by its name, or a test by what is put in its place
PARTS = {
    "nothing": None,
    "replay": None,
    "copied: constants": ("copied.constants", lambda *_: ()),
    "copied: own updates": ("copied.own_updates", lambda *_: ()),
    "copied: twins": ("copied.twins", lambda *_: ()),
    "unstructured: random weights": ("unstructured.random_weights.find", lambda *_: ()),
    "unstructured: noise": ("unstructured.noise.find", lambda *_, **__: ()),
    "unstructured: direction": ("unstructured.direction.find", lambda *_: ()),
    "unstructured: persistence": ("unstructured.persistence.find", lambda *_: ()),
    "silence": None,
    "work": None,
    "work: alignment": ("work.alignment.find", lambda *_: ()),
    "delta-dagmm": None,
}
COUNTS = ("named", "unproven", "flagged")


class OlderStep(Rider):
    """No built-in attack replays a step other than the last."""

    def forge(self, view):
        step, sizes = view.step(ago=1), view.step_sizes()
        return view.plus({k: v + 0.3 * sizes[k] * view.noise(v) for k, v in step.items()})


class Without(DefaultDetector):
    def __init__(self, part):
        super().__init__(Settings(min_examples=1), without=[part])
        self._swap = PARTS[part]

    def inspect(self, updates):
        name, stand_in = self._swap or ("", None)
        with patch(f"flwr_freerider.detection.checks.{name}", stand_in) if name else nullcontext():
            return super().inspect(updates)


def watch(model: str, attack: str, seed: int) -> dict:
    family, rounds = MODELS.get(model) or (FAMILIES[model], 14)
    project = Project(seed, CLIENTS, rounds, examples=100, inequality=0.3, skew=seed % 2)
    panel = Panel({part: Without(part) for part in PARTS})
    with tempfile.TemporaryDirectory() as pool:
        rider = OlderStep() if attack == "older-step" else attack
        options = {
            "partitions": range(RIDERS),
            "seed": seed,
            "pool": pool if attack == "twin" else None,
        }
        mods = [free_rider_mod(rider, **options)] if attack else []
        _, partitions = project.run(family, mods, detector=panel)
    riders = {node for node, place in partitions.items() if attack and place < RIDERS}

    def counts(watcher, nodes):
        return {
            "named": len(watcher.named()[-1] & nodes),
            "unproven": len(watcher.having(Standing.UNPROVEN)[-1] & nodes),
            "flagged": sum(len(flagged & nodes) for flagged in watcher.flagged),
        }

    groups = {"riders": riders, "honest": partitions.keys() - riders}
    return {
        who: {part: counts(watcher, nodes) for part, watcher in panel.watchers.items()}
        for who, nodes in groups.items()
    }


def row(part: str, results: list[dict]) -> list[object]:
    def named(result: dict, part: str) -> tuple[int, int]:
        own = result["riders"][part]
        return own["named"], own["named"] + own["unproven"]

    lost = {one["job"][1] for one in results if named(one, part) < named(one, "nothing")}
    totals = product(("riders", "honest"), COUNTS)
    cells = [f"{sum(one[who][part][key] for one in results):,}" for who, key in totals]
    return [part, *cells, ", ".join(sorted(lost))]


def main() -> None:
    given = runs.parser(__doc__, "ablation").parse_args()
    ridden = list(product(MODELS, [*FORGERIES, "older-step", "repeat", "twin"]))
    honest = [(family, "") for family in FAMILIES if "million" not in family]
    jobs = [(*job, seed) for seed, job in enumerate(ridden + honest, FIRST_SEED)]
    results = runs.run_all(watch, jobs, given)
    riders = RIDERS * len(ridden)
    method = (
        f"{len(ridden)} federations of {CLIENTS} clients with {RIDERS} riders each, on a "
        f"scikit-learn MLP and a linear model, and one honest federation of each of {len(honest)} "
        f"families: {riders} riders and {CLIENTS * len(jobs) - riders} honest clients. Every "
        "variant judges the same rounds, and only the whole detector acts."
    )
    headings = ["Left out", "Riders named", "Unproven", "Replies flagged"]
    headings += ["Honest named", "Unproven", "Replies flagged", "Attacks that fare better"]
    table = Table("Without each part", headings, [row(part, results) for part in PARTS])
    publish(given.out, "Ablation", method, [table])


if __name__ == "__main__":
    main()
