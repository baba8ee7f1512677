"""The guard on ResNet-18 and a small GPT."""

from collections import Counter
from functools import partial
from itertools import product
from statistics import mean

from benchmarks import gpt
from benchmarks.gangs import GANGS, LARGE, METHOD, guarded
from benchmarks.runs import mnist_parser, run_all
from flwr_freerider.experiments.tables import Table, publish


def endings(runs: list[dict], role: str) -> str:
    counts = Counter(
        f"convicted in round {client['round']}" if client["round"] else client["standing"]
        for run in runs
        for client in run["clients"]
        if client["role"] == role
    )
    return ", ".join(f"{n} {end}" if counts.total() > 1 else end for end, n in counts.items())


def devices(runs: list[dict]) -> str:
    counts = Counter(run["device"] for run in runs)
    return ", ".join(f"{count} on {device}" for device, count in counts.items())


def endings_table(runs: list[dict], settings: list[str]) -> Table:
    columns = [[run for run in runs if run["job"][0] == setting] for setting in settings]
    roles = ["honest", *",".join(GANGS).split(",")]
    rows = [[role, *(endings(own, role) for own in columns)] for role in roles]
    accuracies = (mean(run["accuracy"] for run in own) for own in columns)
    rows.append(["Test accuracy, %", *(f"{100 * accuracy:.1f}" for accuracy in accuracies)])
    rows.append(["Runs", *map(devices, columns)])
    return Table("How each client ends", ["Client", *settings], rows)


def main() -> None:
    options = mnist_parser(__doc__, "large-models")
    options.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options.add_argument("--settings", nargs="+", choices=LARGE, default=list(LARGE))
    given = options.parse_args()
    work = partial(guarded, device=given.device, mnist=given.mnist)
    runs = run_all(work, list(product(given.settings, range(len(GANGS)))), given)
    method = (
        f"{METHOD} The GPT has 4 layers of width 256, and each client trains it on modules of its "
        f"own from Python's standard library, for {gpt.STEPS} steps a round. Its accuracy is for "
        "the next byte."
    )
    publish(given.out, "Large models", method, [endings_table(runs, given.settings)])


if __name__ == "__main__":
    main()
