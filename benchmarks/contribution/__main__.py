"""Shares of contribution against retraining and against cheats, beside four rival measures."""

from functools import partial
from itertools import count, cycle, product

import numpy as np

from benchmarks import runs
from benchmarks.contribution.cheats import CHEATS, LATE
from benchmarks.contribution.consortium import OPTIMISERS, ROUNDS, Consortium, Setting
from benchmarks.contribution.federation import (
    ABSENCES,
    BOASTS,
    COPIED,
    JOINS_LATE,
    SPLIT,
    Federation,
)
from benchmarks.contribution.rivals import RIVALS, shapley
from flwr_freerider.experiments.tables import Table, publish

FIRST_SEED = 12_800_000  # nothing was tuned on these
MODELS = ("linear", "MLP", "CNN", "BatchNorm")
DIFFERENCES, LIKE_SIZES = ("sizes", "labels", "classes"), ("IID", "skewed")
OURS, MOST_FOR_RIVALS = "loss=", 5  # sites
TRAINING_SEEDS = 5
MEASURES = [OURS, *RIVALS]


def measure(folders: dict, part: str, trick: str, *setting: object) -> dict:
    consortium = Consortium(Setting(*setting), folders)
    federation, sites = Federation(consortium, trick), len(consortium.sites)
    result = {
        "standings": federation.standings,
        "harmful": federation.harmful,
        "credit": {OURS: [one.share for one in federation.lines]},
        "calls": {OURS: federation.calls / ROUNDS},
    }
    for name, rival in RIVALS.items() if sites <= MOST_FOR_RIVALS and part != "ways" else ():
        federation.calls = 0
        result["credit"][name] = federation.measured_by(rival).tolist()
        result["calls"][name] = federation.calls / ROUNDS
    if part == "retraining":
        result["truth"] = shapley(sites, consortium.accuracy_of).tolist()
    if part == "honest":
        repeats = [federation.lines]
        for training_seed in range(TRAINING_SEEDS - 1):
            consortium.reseed(training_seed)
            repeats.append(Federation(consortium).lines)
        means = np.mean([[line.share for line in lines] for lines in repeats], axis=0).tolist()
        pairs = [pair for lines in repeats for pair in zip(lines, means, strict=True)]
        result["covered"] = [line.low <= mean <= line.high for line, mean in pairs]
    return result


def jobs(first_seed: int) -> list[tuple]:
    seeds, found = count(first_seed), []

    def add(part, tricks, *setting):
        examples = np.random.default_rng(seed := next(seeds)).choice([100, 250, 500])
        found.extend((part, trick, *setting, int(examples), seed) for trick in tricks)

    for setting, sites in zip(product(MODELS, OPTIMISERS, DIFFERENCES), cycle((4, 5))):
        add("retraining", [""], *setting, sites)
    for optimiser, _ in product(OPTIMISERS, range(4)):
        add("retraining", [""], "hospitals", optimiser, "hospitals", 4)
    for setting, sites in zip(product(MODELS, OPTIMISERS, LIKE_SIZES), cycle((2, 5, 3, 10, 4))):
        add("honest", [""], *setting, sites)
    for optimiser, _ in product(OPTIMISERS, range(2)):
        add("honest", [""], "hospitals", optimiser, "hospitals", 4)
    cheated = [
        *product(MODELS, OPTIMISERS, LIKE_SIZES),
        *product(["hospitals"], OPTIMISERS, ["hospitals"]),
    ]
    for setting, sites in zip(cheated, cycle((5, 3, 2, 4, 8)), strict=False):
        add("cheats", ["", *BOASTS, *CHEATS, *LATE], *setting, sites)
    for setting, sites in zip(cheated, cycle((4, 5, 3)), strict=False):
        add("ways", ["", *ABSENCES, *JOINS_LATE, SPLIT, COPIED], *setting, sites)
    return found


def of(results: list[dict], part: str, *, trick: str | None = None, split: str = "") -> list[dict]:
    return [
        one
        for one in results
        if one["job"][0] == part and trick in (None, one["job"][1]) and split in ("", one["job"][4])
    ]


def tally(flags) -> str:
    flags = list(flags)
    return f"{sum(flags)} of {len(flags)}"


def against_peers(result: dict, name: str) -> float:
    """The first site's credit, where the mean of the others' is 1."""
    first, *others = result["credit"][name]
    return first / abs(np.mean(others))


def retraining_table(results: list[dict]) -> Table:
    def pearson(name: str, group: list[dict]) -> str:
        return f"{np.mean([np.corrcoef(r['credit'][name], r['truth'])[0, 1] for r in group]):.2f}"

    groups = {split: of(results, "retraining", split=split) for split in DIFFERENCES}
    groups["all three"] = [one for group in groups.values() for one in group]
    groups["four hospitals"] = of(results, "retraining", split="hospitals")
    rows = [
        [label, *(pearson(name, group) for name in MEASURES)] for label, group in groups.items()
    ]
    return Table(
        "Pearson with Shapley values from retraining", ["Sites differ in", *MEASURES], rows
    )


def honest_table(results: list[dict]) -> Table:
    def row(label: str, group: list[dict]) -> list[object]:
        standings = [standing for one in group for standing in one["standings"]]
        covered = [flag for one in group for flag in one.get("covered", ())]
        counts = [standings.count(standing) for standing in ("working", "unproven", "convicted")]
        harmful = sum(sum(one["harmful"]) for one in group)
        return [label, len(standings), *counts, harmful, tally(covered) if covered else ""]

    rows = [row(split, of(results, "honest", split=split)) for split in (*LIKE_SIZES, "hospitals")]
    headings = [
        "",
        "Sites",
        "Working",
        "Unproven",
        "Convicted",
        "Called harmful",
        "Interval covers",
    ]
    return Table("Honest sites after ten rounds", headings, rows)


def cheats_table(results: list[dict]) -> Table:
    def row(label: str, group: list[dict]) -> list[object]:
        under = [
            tally(against_peers(one, name) < 0.25 for one in group if name in one["credit"])
            for name in MEASURES
        ]
        working = tally(one["standings"][0] == "working" for one in group)
        return [label, *under, working, tally(one["harmful"][0] for one in group)]

    cheating = [one for one in of(results, "cheats") if one["job"][1] in CHEATS]
    rows = [row(cheat, of(cheating, "cheats", trick=cheat)) for cheat in CHEATS]
    rows += [row(f"All, {s}", of(cheating, "cheats", split=s)) for s in (*LIKE_SIZES, "hospitals")]
    rows += [row("All", cheating), *(row(late, of(results, "cheats", trick=late)) for late in LATE)]
    headings = ["Cheat", *MEASURES, "Ends working", "Called harmful"]
    return Table("Cheats under a quarter of an honest share", headings, rows)


def boasts_table(results: list[dict]) -> Table:
    def cell(boast: str, name: str) -> str:
        def share(result: dict) -> float:
            credit = np.maximum(result["credit"][name], 0)
            return credit[0] / (credit.sum() or 1)

        pairs = zip(
            of(results, "cheats", trick=boast), of(results, "cheats", trick=""), strict=True
        )
        return tally(
            share(one) > 1.25 * share(plain) for one, plain in pairs if name in one["credit"]
        )

    rows = [[boast, *(cell(boast, name) for name in MEASURES)] for boast in BOASTS]
    return Table("Boasts that raise a share by over a quarter", ["", *MEASURES], rows)


def ways_table(results: list[dict]) -> Table:
    """With a copy, both members' shares count."""

    def row(trick: str) -> list[object]:
        pairs = zip(of(results, "ways", trick=trick), of(results, "ways", trick=""), strict=True)
        shares = [(one["credit"][OURS], plain["credit"][OURS]) for one, plain in pairs]
        ratios = [(own[0] + sum(own[len(plain) :])) / plain[0] for own, plain in shares]
        is_online = (ABSENCES | JOINS_LATE).get(trick, lambda round: True)
        f = np.mean([is_online(round) for round in range(1, ROUNDS + 1)])
        least, most = f / 2, 1.25 if f == 1 else min(1, 1.5 * f + 0.2)
        spread = (f"{ratio:.2f}" for ratio in np.quantile(ratios, [0, 0.5, 1]))
        return [
            trick,
            *spread,
            f"{least:.2f} to {most:.2f}",
            tally(least <= r <= most for r in ratios),
        ]

    headings = ["The first site", "Least", "Median", "Most", "Target", "Within it"]
    rows = list(map(row, [*ABSENCES, *JOINS_LATE, SPLIT, COPIED]))
    return Table("A share beside the same site's when it works plainly", headings, rows)


def cost_table(results: list[dict]) -> Table:
    by_sites = {len(one["standings"]): one["calls"] for one in of(results, "honest")}
    rows = [
        [sites, *(f"{calls[name]:.0f}" if name in calls else "not run" for name in MEASURES)]
        for sites, calls in sorted(by_sites.items())
    ]
    return Table("Calls of the loss in a round", ["Sites", *MEASURES], rows)


def main() -> None:
    parser = runs.mnist_parser(__doc__, "contribution")
    parser.add_argument("--fashion-mnist", default="", help="likewise")
    parser.add_argument("--hospitals", required=True, help="folder of UCI Heart Disease's tables")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    given = parser.parse_args()
    folders = {
        "mnist": given.mnist,
        "fashion-mnist": given.fashion_mnist,
        "hospitals": given.hospitals,
    }
    results = runs.run_all(partial(measure, folders), jobs(given.first_seed), given)
    method = (
        "MNIST at 14 by 14 with 200 examples a site, or the four hospitals of UCI Heart Disease. "
        "Linear, MLP, CNN and BatchNorm models, SGD and Adam, 2 to 10 sites, ten rounds, and 100, "
        "250 or 500 server examples. Skewed sites draw their classes from a Dirichlet of 0.5. "
        "Retraining values a coalition by its accuracy. An interval should cover a site's mean "
        f"share over {TRAINING_SEEDS} training seeds. The rivals see the same replies, with up "
        "to five sites."
    )
    tables = [retraining_table, honest_table, cheats_table, boasts_table, ways_table, cost_table]
    publish(given.out, "Contribution", method, [table(results) for table in tables])


if __name__ == "__main__":
    main()
