"""`freerider audit`. Heavy imports wait until it runs."""

import argparse
import logging
from pathlib import Path
from typing import Any

from flwr_freerider.errors import FreeRiderError


def add_audit_command(commands: "argparse._SubParsersAction[Any]") -> None:
    """The parsed options hold `command`, a function that takes the rest of them."""
    parser = commands.add_parser("audit", help="judge stored rounds", allow_abbrev=False)
    parser.set_defaults(command=_audit)
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="a folder for each round: see docs/audit.md")
    add("--out", type=Path, help="the folder for report.html and ledger.csv (default: DIR)")
    add("--changes", action="store_true", help="the replies are changes, not weights")
    add("--drill", action="store_true", help="also show which attacks would have been caught")
    add("--require-work", action="store_true", help="convict idle and unproven clients")
    add("--detector", default="default", help="a built-in detector (default: %(default)s)")
    add("--false-accusation-rate", type=float, default=1e-4, help="(default: %(default)s)")
    add("--output-layer", help="the array that Delta-DAGMM reads (default: found)")
    add("--seed", type=int, default=0, help="chooses the weights read (default: %(default)s)")


def _audit(folder: Path, out: Path | None, changes: bool, **options: Any) -> None:
    from flwr_freerider.auditing.rounds import audit
    from flwr_freerider.report.terminal import print_summary
    from flwr_freerider.report.view import RunView
    from flwr_freerider.screening.decoders import from_changes
    from flwr_freerider.screening.reasons import Note

    logging.getLogger("flwr").setLevel(logging.ERROR)  # the summary says it all
    report = audit(folder, decode=from_changes if changes else None, **options)
    out = out or folder
    try:
        out.mkdir(parents=True, exist_ok=True)
        report.write_html(out / "report.html")
        report.write_csv(out / "ledger.csv")
    except (OSError, FreeRiderError) as error:
        print_summary(RunView(**vars(report)), None)
        cause = getattr(error.__cause__ or error, "strerror", error)
        raise FreeRiderError(
            f"cannot write the report to {out}: {cause}. Give another folder with --out"
        ) from error
    print_summary(RunView(**vars(report)), out)
    if Note.NOT_WEIGHTS in report.notes and not changes:
        print("If the clients' files hold changes and not weights, give --changes.")
