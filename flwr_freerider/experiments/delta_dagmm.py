"""`freerider reproduce delta-dagmm`: the paper's grid, and our figures beside its own."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import product
from statistics import fmean

from flwr_freerider.config import RunConfig
from flwr_freerider.experiments import plots
from flwr_freerider.experiments.batch import Batch, staleness
from flwr_freerider.experiments.estimates import Estimate
from flwr_freerider.experiments.published import ATTACKS, BY_DETECTOR, BY_MODEL, LARGE, Figures
from flwr_freerider.experiments.tables import Table, publish, total
from flwr_freerider.experiments.trial import Result, Trial

DETECTORS = ("default", "delta-dagmm", "dagmm", "dagmm-st")
MODELS, RIDERS, SCOPES = ("mlp", "cnn"), (1, 2, 3), ("single-round", "overall")
EXAMPLES, LARGE_CLIENTS, LARGE_RIDERS = 100, 1000, 10
FIRST_SEED = 10_000


@dataclass(frozen=True)
class Results:
    done: list[tuple[Trial, Result]]

    def where(self, **settings: object) -> "Results":
        return Results([(t, r) for t, r in self.done if settings.items() <= vars(t.config).items()])

    def estimate(self, detector: str, scope: str, metric: str, round: int = 0) -> Estimate:
        """Single-round pools each round's flags; overall is the verdicts, by default the last."""
        found = [result["detectors"][detector] for _, result in self.done]
        if scope == "overall":
            return Estimate.of_tallies([one["verdicts"][round - 1] for one in found], metric)
        return Estimate.of_tallies([astuple(total(one["flags"])) for one in found], metric)

    def by_attack(self, detector: str, scope: str, metric: str) -> list[Estimate]:
        return [self.where(attack=name).estimate(detector, scope, metric) for name in ATTACKS]

    def row(self, detector: str, scope: str, metric: str, paper: Sequence[float]) -> list[str]:
        ours = self.by_attack(detector, scope, metric)
        cells = [*(f"{one:.1f}" for one in ours), f"{fmean(one.value or 0 for one in ours):.1f}"]
        if paper:
            theirs = [*paper, round(sum(paper) / len(paper), 1)]
            cells = [f"{cell} / {figure:g}" for cell, figure in zip(cells, theirs, strict=True)]
        found = [result["detectors"][detector] for _, result in self.done]
        if scope == "overall":
            tallies, among = [one["verdicts"][-1] for one in found], "honest"
        else:
            tallies, among = [flags for one in found for flags in one["flags"]], "honest_replies"
        honest = sum(result[among] for _, result in self.done)
        return [scope, *cells, f"{total(tallies).falsely_accused:,} of {honest:,}"]


def run(batch: Batch, data_dir: str, repeats: int, large_repeats: int | None, quick: bool) -> None:
    repeats, large_repeats, rounds = (1, 0, 6) if quick else (repeats, large_repeats or repeats, 20)
    common = RunConfig(dataset="mnist", data_dir=data_dir, rounds=rounds, action="monitor")
    small = [
        {"model": model, "free_riders": riders, "attack": attack, "samples_per_client": EXAMPLES}
        for model, riders, attack in product(MODELS, RIDERS, ATTACKS)
    ]
    large = [{"clients": LARGE_CLIENTS, "free_riders": LARGE_RIDERS, "attack": a} for a in ATTACKS]
    trials = [
        Trial(common.replace(**cell, seed=FIRST_SEED + 100 * repeat + place), DETECTORS)
        for cells, count in [(large, large_repeats), (small, repeats)]
        for repeat in range(count)
        for place, cell in enumerate(cells)
    ]
    results = Results(batch.run(trials))
    _draw(results, batch, rounds)
    method = (
        f"MNIST, IID, {rounds} rounds, every update aggregated. 10 clients: {EXAMPLES} examples "
        f"each, {repeats} seed(s) for each model, attack and number of riders. "
        + f"1,000 clients: the MLP, 60 examples each, {large_repeats} seed(s) an attack. "
        * (not quick)
        + "Cells are percentages: ours [95% interval] / the paper's. An interval is Wilson's for "
        "precision. For F1 it is a bootstrap over runs, and is left out when they agree. The last "
        "column counts honest replies flagged, or honest clients convicted. A detector that names "
        "nobody has precision 0."
    )
    publish(
        batch.folder, "Delta-DAGMM, reproduced", method + staleness(results.done), _tables(results)
    )


def _tables(results: Results) -> list[Table]:
    single = results.where(free_riders=1)
    headings = ["Scope", *ATTACKS, "Mean", "False accusations"]

    def by_model(title: str, metric: str) -> Table:
        rows = [
            [name, *single.where(model=name).row("delta-dagmm", scope, metric, paper)]
            for name in MODELS
            for scope, paper in zip(SCOPES, BY_MODEL[metric][name], strict=True)
        ]
        return Table(title, ["Model", *headings], rows)

    def by_detector(title: str, part: Results, metric: str, paper: dict[str, Figures]) -> Table:
        rows = [
            [name, *part.row(name, scope, metric, figures)]
            for name in DETECTORS
            for scope, figures in zip(SCOPES, paper.get(name, ((), ())), strict=True)
            if part.done
        ]
        return Table(title, ["Detector", *headings], rows)

    large = results.where(clients=LARGE_CLIENTS)
    tables = [
        by_model("Table 3: Delta-DAGMM's precision", "precision"),
        by_model("Table 4: Delta-DAGMM's F1", "f1"),
        by_detector("Table 5: precision", single, "precision", BY_DETECTOR["precision"]),
        by_detector("Table 6: F1", single, "f1", BY_DETECTOR["f1"]),
        by_detector("Table 7: precision with 1,000 clients", large, "precision", LARGE),
        *(
            by_detector(f"Precision with {n} riders", results.where(free_riders=n), "precision", {})
            for n in RIDERS[1:]
        ),
    ]
    return [table for table in tables if table.rows]


def _draw(results: Results, batch: Batch, rounds: int) -> None:
    single = results.where(free_riders=1)

    def bars(part: Results, scope: str, metric: str) -> plots.Series:
        return {name: part.by_attack(name, scope, metric) for name in DETECTORS}

    def trend(metric: str) -> plots.Series:
        return {
            name: [part.estimate("delta-dagmm", "overall", metric, n + 1) for n in range(rounds)]
            for name, part in ((name, single.where(attack=name)) for name in ATTACKS)
        }

    figure, axes = plots.sheet(rows=4, columns=2)
    for number, (metric, scope) in enumerate(product(("precision", "f1"), SCOPES)):
        paper = {name: both[SCOPES.index(scope)] for name, both in BY_DETECTOR[metric].items()}
        title = f"Figure {number + 3}: {scope} {metric.replace('f1', 'F1')}"
        plots.bars(axes[number], title, ATTACKS, bars(single, scope, metric), paper)
    plots.trend(axes[4], "Figure 7: Delta-DAGMM's overall precision by round", trend("precision"))
    plots.trend(axes[5], "Figure 8: Delta-DAGMM's overall F1 by round", trend("f1"))
    for riders in RIDERS[1:]:
        series = bars(results.where(free_riders=riders), "overall", "precision")
        title = f"Figure {riders + 7}: overall precision with {riders} riders"
        plots.bars(axes[riders + 4], title, ATTACKS, series, {})
    plots.save(figure, batch.folder / "figures.png")
