"""Pooling trials into figures, and laying them out."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich import table
from rich.console import Console

from flwr_freerider.experiments import markup
from flwr_freerider.report.scoring import Tally
from flwr_freerider.storage import replacing
from flwr_freerider.text import printable


def total(tallies: Iterable[Sequence[int]]) -> Tally:
    return sum((Tally(*counts) for counts in tallies), Tally())


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]

    def markdown(self) -> str:
        lines = [self.headings, ["---"] * len(self.headings), *self.rows]
        body = "".join(f"| {' | '.join(map(markup.markdown, line))} |\n" for line in lines)
        return f"## {markup.markdown(self.title)}\n\n{body}"

    def latex(self) -> str:
        head, *body = (
            " & ".join(map(markup.latex, line)) + r" \\" for line in [self.headings, *self.rows]
        )
        return "\n".join(
            [
                r"\begin{table*}\centering\small",
                rf"\caption{{{markup.latex(self.title)}}}",
                rf"\begin{{tabular}}{{l{'r' * (len(self.headings) - 1)}}}",
                *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
                r"\end{tabular}",
                "\\end{table*}\n",
            ]
        )

    def show(self) -> None:
        shown = table.Table(
            *(table.Column(printable(name), overflow="fold") for name in self.headings)
        )
        for row in self.rows:
            shown.add_row(*(printable(str(cell)) for cell in row))
        Console(markup=False, emoji=False, highlight=False).print(self.title, shown)


def publish(folder: Path, heading: str, method: str, tables: Sequence[Table]) -> None:
    """Print the tables, and keep them in the folder's tables.md and tables.tex."""
    print(printable(method))
    for one in tables:
        one.show()
    pages = {
        "tables.md": [f"# {heading}\n\n{markup.markdown(method)}\n", *map(Table.markdown, tables)],
        "tables.tex": [f"% Needs booktabs. {printable(method)}\n", *map(Table.latex, tables)],
    }
    for name, parts in pages.items():
        with replacing(folder / name) as file:
            file.write("\n".join(parts).encode())
    print(f"Results: {folder}")


def write_rows(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(k for row in rows for k in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({key: markup.spreadsheet(cell) for key, cell in row.items()} for row in rows)
    with replacing(path) as file:
        file.write(text.getvalue().encode())
