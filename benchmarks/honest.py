"""The standing trial: does the guard, with its default options, accuse an honest client?"""

from collections import Counter
from collections.abc import Callable, Iterable

from flwr.app import ArrayRecord, Context, Message
from scipy.stats import beta

from benchmarks import runs
from benchmarks.strangers.project import FAMILIES, HABITS, HELD_OUT, TUNED_ON, Project
from flwr_freerider.detection.reasons import Excuse
from flwr_freerider.detection.rounding import is_rounded
from flwr_freerider.experiments.tables import Table, publish
from flwr_freerider.strategies.records import to_weights

FIRST_SEED = 6_000_000  # nothing was tuned on these
WIDE = "PyTorch, a million weights"
COUNTS = ("clients", "convicted", "named", "silent", "replies", "flagged")
STANDINGS = ("working", "idle", "unproven")
STRIKES = 3  # that convict at the default rate
HEADINGS = ["", "Federations", *(key.capitalize() for key in COUNTS + STANDINGS)]


def judge(family: str, seed: int, crowd: bool) -> dict:
    project = Project.draw(seed, crowd)
    senders = set()

    def note_senders(message: Message, context: Context, call_next: Callable) -> Message:
        reply = call_next(message, context)
        if reply.has_content() and differs(message.content["arrays"], reply.content["arrays"]):
            senders.add(context.node_id)
        return reply

    report, _ = project.run(FAMILIES[family], [note_senders])
    entries = [entry for entry in report.entries() if entry.scores]
    uses = Counter((entry.excuse, entry.node_id) for entry in entries if entry.excuse)
    return {
        "early_stopping": project.keep_best,
        "clients": len({entry.node_id for entry in entries}),
        "convicted": len({entry.node_id for entry in entries if entry.convicted}),
        "named": len(report.free_riders & senders),
        "silent": len(report.free_riders - senders),
        "replies": len(entries),
        "flagged": sum(entry.flagged for entry in entries),
        "standings": Counter(report.standings.values()),
        "excused": Counter(entry.excuse for entry in entries if entry.excuse),
        "shielded": Counter(excuse for (excuse, _), times in uses.items() if times >= STRIKES),
        "verdicts": [report.verdicts[node] for node in report.free_riders & senders],
        "failures": [note for note in report.notes if "failed with" in note or "a bug" in note],
    }


def differs(sent: ArrayRecord, reply: ArrayRecord) -> bool:
    """Whether a site has sent an update: any change but the rounding of its numbers."""
    pairs = zip(to_weights(sent).values(), to_weights(reply).values(), strict=True)
    return not all(is_rounded(old, new) for old, new in pairs)


def row(label: str, results: list[dict]) -> list[object]:
    counts = [sum(one[key] for one in results) for key in COUNTS]
    counts += [sum(one["standings"].get(key, 0) for one in results) for key in STANDINGS]
    return [label, *(f"{count:,}" for count in (len(results), *counts))]


def upper_bound(wrong: int, trials: int) -> str:
    """Clopper and Pearson's, at 95%."""
    return f"1 in {1 / beta.ppf(0.95, wrong + 1, trials - wrong):,.0f}"


def jobs(families: Iterable[str], first_seed: int, seeds: int) -> list[tuple[str, int, bool]]:
    return [
        (family, first_seed + 100 * number + 2 * place + crowd, crowd)
        for number in range(seeds)
        for place, family in enumerate(families)
        for crowd in (False, True)
        if (number % 3 == 0 if not crowd else family != WIDE)
    ]


def main() -> None:
    parser = runs.parser(__doc__, "honest")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--seeds", type=int, default=20, help="for each family")
    parser.add_argument("--tuning", action="store_true", help="leave the held-out families out")
    given = parser.parse_args()
    families = TUNED_ON | HABITS if given.tuning else FAMILIES
    results = runs.run_all(judge, jobs(families, given.first_seed, given.seeds), given)
    rows = [
        row(name + " (held out)" * (name in HELD_OUT), [r for r in results if r["job"][0] == name])
        for name in families
    ]
    clients, wrong = (sum(one[key] for one in results) for key in ("clients", "convicted"))
    spoiled = sum(bool(one["convicted"]) for one in results)
    method = (
        "A quarter of the federations have 2 to 10 clients and 15 to 300 rounds, and the rest 30 "
        f"or 100 clients and 6 to 40 rounds. At 95% confidence, at most "
        f"{upper_bound(wrong, clients)} honest clients is convicted, were they independent, and "
        f"at most {upper_bound(spoiled, len(results))} federations has a false conviction. "
        "Convicted counts those that ever were. Named counts those in `free_riders` at the end "
        "that had sent an update, and Silent those that had sent none. "
        f"A check failed in {sum(bool(one['failures']) for one in results)} federations."
    )
    habits = [
        row(label, [one for one in results if one["early_stopping"] == stops])
        for label, stops in [("Without", False), ("With", True)]
    ]
    excuses = [
        [
            name,
            *(f"{sum(r[key].get(name, 0) for r in results):,}" for key in ("excused", "shielded")),
        ]
        for name in Excuse
    ]
    tables = [
        Table("By family", HEADINGS, [*rows, row("All", results)]),
        Table("By early stopping", HEADINGS, habits),
        Table("Excuses", ["Excuse", "Replies", f"Clients with {STRIKES} or more"], excuses),
    ]
    publish(given.out, "Honest federations", method, tables)


if __name__ == "__main__":
    main()
