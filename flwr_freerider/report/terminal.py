"""A run's standings, for the terminal."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from flwr_freerider.contribution.account import Contribution
from flwr_freerider.detection.standing import Standing, WorkScore
from flwr_freerider.report.entry import CheckTally, DrillResult, Participation
from flwr_freerider.report.meanings import BY_URGENCY, abstentions, always_ran
from flwr_freerider.report.view import SIMULATED_RIDING
from flwr_freerider.text import counted, natural, printable

MOST_ROWS = 25
Summary = Mapping[str, Any]


def print_round(row: Mapping[str, float], rounds: int) -> None:
    print(
        f"Round {row['round']:>{len(str(rounds))}}/{rounds}  accuracy {row['accuracy']:6.2%}  "
        f"flagged {row['flagged_replies']}  rejected {row['rejected_replies']}  "
        f"convicted {row['free_riders']}  {row['seconds']:.2f} s",
        flush=True,
    )


def print_summary(summary: Summary, folder: Path | None) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if summary["standings"]:
        console.print(_clients(summary))
    if summary["contributions"]:
        console.print(_shares(summary))
    for line in [*_standings(summary), *_checks(summary), *_drill(summary), *_outcome(summary)]:
        console.print(printable(line), soft_wrap=True)
    if folder:
        console.print(printable(f"Report: {folder / 'report.html'}"), soft_wrap=True)


def _clients(summary: Summary) -> Table:
    standings, names, attacks = summary["standings"], summary["names"], summary.get("attacks", {})
    is_simulated = summary.get("true_free_riders") is not None

    def urgency(node: str) -> tuple[int, Any]:
        is_missed = node in attacks and standings[node] != Standing.CONVICTED
        return 1 if is_missed else BY_URGENCY.index(standings[node]), natural(names.get(node, node))

    headings = ["Client", "Standing", "Work score", "Reason"]
    table = Table(*(Column(heading, overflow="fold") for heading in headings))
    above = None
    for node in sorted(standings, key=urgency)[:MOST_ROWS]:
        standing, work = standings[node], summary["work"].get(node)
        reason = summary["verdicts"].get(node) or summary["reasons"].get(node, "")
        who, truth = [names.get(node) or node], ""
        if standing not in (Standing.WORKING, Standing.UNDECIDED) and names.get(node):
            who.append(node)
        if node in attacks:
            truth = f"\nsimulated rider ({printable(attacks[node])})"
        elif is_simulated and standing == Standing.CONVICTED:
            truth = "\nbut HONEST"
        score = str(WorkScore(**work)) if work else ""
        told = "As above." if reason and reason == above else printable(reason)
        table.add_row("\n".join(map(printable, who)), standing + truth, score, told)
        above = reason
    return table


def _shares(summary: Summary) -> Table:
    """Of a crowd, the largest and the smallest."""
    shares = {node: Contribution(**saved) for node, saved in summary["contributions"].items()}
    nodes = sorted(shares, key=lambda node: -shares[node].share)
    hidden = nodes[MOST_ROWS // 2 : MOST_ROWS // 2 + max(0, len(nodes) - MOST_ROWS)]
    headings = ["Client", "Share (95% interval)", "Examples claimed", "Weight", "Rounds kept"]
    table = Table(*(Column(heading, overflow="fold") for heading in headings))
    table.caption = f"{len(hidden):,} more, between these, are in the report." if hidden else None
    for node in sorted(shares.keys() - set(hidden), key=nodes.index):
        part = Participation(**summary["participation"][node])
        table.add_row(
            printable(summary["names"].get(node) or node),
            str(shares[node]) + "\nraises the loss" * shares[node].harmful,
            "" if part.examples is None else f"{part.examples:,.10g}",
            f"{100 * part.weight:.3g}%",
            f"{part.kept} of {part.rounds}",
        )
    return table


def _standings(summary: Summary) -> Iterator[str]:
    counts = Counter(summary["standings"].values())
    if counts.total() > MOST_ROWS:
        yield f"... and {counts.total() - MOST_ROWS:,} more in the report."
    yield "Clients: " + ", ".join(f"{counts[standing]:,} {standing}" for standing in Standing)
    if not summary["verdicts"]:
        blind = "" if counts[Standing.WORKING] else ", and nobody was shown to work"
        yield f"Nobody was convicted{blind}."
    for name, replies in summary.get("excuses", {}).items():
        yield f"Excuse {name}: {counted(replies, 'reply', 'replies')}"


def _checks(summary: Summary) -> Iterator[str]:
    checks = {name: CheckTally(**tally) for name, tally in summary["checks"].items()}
    if names := always_ran(checks):
        yield f"Checks that ran in every round: {', '.join(names)}"
    yield from (f"Abstained: {which} ({often}): {why}" for which, often, why in abstentions(checks))
    yield from (f"Note: {note}" for note in summary["notes"])


def _drill(summary: Summary) -> Iterator[str]:
    """The page has the cause for each attack."""
    by_outcome: dict[str, list[str]] = {}
    results = {name: DrillResult(**saved) for name, saved in summary.get("drill", {}).items()}
    for name, result in sorted(results.items(), key=lambda item: item[1].caught_in or 0):
        by_outcome.setdefault(result.outcome, []).append(name)
    yield from (f"Drill, {outcome}: {', '.join(names)}" for outcome, names in by_outcome.items())


def _outcome(summary: Summary) -> Iterator[str]:
    """A share of nothing is left out: precision with no verdict, and recall with no rider."""
    riders, named = summary.get("true_free_riders"), summary["verdicts"]
    if riders:
        yield SIMULATED_RIDING
    if riders is not None:
        shares = ["precision"] * bool(named) + ["recall"] * bool(riders)
        figures = [f"{name} {summary[name]:.3f}" for name in shares]
        figures += [f"F1 {summary['f1']:.3f}"] * (len(shares) == 2)
        text = ", ".join([*figures, f"false accusations {summary['false_accusations']}"])
        yield text[0].upper() + text[1:]
    if (accuracy := summary.get("accuracy")) is not None:
        yield f"Model accuracy {accuracy:.2%} after {counted(summary['rounds'], 'round')}"
