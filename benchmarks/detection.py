"""The detectors against their targets. It resumes, and writes tables.md and trials.csv."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count, product
from pathlib import Path
from statistics import mean
from typing import Any

from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.batch import Batch
from flwr_freerider.experiments.published import ATTACKS as PAPER_ATTACKS
from flwr_freerider.experiments.quirks import EDITS
from flwr_freerider.experiments.tables import Table, publish, total
from flwr_freerider.experiments.trial import Result, Trial

FIRST_SEED = 150_000  # no threshold was tuned on these
UNINFORMED = (*PAPER_ATTACKS, "delta", "delta-noise", "matched-noise", "advanced")
INFORMED = ("cleaned", "shaped", "mimic")
NOISES = [f"noise-{level}" for level in (1, 2, 3, 5, 10, 20, 50)]
QUIRKS = [quirk for quirk in EDITS if not quirk.startswith("noise")]
QUIRKS += ["frozen-body", "frozen-head", "mixing", "few-examples", "one-class", ""]

FASHION = {"dataset": "fashion-mnist"}
MOON = {"algorithm": "moon", "mu": 1.0}  # strong, so that its updates are unlike plain SGD's
SETTINGS: dict[str, dict[str, Any]] = {
    "MNIST, IID, SGD, MLP": {},
    "Fashion, Dirichlet 0.1, momentum, CNN": FASHION
    | {"partition": "dirichlet", "optimizer": "momentum", "learning_rate": 0.005, "model": "cnn"},
    "MNIST, shards, Adam, BatchNorm and dropout": {"partition": "shards", "model": "cnn-bn"}
    | {"optimizer": "adam", "learning_rate": 0.001},
    "Fashion, shards, MOON, MLP": FASHION | {"partition": "shards"} | MOON,
    "MNIST, Dirichlet 0.1, SGD, MLP": {"partition": "dirichlet"},
}
SIZES: dict[str, dict[str, Any]] = {
    "3 clients, Fashion, IID, MOON, CNN": FASHION | MOON | {"clients": 3, "model": "cnn"},
    "100 clients, 30 a round, MNIST, Dirichlet 0.1": {"partition": "dirichlet"}
    | {"clients": 100, "fraction": 0.3, "rounds": 40},
}
HABITS: dict[str, dict[str, Any]] = {
    "all nine attacks in one run": {},
    "starting in round 8": {"attack_start": 8, "rounds": 16},
    "riding 3 rounds in 10": {"attack_rate": 0.3, "rounds": 20},
    "colluding, half the clients sampled": {"collude": True, "fraction": 0.5, "rounds": 24},
}
COMMON = RunConfig(dataset="mnist", samples_per_client=60, dirichlet_alpha=0.1, rounds=8)

# A trial's options, and the rows that it counts towards, by the title of their table
Case = tuple[dict[str, Any], dict[str, str]]


def attacks() -> Iterator[Case]:
    for attack, share, (name, setting) in product(
        UNINFORMED, (0.1, 0.3, 0.7), (SETTINGS | SIZES).items()
    ):
        if riders := round(share * setting.get("clients", 10)):
            rows = {"By attack": attack, "By riders": f"{share:.0%}", "By setting": name}
            yield setting | {"attack": attack, "free_riders": riders}, rows


def habits() -> Iterator[Case]:
    mixed = {"attack": ",".join(UNINFORMED), "clients": 20, "free_riders": 9}
    for (name, habit), setting in product(HABITS.items(), SETTINGS.values()):
        yield setting | mixed | habit, {"Other habits": name}


def informed() -> Iterator[Case]:
    for attack, riders, setting in product(INFORMED, (1, 3, 7), SETTINGS.values()):
        yield (
            setting | {"attack": attack, "free_riders": riders, "rounds": 12},
            {"Informed": attack},
        )


def honest() -> Iterator[Case]:
    for quirk, setting in product(QUIRKS, SETTINGS.values()):
        options = {"quirk": quirk, "clients": 50, "free_riders": 0, "samples_per_client": 30}
        yield setting | options | {"rounds": 12}, {"Honest clients": quirk or "no quirk"}
    for setting in SETTINGS.values():
        options = {"free_riders": 0, "samples_per_client": 10, "epochs": 2, "rounds": 300}
        yield setting | options, {"Honest clients": "300 rounds on 100 examples"}


def privacy() -> Iterator[Case]:
    for careful, quirk, setting in product((False, True), NOISES, SETTINGS.values()):
        if not careful or quirk == NOISES[-1]:
            options = {"quirk": quirk, "noisy_clients": careful, "free_riders": 0, "rounds": 12}
            yield setting | options, {"Privacy noise": quirk + ", noisy_clients" * careful}


def delta_dagmm() -> Iterator[Case]:
    full = {"detector": "delta-dagmm", "samples_per_client": 0, "rounds": 20}
    for _, attack in product(range(10), (*PAPER_ATTACKS, "")):
        riders = {"attack": attack} if attack else {"free_riders": 0}
        yield full | riders, {"Delta-DAGMM alone, all of MNIST": attack or "no rider"}


PARTS: dict[str, Callable[[], Iterator[Case]]] = {
    part.__name__: part for part in (attacks, habits, informed, honest, privacy, delta_dagmm)
}
HEADINGS = ["", "Runs", "Riders", "Named", "Turns to name: mean, most", "Unproven", "Idle"]
HEADINGS += ["Honest", "Named", "Unproven", "Honest replies flagged"]


def trial_of(options: dict[str, Any], seed: int, folders: dict[str, str]) -> Trial:
    config = COMMON.replace(**{k: v for k, v in options.items() if k != "quirk"}, seed=seed)
    config = config.replace(data_dir=folders[config.dataset])
    return Trial(config, (config.detector,), options.get("quirk", ""))


def ending(found: list[Result], who: str, standing: str) -> int:
    return sum(one[f"{who}_standings"].get(standing, 0) for one in found)


def row(label: str, results: list[Result]) -> list[object]:
    found = [one for result in results for one in result["detectors"].values()]
    verdicts = total(one["verdicts"][-1] for one in found)
    flags = total(flags for one in found for flags in one["flags"])
    turns = [turns for one in found for turns in one["turns"]]
    caught = [taken for taken in turns if taken]
    return [
        label,
        len(results),
        *([len(turns), len(caught)] if turns else [""] * 2),
        f"{mean(caught):.1f}, {max(caught)}" if caught else "",
        *(ending(found, "rider", standing) if turns else "" for standing in ("unproven", "idle")),
        sum(result["honest"] for result in results),
        verdicts.falsely_accused,
        ending(found, "honest", "unproven"),
        f"{flags.falsely_accused} of {sum(result['honest_replies'] for result in results):,}",
    ]


def parser_of(description: str | None, name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--mnist", default="", help="folder of IDX files; empty downloads them")
    parser.add_argument("--fashion-mnist", default="", help="likewise")
    parser.add_argument("--out", type=Path, default=f"runs/{name}")
    parser.add_argument("--workers", type=int, help="Ray workers; 0 uses no Ray")
    return parser


def main() -> None:
    parser = parser_of(__doc__, "detection")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    folders = {"mnist": given.mnist, "fashion-mnist": given.fashion_mnist}
    cases = [
        (trial_of(options, seed, folders), rows)
        for place, (name, part) in enumerate(PARTS.items())
        for seed, (options, rows) in zip(count(FIRST_SEED + 1000 * place), part())
        if name in given.parts
    ]
    results = dict(Batch(given.out, given.workers).run([trial for trial, _ in cases]))
    groups: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for trial, rows in cases:
        for title, label in rows.items():
            groups[title][label].append(results[trial])
    tables = [
        Table(title, HEADINGS, [row(*group) for group in rows.items()])
        for title, rows in groups.items()
    ]
    method = (
        "Unless a row says otherwise: the default detector, flagged updates excluded, 10 clients "
        "with 60 examples on average, and a seed for each run. trials.csv has each run's settings."
    )
    publish(given.out, "Detection targets", method, tables)


if __name__ == "__main__":
    main()
