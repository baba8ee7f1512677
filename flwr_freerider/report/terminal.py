"""A run's verdicts, for the terminal."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from flwr_freerider.text import printable

MOST_ROWS = 25


def print_round(row: Mapping[str, float], rounds: int) -> None:
    print(
        f"Round {row['round']:>{len(str(rounds))}}/{rounds}  accuracy {row['accuracy']:6.2%}  "
        f"flagged {row['flagged_replies']}  rejected {row['rejected_replies']}  "
        f"convicted {row['free_riders']}  {row['seconds']:.2f} s",
        flush=True,
    )


def print_summary(summary: Mapping[str, Any], folder: Path) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    truth = summary["true_free_riders"]
    nodes = list(dict.fromkeys([*summary["free_riders"], *(truth or [])]))
    if nodes:
        headings = ["Client", "Node", "Verdict", *["Truth"] * (truth is not None)]
        table = Table(*(Column(heading, overflow="fold") for heading in [*headings, "Reason"]))
        for node in nodes[:MOST_ROWS]:
            attack = summary["attacks"].get(node)
            table.add_row(
                printable(summary["names"].get(node, "")),
                node,
                "free rider" if node in summary["verdicts"] else "not caught",
                *[f"rider ({attack})" if attack else "HONEST"] * (truth is not None),
                summary["verdicts"].get(node, ""),
            )
        console.print(table)
    if len(nodes) > MOST_ROWS:
        console.print(f"... and {len(nodes) - MOST_ROWS} more in the report.")
    if not summary["free_riders"]:
        console.print("Nobody was convicted.")
    for note in summary["notes"]:
        console.print(f"Note: {note}")
    if truth is not None:
        console.print(
            f"Precision {summary['precision']:.3f}, recall {summary['recall']:.3f}, "
            f"F1 {summary['f1']:.3f}, false accusations {summary['false_accusations']}"
        )
    console.print(f"Model accuracy {summary['accuracy']:.2%} after {summary['rounds']} rounds")
    console.print(f"Report: {folder / 'report.html'}", soft_wrap=True)
