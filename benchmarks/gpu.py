"""A GPU against the same machine's CPU, and the guard on ResNet-18 and a small GPT."""

import json
import logging
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections import Counter
from itertools import product
from pathlib import Path
from statistics import mean, median

import torch
from threadpoolctl import threadpool_limits

from benchmarks import gpu_gpt
from benchmarks.runs import parser, run_all
from flwr_freerider.attacks import ATTACKS
from flwr_freerider.config import RunConfig
from flwr_freerider.experiments import moon
from flwr_freerider.experiments.tables import Table, publish
from flwr_freerider.report.record import Report
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.built_in import BuiltInClients
from flwr_freerider.simulation.grid import SimulationGrid
from flwr_freerider.simulation.limits import available_cores

TIMED_ROUNDS = 4
MNIST = RunConfig(dataset="mnist", attack="linear,delta", free_riders=2, rounds=TIMED_ROUNDS)
TIMED = {
    "MLP, 1,000 clients": MNIST.replace(clients=1000, free_riders=10),
    "CNN, 100 clients": MNIST.replace(model="cnn", clients=100, free_riders=10),
    "MOON, the paper's split, 22 clients": moon.PAPER.replace(
        clients=22, free_riders=2, attack=MNIST.attack, detector="default", rounds=TIMED_ROUNDS
    ),
    "ResNet-18, 18 clients of 200 examples": MNIST.replace(
        model="resnet18", clients=18, samples_per_client=200
    ),
}
ENGINES = {"CPU": ["--device=cpu"], "GPU": ["--device=cuda"]}
ENGINES["GPU, no Ray"] = [*ENGINES["GPU"], "--workers=0"]

HONEST, ROUNDS = 12, 10
FIRST_SEED = 90_000  # nothing was tuned on these
GANGS = [
    "constant,uniform,echo,linear,exponential,delta,delta-noise,matched-noise,advanced",
    "cleaned,shaped,mimic,pruned,few-weights,biases",
    "bent,spectral,rescaled",
    "repeat,twin,twin,made-up,lazy",
    "ring,ring",
]
ADAM = {"optimizer": "adam", "learning_rate": 0.001}
SMALL = {
    "MLP": {},
    "CNN": {"model": "cnn"},
    "CNN with BatchNorm and dropout, Adam": ADAM | {"model": "cnn-bn"},
    "MOON, two classes a client": {"model": "moon-cnn", "algorithm": "moon", "partition": "shards"},
}
GPT = "GPT, AdamW"
LARGE = {
    "ResNet-18, IID, SGD": {"model": "resnet18"},
    "ResNet-18, two classes a client, Adam": ADAM | {"model": "resnet18", "partition": "shards"},
    GPT: ADAM,
}
SETTINGS = SMALL | LARGE


def timed(case: str, engine: str, mnist: str) -> dict:
    options = TIMED[case].replace(data_dir=mnist).model_dump(by_alias=True, exclude_defaults=True)
    flags = [f"--{key}={value}" for key, value in options.items()] + ENGINES[engine]
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "flwr_freerider", "simulate", "--out", out, *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        summary = json.loads(Path(out, "summary.json").read_text())
    kept = {key: summary[key] for key in ("round_seconds", "free_riders", "false_accusations")}
    machine = f"{torch.cuda.get_device_name()} and {available_cores()} CPU cores"
    return kept | {"machine": f"{machine}, PyTorch {torch.__version__}"}


def guarded(setting: str, gang: int, device: str, mnist: str) -> dict:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    riders = len(GANGS[gang].split(","))
    config = MNIST.replace(
        **SETTINGS[setting],
        data_dir=mnist,
        device=device,
        attack=GANGS[gang],
        free_riders=riders,
        clients=HONEST + riders,
        samples_per_client=100,
        rounds=ROUNDS,
        seed=FIRST_SEED + len(GANGS) * list(SETTINGS).index(setting) + gang,
    )
    with threadpool_limits(1), tempfile.TemporaryDirectory() as pool:
        play = gpu_gpt.federate if setting == GPT else federate
        report, attacks, accuracy = play(config, Path(pool))
    convictions: dict[int, int] = {}
    for entry in report.entries():
        if entry.status == "missing":
            raise RuntimeError(f"a client failed in round {entry.round}: {entry.reason}")
        if entry.convicted:
            convictions.setdefault(entry.node_id, entry.round)
    clients = [
        {"role": attacks.get(node, "honest"), "standing": standing, "round": convictions.get(node)}
        for node, standing in sorted(report.standings.items())
    ]
    reasons = [reason for node, reason in report.verdicts.items() if node not in attacks]
    return {"clients": clients, "accuracy": accuracy, "false_verdicts": reasons}


def federate(config: RunConfig, pool: Path) -> tuple[Report, dict[int, str], float]:
    federation = Federation(config)
    grid = SimulationGrid(BuiltInClients(config), config.clients, workers=0)
    federation.enrol(grid.partitions)
    federation.pool = pool if config.collude else None
    for round in range(1, config.rounds + 1):
        federation.play_round(grid, evaluate=round == config.rounds)
    return federation.guard.report, federation.true_riders, federation.history[-1]["accuracy"]


def speed_table(runs: list[dict]) -> Table:
    rows = []
    for case, config in TIMED.items():
        own = [run for run in runs if run["job"][0] == case]
        cpu, *gpus = (median(run["round_seconds"][1:]) for run in own)
        false = [run["false_accusations"] for run in own]
        caught = [len(run["free_riders"]) - run["false_accusations"] for run in own]
        rows.append(
            [
                case,
                f"{cpu:.2f}",
                *(f"{gpu:.2f} ({cpu / gpu:.1f}×)" for gpu in gpus),
                f"{', '.join(map(str, caught))} of {config.free_riders}",
                f"{', '.join(map(str, false))} of {config.clients - config.free_riders}",
                "yes" if all(run["free_riders"] == own[0]["free_riders"] for run in own) else "no",
            ]
        )
    verdicts = ["Riders convicted", "Honest convicted", "The same clients"]
    return Table("Seconds a round", ["Case", *ENGINES, *verdicts], rows)


def clients_of(runs: list[dict], setting: str, device: str) -> list[dict]:
    own = (run for run in runs if (run["job"][0], run["job"][2]) == (setting, device))
    return [client for run in own for client in run["clients"]]


def agreement_table(runs: list[dict]) -> Table:
    def count(clients: list[dict], honest: bool, standing: str) -> int:
        return sum((c["role"] == "honest", c["standing"]) == (honest, standing) for c in clients)

    rows = []
    for setting in SMALL:
        both = [clients_of(runs, setting, device) for device in ("cpu", "cuda")]
        pairs = list(zip(*both, strict=True))
        rows.append(
            [
                setting,
                len(pairs),
                sum(bool(cpu["round"]) == bool(gpu["round"]) for cpu, gpu in pairs),
                sum(cpu == gpu for cpu, gpu in pairs),
                *(
                    " / ".join(str(count(clients, honest, standing)) for clients in both)
                    for honest, standing in product((False, True), ("convicted", "unproven"))
                ),
            ]
        )
    headings = ["Setting", "Clients", "Same verdict", "Same standing and round"]
    headings += ["Riders convicted", "Riders unproven", "Honest convicted", "Honest unproven"]
    return Table("Verdicts, CPU / GPU", headings, rows)


def large_table(runs: list[dict]) -> Table:
    def endings(setting: str, role: str) -> str:
        counts = Counter(
            f"convicted in round {client['round']}" if client["round"] else client["standing"]
            for client in clients_of(runs, setting, "cuda")
            if client["role"] == role
        )
        return ", ".join(f"{n} {end}" if counts.total() > 1 else end for end, n in counts.items())

    rows = [[role, *(endings(setting, role) for setting in LARGE)] for role in ["honest", *ATTACKS]]
    accuracies = (mean(r["accuracy"] for r in runs if r["job"][0] == setting) for setting in LARGE)
    rows.append(["Test accuracy, %", *(f"{100 * accuracy:.1f}" for accuracy in accuracies)])
    return Table("The guard on larger models, on the GPU", ["Client", *LARGE], rows)


def main() -> None:
    options = parser(__doc__, "gpu")
    options.add_argument("--mnist", default="", help="folder of IDX files; empty downloads them")
    given = options.parse_args()
    gangs = range(len(GANGS))
    trials = [
        *product(LARGE, gangs, ["cuda"], [given.mnist]),
        *product(SMALL, gangs, ["cpu", "cuda"], [given.mnist]),
    ]
    verdicts = run_all(guarded, trials, given)
    alone = Namespace(out=given.out, workers=1)
    speeds = run_all(timed, list(product(TIMED, ENGINES, [given.mnist])), alone)
    method = (
        f"One {speeds[0]['machine']}. "
        f"Times are the median round of `freerider simulate` on MNIST after the first of "
        f"{TIMED_ROUNDS}, with the guard, the test accuracy and the checkpoint, and with the "
        f"default number of workers. Each other setting has {len(GANGS)} runs of {ROUNDS} rounds, "
        f"with {HONEST} honest clients and 2 to 9 riders, which between them play every attack. "
        "Clients have 100 images on average. The GPT has 4 layers of width 256, and each client "
        "trains it on modules of its own from Python's standard library, for "
        f"{gpu_gpt.STEPS} steps a round. Its accuracy is for the next byte."
    )
    tables = [speed_table(speeds), agreement_table(verdicts), large_table(verdicts)]
    publish(given.out, "On a GPU", method, tables)


if __name__ == "__main__":
    main()
