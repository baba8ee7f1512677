"""A round on a GPU, against the same machine's CPU."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import torch

from benchmarks.machine import machine
from benchmarks.runs import mnist_parser, run_all
from flwr_freerider.config import RunConfig
from flwr_freerider.experiments import moon
from flwr_freerider.experiments.tables import Table, publish

TIMED_ROUNDS = 4
MNIST = RunConfig(dataset="mnist", attack="linear,delta", free_riders=2, rounds=TIMED_ROUNDS)
TIMED = {
    "MLP, 1,000 clients": MNIST.replace(clients=1000, free_riders=10),
    "CNN, 100 clients": MNIST.replace(model="cnn", clients=100, free_riders=10),
    "MOON, the paper's split, 20 clients": moon.PAPER.replace(
        free_riders=2, attack=MNIST.attack, detector="default", rounds=TIMED_ROUNDS
    ),
    "ResNet-18, 18 clients of 200 examples": MNIST.replace(
        model="resnet18", clients=18, samples_per_client=200
    ),
}
ENGINES = {"CPU": ["--device=cpu"], "GPU": ["--device=cuda"]}
ENGINES["GPU, no Ray"] = [*ENGINES["GPU"], "--workers=0"]


def timed(case: str, engine: str, mnist: str) -> dict:
    options = TIMED[case].replace(data_dir=mnist).model_dump(by_alias=True, exclude_defaults=True)
    flags = [f"--{key}={value}" for key, value in options.items()] + ENGINES[engine]
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "flwr_freerider", "simulate", "--out", out, *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        summary = json.loads(Path(out, "summary.json").read_text())
    return {key: summary[key] for key in ("round_seconds", "free_riders", "false_accusations")}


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


def main() -> None:
    given = mnist_parser(__doc__, "gpu-speed").parse_args()
    given.workers = 1  # each timed run has the machine to itself
    method = (
        f"{machine()} GPU: {torch.cuda.get_device_name()}. PyTorch {torch.__version__}. Times are "
        f"the median round of `freerider simulate` on MNIST after the first of {TIMED_ROUNDS}, "
        "with the guard, the test accuracy and the checkpoint, and with the default number of "
        "workers."
    )
    runs = run_all(partial(timed, mnist=given.mnist), list(product(TIMED, ENGINES)), given)
    publish(given.out, "Speed on a GPU", method, [speed_table(runs)])


if __name__ == "__main__":
    main()
