"""What is caught on the small models that hospitals and banks use."""

from functools import partial
from itertools import product
from statistics import median

from benchmarks import runs
from benchmarks.detection import UNINFORMED
from benchmarks.strangers import scikit
from benchmarks.strangers.project import Project
from flwr_freerider import Event, RoundJudged, free_rider_mod
from flwr_freerider.experiments.tables import Table, publish

FIRST_SEED = 2_000_000  # nothing was tuned on these
CLIENTS, ROUNDS = 8, 30
MODELS = {
    "Logistic regression by SGD, 30 features": partial(scikit.Sgd, features=30, loss="log_loss"),
    "Logistic regression by L-BFGS, 30 features": partial(scikit.Logistic, features=30),
    "MLP, 30-8-1": partial(scikit.Mlp, features=30, hidden=(8,)),
}


def judge(model: str, attack: str, seed: int) -> dict:
    project = Project(seed, CLIENTS, ROUNDS, examples=150, inequality=0.3, skew=seed % 2)
    rider = free_rider_mod(attack, partitions=[0], seed=seed)
    named_in = []

    def note(event: Event) -> None:
        if isinstance(event, RoundJudged) and event.counts["free-riders"]:
            named_in.append(event.round)

    report, partitions = project.run(MODELS[model], [rider], on_event=note)
    (node,) = (node for node, partition in partitions.items() if partition == 0)
    convicted = {entry.node_id for entry in report.entries() if entry.convicted}
    return {
        "round": named_in[0] if node in report.free_riders else 0,
        "wronged": len((convicted | report.free_riders) - {node}),
    }


def cell(results: list[dict]) -> str:
    rounds = [one["round"] for one in results if one["round"]]
    return f"{len(rounds)} of {len(results)}" + (f", round {median(rounds):g}" if rounds else "")


def main() -> None:
    parser = runs.parser(__doc__, "small-models")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--seeds", type=int, default=6)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    results = runs.run_all(judge, list(product(MODELS, UNINFORMED, seeds)), given)
    by_model = [[one for one in results if one["job"][0] == model] for model in MODELS]
    rows = [
        [attack, *(cell([one for one in own if one["job"][1] == attack]) for own in by_model)]
        for attack in UNINFORMED
    ]
    wronged = [
        f"{sum(r['wronged'] for r in own)} of {len(own) * (CLIENTS - 1)}" for own in by_model
    ]
    method = (
        f"scikit-learn, with its settings and the table drawn from each seed. One rider among "
        f"{CLIENTS} clients, {ROUNDS} rounds, and uneven labels on every second seed. Cells give "
        "the riders named, and the median round of that."
    )
    table = Table("Riders named", ["Attack", *MODELS], [*rows, ["Honest named", *wronged]])
    publish(given.out, "Small models", method, [table])


if __name__ == "__main__":
    main()
