"""Evidence of work against informed riders, and what Delta-DAGMM adds to it."""

from itertools import product
from statistics import mean

from benchmarks.detection import COMMON, FASHION, SETTINGS, ending, parser_of
from flwr_freerider.attacks import ATTACKS, FORGERIES
from flwr_freerider.experiments.batch import Batch
from flwr_freerider.experiments.tables import Table, publish, total
from flwr_freerider.experiments.trial import Result, Trial

FIRST_SEED = 70_000  # nothing was tuned on these
ADAM = {"optimizer": "adam", "learning_rate": 0.001}
MODELS = SETTINGS | {
    "MNIST, IID, Adam, transformer": ADAM | {"model": "benchmarks.transformer:RowTransformer"},
    "Fashion, Dirichlet 0.1, Adam, MLP": FASHION | ADAM | {"partition": "dirichlet"},
}
INFORMED = list(ATTACKS)[list(ATTACKS).index("mimic") : list(ATTACKS).index("lazy") + 1]
FORGED = [name for name in INFORMED if name in FORGERIES]
MIXED = "one of each forgery, among 20"
ABLATED = ("mimic", "spectral", "made-up")
WITHOUT = "default without delta-dagmm"
HEADINGS = ["", "Riders", "Convicted", "Unproven", "Ever working"]
HEADINGS += ["Honest", "Working by round 10", "Unproven", "Convicted"]


def row(label: str, results: list[Result]) -> list[object]:
    found = [result["detectors"]["default"] for result in results]
    return [
        label,
        sum(len(one["turns"]) for one in found),
        *(ending(found, "rider", standing) for standing in ("convicted", "unproven")),
        sum(one["riders_ever_working"] for one in found),
        sum(result["honest"] for result in results),
        sum(one["honest_soon_working"] for one in found),
        *(ending(found, "honest", standing) for standing in ("unproven", "convicted")),
    ]


def effect(results: list[Result]) -> list[str]:
    flags = total(f for r in results for one in r["detectors"].values() for f in one["flags"])
    return [
        f"{flags.caught} of {flags.caught + flags.missed}",
        f"{flags.falsely_accused}",
        f"{100 * mean(result['accuracy'] for result in results):.2f}",
    ]


def main() -> None:
    given = parser_of(__doc__, "work").parse_args()
    trials = {}
    for seed, (attack, model) in enumerate(product([*INFORMED, MIXED], MODELS), FIRST_SEED):
        riders = {"attack": attack, "free_riders": 4}
        if attack == MIXED:
            riders = {"attack": ",".join(FORGED), "free_riders": len(FORGED), "clients": 20}
        config = COMMON.replace(**MODELS[model], **riders, rounds=20, seed=seed)
        config = config.replace(data_dir=vars(given)[config.dataset.replace("-", "_")])
        trials[attack, model, "default"] = Trial(config)
        if attack in ABLATED:
            trials[attack, model, WITHOUT] = Trial(config, (WITHOUT,))
    done = dict(Batch(given.out, given.workers).run(list(trials.values())))

    def results(attacks: list[str], models: list[str], detector: str = "default") -> list[Result]:
        return [done[trials[attack, model, detector]] for attack, model in product(attacks, models)]

    forged, models = [*FORGED, MIXED], list(MODELS)
    by_attack = [row(attack, results([attack], models)) for attack in [*INFORMED, MIXED]]
    by_model = [row(model, results(forged, [model])) for model in models]
    ablation = [
        [attack, name, *effect(results([attack], models, name))]
        for attack, name in product(ABLATED, ("default", WITHOUT))
    ]
    effects = ["Riders' replies left out", "Honest replies left out", "Accuracy, %"]
    tables = [
        Table("By attack", HEADINGS, by_attack),
        Table("Forgeries, by setting", HEADINGS, [*by_model, row("All", results(forged, models))]),
        Table("Delta-DAGMM's part", ["Attack", "Detector", *effects], ablation),
    ]
    method = (
        "4 riders among 10 clients with 60 examples on average, 20 rounds, and a seed for each "
        "run. Standings are those at the end. Forgeries are the attacks that run no backward pass."
    )
    publish(given.out, "Evidence of work", method, tables)


if __name__ == "__main__":
    main()
