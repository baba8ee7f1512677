"""A run's progress and its end, for the terminal."""

import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from flwr_freerider.report.summary import caveats, findings, truth
from flwr_freerider.report.view import RunView
from flwr_freerider.text import counted, printable

MOST_ROWS, WIDEST_TEXT = 25, 100


def print_round(row: Mapping[str, float], rounds: int) -> None:
    print(
        f"Round {row['round']:>{len(str(rounds))}}/{rounds}  accuracy {row['accuracy']:6.2%}  "
        f"flagged {row['flagged_replies']}  rejected {row['rejected_replies']}  "
        f"free riders {row['free_riders']}  {row['seconds']:.2f} s",
        flush=True,
    )


def print_summary(view: RunView, folder: Path | None) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    _print(console, findings(view))
    if view.contributions:
        console.print("", _shares(view))
    _print(console, caveats(view))
    _print(console, [*truth(view), *_accuracy(view)])
    if folder:
        console.print(printable(f"Report: {folder / 'report.html'}"), soft_wrap=True)


def _print(console: Console, lines: list[str]) -> None:
    """In a file or a pipe the lines stay whole, so that they can be searched."""
    if lines:
        console.line()
    for line in lines:
        if console.is_terminal:
            indent = " " * (len(line) - len(line.lstrip(" -")))
            width = max(len(indent) + 1, min(console.width, WIDEST_TEXT))
            line = textwrap.fill(line, width, subsequent_indent=indent, break_on_hyphens=False)
        console.print(line, soft_wrap=True)


def _shares(view: RunView) -> Table:
    """Of a crowd, the largest and the smallest."""
    shares = view.contributions
    nodes = sorted(shares, key=lambda node: -shares[node].share)
    headings = ["Client", "Share (95% interval)", "Examples claimed", "Weight", "Rounds kept"]
    table = Table(*(Column(heading, overflow="fold") for heading in headings))
    table.title = "What each client contributed"
    if (hidden := len(nodes) - MOST_ROWS) > 0:
        del nodes[MOST_ROWS // 2 : MOST_ROWS // 2 + hidden]
        table.caption = f"{hidden:,} more, between these, are in the report."
    for node in nodes:
        part = view.participation[node]
        table.add_row(
            printable(view.name(node)),
            str(shares[node]) + "\nraises the loss" * shares[node].harmful,
            "" if part.examples is None else f"{part.examples:,.10g}",
            f"{100 * part.weight:.3g}%",
            f"{part.kept} of {part.rounds}",
        )
    return table


def _accuracy(view: RunView) -> Iterable[str]:
    if view.history and (accuracy := view.history[-1].get("accuracy")) is not None:
        yield f"Model accuracy {accuracy:.2%} after {counted(len(view.history), 'round')}"
