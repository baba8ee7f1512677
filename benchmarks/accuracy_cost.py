"""What the guard does to accuracy, in pairs of runs that share a seed."""

import logging
from statistics import mean

from benchmarks.detection import COMMON, SETTINGS, parser_of
from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.tables import Table, publish
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.built_in import BuiltInClients, BuiltInNodes

SEEDS = range(60_000, 60_003)
ROUNDS, AVERAGED = 20, 3


def accuracy(config: RunConfig, honest_alone: bool = False) -> float:
    """The mean of the last rounds, since accuracy on uneven data swings from round to round."""
    federation = Federation(config)
    nodes = BuiltInNodes(BuiltInClients(config))
    federation.enrol(nodes.partitions)
    for absent in federation.true_riders if honest_alone else ():
        del nodes.partitions[absent]
    for left in reversed(range(ROUNDS)):
        federation.play_round(nodes, evaluate=left < AVERAGED)
    return 100 * mean(row["accuracy"] for row in federation.history[-AVERAGED:])


def compare(configs: list[RunConfig]) -> list[str]:
    plain = [accuracy(config.replace(detector="none"), honest_alone=True) for config in configs]
    changes = [accuracy(config) - before for config, before in zip(configs, plain, strict=True)]
    return [f"{mean(plain):.2f}", f"{mean(changes):+.2f} ({min(changes):+.2f} at worst)"]


def main() -> None:
    given = parser_of(__doc__, "accuracy-cost").parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)
    rows = []
    for name, setting in SETTINGS.items():
        config = COMMON.replace(**setting, samples_per_client=100, attack="uniform,linear,delta")
        config = config.replace(data_dir=vars(given)[config.dataset.replace("-", "_")])
        clean, ridden = ([config.replace(free_riders=n, seed=s) for s in SEEDS] for n in (0, 3))
        rows.append([name, *compare(clean), *compare(ridden)])
    headings = ["", "No riders, no guard", "With the guard", "Honest alone", "With riders, guarded"]
    method = (
        f"10 clients with 100 examples on average, {ROUNDS} rounds, {len(SEEDS)} seeds. Test "
        f"accuracy in percent over the last {AVERAGED} rounds, and its change in points. The "
        "riders are one each of uniform, linear and delta."
    )
    given.out.mkdir(parents=True, exist_ok=True)
    publish(given.out, "The guard's cost in accuracy", method, [Table("Accuracy", headings, rows)])


if __name__ == "__main__":
    main()
