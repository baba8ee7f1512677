"""Whether the guard reaches the same verdicts when clients train on a GPU as on the CPU."""

from functools import partial
from itertools import product

from benchmarks.gangs import GANGS, METHOD, SMALL, guarded
from benchmarks.runs import mnist_parser, run_all
from flwr_freerider.experiments.tables import Table, publish

DEVICES = ("cpu", "cuda")


def clients_of(runs: list[dict], setting: str, device: str) -> list[dict]:
    own = (run for run in runs if (run["job"][0], run["device"]) == (setting, device))
    return [client for run in own for client in run["clients"]]


def agreement_table(runs: list[dict]) -> Table:
    def count(clients: list[dict], honest: bool, standing: str) -> int:
        return sum((c["role"] == "honest", c["standing"]) == (honest, standing) for c in clients)

    rows = []
    for setting in SMALL:
        both = [clients_of(runs, setting, device) for device in DEVICES]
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


def main() -> None:
    given = mnist_parser(__doc__, "gpu").parse_args()
    jobs = list(product(SMALL, range(len(GANGS)), DEVICES))
    runs = run_all(partial(guarded, mnist=given.mnist), jobs, given)
    publish(given.out, "Verdicts on a GPU", METHOD, [agreement_table(runs)])


if __name__ == "__main__":
    main()
