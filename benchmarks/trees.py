"""The guard on XGBoost federations: false convictions, cheats, and shares beside Shapley values."""

import logging
import math
from dataclasses import replace
from functools import partial
from itertools import combinations, product

import numpy as np
from flwr.serverapp.strategy.strategy_utils import aggregate_bagging
from sklearn.datasets import load_breast_cancer, load_diabetes, make_classification, make_friedman1

from benchmarks import runs
from benchmarks.boosting import Boosting, Rows, copying, guessed, shuffled
from benchmarks.contribution.consortium import hospitals
from flwr_freerider.experiments.tables import Table, publish
from flwr_freerider.trees.copies import Sources
from flwr_freerider.trees.forest import Forest

FIRST_SEED = 12_000_000  # nothing was tuned on these
SCHEMES, TASKS = ("bagging", "cyclic"), ("classification", "regression")
OBJECTIVES = dict(zip(TASKS, ("binary:logistic", "reg:squarederror"), strict=True))
CHEATS = {"shuffled labels": shuffled, "guessed labels": guessed, "copied trees": copying(0.7)}
SERVER_ROWS = 300


def draw(task: str, rows: int, seed: int) -> Rows:
    if task == "regression":
        return make_friedman1(rows, 8, noise=1, random_state=seed)
    return make_classification(rows, 12, n_informative=6, flip_y=0.03, random_state=seed)


def shared_out(data: Rows, sizes: list[int], skew: float, rng: np.random.Generator) -> list[Rows]:
    """Skewed sites take their rows in a noisy order of the labels."""
    x, y = (part[: sum(sizes)] for part in data)
    order = np.argsort(skew * y / y.std() + rng.normal(size=len(y)))
    return [(x[rows], y[rows]) for rows in np.split(order, np.cumsum(sizes)[:-1])]


def federation(
    scheme: str, task: str, split: str, sizes: list[int], seed: int, folder: str
) -> tuple[Boosting, Rows]:
    """With test rows that neither the sites nor the server have."""
    rng = np.random.default_rng(seed)
    if split == "hospitals":
        tables = [(np.asarray(x), np.asarray(y)) for x, y in hospitals(folder)]
        orders = [np.array_split(rng.permutation(len(y)), 4) for _, y in tables]
        parts = [
            [(x[rows], y[rows]) for rows in (np.hstack(order[:2]), *order[2:])]
            for (x, y), order in zip(tables, orders, strict=True)
        ]
        sites, *held_out = zip(*parts, strict=True)
        server, test = (tuple(map(np.concatenate, zip(*one, strict=True))) for one in held_out)
    else:
        x, y = draw(task, sum(sizes) + SERVER_ROWS + 2000, seed)
        sites = shared_out((x, y), sizes, 0.6 * (split == "skewed"), rng)
        server, test = (x[-SERVER_ROWS:], y[-SERVER_ROWS:]), (x[-2300:-300], y[-2300:-300])
    options = {"objective": OBJECTIVES[task], "max_depth": 3, "eta": 0.1}
    return Boosting(list(sites), server, options, scheme, turns=8), test


def false_convictions(scheme: str, seed: int) -> dict:
    """Small trees, few distinct values and identical data make honest sites repeat splits."""
    rng = np.random.default_rng(seed)
    task, split = TASKS[seed % 2], rng.choice(["iid", "skewed", "identical"])
    real = load_diabetes if task == "regression" else load_breast_cancer
    x, y = real(return_X_y=True) if rng.random() < 0.4 else draw(task, 2000, seed)
    order, count = rng.permutation(len(y)), int(rng.integers(3, 11))
    x, y = x[order], y[order]
    if rng.random() < 0.4:
        x = (x > np.median(x, axis=0))[:, : rng.choice([1, 2, 8])].astype(float)
    sites = shared_out((x, y), [len(y) // count] * count, 3 * (split == "skewed"), rng)
    options = {
        "objective": OBJECTIVES[task],
        "max_depth": int(rng.choice([1, 1, 2, 6])),
        "eta": rng.choice([0.01, 0.1, 1 / count, 0.3]),
        "lambda": rng.choice([0.0, 1.0]),
        "subsample": rng.choice([1, 1, 0.8]),
        "tree_method": str(rng.choice(["hist", "exact"])),
    }
    sites = sites[:1] * count if split == "identical" else sites
    project = Boosting(sites, (x, y), options, scheme, turns=20 if scheme == "bagging" else 6)
    model, _ = project.run(guard := project.guard())
    entries = [entry for entry in guard.report.entries() if entry.phase == "train"]
    forest = Forest.parse(model)
    step = count if scheme == "bagging" else 1
    distances = [
        Sources(replace(forest, trees=forest.trees[: n // step * step])).distance(tree)
        for n, tree in enumerate(forest.trees)
    ]
    return {
        "sites": count,
        "convicted": len({entry.node_id for entry in entries if entry.convicted}),
        "replies": len(entries),
        "left_out": sum(entry.status != "kept" for entry in entries),
        "excused": sum(entry.excuse == "same-answer" for entry in entries),
        "repeats": sum(map(math.isfinite, distances)),
        "near": sum(distance < 1e-3 for distance in distances),
        "is_same": model == project.run(project.strategy())[0] if seed % 5 == 0 else None,
    }


def shapley(project: Boosting, test: Rows, rng: np.random.Generator) -> np.ndarray:
    """A coalition is worth the test loss that it saves over a constant, in two random orders."""
    count, y = len(project.sites), test[1]
    mean = y.mean()
    constant = (
        -(mean * np.log(mean) + (1 - mean) * np.log(1 - mean)) if project.is_binary else y.var()
    )

    def saved(sites: np.ndarray) -> float:
        model = b""
        for _ in range(project.turns):
            sent = model
            for site in sites:
                if project.scheme == "cyclic":
                    model = project.reply(site, model)
                else:
                    model = aggregate_bagging(model, project.reply(site, sent))
        return constant - project.losses(model, test).mean()

    worth = {(): 0.0}
    for size in range(1, count + 1):
        for sites in combinations(range(count), size):
            order = rng.permutation(sites)
            worth[sites] = (saved(order) + saved(order[::-1])) / 2
    values = np.zeros(count)
    for sites, site in product(worth, range(count)):
        if site not in sites:
            gain = worth[tuple(sorted((*sites, site)))] - worth[sites]
            values[site] += gain / (count * math.comb(count - 1, len(sites)))
    return values


def shares_of(project: Boosting) -> tuple[list[float], list[str]]:
    _, nodes = project.run(guard := project.guard(measures=True))
    report = guard.report
    return [report.contributions[n].share for n in nodes], [report.standings[n] for n in nodes]


def retraining(scheme: str, task: str, split: str, seed: int, folder: str) -> dict:
    """Made-up sites differ in size and in how many of their labels are wrong."""
    rng, count = np.random.default_rng(seed), 4 + seed % 2
    sizes = rng.permutation(np.geomspace(30, 600, count).astype(int)).tolist()
    project, test = federation(scheme, task, split, sizes, seed, folder)
    if split != "hospitals":
        for (_, y), part in zip(
            project.sites, rng.permutation(np.linspace(0, 0.6, count)), strict=True
        ):
            wrong = rng.random(len(y)) < part
            y[wrong] = rng.permutation(y[wrong])
    shares, _ = shares_of(project)
    return {"pearson": np.corrcoef(shares, shapley(project, test, rng))[0, 1]}


def cheating(scheme: str, task: str, split: str, cheat: str, seed: int, folder: str) -> dict:
    project, _ = federation(scheme, task, split, [200] * (3 + seed % 8), seed, folder)
    rider = seed // 8 % len(project.sites)
    shares, standings = shares_of(replace(project, habits={rider: CHEATS[cheat]}))
    share, standing = shares.pop(rider), standings.pop(rider)
    ratio, *peers = np.array([share, *shares]) / np.mean(shares)
    return {"ratio": ratio, "peers": peers, "standing": standing, "honest": standings}


def work(part: str, *job, folder: str) -> dict:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    if part == "honest":
        return false_convictions(*job)
    return {"retraining": retraining, "cheats": cheating}[part](*job, folder)


def tables(results: list[dict], settings: list[tuple[str, str]]) -> list[Table]:
    def of(*words: str) -> list[dict]:
        return [one for one in results if set(words) <= set(one["job"])]

    def honest_row(scheme: str) -> list[object]:
        own, keys = of("honest", scheme), "sites convicted replies left_out repeats near excused"
        rerun = [one["is_same"] for one in own if one["is_same"] is not None]
        same = f"{sum(rerun)} of {len(rerun)}"
        return [scheme, *(f"{sum(one[key] for one in own):,}" for key in keys.split()), same]

    def pearson(*words: str) -> str:
        return f"{np.mean([one['pearson'] for one in of('retraining', *words)]):.2f}"

    def cheat_row(label: str, *words: str) -> list[object]:
        own = of("cheats", *words)
        peers = [standing for one in own for standing in one["honest"]]
        counts = [sum(one["ratio"] < 0.25 for one in own)]
        counts += [sum(one["standing"] == end for one in own) for end in ("convicted", "working")]
        ends = [peers.count(end) for end in ("working", "unproven", "convicted")]
        return [label, len(own), *counts, len(peers), *ends]

    honest = ["", "Sites", "Convicted", "Replies", "Left out", "Repeat earlier splits"]
    honest += ["With gains within 0.1%", "Excused", "Same bytes as unguarded"]
    cheats = ["", "Cheats", "Under a quarter", "Convicted", "Working"]
    cheats += ["Honest sites", "Working", "Unproven", "Convicted"]
    correlations = [[", ".join(one), *(pearson(s, *one) for s in SCHEMES)] for one in settings]
    correlations.append(["All", *map(pearson, SCHEMES)])
    alike = {s: np.hstack([one["peers"] for one in of("cheats", s, "iid")]) for s in SCHEMES}
    spreads = [[s, *np.quantile(own, [0.1, 0.9]).round(2)] for s, own in alike.items()]
    cheat_rows = [cheat_row(f"{c}, {s}", c, s) for c, s in product(CHEATS, SCHEMES)]
    return [
        Table("Honest federations", honest, list(map(honest_row, SCHEMES))),
        Table("Pearson with Shapley values from retraining", ["", *SCHEMES], correlations),
        Table("Cheats beside an honest share", cheats, [*cheat_rows, cheat_row("All")]),
        Table("Like honest sites' shares, over their mean", ["", "10%", "90%"], spreads),
    ]


def main() -> None:
    parser = runs.parser(__doc__, "trees")
    parser.add_argument("--hospitals", required=True, help="folder of UCI Heart Disease's tables")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--federations", type=int, default=160, help="honest, for each strategy")
    parser.add_argument("--repeats", type=int, default=3, help="of the other settings")
    given = parser.parse_args()
    settings = [*product(TASKS, ("iid", "skewed")), ("classification", "hospitals")]
    jobs = [("honest", scheme) for scheme in SCHEMES for _ in range(given.federations)]
    for scheme, setting, _ in product(SCHEMES, settings, range(given.repeats)):
        jobs += [
            ("retraining", scheme, *setting),
            *(("cheats", scheme, *setting, c) for c in CHEATS),
        ]
    seeds = given.first_seed + np.random.default_rng(0).permutation(len(jobs))
    jobs = [(*job, int(seed)) for job, seed in zip(jobs, seeds, strict=True)]
    results = runs.run_all(partial(work, folder=given.hospitals), jobs, given)
    method = (
        "Real XGBoost under Flower's two strategies, with 3 to 10 sites. Honest federations have "
        "depths of 1 to 6, and IID, skewed or identical data, for 20 rounds or 6 cycles. "
        f"The others have 8 turns a site, trees of depth 3, and {SERVER_ROWS} rows on the server, "
        "or a quarter of the four hospitals' rows. Retraining has 4 or 5 sites."
    )
    publish(given.out, "XGBoost federations", method, tables(results, settings))


if __name__ == "__main__":
    main()
