"""What withholding costs honest federations: those of `benchmarks.honest`, with nobody riding."""

from collections import defaultdict

import numpy as np

from benchmarks import honest, runs
from benchmarks.strangers.project import FAMILIES, Project
from flwr_freerider.experiments.tables import Table, publish

FIRST_SEED = 9_100_000  # nothing was tuned on these
TURNS = 5


def judge(family: str, seed: int, crowd: bool) -> dict:
    project, trained = Project.draw(seed, crowd), defaultdict(list)

    def note_training(message, context, call_next):
        reply = call_next(message, context)
        sent = message.content["arrays"]
        trained[context.node_id].append(honest.differs(sent, reply.content["arrays"]))
        return reply

    held = project.play(FAMILIES[family], [note_training], action="withhold")
    report = held.guard.report
    steady = {node for node, turns in trained.items() if turns[-TURNS:] == [True] * TURNS}
    ever_held = any(entry.earlier_model is not None for entry in report.entries())
    # With nobody held the run is the same, which the tests hold it to.
    plain = project.play(FAMILIES[family], action="exclude") if ever_held else held
    return {
        "early_stopping": project.keep_best,
        "clients": len(report.standings),
        "convicted": len({entry.node_id for entry in report.entries() if entry.convicted}),
        "steady": len(steady),
        "behind": [report.held[node].reason for node in steady & report.held.keys()],
        "ever_held": ever_held,
        "losses": [one.loss() for one in (plain, held)],
    }


def row(label: str, results: list[dict]) -> list[object]:
    counts = [sum(one[key] for one in results) for key in ("clients", "convicted", "steady")]
    behind = sum(len(one["behind"]) for one in results)
    held = [one["losses"] for one in results if one["ever_held"]]
    change = f"{np.median([own / plain - 1 for plain, own in held if plain]):+.1%}" if held else ""
    return [label, len(results), *(f"{n:,}" for n in (*counts, behind)), len(held), change]


def main() -> None:
    parser = runs.parser(__doc__, "withhold-honest")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--seeds", type=int, default=4, help="for each family")
    given = parser.parse_args()
    results = runs.run_all(judge, honest.jobs(FAMILIES, given.first_seed, given.seeds), given)
    rows = [row(name, [one for one in results if one["job"][0] == name]) for name in FAMILIES]
    rows += [
        row(label, [one for one in results if one["early_stopping"] == stops])
        for label, stops in [("Without early stopping", False), ("With early stopping", True)]
    ]
    headings = ["", "Federations", "Clients", "Convicted", "Steady", "Of those, behind at the end"]
    headings += ["Federations that held anyone", "Their loss beside exclude's"]
    method = (
        f"A steady site sent an update in each of its last {TURNS} turns. The loss is that of the "
        "last model on the sites' data, and the cell gives the median change."
    )
    table = Table("By family", headings, [*rows, row("All", results)])
    publish(given.out, "Honest federations under withhold", method, [table])


if __name__ == "__main__":
    main()
