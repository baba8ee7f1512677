"""`freerider reproduce moon`: the paper's federation with and without MOON's loss, and riders."""

from flwr_freerider.config import RunConfig
from flwr_freerider.experiments import plots, published
from flwr_freerider.experiments.batch import Batch
from flwr_freerider.experiments.tables import Table, publish, write_rows
from flwr_freerider.report.terminal import print_round
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.run import simulate
from flwr_freerider.task.models import accuracy

PAPER = RunConfig(
    dataset="mnist-pairs",
    model="moon-cnn",
    algorithm="moon",
    clients=20,
    learning_rate=0.005,
    drop_last=True,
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

    runs = {
        "μ 0": federation("control", rounds=control_rounds or rounds, algorithm="sgd"),
        f"μ {PAPER.mu:g}": federation("contrastive", rounds=rounds),
    }
    histories = {name: _as_the_paper_measures(one) for name, one in runs.items()}
    riders = {"free_riders": 2, "attack": "linear,delta", "detector": "default"}
    guarded = federation("guarded", rounds=rider_rounds, **riders)
    _keep(histories, batch)
    method = (
        f"PFLlib's split of MNIST among 20 clients{', with 100 examples on average' * quick}, "
        "pixels from -1 to 1, learning rate 0.005, batches of 10 without a short last one, τ 0.5, "
        "one seed. μ 0 is FedAvg. Each client holds out a quarter of its data. Global accuracy is "
        "on those quarters, before the round's training. Local accuracy is that of each client's "
        "trained model on its own quarter, weighted by size."
    )
    publish(batch.folder, "MOON, reproduced", method, [_accuracy(histories), _verdicts(guarded)])


def _as_the_paper_measures(federation: Federation) -> list[dict[str, float]]:
    """Each round's global accuracy is that of the model which the round began with."""
    model, history = federation.architecture, federation.history
    first = model.initial_weights(federation.config.seed)
    before = [accuracy(model, first, federation.dataset.test), *(r["accuracy"] for r in history)]
    return [row | {"accuracy": value} for row, value in zip(history, before, strict=False)]


def _accuracy(histories: Histories) -> Table:
    last = max(map(len, histories.values()))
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
    rows.append(["18 honest clients", f"{accused} convicted, {flagged} replies flagged"])
    return Table(f"With two of them riding, {federation.round} rounds", ["Who", "Verdict"], rows)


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
        last = max(map(len, series.values()))
        paper = {n: both[place] for n, both in published.MOON.items() if n <= last}
        plots.curves(axes, f"{label} accuracy by round", series, paper)
    plots.save(figure, batch.folder / "figures.png")
