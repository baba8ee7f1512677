"""The `freerider` command. Heavy imports wait until the options are known to be good."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from flwr_freerider.config import RunConfig
from flwr_freerider.errors import FreeRiderError

NOT_FLAGS = {"resume", "deployment", "names"}
NAMED_SETS = {"digits", "mnist", "fashion-mnist"}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise FreeRiderError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    try:
        options = vars(_parser().parse_args(arguments))
        options.pop("command")(**options)
    except FreeRiderError as error:
        print(f"freerider: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("freerider: interrupted; every finished round is saved", file=sys.stderr)
        return 130
    return 0


def _parser() -> Parser:
    parser = Parser(prog="freerider", description="Free-rider defence for Flower.")
    parser.add_argument("--version", action="version", version=version("flwr-freerider"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    simulate = commands.add_parser(
        "simulate", help="run a federation with riders", allow_abbrev=False
    )
    simulate.set_defaults(command=_simulate)
    for name, field in RunConfig.model_fields.items():
        if name not in NOT_FLAGS:
            choices = getattr(field.annotation, "__args__", None)
            simulate.add_argument(
                f"--{field.alias}",
                action=argparse.BooleanOptionalAction if field.annotation is bool else "store",
                default=argparse.SUPPRESS,
                metavar="|".join(choices) if choices else None,
                help=f"{field.description} (default: {field.default!r})",
            )
    simulate.add_argument("--resume", metavar="DIR", type=Path, help="go on with the run in DIR")
    _add_engine_flags(simulate)

    report = commands.add_parser("report", help="rebuild a run's report.html and ledger.csv")
    report.set_defaults(command=_report)
    report.add_argument("folder", metavar="DIR", type=Path, help="a run folder, finished or not")
    return parser


def _add_engine_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers", type=int, help="Ray workers; 0 uses no Ray (default: all cores)"
    )
    parser.add_argument("--ray-address", metavar="HOST:PORT", help="join this Ray cluster")


def _quieten_flower() -> None:
    import flwr  # noqa: F401  (importing it sets the level)

    logging.getLogger("flwr").setLevel(logging.ERROR)


def _simulate(
    resume: Path | None, workers: int | None, ray_address: str | None, **options: Any
) -> None:
    for key in ("dataset", "data_dir"):  # so that the run can be resumed from any folder
        if options.get(key) and (key == "data_dir" or options[key] not in NAMED_SETS):
            options[key] = str(Path(options[key]).expanduser().absolute())
    config = None if resume else RunConfig.parse(options)
    sys.path.append(os.getcwd())  # where a user's module:factory is expected
    _quieten_flower()
    from flwr_freerider.report.terminal import print_round, print_summary
    from flwr_freerider.server.run_folder import RunFolder
    from flwr_freerider.simulation.run import simulate

    if config is None:
        assert resume is not None
        config = (
            RunFolder(resume).config().replace(**options | {"out": str(resume), "resume": True})
        )
    federation, folder = simulate(
        config,
        workers=workers,
        ray_address=ray_address,
        on_round=lambda federation: print_round(federation.history[-1], federation.config.rounds),
    )
    print_summary(federation.summary(), folder)


def _report(folder: Path) -> None:
    from flwr_freerider.report.html import write_html
    from flwr_freerider.report.spreadsheet import write_csv
    from flwr_freerider.report.view import RunView

    view = RunView.of_folder(folder)
    write_html(view, folder / "report.html")
    write_csv(view, folder / "ledger.csv")
    print(f"Wrote {folder / 'report.html'} and {folder / 'ledger.csv'}")
