"""`freerider statement`, for a run folder."""

from dataclasses import replace
from pathlib import Path

from flwr_freerider.contribution.books import Books
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.folder import read_folder
from flwr_freerider.text import file_names, printable


def write_statement(
    folder: Path, books: Books, first: int | None, last: int | None, pool: str | None
) -> None:
    statement = replace(read_folder(folder), books=books).statement(
        first=first, last=last, pool=pool
    )
    out = folder / f"statement-{statement.first}-{statement.last}"
    try:
        (out / "members").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FreeRiderError(f"cannot make {out}: {error.strerror}") from error
    statement.write_csv(out / "statement.csv")
    statement.write_html(out / "board.html")
    for member, name in file_names(statement).items():
        statement.write_member(member, out / "members" / f"{name}.html")
    print(statement)
    print(printable(f"Wrote statement.csv, board.html and a page for each member to {out}"))
