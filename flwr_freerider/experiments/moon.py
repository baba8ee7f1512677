"""`freerider reproduce moon`: the paper's federation, a FedAvg control, and two riders added."""

from flwr_freerider.config import RunConfig
from flwr_freerider.experiments import plots, published
from flwr_freerider.experiments.batch import Batch
from flwr_freerider.experiments.tables import Table, publish, write_rows
from flwr_freerider.report.terminal import print_round
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.run import simulate

PAPER = RunConfig(
    dataset="mnist",
    model="moon-cnn",
    algorithm="moon",
    partition="shards",
    clients=20,
    learning_rate=0.005,
    holdout=0.25,
    free_riders=0,
    detector="none",
)
METRICS = {"accuracy": "Global", "local_accuracy": "Local"}
Histories = dict[str, list[dict[str, float]]]


def run(
    batch: Batch,
    data_dir: str,
    rounds: int,
    control_rounds: int | None,
    rider_rounds: int,
    quick: bool,
    device: str = "cpu",
) -> None:
    common = PAPER.replace(data_dir=data_dir, resume=True, device=device)
    if quick:
        common = common.replace(samples_per_client=100)
        rounds = control_rounds = rider_rounds = 4

    def federation(name: str, **settings: object) -> Federation:
        config = common.replace(out=str(batch.folder / f"{'quick-' * quick}{name}"), **settings)
        print(f"{name}: {config.rounds} rounds in {config.out}", flush=True)
        return simulate(
            config,
            workers=batch.workers,
            ray_address=batch.ray_address,
            on_round=lambda running: print_round(running.history[-1], config.rounds),
        )[0]

    histories = {
        "MOON": federation("moon", rounds=rounds).history,
        "FedAvg": federation("fedavg", rounds=control_rounds or rounds, algorithm="sgd").history,
    }
    riders = {"clients": 22, "free_riders": 2, "attack": "linear,delta", "detector": "default"}
    guarded = federation("riders", rounds=rider_rounds, **riders)
    _keep(histories, batch)
    method = (
        f"MNIST, 20 clients with two classes each{', 100 examples on average' * quick}, learning "
        f"rate 0.005, batch 10, τ 0.5, μ 1, one seed. MOON ran {len(histories['MOON'])} rounds and "
        f"FedAvg {len(histories['FedAvg'])}. Global accuracy is on the 10,000 test images. Local "
        "accuracy is each client's trained model on a held-out quarter of its own data, weighted "
        "by size."
    )
    publish(batch.folder, "MOON, reproduced", method, [_accuracy(histories), _verdicts(guarded)])


def _accuracy(histories: Histories) -> Table:
    last = len(histories["MOON"])
    rounds = sorted({last, *(round for round in published.MOON if round <= last)})
    rows = []
    for place, (metric, label) in enumerate(METRICS.items()):
        figures = {"paper": {round: both[place] for round, both in published.MOON.items()}}
        for name, history in histories.items():
            figures[name] = {int(row["round"]): 100 * row[metric] for row in history}
        rows += [
            [f"{label}, {name}", *(f"{known[n]:.2f}" if n in known else "" for n in rounds)]
            for name, known in figures.items()
        ]
    return Table("Table 1: accuracy in percent", ["Round", *map(str, rounds)], rows)


def _verdicts(federation: Federation) -> Table:
    convicted: dict[int, int] = {}
    flagged = 0
    for entry in federation.guard.report.entries():
        flagged += entry.flagged and entry.node_id not in federation.true_riders
        if entry.convicted:
            convicted.setdefault(entry.node_id, entry.round)
    rows = [
        [
            f"{attack} rider",
            f"convicted in round {convicted[n]}" if n in convicted else "not caught",
        ]
        for n, attack in federation.true_riders.items()
    ]
    accused = len(convicted.keys() - federation.true_riders.keys())
    rows.append(["20 honest clients", f"{accused} convicted, {flagged} replies flagged"])
    return Table(f"With two riders added, {federation.round} rounds", ["Who", "Verdict"], rows)


def _keep(histories: Histories, batch: Batch) -> None:
    rows = [
        {"run": name, "round": row["round"], **{key: round(row[key], 5) for key in METRICS}}
        for name, history in histories.items()
        for row in history
    ]
    write_rows(batch.folder / "rounds.csv", rows)
    figure, sheet = plots.sheet(rows=1, columns=2)
    for place, (axes, (metric, label)) in enumerate(zip(sheet, METRICS.items(), strict=True)):
        series = {name: [100 * row[metric] for row in past] for name, past in histories.items()}
        paper = {n: both[place] for n, both in published.MOON.items() if n <= len(series["MOON"])}
        plots.curves(axes, f"{label} accuracy by round", series, paper)
    plots.save(figure, batch.folder / "figures.png")
