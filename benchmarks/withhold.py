"""What each attack takes under exclude, ban and withhold, as a share of the accuracy gained."""

import logging
import tempfile
from collections import defaultdict
from functools import partial
from itertools import count, product
from pathlib import Path
from statistics import mean, median

from benchmarks import runs
from flwr_freerider.attacks import ATTACKS, FORGERIES
from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.tables import Table, publish
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.built_in import BuiltInClients, BuiltInNodes
from flwr_freerider.strategies.records import to_weights
from flwr_freerider.task.models import accuracy

FIRST_SEED = 8_100_000  # nothing was tuned on these
ACTIONS = ("exclude", "ban", "withhold")
NEVER_TRAIN = [*FORGERIES, "failing", "latecomer"]
OTHERS = [*(name for name in ATTACKS if name not in NEVER_TRAIN), "lazy@share=0.075"]
SETTINGS = list(product(("linear", "mlp", "cnn"), ("iid", "dirichlet")))
ROUNDS, EXAMPLES, TESTED = 12, 40, 500


class WatchedNodes(BuiltInNodes):
    """It keeps the models that each node is sent."""

    def __init__(self, config: RunConfig) -> None:
        super().__init__(BuiltInClients(config))
        self.sent = defaultdict(list)

    def train(self, orders, timeout):
        for node, own in orders.items():
            self.sent[node].append(own.weights)
        return super().train(orders, timeout)


def play(
    action: str, attack: str, clients: int, model: str, partition: str, seed: int, mnist: str
) -> dict:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    riders = {4: 1, 10: 3}.get(clients) or len(attack.split(","))
    data = {"dataset": "mnist", "data_dir": mnist, "partition": partition, "dirichlet_alpha": 0.3}
    sizes = {"clients": clients, "samples_per_client": EXAMPLES, "rounds": ROUNDS}
    riding = {"attack": attack, "free_riders": riders, "action": action, "seed": seed}
    config = RunConfig.parse(data | sizes | riding | {"model": model, "learning_rate": 0.05})
    federation, nodes = Federation(config), WatchedNodes(config)
    federation.enrol(nodes.partitions)
    test, scores = federation.dataset.test[:TESTED], {}

    def score(weights) -> float:
        key = next(iter(weights.values())).tobytes()
        if key not in scores:
            scores[key] = accuracy(federation.architecture, weights, test, "cpu")
        return scores[key]

    first = score(federation.weights)
    with tempfile.TemporaryDirectory() as pool:
        federation.pool = Path(pool) if config.collude else None
        for _ in range(ROUNDS):
            federation.play_round(nodes, evaluate=False)
    last, report, loot = score(federation.weights), federation.guard.report, []
    for node, name in federation.true_riders.items():
        earned = [to_weights(federation.guard.earned(node))] if action == "withhold" else []
        best = max(map(score, nodes.sent[node] + earned))
        loot.append([name, min(1, (best - first) / (last - first))])
    honest = nodes.partitions.keys() - federation.true_riders.keys()
    return {
        "accuracy": last,
        "loot": loot,
        "named": len(report.free_riders - honest),
        "honest": len(honest),
        "honest_named": len(report.free_riders & honest),
        "honest_ever_held": len(
            {e.node_id for e in report.entries() if e.status == "held"} & honest
        ),
        "honest_held": len(report.held.keys() & honest),
    }


def loot_of(results: list[dict], action: str, attacks: list[str]) -> list[float]:
    own = [one for one in results if one["job"][0] == action]
    return [taken for one in own for attack, taken in one["loot"] if attack in attacks]


def row(label: str, results: list[dict], attacks: list[str]) -> list[object]:
    loots = [loot_of(results, action, attacks) for action in ACTIONS]
    held = loots[-1]
    shares = [f"{share:.0%}" for share in (*map(median, loots), max(held))]
    return [label, len(held), *shares, sum(taken <= 0.1 for taken in held)]


def honest_row(action: str, results: list[dict]) -> list[object]:
    own = [one for one in results if one["job"][0] == action]
    keys = "named", "honest", "honest_named", "honest_ever_held", "honest_held"
    sums = [f"{sum(one[key] for one in own):,}" for key in keys]
    return [action, f"{mean(one['accuracy'] for one in own):.2%}", *sums]


def main() -> None:
    parser = runs.mnist_parser(__doc__, "withhold")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    given = parser.parse_args()
    cases = [
        (attack, (4, 10)[(place + number) % 2], *setting)
        for place, attack in enumerate(NEVER_TRAIN + OTHERS)
        for number, setting in enumerate(SETTINGS)
        if attack in NEVER_TRAIN or number % 2 != number // 2 % 2
    ]
    cases += [(",".join(NEVER_TRAIN), 100, *setting) for setting in SETTINGS]
    jobs = [
        (action, *case, seed)
        for case, seed in zip(cases, count(given.first_seed))
        for action in ACTIONS
    ]
    results = runs.run_all(partial(play, mnist=given.mnist), jobs, given)

    def where(place: int, value: object) -> list[dict]:
        return [one for one in results if one["job"][place] == value]

    headings = ["", "Riders", *(f"Median: {action}" for action in ACTIONS)]
    headings += ["Most: withhold", "A tenth or less"]
    never = [row("All", results, NEVER_TRAIN)]
    never += [row(f"{n} clients", where(2, n), NEVER_TRAIN) for n in (4, 10, 100)]
    never += [row(model, where(3, model), NEVER_TRAIN) for model in ("linear", "mlp", "cnn")]
    never += [row(split, where(4, split), NEVER_TRAIN) for split in ("iid", "dirichlet")]
    honest = ["Action", "Mean accuracy", "Riders named", "Honest", "Named", "Ever held", "Held"]
    tables = [
        Table("Riders that never train", headings, never),
        Table("By attack", headings, [row(one, results, [one]) for one in NEVER_TRAIN + OTHERS]),
        Table("The federations", honest, [honest_row(action, results) for action in ACTIONS]),
    ]
    method = (
        f"MNIST, {EXAMPLES} examples a client, IID or Dirichlet 0.3, {ROUNDS} rounds. One rider "
        "among 4 clients, three of one attack among 10, or one of each attack that never trains "
        f"among 100. A rider takes the best model that it is sent or has earned, by {TESTED} test "
        "images, as a share of what the run gained over its first model."
    )
    publish(given.out, "What riders take", method, tables)


if __name__ == "__main__":
    main()
